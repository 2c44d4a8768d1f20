"""Where an environment's `info` holds its sub-tasks, apart from the code that needs torch."""

REWARD_KEY, TERMINATED_KEY = "sub_reward", "sub_terminated"
