"""Recipes: from a config dataclass to environments, a policy and a finished run folder."""
