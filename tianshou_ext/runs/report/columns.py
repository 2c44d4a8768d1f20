"""The numbers that a policy reads, as the columns of one table under the user's names."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from tianshou_ext.core.policy import Learner
from tianshou_ext.data.episodes.episode import ColumnNames
from tianshou_ext.data.episodes.schema import part_key
from tianshou_ext.nn.observations import TASK


def number_paths(policy: Learner) -> list[str]:
    """The task is no column, as each task is diagnosed alone."""
    return [path for path in policy.frame_preprocessor.vectors if path != TASK]


def numbers_of(policy: Learner, parts: Mapping[str, Any]) -> np.ndarray:
    """[T, C], from an episode's observations by path. A lone part is not copied."""
    steps = len(next(iter(parts.values())))
    tables = [np.reshape(parts[path], (steps, -1)) for path in number_paths(policy)]
    return tables[0] if len(tables) == 1 else np.hstack([np.empty((steps, 0), np.float32), *tables])


def column_names(policy: Learner, recorded: ColumnNames) -> list[str]:
    """Such as "elbow", or without a name "obs[3]". Those of several parts are such as "arm[elbow]"."""
    reader, schema, names = policy.frame_preprocessor, policy.deployment.schema, []
    known = recorded | {
        key: part.names for key, part in (schema.parts if schema else {}).items() if part.names
    }
    for path in (paths := number_paths(policy)):
        own, size = known.get(part_key(path)), math.prod(reader.spaces[path].shape)
        if own and len(paths) == 1:
            return list(own)
        names += [path] if path and size == 1 else [f"{path or 'obs'}[{one}]" for one in own or range(size)]
    return names
