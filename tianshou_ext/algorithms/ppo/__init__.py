"""PPO with one shared encoder, and the object-centric networks for it."""
