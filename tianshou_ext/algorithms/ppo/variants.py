"""OCARL and SMORL: the same PPO, with networks that see objects."""

import math

import gymnasium as gym
import numpy as np
from tianshou.data import Batch, ReplayBuffer
from torch import Tensor, nn

from tianshou_ext.algorithms.ppo.config import DEFAULT_QUERIES, OCARLConfig, SMORLConfig
from tianshou_ext.algorithms.ppo.familiar import FamiliarScenes
from tianshou_ext.algorithms.ppo.networks import ObjectsOnly, build_trunk, initialized, output_mlp
from tianshou_ext.algorithms.ppo.policy import ObjectCentricPPOPolicy
from tianshou_ext.errors import require
from tianshou_ext.nn.features import build_encoder
from tianshou_ext.nn.observations import image_keys, leaves

NO_DETECTOR = "needs a detector, such as tianshou_ext.discover_objects(env)"


class OCARLPolicy(ObjectCentricPPOPolicy):
    """PPO that learns to tell categories of object apart, and reasons about each with a network of its own.

    From Yi et al., "Object-Category Aware Reinforcement Learning", NeurIPS 2022. With `show_categories`,
    `category_weight` and `routing` all off it is the paper's RRL, and takes no detector. The arguments are
    those of `ObjectCentricPPOPolicy`, with the options of `OCARLConfig`.
    """

    config: OCARLConfig
    config_class = OCARLConfig
    feature_axes = 3
    familiar: FamiliarScenes  # only beside a tile trunk, which can erase objects

    def _default_keys(self, detector: nn.Module | None) -> list[str] | None:
        return image_keys(self.observation_space)

    def _default_encoder(self) -> nn.Module:
        c, reader = self.config, self.observations
        require(
            len(reader.images) == 1 and set(reader.vectors) <= {self.perception.labels_key},
            f"OCARL reads one image (uint8, 0 to 255) and nothing else, not {self.observation_space}",
        )
        require(self.detector or not c.needs_objects, f"OCARL {NO_DETECTOR}")
        require(c.needs_objects or not self.detector, "with all three switches off, the detector is not used")
        trunk = build_trunk(reader.image_shape, c)
        if c.trunk == "tile" and self.detector:
            self.familiar = FamiliarScenes(self._n_categories)
        return build_encoder(
            "CategoryAwareEncoder", trunk, self._n_categories, c.category_weight, c.one_hot_positions
        )

    def _default_head(self, n_features: int) -> nn.Module:
        c = self.config
        relational = build_encoder(
            "RelationalHead", n_features, self._n_categories, c.width, c.heads, c.show_categories, c.routing
        )
        return nn.Sequential(initialized(relational), output_mlp(c.width, [], 1 + self.distribution.size))

    @property
    def _n_categories(self) -> int:
        return self.detector.n_categories if self.detector else 0

    def process_fn(self, batch: Batch, buffer: ReplayBuffer, indices: np.ndarray) -> Batch:
        batch = super().process_fn(batch, buffer, indices)
        if hasattr(self, "familiar"):
            self.familiar.count(self.encoder.category_map(self.perception.objects(batch.policy)))
        return batch

    def _features(self, inputs: tuple) -> Tensor:
        if self.config.familiar_scenes and hasattr(self, "familiar") and not self.is_within_training_step:
            pixels, objects = inputs
            inputs = self.familiar(
                pixels, self.encoder.category_map(objects), self.encoder.trunk, self._value
            )
        return super()._features(inputs)

    def _value(self, pixels: Tensor, categories: Tensor) -> Tensor:
        return self.head(self.encoder(pixels, categories))[:, 0]


class SMORLPolicy(ObjectCentricPPOPolicy):
    """PPO that attends to a set of objects, so that neither their order nor empty slots matter.

    From Zadaianchuk, Seitzer and Martius, "Self-supervised Visual Reinforcement Learning with Object-centric
    Representations", ICLR 2021. With a detector, learned queries attend to what it finds in the image,
    and depend on the part `goal` of the observation if `obs_keys` lists it after the image.
    Without, the observation is a dict as `encoders.GoalAttention` reads it, and the goal is the query. The
    arguments are those of `ObjectCentricPPOPolicy`, with the options of `SMORLConfig`.
    """

    size_options = ("width", "heads", "head_size", "queries")
    config: SMORLConfig
    config_class = SMORLConfig

    def _default_keys(self, detector: nn.Module | None) -> list[str] | None:
        if detector:
            return image_keys(self.observation_space)
        count = leaves(self.observation_space).get("count", gym.spaces.Box(0, 1))
        require(
            isinstance(count, gym.spaces.Box), f"the objects' count must be a Box of one number, not {count}"
        )
        return [key for key in ("objects", "goal", "count") if key in leaves(self.observation_space)]

    def _default_encoder(self) -> nn.Module:
        c, spaces = self.config, self.observations.spaces
        if self.detector:
            require(c.queries != 0, "queries must be positive, as there is no goal to attend with")
            require(
                (c.heads, c.head_size) == (SMORLConfig.heads, SMORLConfig.head_size),
                "heads and head_size are for listed objects, and there is no goal that attends to any",
            )
            require(
                set(self.observations.vectors) <= {self.perception.labels_key, "goal"},
                "SMORL reads objects alone, and a goal under the key `goal`",
            )
            goal_size = math.prod(spaces["goal"].shape) if "goal" in self.observations.vectors else 0
            attention = build_encoder(
                "QueryAttention",
                self.detector.code_size,
                c.queries or DEFAULT_QUERIES,
                32,
                c.masked,
                goal_size,
            )
            return ObjectsOnly(attention)
        require(names_a_goal(self.observation_space), f"SMORL {NO_DETECTOR}, or a dict of objects and a goal")
        wanted = self._default_keys(None) or []
        require(
            set(spaces) == set(wanted),
            f"SMORL reads exactly {wanted}: put anything else in the objects' rows",
        )
        require(c.masked, "the goal's attention is always masked")
        objects, goal = spaces["objects"].shape, spaces["goal"].shape
        require(
            len(objects) == 2 and len(goal) == 1 and goal[0] <= objects[1],
            f"objects should be [N, E] and the goal [E or fewer], not {objects} and {goal}",
        )
        return build_encoder("GoalAttention", objects[1], c.heads, c.head_size, c.queries or 0)

    def _default_head(self, n_features: int) -> nn.Module:
        return output_mlp(n_features, [self.config.width], 1 + self.distribution.size)


def names_a_goal(space: gym.Space) -> bool:
    return {"objects", "goal"} <= leaves(space).keys()
