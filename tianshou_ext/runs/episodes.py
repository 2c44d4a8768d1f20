"""Training by whole episodes, as a robot needs: one in each environment, then the updates they earned."""

from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any

import numpy as np
from tianshou.data import Batch, Collector
from tianshou.env import BaseVectorEnv, DummyVectorEnv
from tianshou.utils.torch_utils import policy_within_training_step

from tianshou_ext.envs.info import TAKEN_ACTION, TAKEOVER
from tianshou_ext.envs.monitor import Monitor, Outcome
from tianshou_ext.envs.rewind import Rewindable
from tianshou_ext.errors import require
from tianshou_ext.host.batches import batch_of, stacked
from tianshou_ext.runs.config import EpisodicConfig
from tianshou_ext.runs.evaluation import watched
from tianshou_ext.runs.task import Task
from tianshou_ext.runs.training import OnlineTraining


class EpisodicTraining(OnlineTraining):
    """Between iterations no episode is open, so an evaluation or a checkpoint may come there."""

    config: EpisodicConfig

    def _plan(self) -> None:
        self.steps_per_iteration, self.warmup_steps = 1, self.config.warmup()
        require(
            max(self.warmup_steps, self.setup.initial_steps) < self.config.steps,
            "the warm-up, and any episodes of a run that is trained first, must leave steps to learn in",
        )

    def _open_envs(self, task: Task, stack: ExitStack) -> None:
        if task.robot:
            env = watched(self.policy, self.policy.checked(task.make_env(), TAKEN_ACTION, TAKEOVER))
            wrap = self.setup.wrap_training_env
            envs = DummyVectorEnv([lambda: wrap(env) if wrap else env])
        else:
            envs = self._vector_env(task, stack)
        self.saves_on_failure = bool(task.robot)
        self.monitor = Monitor(
            _NeverReplayed(self.policy.wrap(envs), self.config.train_seed), task.step_limit
        )
        self.monitor.env_steps = self.setup.initial_steps
        self.source = EpisodeCollector(self.policy, self.monitor, self.setup.buffer)

    def start(self, logger: Any) -> None:
        self._logger = logger

    def iterations(self) -> Iterator[Any]:
        config, schedule, began = self.config, self.setup.schedule, self.step
        policy: Any = self.policy
        with policy_within_training_step(policy):
            if schedule:
                schedule.before_episodes(began)
            episodes = self.source.play_episodes(most_steps=config.steps - began)
            if schedule:
                schedule.after_episodes(episodes, began, self.step)
            if self.step >= self.warmup_steps:
                earned = config.updates_per_transition * (self.step - self.warmup_steps)
                for _ in range(config.warmup_updates + int(earned) - self.updates):
                    stats = policy.update(sample_size=config.batch_size, buffer=self.setup.buffer)
                    self._logger.log_update_data(vars(stats), 0)
        yield


class EpisodeCollector(Collector):
    """Resets only when an episode is about to begin, and stores it only when it is over."""

    env: Monitor

    def __init__(self, policy: Any, env: BaseVectorEnv, buffer: Any) -> None:
        super().__init__(policy, env, buffer)

    def play_episodes(self, most_steps: int) -> list[tuple[Outcome, np.ndarray]]:
        """One in each environment. Returns those that came to their end, with their rows in the buffer.

        An episode that is stopped early, by `most_steps` or by an exception, is stored as truncated.
        """
        steps: list[tuple[np.ndarray, Batch]] = []
        ended, known = [], len(self.env.outcomes)
        try:
            for ids, step in self._steps(most_steps):
                steps.append((ids, step))
                ended += ids[step.terminated | step.truncated].tolist()
        finally:
            rows = self._store(steps)
        return [(outcome, rows[i]) for outcome, i in zip(self.env.outcomes[known:], ended, strict=True)]

    def _steps(self, most_steps: int) -> Iterator[tuple[np.ndarray, Batch]]:
        """The environments that are still running, and their transitions, with the actions really taken."""
        policy, ids, state = self.policy, np.arange(min(self.env_num, most_steps)), None
        obs, info = stacked(self.env.reset(ids)[0]), batch_of()
        while len(ids):
            result = policy(batch_of(obs=obs, info=info), state)
            obs_next, rew, terminated, truncated, infos = self.env.step(policy.map_action(result.act), ids)
            act, state = result.act, result.state
            if TAKEN_ACTION in infos[0]:  # a limit or a person may have changed it
                act = policy.map_action_inverse([one.pop(TAKEN_ACTION) for one in infos])
            info, outcome = stacked(infos), {"rew": rew, "terminated": terminated, "truncated": truncated}
            step = batch_of(obs=obs, act=act, obs_next=stacked(obs_next), info=info, **outcome)
            running, obs = np.flatnonzero(~(terminated | truncated)), step.obs_next
            yield ids, step
            most_steps -= len(ids)
            if len(running := running[:most_steps]) < len(ids):
                ids, obs, info, state = ids[running], obs[running], info[running], state[running]

    def _store(self, steps: list[tuple[np.ndarray, Batch]]) -> dict[int, np.ndarray]:
        """Returns the rows of each environment's episode."""
        last = {i: (step, at) for ids, step in steps for at, i in enumerate(ids.tolist())}
        for step, at in last.values():
            step.truncated[at] |= not step.terminated[at]
        rows: dict[int, list[int]] = {i: [] for i in last}
        for ids, step in steps:
            for i, row in zip(ids.tolist(), self.buffer.add(step, buffer_ids=ids)[0].tolist(), strict=True):
                rows[i].append(row)
            self.collect_step += len(ids)
        self.collect_episode += len(last)
        return {i: np.array(own) for i, own in rows.items()}


class _NeverReplayed(Rewindable):
    """Seeds each episode, but keeps no action, and does not touch an environment when a run goes on."""

    def state(self) -> dict[str, Any]:
        return {"counts": self.counts, "actions": [], "latest": []}

    def rewind(self, counts: list[int], actions: list[np.ndarray], latest: list[Any]) -> bool:
        self.counts = counts
        return not any(map(len, actions))
