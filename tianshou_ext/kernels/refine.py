"""The update of `RefinePolicy`'s critics and editor. Their input is F features, then a chunk of H actions."""

from typing import NamedTuple

import numpy as np

from tianshou_ext.kernels.cloning import ActionScaling
from tianshou_ext.kernels.jit import f32, i64, jit
from tianshou_ext.kernels.mlp import Mlp, backward, backward_to_inputs, forward
from tianshou_ext.kernels.optim import Adam, adam_step, soft_update
from tianshou_ext.kernels.rows import gather
from tianshou_ext.kernels.scalars import clamp, exp, is_finite, sigmoid, tanh

STATS = ("critic_loss", "value", "edit_size")


class Table(NamedTuple):
    """The refiner's `Experience`, with flat chunks [rows, H·A]."""

    features: np.ndarray
    chunk: np.ndarray
    cloned: np.ndarray
    features_next: np.ndarray
    cloned_next: np.ndarray
    rew: np.ndarray
    discount: np.ndarray
    floor: np.ndarray


class Editing(NamedTuple):
    """How the editor's output changes a chunk."""

    scaling: ActionScaling
    action_variance: np.ndarray  # [A]
    least_unit: float
    gain: float
    max_edit: float


class Refiner(NamedTuple):
    editor: Mlp
    editor_adam: Adam
    average_editor: np.ndarray  # its weights
    critics: Mlp
    critic_adam: Adam
    target_critics: Mlp
    editing: Editing
    edit_size: float
    tau: float
    average_tau: float
    inputs: np.ndarray  # [B, F + H·A], with the clone's chunk or the one that was played
    edited: np.ndarray  # the same, with the edited chunk
    edit: np.ndarray  # [B, A]
    target: np.ndarray  # [B]


@jit
def _unit(editing: Editing, j: int) -> float:
    return max(np.sqrt(editing.action_variance[j]), editing.least_unit)


@jit
def bound_edit(editing: Editing, output: np.ndarray, edit: np.ndarray) -> None:
    """From the editor's `output` [B, A] to the `edit`, which may be the same array."""
    outputs, edits = output.reshape(-1), edit.reshape(-1)
    for i in range(len(edits)):
        edits[i] = editing.max_edit * tanh(editing.gain * outputs[i])


@jit
def apply_edit(editing: Editing, edit: np.ndarray, inputs: np.ndarray, first: int) -> None:
    """In place: edit the chunks that begin at column `first` of `inputs`."""
    n_actions = edit.shape[1]
    for j in range(n_actions):
        unit, low, high = _unit(editing, j), editing.scaling.low[j], editing.scaling.high[j]
        for column in range(first + j, inputs.shape[1], n_actions):
            for i in range(len(edit)):
                inputs[i, column] = clamp(inputs[i, column] + unit * edit[i, j], low, high)


@jit
def _join(features: np.ndarray, chunks: np.ndarray, rows: np.ndarray, out: np.ndarray) -> None:
    gather(features, rows, out, i64(0))
    gather(chunks, rows, out, features.shape[1])


@jit
def _edit(m: Refiner, features: np.ndarray, cloned: np.ndarray, rows: np.ndarray) -> None:
    """Fill `m.inputs`, `m.edit` and `m.edited`."""
    _join(features, cloned, rows, m.inputs)
    forward(m.editor, m.inputs)
    bound_edit(m.editing, m.editor.output[0], m.edit)
    _join(features, cloned, rows, m.edited)
    apply_edit(m.editing, m.edit, m.edited, features.shape[1])


@jit
def _critic_gradient(m: Refiner, table: Table, rows: np.ndarray, low: float, high: float) -> float:
    """The cross-entropy towards max(r + discount·Q', floor). Outputs 0 and 1 stand for `low` and `high`."""
    _edit(m, table.features_next, table.cloned_next, rows)
    forward(m.target_critics, m.edited)
    _join(table.features, table.chunk, rows, m.inputs)
    forward(m.critics, m.inputs)
    logits, count, loss = m.critics.output, len(m.critics.output), 0.0
    for i, row in enumerate(rows):
        scaled_next = 0.0
        for member in range(count):
            scaled_next += sigmoid(m.target_critics.output[member, i, 0]) / count
        value = table.rew[row] + table.discount[row] * (low + (high - low) * scaled_next)
        value = table.floor[row] if value < table.floor[row] else value
        m.target[i] = target = clamp((value - low) / (high - low), 0.0, 1.0)
        for member in range(count):
            logit = logits[member, i, 0]
            m.critics.output_grad[member, i, 0] = (sigmoid(logit) - target) / logits.size
            loss += max(logit, 0) - logit * target + np.log(1 + exp(-abs(logit)))
    backward(m.critics, m.inputs)
    return loss / logits.size


@jit
def _editor_gradient(m: Refiner, table: Table, rows: np.ndarray) -> float:
    """That of mean(−ĝ·e + e²/2). It returns the root mean square of the edits, or NaN if ĝ is not finite."""
    critics, editing, (size, n_actions) = m.critics, m.editing, m.edit.shape
    _edit(m, table.features, table.cloned, rows)
    forward(critics, m.edited)
    for member in range(len(critics.output)):
        for i in range(size):
            q = sigmoid(critics.output[member, i, 0])
            critics.output_grad[member, i, 0] = q * (f32(1) - q)
    backward_to_inputs(critics, m.edited)

    grad, squares = m.editor.output_grad[0], 0.0
    grad[:] = 0
    for j in range(n_actions):
        unit, low, high = _unit(editing, j), editing.scaling.low[j], editing.scaling.high[j]
        for column in range(table.features.shape[1] + j, m.inputs.shape[1], n_actions):
            for i in range(size):
                if low <= m.inputs[i, column] + unit * m.edit[i, j] <= high:
                    for member in range(len(critics.output)):
                        grad[i, j] += unit * critics.input_grad[member, i, column]
    grads, edits, edit_squares = grad.reshape(-1), m.edit.reshape(-1), 0.0
    for i in range(len(grads)):
        squares += grads[i] * grads[i]
        edit_squares += edits[i] * edits[i]
    to_size = f32(m.edit_size / (np.sqrt(squares / len(grads)) + 1e-12))
    for i in range(len(grads)):
        slope = editing.gain * (editing.max_edit - edits[i] * edits[i] / editing.max_edit)
        grads[i] = (edits[i] - grads[i] * to_size) * slope * f32(1 / len(grads))
    backward(m.editor, m.inputs)
    return np.sqrt(edit_squares / len(grads)) if is_finite(squares) else np.nan


@jit
def update_refiner(
    m: Refiner,
    table: Table,
    rows: np.ndarray,
    trains_editor: np.ndarray,
    low: float,
    high: float,
    n_updates: np.ndarray,
    stats: np.ndarray,
) -> None:
    """An update for each row of `stats`, on `rows` [N, B]. It stops short of a loss that is not finite."""
    for n in range(len(stats)):
        stats[n, 0] = _critic_gradient(m, table, rows[n], low, high)
        stats[n, 1], stats[n, 2] = low + (high - low) * m.target.mean(), 0
        if not is_finite(stats[n, 0]):
            return
        adam_step(m.critic_adam, m.critics.weights, m.critics.grads)
        soft_update(m.target_critics.weights, m.critics.weights, m.tau)

        if trains_editor[n]:
            stats[n, 2] = _editor_gradient(m, table, rows[n])
            if not is_finite(stats[n, 2]):
                return
            adam_step(m.editor_adam, m.editor.weights, m.editor.grads)
            soft_update(m.average_editor, m.editor.weights, m.average_tau)
        n_updates[0] += 1
