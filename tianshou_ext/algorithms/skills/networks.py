"""The skill model's networks and the critics. B batch, H skill length, F features, A actions, D skill."""

import torch
from torch import Tensor, nn

from tianshou_ext.algorithms.skills.config import SkillPriorSACConfig, SkillVAEConfig
from tianshou_ext.nn.features import Features
from tianshou_ext.nn.mixture import head_size
from tianshou_ext.nn.mlp import initialize, mlp
from tianshou_ext.nn.observations import ObservationPreprocessor

PIXEL_ENCODER = "FrameEncoder"


def skill_mlp(
    n_in: int, n_out: int, width: int, depth: int, norm: str, members: int | None = None
) -> nn.Module:
    network = mlp(n_in, [width] * depth, n_out, activation="leaky_relu", norm=norm, members=members)
    return initialize(network, nn.init.xavier_normal_)


class Recurrent(nn.Module):
    """Linear, LSTM, linear: [B, T, in] to [B, T, out]."""

    def __init__(self, n_in: int, n_out: int, width: int) -> None:
        super().__init__()
        self.embed = nn.Linear(n_in, width)
        self.lstm = nn.LSTM(width, width, batch_first=True)
        self.output = nn.Linear(width, n_out)
        for name in ("bias_ih_l0", "bias_hh_l0"):
            nn.init.ones_(getattr(self.lstm, name)[width : 2 * width])  # start with the forget gate open

    def forward(
        self, x: Tensor, state: tuple[Tensor, ...] | None = None
    ) -> tuple[Tensor, tuple[Tensor, ...]]:
        x, state_next = self.lstm(self.embed(x), state)
        return self.output(x), state_next


class Posterior(nn.Module):
    """q(z | window): features [B, H, F] and actions [B, H, A] to a Gaussian head [B, 2D]."""

    def __init__(self, n_features: int, n_actions: int, skill_size: int, config: SkillVAEConfig) -> None:
        super().__init__()
        self.decoding, width = config.decoding, config.width
        self.sees_obs = config.posterior_sees_obs and config.decoding != "open"
        self.sees_start = config.posterior_sees_start and config.decoding != "open"
        n_in, n_start = n_actions + n_features * self.sees_obs, n_features * self.sees_start
        if config.posterior_type == "lstm":
            self.recurrent: Recurrent | None = Recurrent(n_in, width, width)
            self.head: nn.Module = nn.Linear(width + n_start, 2 * skill_size)
        else:
            self.recurrent = None
            self.head = skill_mlp(config.skill_length * n_in + n_start, 2 * skill_size, width, 2, config.norm)

    def forward(self, features: Tensor, act: Tensor) -> Tensor:
        # It sees no more of the states than the decoder will.
        if self.decoding == "open-conditioned":
            features = features[:, :1].expand_as(features)
        steps = torch.cat([act, features], -1) if self.sees_obs else act
        window = self.recurrent(steps)[0][:, -1] if self.recurrent else steps.flatten(1)
        return self.head(torch.cat([window, features[:, 0]], -1) if self.sees_start else window)


class ClosedLoopDecoder(nn.Module):
    """Features [B, T, F] and a skill [B, D] to one action for each step, [B, T, A]."""

    def __init__(self, n_features: int, n_actions: int, skill_size: int, config: SkillVAEConfig) -> None:
        super().__init__()
        n_in = n_features + skill_size
        self.net = skill_mlp(n_in, n_actions, config.width, config.decoder_depth, config.norm)

    def forward(self, features: Tensor, skill: Tensor) -> Tensor:
        batch, steps, _ = features.shape
        rows = torch.cat([features, skill[:, None].expand(-1, steps, -1)], -1).flatten(0, 1)
        return self.net(rows).view(batch, steps, -1)


class OpenLoopDecoder(nn.Module):
    """A skill [B, D] to all its actions [B, H, A], each fed back in. Only the first features are read."""

    def __init__(self, n_features: int, n_actions: int, skill_size: int, config: SkillVAEConfig) -> None:
        super().__init__()
        self.horizon, width = config.skill_length, config.width
        self.recurrent = Recurrent(n_actions + skill_size, n_actions, width)
        # The action before the first, and the LSTM's state: learned constants, or from the observation.
        sizes = (n_actions, 2 * width)
        self.starts = nn.ModuleList(
            skill_mlp(n_features, size, width, config.prior_depth, config.norm)
            if config.decoding == "open-conditioned"
            else _Constant(size)
            for size in sizes
        )

    def forward(self, features: Tensor, skill: Tensor) -> Tensor:
        act, memory = (start(features[:, 0]) for start in self.starts)
        state = tuple(half.contiguous() for half in memory[None].chunk(2, -1))
        actions = [act[:, None]]
        for _ in range(self.horizon):
            act, state = self.recurrent(torch.cat([actions[-1], skill[:, None]], -1), state)
            actions.append(act)
        return torch.cat(actions[1:], 1)


class _Constant(nn.Module):
    def __init__(self, size: int) -> None:
        super().__init__()
        self.value = nn.Parameter(torch.zeros(size))

    def forward(self, features: Tensor) -> Tensor:
        return self.value.expand(len(features), -1)


def build_prior(features: Features, n_features: int, skill_size: int, config: SkillVAEConfig) -> nn.Module:
    """p(z | s): from the rows that `features` reads to the head of a `Mixture`."""
    n_out = head_size(config.prior_components, skill_size)
    head = skill_mlp(n_features, n_out, config.width, config.prior_depth, config.norm)
    return nn.Sequential(features, head)


class TwinCritic(nn.Module):
    """Flat observations [B, O] and skills [B, D] to two values, [2, B]."""

    def __init__(
        self,
        observations: ObservationPreprocessor,
        skill_size: int,
        config: SkillPriorSACConfig,
        encoder: nn.Module | None,
    ) -> None:
        super().__init__()
        self.features = Features(observations, PIXEL_ENCODER, encoder)
        n_in = self.features.size + skill_size
        self.net = skill_mlp(n_in, 1, config.width, config.depth, config.norm, members=2)

    def forward(self, obs: Tensor, skill: Tensor) -> Tensor:
        return self.net(torch.cat([self.features(obs), skill], -1)).squeeze(-1)
