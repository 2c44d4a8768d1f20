# For `train skill-sac`; see robot_arm.py.
env: examples.robot_arm:make
steps: 100000
eval_every: 20000
policy:
  gamma: 0.97
  target_kl: 6 # the demonstrations are noisy, so the actor may stray far from their prior
  actor_lr: 0.001
  deterministic_eval: true
