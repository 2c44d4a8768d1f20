"""`train` and `evaluate`: the one way in, for Python, the command line, the demo and sweeps."""

import os
import threading
from collections.abc import Callable
from contextlib import closing
from dataclasses import asdict, fields, replace
from functools import partial
from inspect import signature
from pathlib import Path
from typing import Any

import gymnasium as gym
import torch

from tianshou_ext import registry
from tianshou_ext.algorithms.common.discovery import discover_objects
from tianshou_ext.config.inputs import input_runs
from tianshou_ext.config.merging import merge, refuse_idle_options
from tianshou_ext.config.needs import Context, options_checked
from tianshou_ext.config.paths import defaults_of
from tianshou_ext.core.summary import describe_action_errors, summary_of
from tianshou_ext.data.episodes.episode import Episodes
from tianshou_ext.data.formats.paths import Paths
from tianshou_ext.data.load import load_episodes
from tianshou_ext.errors import require
from tianshou_ext.nn.devices import allocation_errors, set_threads
from tianshou_ext.nn.features import build_encoder, pretrained_encoder
from tianshou_ext.nn.seeding import seeded
from tianshou_ext.runs import loop
from tianshou_ext.runs.agent import Agent
from tianshou_ext.runs.config import DataConfig
from tianshou_ext.runs.folder import RunFolder, checkpoint_of
from tianshou_ext.runs.load import custom_networks, load_to_act, saved_encoder, saved_sizes, start_from
from tianshou_ext.runs.play import play
from tianshou_ext.runs.record import describe, label
from tianshou_ext.runs.recordings import score_on_recordings
from tianshou_ext.runs.report.page import Report
from tianshou_ext.runs.request import request
from tianshou_ext.runs.result import Result
from tianshou_ext.runs.task import Task

OBJECTS = "objects"  # as an encoder

_one_at_a_time = threading.RLock()  # runs seed the process's generators, so threads must take turns


def train(
    recipe: str,
    *,
    out: str | os.PathLike[str],
    env: str | Callable[..., gym.Env] | None = None,
    data: Paths | Episodes | None = None,
    preset: str | None = None,
    callback: loop.Callback | None = None,
    **options: Any,
) -> Result:
    """Train `recipe` into the run folder `out`, or go on with the run there, and return its result.

        result = tianshou_ext.train("sac", env="Pendulum-v1", out="runs/sac", policy={"gamma": 0.98})
        action = result.agent.act(obs)

    Args:
        env: a Gymnasium id, "module:factory", or a function that makes an environment.
        data: a file, folder or pattern, a list of them, a Minari id, or `Episodes`.
        preset: a named set of defaults, such as "paper".
        callback: is given the `Result` of each evaluation during training. If it returns True, training ends.
        options: those of `tianshou-ext train RECIPE --help`, with a dict for a group such as `policy`, and
            `config` for a YAML file of them. Networks of your own go under the constructor's names.
    """
    require(callback is None or callable(callback), "callback must be a function of one evaluation's result")
    options |= {name: x for name, x in {"env": env, "data": data, "preset": preset}.items() if x is not None}
    # A file cannot hold functions, networks or episodes, so the run's config holds labels in their place.
    objects = {name: x for name, x in options.items() if callable(x) or isinstance(x, Episodes)}
    labels = {name: label(x) for name, x in objects.items()}
    folder = RunFolder(out)
    requested, recorded, _ = request(recipe, options, folder, labels)
    has_begun, sizes = folder.record.exists(), dict[str, Any]()
    family = registry.family_of(recipe).part("recipe")
    if requested.init and not has_begun:
        sizes = _sizes_of_init(requested) | (
            family.inherited(requested) if hasattr(family, "inherited") else {}
        )
        requested = merge(recipe, options, labels, sizes)
        recorded = asdict(requested) | labels

    def refuse_idle(context: Context) -> None:
        if not has_begun:  # a run that has begun goes on with the options that it has
            refuse_idle_options(requested, options, context, sizes)

    opened = folder.opened(recorded, describe, defaults_of(type(requested)))
    with _one_at_a_time, opened as finished, allocation_errors():
        if not finished:
            loop.check_machine(requested)
            finds_objects = requested.encoder == OBJECTS and "encoder" not in objects
            if requested.encoder and "encoder" not in objects and not finds_objects:
                objects["encoder"] = pretrained_encoder(requested.encoder)
            with closing(Task(requested, objects, folder)) as task:
                if not (task.robot or "robot" in options or task.resumes):
                    task.require_no_robot()
                refuse_idle(task.option_context())
                if hasattr(family, "check"):
                    family.check(requested, task)
                if finds_objects:
                    task.add_network("encoder", _object_encoder(requested, task))
                _pretrain(requested, objects, task, folder)
                loop.seed_process(requested)
                config = task.complete(requested)
                if hasattr(family, "resolve") and not has_begun:
                    config = family.resolve(config, task)
                if task.start.get("joined_cameras"):
                    task.networks["joined_cameras"] = True
                with options_checked():
                    setup = family.build(config, task)
                refuse_idle(setup.policy.option_context())
                if config.init:
                    start_from(setup.policy, config.init)
                task.deploy(setup.policy)
                folder.finish(loop.run(setup, config, task, folder, callback))

    result = folder.read(folder.result)
    return Result(result, partial(_load_agent, folder.path.resolve(), objects), summary_of(result))


def _sizes_of_init(config: Any) -> dict[str, Any]:
    """The sizes of the networks that a run starts from, as its defaults."""
    require(Path(config.init).expanduser().exists(), f"{config.init}: no such run")
    sizes, options = saved_sizes(config.init), asdict(config).get("policy", {})
    return {f"policy.{name}": value for name, value in sizes.items() if name in options}


def _load_agent(run: Path, objects: dict[str, Any]) -> Agent:
    with _one_at_a_time:  # building its networks draws random numbers
        return Agent.load(run, **{name: objects[name] for name in custom_networks(run) & objects.keys()})


def _object_encoder(config: Any, task: Task) -> Any:
    """SMORL's attention to the objects of the run's data, or of random play if it has none."""
    if task.resumes:
        return saved_encoder(task.folder.checkpoint)
    if config.init and (saved := saved_encoder(checkpoint_of(config.init))):  # its weights know its objects
        return saved
    require(
        not any(input_runs(type(config))[name].recipe for name in task.runs),
        f"--encoder {OBJECTS} has nothing to train, as the run that reads the cameras is given",
    )
    source: dict[str, Any] = {"data": task.data} if getattr(config, "data", None) else {"env": task.env}
    detector = discover_objects(**source, seed=config.train_seed, verbose=config.progress)
    with seeded(config.train_seed, torch.device("cpu")):
        return build_encoder("SMORLEncoder", detector)


def _pretrain(config: Any, objects: dict[str, Any], task: Task, folder: RunFolder) -> None:
    """Train, on the run's data and inside its folder, each input run that it needs and was not given."""
    family = registry.family_of(config.recipe).part("recipe")
    kept = getattr(family, "OWN_NETWORKS", ())
    for option, recipe in task.missing_runs().items():
        task.runs[option] = str(folder.path / option)
        if folder.record.exists():  # which is written only after them
            continue
        shared = ["env", "env_kwargs", "seed", "device", "threads", "progress", "logger"]
        shared += ["backend"] if config.backend == "torch" else []
        shared += [field.name for field in fields(DataConfig)]
        options = {name: objects.get(name, getattr(config, name)) for name in shared}
        options |= task.deployment().to_data()
        if hasattr(family, "pretraining"):
            options |= family.pretraining(config, task)
        kind = registry.policy_class(str(input_runs(type(config))[option].policy))
        taken = signature(kind).parameters.keys() - set(kept)
        options |= {name: x for name, x in task.networks.items() if name in taken}
        if config.preset in registry.presets(recipe):
            options["preset"] = config.preset
        train(recipe, out=task.runs[option], **options | config.pretrain)


def evaluate(
    run: str | os.PathLike[str],
    *,
    env: str | Callable[..., gym.Env] | None = None,
    env_kwargs: dict[str, Any] | None = None,
    episodes: int | None = None,
    seed: int = 0,
    task: str | int | None = None,
    deterministic: bool | None = None,
    video: str | os.PathLike[str] | None = None,
    data: Paths | Episodes | None = None,
    robot: bool | None = None,
    report: str | os.PathLike[str] | None = None,
    **networks: Any,
) -> Result:
    """Play `episodes` (default: 50) with a run folder's or checkpoint's policy, from `seed` + 0, 1, 2…

    Args:
        env: as for `train`. Default: the run's.
        env_kwargs: arguments for the environment, added to the run's.
        task: the name or number of the one to play, of a policy for several. Default: all, in turn.
        deterministic: whether to act without noise. Default: as the run's own evaluation.
        video: an .mp4 or .gif file, for a film of one more episode.
        data: recordings to score the policy on, in place of playing. The result is its `action_error`,
            beside that of two simple guesses. It then acts without noise by default.
        robot: make the environment only once, and let a person take over. Default: as the run.
        report: a folder for a page on why the policy fails. The episodes are then played one at a time, and
            `data`, by default the run's, are the recordings that they are compared with.
        networks: your own, as for `load`.
    """
    require(seed >= 0, f"seed must be 0 or more, not {seed}")
    require(isinstance(env_kwargs or {}, dict), f"env_kwargs must be a JSON object, not {env_kwargs}")
    set_threads(1)
    policy = load_to_act(run, **networks)
    require(policy.acts, f"{run} holds a {type(policy).__name__}, which has no actor to evaluate")
    require(
        data is None or report is not None or not (env or env_kwargs or episodes or video or robot),
        "--data plays no episode: drop --env, --env-kwargs, --episodes, --robot and --video, or add --report",
    )
    space = policy.frame_preprocessor.spaces
    recordings = None if data is None else load_episodes(data, observation_space=lambda: space)
    if recordings and report is None:
        require(task is None, "--task is for playing: choose among the tasks of --data with --tasks")
        errors = score_on_recordings(policy, recordings, deterministic is not False, seed)
        return Result(errors, lambda: Agent(policy), [describe_action_errors(errors)])
    if deterministic is not None:
        policy.config = replace(policy.config, deterministic_eval=deterministic)
    acting = {"env": env, "env_kwargs": env_kwargs or None, "deterministic": deterministic, "robot": robot}
    page = (
        None
        if report is None
        else Report(report, policy, run, acting | {"task": task} | networks, recordings)
    )
    with _one_at_a_time:
        result = play(
            policy,
            run,
            env,
            env_kwargs,
            episodes=episodes,
            seed=seed,
            task=task,
            robot=robot,
            video=video,
            report=page,
        )
    findings = [*result["report"]["findings"], f"Report: {page.path}"] if page else []
    return Result(result, lambda: Agent(policy), policy.summary(result) + findings)
