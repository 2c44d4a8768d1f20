"""The small networks around the `encoders` package that the PPO policies use by default."""

import math
from typing import Any, TypeVar

import gymnasium as gym
import torch
from torch import Tensor, nn
from torch.distributions import Categorical, Distribution, Independent, Normal

from tianshou_ext.algorithms.ppo.config import PPOConfig
from tianshou_ext.errors import InputError, require
from tianshou_ext.nn.features import Features, build_encoder
from tianshou_ext.nn.mlp import mlp
from tianshou_ext.nn.observations import ObservationPreprocessor

M = TypeVar("M", bound=nn.Module)


def initialized(network: M) -> M:
    """As in OCARL: orthogonal linear layers, and Xavier convolutions with no bias."""
    for layer in network.modules():
        if isinstance(layer, nn.Linear):
            nn.init.orthogonal_(layer.weight, gain=2**0.5)
        elif isinstance(layer, nn.Conv2d):
            nn.init.xavier_uniform_(layer.weight)
            nn.init.zeros_(layer.get_parameter("bias"))
    return network


def output_mlp(n_in: int, hidden: list[int], n_out: int) -> nn.Sequential:
    """An MLP that gives the value, then the policy's outputs. These start near 0, so it starts uniform."""
    network = initialized(mlp(n_in, hidden, n_out))
    weight, bias = (parameter.detach() for parameter in network[-1].parameters())
    weight[1:] *= 0.01 / 2**0.5
    bias.zero_()
    return network


def build_trunk(shape: tuple[int, int, int], config: PPOConfig) -> Any:
    if config.trunk == "tile":
        return build_encoder("TileTrunk", shape, config.tile)
    return build_encoder("ImpalaTrunk", shape)


class FlatEncoder(nn.Module):
    """Each camera through a trunk and other numbers standardised, then one layer: features [B, width]."""

    def __init__(self, observations: ObservationPreprocessor, config: PPOConfig) -> None:
        super().__init__()
        self.cameras, self.vectors = observations.cameras, observations.vectors
        for path in self.vectors:
            space = observations.spaces[path]
            require(
                len(space.shape) < 2 or min(space.shape) < 32,
                f"{space} looks like a grey image: images must be uint8. If it is not one, flatten it",
            )
        size = observations.n_numbers
        self.standardizer = observations.standardizer
        self.tile = config.tile if config.trunk == "tile" else 1
        shapes = [(c, h + -h % self.tile, w + -w % self.tile) for c, h, w in self.cameras.shapes]
        trunks = [build_trunk(shape, config) for shape in shapes]
        self.trunk: Any = trunks[0] if len(trunks) == 1 else nn.ModuleList(trunks)
        self.output = nn.Linear(size + sum(math.prod(trunk.out_shape) for trunk in trunks), config.width)

    def forward(self, obs: Tensor | dict[str, Tensor]) -> Tensor:
        features = [self.standardizer(self.numbers(obs))] if self.vectors else []
        parts = dict.fromkeys(self.cameras.images, obs) if isinstance(obs, Tensor) else obs
        trunks = [self.trunk] if len(self.cameras) == 1 else self.trunk
        for trunk, pixels in zip(trunks, self.cameras.stack(parts), strict=True):
            features.append(trunk(self._whole_tiles(pixels)).movedim(1, -1).flatten(1))
        return self.output(torch.cat(features, 1)).relu()

    def _whole_tiles(self, pixels: Tensor) -> Tensor:
        """Repeat the bottom and right edges, as far as the last tiles reach."""
        below, right = (-side % self.tile for side in pixels.shape[2:])
        return nn.functional.pad(pixels, (0, right, 0, below), "replicate") if below or right else pixels

    def numbers(self, obs: Tensor | dict[str, Tensor]) -> Tensor:
        parts = [obs] if isinstance(obs, Tensor) else [obs[path] for path in self.vectors]
        return torch.cat([part.reshape(len(part), -1) for part in parts], 1)


class CameraEncoder(nn.Module):
    """A user's encoder as the other families apply it: to each camera, beside the standardised numbers."""

    def __init__(self, observations: ObservationPreprocessor, features: Features) -> None:
        super().__init__()
        self.observations, self.features = observations, features

    def forward(self, obs: Tensor | dict[str, Tensor]) -> Tensor:
        reader = self.observations
        parts = dict.fromkeys(reader.images, obs) if isinstance(obs, Tensor) else obs
        return self.features(reader.standardize(reader.join(parts)))


class ObjectsOnly(nn.Module):
    """An encoder that is given an observation and its objects, and reads the objects, and any goal."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, obs: Tensor | dict[str, Tensor], objects: Any) -> Tensor:
        goal = None if isinstance(obs, Tensor) else obs.get("goal")
        return self.network(objects, None if goal is None else goal.reshape(len(goal), -1))


class ActionDistribution(nn.Module):
    """From a head's outputs [B, size]: logits of Discrete actions, or the means of a Gaussian over a Box."""

    def __init__(self, space: gym.Space) -> None:
        super().__init__()
        self.log_std = None
        if isinstance(space, gym.spaces.Discrete):
            self.size = int(space.n)
        elif isinstance(space, gym.spaces.Box) and space.dtype is not None and space.dtype.kind == "f":
            self.size = math.prod(space.shape)
            self.log_std = nn.Parameter(torch.full((self.size,), -0.5))
        else:
            raise InputError(f"actions must be Discrete or a Box of floats, not {space}")

    def forward(self, outputs: Tensor) -> Distribution:
        if self.log_std is None:
            return Categorical(logits=outputs, validate_args=False)
        return Independent(Normal(outputs, self.log_std.exp(), validate_args=False), 1, validate_args=False)

    def traced(self, outputs: Tensor, deterministic: bool) -> Tensor:
        """The mode or a sample of `forward`, in operations that ONNX has."""
        if self.log_std is None:
            return outputs.argmax(-1) if deterministic else outputs.softmax(-1).multinomial(1)[:, 0]
        return outputs if deterministic else outputs + self.log_std.exp() * torch.randn_like(outputs)
