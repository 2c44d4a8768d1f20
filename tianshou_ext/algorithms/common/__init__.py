"""What the recipes of several families share: reward shaping, and learning over skills."""
