"""Vector replay buffers without the stock ones' costly habits."""

from typing import Any

import numpy as np
from tianshou.data import Batch, PrioritizedVectorReplayBuffer, ReplayBufferManager, VectorReplayBuffer

from tianshou_ext.errors import InputError
from tianshou_ext.host.storage import drop_unfit_info, widen, with_columns

SCALARS = ("rew", "terminated", "truncated")


class _Subbuffers(ReplayBufferManager):
    _dropped_info: frozenset[str] = frozenset()
    _n_overwritten = 0

    def add(self, batch: Batch, buffer_ids: Any = None) -> Any:
        """As the stock `add`, but no value is forced into a column of a narrower type or another shape."""
        if not np.isfinite(batch.rew).all():
            raise InputError(f"a reward is NaN or infinite: {batch.rew}")
        self._refuse_reused_observations(batch, buffer_ids)
        done = np.logical_or(batch.terminated, batch.truncated)
        pairs = with_columns(vars(batch) | {"done": done}, vars(self._meta))
        if pairs and batch.rew.ndim == 1 and len(done):
            ids = range(self.buffer_num) if buffer_ids is None else np.asarray(buffer_ids).tolist()
            advanced = [
                self._advance(*one) for one in zip(ids, batch.rew.tolist(), done.tolist(), strict=True)
            ]
            rows, *episodes = map(np.array, zip(*advanced, strict=True))
            for values, column in pairs:
                column[rows] = values
            return rows, *episodes
        if any(np.shape(batch[name])[1:] == (1,) for name in SCALARS):
            batch = Batch(batch, **{name: np.ravel(batch[name]) for name in SCALARS})
        unfit = drop_unfit_info(self._meta, batch)
        if unfit or self._dropped_info:
            self._dropped_info |= set(unfit)
            kept = {
                key: entry for key, entry in batch.get("info", {}).items() if key not in self._dropped_info
            }
            batch = Batch(batch, info=kept)
        if widen(self._meta, batch) or unfit:
            self._set_batch_for_children()
        return super().add(batch, buffer_ids)

    def _advance(self, index: int, rew: float, done: bool) -> tuple[int, float, int, int]:
        """The stock bookkeeping of one transition, in a fifth of the time, and what `add` returns for it."""
        ring = vars(self.buffers[index])
        at, start, offset = ring["_insertion_idx"], ring["_ep_start_idx"], index * ring["maxsize"]
        episode, following = (ring["_ep_return"] + rew, ring["_ep_len"] + 1), (at + 1) % ring["maxsize"]
        ring["last_index"][0], self.last_index[index], ring["_insertion_idx"] = at, offset + at, following
        ring["_size"] = self._lengths[index] = min(ring["_size"] + 1, ring["maxsize"])
        ring["_ep_return"], ring["_ep_len"] = (0.0, 0) if done else episode
        ring["_ep_start_idx"] = following if done else start
        return offset + at, *(episode if done else (0.0, 0)), offset + start

    def _refuse_reused_observations(self, batch: Batch, buffer_ids: Any) -> None:
        """A collector holds a dict observation by reference, so a step that writes into it loses `obs`."""
        if not isinstance(batch.obs, Batch) or "env_id" not in batch.get("info", ()):
            return
        if "obs_next" not in self._meta or self._save_only_last_obs:
            return
        previous = self.last_index[slice(None) if buffer_ids is None else buffer_ids]
        if (ongoing := ~self._meta.done[previous]).any():
            found = _overwritten(batch.obs, batch.obs_next, self._meta.obs_next, previous, ongoing)
            # Once may be a reset in the middle of an episode, followed by a step that changed nothing.
            self._n_overwritten = self._n_overwritten + 1 if found else 0
        if self._n_overwritten > 1:
            raise InputError(
                "the environment writes each observation into the dict or arrays of the one before, so obs "
                "would be stored as obs_next: wrap it in tianshou_ext.CheckedEnv"
            )

    def _compile(self) -> None:
        """Leave numba's five seconds to the first call of `prev`, if there is one."""

    def next(self, index: np.ndarray) -> np.ndarray:
        subbuffer = np.searchsorted(self.subbuffer_edges, index, side="right") - 1
        start = self.subbuffer_edges[subbuffer]
        moves = ~(self.done[index] | (index == self.last_index[subbuffer]))
        return start + (index - start + moves) % np.maximum(self._lengths[subbuffer], 1)

    def hasnull(self) -> bool:
        return False


def _overwritten(obs: Any, obs_next: Any, stored: Any, previous: np.ndarray, ongoing: np.ndarray) -> bool:
    """Whether a part of `obs` equals `obs_next`, and not the `stored` obs_next of the step before."""
    if isinstance(obs, Batch):
        keys = obs.keys() & obs_next.keys() & stored.keys()
        return any(_overwritten(obs[key], obs_next[key], stored[key], previous, ongoing) for key in keys)
    if not np.array_equal(obs, obs_next):
        return False
    return not np.array_equal(obs[ongoing].astype(stored.dtype, copy=False), stored[previous[ongoing]])


class PrioritizedBuffer(PrioritizedVectorReplayBuffer, _Subbuffers):
    """The stock prioritised buffer, quicker to start and never scanned for nulls."""


class UniformVectorReplayBuffer(_Subbuffers, VectorReplayBuffer):
    """A `VectorReplayBuffer` that samples transitions independently and is never scanned for nulls.

    The stock buffer gives every sub-buffer a generator with the same seed, so a batch repeats the
    same few time offsets; and the online trainers of Tianshou 2.x copy all of it after every collect.
    Without `random_seed`, the seed comes from NumPy's global generator.

    A column widens when a value needs it, as when `reset` gave integers. An entry of `info` that changes its
    shape is dropped.
    """

    def __init__(self, total_size: int, buffer_num: int, random_seed: int | None = None, **options: Any):
        super().__init__(total_size, buffer_num, **options)
        self._random_state = np.random.RandomState(
            np.random.randint(2**31) if random_seed is None else random_seed
        )

    def sample_indices(self, batch_size: int | None) -> np.ndarray:
        if batch_size is None or batch_size <= 0 or self.options["sample_avail"]:
            return super().sample_indices(batch_size)
        ends = self._lengths.cumsum()
        samples = self._random_state.randint(ends[-1], size=batch_size)
        if len(set(self._lengths.tolist())) == 1:  # the same rows, without a search
            return samples + samples // ends[0] * (self.subbuffer_edges[1] - ends[0])
        subbuffer = ends.searchsorted(samples, side="right")
        return self.subbuffer_edges[subbuffer] + samples - (ends - self._lengths)[subbuffer]
