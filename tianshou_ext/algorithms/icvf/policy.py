"""Learning how far states are from each other, from observations alone."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, NoReturn

import gymnasium as gym
import numpy as np
import torch
from tianshou.data import Batch, ReplayBuffer
from torch import Tensor, nn

from tianshou_ext.algorithms.icvf import losses
from tianshou_ext.algorithms.icvf.config import ICVFConfig
from tianshou_ext.algorithms.icvf.networks import Monolithic, Multilinear, target_values
from tianshou_ext.algorithms.icvf.sampler import GoalBuffer, SameState
from tianshou_ext.core.backend import Backend, floats
from tianshou_ext.core.graph import Graph
from tianshou_ext.core.policy import Learner, configure
from tianshou_ext.data.episodes.episode import Episode, Episodes
from tianshou_ext.data.load import load_episodes
from tianshou_ext.errors import InputError, require
from tianshou_ext.host import OfflineBase, TrainingStats
from tianshou_ext.nn.devices import usable_device
from tianshou_ext.nn.features import Features
from tianshou_ext.nn.observations import ObservationPreprocessor
from tianshou_ext.nn.optim import TargetUpdater, adam, frozen_copy, gradient_step
from tianshou_ext.storage.spaces import space_to_data

QUERY_ROWS = 1024  # at a time, so that a query over a whole data set needs little memory


@dataclass(kw_only=True)
class ICVFStats(TrainingStats):
    loss: float
    value: float
    value_max: float
    value_min: float
    target_max: float
    intent_value: float
    advantage: float
    advantage_max: float
    advantage_min: float
    advantage_size: float
    accepted: float
    reward: float
    mask: float
    error_away: float
    error_at_outcome: float


def default_stride(episodes: Iterable[Episode]) -> int:
    """A sixth of the median episode, among those that have a transition."""
    lengths = [episode.n_observations for episode in episodes if episode.n_observations > 1]
    return max(1, round(np.median(lengths or [0]) / 6))


class ICVFPolicy(Learner, OfflineBase):
    """Learns V(s, g, z): how soon the outcome g follows the state s, when one acts to reach the intent z.

    With r = 0 at a goal and −1 elsewhere, each member of the ensemble minimises

        |τ − [A < 0]|·(r_g + γ·V̄(s', g, z) − V(s, g, z))²,   A = r_z + γ·V̄(s', z, z) − V̄(s, z, z)

    so that transitions which serve the intent count most (Ghosh, Bhateja and Levine, "Reinforcement Learning
    from Passive Data via Latent Intentions", ICML 2023). Give Tianshou's offline trainer `Episodes` or a
    buffer as its `buffer`; actions and rewards are not read. It has no actor.

    Args:
        encoder: your own first stage, from a camera's images [N, C, H, W] (without any, numbers) to [N, F].
        network: your own V, from the features [B, F] of s, g and z to the members' values [K, B].
        same_state: from two batches of observations to whether they are the same state, [B]. By default a
            state reaches only the goal that is its own row. It affects training alone and is not saved.
        options: the fields of `ICVFConfig`.
    """

    config: ICVFConfig
    always_eval = ("target",)
    size_options = ("width", "depth", "members")
    acts = False
    updates_on_tape = True

    def __init__(
        self,
        *,
        observation_space: gym.Space,
        encoder: nn.Module | None = None,
        network: nn.Module | None = None,
        same_state: SameState | None = None,
        device: str | torch.device = "cpu",
        backend: Backend = "auto",
        joined_cameras: bool = False,
        **options: Any,
    ) -> None:
        config = configure(ICVFConfig, options)
        no_actions = gym.spaces.Box(-1, 1, (1,))  # the host insists on a space
        networks = {"encoder": encoder, "network": network}
        super().__init__(
            networks, observation_space=observation_space, action_space=no_actions, backend=backend
        )
        self.observations = ObservationPreprocessor(observation_space, config.obs_keys, joined=joined_cameras)
        self.joined_cameras = joined_cameras
        self.config, self.same_state = replace(config, obs_keys=self.observations.keys), same_state
        self.refuse_idle_options()
        features = Features(self.observations, "ImpalaEncoder", encoder)
        kind = Multilinear if config.network_type == "multilinear" else Monolithic
        self.online = nn.ModuleDict({"encode": features, "value": network or kind(features.size, config)})
        self.target = frozen_copy(self.online)
        self.optim = adam(self.to(usable_device(device)).parameters(), config.lr, eps=config.adam_eps)
        self.update_target = TargetUpdater(self.target, self.online)
        self._probe: Batch | None = None

    # Learning

    def process_buffer(self, buffer: Episodes | ReplayBuffer) -> GoalBuffer:
        """Check the data, and on the first data choose the stride and fit the scaling."""
        if isinstance(buffer, GoalBuffer):
            return buffer
        data = self.matched_data(load_episodes(buffer))
        episodes = [episode for episode in data if episode.n_observations > 1]
        require(
            2 * len(episodes) > len(data),
            f"{len(data) - len(episodes)} of the {len(data)} episodes have one row, and so no transition: "
            "check which array marks their ends",
        )
        self.config = replace(self.config, stride=self.config.stride or default_stride(episodes))
        goals = GoalBuffer(episodes, self.config, self.same_state)
        if self.config.normalize_obs and not self.n_updates:
            goals.fit(self.observations)
        self._probe = goals.sample(256)[0]
        return goals

    def process_fn(self, batch: Batch, buffer: ReplayBuffer, indices: np.ndarray) -> Batch:
        require(isinstance(buffer, GoalBuffer), "update needs the buffer that process_buffer returns")
        return batch

    def learn(self, batch: Batch, *args: Any, **kwargs: Any) -> ICVFStats:
        rows = [self.observations.rows(batch[name]) for name in ("obs", "obs_next", "outcome", "intent")]
        rewards = batch.outcome_rew, batch.outcome_mask, batch.intent_rew, batch.intent_mask
        moves_target = (int(self.n_updates) + 1) % self.config.target_interval == 0
        measures = self.tape(self._update, rows, rewards, moves_target)
        self.n_updates.add_(1)
        return ICVFStats(**floats(measures))

    def _update(
        self, rows: list[Tensor], rewards: tuple[Tensor, ...], moves_target: bool
    ) -> dict[str, Tensor]:
        config, (rew, mask, intent_rew, intent_mask) = self.config, rewards
        state, state_next, outcome, intent = map(self.observations.standardize, rows)
        intent = self._intent(intent)

        with torch.no_grad():
            encoded = map(self.target["encode"], (state, state_next, outcome, intent))
            values = target_values(self.target["value"], *encoded)
            if config.clip_values:
                values = losses.TargetValues(*(value.clamp(*sorted(config.value_range)) for value in values))
            target = losses.td_target(values, rew, mask, config.gamma)
            advantage = losses.advantage(values, intent_rew, intent_mask, config.gamma)
            if config.no_intent:
                advantage.zero_()
        value = self.online["value"](*map(self.online["encode"], (state, outcome, intent)))
        loss = losses.expectile_loss(value, target, advantage, config.expectile)

        if moves_target:
            self.update_target(config.tau)
        gradient_step(self.optim, loss)
        seen = losses.diagnostics(value[0].detach(), target[0], advantage, values.intent, rew, mask)
        return {"loss": loss, **seen}

    @torch.no_grad()
    def validate(self) -> dict[str, float]:
        """On one fixed batch: mean values by their arguments, the features' norms, and two gaps.

        The gaps are what is gained by intending the very state one asks about. They turn positive once the
        intent matters.
        """
        if self._probe is None:
            return {}
        encode, network = self.eval().online.values()
        parts = {"s": self._probe.obs, "g": self._probe.outcome, "z": self._probe.intent}
        obs = {name: self.observations(part) for name, part in parts.items()}
        goal, intent = ({name: encode(f(x)) for name, x in obs.items()} for f in (torch.clone, self._intent))
        triples = ("ssz", "szz", "sgz", "sgg", "szg")
        v = {name: network(goal["s"], goal[name[1]], intent[name[2]]).mean().item() for name in triples}
        result = {f"value_{name}": mean for name, mean in v.items()}
        result |= {"intent_gap": v["szz"] - v["szg"], "outcome_gap": v["sgg"] - v["sgz"]}
        if isinstance(network, Multilinear):
            result["phi_norm"] = network.phi(goal["s"]).norm(dim=-1).mean().item()
            result["psi_norm"] = network.psi(goal["g"]).norm(dim=-1).mean().item()
        return result

    def _intent(self, obs: Tensor) -> Tensor:
        if not self.config.no_intent:
            return obs
        ones, encode = obs.new_ones(1, self.observations.size), self.observations.frozen_encoder
        return (encode(ones) if encode else ones).repeat(len(obs), 1)

    def select_action(self, obs: Any, state: Batch | None, deterministic: bool) -> NoReturn:
        raise InputError(
            "ICVFPolicy has no actor and cannot be collected: use it to shape another policy's rewards"
        )

    def forward(self, batch: Batch, state: Batch | None = None, *args: Any, **kwargs: Any) -> NoReturn:
        self.select_action(batch.obs, state, False)

    def check_env(self, env: gym.Env) -> None:
        self.observations.check_space(env.observation_space)

    def graph(self) -> Graph:
        return ValueGraph(self)

    def _constructor_args(self) -> dict[str, Any]:
        return {"spaces": {"observation_space": space_to_data(self.observation_space)}}

    # Use. Observations may have any leading axes, which the result keeps.

    @torch.no_grad()
    def value(self, obs: Any, goal: Any) -> np.ndarray:
        """V(s, g, g), the members' mean. `goal` is one observation, or one for each of `obs`."""
        try:
            goals = self.observations(goal)
        except InputError as error:
            raise InputError(f"the goal must be an observation: {error}") from None
        states = self.observations(obs)
        leading = tuple(states.shape[:-1])
        require(
            goals.shape[:-1] in ((), leading), f"give one goal or {leading}, not {tuple(goals.shape[:-1])}"
        )
        require(goals.isfinite().all(), "the goal holds NaN or infinity")
        self.eval()
        chunks = (
            x.expand_as(states).reshape(-1, states.shape[-1]).split(QUERY_ROWS) for x in (states, goals)
        )
        return torch.cat(list(map(self.mean_value, *chunks))).view(leading).cpu().numpy()

    def mean_value(self, states: Tensor, goals: Tensor) -> Tensor:
        """As `value`, [N], for rows [N, O] from `observations`."""
        encode, network = self.online.values()
        return network(encode(states), encode(goals), encode(self._intent(goals))).mean(0)

    def closeness(self, obs: Any, goal: Any) -> np.ndarray:
        """The value, scaled to be 1 at the goal and 0 out of its reach: γ to the transitions between."""
        never, at_goal = self.config.value_range
        require(at_goal > never, "with this reward_shift, reaching the goal is worth less than missing it")
        return (self.value(obs, goal) - never) / (at_goal - never)

    def distance(self, obs: Any, goal: Any) -> np.ndarray:
        """Environment steps from `obs` to `goal`."""
        require(self.config.terminal, "without `terminal` the value counts visits, and gives no distance")
        transitions = np.log(self.closeness(obs, goal).clip(1e-6, 1)) / math.log(self.config.gamma)
        return np.abs(transitions) * (self.config.stride or 1)

    @torch.no_grad()
    def features(self, obs: Any, member: int | None = None) -> np.ndarray:
        """φ(s) of one member, or of all side by side: their spaces are unrelated, so never their mean."""
        encode, network = self.eval().online.values()
        if not isinstance(network, Multilinear):
            raise InputError("only the multilinear network has features, not the monolithic one or your own")
        members = self.config.members
        require(
            member is None or 0 <= member < members, f"member must be from 0 to {members - 1}, not {member}"
        )
        states = self.observations(obs)
        phi = torch.cat(
            [network.phi(encode(s)) for s in states.reshape(-1, states.shape[-1]).split(QUERY_ROWS)], 1
        )
        chosen = torch.cat(list(phi), -1) if member is None else phi[member]
        return chosen.view(*states.shape[:-1], -1).cpu().numpy()


class ValueGraph(Graph):
    """From an observation and a goal to the value."""

    observed, output = ("obs", "goal"), "value"

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        halves = inputs[: len(self.paths)], inputs[len(self.paths) :]
        obs, goal = (self.policy.observations(dict(zip(self.paths, half, strict=True))) for half in halves)
        return (self.policy.mean_value(obs, goal),)

    def expected(self, agent: Any, *observations: Any) -> np.ndarray:
        return self.policy.value(*observations)
