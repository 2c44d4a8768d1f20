"""The docs' tables and pictures, from the CSV files in docs/results."""
