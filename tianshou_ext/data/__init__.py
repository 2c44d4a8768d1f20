"""Recorded episodes: reading them, and drawing training samples from them."""
