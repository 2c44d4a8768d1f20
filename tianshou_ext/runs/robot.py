"""Training on one robot: a whole episode, and then the updates that it has earned."""

from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any

import numpy as np
from tianshou.data import Batch, Collector
from tianshou.env import BaseVectorEnv, DummyVectorEnv
from tianshou.utils.torch_utils import policy_within_training_step

from tianshou_ext.envs.monitor import Monitor
from tianshou_ext.envs.rewind import Rewindable
from tianshou_ext.envs.robot import TAKEN_ACTION, TAKEOVER
from tianshou_ext.errors import require
from tianshou_ext.host.batches import batch_of, stacked
from tianshou_ext.runs.config import OffPolicyConfig
from tianshou_ext.runs.task import Task
from tianshou_ext.runs.training import OnlineTraining


class RobotTraining(OnlineTraining):
    """Between iterations no episode is open, so an evaluation or a checkpoint may come there."""

    config: OffPolicyConfig
    saves_on_failure = True

    def _plan(self) -> None:
        self.steps_per_iteration, self.warmup_steps = 1, self.config.warmup()
        require(self.warmup_steps < self.config.steps, "warmup_steps must leave steps to learn in")

    def _open_envs(self, task: Task, stack: ExitStack) -> None:
        assert task.robot
        env, wrap = self.policy.checked(task.robot.env, TAKEN_ACTION, TAKEOVER), self.setup.wrap_training_env
        envs = DummyVectorEnv([lambda: wrap(env) if wrap else env])
        self.monitor = Monitor(_NeverReplayed(envs, self.config.train_seed))
        self.source = EpisodeCollector(self.policy, self.monitor, self.setup.buffer)

    def start(self, logger: Any) -> None:
        self._logger = logger

    def iterations(self) -> Iterator[Any]:
        config = self.config
        policy: Any = self.policy
        with policy_within_training_step(policy):
            self.source.play_episode(most_steps=config.steps - self.step)
            if self.step >= self.warmup_steps:
                earned = config.updates_per_transition * (self.step - self.warmup_steps)
                for _ in range(config.warmup_updates + int(earned) - self.updates):
                    stats = policy.update(sample_size=config.batch_size, buffer=self.setup.buffer)
                    self._logger.log_update_data(vars(stats), 0)
        yield


class EpisodeCollector(Collector):
    """Resets only when an episode is about to begin, and stores it only when it is over."""

    def __init__(self, policy: Any, env: BaseVectorEnv, buffer: Any) -> None:
        super().__init__(policy, env, buffer)

    def play_episode(self, most_steps: int) -> None:
        """An episode that is stopped early, by `most_steps` or by an exception, is stored as truncated."""
        steps: list[Batch] = []
        try:
            for step in self._steps():
                steps.append(step)
                if step.terminated[0] or step.truncated[0] or len(steps) == most_steps:
                    break
        finally:
            if steps:
                steps[-1].truncated |= ~steps[-1].terminated
                self.collect_episode += 1
            for step in steps:
                self.buffer.add(step, buffer_ids=[0])
                self.collect_step += 1

    def _steps(self) -> Iterator[Batch]:
        """Transitions with the action that was really taken."""
        policy, obs, state = self.policy, stacked(self.env.reset()[0]), None
        while True:
            result = policy(batch_of(obs=obs, info=Batch()), state)
            obs_next, rew, terminated, truncated, (info,) = self.env.step(policy.map_action(result.act))
            act = policy.map_action_inverse(info.pop(TAKEN_ACTION)[None]).astype(np.float32)
            outcome = {"rew": rew, "terminated": terminated, "truncated": truncated}
            step = batch_of(obs=obs, act=act, obs_next=stacked(obs_next), info=Batch([info]), **outcome)
            # What the policy planned before a person took over is out of date.
            obs, state = step.obs_next, None if info[TAKEOVER] else result.state
            yield step


class _NeverReplayed(Rewindable):
    """Seeds each episode, but keeps no action, and does not touch the robot when a run goes on."""

    def state(self) -> dict[str, Any]:
        return {"counts": self.counts, "actions": [], "latest": []}

    def rewind(self, counts: list[int], actions: list[np.ndarray], latest: list[Any]) -> bool:
        self.counts = counts
        return True
