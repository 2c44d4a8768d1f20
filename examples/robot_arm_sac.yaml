# For `train skill-sac`; see robot_arm.py.
env: examples.robot_arm:make
steps: 100000
eval_every: 20000
updates_per_decision: 2
policy:
  gamma: 0.97
  target_kl: 6 # the prior is mostly the demonstrations' noise, so the actor must be free to leave it
  actor_lr: 0.001
  deterministic_eval: true
