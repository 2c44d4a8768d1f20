"""The latent model and the actors. Inputs are 2-D: callers fold time and environments into the batch."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn

from tianshou_ext.algorithms.tdmpc.config import LatentPlannerConfig
from tianshou_ext.nn.features import Features
from tianshou_ext.nn.gaussian import Gaussian
from tianshou_ext.nn.mixture import Mixture, head_size
from tianshou_ext.nn.mlp import ACTIVATIONS, initialize, layer_norm, linear, mlp, scale_output
from tianshou_ext.nn.observations import ObservationPreprocessor


def precision(autocasts: bool, device: torch.device) -> torch.autocast:
    """The context for calls of the networks. Losses and the search are computed outside it, in float32."""
    return torch.autocast(device.type, torch.bfloat16, autocasts)


def _head(n_in: int, hidden: list[int], n_out: int, config: LatentPlannerConfig) -> nn.Module:
    return initialize(mlp(n_in, hidden, n_out, activation=config.activation), nn.init.orthogonal_)


def _scalar_head(n_in: int, config: LatentPlannerConfig, norm: bool, members: int | None = None) -> nn.Module:
    first = nn.Tanh() if norm and config.activation == "elu" else ACTIVATIONS[config.activation]()
    network = nn.Sequential(
        linear(n_in, config.width, members),
        *([layer_norm(config.width)] if norm else []),
        first,
        *mlp(config.width, [config.width], 1, activation=config.activation, members=members),
    )
    initialize(network, nn.init.orthogonal_)
    initialize(network[-1], partial(nn.init.orthogonal_, gain=config.head_gain))
    return network


class ResidualDynamics(nn.Module):
    """(z, a) to the normalised z + Δ(z, a). It starts near "nothing changes", which is nearly true."""

    def __init__(self, change: nn.Module, latent_size: int) -> None:
        super().__init__()
        self.change, self.norm, self.latent_size = change, layer_norm(latent_size), latent_size
        scale_output(change, 0.1)

    def forward(self, inputs: Tensor) -> Tensor:
        return self.norm(inputs[:, : self.latent_size] + self.change(inputs))


class LatentModel(nn.Module):
    """`encoder` maps flat observations to latents z. `dynamics`, `reward` and the two `critics` read
    (z, a) side by side, and `termination` reads the z that a step led to. A `decoder`, if there is one,
    reads the observation's numbers off z."""

    def __init__(
        self,
        observations: ObservationPreprocessor,
        n_actions: int,
        config: LatentPlannerConfig,
        encoder: nn.Module | None,
    ) -> None:
        super().__init__()
        features = Features(observations, "ConvEncoder", encoder)
        hidden = [config.encoder_width] if observations.vectors else []
        self.encoder = nn.Sequential(features, _head(features.size, hidden, config.latent_size, config))
        n_in = config.latent_size + n_actions
        self.dynamics = dynamics = _head(n_in, [config.width] * 2, config.latent_size, config)
        self.decoder = None
        if config.latent_model == "residual":
            self.encoder.append(layer_norm(config.latent_size))
            self.dynamics = ResidualDynamics(dynamics, config.latent_size)
            if observations.vectors:
                self.decoder = _head(config.latent_size, [], len(observations.standardizer.std), config)
        self.reward = _scalar_head(n_in, config, config.reward_head_norm == "layer")
        self.critics = _scalar_head(n_in, config, norm=True, members=2)
        self.termination = mlp(config.latent_size, [config.width], 1, activation=config.activation)
        # It starts training at the first termination, and until it has learned it should predict none.
        nn.init.zeros_(self.termination[-1].get_parameter("weight"))
        nn.init.constant_(self.termination[-1].get_parameter("bias"), -3.0)

    def values(self, z: Tensor, act: Tensor) -> Tensor:
        """[2, N]"""
        return self.critics(torch.cat([z, act], -1)).squeeze(-1)


class Actor(nn.Module):
    """tanh μ(z), plus noise of a fixed standard deviation, clipped to ±0.3. Actions lie in [-1, 1]."""

    def __init__(self, n_outputs: int, config: LatentPlannerConfig) -> None:
        super().__init__()
        self.std = config.actor_std
        self.net = _head(config.latent_size, [config.width] * 2, n_outputs, config)

    def forward(self, z: Tensor, deterministic: bool = False) -> Tensor:
        return self.action(self.net(z).float(), deterministic)

    def action(self, output: Tensor, deterministic: bool = False) -> Tensor:
        """From the `output` of `net`."""
        act = output.tanh()
        if deterministic:
            return act
        with torch.no_grad():  # the clamp passes its gradient straight through
            noisy = (act + torch.randn_like(act).mul_(self.std).clamp_(-0.3, 0.3)).clamp_(-1 + 1e-6, 1 - 1e-6)
            offset = noisy - act
        return act + offset

    def expectation(self, output: Tensor, values: Callable[[Tensor], Tensor]) -> Tensor:
        """A differentiable estimate of the `values` [2, N] of the actor's actions [N, A]."""
        return values(self.action(output))


class SquashedActor(Actor):
    """tanh(μ(z) + σ·ε), with a fixed σ."""

    def gaussian(self, output: Tensor) -> Gaussian:
        return Gaussian(output, torch.full_like(output, self.std).log())

    def action(self, output: Tensor, deterministic: bool = False) -> Tensor:
        gaussian = self.gaussian(output)
        return (gaussian.mean if deterministic else gaussian.sample()).tanh()


class MixtureActor(Actor):
    """A mixture over skills, like their prior. The action is the skill, clipped, over its `limit`."""

    def __init__(self, n_actions: int, config: LatentPlannerConfig, limit: float, components: int) -> None:
        super().__init__(head_size(components, n_actions), config)
        self.n_actions, self.limit = n_actions, limit

    def mixture(self, output: Tensor) -> Mixture:
        return Mixture.from_head(output, self.n_actions)

    def action(self, output: Tensor, deterministic: bool = False) -> Tensor:
        return self._bound(self.mixture(output).sample(deterministic))

    def expectation(self, output: Tensor, values: Callable[[Tensor], Tensor]) -> Tensor:
        def of_samples(samples: Tensor) -> Tensor:
            return torch.stack([values(act) for act in self._bound(samples)], 1)

        return self.mixture(output).expectation(of_samples)

    def _bound(self, skill: Tensor) -> Tensor:
        return (skill / self.limit).clamp(-1, 1)
