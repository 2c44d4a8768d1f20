"""The torch pieces that families share."""
