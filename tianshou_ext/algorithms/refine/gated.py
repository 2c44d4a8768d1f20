"""Which of the refiner's actors plays, and the trials in which one replaces another."""

from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import Any

import gymnasium as gym
from tianshou.utils.torch_utils import policy_within_training_step

from tianshou_ext.algorithms.refine.config import RefineConfig
from tianshou_ext.algorithms.refine.networks import Actor, sampling_to_refine
from tianshou_ext.algorithms.refine.rewards import Rewards
from tianshou_ext.algorithms.refine.trials import Played, Trials
from tianshou_ext.core.chunks import ChunkedLearner
from tianshou_ext.core.gate import LEAST_EPISODES, admits, is_weak, rules_out
from tianshou_ext.envs.monitor import summarize
from tianshou_ext.nn.heads import Sampling
from tianshou_ext.runs.evaluation import Evaluator


class GatedLearner(ChunkedLearner):
    """The `learner` plays in training, the `candidate` in a trial, and the `incumbent` is handed back."""

    config: RefineConfig
    clone: Any
    gamma: float
    rewards: Rewards
    first_sampling: Sampling
    learner: Actor
    candidate: Actor
    incumbent: Actor
    deterministic_incumbent: Actor | None
    trials: Trials | None

    @property
    def _explores(self) -> bool:
        """Whether the learner edits the clone's samples."""
        raise NotImplementedError

    @property
    def is_on_trial(self) -> bool:
        return bool(self.is_within_training_step and self.trials and self.trials.is_open)

    @property
    def actor(self) -> Actor:
        if self.is_on_trial:
            return self.candidate
        return self.learner if self.is_within_training_step or not self.trials else self.incumbent

    @property
    def sampling(self) -> Sampling:
        return self.actor.conduct.sampling

    def acts_deterministically(self, requested: bool | None) -> bool:
        """A candidate plays just as it would if it were handed back."""
        on_trial = requested is None and self.is_on_trial
        return self.config.deterministic_eval if on_trial else super().acts_deterministically(requested)

    def gate(self, make_env: Callable[[], gym.Env], episodes: int = 100, seed: int = 0) -> dict[str, float]:
        """Play the learner, and let it replace the incumbent if it does better than chance would give.

        Call it between epochs. Every call plays new starts from `seed` on, and the first plays the clone too.
        It returns the incumbent's `return`, `length` and `success`, and the learner's as `candidate_return`
        and so on.
        """
        trials = self.trials = self.trials or Trials()
        judged = partial(self.rewards.judged, clone=self.clone)
        with (
            closing(Evaluator(self, make_env, episodes, judged)) as evaluator,
            policy_within_training_step(self),
        ):
            for actor in [self.learner] if trials.incumbent else [self.incumbent, self.learner]:
                first = seed + trials.count * episodes
                self.open_trial(actor)
                while (played := len(trials.candidate)) < episodes and not self.trial_is_lost():
                    outcomes = evaluator.play(min(2 * LEAST_EPISODES, episodes - played), first + played)
                    trials.candidate += map(Played, outcomes)
                self.close_trial()
        return self.standing()

    def open_trial(self, actor: Actor, sampling: Sampling | None = None) -> None:
        """Until `close_trial`, a frozen copy of `actor` plays in training, by `sampling` if that is given."""
        assert self.trials
        self.candidate.take_over(actor)
        self.candidate.conduct = replace(actor.conduct, sampling=sampling or actor.conduct.sampling)
        self.trials.candidate, self.trials.is_open = [], True
        self.trials.count += 1

    def trial_is_lost(self) -> bool:
        assert self.trials
        _, incumbent, candidate = self.trials.outcomes(self.rewards)
        return rules_out(candidate, incumbent, self.gamma)

    def close_trial(self) -> None:
        """The first trial is the incumbent's own, and only sets the mark."""
        trials = self.trials
        assert trials
        clone, incumbent, candidate = trials.outcomes(self.rewards)
        if not incumbent:
            trials.clone_is_weak = is_weak(candidate)
            trials.clone, trials.incumbent, trials.candidate = list(trials.candidate), trials.candidate, []
        elif admits(candidate, clone or incumbent, incumbent, self.gamma, edited=self._explores):
            self.incumbent.take_over(self.candidate)
            if self.first_sampling.head == "flow":  # a regression gains more by edits than a better flow does
                ways = [self.candidate.conduct.sampling, self.learner.conduct.sampling]
                sampling = sampling_to_refine(ways, self.actions.width)
                self.learner.conduct = replace(self.learner.conduct, sampling=sampling)
            trials.incumbent, self.deterministic_incumbent = list(trials.candidate), None
        trials.is_open = False

    def standing(self) -> dict[str, float]:
        """The summary of the incumbent's episodes, and of the latest candidate's."""
        assert self.trials
        _, incumbent, candidate = map(summarize, self.trials.outcomes(self.rewards))
        return (incumbent or candidate) | {f"candidate_{name}": value for name, value in candidate.items()}
