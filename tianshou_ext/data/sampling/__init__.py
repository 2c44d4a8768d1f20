"""From episodes to what a learner trains on."""
