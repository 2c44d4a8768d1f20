"""From all the recordings of a source to `Episodes`, with the checks that need to see them together."""

from dataclasses import replace

import numpy as np

from tianshou_ext.data.arrays import Recording
from tianshou_ext.data.cutting import cut
from tianshou_ext.data.episodes import ActionUnits, Episode, Episodes, match_columns
from tianshou_ext.data.frames import with_frames
from tianshou_ext.data.reading import Reading
from tianshou_ext.errors import require


def join(recordings: list[Recording], reading: Reading, units: ActionUnits | None) -> Episodes:
    """`units` are the user's, and replace those of the recordings."""
    require(recordings, "the data holds no episodes")
    first = recordings[0]
    episodes: list[Episode] = []
    names: list[str] = []
    owners: list[Recording] = []
    for recording in recordings:
        with reading.within(recording.name):
            found = match_columns(cut(recording, reading), recording.column_names, first.column_names)
        if recording.name and len(found) == 1:
            names.append(recording.name)
        else:
            of = f" of {recording.name}" if recording.name else ""
            start = 0 if recording.name else len(episodes)
            names += [f"episode {start + number}{of}" for number in range(len(found))]
        episodes += found
        owners += [recording] * len(found)
    env = first.env if all(recording.env == first.env for recording in recordings) else None
    joined = Episodes(episodes, units or _units(recordings), env, names=names)

    lacks_final = [episode.n_observations == episode.n_steps for episode in episodes]
    if len(recordings) == len(episodes) and first.name and 0 < sum(lacks_final) < len(episodes):
        odd = lacks_final.index(2 * sum(lacks_final) <= len(episodes))
        reading.warnings.append(
            f"{names[odd]} has {episodes[odd].n_observations} observations for {episodes[odd].n_steps} "
            "steps, unlike the others: is a row missing?"
        )
    _check_first_actions(episodes, reading)
    if any(lacks_final) and episodes[0].rew is not None:
        is_unknown = "terminated" not in reading.keys and not any(map(_knows_endings, recordings))
        if paid := _paid_on_last_row(episodes, names, lacks_final, is_unknown, reading):
            joined = joined.with_episodes(
                replace(one, terminated=True) if number in paid else one
                for number, one in enumerate(episodes)
            )
    joined.column_names = first.column_names
    if any(recording.cameras for recording in recordings):
        return with_frames(joined, owners, names, reading)
    return joined


def _units(recordings: list[Recording]) -> ActionUnits | None:
    units = {recording.action_units for recording in recordings}
    if len(units) == 1:
        return units.pop()
    require(
        "unit" not in units, "only some of the files hold actions in [-1, 1]: if all do, pass action_units"
    )
    return None


def _knows_endings(recording: Recording) -> bool:
    return bool(recording.episodes or recording.columns.keys() & {"terminated", "truncated"})


def _check_first_actions(episodes: list[Episode], reading: Reading) -> None:
    """Dreamer and DrQ put each action beside the observation that it led to, so their first is a dummy."""
    if len(episodes) > 1 and all(
        one.act is not None
        and one.act.dtype.kind == "f"
        and 1 < len(one.act) == one.n_observations
        and one.rew is not None
        and not (one.act[0].any() or one.rew[0])
        and (one.act[1] % 1).any()
        for one in episodes
    ):
        reading.warnings.append(
            "every episode's first action is 0: if each row holds the action that led to its observation, "
            "and not the one taken at it, move the actions and rewards up a row"
        )


def _paid_on_last_row(
    episodes: list[Episode], names: list[str], lacks_final: list[bool], is_unknown: bool, reading: Reading
) -> set[int]:
    """The episodes to count as terminated.

    A last step that has no next observation is learned from only if it terminates. Where no ending is known
    and only last steps pay, the reward is for the ending, and so makes it terminal.
    """
    rewards = [np.asarray(episode.rew) for episode in episodes]
    earlier = np.concatenate([rew[:-1] for rew in rewards]).astype(float)
    if not len(earlier):
        return set()
    low, high = earlier.min(), earlier.max()
    paid = [
        number
        for number, rew in enumerate(rewards)
        if lacks_final[number] and not episodes[number].terminated
        and not 2 * low - high <= rew[-1] <= 2 * high - low
    ]  # fmt: skip
    if paid and is_unknown and low == high == 0:
        reading.notes.append(
            f"only last steps are rewarded, so the {len(paid)} episodes that end in a reward count as "
            "terminated: to keep them truncated, pass keys={'terminated': None}"
        )
        return set(paid)
    if paid and len(earlier) >= 10:  # fewer say little of what a usual reward is
        reading.warnings.append(
            f"{names[paid[0]]} ends in a reward unlike the others, on a step with no next observation, which "
            "a replay buffer leaves out: if the ending is terminal, name its flag as 'terminated' with keys"
        )
    return set()
