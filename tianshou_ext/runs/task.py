"""A run's environment, data and input runs, each opened once."""

import re
import warnings
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import asdict, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, TypeVar

import gymnasium as gym

from tianshou_ext import registry
from tianshou_ext.config.inputs import input_runs
from tianshou_ext.config.needs import Context
from tianshou_ext.config.paths import flattened
from tianshou_ext.core.deployment import Deployment
from tianshou_ext.core.policy import Learner
from tianshou_ext.data.episodes.cameras import LEFT_OUT
from tianshou_ext.data.episodes.conditioning import infer_clone_space, require_tasks, without_goal
from tianshou_ext.data.episodes.episode import Episodes
from tianshou_ext.data.episodes.matching import ENVIRONMENT, in_order_of, schema_of_env
from tianshou_ext.data.episodes.schema import Schema
from tianshou_ext.data.episodes.validation import (
    infer_action_space,
    infer_discrete_space,
    infer_observation_space,
)
from tianshou_ext.data.load import load_episodes
from tianshou_ext.envs.info import NamedKeys
from tianshou_ext.envs.make import make_env, step_limit
from tianshou_ext.envs.recorded import usable_env
from tianshou_ext.envs.robot import Robot, one_robot
from tianshou_ext.envs.tasks import for_tasks, needs_task
from tianshou_ext.envs.watch import ROBOT, require_match
from tianshou_ext.errors import InputError, require
from tianshou_ext.nn.observations import leaves
from tianshou_ext.runs.config import DataConfig, OnlineConfig, RobotConfig, RunConfig
from tianshou_ext.runs.evaluation import check_start
from tianshou_ext.runs.folder import RunFolder, environment_for
from tianshou_ext.runs.load import custom_networks, load, saved_blueprint, saved_deployment

Config = TypeVar("Config", bound=RunConfig)


class Task:
    """What a recipe may look at. Every environment of a run comes from its `make_env`.

    Attributes:
        env_name, env_kwargs: the environment given, or else that of an input run, or else the data's own.
        robot: with --robot, the one instance. Then `make_env` is a `Robot` too.
        runs: the paths of the input runs by option, with those that were trained for this run.
        inherited: the `Deployment` of each input run that was given, by option.
        networks: the user's own networks and functions, as keywords for the policy's constructor.
        resumes: whether the run goes on from a checkpoint. Its config is then the stored one.
    """

    robot: Robot | None

    def __init__(self, config: RunConfig, objects: dict[str, Any], folder: RunFolder) -> None:
        """`objects` are the options that only Python can give, for which `config` holds labels."""
        self.config, self.folder, self._objects = config, folder, objects
        self.networks = {name: x for name, x in objects.items() if name not in ("env", "data")}
        self.resumes = folder.checkpoint.exists()
        self._inputs, self._loaded = input_runs(type(config)), dict[str, Any]()
        self.runs: dict[str, str] = {name: path for name in self._inputs if (path := getattr(config, name))}
        for path in self.runs.values():
            require(Path(path).expanduser().exists(), f"{path}: no such run")
        self.inherited = {name: saved_deployment(path) for name, path in self.runs.items()}

        self.env_name: str | None = None  # as the data may be read to find it
        self.env_name, saved_kwargs = self._default_env()
        needs_env = isinstance(config, OnlineConfig) and config.needs_env
        require(self.env_name or not needs_env, "this recipe needs --env")
        self.env_kwargs = config.default_env_kwargs(self.env_name) | saved_kwargs | config.env_kwargs
        self._source = objects.get("env", self.env_name)
        self._make_plain_env = env_factory(
            self._source, self.env_kwargs, self.option("env_keys"), bool(config.env_keys)
        )
        self._to_close, self.robot = ExitStack(), None
        if isinstance(config, RobotConfig) and config.robot:
            self.robot = self._to_close.enter_context(one_robot(self._make_plain_env))
            self._make_plain_env = self.robot

    def _default_env(self) -> tuple[str | None, dict[str, Any]]:
        if getattr(self.config, "offline", False):
            return None, {}
        name, kwargs = self.config.env, dict[str, Any]()
        for option, path in self.runs.items():
            if self._inputs[option].gives_env:
                name, kwargs = environment_for(path, name)
        may_look = getattr(self.config, "data", None) and not getattr(self.config, "robot", False)
        if not name and not self.resumes and may_look:
            return usable_env(self.data) or (None, {})
        return name, kwargs

    def option(self, name: str) -> Any:
        """One of a `Deployment`'s options: as given, or else as in the runs that this one builds on."""
        values = [getattr(one, name, None) for one in (self.config, *self.inherited.values())]
        return next(filter(None, values), values[0])

    def deployment(self) -> Deployment:
        """For this run's policy, without its schema."""
        return Deployment(self.option("max_action_change"), bool(self.robot), self.option("env_keys"))

    def deploy(self, policy: Learner) -> None:
        """Give the run's policy its `Deployment`, and hold the environment to that."""
        schema = self._initial_schema or policy.deployment.schema
        if self.env_name:
            schema = _completed(schema, schema_of_env(self.env, policy.frame_preprocessor.keys))
        schema = schema and replace(schema, tasks=policy.tasks)
        policy.deploy(replace(self.deployment(), schema=schema))
        self._match_env(policy)

    @property
    def _initial_schema(self) -> Schema | None:
        return self.inherited["init"].schema if "init" in self.inherited else None

    def _match_env(self, policy: Learner) -> None:
        if self.env_name:
            require_match(policy.deployment.schema, self.env, ROBOT if self.robot else ENVIRONMENT)
            if not self.robot:  # which is checked at its first reset
                check_start(policy, self.env)

    def require_no_robot(self) -> None:
        """For a run that does not say whether its environment is one. No name or path could tell."""
        for option, deployment in self.inherited.items():
            require(
                not (deployment.robot and self.env_name and isinstance(self.config, RobotConfig)),
                f"{self.runs[option]} ran its environment as a robot, of which this run would make several: "
                "pass --robot, or --robot false if this one is a simulator",
            )

    def complete(self, config: Config) -> Config:
        """`config` with the options that all recipes share filled in. A recipe's `resolve` does the rest."""
        if not config.steps:
            steps = registry.family_of(config.recipe).part("recipe").default_steps(config, self)
            config = replace(config, steps=steps)
        eval_every = config.eval_every or config.default_eval_every()
        if self._chooses_cameras and self.data.cameras:
            config = replace(config, cameras=list(self.data.cameras.values()))  # type: ignore[call-arg]
        if isinstance(config, RobotConfig):
            config = replace(config, max_action_change=self.option("max_action_change"))
        if self.robot and isinstance(config, OnlineConfig):
            config = replace(config, n_envs=1, checkpoint_every=config.checkpoint_every or 1)
        return replace(
            config,
            env=self.env_name,
            env_kwargs=self.env_kwargs,
            eval_every=eval_every,
            checkpoint_every=config.checkpoint_every or eval_every,
        )

    @cached_property
    def start(self) -> dict[str, Any]:
        """The blueprint of the policy whose weights the run takes: its own, or that of `--init`, if any."""
        path = self.folder.checkpoint if self.resumes else self.config.init
        return saved_blueprint(path) if path else {}

    def add_network(self, name: str, network: Any) -> None:
        """As if the user had given it."""
        self.networks[name] = self._objects[name] = network

    def close(self) -> None:
        self._to_close.close()

    # The environment

    @cached_property
    def tasks(self) -> dict[str, int]:
        """Those of the run's policy: as in a run that it builds on, or else as in its data."""
        if not self.config.tells_tasks:
            return {}
        for deployment in self.inherited.values():
            return deployment.schema.tasks if deployment.schema else {}
        return self._recorded.tasks

    @cached_property
    def make_env(self) -> Callable[..., gym.Env]:
        return for_tasks(self._make_plain_env, self._source, self.env_kwargs, self.tasks)

    @cached_property
    def env(self) -> gym.Env:
        """One to look at. Training and evaluation have their own."""
        if self.make_env is self._make_plain_env:
            return self._plain_env
        return self._to_close.enter_context(closing(self.make_env()))

    @cached_property
    def _plain_env(self) -> gym.Env:
        """One to read the data for, before that has told the tasks."""
        config: Any = self.config
        may_name = config.tells_tasks and config.data and not self.robot
        named = (
            first_task(self._source, self.env_kwargs, config, self._objects.get("data")) if may_name else {}
        )
        return self._to_close.enter_context(closing(self._make_plain_env(**named)))

    @property
    def spaces(self) -> dict[str, Any]:
        """As keywords for a policy's constructor."""
        return {"observation_space": self.env.observation_space, "action_space": self.env.action_space}

    @property
    def observation_space(self) -> gym.Space:
        """Without an environment, it is inferred from the data."""
        if self.env_name:
            return self.env.observation_space
        if self.config.tells_tasks:
            return infer_clone_space(self.data, self.tasks)
        return infer_observation_space(self.data)

    def offline_spaces(self, discrete: bool = False) -> dict[str, Any]:
        """`spaces`, or without an environment the data's, whose actions may be taken for `discrete`."""
        if self.env_name:
            return self.spaces
        action_space = (discrete and infer_discrete_space(self.data)) or infer_action_space(self.data)
        return {"observation_space": self.observation_space, "action_space": action_space}

    @property
    def step_limit(self) -> int | None:
        return step_limit(self.env)

    def discount(
        self, steps_per_action: int = 1, lookaheads: float = 2.5, low: float = 0.95, high: float = 0.995
    ) -> float | None:
        """The γ whose horizon, 1 / (1 − γ), fits `lookaheads` times into an episode. None without a limit."""
        if self.step_limit is None:
            return None
        return round(min(max(1 - lookaheads * steps_per_action / self.step_limit, low), high), 4)

    # Data and input runs

    @cached_property
    def data(self) -> Episodes:
        episodes = self._recorded
        if len(self.tasks) > 1:
            require_tasks(episodes, self.tasks)
        if self._initial_schema:
            return without_goal(self._initial_schema, episodes).match(episodes)
        return in_order_of(self.env, episodes) if self.env_name and episodes.column_names else episodes

    @cached_property
    def _recorded(self) -> Episodes:
        """The data, with its columns in their own order."""
        return self.read_data({})

    def read_data(self, keys: dict[str, str]) -> Episodes:
        """Anew, with `keys` beside the run's `data_keys`."""
        config: Any = self.config
        config = replace(config, data_keys=config.data_keys | keys) if keys else config
        if self._chooses_cameras and self.resumes:  # it began with none, or they would be named
            config = replace(config, cameras=False)
        episodes = read_data(config, self._objects.get("data"), self.observed_space)
        for note in episodes.notes if self._chooses_cameras and not self.env_name else ():
            require(
                not note.startswith(LEFT_OUT),
                f"{note}. To train without them, say which cameras to read, as in --cameras false",
            )
        return episodes

    @property
    def _chooses_cameras(self) -> bool:
        """Whether the data is in files, and the options leave open which cameras to read."""
        config = self.config
        in_files = isinstance(config, DataConfig) and bool(config.data) and "data" not in self._objects
        return in_files and getattr(config, "cameras", None) is None

    def observed_space(self) -> Any:
        """What the policy will see of the environment, by path. None without one."""
        if not self.env_name:
            return None
        for option in self.runs:
            if self._inputs[option].gives_env:
                return self.load(option).frame_preprocessor.spaces
        options, parts = flattened(asdict(self.config)), leaves(self._plain_env.observation_space)
        keys = tuple(
            f"{key}/"
            for key in options.get("policy.obs_keys") or options.get("pretrain.policy.obs_keys") or ()
        )
        return {path: part for path, part in parts.items() if not keys or f"{path}/".startswith(keys)}

    def missing_runs(self) -> dict[str, str]:
        """The input runs to be trained first, as recipes by option."""
        return {name: x.recipe for name, x in self._inputs.items() if x.recipe and name not in self.runs}

    def option_context(self) -> Context:
        """What is known before the policy is built. Before long work, that includes the environment."""
        context = Context(env=bool(self.env_name), networks=self.networks)
        if self.env_name and self.missing_runs():
            with closing(self.make_env()) as env:
                parts = leaves(env.observation_space).values()
            return context._replace(images=any(len(part.shape or ()) > 1 for part in parts))
        return context

    def load(self, option: str) -> Any:
        """The policy of an input run, checked against the environment."""
        if option not in self._loaded:
            self._loaded[option] = self._load(option)
        return self._loaded[option]

    def _load(self, option: str) -> Any:
        path, wanted = self.runs[option], self._inputs[option].policy
        networks = {name: self._objects[name] for name in custom_networks(path) if name in self._objects}
        policy = load(path, device=self.config.device, **networks)
        if wanted:
            fits = isinstance(policy, registry.policy_class(wanted))
            require(fits, f"{path} holds a {type(policy).__name__}, not a {wanted}")
            self.networks = {name: x for name, x in self.networks.items() if name not in networks}
        if self.env_name:
            env = self.env
            try:
                require_match(policy.deployment.schema, env)  # first, as it knows the columns' names
                policy.check_env(env)
            except InputError as error:
                raise InputError(
                    f"{path} was made for other spaces than {self.env_name}'s: {error}"
                ) from None
        self._match_env(policy)
        return policy


def _completed(schema: Schema | None, declared: Schema) -> Schema:
    """`schema`, with the names and the rate of an environment where it has none."""
    if schema is None:
        return declared
    names = {key: part.names for key, part in declared.parts.items()}
    parts = {key: replace(part, names=part.names or names.get(key)) for key, part in schema.parts.items()}
    return replace(schema, parts=parts, fps=schema.fps or declared.fps)


def env_factory(
    env: Any, env_kwargs: dict[str, Any], env_keys: dict[str, str] | None = None, strict: bool = False
) -> Callable[..., gym.Env]:
    """A function that makes the environment, and takes further arguments for it. It can go to a worker.

    `env_keys` and `strict` are as for `NamedKeys`.
    """
    return partial(_make_env, env, env_kwargs, env_keys, strict)


def _make_env(
    env: Any, env_kwargs: dict[str, Any], env_keys: dict[str, str] | None, strict: bool, /, **more: Any
) -> gym.Env:
    require(env, "this recipe needs --env")
    made = make_env(env, env_kwargs | more)
    return NamedKeys(made, env_keys, strict) if env_keys else made


def first_task(
    source: Any, env_kwargs: dict[str, Any], config: DataConfig, episodes: Episodes | None = None
) -> dict[str, str]:
    """The argument `task`, for an environment that cannot be made without one. The data's numbers tell it."""
    if not needs_task(source, env_kwargs):
        return {}
    with warnings.catch_warnings(action="ignore"):  # the whole reading gives them
        numbers = config if episodes else replace(config, cameras=False, image_size=None)
        tasks = read_data(numbers, episodes).tasks
    return {"task": next(iter(tasks))} if tasks else {}


def read_data(
    config: DataConfig, episodes: Episodes | None = None, observation_space: Callable[[], Any] | None = None
) -> Episodes:
    """The data that `config` names, unless its `episodes` are at hand."""
    require(
        episodes is None
        or not (config.data_keys or config.episode_length or config.layout or config.autoreset),
        "data_keys, episode_length, layout and autoreset are for reading a file: give them to load_episodes",
    )
    try:
        return load_episodes(
            config.data if episodes is None else episodes,
            keys=config.data_keys,
            tasks=config.tasks,
            episode_length=config.episode_length,
            layout=config.layout,
            autoreset=config.autoreset,
            action_units=config.action_units,
            out_of_bounds=config.out_of_bounds,
            cameras=config.cameras,
            image_size=config.image_size,
            observation_space=observation_space,
            max_gb=config.max_gb,
        )
    except InputError as error:
        message = re.sub(r"\b(layout|autoreset)='([\w-]+)'", r"--\1 \2", str(error))
        if " keys" in message:
            message += """ (here, keys is --data-keys, as in '{"obs": ["a", "b"]}')"""
        raise InputError(message) from None
