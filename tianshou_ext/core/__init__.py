"""What every family builds on: the base policy and its checkpoint."""
