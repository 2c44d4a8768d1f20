"""Behaviour cloning with action chunks."""
