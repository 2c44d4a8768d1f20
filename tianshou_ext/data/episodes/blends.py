"""What a clone would blend: goals that it cannot see, and folders or files that show different tasks."""

from collections.abc import Sequence

import numpy as np
import scipy  # which imports `spatial` at its first use, as that takes a fifth of a second

from tianshou_ext.data.episodes.episode import Episode, by_task
from tianshou_ext.data.episodes.jumps import measurements
from tianshou_ext.data.episodes.tasks import first_names

LEAST_EPISODES, MOST_EPISODES = 5, 40  # of a group
PHASES = 8  # rows of an episode, from its first to its last
# In variances: how much farther it is to another group than to the nearest episode of one's own.
MET, APART = 0.1, 1.0
NEARLY_ALL = 0.9  # of the episodes


def hides_goal(episodes: Sequence[Episode]) -> bool:
    """Whether the goals differ within a task, in a column that the first observations do not repeat.

    Later observations would not do, as a recorded motion gives away where it leads.
    """
    if any(one.goal is None for one in episodes):
        return False
    goals = np.array([np.ravel(one.goal) for one in episodes])  # type: ignore[arg-type]
    starts = np.concatenate([measurements(one.obs, slice(1)) for one in episodes])
    varies = np.any([np.ptp(goals[group], axis=0) > 0 for group in by_task(episodes)], 0)
    return not all(np.isclose(starts, goal[:, None], atol=1e-5).all(0).any() for goal in goals.T[varies])


def differing_sources(episodes: Sequence[Episode]) -> list[str]:
    """The folders or files that seem to hold a task each, if any do.

    The days of one task end alike. Tasks that a clone would blend pass through the same states, and then end
    apart. So do a good log and a bad one, but those are not paid alike at their ends.
    """
    depths = range(max(one.source.count("/") for one in episodes) + 1)
    for depth in depths:
        below = [Episode(None, source="/".join(one.source.split("/")[depth:])) for one in episodes]
        groups: dict[str, list[Episode]] = {}
        for name, episode in zip(first_names(below), episodes, strict=True):
            groups.setdefault(name, []).append(episode)
        groups = {name: group for name, group in groups.items() if name and len(group) >= LEAST_EPISODES}
        if len(groups) > 1 and _differ(groups := _paid_alike(groups)):
            return list(groups)
    return []


def _paid_alike(groups: dict[str, list[Episode]]) -> dict[str, list[Episode]]:
    """Those whose last rewards are about as high as any group's."""
    paid = {
        name: [np.ravel(x.rew) for x in group if x.rew is not None and x.n_steps]
        for name, group in groups.items()
    }
    if not all(paid.values()):
        return groups
    last = {name: np.median([rew[-1] for rew in rewards]) for name, rewards in paid.items()}
    least = max(last.values()) - np.concatenate([rew for one in paid.values() for rew in one]).std() / 2
    return {name: group for name, group in groups.items() if last[name] >= least}


def _differ(groups: dict[str, list[Episode]]) -> bool:
    """Whether a group meets the others somewhere on its way, and they end apart."""
    sampled = [group[:: -(-len(group) // MOST_EPISODES)] for group in groups.values()]
    owner = np.repeat(np.arange(len(sampled)), list(map(len, sampled)))
    paths = np.array([_phases(one) for group in sampled for one in group], float)
    if len(groups) < 2 or not paths.size:
        return False
    spread = paths.std((0, 1))
    paths = paths / np.where(spread > 1e-6 * abs(paths).max((0, 1)), spread, np.inf)
    ends = scipy.spatial.distance.cdist(paths[:, -1], paths[:, -1], "sqeuclidean")
    np.fill_diagonal(ends, np.inf)
    for group in range(len(groups)):
        own = owner == group
        inside, outside = ends[:, own].min(1), ends[:, ~own].min(1)
        apart = np.where(own, outside - inside, inside - outside) > APART
        if min(apart[own].mean(), apart[~own].mean()) >= NEARLY_ALL and _meets(paths[own], paths[~own]):
            return True
    return False


def _phases(episode: Episode) -> np.ndarray:
    return measurements(episode.obs, np.linspace(0, episode.n_observations - 1, PHASES).round().astype(int))


def _meets(paths: np.ndarray, others: np.ndarray) -> bool:
    """Whether at some phase, many `paths` [E, PHASES, C] are as near to the `others` as to each other."""
    rows, count = np.concatenate(paths), len(paths)
    inside = scipy.spatial.distance.cdist(rows, rows, "sqeuclidean").reshape(count, PHASES, count, PHASES)
    inside[np.arange(count), :, np.arange(count)] = np.inf
    outside = (
        scipy.spatial.distance.cdist(rows, np.concatenate(others), "sqeuclidean")
        .min(1)
        .reshape(count, PHASES)
    )
    return bool((outside - inside.min((2, 3)) < MET).mean(0).max() > 1 / 3)
