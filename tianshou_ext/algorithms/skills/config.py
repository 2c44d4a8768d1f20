"""The options of the skill policies. They are the constructors' keywords and the recipes' `--policy.*`."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import ClassVar, Literal

from tianshou_ext.algorithms.common.config import SkillRunConfig
from tianshou_ext.config.checks import Names, check_options
from tianshou_ext.config.needs import Context, Need
from tianshou_ext.errors import require
from tianshou_ext.runs.config import OfflineConfig, Preset


@dataclass(frozen=True, kw_only=True)
class SkillVAEConfig:
    """The skill model."""

    main_options: ClassVar[Names] = ("skill_length", "skill_size", "beta", "decoding", "obs_keys")
    paper_options: ClassVar[Names] = (
        "bound_actions",
        "posterior_type",
        "posterior_sees_obs",
        "posterior_sees_start",
        "prior_loss",
        "optimizer",
        "clipped_updates",
    )

    skill_length: int = 10
    """Steps in a skill."""
    skill_size: int | None = None
    """Dimensions of a skill. Default: as many as an action has, but from 2 to 6."""
    skill_range: float = 3.0
    """Each dimension of a skill lies within ± this bound."""
    bounds_from_data: bool = False
    """Use the data's range as the action bounds, so any wider ones fit. Always on for unbounded actions."""
    obs_keys: list[str] | None = None
    """The parts of a dict observation to use, in order. Default: all."""
    frames: int | None = None
    """1, or 2 to see the previous observation too. Default: 2 with images, else 1."""
    normalize_obs: bool = True
    """Standardise observations by the data's mean and standard deviation."""
    input_noise: float = 1.5
    """Factor on a clone's noise, which is added to observations in training and follows from the data."""
    progress_noise: float = 2.0
    """Its least size, in standard deviations, on numbers that record what is done, and no action drives."""
    correction: float = 0.35
    """Share of that noise which the decoder learns to undo in a step, on numbers that the actions move."""
    normalize_actions: bool = True
    """Weigh each action's error by its own spread, so that a gripper's small motions count too."""
    decoded_steps: int | None = 3
    """Steps of each window, drawn at random, on which a closed-loop decoder is trained. None for all."""
    decoding: Literal["closed", "open", "open-conditioned"] = "closed"
    """Decode each action from the current observation, or all from the skill (and its first observation)."""
    bound_actions: Literal["clip", "tanh"] = "clip"
    """How decoded actions are bounded. tanh is the original's way, and shrinks what was learned."""
    posterior_type: Literal["mlp", "lstm"] = "mlp"
    """The network that encodes a sequence of steps as a skill."""
    posterior_sees_obs: bool = False
    """Encode a skill from the observations that the decoder sees too, and not from the actions alone."""
    posterior_sees_start: bool = True
    """Encode it from the first observation too, so that it need say only what that leaves open."""
    width: int = 192
    """Width of every hidden layer."""
    decoder_depth: int = 3
    """Hidden layers of the closed-loop decoder."""
    prior_components: int = 8
    """Gaussians in the prior's mixture. Each can keep another way in which the demonstrations went on."""
    prior_depth: int = 2
    """Hidden layers of the prior."""
    norm: Literal["layer", "batch", "none"] = "layer"
    """Normalisation in the hidden layers."""
    beta: float | None = None
    """Weight of the posterior's KL to N(0, I), or its first if tuned. Default: 0.003 * action variance."""
    target_kl_per_dim: float | None = None
    """Tune beta towards this KL, in nats for each dimension of a skill."""
    prior_loss: Literal["kl", "nll"] = "kl"
    """Fit the prior by its KL from the posterior, or by the likelihood of the posterior's samples."""
    optimizer: Literal["adam", "radam"] = "adam"
    """One optimiser trains all three networks."""
    lr: float = 2e-3
    """Learning rate."""
    clipped_updates: int = 0
    """For this many first updates the gradient norm is clipped to 1e-3."""
    validation: float = 0.1
    """Fraction of the episodes held out for validation."""
    deterministic_eval: bool = False
    """Act with the prior's mean instead of a sample."""

    def __post_init__(self) -> None:
        check_options(
            self,
            positive=[
                "skill_length",
                "skill_size",
                "skill_range",
                "decoded_steps",
                "width",
                "decoder_depth",
                "prior_components",
                "prior_depth",
                "target_kl_per_dim",
                "lr",
            ],
            non_negative=[
                "input_noise",
                "progress_noise",
                "beta",
                "clipped_updates",
            ],
            fraction=["correction", "validation"],
        )
        require(self.frames in (None, 1, 2), f"frames must be 1 or 2, not {self.frames}")
        require(self.validation < 1, "validation must leave some episodes to train on")
        require(self.beta != 0 or self.target_kl_per_dim is None, "a tuned beta cannot start at 0")

    def needs(self, context: Context) -> Iterator[Need]:
        ours = {"posterior", "decoder", "prior"} - set(context.networks)
        conditioned = self.decoding == "open-conditioned" and "decoder" in ours
        sight = ["posterior_sees_obs", "posterior_sees_start"]
        closed = ["decoder_depth", "decoded_steps", "correction"]
        yield Need(closed, "closed decoding", self.decoding == "closed")
        yield Need(["decoder_depth"], "the default decoder", "decoder" in ours)
        yield Need(["posterior_type", *sight], "the default posterior", "posterior" in ours)
        yield Need(sight, "a decoding that is not open", self.decoding != "open")
        yield Need(["input_noise"], "numbers in the observation", context.numbers or not self.input_noise)
        noisy = context.numbers and self.input_noise
        yield Need(["progress_noise"], "input_noise", noisy or not self.progress_noise)
        yield Need(["correction"], "input_noise", noisy or not self.correction)
        yield Need(["prior_components"], "the default prior", "prior" in ours or self.prior_components == 1)
        yield Need(["prior_depth"], "the default prior", "prior" in ours or conditioned)
        yield Need(["width", "norm"], "a network that is not your own", ours)


@dataclass(frozen=True, kw_only=True)
class SkillPriorSACConfig:
    """SAC over skills."""

    main_options: ClassVar[Names] = ("target_kl", "gamma", "reward_scale")
    paper_options: ClassVar[Names] = ("kl_samples", "reverse_kl", "squash")
    default_gamma: ClassVar[float] = 0.97

    gamma: float | None = None
    """Discount per skill. Default: from the episode limit in a recipe, else 0.97."""
    reward_scale: float | None = None
    """Factor on rewards. Default: the largest reward of a skill in the replay is scaled to 10."""
    alpha: float = 0.3
    """Weight of the actor's KL to the prior; its initial value if it is tuned."""
    tune_alpha: bool = True
    """Tune alpha so that the KL meets target_kl."""
    min_alpha: float = 0.0
    """Minimum of a tuned alpha."""
    alpha_lr: float = 3e-3
    """Learning rate of log alpha."""
    target_kl: float = 1.5
    """The KL to the prior that tuning aims at, in nats for a whole skill."""
    final_target_kl: float | None = None
    """If set, the target moves linearly to this value."""
    target_kl_updates: int = 10_000
    """Updates over which the target moves to final_target_kl."""
    novelty: float = 0.2
    """Weight of a bonus for rarely seen states, which is paid only until the first reward is found."""
    kl_samples: int = 0
    """Samples in a Monte-Carlo estimate of the KL; 0 for the closed form."""
    reverse_kl: bool = False
    """Use KL(prior, policy) in place of KL(policy, prior)."""
    skill_range: float | None = None
    """Skills are kept within this bound. Default: the skill model's."""
    squash: bool = False
    """Bound skills with skill_range * tanh instead of clipping them."""
    width: int = 128
    """Width of the critics' hidden layers."""
    depth: int = 2
    """Hidden layers of a critic."""
    norm: Literal["layer", "none"] = "layer"
    """Normalisation in the critics' hidden layers."""
    actor_lr: float = 3e-4
    """Learning rate of the actor."""
    critic_lr: float = 1e-3
    """Learning rate of the critics."""
    tau: float = 0.01
    """Soft update coefficient of the target critics."""
    deterministic_eval: bool = False
    """Outside training, act with the actor's mean instead of a sample."""

    def __post_init__(self) -> None:
        check_options(
            self,
            positive=[
                "skill_range",
                "reward_scale",
                "alpha_lr",
                "width",
                "depth",
                "actor_lr",
                "critic_lr",
                "tau",
            ],
            non_negative=[
                "alpha",
                "min_alpha",
                "target_kl",
                "final_target_kl",
                "target_kl_updates",
                "novelty",
                "kl_samples",
            ],
            fraction=["gamma", "tau"],
        )
        require(self.alpha or not self.tune_alpha, "a tuned alpha cannot start at 0: set tune_alpha to false")

    def needs(self, context: Context) -> Iterator[Need]:
        tuning = ["target_kl", "final_target_kl", "alpha_lr", "min_alpha", "target_kl_updates"]
        yield Need(tuning, "tune_alpha", self.tune_alpha)
        yield Need(["target_kl_updates"], "final_target_kl", self.final_target_kl is not None)
        yield Need(["width", "depth", "norm"], "the default critic", "critic" not in context.networks)


# The recipes


@dataclass(frozen=True, kw_only=True)
class SkillsRecipe(OfflineConfig):
    """Learn skills and their prior from demonstrations."""

    main_options: ClassVar[Names] = ("data", "env", "steps", "seed", "preset")

    recipe: Literal["skills"] = "skills"
    steps: int | None = None  # type: ignore[assignment]
    """The budget, in updates. Default: 2,000 for each dimension of an action, but from 5,000 to 20,000."""
    policy: SkillVAEConfig = field(default_factory=SkillVAEConfig)

    def default_steps(self, n_actions: int) -> int:
        return min(max(2_000 * n_actions, 5_000), 20_000)


@dataclass(frozen=True, kw_only=True)
class SkillSACRecipe(SkillRunConfig):
    """Learn a task with SAC over skills, held near their prior."""

    main_options: ClassVar[Names] = ("data", "skills", "env", "steps", "seed", "preset", "icvf")

    recipe: Literal["skill-sac"] = "skill-sac"
    updates_per_transition: float = 2.0
    """Updates for each skill collected."""
    policy: SkillPriorSACConfig = field(default_factory=SkillPriorSACConfig)


# The original papers' settings


def _skills(beta: float, validation: float) -> Preset:
    return {
        "steps": 100_000,
        "decay_lr": False,
        "policy.skill_size": 10,
        "policy.lr": 1e-3,
        "policy.normalize_obs": False,
        "policy.input_noise": 0.0,
        "policy.normalize_actions": False,
        "policy.decoded_steps": None,
        "policy.skill_range": 2.0,
        "policy.posterior_type": "lstm",
        "policy.posterior_sees_obs": True,
        "policy.posterior_sees_start": False,
        "policy.width": 128,
        "policy.decoder_depth": 6,
        "policy.prior_components": 1,
        "policy.prior_depth": 7,
        "policy.norm": "batch",
        "policy.beta": beta,
        "policy.prior_loss": "nll",
        "policy.optimizer": "radam",
        "policy.clipped_updates": 100,
        "policy.validation": validation,
    }


def _skill_sac(target_kl: float, depth: int, batch_size: int, buffer_size: int) -> Preset:
    return {
        "steps": 2_000_000,
        "batch_size": batch_size,
        "buffer_size": buffer_size,
        "n_envs": 1,
        "updates_per_transition": 1.0,
        "warmup_steps": 50_000,
        "eval_every": 5_000,
        "eval_episodes": 1,
        "checkpoint_every": 100_000,
        "policy.gamma": 0.99,
        "policy.reward_scale": 1.0,
        "policy.alpha": 1.0,
        "policy.alpha_lr": 3e-4,
        "policy.target_kl": target_kl,
        "policy.novelty": 0.0,
        "policy.kl_samples": 10,
        "policy.squash": True,
        "policy.skill_range": 2.0,
        "policy.width": 256,
        "policy.depth": depth,
        "policy.norm": "none",
        "policy.critic_lr": 3e-4,
        "policy.tau": 0.005,
    }


PRESETS: dict[str, dict[str, Preset]] = {
    "skills": {
        "paper-maze": _skills(beta=1e-3, validation=0.1),
        "paper-kitchen": _skills(beta=5e-4, validation=0.01),
        "paper-calvin": _skills(beta=5e-4, validation=0.01),
    },
    "skill-sac": {
        "paper-maze": _skill_sac(target_kl=10.0, depth=3, batch_size=128, buffer_size=100_000),
        "paper-kitchen": _skill_sac(target_kl=5.0, depth=6, batch_size=256, buffer_size=1_000_000),
        "paper-calvin": _skill_sac(target_kl=5.0, depth=6, batch_size=256, buffer_size=1_000_000),
    },
}
