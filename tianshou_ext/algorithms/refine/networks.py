"""The refiner's networks, and an actor that is made of them."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from tianshou_ext.algorithms.refine.config import RefineConfig
from tianshou_ext.algorithms.refine.losses import agreed_choice
from tianshou_ext.nn.actions import ActionNormalizer
from tianshou_ext.nn.heads import ChunkHeads, Sampling
from tianshou_ext.nn.mlp import mlp

N_CRITICS = 4
MOST_CRITIC_ACTIONS = 32  # numbers, unless one action has more
EDIT_GAIN = 5  # before the tanh, so that the editor follows the critics within a few updates
REGRESSION_EDIT = 1.5  # its own error is small beside what a weak clone has to change
LEAST_UNIT = 0.03  # or the clone of a flawless script would never explore


def build_critics(n_inputs: int, config: RefineConfig, members: int = N_CRITICS) -> nn.Module:
    return mlp(n_inputs, [config.width] * config.depth, 1, norm="layer", members=members)


def build_editor(n_inputs: int, n_actions: int, config: RefineConfig) -> nn.Module:
    """Its last layer is zero, so that refining starts from the clone itself."""
    editor = mlp(n_inputs, [config.width] * config.depth, n_actions, norm="layer")
    for parameter in editor[-1].parameters():
        nn.init.zeros_(parameter)
    return editor


def n_segments(chunk_size: int, width: int) -> int:
    """The parts of a chunk whose mean actions the critics read.

    From the few episodes that a robot can afford, they cannot learn a hand's every turn, only where it leads.
    """
    return max(min(chunk_size, MOST_CRITIC_ACTIONS // width), 1)


def is_hand(sampling: Sampling, width: int) -> bool:
    """Whether there are so many joints that the critics read only the means of a chunk's segments."""
    return sampling.chunk_size * width > MOST_CRITIC_ACTIONS


def sampling_to_refine(samplings: list[Sampling], width: int) -> Sampling:
    """The clone's first, but for a hand a flow: it gets no edits, so it needs samples to choose from."""
    flows = [one for one in samplings if one.head == "flow"]
    return flows[0] if flows and is_hand(samplings[0], width) else samplings[0]


def score(critics: Any, inputs: Tensor, played: Tensor) -> Tensor:
    """Logits [K, B] for `inputs` [..., B, F] and the `played` actions [..., B, steps, width]."""
    steps, width = played.shape[-2:]
    segments = (critics[0].weight.shape[1] - inputs.shape[-1]) // width
    if segments != steps:  # each step counts towards a segment by how much of it lies there
        shares = torch.eye(steps).repeat_interleave(segments, 0).reshape(segments, steps, steps).mean(1)
        played = shares.to(played) @ played
    return critics(torch.cat([inputs, played.flatten(-2)], -1))[..., 0]


def edit_of(editor: Any, inputs: Tensor, chunks: Tensor, bound: float) -> Tensor:
    """[B, 1, width], to hold through a chunk. The editor reads as many actions as it was built for."""
    seen = torch.cat([inputs, chunks.flatten(1)], 1)[:, : editor[0].in_features]
    return bound * (EDIT_GAIN * editor(seen)).tanh()[:, None]


def default_edit_size(sampling: Sampling, width: int) -> float:
    """Edits make up for what a cold flow or a regression leaves untried.

    They shrink beyond four dimensions of action, where the critics' gradient is slow to be right. For a hand
    it is too slow, and they would undo what choosing gains.
    """
    if is_hand(sampling, width):
        return 0.0
    untried = min(2 * max(1 - sampling.temperature, 0), 1) if sampling.head == "flow" else REGRESSION_EDIT
    return round(untried * min(4 / width, 1), 2)


def edit_unit(heads: ChunkHeads) -> Tensor:
    """[width]: the regression's error."""
    return heads.action_variance.sqrt().clamp(min=LEAST_UNIT)


@dataclass(frozen=True)
class Conduct:
    """How an `Actor` uses its networks. With one sample and no noise, an untrained editor leaves a clone."""

    sampling: Sampling
    samples: int = 1
    noise: float = 0.0  # on the edit
    updates: int = 0  # that its networks have had
    holds: bool = False  # whether it keeps still while the detector is sure of success


class Actor(nn.Module):
    """A whole way to act: the clone's heads propose chunks, the editor moves them, and the critics choose."""

    def __init__(
        self,
        heads: ChunkHeads,
        editor: nn.Module,
        critics: nn.Module,
        conduct: Conduct,
    ) -> None:
        super().__init__()
        self.heads, self.editor, self.critics, self.conduct = heads, editor, critics, conduct

    def take_over(self, other: "Actor") -> None:
        self.load_state_dict(other.state_dict())
        self.conduct = other.conduct

    def forward(
        self,
        inputs: Tensor,
        actions: ActionNormalizer,
        max_edit: float,
        conduct: Conduct,
        deterministic: bool,
    ) -> Tensor:
        """The actions to play [B, chunk_size, width], for `inputs` [B, F]."""
        unit, size = edit_unit(self.heads), len(inputs)
        count = 1 if deterministic else conduct.samples
        inputs = inputs[:, None].expand(-1, count, -1).flatten(0, 1)
        noise = self._noise(size, count, steady=deterministic or conduct.sampling.head == "regression")
        chunks = actions.clamp(self.heads.sample(inputs, noise, conduct.sampling))
        edit = edit_of(self.editor, inputs, chunks, max_edit)
        if conduct.noise and not deterministic:
            edit = edit + conduct.noise * torch.randn_like(edit)
        played = actions.clamp(chunks[:, : conduct.sampling.chunk_size].addcmul(unit, edit))
        if count > 1:
            chosen = agreed_choice(score(self.critics, inputs, played).unflatten(1, (size, count)))
            played = played.index_select(0, chosen + count * torch.arange(size, device=chosen.device))
        return played

    def _noise(self, size: int, count: int, steady: bool) -> Tensor:
        """[size·count, horizon, width]. If `steady`, the first sample has no noise."""
        noise = self.heads.flow_scale.new_zeros(size, int(steady), *self.heads.shape)
        if count > steady:
            noise = torch.cat(
                [noise, torch.randn(size, count - steady, *self.heads.shape, device=noise.device)], 1
            )
        return noise.flatten(0, 1)
