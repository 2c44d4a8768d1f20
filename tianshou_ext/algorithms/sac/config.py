"""The options of SAC, DDPG and their HIU forms. A constructor takes each group as a dict of its fields.

An option marked "per task" is one number for all, or a list: one for each sub-task, then the main task's.
"""

from collections.abc import Iterator
from dataclasses import FrozenInstanceError, dataclass, field
from typing import Any, ClassVar, Literal

import numpy as np

from tianshou_ext.algorithms.common.config import ShapingOptions
from tianshou_ext.config.checks import Names, check_options
from tianshou_ext.config.needs import Context, Need
from tianshou_ext.envs.subtasks_keys import REWARD_KEY, TERMINATED_KEY
from tianshou_ext.errors import require
from tianshou_ext.runs.config import OffPolicyConfig, Preset


@dataclass(frozen=True, kw_only=True)
class Critics:
    """How values are learned."""

    count: int = 2
    """The number of critics: 1, or 2, of which the lower value is used."""
    loss: Literal["mse", "huber"] = "mse"
    """The loss on the TD error."""
    min_target: float | None = None
    """TD targets are clipped to at least this, in units of scaled reward."""
    max_target: float | None = None
    """TD targets are clipped to at most this, in units of scaled reward."""
    residual: float = 0.0
    """Fraction of the loss whose gradient also flows into the next value. Biased in stochastic tasks."""

    def __post_init__(self) -> None:
        check_options(self, fraction=["residual"])
        require(self.count in (1, 2), f"there must be 1 or 2 critics, not {self.count}")
        if self.min_target is not None and self.max_target is not None:
            require(self.min_target < self.max_target, "min_target must be below max_target")

    @property
    def target_range(self) -> tuple[float | None, float | None]:
        return self.min_target, self.max_target

    def needs(self, context: Context) -> Iterator[Need]:
        yield Need(["loss"], "a residual below 1", self.residual < 1)


@dataclass(frozen=True, kw_only=True)
class Penalties:
    """The actor's regularisers, each per task."""

    pre_tanh: float | list[float] = 0.0
    """Weight of the squared length of the action before tanh."""

    def __post_init__(self) -> None:
        check_options(self, non_negative=list(vars(self)))


@dataclass(frozen=True, kw_only=True)
class GaussianPenalties(Penalties):
    """The actor's regularisers, each per task."""

    mean: float | list[float] = 0.0
    """Weight of the mean square of the Gaussian's mean."""
    log_std: float | list[float] = 0.0
    """Weight of the mean square of the Gaussian's log standard deviation."""


@dataclass(frozen=True, kw_only=True)
class Noise:
    """Ornstein-Uhlenbeck exploration: x ← (1 − theta)·x + sigma·ε, from 0 in each episode."""

    theta: float = 0.15
    """The pull back to 0. With 1 the noise is white."""
    sigma: float = 0.3
    """The standard deviation of a step of the noise, for actions in [-1, 1]."""
    final_sigma: float | None = None
    """If set, sigma moves linearly to this."""
    anneal_steps: int = 100_000
    """Environment steps over which sigma moves to final_sigma."""

    def __post_init__(self) -> None:
        check_options(
            self, positive=["anneal_steps"], non_negative=["sigma", "final_sigma"], fraction=["theta"]
        )

    def needs(self, context: Context) -> Iterator[Need]:
        yield Need(["anneal_steps"], "final_sigma", self.final_sigma is not None)
        yield Need(["theta"], "a sigma above 0", self.sigma or self.final_sigma)


@dataclass(frozen=True, kw_only=True)
class Subtasks:
    """The sub-tasks' entries in `info`, and their networks."""

    reward_key: str = REWARD_KEY
    """The entry of info with the sub-tasks' rewards."""
    terminated_key: str = TERMINATED_KEY
    """The entry of info with their terminations. Without it, they terminate when the environment does."""
    head_depth: int = 1
    """Hidden layers of each head and of the mixer, after the shared one."""
    mixing_penalty: float = 0.0
    """Weight of a penalty that pulls the mixing weights towards being equal."""
    tau: float | None = None
    """As the policy's tau, for the sub-tasks' critics. Default: the same."""
    target_interval: int | None = None
    """As the policy's target_interval, for the sub-tasks' critics. Default: the same."""
    head_episodes: float = 0.5
    """The share of training episodes in which a head acts, drawn at random. The paper's is 0."""
    acting: int | None = None
    """The sub-task whose head acts. Default: the compound policy does."""

    def __post_init__(self) -> None:
        check_options(
            self,
            positive=["head_depth", "tau", "target_interval"],
            non_negative=["mixing_penalty", "acting"],
            fraction=["tau", "head_episodes"],
        )

    def needs(self, context: Context) -> Iterator[Need]:
        yield Need(["head_episodes"], "no acting head", self.acting is None or not self.head_episodes)


@dataclass(kw_only=True)
class ActorCriticConfig:
    """What all four policies share."""

    paper_options: ClassVar[Names] = ("normalize_by_warmup", "weight_init", "optimizer", "penalties")
    default_gamma: ClassVar[float] = 0.99

    obs_keys: list[str] | None = None
    """The parts of a dict observation to use, in order. Default: all."""
    normalize_obs: bool = True
    """Standardise observations by their running mean and standard deviation."""
    normalize_by_warmup: bool = False
    """Standardise by the statistics of the warm-up alone, and the critics' actions too."""
    reward_scale: float | list[float] = 1.0
    """Per task: a factor on its rewards."""
    gamma: float | None = None
    """Discount. Default: from the episode limit in a recipe, else 0.99."""
    final_gamma: float | None = None
    """If set, the discount moves linearly to this."""
    gamma_updates: int = 100_000
    """Updates over which the discount moves to final_gamma."""
    width: int = 128
    """Width of every hidden layer."""
    depth: int = 2
    """Hidden layers of the main task's critics, and of an actor without sub-tasks."""
    norm: Literal["layer", "none"] = "none"
    """Normalisation in the hidden layers."""
    weight_init: Literal["xavier", "torch"] = "torch"
    """Xavier weights and no biases, as in the original, or torch's own."""
    optimizer: Literal["adam", "amsgrad", "rmsprop"] = "adam"
    """The optimiser of the networks."""
    actor_lr: float = 1e-3
    """Learning rate of the actor."""
    critic_lr: float = 1e-3
    """Learning rate of the critics and the V network."""
    weight_decay: float = 0.0
    """L2 penalty on the networks' weights."""
    tau: float = 0.005
    """Soft update coefficient of the target networks. With 1, the updates are hard."""
    target_interval: int = 1
    """Updates between soft updates of the target networks."""
    deterministic_eval: bool = True
    """Outside training, act without noise."""
    critics: Critics = field(default_factory=Critics)
    penalties: Penalties = field(default_factory=Penalties)

    def __post_init__(self) -> None:
        rates = ["actor_lr", "critic_lr", "tau"]
        check_options(
            self,
            positive=["reward_scale", "gamma_updates", "width", "depth", "target_interval", *rates],
            non_negative=["weight_decay"],
            fraction=["gamma", "final_gamma", "tau"],
        )

    def __setattr__(self, name: str, value: Any) -> None:
        """Frozen but for `gamma`, which a script may set between epochs."""
        if name != "gamma" and (name in vars(self) or name not in self.__dataclass_fields__):
            raise FrozenInstanceError(f"cannot assign to field {name!r}")
        super().__setattr__(name, value)

    def needs(self, context: Context) -> Iterator[Need]:
        yield Need(["gamma_updates"], "final_gamma", self.final_gamma is not None)
        yield Need(["normalize_by_warmup"], "normalize_obs", self.normalize_obs)


@dataclass(kw_only=True)
class SACConfig(ActorCriticConfig):
    """Soft actor-critic."""

    main_options: ClassVar[Names] = ("gamma", "width", "actor_lr", "critic_lr", "alpha")
    paper_options: ClassVar[Names] = ("action_prior", "value_network")

    alpha: float | list[float] = 0.2
    """Per task: the entropy coefficient; its initial value if it is tuned."""
    tune_alpha: bool = True
    """Tune each alpha so that its task's entropy meets target_entropy."""
    target_entropy: float | list[float] | None = None
    """Per task: the entropy to aim at, for actions in [-1, 1]. Default: -1 for each action dimension."""
    alpha_lr: float = 1e-3
    """Learning rate of log alpha."""
    min_alpha: float = 1e-6
    """Minimum of a tuned alpha."""
    max_alpha: float = 500.0
    """Maximum of a tuned alpha."""
    action_prior: Literal["uniform", "normal"] = "uniform"
    """The distribution that the entropy is relative to."""
    value_network: bool = False
    """Bootstrap from a V network's target, in place of target critics."""
    penalties: GaussianPenalties = field(default_factory=GaussianPenalties)

    def __post_init__(self) -> None:
        super().__post_init__()
        check_options(self, positive=["alpha_lr", "min_alpha", "max_alpha"], non_negative=["alpha"])
        if self.tune_alpha:
            check_options(self, positive=["alpha"])
        require(self.min_alpha <= self.max_alpha, "min_alpha must not exceed max_alpha")

    def needs(self, context: Context) -> Iterator[Need]:
        yield Need(["target_entropy", "alpha_lr", "min_alpha", "max_alpha"], "tune_alpha", self.tune_alpha)
        yield Need(["action_prior"], "an alpha above 0", np.any(self.alpha))


@dataclass(kw_only=True)
class DDPGConfig(ActorCriticConfig):
    """Deep deterministic policy gradient."""

    main_options: ClassVar[Names] = ("gamma", "width", "actor_lr", "critic_lr", "noise.sigma")
    paper_options: ClassVar[Names] = ("evaluate_target",)

    evaluate_target: bool = False
    """Outside training, act with the target actor."""
    critics: Critics = field(default_factory=lambda: Critics(count=1))
    noise: Noise = field(default_factory=Noise)


@dataclass(kw_only=True)
class HIUConfig(ActorCriticConfig):
    """What the HIU policies add."""

    n_subtasks: int | None = None
    """Sub-tasks, 2 or more. A recipe reads it from the environment."""
    subtasks: Subtasks = field(default_factory=Subtasks)

    def __post_init__(self) -> None:
        super().__post_init__()
        count, acting = self.n_subtasks, self.subtasks.acting
        if count is not None:
            require(
                count >= 2, f"HIU needs 2 or more sub-tasks, not {count}: with one there is nothing to mix"
            )
            require((acting or 0) < count, f"there is no sub-task {acting}: they are 0 to {count - 1}")


@dataclass(kw_only=True)
class HIUSACConfig(SACConfig, HIUConfig):
    """SAC on sub-tasks and on their composition."""

    main_options: ClassVar[Names] = ("composition", "reward_scale", "gamma", "width", "alpha")

    composition: Literal["product", "linear"] = "product"
    """Combine the heads as a weighted product of their Gaussians, or as a weighted sum of their samples."""


@dataclass(kw_only=True)
class HIUDDPGConfig(DDPGConfig, HIUConfig):
    """DDPG on sub-tasks and on their composition."""

    main_options: ClassVar[Names] = ("reward_scale", "gamma", "width", "actor_lr", "noise.sigma")


# The recipes


@dataclass(frozen=True, kw_only=True)
class ActorCriticRun(OffPolicyConfig, ShapingOptions):
    """A run of SAC or DDPG, with or without sub-tasks."""

    policy: ActorCriticConfig
    steps: int = 20_000
    """The budget, in environment steps, warm-up included."""
    eval_episodes: int = 10
    """Episodes in each evaluation during training."""


@dataclass(frozen=True, kw_only=True)
class SACRecipe(ActorCriticRun):
    """Learn a task with soft actor-critic."""

    main_options: ClassVar[Names] = ("env", "steps", "seed", "preset", "batch_size")

    recipe: Literal["sac"] = "sac"
    policy: SACConfig = field(default_factory=SACConfig)


@dataclass(frozen=True, kw_only=True)
class DDPGRecipe(ActorCriticRun):
    """Learn a task with DDPG."""

    main_options: ClassVar[Names] = ("env", "steps", "seed", "preset", "batch_size")

    recipe: Literal["ddpg"] = "ddpg"
    policy: DDPGConfig = field(default_factory=DDPGConfig)


@dataclass(frozen=True, kw_only=True)
class HIUSACRecipe(ActorCriticRun):
    """Learn sub-tasks and their composition at once, with SAC."""

    main_options: ClassVar[Names] = ("env", "steps", "seed", "preset", "batch_size")

    recipe: Literal["hiu-sac"] = "hiu-sac"
    policy: HIUSACConfig = field(default_factory=HIUSACConfig)


@dataclass(frozen=True, kw_only=True)
class HIUDDPGRecipe(ActorCriticRun):
    """Learn sub-tasks and their composition at once, with DDPG."""

    main_options: ClassVar[Names] = ("env", "steps", "seed", "preset", "batch_size")

    recipe: Literal["hiu-ddpg"] = "hiu-ddpg"
    policy: HIUDDPGConfig = field(default_factory=HIUDDPGConfig)


# The original papers' settings

_PLAIN: Preset = {"n_envs": 1, "policy.normalize_obs": False, "policy.gamma": 0.99}


def _rates(actor: float, critic: float) -> Preset:
    return {"policy.actor_lr": actor, "policy.critic_lr": critic}


_SOFT = _PLAIN | _rates(3e-4, 3e-4) | {"policy.alpha": 1.0, "policy.alpha_lr": 3e-4}
_NAVIGATION = _SOFT | {
    "steps": 10_000,
    "batch_size": 64,
    "warmup_steps": 64,
    "policy.width": 64,
    "policy.weight_init": "xavier",
    "policy.weight_decay": 1e-5,
    "policy.target_entropy": 0.0,
    "policy.min_alpha": 0.01,
    "policy.max_alpha": 10.0,
}
# The defaults of robolearn, the library of HIU's authors.
_LIBRARY = _PLAIN | {"batch_size": 1024, "policy.weight_init": "xavier", "policy.optimizer": "amsgrad"}
_HARD_TARGETS = _LIBRARY | _rates(1e-4, 1e-3) | {"policy.tau": 1.0, "policy.target_interval": 1000}
_PAPER_HEADS: Preset = {"policy.subtasks.head_depth": 2, "policy.subtasks.head_episodes": 0.0}

PRESETS: dict[str, dict[str, Preset]] = {
    "sac": {
        "sb3": _SOFT | {"batch_size": 256, "warmup_steps": 100, "policy.width": 256},
        "paper": _NAVIGATION,
        "single-critic": _HARD_TARGETS
        | {
            "batch_size": 256,
            "policy.critics.count": 1,
            "policy.alpha": 1.0,
            "policy.tune_alpha": False,
            "policy.penalties.mean": 1e-3,
            "policy.penalties.log_std": 1e-3,
        },
    },
    "ddpg": {"paper": _HARD_TARGETS},
    "hiu-sac": {"paper": _NAVIGATION | _PAPER_HEADS},
    "hiu-ddpg": {
        "paper": _LIBRARY
        | _rates(3e-4, 1e-4)
        | _PAPER_HEADS
        | {"policy.tau": 0.01, "policy.subtasks.mixing_penalty": 1e-3}
    },
}
