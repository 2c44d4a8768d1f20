"""Updates without the host's copies and checks, which take as long as a small update does."""

import time
from typing import Any

import numpy as np
from tianshou.data import Batch, ReplayBuffer

from tianshou_ext.host.batches import batch_of
from tianshou_ext.host.buffer import UniformVectorReplayBuffer

MOST_IN_BULK = 32  # updates, which bounds the memory of their batches


class ManyUpdates:
    """For a policy that learns from samples of a buffer.

    Attributes:
        buffer_is_as_before: whether nothing can have been added to the buffer since the last update.
    """

    buffer_is_as_before = False

    def can_learn_in_bulk(self) -> bool:
        """Whether `learn(batch, count=n)` makes n updates, each on its part of the batch."""
        return False

    def update_many(self: Any, buffer: ReplayBuffer, batch_size: int | None, count: int) -> Any:
        """What `count` calls of the host's `update` do. It returns the means of their statistics."""
        began, was_training, all_stats = time.time(), self.training, []
        are_independent = not self.lr_schedulers and not hasattr(buffer, "update_weight")
        in_bulk = count > 1 and batch_size and are_independent and _is_plain(buffer)
        most = MOST_IN_BULK if in_bulk and self.can_learn_in_bulk() else 1
        try:
            for done in range(0, count, most):
                vars(self)["buffer_is_as_before"], n = done > 0, min(most, count - done)
                batch, indices = _sample(buffer, batch_size, n)
                batch = self.process_fn(batch, buffer, indices)
                all_stats += [self.train().learn(batch, count=n) if n > 1 else self.train().learn(batch)] * n
                self.post_process_fn(batch, buffer, indices)
                for scheduler in self.lr_schedulers:
                    scheduler.step()
        finally:
            vars(self)["buffer_is_as_before"] = False
            self.train(was_training)
        stats = all_stats[-1]
        if count > most:
            vars(stats).update(_means([vars(one) for one in all_stats]))
        stats.train_time = time.time() - began
        return stats


def _means(rows: list[dict[str, Any]]) -> dict[str, Any]:
    """Each over the rows that have it. Of anything but floats and dicts, the last."""
    means: dict[str, Any] = {}
    for name in rows[-1]:
        values = [value for row in rows if (value := row.get(name)) is not None] or [None]
        if isinstance(last := values[-1], dict):
            means[name] = _means(values)
        else:
            means[name] = sum(values) / len(values) if isinstance(last, float) else last
    return means


def _is_plain(buffer: ReplayBuffer) -> bool:
    """Whether a batch is just some rows of its columns."""
    kind, stock = type(buffer), (ReplayBuffer.sample, ReplayBuffer.__getitem__, ReplayBuffer.get)
    return (kind.sample, kind.__getitem__, kind.get) == stock and buffer.stack_num == 1 and len(buffer) > 0


def _sample(buffer: ReplayBuffer, batch_size: Any, count: int) -> tuple[Batch, np.ndarray]:
    """`count` batches in one, drawn as they would be one by one."""
    if not _is_plain(buffer):
        return buffer.sample(batch_size)
    if count == 1 or type(buffer) is UniformVectorReplayBuffer:
        rows = buffer.sample_indices(batch_size and count * batch_size)
    else:
        rows = np.concatenate([buffer.sample_indices(batch_size) for _ in range(count)])
    columns = buffer._meta
    batch = batch_of(**{"info": batch_of(), "policy": batch_of()} | vars(_take(columns, rows)))
    if not buffer._save_obs_next:
        vars(batch)["obs_next"] = _take(columns.obs, buffer.next(rows))
    return batch, rows


def _take(column: Any, rows: np.ndarray) -> Any:
    if type(column) is np.ndarray:
        return column.take(rows, 0)
    if isinstance(column, Batch):
        return batch_of(**{name: _take(part, rows) for name, part in vars(column).items()})
    return column[rows]
