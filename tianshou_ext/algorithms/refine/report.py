"""What a `refine` run tells its user: warnings about the rewards, and the result beside the clone."""

import warnings
from typing import Any

import numpy as np

from tianshou_ext.algorithms.refine.trajectories import Trajectory
from tianshou_ext.core.summary import describe_rate
from tianshou_ext.data.episodes.episode import Episodes
from tianshou_ext.envs.monitor import rate
from tianshou_ext.errors import InputError, require

COLUMNS = {
    "episodes": "episodes",
    "success": "success (95% interval)",
    "success_last": "at the end",
    "return": "return",
    "length": "length",
    "takeovers": "take-overs",
}
WIDTHS = {"success": 24, "success_last": 21}  # of the columns that need more than 12
TOLERANCE = 0.05  # of the recorded rewards' range: how far a paid reward may be from a recorded one
SPARSE = 3  # different rewards, at most


def warn_about_rewards(paid: np.ndarray, terminated: bool, demonstrations: list[Trajectory]) -> None:
    """Refuse recorded rewards that are not the environment's, and warn where a weak clone may be the cause.

    `paid` are the rewards of every step of the clone's episodes, and `terminated` whether any did.
    """
    usual, paid = np.median(paid, keepdims=True), np.unique(paid)
    recorded = np.unique(np.concatenate([[] if one.rew is None else one.rew for one in demonstrations]))
    tolerance = TOLERANCE * (np.ptp(recorded) or abs(recorded[0]) or 1) if len(recorded) else 0
    is_paid = _distances(recorded, paid) <= tolerance
    pays_more = len(recorded) and paid[-1] > recorded[-1] + tolerance
    if len(recorded) == 1 and (pays_more or recorded[0] == paid[0] == 0):
        raise InputError(
            f"the demonstrations never earn a reward: every step records {recorded[0]:g}. If they succeed "
            "all the same, say so with --policy.assume_success true"
        )
    earns_nothing = len(paid) == 1 and not (terminated and paid[0])  # or when an episode ends is the reward
    if earns_nothing and (not len(recorded) or (is_paid.any() and recorded[-1] > paid[0] + tolerance)):
        warnings.warn(
            f"the clone never earned a reward: every step paid {paid[0]:g}, so RL has little to go "
            "on. Check that the demonstrations start as the environment does, record more of them, or pay "
            "for part of the task",
            stacklevel=2,
        )
    elif len(recorded) and is_paid.mean() <= 0.5:
        message = (
            f"the environment never seems to pay the recorded rewards: they run from {recorded[0]:g} to "
            f"{recorded[-1]:g}, and it paid the clone {paid[0]:g} to {paid[-1]:g}. Use the environment that "
            "they were recorded in, or leave them out with --policy.assume_success true"
        )
        is_shifted = len(recorded) <= SPARSE and _distances(usual, recorded)[0] > tolerance
        require(is_paid.any() and not (pays_more or is_shifted), message)
        warnings.warn(message, stacklevel=2)


def _distances(values: np.ndarray, ordered: np.ndarray) -> np.ndarray:
    """From each of `values` to the nearest of `ordered`."""
    above = np.searchsorted(ordered, values).clip(max=len(ordered) - 1)
    return np.minimum(abs(ordered[above] - values), abs(ordered[(above - 1).clip(min=0)] - values))


def describe_demonstrations(data: Episodes, assume_success: bool) -> dict[str, float]:
    """Success is known only where each episode has a verdict, or it was declared."""
    measures = {"episodes": len(data), "length": float(np.mean([one.n_steps for one in data]))}
    if all(one.success is not None for one in data):
        measures |= rate("success", [one.success for one in data])
    elif assume_success:
        measures |= {"success": 1.0, "success_last": 1.0}
    if assume_success or data[0].rew is None:
        return measures
    returns = [np.sum(np.asarray(one.rew), dtype=float) for one in data]
    return measures | {"return": float(np.mean(returns)), "return_std": float(np.std(returns))}


def comparison(result: dict[str, Any]) -> list[str]:
    """A line on the outcome, and a table of the demonstrations, the clone and the final policy."""
    start = "offline policy" if result.get("started_offline") else "clone"
    kept = (
        "the refined policy"
        if result["incumbent_updates"]
        else f"the {start} is kept, as nothing proved better. It"
    )
    score = f"has a return of {result['return']:.4g}" if "return" in result else "always needed a person"
    outcome = (
        f"after {result['env_steps']:,} steps, {kept} {score} "
        f"in a final evaluation of {result['eval_steps']:,} more"
    )
    shown = [name for name in COLUMNS if name in result]
    lines = [outcome, f"{'':16}" + "".join(f"{COLUMNS[name]:>{WIDTHS.get(name, 12)}}" for name in shown)]
    for label, row in {
        "demonstrations": result["demonstrations"],
        start: result["clone"],
        "result": result,
    }.items():
        lines.append(_line(label, row, shown))
    for task, row in result.get("tasks", {}).items():
        clone = result["clone"].get("tasks", {}).get(task, {})
        lines += [f"task {task!r}", _line(f"  {start}", clone, shown), _line("  result", row, shown)]
    return lines + (_detector_lines(**result["detector"]) if "detector" in result else [])


def _line(label: str, row: dict[str, float], shown: list[str]) -> str:
    return f"{label:16}" + "".join(f"{_cell(name, row):>{WIDTHS.get(name, 12)}}" for name in shown)


def offline_summary(result: dict[str, Any]) -> list[str]:
    logs, chooses = result["demonstrations"], result["samples"] > 1
    lines = [
        f"not evaluated: refined offline on {logs['episodes']:,} episodes, in {result['updates']:,} updates. "
        "Only `eval --env` can tell whether it is better than its clone.",
        "The episodes differ in what they achieve, so the best of their steps were cloned back."
        if result["mixed_logs"]
        else "The episodes achieve much the same, or are too few to thin out, so the clone was kept.",
        f"The critics choose among {result['samples']} of its samples."
        if chooses
        else "The critics choose nothing.",
    ]
    if detector := result.get("detector"):
        lines.append(
            f"The rewards are the learned detector's. {_held_out(detector['precision'], detector['recall'])}"
        )
    return lines


def _held_out(precision: float, recall: float) -> str:
    return f"On held-out demonstrations its precision is {precision:.2f} and its recall {recall:.2f}."


def _detector_lines(precision: float, recall: float, **true: float) -> list[str]:
    lines = [f"These are the learned detector's verdicts. {_held_out(precision, recall)}"]
    if true:
        lines.append(
            f"It agrees with the environment on {true['agreement']:.0%} of the final episodes, whose true "
            f"success is {describe_rate(true, 'true_success')}, and at the end "
            f"{describe_rate(true, 'true_success_last', label='')}."
        )
    return lines


def _cell(name: str, row: dict[str, float]) -> str:
    if name not in row:
        return "-"
    if name.startswith("success"):
        return describe_rate(row, name, label="")
    return format(row[name], {"return": ".4g", "length": ".0f", "episodes": "d"}.get(name, ".2f"))
