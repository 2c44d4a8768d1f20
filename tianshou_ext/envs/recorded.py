"""The environment that a data set was recorded in, as the default for a run."""

import warnings
from contextlib import closing

from tianshou_ext.data.episodes.episode import Episodes, RecordedEnv
from tianshou_ext.data.summary import misfits
from tianshou_ext.envs.make import make_env
from tianshou_ext.errors import InputError


def usable_env(episodes: Episodes) -> RecordedEnv | None:
    """`episodes.env`, unless it cannot be made here or the data does not fit it. A warning then says why."""
    if episodes.env is None:
        return None
    try:
        with closing(make_env(*episodes.env)) as env:
            problems, _ = misfits(episodes, env)
    except InputError as error:
        problems = [str(error)]
    if problems:
        warnings.warn(
            f"the data's own environment, {episodes.env.id}, is not used: {problems[0]}", stacklevel=2
        )
    return None if problems else episodes.env
