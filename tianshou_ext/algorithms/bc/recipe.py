"""The recipe `bc`."""

from dataclasses import asdict, replace

from tianshou_ext.algorithms.bc.config import BATCH, CAMERA_BATCH, BCRecipe
from tianshou_ext.algorithms.bc.policy import BCPolicy, resolve_options
from tianshou_ext.data.validation import matching_keys
from tianshou_ext.nn.frozen import is_frozen
from tianshou_ext.nn.observations import ObservationPreprocessor
from tianshou_ext.runs.setup import Setup
from tianshou_ext.runs.task import Task

HELD_OUT = 0.1


def resolve(config: BCRecipe, task: Task) -> BCRecipe:
    """With an environment, the clone is judged there, and every episode is left to learn from."""
    options, spaces = config.policy, task.offline_spaces(discrete=True)
    keys = options.obs_keys or matching_keys(task.data, spaces["observation_space"])
    if options.validation is None:
        options = replace(options, validation=0.0 if task.env_name else HELD_OUT)
    encoder = task.networks.get("encoder")
    has_cameras = ObservationPreprocessor(spaces["observation_space"], keys).images
    trains_encoder = has_cameras and (encoder is None or not is_frozen(encoder))
    return replace(
        config,
        batch_size=config.batch_size or (CAMERA_BATCH if trains_encoder else BATCH),
        policy=resolve_options(options, spaces["action_space"], keys),
    )


def build(config: BCRecipe, task: Task) -> Setup:
    policy = BCPolicy(
        **task.offline_spaces(discrete=True), device=config.device, **asdict(config.policy), **task.networks
    )
    return Setup(policy, policy.process_buffer(task.data))
