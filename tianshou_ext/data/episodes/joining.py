"""From all the recordings of a source to `Episodes`, with the checks that need to see them together."""

from dataclasses import replace
from itertools import chain, compress

import numpy as np

from tianshou_ext.data.episodes.arrays import Recording
from tianshou_ext.data.episodes.cutting import cut
from tianshou_ext.data.episodes.episode import ActionUnits, Episode, Episodes
from tianshou_ext.data.episodes.frames import with_frames
from tianshou_ext.data.episodes.jumps import has_takes, takes
from tianshou_ext.data.episodes.ranges import FAR
from tianshou_ext.data.episodes.reading import Reading
from tianshou_ext.data.episodes.schema import Orders, Schema, column_order, has_ranges
from tianshou_ext.data.episodes.tasks import chosen
from tianshou_ext.data.episodes.views import View, is_image, swapped
from tianshou_ext.errors import InputError, require

LONGEST = 2  # episodes, which are searched for several takes before all are


def join(recordings: list[Recording], reading: Reading, units: ActionUnits | None) -> Episodes:
    """`units` are the user's, and replace those of the recordings."""
    require(recordings, "the data holds no episodes")
    first, timed = recordings[0], next((one for one in recordings if one.fps), recordings[0])
    named = {key: one for one in reversed(recordings) for key in one.column_names}
    episodes: list[Episode] = []
    names: list[str] = []
    owners: list[Recording] = []
    for recording in recordings:
        with reading.within(recording.name):
            found = cut(recording, reading)
            if recording.marks:
                require(len(found) == 1, "it is marked as one whole episode, and cannot be cut into several")
                found = [replace(found[0], **recording.marks)]
        Schema({}, timed.fps, source=timed.file).check_rate(recording.fps, recording.file)
        if recording.column_names != first.column_names:
            orders = _orders(recording, named)
            found = [episode.reordered(orders) for episode in found]
        if recording.name and len(found) == 1:
            names.append(recording.name)
        else:
            of = f" of {recording.name}" if recording.name else ""
            start = 0 if recording.name else len(episodes)
            names += [f"episode {start + number}{of}" for number in range(len(found))]
        source = recording.source or recording.name
        episodes += [replace(one, source=source) for one in found] if source else found
        owners += [recording] * len(found)
    numbers = {name: number for one in reversed(recordings) for number, name in one.task_names.items()}
    if len(recordings) == len(episodes) and first.name and first.episodes is None:
        _check_final_observations(episodes, names)
    if reading.actions_lead_to_row:
        episodes = list(map(_with_actions_moved_up, episodes, names))
    elif "act" not in reading.keys and first.episodes is None:
        _check_first_actions(episodes)
    kept = chosen(episodes, reading.tasks, numbers, reading.name)
    episodes, names, owners = list(kept.values()), [names[i] for i in kept], [owners[i] for i in kept]
    env = first.env if all(recording.env == first.env for recording in recordings) else None
    joined = Episodes(episodes, units or _units(recordings), env, names=names)
    longest = sorted(episodes, key=lambda one: one.n_observations)[-LONGEST:]
    if not reading.episode_length and first.episodes is None and any(map(has_takes, longest)):
        episodes, names, owners = _cut_into_takes(episodes, names, owners, reading)
        joined = joined.with_episodes(episodes)

    lacks_final = [episode.n_observations == episode.n_steps for episode in episodes]
    if any(lacks_final) and episodes[0].rew is not None:
        is_unknown = "terminated" not in reading.keys and not any(map(_knows_endings, recordings))
        if paid := _paid_on_last_row(episodes, names, lacks_final, is_unknown, reading):
            joined = joined.with_episodes(
                replace(one, terminated=True) if number in paid else one
                for number, one in enumerate(episodes)
            )
    joined.column_names, joined.fps = {key: one.column_names[key] for key, one in named.items()}, timed.fps
    joined.task_numbers = numbers
    if any(recording.cameras for recording in recordings):
        joined = with_frames(joined, owners, names, reading)
    if first.file != recordings[-1].file:
        _check_files_agree(joined, [owner.file for owner in owners])
    return joined


def _orders(recording: Recording, named: dict[str, Recording]) -> Orders:
    """`named` has for each part the first recording that names its columns."""
    orders = {
        key: column_order(key, named[key].column_names[key], names, named[key].file, recording.file)
        for key, names in recording.column_names.items()
    }
    return {key: order for key, order in orders.items() if order}


def _check_files_agree(episodes: Episodes, files: list[str]) -> None:
    """Refuse other units and swapped cameras in some of the files, which are given for each episode.

    One file may be one unusual episode, so the files are compared as two groups: those on either side of a
    wide gap in a column's size, or those whose cameras are more like one another's in the first file.
    """
    names, firsts, file_of = np.unique(files, return_index=True, return_inverse=True)
    tables, splits = [episode.columns() for episode in episodes], []
    for key, column in tables[0].items():
        if key != "rew" and has_ranges(key, column):
            sizes = np.zeros((len(names), column[0].size))
            np.maximum.at(sizes, file_of, [abs(table[key]).max(0, initial=0).ravel() for table in tables])
            ranked = np.sort(sizes, 0)
            gaps = np.argwhere((ranked[1:] > FAR * ranked[:-1]) & (ranked[:-1] > 0))
            splits += [sizes[:, i] > ranked[rank, i] for rank, i in gaps]
    cameras = [key for key, column in tables[0].items() if is_image(column.shape[1:], column.dtype)]
    if len(cameras) > 1:
        views = [{key: View.of([tables[first][key][:1]]) for key in cameras} for first in firsts]
        splits.append(np.array([bool(swapped(one, views[file_of[0]])) for one in views]))
    for split in np.unique(splits, axis=0):
        odd = split[file_of] != split[file_of[0]]
        if odd.any():
            usual, others = (episodes.with_episodes(compress(episodes, side)) for side in (~odd, odd))
            Schema.of(usual, files[0]).match(others, files[odd.argmax()])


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


def _check_final_observations(episodes: list[Episode], names: list[str]) -> None:
    """One recorder wrote them all, so an episode that differs has lost a row, and the rest have shifted."""
    lacks_final = [episode.n_observations == episode.n_steps for episode in episodes]
    if 0 < sum(lacks_final) < len(episodes):
        odd = lacks_final.index(2 * sum(lacks_final) <= len(episodes))
        raise InputError(
            f"{names[odd]} has {episodes[odd].n_observations} observations for {episodes[odd].n_steps} "
            "steps, unlike the others: a row is missing, so leave it out. If only a final observation is, "
            "load it apart and join the two with +"
        )


def _check_first_actions(episodes: list[Episode]) -> None:
    """Dreamer and DrQ put each action beside the observation that it led to, so their first is a dummy."""

    def starts_with_dummy(one: Episode) -> bool:
        if one.act is None or one.rew is None or not 1 < len(one.act) == one.n_observations:
            return False
        if one.act.dtype.kind != "f" or one.act[0].any() or one.rew[0]:
            return False
        is_one_hot = one.act.ndim == 2 and one.act.shape[1] > 1 and (one.act[1:].sum(1) == 1).all()
        return bool(is_one_hot or (one.act[1] % 1).any())

    require(
        len(episodes) < 2 or not all(map(starts_with_dummy, episodes)),
        "every episode's first action is 0: if each row holds the action and reward that led to its "
        "observation, as in Dreamer, pass keys={'prev_act': NAME}; if those taken at it, keys={'act': NAME}",
    )


def _with_actions_moved_up(episode: Episode, name: str) -> Episode:
    assert episode.act is not None
    require(
        len(episode.act) == episode.n_observations,
        f"{name} has no action beside its first observation, so name its actions 'act', not 'prev_act'",
    )
    return replace(episode, act=episode.act[1:], rew=None if episode.rew is None else episode.rew[1:])


def _cut_into_takes(
    episodes: list[Episode], names: list[str], owners: list[Recording], reading: Reading
) -> tuple[list[Episode], list[str], list[Recording]]:
    """The takes, each with the name and the recording of its episode."""
    pieces = [takes(episode) for episode in episodes]
    first = next(number for number, found in enumerate(pieces) if len(found) > 1)
    numbers = [number for number, found in enumerate(pieces) for _ in found]
    reading.warnings.append(
        f"{names[first]} jumps back to its start at step {pieces[first][0].n_observations}, so it holds "
        f"several takes, and the {len(episodes)} episodes are cut into {len(numbers)}: "
        "to keep them whole, give episode_length"
    )
    return list(chain(*pieces)), [names[n] for n in numbers], [owners[n] for n in numbers]


def _paid_on_last_row(
    episodes: list[Episode], names: list[str], lacks_final: list[bool], is_unknown: bool, reading: Reading
) -> set[int]:
    """The episodes to count as terminated.

    A last step that has no next observation is learned from only if it terminates. Where no ending is known
    and a last step's reward is unlike all others, it is for the ending, and so makes that terminal.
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
    is_telling = len(earlier) >= 10  # fewer say little of what a usual reward is
    if paid and is_unknown and (is_telling or low == high == 0):
        reading.notes.append(
            f"the {len(paid)} episodes that end in a reward unlike the others count as terminated: "
            "to keep them truncated, pass keys={'terminated': None}"
        )
        return set(paid)
    if paid and is_telling:
        reading.warnings.append(
            f"{names[paid[0]]} ends in a reward unlike the others, on a step that neither terminates nor has "
            "a next observation, and so enters no replay buffer: if it terminates, flag it as 'terminated'"
        )
    return set()
