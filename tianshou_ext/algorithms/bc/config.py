"""The options of `BCPolicy` and of the recipe `bc`. Nothing here imports torch."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import ClassVar, Literal

from tianshou_ext.errors import Names, check_options, require
from tianshou_ext.needs import Context, Need
from tianshou_ext.runs.config import OfflineConfig, Preset, RobotConfig

DEFAULT_CHUNK_SIZE, DEFAULT_DEPTH, STEPS = 2, 2, 4_000
BATCH, CAMERA_BATCH = 256, 64
DEFAULT_KEYPOINTS, ENCODER_UPDATES = 16, 3_000
KEYPOINT_CHUNK_SIZE, KEYPOINT_DEPTH, KEYPOINT_STEPS = 4, 4, 12_000


@dataclass(frozen=True, kw_only=True)
class BCConfig:
    """The clone."""

    main_options: ClassVar[Names] = ("chunk_size", "obs_keys", "input_noise", "validation", "width")
    former_defaults: ClassVar[Preset] = {"depth": DEFAULT_DEPTH}

    chunk_size: int | None = None
    """Actions predicted at once, played in turn. Default: 2; 4 from keypoints or objects; 1 if discrete."""
    obs_keys: list[str] | None = None
    """The parts of a dict observation to use, in order. Default: all, or in a run those that the data has."""
    normalize_obs: bool = True
    """Standardise observations by the data's mean and standard deviation."""
    position_targets: list[int] | None = None
    """For each action, the index of the position that it commands, or -1. [] means none. Default: found."""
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
    depth: int | None = None
    """Hidden layers. Default: 2, or 4 from keypoints or objects."""
    lr: float = 1.5e-3
    """Learning rate."""
    deterministic_eval: bool = True
    """Act with the prediction itself instead of a sample around it."""

    def __post_init__(self) -> None:
        check_options(
            self,
            positive=["chunk_size", "encoder_updates", "width", "depth", "lr"],
            non_negative=["input_noise", "keypoints", "reconstruction", "image_shift"],
            fraction=["validation"],
        )
        require(self.validation != 1, "validation must leave some episodes to train on")

    def needs(self, context: Context) -> Iterator[Need]:
        yield Need(["width", "depth"], "the default network", "network" not in context.networks)
        default_encoder = context.images and "encoder" not in context.networks
        yield Need(["keypoints"], "a camera and the default encoder", default_encoder)
        keypoints = default_encoder and self.keypoints != 0
        yield Need(["reconstruction"], "keypoints", keypoints)
        noisy = context.numbers or keypoints
        yield Need(["input_noise"], "numbers in the observation, or keypoints", noisy or not self.input_noise)
        trained = context.images and not context.frozen_encoder
        yield Need(["image_shift"], "a camera whose encoder is trained", trained or not self.image_shift)
        yield Need(["encoder_updates"], "a camera whose encoder is trained", trained)


@dataclass(frozen=True, kw_only=True)
class BCRecipe(OfflineConfig, RobotConfig):
    """Clone demonstrations of a task. It needs no environment and no rewards."""

    main_options: ClassVar[Names] = ("data", "env", "steps", "seed", "data_keys")

    recipe: Literal["bc"] = "bc"
    steps: int | None = None  # type: ignore[assignment]
    """The budget, in updates. Default: 4,000, or 12,000 from keypoints or objects."""
    batch_size: int | None = None  # type: ignore[assignment]
    """Samples in an update. Default: 256, or 64 where a camera's encoder is trained."""
    policy: BCConfig = field(default_factory=BCConfig)
