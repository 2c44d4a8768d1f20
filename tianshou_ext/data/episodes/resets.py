"""Logs of vector environments, which reset themselves and so record the reset as if it were a step.

In Gymnasium's next-step mode, the row after an ending leads from the final observation to the reset, ignores
its action and pays 0. In same-step mode, the ending's own next observation is already the reset.
"""

import numpy as np

from tianshou_ext.data.episodes.arrays import END_FLAGS, OFFSETS, Autoreset, Recording, count_rows, take
from tianshou_ext.data.episodes.jumps import jumps_a_row_late
from tianshou_ext.data.episodes.reading import Reading
from tianshou_ext.errors import InputError, require
from tianshou_ext.nn.observations import differ


def find_autoreset(recording: Recording, reading: Reading) -> Autoreset:
    """The mode that the user gave, or that the rows show."""
    columns = recording.columns
    if recording.holds == "one" or "final" in columns or not columns.keys() & set(END_FLAGS):
        require(
            reading.autoreset in (None, "disabled"),
            "autoreset is for a log with a flag on each last step, and with episodes back to back",
        )
        return "disabled"
    flagged = recording.flagged()
    endings = np.flatnonzero(flagged[:-1] & ~flagged[1:] & ~recording.changes("env"))
    mode = reading.autoreset or _infer(recording, reading, endings)
    if mode == "next-step":
        wrong = np.zeros(recording.n_steps, bool)
        wrong[1:] = flagged[:-1] & flagged[1:] & ~recording.changes("env")
        wrong[endings + 1] = columns["rew"][endings + 1] != 0 if "rew" in columns else False
        wrong[endings + 1] |= recording.has_obs_next and recording.breaks(endings)
        recording.refuse(
            wrong,
            "follows an ending, but is not the reset that next-step autoreset puts there: a row is missing "
            "or repeated, or if the log has no such rows, pass autoreset='disabled'",
        )
    return mode


def leads_to_reset(recording: Recording, reading: Reading, ends: np.ndarray) -> np.ndarray:
    """For each episode of a same-step log, whether its last next observation belongs to another."""
    flagged = recording.flagged()[ends - 1]
    followed = np.append(~recording.changes("env"), False)[ends - 1]
    resets = np.zeros(len(ends), bool)
    resets[flagged & followed] = ~recording.breaks(ends[flagged & followed] - 1)
    # Nothing follows an environment's last episode to compare with: it is as the others, if they are several.
    resets[flagged & ~followed] = bool(reading.autoreset) or resets.sum() > 1
    return resets


def _infer(recording: Recording, reading: Reading, endings: np.ndarray) -> Autoreset:
    columns = recording.columns
    if not len(endings) or recording.autoreset == "disabled":
        return "disabled"
    if not recording.has_obs_next:
        # Nothing links the rows here, so the evidence must be strong.
        is_free = "rew" not in columns or not columns["rew"][endings + 1].any()
        if recording.n_steps >= 20 and _pays_like_a_reset(recording, endings, rarity=0.01):
            sign = "pay exactly 0"
        elif is_free and not recording.ends_with_final_row and _resets_late(recording, endings):
            sign = "go on from it, and only then does the observation jump"
        else:
            return "disabled"
        reading.warnings.append(
            f"{recording.place(endings[0] + 1)} and other rows after an ending {sign}, so they are "
            "read as the resets of a vector environment: if they are steps, pass autoreset='disabled'"
        )
        return "next-step"
    joined = endings[~recording.breaks(endings)]
    moved = differ(take(columns["obs"], joined), take(columns["obs_next"], joined), leading=1)
    if 2 * len(joined) < len(endings) or not moved.any():
        return recording.autoreset or "disabled"
    if _pays_like_a_reset(recording, joined, rarity=1):
        reading.notes.append("the row after each ending is a vector environment's reset, and is left out")
        return "next-step"
    if recording.autoreset or ("rew" in columns and columns["rew"][joined + 1].any()):
        reading.notes.append(
            "episodes end where the next one starts, so their final observations are taken for resets and "
            "left out: to keep them, pass autoreset='disabled'"
        )
        return "same-step"
    raise InputError(
        f"the episode that ends at {recording.place(joined[0])} ends where the next one starts, so a reset "
        "may be read as a step: pass autoreset='next-step' for a vector environment of Gymnasium 1, "
        "'same-step' for an older one or Stable-Baselines3's, or 'disabled' if nothing was reset"
    )


def _resets_late(recording: Recording, endings: np.ndarray) -> bool:
    """Where ids or lengths state the episodes, the flags are not what ends them."""
    is_stated = recording.columns.keys() & {"episode", "starts", *OFFSETS}
    has_rows = count_rows(recording.columns["obs"]) == recording.n_steps
    return not is_stated and has_rows and jumps_a_row_late(recording.columns["obs"], endings)


def _pays_like_a_reset(recording: Recording, endings: np.ndarray, rarity: float) -> bool:
    """Whether the rows after `endings` pay 0 too often for chance, while a true first step does not."""
    if "rew" not in recording.columns:
        return False
    zero = recording.columns["rew"] == 0
    count = zero[endings + 1].sum()
    chance = (zero.sum() - count) / (len(zero) - len(endings))
    is_usual = 2 * count > len(endings) if rarity < 1 else count == len(endings)
    return bool(is_usual and chance < rarity and chance**count < 0.01 and not zero[0])
