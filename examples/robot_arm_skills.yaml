# For `train skills`; see robot_arm.py.
env: examples.robot_arm:make
steps: 2000 # longer training learns the noise of 25 episodes by heart
policy:
  horizon: 5 # a grasp needs corrections more often than a maze
  beta: 0.01
  deterministic_eval: true
