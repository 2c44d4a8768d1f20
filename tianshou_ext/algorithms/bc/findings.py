"""What a clone finds in its demonstrations: the shapes of its networks, and how it should act."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tianshou_ext.algorithms.bc.config import BCConfig
from tianshou_ext.data.sampling.demonstrations import Demonstrations
from tianshou_ext.data.sampling.probe import errors_of_networks, held_out, held_out_errors
from tianshou_ext.nn.heads import Head, Sampling
from tianshou_ext.nn.rotations import LEAST_ROWS, find_rotations
from tianshou_ext.tape import Backend

# The actions that the default networks predict, and play, by the head that acts first. A regression is more
# precise for not looking far.
HORIZON: dict[Head, int] = {"flow": 8, "regression": 4}
MOST_PLAYED: dict[Head, int] = {"flow": 4, "regression": 2}
MOST_LEVELS = 3  # of a button
NO_CHOICE = 0.03  # the share of the actions' variance that may last unexplained, for a regression
LITTLE_CHOICE = 0.6  # while no more of the error lasts, a flow would learn much tremor
MUCH_TREMOR, DROPOUT = 0.25, 0.5  # beyond that share, a regression would learn the tremor by heart
NO_TREMOR = 0.04  # the share that may be white noise, in data that is clean


@dataclass(frozen=True, kw_only=True)
class Findings:
    """Plain data, saved with the policy. Rotations are by their first column, and angles have their turn."""

    horizon: int
    samplings: list[Any]  # the fields of each `Sampling`
    noise: float = 1.0  # the factor on `data.scaling.input_noise`
    dropout: float = 0.0  # in training the regression
    history: bool = False
    quaternions: list[int] = field(default_factory=list)
    angles: dict[int, float] = field(default_factory=dict)
    buttons: dict[int, list[float]] = field(default_factory=dict)  # their levels, in [-1, 1]
    action_quaternions: list[int] = field(default_factory=list)
    action_angles: dict[int, float] = field(default_factory=dict)
    n_failed: int = 0  # episodes
    n_paused: int = 0  # steps
    n_wild: int = 0  # readings

    def notes(self) -> list[str]:
        found = {
            "Episodes left out, as they missed the reward that others earned": self.n_failed,
            "Steps left out, as nothing moved in them": self.n_paused,
            "Wild readings passed over": self.n_wild,
            "Quaternions in the observation, by first number": _listed(self.quaternions),
            "Numbers of the observation that are angles": _listed(self.angles),
            "Quaternions in the action, by first number": _listed(self.action_quaternions),
            "Actions that are angles": _listed(self.action_angles),
            "Actions that are buttons": _listed(self.buttons),
            "The clone also reads": self.history and "each number's last change",
        }
        return [f"{what}: {which}." for what, which in found.items() if which]


def _listed(columns: Any) -> str:
    return ", ".join(map(str, columns))


def before_data(config: BCConfig, own_network: bool, discrete: bool) -> Findings:
    """A network of the user's own is a regression of the actions that it plays."""
    if own_network:
        chunk_size = config.chunk_size or (1 if discrete else MOST_PLAYED["regression"])
        return Findings(horizon=chunk_size, samplings=[("regression", config.temperature or 1.0, chunk_size)])
    samplings = _samplings(config, "flow", 1.0, MOST_PLAYED["flow"])
    return Findings(horizon=_horizon(samplings), samplings=samplings, history=bool(config.history))


def with_rotations(findings: Findings, data: Demonstrations) -> Findings:
    """Of the observation."""
    numbers = data.measured[data.acted]
    quaternions, angles = find_rotations(numbers, data.changes(numbers))
    return replace(findings, quaternions=quaternions, angles=angles)


def with_actions(findings: Findings, data: Demonstrations, bounds: Tensor, free: list[int]) -> Findings:
    """The buttons among the columns `free`, and the rotations. -1 and 1 stand for `bounds` [2, A]."""
    act, (low, high) = bounds.new_tensor(data.actions), bounds
    sent = low + (high - low) * (act + 1) / 2
    quaternions, angles = find_rotations(sent, data.changes(sent))
    levels = {i: np.unique(data.actions[:, i]).tolist() for i in free if len(act) >= LEAST_ROWS}
    buttons = {i: values for i, values in levels.items() if 1 < len(values) <= MOST_LEVELS}
    quaternions = [first for first in quaternions if not buttons.keys() & set(range(first, first + 4))]
    return replace(findings, buttons=buttons, action_quaternions=quaternions, action_angles=angles)


class Evidence:
    """What held-out episodes say of the steps' `inputs` [N, F] and normalised `actions` [N, width]."""

    def __init__(
        self, data: Demonstrations, inputs: Tensor, actions: Tensor, backend: Backend = "auto"
    ) -> None:
        self.backend = backend
        self.data, self.inputs, self.actions = data, inputs.cpu(), actions.cpu()
        self.variance = float(self.actions.var(0, correction=0).mean()) or 1.0
        self.tested = held_out(torch.as_tensor(data.episode_of_step))
        self.suffices = len(inputs) >= LEAST_ROWS and min(self.tested.sum(), (~self.tested).sum()) > 1

    def error(self, actions: Tensor, *more_inputs: Tensor) -> float:
        """The share of the variance of `actions` that the inputs leave unexplained."""
        errors = held_out_errors(torch.cat([self.inputs, *more_inputs], 1), actions, self.tested)
        return float(errors.square().mean()) / self.variance

    def _is_blurred_by(self, noise: Tensor) -> bool:
        if not noise.any():
            return False
        sharp, blurred = errors_of_networks(
            self.inputs, self.actions, self.tested, torch.stack([0 * noise, noise]), self.backend
        )
        return bool(blurred > sharp)

    def needs_history(self) -> bool:
        """Whether the last change halves the error, and is more than the last action in other terms.

        People move smoothly, so a clone that can tell their last action leans on it, and only repeats itself.
        """
        before = np.arange(len(self.inputs)) - (np.diff(self.data.episode_of_step, prepend=-1) == 0)
        change = self.inputs - self.inputs[before]
        change /= change.std(0).clamp(min=1e-3)
        last = self.actions[before] * torch.as_tensor(before != np.arange(len(before)))[:, None]
        plain, with_change = self.error(self.actions), self.error(self.actions, change)
        return (
            plain > max(NO_CHOICE, 2 * with_change)
            and with_change < self.error(self.actions, last / self.variance**0.5)
            and self.error(last, change) > NO_CHOICE
        )

    def with_sampling(
        self, findings: Findings, config: BCConfig, choices: list[slice], noise: Tensor
    ) -> Findings:
        """The ways of acting, and the factor on `noise` [F].

        An error that lasts into the next step, or through a chunk, is a choice that people made, and a flow
        has to keep it. One that does not is their tremor, which a regression takes out.
        """
        chunks = self.actions[self.data.chunks_of(MOST_PLAYED["flow"])]
        errors = held_out_errors(self.inputs, chunks.flatten(1), self.tested).unflatten(1, chunks.shape[1:])
        in_time, in_chunk = (
            float((first * second).mean()) / self.variance
            for first, second in [(errors[:-1, 0], errors[1:, 0]), (errors[:, 0], errors[:, 1])]
        )
        lasting = max(in_time, in_chunk, 0)
        by_lead = errors.square().mean((0, 2)) / self.variance
        foreseen = int((by_lead <= 1.5 * by_lead[0] + NO_CHOICE).cumprod(0).sum())
        drops_a_choice = any(
            _is_outvoted(errors[:, 0, one], chunks[self.tested][:, 0, one]) for one in choices
        )
        tremor = float(by_lead[0]) - in_time
        has_one_way = lasting < max(NO_CHOICE, LITTLE_CHOICE * float(by_lead[0]))
        head: Head = "regression" if has_one_way and not drops_a_choice else "flow"
        played = 1 if head == "regression" and choices else foreseen
        temperature = 1.0 if drops_a_choice else round(min(max(0.25 + lasting, 0.5), 1.0), 1)
        # Demonstrations that differ widely show the way back already.
        factor = max(1 - 2 * lasting, 0.0)
        if tremor < NO_TREMOR and self._is_blurred_by(factor * noise.cpu()):
            factor = 0.0
        samplings = _samplings(config, head, temperature, played)
        dropout = DROPOUT if head == "regression" and tremor > MUCH_TREMOR else 0.0
        return replace(
            findings, horizon=_horizon(samplings), samplings=samplings, noise=factor, dropout=dropout
        )


def _is_outvoted(errors: Tensor, one_hot: Tensor) -> bool:
    """Whether the likeliest choice misses most uses of one, as of a button that is tapped at no set time."""
    hits = one_hot * ((errors + one_hot).argmax(1, True) == torch.arange(one_hot.shape[1]))
    return bool((2 * hits.sum(0) < one_hot.sum(0)).any())


def _samplings(config: BCConfig, head: Head, temperature: float, played: int) -> list[Any]:
    """The data's way first, and then the others that the options leave open."""
    longest, other_temperature = MOST_PLAYED["flow"], 0.5 if temperature > 0.75 else 1.0
    regression = Sampling("regression", 1.0, min(played, MOST_PLAYED["regression"]))
    flow = Sampling("flow", temperature, min(played, longest))
    other_flow = Sampling("flow", other_temperature, HORIZON["flow"] if played == longest else longest)
    ways = [flow, other_flow, regression] if head == "flow" else [regression, flow]
    allowed = (
        (way.head, config.temperature or way.temperature, config.chunk_size or way.chunk_size)
        for way in ways
        if config.head in (None, way.head)
    )
    return list(dict.fromkeys(allowed))


def _horizon(samplings: list[Any]) -> int:
    return max(HORIZON[samplings[0][0]], *(chunk_size for *_, chunk_size in samplings))
