"""The options of the PPO policies. They are the constructors' keywords and the recipes' `--policy.*`."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import ClassVar, Literal

from tianshou_ext.algorithms.common.config import ShapingOptions
from tianshou_ext.config.checks import Names, check_options
from tianshou_ext.config.needs import Context, Need
from tianshou_ext.errors import require
from tianshou_ext.runs.config import OnPolicyConfig, Preset

DEFAULT_QUERIES = 4


@dataclass(frozen=True, kw_only=True)
class PPOLearnerConfig:
    """What the PPO policies share."""

    paper_options: ClassVar[Names] = ("return_scaling", "miss_rate")
    default_gamma: ClassVar[float] = 0.95

    obs_keys: list[str] | None = None
    """The parts of a dict observation to use. Default: all that the networks can read."""
    gamma: float | None = None
    """Discount. Default: from the episode limit in a recipe, else 0.95."""
    gae_lambda: float = 0.8
    """The lambda of generalised advantage estimation."""
    eps_clip: float = 0.2
    """The clip range: the ratio of new to old probability is clipped to 1 ± eps_clip."""
    dual_clip: float | None = None
    """If set, the ratio is also clipped to this where the advantage is negative. It must exceed 1."""
    value_clip: bool = False
    """Clip the change in each value to eps_clip, as for the ratio."""
    return_scaling: bool = True
    """The critic predicts returns divided by their running standard deviation."""
    recompute_advantage: bool = False
    """Estimate the advantages again, from fresh values, before every pass but the first."""
    vf_coef: float = 0.5
    """Weight of the value's squared error."""
    ent_coef: float = 0.01
    """Weight of the entropy bonus."""
    lr: float = 1.5e-3
    """Learning rate."""
    miss_rate: float = 0.0
    """Drop each detected object with this probability, to test robustness. It holds in evaluation too."""
    deterministic_eval: bool = False
    """Outside training, take the likeliest action instead of a sample."""

    def __post_init__(self) -> None:
        check_options(
            self,
            positive=["eps_clip", "lr"],
            non_negative=["vf_coef", "ent_coef"],
            fraction=["gamma", "gae_lambda", "miss_rate"],
        )
        require(
            self.dual_clip is None or self.dual_clip > 1, f"dual_clip must exceed 1, not {self.dual_clip}"
        )

    def needs(self, context: Context) -> Iterator[Need]:
        yield Need(["value_clip"], "a vf_coef above 0", self.vf_coef)


@dataclass(frozen=True, kw_only=True)
class PPOConfig(PPOLearnerConfig):
    """PPO on flat features."""

    main_options: ClassVar[Names] = ("lr", "ent_coef", "gamma", "trunk")

    normalize_obs: bool = True
    """Standardise the numbers of an observation by their running mean and standard deviation."""
    trunk: Literal["impala", "tile"] = "tile"
    """The network that encodes each camera. IMPALA is deeper, and over ten times the work."""
    tile: int = 8
    """Pixels on a side of the tile trunk's cells."""
    width: int = 256
    """Width of the hidden layers after the trunk."""

    def __post_init__(self) -> None:
        super().__post_init__()
        check_options(self, positive=["tile", "width"])

    def needs(self, context: Context) -> Iterator[Need]:
        yield Need(["normalize_obs"], "numbers in the observation", context.numbers)
        yield Need(["trunk", "tile"], "images in the observation", context.images)
        yield Need(["trunk"], "the default encoder", "encoder" not in context.networks)
        tiled = self.trunk == "tile" and "encoder" not in context.networks
        yield Need(["tile"], "the tile trunk", tiled or getattr(self, "needs_objects", False))  # or sprites
        yield Need(["width"], "the default encoder or head", {"encoder", "head"} - set(context.networks))


@dataclass(frozen=True, kw_only=True)
class OCARLConfig(PPOConfig):
    """PPO with a network for each category of object."""

    main_options: ClassVar[Names] = ("tile", "lr", "ent_coef")
    paper_options: ClassVar[Names] = ("one_hot_positions",)

    width: int = 32
    """Width of the attention, and half that of the categories' networks."""
    heads: int = 4
    """Attention heads."""
    one_hot_positions: bool = True
    """Give each cell its row and column as one-hot vectors, beside its coordinates."""
    show_categories: bool = True
    """Give each cell its detected category."""
    category_weight: float = 0.01
    """Weight of the loss for predicting that category, which is summed over the cells."""
    routing: bool = True
    """Give each category a network of its own."""
    familiar_scenes: bool = True
    """Outside training, where categories meet that never did in it, act on the best familiar part."""

    def __post_init__(self) -> None:
        super().__post_init__()
        check_options(self, positive=["heads"], non_negative=["category_weight"])
        require(self.width % self.heads == 0, f"width {self.width} is not a multiple of heads, {self.heads}")

    @property
    def needs_objects(self) -> bool:
        return bool(self.show_categories or self.category_weight or self.routing)

    def needs(self, context: Context) -> Iterator[Need]:
        yield Need(["one_hot_positions"], "the default encoder", "encoder" not in context.networks)
        yield Need(["width", "heads"], "the default head", "head" not in context.networks)
        tiled = self.trunk == "tile" and "encoder" not in context.networks
        yield Need(["familiar_scenes"], "categories and the tile trunk", self.needs_objects and tiled)


@dataclass(frozen=True, kw_only=True)
class SMORLConfig(PPOLearnerConfig):
    """PPO with attention over a set of objects."""

    main_options: ClassVar[Names] = ("queries", "lr", "ent_coef")
    paper_options: ClassVar[Names] = ("masked",)

    queries: int | None = None
    """Learned queries. Default: 4 over detected objects, and none beside a goal."""
    masked: bool = True
    """Leave empty slots out of the softmax, so that padding has no effect. Always on with a goal."""
    heads: int = 3
    """Heads of the goal's attention."""
    head_size: int = 16
    """Dimensions of each attention head."""
    width: int = 64
    """Width of the hidden layer after the attention."""

    def __post_init__(self) -> None:
        super().__post_init__()
        check_options(self, positive=["heads", "head_size", "width"], non_negative=["queries"])

    def needs(self, context: Context) -> Iterator[Need]:
        attention = ["queries", "masked", "heads", "head_size"]
        yield Need(attention, "the default encoder", "encoder" not in context.networks)
        yield Need(["width"], "the default head", "head" not in context.networks)


# The recipes


@dataclass(frozen=True, kw_only=True)
class PPORun(OnPolicyConfig, ShapingOptions):
    """A run of any PPO policy."""

    policy: PPOLearnerConfig
    steps: int = 400_000
    """The budget, in environment steps, random play for discovery included."""
    eval_episodes: int = 40
    """Episodes in each evaluation during training."""
    final_episodes: int = 200
    """Episodes in the evaluation of the final policy."""

    def needs(self, context: Context) -> Iterator[Need]:
        yield Need(["policy.recompute_advantage"], "a --repeat above 1", self.repeat > 1)


@dataclass(frozen=True, kw_only=True)
class PPORecipe(PPORun):
    """Learn a task with plain PPO, from images or numbers."""

    main_options: ClassVar[Names] = ("env", "steps", "seed", "preset", "n_envs", "rollout_steps")

    recipe: Literal["ppo"] = "ppo"
    policy: PPOConfig = field(default_factory=PPOConfig)


@dataclass(frozen=True, kw_only=True)
class DiscoveryConfig:
    """How objects are found, before PPO starts."""

    steps: int = 5_000
    """Steps of random play to learn from."""
    method: Literal["auto", "sprites", "lit_sprites", "centres"] = "auto"
    """Sprites on a grid, in one light or several, or centres anywhere. auto takes the one that fits best."""
    updates: int = 1_000
    """Updates of the sprite model. The centre detector makes twice as many."""
    tile: int | None = None
    """Pixels on a side of a sprite. Default: the policy's tile, or 8."""
    max_sprites: int = 32
    """Sprites to try. Allow twice as many as you expect."""
    n_categories: int | None = None
    """Group the sprites into this many categories. Default: each is its own."""
    max_shift: int = 0
    """Pixels by which a sprite may be off its cell."""

    def __post_init__(self) -> None:
        check_options(
            self,
            positive=["steps", "updates", "tile", "max_sprites", "n_categories"],
            non_negative=["max_shift"],
        )

    def needs(self, context: Context) -> Iterator[Need]:
        yield Need(["tile", "max_sprites", "n_categories", "max_shift"], "sprites", self.method != "centres")


@dataclass(frozen=True, kw_only=True)
class ObjectRunConfig(PPORun):
    """A PPO run that may detect objects."""

    oracle: bool = False
    """Read the observation's true `labels`, instead of discovering objects. The result says so."""
    discovery: DiscoveryConfig = field(default_factory=DiscoveryConfig)


@dataclass(frozen=True, kw_only=True)
class OCARLRecipe(ObjectRunConfig):
    """Find the objects in an image, then learn with a network for each category."""

    main_options: ClassVar[Names] = ("env", "steps", "seed", "preset", "oracle", "discovery.steps", "n_envs")

    recipe: Literal["ocarl"] = "ocarl"
    policy: OCARLConfig = field(default_factory=OCARLConfig)


@dataclass(frozen=True, kw_only=True)
class RRLRecipe(ObjectRunConfig):
    """Learn with OCARL's relational network, without its categories."""

    main_options: ClassVar[Names] = (
        "env",
        "steps",
        "seed",
        "preset",
        "n_envs",
        "rollout_steps",
        "batch_size",
    )

    recipe: Literal["rrl"] = "rrl"
    policy: OCARLConfig = field(
        default_factory=lambda: OCARLConfig(show_categories=False, category_weight=0.0, routing=False)
    )


@dataclass(frozen=True, kw_only=True)
class SMORLRecipe(ObjectRunConfig):
    """Learn by attending to objects: those found in an image, or those listed beside a goal."""

    main_options: ClassVar[Names] = ("env", "steps", "seed", "preset", "oracle", "discovery.tile", "n_envs")

    recipe: Literal["smorl"] = "smorl"
    policy: SMORLConfig = field(default_factory=SMORLConfig)


# The original papers' settings, and ours for one benchmark

_PPO: Preset = {
    "steps": 5_120_000,
    "n_envs": 8,
    "rollout_steps": 128,
    "repeat": 4,
    "batch_size": 256,
    "eval_every": 51_200,
    "policy.gamma": 0.99,
    "policy.gae_lambda": 0.95,
    "policy.return_scaling": False,
    "policy.lr": 5e-4,
}
_RELATIONAL = _PPO | {"policy.trunk": "impala", "policy.one_hot_positions": False}

# A large bonus keeps each logit near its action's advantage, as in soft Q-learning. Where behaviours that
# were learned apart then meet, the one with more at stake prevails.
_HUNTER: Preset = {"policy.ent_coef": 0.05}

PRESETS: dict[str, dict[str, Preset]] = {
    "ppo": {"paper": _PPO | {"policy.trunk": "impala"}},
    "ocarl": {"paper": _RELATIONAL, "hunter": _HUNTER},
    "rrl": {"paper": _RELATIONAL},
    "smorl": {"paper": _PPO | {"policy.masked": False}},
}
