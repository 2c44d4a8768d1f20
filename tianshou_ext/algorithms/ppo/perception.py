"""From a batch of observations to an encoder's arguments, through a frozen detector if there is one."""

from typing import Any

import gymnasium as gym
import numpy as np
import torch
from torch import nn

from tianshou_ext.errors import InputError, require
from tianshou_ext.nn.features import our_encoders
from tianshou_ext.nn.observations import ObservationPreprocessor, one_or_dict
from tianshou_ext.nn.optim import frozen_copy


class Perception(nn.Module):
    """`detect` is the costly half, and gives arrays to store. `inputs` joins them to the observations."""

    def __init__(
        self,
        space: gym.Space,
        keys: list[str] | None,
        detector: Any,
        miss_rate: float,
        joined_cameras: bool = False,
    ) -> None:
        super().__init__()
        require(
            detector is None or isinstance(detector, our_encoders().Detector),
            f"detector must be an encoders.Detector, not {type(detector).__name__}",
        )
        require(detector is not None or not miss_rate, "miss_rate needs a detector")
        self.detector, self.miss_rate = detector and frozen_copy(detector), miss_rate
        self._objects: Any = detector and our_encoders().Objects
        self.labels_key: str | None = detector and detector.reads
        if self.labels_key:
            keys = [*(keys or ObservationPreprocessor(space).spaces), self.labels_key]
        self.observations = ObservationPreprocessor(
            space, keys and [key for key in keys if key], [self.labels_key], joined_cameras
        )
        require(
            detector is None or self.labels_key or len(self.observations.images) == 1,
            f"a detector needs one image (uint8, 0 to 255) in the observation, which is {space}",
        )

    def detect(self, obs: Any) -> dict[str, np.ndarray]:
        """The fields of the detector's `Objects`, or nothing."""
        if self.detector is None:
            return {}
        seen = self.seen_by_detector(obs)
        try:
            objects = self.detector(seen)
            self.detector.check(objects, len(seen))
        except ValueError as error:
            raise InputError(f"the detector failed: {error}") from None
        return {name: field.cpu().numpy() for name, field in self._with_misses(objects).items()}

    def traced_detect(self, obs: Any) -> dict[str, torch.Tensor]:
        """As `detect`, on tensors alone."""
        return self._with_misses(self.detector(self.seen_by_detector(obs))) if self.detector else {}

    def _with_misses(self, objects: Any) -> dict[str, torch.Tensor]:
        if self.miss_rate:
            kept = torch.rand_like(objects.presence) >= self.miss_rate
            objects = objects._replace(presence=objects.presence * kept)
        return objects._asdict()

    def seen_by_detector(self, obs: Any) -> torch.Tensor:
        return self.observations.tensors(obs)[self.labels_key or self.observations.images[0]]

    def inputs(self, obs: Any, detected: Any) -> tuple:
        """A tensor or a dict of them, and then the `Objects` if there is a detector."""
        parts = self.observations.tensors(obs)
        parts.pop(self.labels_key, None)  # type: ignore[arg-type]
        seen = one_or_dict(parts)
        return (seen,) if self.detector is None else (seen, self.objects(detected))

    def objects(self, detected: Any) -> Any:
        """`Objects` again, from what `detect` gave."""
        objects, device = self._objects, self.observations.standardizer.mean.device
        return objects(*(torch.as_tensor(detected[name], device=device) for name in objects._fields))

    def blank_inputs(self) -> tuple:
        """Those of one observation of zeros, from which networks' sizes can be read."""
        obs = self.observations.blank()
        return self.inputs(obs, self.detect(obs))
