"""What a checkpoint holds beside the policy, so that training can go on exactly."""
