"""Merging, checking and listing options. Nothing here imports torch, so a mistake is answered at once."""
