"""The options of the PPO policies. They are the constructors' keywords and the recipes' `--policy.*`."""

from dataclasses import dataclass
from typing import Literal

from tianshou_ext.errors import check_options, require


@dataclass(kw_only=True)
class PPOLearnerConfig:
    """What the PPO policies share."""

    obs_keys: list[str] | None = None
    """The parts of a dict observation to use. Default: all that the networks can read."""
    gamma: float | None = None
    """Discount. Default: from the episode limit in a recipe, else 0.95."""
    gae_lambda: float = 0.8
    """How far advantages look ahead before they trust the value."""
    eps_clip: float = 0.2
    """The ratio of new to old probability gains nothing beyond 1 ± eps_clip."""
    dual_clip: float | None = None
    """If set, a bad action's ratio costs nothing more beyond this. It must exceed 1."""
    value_clip: bool = False
    """A value gains nothing from moving further than eps_clip in one update."""
    advantage_normalization: bool = True
    """Standardise the advantages of each minibatch."""
    return_scaling: bool = True
    """The critic works in units of the returns' running deviation."""
    recompute_advantage: bool = False
    """Estimate the advantages again, from fresh values, before every pass but the first."""
    vf_coef: float = 0.5
    """Weight of the value's squared error."""
    ent_coef: float = 0.01
    """Weight of the entropy bonus."""
    lr: float = 1.5e-3
    """Learning rate."""
    max_grad_norm: float | None = 0.5
    """The gradient is clipped to this norm."""
    miss_rate: float = 0.0
    """Drop each detected object with this probability, to test robustness. It holds in evaluation too."""
    deterministic_eval: bool = False
    """Outside training, take the likeliest action instead of a draw."""

    def __post_init__(self) -> None:
        check_options(
            self,
            positive="eps_clip lr max_grad_norm",
            non_negative="vf_coef ent_coef",
            fraction="gamma gae_lambda miss_rate",
        )
        require(
            self.dual_clip is None or self.dual_clip > 1, f"dual_clip must exceed 1, not {self.dual_clip}"
        )


@dataclass(kw_only=True)
class PPOConfig(PPOLearnerConfig):
    """PPO on flat features."""

    trunk: Literal["impala", "tile"] = "impala"
    """What reads images. The tile trunk is far cheaper, for scenes drawn on a grid."""
    tile: int = 8
    """Pixels on a side of the tile trunk's cells."""
    width: int = 256
    """Width of the hidden layers after the trunk."""

    def __post_init__(self) -> None:
        super().__post_init__()
        check_options(self, positive="tile width")


@dataclass(kw_only=True)
class OCARLConfig(PPOConfig):
    """PPO with a network for each category of object."""

    trunk: Literal["impala", "tile"] = "tile"
    """What reads images. IMPALA is the paper's, and over ten times the work."""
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

    def __post_init__(self) -> None:
        super().__post_init__()
        check_options(self, positive="heads", non_negative="category_weight")
        require(self.width % self.heads == 0, f"width {self.width} is not a multiple of heads, {self.heads}")

    @property
    def needs_objects(self) -> bool:
        return bool(self.show_categories or self.category_weight or self.routing)


@dataclass(kw_only=True)
class SMORLConfig(PPOLearnerConfig):
    """PPO with attention over a set of objects."""

    queries: int | None = None
    """Learned queries. Default: 4 over detected objects, and none beside a goal."""
    masked: bool = True
    """Leave empty slots out of the softmax, so that padding has no effect. Always so with a goal."""
    heads: int = 3
    """Heads of the goal's attention."""
    head_size: int = 16
    """Numbers in each of them."""
    width: int = 64
    """Width of the hidden layer after the attention."""

    def __post_init__(self) -> None:
        super().__post_init__()
        check_options(self, positive="heads head_size width", non_negative="queries")
