"""The options of `MDGPSPolicy`. They are the constructor's keywords and the recipe's `--policy.*`."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal

from tianshou_ext.config.checks import Names, check_options
from tianshou_ext.config.needs import Context, Need
from tianshou_ext.errors import require
from tianshou_ext.runs.config import OnlineConfig, Preset

NAVIGATION = "TianshouExt/Navigation-v0"


@dataclass(frozen=True, kw_only=True)
class MDGPSConfig:
    """Guided policy search."""

    main_options: ClassVar[Names] = ("n_conditions", "kl_step", "initial_std", "fit_updates")
    paper_options: ClassVar[Names] = ("policy_prior", "step_rule")

    n_conditions: int | None = None
    """Initial states, each with a controller. In a recipe: up to 25 that differ and allow six iterations."""
    episode_length: int | None = None
    """Steps in every episode. A recipe reads it from the time limit."""
    obs_keys: list[str] | None = None
    """The parts of a dict observation that make the state, in order. Default: all."""
    normalize_obs: bool = True
    """Standardise the network's inputs by the first iteration's mean and standard deviation."""
    initial_std: float = 0.25
    """The initial controllers' standard deviation, in units of half the action range (or 1, if unbounded)."""
    noise_width: float = 2.0
    """Noise is smoothed over time by a Gaussian of this standard deviation, in steps. With 0 it is white."""
    convexify: bool = True
    """Raise the cost's curvature where it is negative, or so low that the quadratic model overshoots."""
    window: int = 20
    """The number of each condition's latest rollouts from which the priors are made."""
    max_clusters: int | None = None
    """Make the dynamics' prior a mixture of at most this many Gaussians. Default: the nearest steps."""
    policy_prior: Literal["neighbours", "mixture", "mixture-window", "constant"] = "neighbours"
    """To linearise the network: the nearest steps, a mixture on the new rollouts or the window, a ridge."""
    reference: Literal["policy", "controller"] = "policy"
    """What a new controller must stay near: the global policy, or the previous controller."""
    kl_step: float = 0.5
    """The limit on the KL to the reference per time step, before an adaptive multiplier."""
    step_rule: Literal["laplace", "mc"] = "laplace"
    """Adapt the multiplier of kl_step by the predicted costs (laplace), or by the sampled ones (mc)."""
    width: int = 128
    """Width of the network's hidden layers."""
    depth: int = 2
    """Hidden layers of the network."""
    predicted_states: int = 8
    """States of each step, around where its new controller is expected, that join the network's data."""
    fit_updates: int = 2000
    """Gradient steps of the network in each iteration."""
    lr: float = 1e-3
    """Learning rate."""
    weight_decay: float = 0.0
    """L2 penalty on the network's weights."""
    deterministic_eval: bool = True
    """Outside training, act with the network's mean instead of a sample."""

    def __post_init__(self) -> None:
        check_options(
            self,
            positive=[
                "n_conditions",
                "initial_std",
                "window",
                "max_clusters",
                "kl_step",
                "width",
                "fit_updates",
                "lr",
            ],
            non_negative=["noise_width", "depth", "predicted_states", "weight_decay"],
        )
        require(
            self.episode_length is None or self.episode_length >= 2,
            f"episode_length must be 2 or more, not {self.episode_length}",
        )
        require(
            (self.episode_length or math.inf) >= 5 * self.noise_width,
            "noise this smooth is nearly constant, and renormalising would blow it up: "
            "lower noise_width to a fifth of the episode length",
        )

    def needs(self, context: Context) -> Iterator[Need]:
        yield Need(["policy_prior"], "reference policy", self.reference == "policy")
        yield Need(["width", "depth"], "the default network", "network" not in context.networks)


# The recipes


@dataclass(frozen=True, kw_only=True)
class MDGPSRecipe(OnlineConfig):
    """Learn from a differentiable cost, by guided policy search."""

    main_options: ClassVar[Names] = ("env", "cost", "steps", "seed", "preset", "rollouts_per_condition")

    recipe: Literal["mdgps"] = "mdgps"
    cost: str | None = None
    """module:function, a torch cost(x, u, t). Built in for Reacher, Pendulum, Navigation, PegInsertion."""
    steps: int = 50_000
    """The budget, in environment steps."""
    rollouts_per_condition: int = 2
    """Rollouts of each condition in an iteration, each in an environment of its own."""
    batch_size: int = 64
    """States in a step of the network's fit."""
    eval_episodes: int = 20
    """Test conditions, and episodes in each evaluation during training."""
    final_episodes: int = 100
    """Episodes from new starts in the evaluation of the final policy."""
    policy: MDGPSConfig = field(default_factory=MDGPSConfig)
    n_envs: ClassVar[Any] = property(lambda self: self.rollouts_per_condition)  # type: ignore[misc]

    def __post_init__(self) -> None:
        require(self.rollouts_per_condition >= 2, "a fit needs rollouts_per_condition of 2 or more")
        super().__post_init__()

    def needs(self, context: Context) -> Iterator[Need]:
        yield Need(["encoder"], "a recipe that reads images", False)

    def default_env_kwargs(self, env: str | None) -> dict[str, Any]:
        return {"terminate": False} if env == NAVIGATION else {}


# The original papers' settings

PRESETS: dict[str, dict[str, Preset]] = {
    "mdgps": {
        "paper": {
            "rollouts_per_condition": 5,
            "batch_size": 25,
            "policy.n_conditions": 4,
            "policy.initial_std": 0.1,
            "policy.kl_step": 1.0,
            "policy.max_clusters": 20,
            "policy.policy_prior": "mixture",
            "policy.predicted_states": 0,
            "policy.fit_updates": 4000,
            "policy.weight_decay": 0.005,
        }
    },
}
