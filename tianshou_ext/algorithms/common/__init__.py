"""What the recipes of several families share: reward shaping, learning over skills, and finding objects."""
