"""Collecting without the stock collector's copies and checks, which take longer than a small update."""

from copy import copy
from typing import Any

import numpy as np
from tianshou.data import Batch, Collector, CollectStats, to_numpy
from tianshou.env import BaseVectorEnv, DummyVectorEnv
from tianshou.utils.torch_utils import torch_train_mode

from tianshou_ext.host.batches import batch_of, stacked
from tianshou_ext.host.spaces import env_ids

CARRIED = "_pre_collect_obs_RO", "_pre_collect_info_R", "_pre_collect_hidden_state_RH"  # between collects


class LeanVectorEnv(DummyVectorEnv):
    """For environments whose observations all have one shape, as those of a `CheckedEnv` have."""

    def step(self, action: Any, id: Any = None) -> Any:
        workers, steps = self.workers, []
        for i, act in zip(env_ids(self, id).tolist(), action, strict=True):
            steps.append(workers[i].env.step(act))
            steps[-1][-1]["env_id"] = i
        return tuple(map(np.array, zip(*steps, strict=True)))


class LeanCollector(Collector):
    """Stores the same transitions as `Collector`, for our policies, when it is asked for `n_step` steps.

    Any other request goes to the stock code. It takes no hooks.
    """

    def __init__(self, policy: Any, env: BaseVectorEnv, buffer: Any) -> None:
        super().__init__(policy, env, buffer)

    def _collect(self, n_step: int | None = None, **options: Any) -> CollectStats:
        if not n_step or any(options.values()):
            return super()._collect(n_step=n_step, **options)
        obs, info, state = map(vars(self).__getitem__, CARRIED)
        ids, steps, returns, lengths = np.arange(self.env_num), 0, [], []
        while steps < n_step:
            seen = stacked(obs)
            result = self.policy(batch_of(obs=seen, info=stacked(info)), state)
            act, state, entry = to_numpy(result.act), result.get("state"), result.get("policy", batch_of())
            if state is not None:
                vars(entry)["hidden_state"] = state
            obs, rew, terminated, truncated, info = self.env.step(self.policy.map_action(act), ids)
            flags = {"terminated": terminated, "truncated": truncated, "done": terminated | truncated}
            step = batch_of(
                obs=seen, act=act, rew=rew, obs_next=stacked(obs), info=stacked(info), policy=entry, **flags
            )
            _, episode_returns, episode_lengths, _ = self.buffer.add(step, buffer_ids=ids)
            steps += len(ids)
            if len(done := ids[flags["done"]]):
                returns.extend(episode_returns[done])
                lengths.extend(episode_lengths[done])
                obs, info, state = obs.copy(), info.copy(), copy(state)
                obs[done], info[done] = self.env.reset(env_id=done)
                self._reset_hidden_state_based_on_type(done, state)
        self.__dict__.update(zip(CARRIED, (obs, info, state), strict=True))
        self.collect_step += steps
        self.collect_episode += len(returns)
        return CollectStats(
            n_collected_steps=steps,
            n_collected_episodes=len(returns),
            returns=np.array(returns, float),
            lens=np.array(lengths, int),
        )


def play_one_episode_each(policy: Any, envs: BaseVectorEnv) -> None:
    """As a collector would, but nothing is stored, and no environment is reset a second time."""
    (obs, info), ids, state = envs.reset(), np.arange(len(envs)), None
    with torch_train_mode(policy, enabled=False):
        while len(ids):
            result: Batch = policy(batch_of(obs=stacked(obs), info=stacked(info)), state)
            obs, _, terminated, truncated, info = envs.step(policy.map_action(result.act), ids)
            state = result.get("state")
            if not (running := ~(terminated | truncated)).all():
                ids, obs, info = ids[running], obs[running], info[running]
                state = None if state is None else state[running]
