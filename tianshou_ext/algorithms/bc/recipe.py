"""The recipe `bc`."""

from dataclasses import asdict, replace

import gymnasium as gym

from tianshou_ext.algorithms.bc.config import (
    BATCH,
    CAMERA_BATCH,
    ENCODER_UPDATES,
    KEYPOINT_CHUNK_SIZE,
    KEYPOINT_DEPTH,
    KEYPOINT_STEPS,
    STEPS,
    BCConfig,
    BCRecipe,
)
from tianshou_ext.algorithms.bc.policy import BCPolicy, resolve_encoder, resolve_options
from tianshou_ext.data.validation import matching_keys
from tianshou_ext.nn.features import describe_object_encoder
from tianshou_ext.nn.frozen import is_frozen
from tianshou_ext.nn.observations import ObservationPreprocessor
from tianshou_ext.runs.setup import Setup
from tianshou_ext.runs.task import Task

HELD_OUT = 0.1


def _inputs(config: BCRecipe, task: Task) -> tuple[BCConfig, bool]:
    """The options with their `obs_keys` and `keypoints`, and whether those hold a camera."""
    keys = config.policy.obs_keys or matching_keys(task.data, task.observation_space)
    has_cameras = bool(ObservationPreprocessor(task.observation_space, keys).images)
    return resolve_encoder(replace(config.policy, obs_keys=keys), has_cameras, task.networks), has_cameras


def _reads_objects(task: Task) -> bool:
    """With the default network. Objects are coordinates as keypoints are, and suit the same defaults."""
    return "network" not in task.networks and bool(describe_object_encoder(task.networks.get("encoder")))


def _sized_for_objects(options: BCConfig, config: BCRecipe, task: Task, space: gym.Space) -> BCConfig:
    """Weights that are saved already keep their sizes."""
    depth, chunk_size = KEYPOINT_DEPTH, KEYPOINT_CHUNK_SIZE if isinstance(space, gym.spaces.Box) else None
    if task.saved_options:
        depth, chunk_size = task.saved_options["policy.depth"], task.saved_options["policy.chunk_size"]
    elif config.init and isinstance(start := task.load("init"), BCPolicy):
        depth, chunk_size = start.config.depth or depth, start.chunk_size
    return replace(options, depth=options.depth or depth, chunk_size=options.chunk_size or chunk_size)


def default_steps(config: BCRecipe, task: Task) -> int:
    if _reads_objects(task):
        return task.saved_options.get("steps", KEYPOINT_STEPS)
    return KEYPOINT_STEPS if _inputs(config, task)[0].keypoints else STEPS


def resolve(config: BCRecipe, task: Task) -> BCRecipe:
    """With an environment, the clone is judged there, and every episode is left to learn from."""
    options, has_cameras = _inputs(config, task)
    if options.validation is None:
        options = replace(options, validation=0.0 if task.env_name else HELD_OUT)
    space, encoder = task.offline_spaces(discrete=True)["action_space"], task.networks.get("encoder")
    trains_encoder = has_cameras and (encoder is None or not is_frozen(encoder))
    if reads_objects := _reads_objects(task):
        options = _sized_for_objects(options, config, task, space)
    if (options.keypoints or (reads_objects and trains_encoder)) and not options.encoder_updates:
        share = max((config.steps or 0) * ENCODER_UPDATES // KEYPOINT_STEPS, 1)
        options = replace(options, encoder_updates=task.saved_options.get("policy.encoder_updates", share))
    return replace(
        config,
        batch_size=config.batch_size or (CAMERA_BATCH if trains_encoder else BATCH),
        policy=resolve_options(options, space, options.obs_keys),
    )


def build(config: BCRecipe, task: Task) -> Setup:
    policy = BCPolicy(
        **task.offline_spaces(discrete=True), device=config.device, **asdict(config.policy), **task.networks
    )
    return Setup(policy, policy.process_buffer(task.data))
