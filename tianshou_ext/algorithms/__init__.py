"""The algorithms, one folder a family."""
