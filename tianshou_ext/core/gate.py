"""Whether a candidate's episodes show that it is better than the policy that a run would hand back."""

from collections.abc import Sequence

import numpy as np
from scipy.special import ndtri, stdtr

from tianshou_ext.envs.monitor import Outcome, with_rescues_last

# In standard deviations of a normal distribution: a one-sided test at 5%, and a fall that may be chance.
EVIDENCE, DOUBT = 1.645, 1.0
LEAST_EPISODES = 5  # that a candidate plays before it may be ruled out
WEAK = 0.5  # the success below which a clone's other ways of acting are worth their episodes

Outcomes = Sequence[Outcome]


def measures(outcomes: Outcomes, gamma: float) -> np.ndarray:
    """[2, episodes]: what counts first, and what tells apart two policies that are alike in that.

    These are success at the last step, or without that flag the return; and the return, which where it is a
    gain is discounted by the episode's length.
    """
    outcomes = with_rescues_last(outcomes)
    returns, lengths = np.array([(one.total_reward, one.length) for one in outcomes], float).T
    flags = [one.success_last for one in outcomes]
    first = returns if all(flag is None for flag in flags) else np.array(list(map(bool, flags)), float)
    return np.stack([first, np.where(returns > 0, returns * gamma**lengths, returns)])


def leads(candidate: Outcomes, other: Outcomes, gamma: float) -> np.ndarray:
    """For both `measures`, by how many standard errors `candidate` is ahead: Student's t, as a z-score."""
    if min(len(candidate), len(other)) < 2:
        return np.zeros(2)
    ours, theirs = np.split(measures([*candidate, *other], gamma), [len(candidate)], axis=1)
    freedom, gain = len(candidate) + len(other) - 2, ours.mean(1) - theirs.mean(1)
    variance = (len(candidate) * ours.var(1) + len(other) * theirs.var(1)) / freedom
    rounding = 1e-6 * abs(theirs).max(1) + 1e-30
    t = gain / (np.sqrt(variance * (1 / len(candidate) + 1 / len(other))) + rounding)
    return ndtri(stdtr(freedom, np.where(abs(gain) > rounding, t, 0))).clip(-8, 8)


def admits(
    candidate: Outcomes, clone: Outcomes, incumbent: Outcomes, gamma: float, edited: bool = False
) -> bool:
    """Whether `candidate` beats the clone by more than chance would give, and is ahead of the incumbent.

    Against either, what counts first must not have fallen by more than a standard error. Edits readily trade
    success for speed, so that of an `edited` candidate must not be below the clone's at all.
    """
    on_clone, on_incumbent = leads(candidate, clone, gamma), leads(candidate, incumbent, gamma)
    holds_up = on_clone[0] >= (0 if edited else -DOUBT) and on_incumbent[0] >= -DOUBT
    return bool(holds_up and on_clone.max() > EVIDENCE and on_incumbent.sum() > 0)


def rules_out(candidate: Outcomes, incumbent: Outcomes, gamma: float) -> bool:
    """Whether a trial may stop early, as the candidate is behind by more than chance would give."""
    lead = leads(candidate, incumbent, gamma)
    return len(candidate) >= LEAST_EPISODES and lead.min() < -EVIDENCE and lead.max() <= 0


def is_weak(clone: Outcomes) -> bool:
    """A task without a success flag does not show that its clone is strong."""
    return sum(bool(one.success_last) and not one.helped for one in clone) < WEAK * len(clone)
