"""For `iql.py`, in d3rlpy's environment: from FOLDER/logs.npz to FOLDER/actor.pt. Prints its updates.

It has d3rlpy's defaults, scaled rewards and a falling rate. For a single reward at a goal it has a cost for
each step, and a higher expectile and weight.
"""

import sys
import time
from pathlib import Path

import d3rlpy
import numpy as np
import torch

folder, seed, seconds, gamma = Path(sys.argv[1]), int(sys.argv[2]), *map(float, sys.argv[3:])
torch.set_num_threads(1)
d3rlpy.seed(seed)
logs, episodes = dict(np.load(folder / "logs.npz")), []
for i in range(len(logs) // 4):
    obs, act, rew = (np.float32(logs[f"{name}{i}"]) for name in ("obs", "act", "rew"))
    # It has a row for each observation, and leaves out the last step of an episode that did not terminate.
    extra = 0 if logs[f"end{i}"] else len(obs) - len(act)
    act, rew = (np.pad(x.reshape(len(x), -1), [(0, extra), (0, 0)]) for x in (act, rew))
    episodes.append(d3rlpy.dataset.Episode(obs[: len(act)], act, rew, bool(logs[f"end{i}"])))
buffer = d3rlpy.dataset.create_infinite_replay_buffer(episodes)

is_maze = all(one.rewards.sum() == one.terminated for one in episodes)
scalers = d3rlpy.preprocessing
iql = d3rlpy.algos.IQLConfig(
    gamma=gamma,
    expectile=0.9 if is_maze else 0.7,
    weight_temp=10.0 if is_maze else 3.0,
    observation_scaler=scalers.StandardObservationScaler(),
    reward_scaler=scalers.ConstantShiftRewardScaler(shift=-1)
    if is_maze
    else scalers.ReturnBasedRewardScaler(multiplier=1000.0),
).create()
for scaler in (iql.observation_scaler, iql.reward_scaler):
    scaler.fit_with_transition_picker(episodes, buffer.transition_picker)
iql.build_with_dataset(buffer)

began = time.process_time()
while (spent := (time.process_time() - began) / seconds) < 1:
    for group in iql.impl.policy_optim.param_groups:
        group["lr"] = iql.config.actor_learning_rate * (1 + np.cos(np.pi * spent)) / 2
    iql.update(buffer.sample_transition_batch(iql.batch_size))
iql.save_policy(str(folder / "actor.pt"))
print(iql.grad_step)
