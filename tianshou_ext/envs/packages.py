"""Well-known packages of environments, whose ids Gymnasium knows only once the package is imported."""

import io
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from importlib import import_module
from typing import NamedTuple

import gymnasium as gym

from tianshou_ext.errors import InputError


class Package(NamedTuple):
    ids: str  # a pattern for how its ids begin
    module: str  # importing this registers them
    requirement: str  # for pip


PACKAGES = (
    Package(
        "AdroitHand|AntMaze_|PointMaze_|Fetch|FrankaKitchen|HandManipulate|HandReach",
        "gymnasium_robotics",
        "tianshou-ext[robotics]",
    ),
    Package("dm_control/", "shimmy", "tianshou-ext[control]"),
    Package("Meta-World/", "metaworld", "tianshou-ext[arm]"),
    Package("MiniGrid-|BabyAI-", "minigrid", "minigrid"),
    Package("MiniWorld-", "miniworld", "miniworld"),
    Package("gym_pusht/", "gym_pusht", "gym-pusht"),
    Package("gym_aloha/", "gym_aloha", "gym-aloha"),
    Package("gym_xarm/", "gym_xarm", "gym-xarm"),
    Package("gym_hil/", "gym_hil", "gym-hil"),
    Package("ALE/|[A-Za-z]+NoFrameskip-", "ale_py", "ale-py"),
    Package("Panda(Reach|Push|Slide|PickAndPlace|Stack|Flip)", "panda_gym", "panda-gym"),
    Package("(highway|merge|roundabout|parking|intersection|racetrack)-", "highway_env", "highway-env"),
    Package(
        "(Assembling|Draw|Lift|Open|Peg|Pick|Place|Plug|Poke|Pull|Push|Roll|Rotate|Stack|Turn|TwoRobot)[A-Z]|MS-",
        "mani_skill.envs",
        "mani-skill",
    ),
)


def register_id(env_id: str) -> None:
    """Import the package that `env_id` belongs to, if it is one of `PACKAGES`."""
    package = next((package for package in PACKAGES if re.match(package.ids, env_id)), None)
    if package is None:
        return
    try:
        with _silenced():
            if env_id not in gym.registry:
                import_module(package.module)
            if env_id in gym.registry and isinstance(entry_point := gym.spec(env_id).entry_point, str):
                import_module(entry_point.partition(":")[0])
    except ModuleNotFoundError as error:
        raise InputError(f"{error.name} is not installed: pip install '{package.requirement}'") from None


@contextmanager
def _silenced() -> Iterator[None]:
    """Some packages print a greeting on import, or notices about their other tasks."""
    unread = io.StringIO()
    with redirect_stdout(unread), redirect_stderr(unread), warnings.catch_warnings(action="ignore"):
        yield
