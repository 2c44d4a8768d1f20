"""SAC and DDPG, alone or composed from the policies of sub-tasks."""
