# For `train skills`; see robot_arm.py.
env: examples.robot_arm:make
steps: 2000 # 25 episodes are few
policy:
  skill_length: 5
  beta: 0.01
  deterministic_eval: true
