"""Refining a clone by reinforcement learning."""
