"""When a run's training episodes are played by a candidate of the gate, and when by the learner."""

import math
from collections.abc import Sequence

import numpy as np
from tianshou.data import ReplayBuffer

from tianshou_ext.algorithms.refine.config import RefineRecipe
from tianshou_ext.algorithms.refine.policy import RefinePolicy
from tianshou_ext.algorithms.refine.report import warn_about_rewards
from tianshou_ext.algorithms.refine.trajectories import read_rows, taken_over
from tianshou_ext.algorithms.refine.trials import Played, Trials
from tianshou_ext.core.gate import WEAK
from tianshou_ext.envs.monitor import Outcome

TRIAL_SHARE = 0.6  # of the steps between two evaluations, at most
REFIT_EVERY = 5_000  # steps, for a reward that is learned


class TrialSchedule:
    """The clone plays first, and if it is weak, its other ways of acting. Then the learner is put on trial
    so that each trial ends at an evaluation, the last with the budget. All state is in `policy.trials`.
    """

    def __init__(self, policy: RefinePolicy, config: RefineRecipe, buffer: ReplayBuffer) -> None:
        self.policy, self.config, self.buffer = policy, config, buffer
        self.interval = min(config.eval_every or config.budget, config.budget)
        policy.trials = Trials()

    @property
    def trials(self) -> Trials:
        assert self.policy.trials
        return self.policy.trials

    def before_episodes(self, step: int) -> None:
        policy, trials, longest = self.policy, self.trials, math.ceil(TRIAL_SHARE * self.interval)
        if trials.is_open:
            return
        incumbent = [one.reported for one in trials.incumbent]
        untried = policy.clone.samplings[trials.count :]
        if not incumbent:
            policy.open_trial(policy.incumbent)
            trials.ends_at = step + longest
            return
        length = min(math.ceil(self._episodes() * np.mean([one.length for one in incumbent])), longest)
        due = self._next_evaluation(max(step, trials.ends_at), length)
        if untried and trials.clone_is_weak and not policy.incumbent.conduct.updates:
            policy.open_trial(policy.incumbent, untried[0])
            trials.ends_at = step + length // 3
        elif step >= due - length and due > trials.ends_at and policy.learner.conduct.updates:
            policy.open_trial(policy.learner)
            trials.count, trials.ends_at = max(trials.count, len(policy.clone.samplings)), due

    def _episodes(self) -> int:
        """Of a trial. While most episodes fail, gains are large, and half as many show them."""
        mark, most = self.trials.incumbent or self.trials.candidate, self.config.eval_episodes
        failed = sum(one.reported.success_last is False for one in mark)
        return max(most // 2, 2) if failed > WEAK * len(mark) else most

    def _next_evaluation(self, step: int, length: int) -> int:
        """One that would leave no room for the last trial gives way to that."""
        due = (step // self.interval + 1) * self.interval
        return self.config.budget if due > self.config.budget - length else due

    def after_episodes(self, episodes: Sequence[tuple[Outcome, np.ndarray]], began: int, step: int) -> None:
        """`episodes` are those that were played to their end, with their rows in the buffer."""
        policy, trials = self.policy, self.trials
        if trials.is_open:
            trials.candidate += [self._played(*one) for one in episodes]
        count, is_late = len(trials.candidate), step >= trials.ends_at
        is_over = count >= self._episodes() or (is_late and count >= 2) or step >= self.config.budget
        closes = trials.is_open and count and (is_over or policy.trial_is_lost())
        # Before a verdict, so that the detector has met the candidate's failures as it has the others'.
        if policy.rewards.detector and (closes or began // REFIT_EVERY < step // REFIT_EVERY):
            policy.refit_detector(self.buffer)
        if closes:
            if not trials.incumbent:
                trials.ends_at = step
                self._check_rewards()
            policy.close_trial()

    def _played(self, outcome: Outcome, rows: np.ndarray) -> Played:
        trajectory = read_rows(self.buffer, rows, self.policy.clone) if self.policy.rewards.detector else None
        return Played(outcome, trajectory, bool(taken_over(self.buffer, rows).any()))

    def _check_rewards(self) -> None:
        if not self.policy.rewards.detector:
            rows = self.buffer.sample_indices(0)
            terminated = bool(self.buffer.terminated[rows].any())
            warn_about_rewards(self.buffer.rew[rows], terminated, self.policy.demonstrations)
