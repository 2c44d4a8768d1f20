"""TD-MPC: planning in a learned latent model, alone or over skills with their prior."""
