"""Every recipe's options. Nothing here imports torch, so `--help` and a typing error answer at once."""

from dataclasses import dataclass, field, is_dataclass
from typing import Any, Literal, get_type_hints

from tianshou_ext.algorithms.gps.config import MDGPSConfig
from tianshou_ext.algorithms.icvf.config import ICVFConfig
from tianshou_ext.algorithms.ppo.config import OCARLConfig, PPOConfig, SMORLConfig
from tianshou_ext.algorithms.sac.config import DDPGConfig, HIUDDPGConfig, HIUSACConfig, SACConfig
from tianshou_ext.algorithms.skills.config import SkillPriorSACConfig, SkillVAEConfig
from tianshou_ext.algorithms.tdmpc.config import TDMPCConfig, TDMPCPriorConfig
from tianshou_ext.envs.shaping_config import ShapingConfig
from tianshou_ext.errors import check_options, require
from tianshou_ext.runs.config import DataConfig, OfflineConfig, OffPolicyConfig, OnlineConfig, OnPolicyConfig


def from_options(kind: type, options: dict[str, Any]) -> Any:
    """The dataclass `kind` from nested dicts."""
    hints = get_type_hints(kind)
    nested = {name: from_options(hints[name], options[name]) for name in options if is_dataclass(hints[name])}
    return kind(**options | nested)


@dataclass(kw_only=True)
class SkillsRecipe(OfflineConfig):
    """Learn skills and their prior from demonstrations."""

    recipe: Literal["skills"] = "skills"
    """The recipe that these options are for."""
    steps: int = 5_000
    """The budget, in updates."""
    policy: SkillVAEConfig = field(default_factory=SkillVAEConfig)


@dataclass(kw_only=True)
class ICVFRecipe(OfflineConfig):
    """Learn how far states are from each other, from observations alone."""

    recipe: Literal["icvf"] = "icvf"
    """The recipe that these options are for."""
    steps: int = 4_000
    """The budget, in updates."""
    batch_size: int = 256
    """Samples in an update."""
    goal: list[float] | dict[str, Any] | None = None
    """The goal of value.png. Default: the environment's, or the first episode's last observation."""
    picture_dims: tuple[int, int] | None = None
    """The two dimensions of the observation that value.png shows. Default: the first two."""
    policy: ICVFConfig = field(default_factory=ICVFConfig)


@dataclass(kw_only=True)
class Shaped(OnlineConfig):
    """A run that learns from rewards, which a value function may shape."""

    icvf: str | None = None
    """The run folder or checkpoint of a value function to shape the rewards with."""
    shaping: ShapingConfig = field(default_factory=ShapingConfig)

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.icvf or self.shaping == ShapingConfig(), "the shaping options need --icvf")

    @property
    def info_keys(self) -> tuple[str, ...]:
        return (self.shaping.goal,) if self.icvf and isinstance(self.shaping.goal, str) else ()


@dataclass(kw_only=True)
class OverSkills(OffPolicyConfig, Shaped, DataConfig):
    """A run whose decisions are skills."""

    skills: str | None = None
    """The run folder or checkpoint of the skills. Its environment is the default."""
    data: str | None = None
    """Demonstrations with rewards, to start the replay with."""
    steps: int = 300_000
    """The budget, in environment steps, warm-up included."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.skills, "this recipe needs --skills, the folder of a `train skills` run")
        require(not (self.data and self.icvf), "--data cannot seed a shaped replay: drop it, or --icvf")
        reading = {name: getattr(self, name) for name in vars(DataConfig())}
        require(self.data or reading == vars(DataConfig()), "the options for reading data need --data")


@dataclass(kw_only=True)
class SkillSACRecipe(OverSkills):
    """Learn a task with SAC over skills, held near their prior."""

    recipe: Literal["skill-sac"] = "skill-sac"
    """The recipe that these options are for."""
    updates_per_decision: float = 0.5
    """Updates for each skill collected."""
    policy: SkillPriorSACConfig = field(default_factory=SkillPriorSACConfig)


@dataclass(kw_only=True)
class TDMPCRecipe(OffPolicyConfig, Shaped):
    """Learn a task from scratch by planning in a learned model."""

    recipe: Literal["tdmpc"] = "tdmpc"
    """The recipe that these options are for."""
    steps: int = 20_000
    """The budget, in environment steps, warm-up and repeats included."""
    n_envs: int = 4
    """Training environments, stepped together."""
    updates_per_decision: float = 0.5
    """Updates for each action collected, with its repeats."""
    warmup_updates: int = 500
    """Updates made at once when the warm-up ends."""
    eval_episodes: int = 5
    """Episodes in each evaluation during training."""
    policy: TDMPCConfig = field(default_factory=TDMPCConfig)


@dataclass(kw_only=True)
class SkillTDMPCRecipe(OverSkills):
    """Learn a task by planning over skills, held near their prior."""

    recipe: Literal["skill-tdmpc"] = "skill-tdmpc"
    """The recipe that these options are for."""
    prioritized: bool = True
    """Replay rows by their last error, so that a rare reward is seen often."""
    policy: TDMPCPriorConfig = field(default_factory=TDMPCPriorConfig)


@dataclass(kw_only=True)
class PPORun(OnPolicyConfig, Shaped):
    """A run of any PPO policy."""

    steps: int = 400_000
    """The budget, in environment steps, random play for discovery included."""
    eval_episodes: int = 40
    """Episodes in each evaluation during training."""
    final_episodes: int = 200
    """Episodes in the evaluation of the final policy."""


@dataclass(kw_only=True)
class PPORecipe(PPORun):
    """Learn a task with plain PPO, from images or numbers."""

    recipe: Literal["ppo"] = "ppo"
    """The recipe that these options are for."""
    policy: PPOConfig = field(default_factory=lambda: PPOConfig(trunk="tile"))


@dataclass(kw_only=True)
class DiscoveryConfig:
    """How objects are found, before PPO starts."""

    steps: int = 5_000
    """Steps of random play to learn from."""
    updates: int = 1_000
    """Updates of the sprite model."""
    tile: int | None = None
    """Pixels on a side of a sprite. Default: the policy's tile, or 8."""
    max_sprites: int = 32
    """Sprites to try. Allow twice as many as you expect."""
    n_categories: int | None = None
    """Group the sprites into this many categories. Default: each is its own."""
    max_shift: int = 0
    """Pixels by which a sprite may be off its cell."""

    def __post_init__(self) -> None:
        check_options(self, positive="steps updates tile max_sprites n_categories", non_negative="max_shift")


@dataclass(kw_only=True)
class WithObjects(PPORun):
    """A PPO run that may detect objects."""

    oracle: bool = False
    """Read the observation's true `labels`, instead of discovering objects. The result says so."""
    discovery: DiscoveryConfig = field(default_factory=DiscoveryConfig)


@dataclass(kw_only=True)
class OCARLRecipe(WithObjects):
    """Find the objects in an image, then learn with a network for each category."""

    recipe: Literal["ocarl"] = "ocarl"
    """The recipe that these options are for."""
    policy: OCARLConfig = field(default_factory=OCARLConfig)


@dataclass(kw_only=True)
class RRLRecipe(WithObjects):
    """Learn with OCARL's relational network, without its categories."""

    recipe: Literal["rrl"] = "rrl"
    """The recipe that these options are for."""
    policy: OCARLConfig = field(
        default_factory=lambda: OCARLConfig(show_categories=False, category_weight=0.0, routing=False)
    )


@dataclass(kw_only=True)
class SMORLRecipe(WithObjects):
    """Learn by attending to objects: those found in an image, or those listed beside a goal."""

    recipe: Literal["smorl"] = "smorl"
    """The recipe that these options are for."""
    policy: SMORLConfig = field(default_factory=SMORLConfig)


@dataclass(kw_only=True)
class ActorCriticRun(OffPolicyConfig, Shaped):
    """A run of SAC or DDPG, with or without sub-tasks."""

    steps: int = 20_000
    """The budget, in environment steps, warm-up included."""
    eval_episodes: int = 10
    """Episodes in each evaluation during training."""


@dataclass(kw_only=True)
class SACRecipe(ActorCriticRun):
    """Learn a task with soft actor-critic."""

    recipe: Literal["sac"] = "sac"
    """The recipe that these options are for."""
    policy: SACConfig = field(default_factory=SACConfig)


@dataclass(kw_only=True)
class DDPGRecipe(ActorCriticRun):
    """Learn a task with DDPG."""

    recipe: Literal["ddpg"] = "ddpg"
    """The recipe that these options are for."""
    policy: DDPGConfig = field(default_factory=DDPGConfig)


@dataclass(kw_only=True)
class HIUSACRecipe(ActorCriticRun):
    """Learn sub-tasks and their composition at once, with SAC."""

    recipe: Literal["hiu-sac"] = "hiu-sac"
    """The recipe that these options are for."""
    policy: HIUSACConfig = field(default_factory=HIUSACConfig)


@dataclass(kw_only=True)
class HIUDDPGRecipe(ActorCriticRun):
    """Learn sub-tasks and their composition at once, with DDPG."""

    recipe: Literal["hiu-ddpg"] = "hiu-ddpg"
    """The recipe that these options are for."""
    policy: HIUDDPGConfig = field(default_factory=HIUDDPGConfig)


@dataclass(kw_only=True)
class MDGPSRecipe(OnlineConfig):
    """Learn from a differentiable cost, by guided policy search."""

    recipe: Literal["mdgps"] = "mdgps"
    """The recipe that these options are for."""
    cost: str | None = None
    """module:function, a torch cost(x, u, t). Built in for Reacher-v5, Pendulum-v1 and Navigation."""
    steps: int = 50_000
    """The budget, in environment steps."""
    n_envs: int = 4
    """Rollouts of each condition in an iteration, each in an environment of its own."""
    batch_size: int = 64
    """States in a step of the network's fit."""
    eval_episodes: int = 20
    """Test conditions, and episodes in each evaluation during training."""
    final_episodes: int = 100
    """Episodes from new starts in the evaluation of the final policy."""
    policy: MDGPSConfig = field(default_factory=MDGPSConfig)

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.n_envs >= 2, "n_envs is the rollouts of each condition, and a fit needs 2 or more")
