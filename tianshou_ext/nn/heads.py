"""A clone's two ways from its inputs to a chunk of normalised actions: a regression, and a flow."""

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

import torch
from torch import Tensor, nn

from tianshou_ext.nn.mlp import with_dropout

EULER_STEPS = 5
VARIANCE_RATE = 0.02  # `action_variance` is the mean over about 50 updates

Head = Literal["flow", "regression"]


class Sampling(NamedTuple):
    """How a clone acts: from which head, with what factor on its noise, and how many actions it plays."""

    head: Head
    temperature: float
    chunk_size: int


class Flow(nn.Module):
    """The velocity v(s, x, t) of flow matching (Lipman et al. 2023), by residual blocks."""

    def __init__(self, n_inputs: int, n_outputs: int, width: int, depth: int) -> None:
        super().__init__()
        self.input = nn.Linear(n_inputs + n_outputs + 3, width)
        self.blocks = nn.ModuleList(
            nn.Sequential(nn.LayerNorm(width), nn.Linear(width, width), nn.SiLU(), nn.Linear(width, width))
            for _ in range(depth)
        )
        self.output = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, n_outputs))

    def forward(self, inputs: Tensor, x: Tensor, time: Tensor) -> Tensor:
        """[B, D] for `inputs` [B, F], noisy chunks `x` [B, D] and `time` [B, 3] from `embed_time`."""
        hidden = self.input(torch.cat([inputs, x, time], 1))
        for block in self.blocks:
            hidden = hidden + block(hidden)
        return self.output(hidden)


def embed_time(t: Tensor) -> Tensor:
    """[B, 1] to [B, 3]."""
    return torch.cat([2 * t - 1, (math.pi * t).sin(), (2 * math.pi * t).sin()], 1)


class ChunkHeads(nn.Module):
    """Both heads give chunks [B, horizon, width] for inputs [B, F].

    Args:
        network: the regression, to `horizon`·`width` numbers.
        choices: the columns of each one-hot choice. The regression gives logits for those.

    Attributes:
        action_variance: the regression's mean squared error in training, for each column.
        flow_scale: the root mean square of the recorded chunks, which the flow sees as 1.
    """

    action_variance: Tensor
    flow_scale: Tensor
    times: Tensor

    def __init__(
        self, network: nn.Module, flow: Flow | None, horizon: int, width: int, choices: Sequence[slice] = ()
    ) -> None:
        super().__init__()
        self.network, self.flow, self.shape, self.choices = network, flow, (horizon, width), list(choices)
        self.register_buffer("action_variance", torch.ones(width))
        self.register_buffer("flow_scale", torch.ones(()))
        times = embed_time(torch.arange(EULER_STEPS)[:, None] / EULER_STEPS)
        self.register_buffer("times", times, persistent=False)

    def regress(self, inputs: Tensor) -> Tensor:
        return self.network(inputs).reshape(len(inputs), *self.shape)

    def regression_errors(self, inputs: Tensor, chunks: Tensor, dropout: float = 0.0) -> Tensor:
        """[width]: each column's mean squared error, or its part of a choice's cross-entropy.

        `dropout` is for the hidden units of the default network.
        """
        outputs = with_dropout(self.network, inputs, dropout) if dropout else self.network(inputs)
        predicted = outputs.reshape(len(inputs), *self.shape)
        errors = (predicted - chunks).square()
        for columns in self.choices:
            errors[..., columns] = -chunks[..., columns] * predicted[..., columns].log_softmax(-1)
        return errors.mean((0, 1))

    def flow_loss(self, inputs: Tensor, chunks: Tensor, noise: Tensor, t: Tensor) -> Tensor:
        """mean (v(s, (1 − t)·z + t·a, t) − (a − z))², for `noise` z like `chunks` a, and `t` [B, 1]."""
        assert self.flow is not None
        target, noise = chunks.flatten(1) / self.flow_scale, noise.flatten(1)
        velocity = self.flow(inputs, noise.lerp(target, t), embed_time(t))
        return (velocity - (target - noise)).square().mean()

    def sample(self, inputs: Tensor, noise: Tensor, sampling: Sampling) -> Tensor:
        """Chunks for standard normal `noise` of their shape. A choice is the largest of its columns."""
        if sampling.head == "regression":
            spread = self.action_variance.sqrt() * noise
            for columns in self.choices:
                spread[..., columns] = _gumbel(noise[..., columns])
            return self.regress(inputs) + sampling.temperature * spread
        assert self.flow is not None
        x = sampling.temperature * noise.flatten(1)
        for time in self.times[:, None].expand(-1, len(x), -1):
            x = x.add(self.flow(inputs, x, time), alpha=1 / EULER_STEPS)
        return self.flow_scale * x.reshape(noise.shape)


def _gumbel(normal: Tensor) -> Tensor:
    """Added to logits, it makes their largest a sample from their softmax."""
    uniform = (1 + torch.erf(normal / math.sqrt(2))) / 2
    return -(-uniform.clamp(1e-7, 1 - 1e-7).log()).log()
