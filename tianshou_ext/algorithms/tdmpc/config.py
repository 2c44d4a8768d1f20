"""The options of the TD-MPC policies. They are the constructors' keywords and the recipes' `--policy.*`."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import ClassVar, Literal

from tianshou_ext.algorithms.common.config import ShapingOptions, SkillRunConfig
from tianshou_ext.config.checks import Names, check_options
from tianshou_ext.config.needs import Context, Need
from tianshou_ext.errors import require
from tianshou_ext.runs.config import OffPolicyConfig, Preset


@dataclass(frozen=True, kw_only=True)
class LatentPlannerConfig:
    """What both policies share."""

    paper_options: ClassVar[Names] = (
        "activation",
        "reward_head_norm",
        "head_gain",
        "adam_eps",
        "actor_steps",
        "pre_tanh_penalty",
    )
    default_gamma: ClassVar[float] = 0.98

    normalize_obs: bool = True
    """Standardise observations."""
    image_shift: int | None = None
    """Pixels by which images are shifted at random in updates. Default: one for every 21 of their side."""
    latent_model: Literal["residual", "plain"] = "residual"
    """A residual one predicts the change of normalised latents, from which it decodes the observation."""
    latent_size: int = 64
    """Dimensions of a latent state."""
    width: int = 128
    """Width of the heads' two hidden layers."""
    encoder_width: int = 128
    """Width of the encoder's hidden layer."""
    activation: Literal["relu", "silu", "elu"] = "silu"
    """Activation of the hidden layers. With elu, each layer norm is followed by tanh, as in the original."""
    reward_head_norm: Literal["layer", "none"] = "none"
    """Normalisation in the reward head's first layer. The critics always have a layer norm there."""
    head_gain: float = 0.0
    """Scale of the initial weights of the reward head's and the critics' last layers."""
    actor_std: float = 0.05
    """The actor's standard deviation, unless it is learned."""

    unroll_steps: int = 3
    """Steps that the model is unrolled in training."""
    gamma: float | None = None
    """Discount per action or skill. Default: 0.98, less in a run of short episodes, or 0.97 for skills."""
    td_lambda: float = 0.7
    """Weight of a window's later rewards in a TD target, as in TD(lambda). With 0 it has one step."""
    actor_steps: int | None = 1
    """The actor learns at this many latents of a window, from the first. With null, at every one."""
    pre_tanh_penalty: float = 1e-3
    """Weight of the actor's mean square before its tanh, where a saturated action has no gradient."""
    reward_scale: float | None = None
    """Factor on rewards. Default: the largest reward in the replay is scaled to reward_peak."""
    reward_peak: float = 4.0
    """The size of the largest scaled reward, if reward_scale is not set."""
    lr: float = 1e-3
    """Learning rate."""
    adam_eps: float = 1e-8
    """Adam's epsilon."""
    tau: float = 0.02
    """Soft update coefficient of the target networks."""
    target_interval: int = 1
    """Updates between soft updates of the target networks."""
    mixed_precision: bool | None = None
    """Multiply in bfloat16. Default: only in the kernel, which does so if the processor supports it."""

    act_with: Literal["planner", "actor"] = "planner"
    """What chooses the actions."""
    plan_from: Literal["previous", "actor"] = "previous"
    """Start planning from a wide Gaussian around the last plan, or from one fitted to the actor's samples."""
    plan_horizon: int = 3
    """Steps in a plan."""
    iterations: int = 3
    """Rounds of sampling and refitting in a plan."""
    samples: int = 128
    """Action sequences sampled in each round. With 0, the planner only chooses among the actor's."""
    actor_samples: int = 6
    """Further candidate sequences, sampled from the actor."""
    elites: int = 16
    """The number of best sequences to which the planner refits its Gaussian."""
    temperature: float = 0.5
    """Multiplies the elites' values before their softmax."""
    momentum: float = 0.1
    """Fraction of the planner's mean that is kept from one round to the next."""
    min_std: float = 0.05
    """Minimum of the planner's standard deviation, at the end of the schedule."""
    schedule: int = 5_000
    """Actions or skills over which that minimum falls from 0.5 and the plan's horizon grows from 1."""
    exploration: float = 1.0
    """Action noise in training, as a multiple of the planner's (or the actor's) standard deviation."""
    deterministic_eval: bool = False
    """Outside training, take the mean of a plan made with fixed noise, or the actor's mean."""

    def __post_init__(self) -> None:
        check_options(
            self,
            positive=[
                "latent_size",
                "width",
                "encoder_width",
                "actor_std",
                "unroll_steps",
                "actor_steps",
                "reward_scale",
                "reward_peak",
                "lr",
                "adam_eps",
                "tau",
                "target_interval",
                "plan_horizon",
                "iterations",
                "elites",
            ],
            non_negative=[
                "image_shift",
                "head_gain",
                "pre_tanh_penalty",
                "samples",
                "actor_samples",
                "temperature",
                "min_std",
                "schedule",
                "exploration",
            ],
            fraction=["gamma", "td_lambda", "tau", "momentum"],
        )
        candidates = self.samples + self.actor_samples
        require(self.elites <= candidates, f"{self.elites} elites cannot be chosen from {candidates} samples")
        require(
            self.plan_from != "actor" or self.actor_samples > 1,
            "plan_from actor needs 2 actor_samples or more",
        )

    def needs(self, context: Context) -> Iterator[Need]:
        search = ["iterations", "samples", "actor_samples", "elites", "temperature", "momentum"]
        plans = self.act_with == "planner"
        yield Need(["plan_from", "plan_horizon", *search], "act_with planner", plans)
        yield Need(["iterations", "momentum"], "samples", self.samples)
        yield Need(["plan_from", "min_std"], "samples, or exploration", self.samples or self.exploration)
        yield Need(["min_std", "schedule"], "act_with planner, or exploration", plans or self.exploration)
        yield Need(["reward_peak"], "an automatic reward_scale", self.reward_scale is None)
        yield Need(["image_shift"], "images in the observation", context.images or not self.image_shift)
        yield Need(["encoder_width"], "numbers in the observation", context.numbers)


@dataclass(frozen=True, kw_only=True)
class TDMPCConfig(LatentPlannerConfig):
    """TD-MPC on the environment's own actions."""

    main_options: ClassVar[Names] = ("action_repeat", "plan_horizon", "samples", "width", "gamma")

    obs_keys: list[str] | None = None
    """The parts of a dict observation to use, in order. Default: all."""
    action_repeat: int = 1
    """Environment steps for which each action is held."""

    def __post_init__(self) -> None:
        super().__post_init__()
        check_options(self, positive=["action_repeat"])


@dataclass(frozen=True, kw_only=True)
class TDMPCPriorConfig(LatentPlannerConfig):
    """TD-MPC over skills."""

    main_options: ClassVar[Names] = ("plan_horizon", "target_kl", "gamma")
    paper_options: ClassVar[Names] = ("learn_std", "actor_std")
    default_gamma: ClassVar[float] = 0.97

    pre_tanh_penalty: float = 0.0
    reward_peak: float = 10.0
    tau: float = 0.03
    plan_from: Literal["previous", "actor"] = "actor"
    iterations: int = 2
    samples: int = 0
    actor_samples: int = 32
    elites: int = 8
    schedule: int = 0
    exploration: float = 0.0

    skill_range: float | None = None
    """Skills are kept within this bound. Default: the skill model's."""
    learn_std: bool = True
    """Learn the actor's standard deviation. If false, it is actor_std and the actor is squashed by tanh."""
    prior_samples: int = 8
    """How many of the actor's sequences begin with a sample from the prior instead."""
    novelty: float = 0.2
    """Weight of a bonus for rarely seen states, which is paid only until the first reward is found."""
    distill_updates: int = 1_000
    """Updates that fit the encoder and the actor to the prior, before the first RL update."""
    pretrain_updates: int = 3_000
    """Updates that fit the encoder, the dynamics and the actor to demonstrations, if any are given."""
    alpha: float = 0.05
    """Weight of the actor's KL to the prior; its initial value if it is tuned."""
    tune_alpha: bool = True
    """Tune alpha so that the KL meets target_kl."""
    min_alpha: float = 0.01
    """Minimum of a tuned alpha."""
    max_alpha: float = 1.0
    """Maximum of a tuned alpha. It needs one, as the actor may be unable to get its KL down to target_kl."""
    alpha_lr: float = 3e-3
    """Learning rate of log alpha."""
    target_kl: float = 1.5
    """The KL to the prior that tuning aims at, in nats for a whole skill."""

    def __post_init__(self) -> None:
        super().__post_init__()
        check_options(
            self,
            positive=["skill_range", "max_alpha", "alpha_lr"],
            non_negative=[
                "prior_samples",
                "novelty",
                "distill_updates",
                "pretrain_updates",
                "alpha",
                "min_alpha",
                "target_kl",
            ],
        )
        require(self.alpha or not self.tune_alpha, "a tuned alpha cannot start at 0: set tune_alpha to false")
        require(self.prior_samples <= self.actor_samples, "prior_samples cannot exceed actor_samples")
        require(
            not self.tune_alpha or max(self.alpha, self.min_alpha) <= self.max_alpha,
            f"a tuned alpha cannot start above max_alpha, {self.max_alpha}",
        )

    def needs(self, context: Context) -> Iterator[Need]:
        yield Need(["actor_std"], "learn_std false", not self.learn_std)
        yield Need(["target_kl", "alpha_lr", "min_alpha", "max_alpha"], "tune_alpha", self.tune_alpha)
        yield Need(["prior_samples"], "act_with planner", self.act_with == "planner")


# The recipes


@dataclass(frozen=True, kw_only=True)
class TDMPCRecipe(OffPolicyConfig, ShapingOptions):
    """Learn a task from scratch by planning in a learned model."""

    main_options: ClassVar[Names] = ("env", "steps", "seed", "preset", "updates_per_transition")

    recipe: Literal["tdmpc"] = "tdmpc"
    steps: int = 20_000
    """The budget, in environment steps, warm-up and repeats included."""
    n_envs: int = 4
    """Training environments, stepped together."""
    updates_per_transition: float = 1.0
    """Updates for each action collected, with its repeats."""
    warmup_updates: int = 500
    """Updates made at once when the warm-up ends."""
    eval_episodes: int = 5
    """Episodes in each evaluation during training."""
    policy: TDMPCConfig = field(default_factory=TDMPCConfig)


@dataclass(frozen=True, kw_only=True)
class SkillTDMPCRecipe(SkillRunConfig):
    """Learn a task by planning over skills, held near their prior."""

    main_options: ClassVar[Names] = ("data", "skills", "env", "steps", "seed", "preset", "icvf")

    recipe: Literal["skill-tdmpc"] = "skill-tdmpc"
    prioritized: bool = True
    """Prioritise transitions by their last TD error, so that a rare reward is sampled often."""
    policy: TDMPCPriorConfig = field(default_factory=TDMPCPriorConfig)

    def needs(self, context: Context) -> Iterator[Need]:
        pretrains = self.data and not self.init
        yield Need(
            ["policy.pretrain_updates"],
            "--data, and no --init",
            pretrains or not self.policy.pretrain_updates,
        )


# The original papers' settings

_TDMPC: Preset = {
    "n_envs": 1,
    "policy.normalize_obs": False,
    "policy.image_shift": 4,
    "policy.latent_model": "plain",
    "policy.latent_size": 50,
    "policy.width": 512,
    "policy.encoder_width": 256,
    "policy.activation": "elu",
    "policy.gamma": 0.99,
    "policy.td_lambda": 0.0,
    "policy.actor_steps": None,
    "policy.pre_tanh_penalty": 0.0,
    "policy.reward_scale": 1.0,
    "policy.tau": 0.01,
    "policy.target_interval": 2,
    "policy.plan_from": "previous",
    "policy.plan_horizon": 5,
    "policy.iterations": 6,
    "policy.samples": 512,
    "policy.actor_samples": 25,
    "policy.elites": 64,
    "policy.temperature": 0.5,
    "policy.exploration": 1.0,
}


def _skill_tdmpc(target_kl: float, reward_scale: float) -> Preset:
    return _TDMPC | {
        "steps": 2_000_000,
        "prioritized": False,
        "updates_per_transition": 10.0,
        "warmup_steps": 5_000,
        "policy.reward_scale": reward_scale,
        "policy.reward_head_norm": "layer",
        "policy.head_gain": 0.01,
        "policy.unroll_steps": 4,
        "policy.adam_eps": 1e-7,
        "policy.schedule": 2_500,
        "policy.learn_std": False,
        "policy.skill_range": 2.0,
        "policy.distill_updates": 0,
        "policy.pretrain_updates": 0,
        "policy.prior_samples": 0,
        "policy.novelty": 0.0,
        "policy.mixed_precision": False,
        "policy.alpha": 1.0,
        "policy.tune_alpha": False,
        "policy.min_alpha": 0.0,
        "policy.max_alpha": 1e4,
        "policy.alpha_lr": 3e-4,
        "policy.target_kl": target_kl,
    }


PRESETS: dict[str, dict[str, Preset]] = {
    "tdmpc": {
        "paper": _TDMPC
        | {
            "steps": 500_000,
            "batch_size": 512,
            "prioritized": True,
            "warmup_steps": 20_000,
            "warmup_updates": 5_000,
            "policy.action_repeat": 4,
            "policy.unroll_steps": 5,
            "policy.schedule": 25_000,
        },
    },
    # The maze and CALVIN pay 100, whose squared error would meet the loss's clamp and never be learned.
    "skill-tdmpc": {
        "paper-maze": _skill_tdmpc(target_kl=1.0, reward_scale=0.01),
        "paper-kitchen": _skill_tdmpc(target_kl=5.0, reward_scale=1.0),
        "paper-calvin": _skill_tdmpc(target_kl=5.0, reward_scale=0.01),
    },
}
