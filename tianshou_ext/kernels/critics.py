"""The critics of SAC, DDPG and skill SAC, which read [observation, action]. The lowest of the K counts."""

from typing import NamedTuple

import numpy as np

from tianshou_ext.kernels.jit import f32, i64, jit
from tianshou_ext.kernels.mlp import Mlp, backward, backward_to_inputs, forward
from tianshou_ext.kernels.rows import paste
from tianshou_ext.kernels.scalars import clamp


class Transitions(NamedTuple):
    """The batches of N updates, with standardised observations."""

    obs: np.ndarray  # [N, B, O]
    obs_next: np.ndarray  # [N, B, O]
    act: np.ndarray  # [N, B, A]
    rew: np.ndarray  # [N, B], scaled
    discount: np.ndarray  # [N, B]: γ, or 0 at a termination


class Critics(NamedTuple):
    online: Mlp
    target: Mlp
    inputs: np.ndarray  # [B, O + A]
    td_target: np.ndarray  # [B]
    act_grad: np.ndarray  # [B, A]
    low: float  # the bounds on the TD target
    high: float
    huber: float  # the TD error from which the loss is linear


@jit
def _evaluate(net: Mlp, inputs: np.ndarray, obs: np.ndarray, act: np.ndarray) -> None:
    paste(obs, inputs, i64(0))
    paste(act, inputs, obs.shape[1])
    forward(net, inputs)


@jit
def _lowest(q: np.ndarray, row: int) -> int:
    """The member whose value in `q` [K, B, 1] is lowest, or is NaN."""
    lowest = 0
    for member in range(1, len(q)):
        if q[member, row, 0] < q[lowest, row, 0] or np.isnan(q[member, row, 0]):
            lowest = member
    return lowest


@jit
def set_td_target(
    critics: Critics, batch: Transitions, n: int, act_next: np.ndarray, penalty: np.ndarray, alpha: float
) -> None:
    """y = r + discount·(min Q̄(s', a') − α·penalty), for the batch of update `n`."""
    _evaluate(critics.target, critics.inputs, batch.obs_next[n], act_next)
    q = critics.target.output
    for i in range(len(act_next)):
        value = q[_lowest(q, i), i, 0] - alpha * penalty[i]
        y = batch.rew[n, i] + batch.discount[n, i] * value
        critics.td_target[i] = clamp(y, critics.low, critics.high)


@jit
def critic_gradient(critics: Critics, obs: np.ndarray, act: np.ndarray) -> float:
    """The loss, which is the critics' sum of mean ½·(Q − y)². Its gradient is left in `online.grads`."""
    net, size, loss = critics.online, len(obs), 0.0
    _evaluate(net, critics.inputs, obs, act)
    for member in range(len(net.output)):
        for i in range(size):
            error = net.output[member, i, 0] - critics.td_target[i]
            slope = clamp(error, -critics.huber, critics.huber)
            net.output_grad[member, i, 0] = slope / size
            loss += slope * (error - slope / 2)
    backward(net, critics.inputs)
    return f32(loss) / size


@jit
def action_gradient(critics: Critics, obs: np.ndarray, act: np.ndarray) -> float:
    """The mean of −min Q(s, a). Its gradient in the actions is left in `act_grad`."""
    net, (size, n_obs), loss = critics.online, obs.shape, 0.0
    _evaluate(net, critics.inputs, obs, act)
    net.output_grad[:] = 0
    for i in range(size):
        member = _lowest(net.output, i)
        net.output_grad[member, i, 0] = -1 / size
        loss -= net.output[member, i, 0]
    backward_to_inputs(net, critics.inputs)
    for i in range(size):
        member = _lowest(net.output, i)
        for j in range(act.shape[1]):
            critics.act_grad[i, j] = net.input_grad[member, i, n_obs + j]
    return loss / size
