"""The one rule for where episodes end.

A statement decides, if there is one: the container, episode ids, lengths, offsets or start flags. Without
one, an episode ends at any sign of an ending: a flag, a counter that restarts, a next observation that is
not the next row's, a row with only an observation, or the step limit. Either way all the other signs must
then agree with the result, which is how a row that was lost, emptied or repeated comes to light.
"""

from itertools import pairwise

import numpy as np

from tianshou_ext.data.episodes.arrays import (
    EMPTY_ROW,
    END_FLAGS,
    OFFSETS,
    PER_STEP,
    Recording,
    count_rows,
    first_part,
    take,
)
from tianshou_ext.data.episodes.jumps import lone_jump
from tianshou_ext.data.episodes.reading import Reading
from tianshou_ext.errors import InputError, require
from tianshou_ext.nn.observations import differ

TAKING_TURNS = "if environments take turns, name their ids as 'env' with keys"


def find_ends(recording: Recording, reading: Reading, reset_rows: bool) -> np.ndarray:
    """The row after each episode's last. With `reset_rows`, a row after an ending is no step."""
    ends = _stated_ends(recording, reading)
    if ends is None:
        ends = _ends_from_signs(recording, reading, reset_rows)
        _check_counts(recording, ends)
    else:
        _check_counts(recording, ends)
        _check_signs_agree(recording, reading, ends, reset_rows)
    return ends


def checked_ends(ends: np.ndarray, name: str) -> np.ndarray:
    require(len(ends), "the data holds no episodes")
    sound = (np.diff(ends, prepend=0) > 0) & (ends % 1 == 0)
    require(sound.all(), f"the {name} must give episode {sound.argmin()} a positive, whole number of steps")
    return ends.astype(int)


def _stated_ends(recording: Recording, reading: Reading) -> np.ndarray | None:
    columns, n_steps = recording.columns, recording.n_steps
    if recording.holds == "one" or (recording.holds == "either" and _is_one_episode(recording, reading)):
        return np.array([n_steps])
    if "episode" in columns:
        return _ends_after(recording.changes("episode") | recording.changes("env"))
    if "lengths" in columns:
        return checked_ends(np.cumsum(columns["lengths"]), "lengths")
    if "ends" in columns:
        return checked_ends(columns["ends"], "end offsets")
    if "splits" in columns:
        require("act" in columns, "`indices` are split points of the actions, which are missing")
        return checked_ends(np.append(columns["splits"], n_steps), "split points")
    if "starts" in columns and columns["starts"].any():
        starts = columns["starts"][1:] != 0
        refuse_repeats(recording, starts)
        return _ends_after(starts | recording.changes("env"))
    return None


def _is_one_episode(recording: Recording, reading: Reading) -> bool:
    """One of several files is one episode unless it marks the start of a second."""
    columns, flagged = recording.columns, recording.flagged()
    if columns.keys() & {"episode", *OFFSETS} or recording.changes("env").any():
        return False
    if count_rows(columns["obs"]) == recording.n_steps + 1:
        return True
    return not (
        (flagged[:-1] > flagged[1:]).any()
        or np.any(columns.get("starts", ())[1:])
        or np.any(columns.get("final", ())[:-1])
        or ("step" in columns and (columns["step"][1:] < columns["step"][:-1]).any())
        or (reading.episode_length and recording.n_steps > reading.episode_length + 1)
    )


def _check_counts(recording: Recording, ends: np.ndarray) -> None:
    columns, total, n_obs = recording.columns, ends[-1], count_rows(recording.columns["obs"])
    rows = {role: count_rows(columns[role]) for role in PER_STEP if role in columns}
    if n_obs not in (total, total + len(ends)) or (rows and recording.n_steps != total):
        raise InputError(
            f"{len(ends)} episodes of {total} steps in all need {total} or {total + len(ends)} observations, "
            f"but the rows are {rows | {'obs': n_obs}}"
        )


def _check_signs_agree(recording: Recording, reading: Reading, ends: np.ndarray, reset_rows: bool) -> None:
    """Nothing may say that an episode ends, or skips a step, within a stated one."""
    columns, limit = recording.columns, reading.episode_length
    inside = np.ones(ends[-1] - 1, bool)
    inside[ends[:-1] - 1] = False
    if recording.holds == "many":
        mend = "sort the rows and give each episode its own id or length"
    else:
        mend = "it goes on past an ending, so give it alone to have it split"
    # ManiSkill's `terminated` is success, which can be lost again. One more observation shows one episode.
    may_fall = len(ends) == 1 and recording.holds != "many" and count_rows(columns["obs"]) > ends[0]
    for role in ("truncated", "done", "step") if may_fall else (*END_FLAGS, "step"):
        if role in columns and (falls := (columns[role][1:] < columns[role][:-1]) & inside).any():
            raise InputError(
                f"{role!r} falls after {recording.place(falls.argmax())}, within an episode: {mend}, "
                f"or if it marks no ending, pass keys={{{role!r}: None}}"
            )
    if "starts" in columns:
        recording.refuse(
            (columns["starts"][1:] != 0) & inside, f"starts an episode within another: {mend}", 1
        )
    if "episode" in columns and len(columns.get("lengths", ())) == len(ends):
        wrong = np.diff(ends, prepend=0) != columns["lengths"]
        require(not wrong.any(), f"episode {wrong.argmax()} does not have the steps that `lengths` gives it")
    _check_counter(recording, inside)
    if recording.has_obs_next:
        recording.refuse(
            recording.breaks() & inside,
            "is not where the row before led: a row is missing or repeated there. "
            "To leave the next observations out, pass keys={'obs_next': None}",
            1,
        )
    if limit and (long := np.diff(ends, prepend=0) > limit + 1).any():
        raise InputError(
            f"episode {long.argmax()} goes on past an ending at episode_length={limit}: "
            "drop that option, or leave out with keys what says otherwise"
        )
    if "final" in columns:
        recording.refuse(columns["final"][:-1] & inside, "has no action, but is not its episode's last")
        _check_final_rows(recording, ends[recording.flagged()[ends - 1]])
    if "gap" in columns and "step" not in columns and "obs_next" not in columns:
        _check_gaps(recording, reading, inside, has_ids="episode" in columns)


def _ends_from_signs(recording: Recording, reading: Reading, reset_rows: bool) -> np.ndarray:
    """Each sign can miss an ending, such as a time limit or a reset by hand, so they are pooled."""
    columns, limit = recording.columns, reading.episode_length
    flagged, new_env = recording.flagged(), recording.changes("env")
    restarts = _restarts(recording, flagged[:-1] | new_env)
    marked = flagged[:-1] | new_env | restarts
    marks_all = bool(restarts.any() or (flagged.any() and columns.keys() & {"truncated", "done"}))
    breaks = recording.breaks() if recording.has_obs_next else np.zeros_like(marked)
    final = columns.get("final", np.zeros_like(flagged))

    refuse_repeats(recording, (marked | breaks | final[:-1]) & ~new_env)
    _check_counter(recording, ~marked)
    require(
        marks_all or recording.is_buffer or recording.has_obs_next or final.any() or limit
        or (flagged.any() and "rew" not in columns),
        "the data does not say where all its episodes end: give episode_length, or name an array with keys, "
        "as 'episode', 'lengths', 'ends', 'starts', 'done' or 'step'",
    )  # fmt: skip
    signed = _ends_after(marked | breaks | final[:-1])
    ends = _cut_at_limit(recording, reading, signed, reset_rows, marks_all) if limit else signed
    if final.any():
        unmarked = final[:-1] & ~marked
        recording.refuse(
            unmarked & (marks_all | final[1:]), "has no action, but nothing else ends an episode there"
        )
        if "rew" in columns and (final & np.isnan(columns["rew"])).any():
            has_reward = unmarked & ~np.isnan(columns["rew"][:-1])
            recording.refuse(has_reward, "has no action but a reward, unlike the final observations")
        unfinished = ~flagged[ends - 1] & np.append(new_env, True)[ends - 1] & (not unmarked.any())
        _check_final_rows(recording, ends[~unfinished])
    if "gap" in columns:
        # A counter or next observations vouch for the rows within an episode, and a mark for its end.
        vouched = ("step" in columns or recording.has_obs_next) & ~breaks
        if not new_env.any() or vouched.any():
            vouched |= marked | final[:-1]
        if marked.any() and (follows_gap := columns["gap"][1:] > 0)[marked].all():
            recording.refuse(
                follows_gap & ~vouched & ~marked,
                "follows an empty row, as new episodes do, but no flag ends one there: set one, or delete it",
                1,
            )
        whole = limit and not (marked | breaks).any() and not recording.n_steps % limit
        _check_gaps(recording, reading, ~vouched & (not whole), has_ids=False)
    if not recording.is_buffer:
        _check_breaks(recording, reading, ends, breaks & ~marked, marks_all)
        _check_flags(recording, reading, ends, flagged, breaks | restarts | new_env)
    return ends


def _ends_after(is_last: np.ndarray) -> np.ndarray:
    """From a flag for every row but the final one, which always ends an episode."""
    return np.append(np.flatnonzero(is_last), len(is_last)) + 1


def _restarts(recording: Recording, ended: np.ndarray) -> np.ndarray:
    """Where a counter or clock starts again."""
    if "step" not in recording.columns:
        return np.zeros_like(ended)
    step = recording.columns["step"]
    hint = f"{TAKING_TURNS}; if it is no counter, pass keys={{'step': None}}"
    restarts = (step[1:] <= step[:-1]) & ~recording.changes("env")
    repeats = (step[1:] == step[:-1]) & (step[1:] > step.min()) & ~ended
    recording.refuse(repeats, f"repeats the step of the row before: {hint}", 1)
    unflagged = restarts & ~ended
    if unflagged.any() and not (step % 1).any():
        first = step[1:][unflagged].min()
        recording.refuse(
            unflagged & (step[1:] != first),
            f"restarts the counter, but not at {first} as others do: {hint}",
            1,
        )
    return restarts


def _check_counter(recording: Recording, inside: np.ndarray) -> None:
    """A counter, unlike a clock, is whole and mostly goes up by one. Then it must always."""
    if "step" in recording.columns and not (recording.columns["step"] % 1).any():
        rises = np.diff(recording.columns["step"].astype(np.int64))
        lost_its_middle = inside.sum() == 1 and rises[inside][0] == 2  # of three rows
        if 2 * (inside & (rises == 1)).sum() >= inside.sum() or lost_its_middle:
            recording.refuse(
                inside & (rises != 1),
                "does not follow the step of the row before: a row is missing or repeated there. "
                "To read on regardless, pass keys={'step': None}",
                1,
            )


def refuse_repeats(recording: Recording, ending: np.ndarray) -> None:
    """A row that was written twice must not pass for the start of an episode."""
    columns, rows = recording.columns, np.flatnonzero(ending)
    if count_rows(columns["obs"]) != recording.n_steps or recording.is_buffer:
        return
    for role in (role for role in (*reversed(PER_STEP), "obs") if role in columns):
        rows = rows[~differ(take(columns[role], rows), take(columns[role], rows + 1), leading=1)]
    obs = first_part(columns["obs"])
    for row in rows:
        if obs.dtype.kind == "f" and (obs[row] % 1).any():  # whole numbers recur by chance
            raise InputError(f"{recording.place(row + 1)} repeats the row before: remove it")


def _cut_at_limit(
    recording: Recording, reading: Reading, signed: np.ndarray, reset_rows: bool, marks_all: bool
) -> np.ndarray:
    assert reading.episode_length
    columns, steps = recording.columns, reading.episode_length + ("final" in recording.columns)
    if len(signed) == 1 and (left := recording.n_steps % steps) and not reset_rows and not marks_all:
        require(
            recording.n_steps % (steps + 1),
            f"{recording.n_steps} rows divide into episodes of {steps + 1}, not {steps}: if each has "
            f"its final observation, give episode_length={reading.episode_length + 1}",
        )
        if recording.n_steps > steps and not columns.keys() & {"final", "step", "obs_next"}:
            _check_last_limit(recording, reading, steps, left)
    starts_with_reset = np.append(False, ~recording.changes("env")) & reset_rows
    ends = np.concatenate(
        [
            [*range(start + steps + starts_with_reset[start], end, steps + reset_rows), end]
            for start, end in pairwise([0, *signed])
        ]
    )
    if len(ends) > len(signed) and np.any(columns.get("truncated", 0)):
        row = np.setdiff1d(ends, signed)[0] - 1
        raise InputError(
            f"episode_length ends an episode at {recording.place(row)}, where no flag marks a time limit: "
            "a row is missing, or the limit is another. To cut regardless, pass keys={'truncated': None}"
        )
    return ends


def _check_last_limit(recording: Recording, reading: Reading, steps: int, left: int) -> None:
    """Rows are left over if the recording was stopped, or if a lost row has moved every later ending."""
    last = recording.n_steps - left
    jump = lone_jump(recording.columns["obs"], slice(last - steps + 1, recording.n_steps))
    if jump not in (None, last):
        raise InputError(
            f"the observations jump at {recording.place(jump)}, but episode_length={steps} starts an episode "
            f"at {recording.place(last)}: a row before it is missing or repeated, or the limit is another"
        )
    finding = f"the last episode, from {recording.place(last)}, has {left} of {steps} rows"
    (reading.notes if jump else reading.warnings).append(f"{finding}, and is taken to be unfinished")


def _check_final_rows(recording: Recording, ends: np.ndarray) -> None:
    """A lone row without an action is a lost action: all these episodes must end in one, or none."""
    final = recording.columns["final"]
    if not final[ends - 1].all():
        bare, blank = ends[final[ends - 1].argmin()] - 1, int(final.argmax())
        raise InputError(
            f"{recording.place(blank)} has no action, as a final observation would, "
            f"but the episode that ends at {recording.place(bare)} has no such row"
        )


def _check_gaps(recording: Recording, reading: Reading, doubtful: np.ndarray, has_ids: bool) -> None:
    """An empty row may be a lost step, and without ids it may have been the one that ended an episode."""
    gaps = recording.columns["gap"][1:] * doubtful
    problem = "follows an empty row, which may be a lost step: fill that in, or delete it"
    if not has_ids:
        recording.refuse(gaps == EMPTY_ROW, problem, 1)
    if gaps.any():
        reading.warnings.append(f"{recording.place(gaps.argmax() + 1)} {problem}")


def _check_breaks(
    recording: Recording, reading: Reading, ends: np.ndarray, unmarked: np.ndarray, marks_all: bool
) -> None:
    """Where endings are marked, next observations that lead elsewhere must be those of a time limit."""
    lengths = np.diff(ends, prepend=0)
    if marks_all:
        at_limit = unmarked[ends[:-1] - 1] & (lengths[:-1] == (reading.episode_length or lengths.max()))
        if reading.episode_length or (at_limit.sum() > 1 and lengths.max() > 1):
            unmarked = unmarked.copy()
            unmarked[ends[:-1][at_limit] - 1] = False
        marks = {role: None for role in ("truncated", "done", "step") if role in recording.columns}
        recording.refuse(
            unmarked,
            "is not where the row before led, and nothing ends an episode between them: a row is missing; "
            f"or {TAKING_TURNS}; or to end an episode at every such row, pass keys={marks}",
            1,
        )
    elif 2 * unmarked.sum() > len(unmarked) > 1:
        reading.warnings.append(f"most rows are not where the row before led: {TAKING_TURNS}")


def _check_flags(
    recording: Recording, reading: Reading, ends: np.ndarray, flagged: np.ndarray, confirmed: np.ndarray
) -> None:
    """What flags alone cannot settle is refused, unless `keys` vouches for them."""
    if flagged.any() and not flagged[-1]:
        reading.notes.append("the last episode is unfinished: no flag ends it, so it counts as truncated")
    if any(map(reading.keys.get, END_FLAGS)) or flagged.all():
        return
    role = next((role for role in END_FLAGS if role in recording.columns), "done")
    vouch = f"name the flag, as in keys={{{role!r}: NAME}}"
    recording.refuse(
        flagged[:-1] & flagged[1:] & ~confirmed,
        f"and the next both end an episode: {TAKING_TURNS}; if the flag stays set after success, leave it "
        f"out with keys; if that is an episode of one step, {vouch}",
    )
    lengths = np.diff(ends, prepend=0)
    others = np.delete(lengths, lengths.argmax())
    if len(others) > 1 and others[0] > 2 and (2 * others - 1 == lengths.max()).all():
        raise InputError(
            f"the episode that ends at {recording.place(ends[lengths.argmax()] - 1)} is as long as two of "
            f"the others less a row: put back the row that ended the first, or if it is one, {vouch}"
        )
    obs = first_part(recording.columns["obs"])
    if flagged.any() and not flagged[-1] and len(obs) > 2 and not obs[-2:].any():
        is_zero = np.count_nonzero(obs.reshape(len(obs), -1), axis=1) == 0
        if is_zero[is_zero.argmax() :].all() and not is_zero[0]:
            recording.refuse(
                is_zero,
                f"and all after it are zeros: if they were never filled, cut them off, or else {vouch}",
            )
