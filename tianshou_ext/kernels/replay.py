"""Sampling a replay buffer into arrays that are used again and again."""

import math
from collections.abc import Iterable

import numpy as np
import torch
from tianshou.data import ReplayBuffer, VectorReplayBuffer

from tianshou_ext.host.buffer import UniformVectorReplayBuffer
from tianshou_ext.kernels.critics import Transitions
from tianshou_ext.kernels.rows import gather, standardize
from tianshou_ext.kernels.views import Views, needs, zeros
from tianshou_ext.nn.observations import ObservationPreprocessor

MOST_UPDATES = 32  # in one call, which bounds the memory and the wait for Ctrl-C


class Replay:
    """Holds the batches and the noise of several updates.

    Both are drawn from the buffer's generator and torch's, in the order of the torch update. So under one
    seed the two back ends agree to rounding, and a checkpoint needs no further state.
    """

    def __init__(
        self,
        views: Views,
        observations: ObservationPreprocessor,
        buffer: ReplayBuffer,
        act_shape: tuple[int, int],
    ) -> None:
        needs(not hasattr(buffer, "update_weight"), "the replay is prioritised")
        plain = type(buffer) in (ReplayBuffer, VectorReplayBuffer, UniformVectorReplayBuffer)
        needs(plain and buffer.stack_num == 1, "the buffer has a way of its own to build a batch")
        self.observations, self.normalizer = observations, views.normalizer(observations)
        size = MOST_UPDATES, act_shape[0]
        obs, obs_next = zeros(*size, observations.size), zeros(*size, observations.size)
        self.batches = Transitions(obs, obs_next, zeros(MOST_UPDATES, *act_shape), zeros(*size), zeros(*size))
        self.rows = np.zeros(size, np.int64)
        self.noise = zeros(MOST_UPDATES, 2, *act_shape)
        self._draws = torch.from_numpy(self.noise).flatten(0, 1).unbind()

    def sample(self, buffer: ReplayBuffer, count: int) -> np.ndarray:
        """Fill the first `count` batches, and return their rows.

        The rewards are still unscaled, and the discount is 1 or 0.
        """
        for rows in self.rows[:count]:
            rows[:] = buffer.sample_indices(len(rows))
        rows, columns, batches = self.rows[:count].ravel(), buffer._meta, self.batches
        following = (columns.obs_next, rows) if buffer._save_obs_next else (columns.obs, buffer.next(rows))
        for (obs, indices), out in (((columns.obs, rows), batches.obs), (following, batches.obs_next)):
            flat = gather_parts(self.observations.select(obs).values(), indices, out)
            standardize(self.normalizer, flat)
        gather_parts([columns.act], rows, batches.act)
        gather_parts([columns.rew], rows, batches.rew[..., None])
        np.logical_not(columns.terminated[rows], out=batches.discount[:count].ravel())
        return rows

    def draw_noise(self, count: int) -> None:
        for draw in self._draws[: 2 * count]:
            draw.normal_()


def gather_parts(parts: Iterable[np.ndarray], rows: np.ndarray, out: np.ndarray) -> np.ndarray:
    """Copy the `rows` of each part side by side into the start of `out` [..., n], and return that."""
    flat, column = out.reshape(-1, out.shape[-1])[: len(rows)], 0
    for part in parts:
        width = math.prod(part.shape[1:])
        if part.dtype.char in "fd" and part.flags.c_contiguous:
            gather(part.reshape(-1, width), rows, flat, column)
        else:  # rare, and each type would be compiled anew
            flat[:, column : column + width] = part[rows].reshape(-1, width)
        column += width
    return flat
