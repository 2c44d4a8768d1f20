"""The options of `BCPolicy` and of the recipe `bc`. Nothing here imports torch."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import ClassVar, Literal

from tianshou_ext.config.checks import Names, check_options
from tianshou_ext.config.needs import Context, Need
from tianshou_ext.errors import require
from tianshou_ext.runs.config import OfflineConfig, RobotConfig

LEAST_STEPS, STEPS, BATCH = 2_000, 5_000, 256
DEFAULT_KEYPOINTS = 16
TWO_STAGE_STEPS, ENCODER_UPDATES, ENCODER_BATCH = 12_000, 3_000, 64


@dataclass(frozen=True, kw_only=True)
class BCConfig:
    """The clone. What is left open follows from the data."""

    main_options: ClassVar[Names] = ("head", "chunk_size", "obs_keys", "validation", "width")

    head: Literal["flow", "regression"] | None = None
    """Sample chunks from a flow, or predict their mean. Default: a flow, unless the data leaves no choice."""
    temperature: float | None = None
    """Factor on the noise that a sample starts from. Default: 0.5 to 1, by how much people's ways differ."""
    chunk_size: int | None = None
    """Actions played before the clone looks again. Default: up to 4, or 2 for a regression."""
    history: bool | None = None
    """Also read how the numbers changed in the last step. Default: only if the observation lacks that."""
    obs_keys: list[str] | None = None
    """The parts of a dict observation to use, in order. Default: all, or in a run those that the data has."""
    normalize_obs: bool = True
    """Standardise observations by the data's mean and standard deviation."""
    position_targets: list[int] | None = None
    """For each action, the index of the position that it commands, or -1. [] means none. Default: found."""
    keep_failures: bool = False
    """Also clone the episodes that missed a sparse reward which others earned. One that was recorded as a
    failure is left out all the same."""
    input_noise: float = 1.0
    """Factor on the noise that is added to observations in training, whose size follows from the data."""
    keypoints: int | None = None
    """Points in each camera, or 0 for plain convolutions. Default: 16, or 0 with a network of your own."""
    reconstruction: float = 0.1
    """Weight of the keypoints' own loss, mainly for redrawing each camera's image from them."""
    encoder_updates: int | None = None
    """Updates after which the encoders stay fixed. Default for keypoints: 3,000, or a quarter of a run."""
    image_shift: int | None = None
    """Pixels by which training shifts images at random. Default: a 48th of their shorter side."""
    bounds_from_data: bool = False
    """Keep actions within the data's extremes, so that any wider bounds fit. Always so for unbounded ones."""
    validation: float | None = None
    """Share of the episodes held out. Default: 0.1 in a run without an environment, and otherwise none."""
    width: int = 256
    """Width of the hidden layers."""
    depth: int = 2
    """Hidden layers of the regression, and residual blocks of the flow."""
    lr: float = 2.5e-3
    """Learning rate."""
    deterministic_eval: bool | None = None
    """Act without noise. Default: a regression does, and a flow samples."""

    def __post_init__(self) -> None:
        check_options(
            self,
            positive=["temperature", "chunk_size", "encoder_updates", "width", "depth", "lr"],
            non_negative=["input_noise", "keypoints", "reconstruction", "image_shift"],
            fraction=["validation"],
        )
        require(
            self.head in ("flow", "regression", None), f"head must be flow or regression, not {self.head!r}"
        )
        require(self.validation != 1, "validation must leave some episodes to train on")

    def needs(self, context: Context) -> Iterator[Need]:
        default_network = "network" not in context.networks
        yield Need(["width", "depth"], "the default network", default_network)
        yield Need(["head"], "the default network", default_network or self.head != "flow")
        yield Need(["history"], "the default network", default_network or not self.history)
        yield Need(["history"], "numbers in the observation", context.numbers or not self.history)
        default_encoder = context.images and "encoder" not in context.networks
        yield Need(["keypoints"], "a camera and the default encoder", default_encoder)
        keypoints = default_encoder and self.keypoints != 0
        yield Need(["reconstruction"], "keypoints", keypoints)
        yield Need(["input_noise"], "numbers in the observation", context.numbers or not self.input_noise)
        trained = context.images and not context.frozen_encoder
        yield Need(["image_shift"], "a camera whose encoder is trained", trained or not self.image_shift)
        yield Need(["encoder_updates"], "a camera whose encoder is trained", trained)


@dataclass(frozen=True, kw_only=True)
class BCRecipe(OfflineConfig, RobotConfig):
    """Clone demonstrations of a task. It needs no environment and no rewards."""

    main_options: ClassVar[Names] = ("data", "env", "steps", "seed", "data_keys")

    recipe: Literal["bc"] = "bc"
    steps: int | None = None  # type: ignore[assignment]
    """In updates. Default: one a recorded step, from 2,000 to 5,000; 12,000 from keypoints or objects.
    Several tasks get that each."""
    batch_size: int = BATCH
    """Samples in an update. While a camera's encoder is trained, it is 64 at most."""
    policy: BCConfig = field(default_factory=BCConfig)
