"""Scores that no run of `train` gives by itself."""
