"""Any encoder inside Tianshou's stock actors and critics, or Stable-Baselines3's policies."""

from collections.abc import Callable
from typing import Any

import gymnasium as gym
import torch
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from torch import Tensor, nn

from tianshou_ext.nn.features import features_unless_whole
from tianshou_ext.nn.frozen import HoldsFrozen, frozen_parts
from tianshou_ext.nn.observations import ObservationPreprocessor, one_or_dict


class EncoderNet(HoldsFrozen):
    """`encoder` as the `preprocess_net` of a stock Tianshou actor or critic. A map is flattened.

    The encoder is given a float tensor, or a dict of them, with images as [B, C, H, W] from 0 to 255. One
    that takes no dict is given each camera, and the other numbers are appended as they are.
    """

    def __init__(self, observation_space: gym.Space, encoder: nn.Module) -> None:
        super().__init__()
        self.observations, self.encoder = ObservationPreprocessor(observation_space), encoder
        self.to(next((parameter.device for parameter in encoder.parameters()), "cpu"))
        self.frozen_parts = frozen_parts(encoder)
        self.features = features_unless_whole(self.observations, encoder)
        with torch.no_grad():
            self.output_dim = self.eval()(self.observations.blank())[0].shape[1]
        self.train()

    def get_output_dim(self) -> int:
        return self.output_dim

    def forward(self, obs: Any, state: Any = None, info: Any = None) -> tuple[Tensor, Any]:
        if self.features is not None:
            return self.features.encode(self.observations.flatten(obs)), state
        return self.encoder(one_or_dict(self.observations.tensors(obs))).flatten(1), state


class EncoderExtractor(BaseFeaturesExtractor):
    """A Stable-Baselines3 features extractor. `new_encoder` is called once for each network that needs one.

    Leave the policy's `normalize_images` on: this undoes it, as the encoders scale pixels themselves.
    """

    def __init__(self, observation_space: gym.Space, new_encoder: Callable[[], nn.Module]) -> None:
        network = EncoderNet(observation_space, new_encoder())
        super().__init__(observation_space, network.output_dim)
        self.network = network
        self.scaled = {path for path, part in network.observations.spaces.items() if is_image_space(part)}

    def forward(self, obs: Tensor | dict[str, Tensor]) -> Tensor:
        parts = self.network.observations.select(obs)
        return self.network({path: 255 * x if path in self.scaled else x for path, x in parts.items()})[0]
