"""`tianshou-ext inspect`."""

import json
import warnings
from contextlib import closing, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

import gymnasium as gym

from tianshou_ext.data.contact_sheet import HEIGHT, image_paths, write_contact_sheet
from tianshou_ext.data.episodes.episode import Episodes
from tianshou_ext.data.episodes.validation import matching_keys
from tianshou_ext.data.summary import cloning_refusals, misfits, summarize
from tianshou_ext.envs.checked import CheckedEnv
from tianshou_ext.envs.make import make_env, step_limit
from tianshou_ext.envs.tasks import for_tasks
from tianshou_ext.errors import InputError, require
from tianshou_ext.runs.config import DataConfig
from tianshou_ext.runs.task import env_factory, first_task, read_data

MOST_UNREAD = 30  # names in the text
MARKS = {
    "verdicts": "recorded as a success: {successes:,}; as a failure: {failures:,}",
    "takeovers": "a person took over in {episodes:,} episodes, for {steps:,} steps",
}


def inspect_data(
    config: DataConfig, env_name: str | None, env_kwargs: dict[str, Any], contact_sheet: str | None = None
) -> dict[str, Any]:
    require(
        contact_sheet is None or Path(contact_sheet).suffix.lower() == ".png",
        f"--contact-sheet needs the name of a .png file, not {contact_sheet!r}",
    )
    named = first_task(env_name, env_kwargs, config)
    with closing(make_env(env_name, env_kwargs | named)) if env_name else nullcontext() as env:
        with warnings.catch_warnings(record=True, action="always", category=UserWarning) as caught:
            episodes = read_data(config, observation_space=lambda: env and env.observation_space)
        summary = summarize(episodes)
        summary["warnings"][:0] = [str(warning.message) for warning in caught]
        if env is not None:
            _add_fit(summary, episodes, env, _task_problems(episodes, env_name, env_kwargs))
            summary["env"] = env_name
    if contact_sheet:
        write_contact_sheet(_with_images(episodes, config), Path(contact_sheet))
        summary["contact_sheet"] = contact_sheet
    return summary


def _task_problems(episodes: Episodes, env_name: Any, env_kwargs: dict[str, Any]) -> list[str]:
    """Why the environment cannot play several tasks. Each is reset once."""
    if len(episodes.tasks) < 2:
        return []
    try:
        make = for_tasks(env_factory(env_name, env_kwargs), env_name, env_kwargs, episodes.tasks)
        with closing(CheckedEnv(make())) as env:
            for seed in range(len(episodes.tasks)):
                env.reset(seed=seed)
    except InputError as error:
        return [str(error)]
    return []


def _add_fit(summary: dict[str, Any], episodes: Episodes, env: gym.Env, others: list[str]) -> None:
    (problems, notes), limit = misfits(episodes, env), step_limit(env)
    if not problems and (keys := matching_keys(episodes, env.observation_space, with_goal=True)):
        summary["obs_keys"] = keys
    if limit and summary["steps"]["max"] > limit + 1:
        notes.append(
            f"episodes outlast the limit of {limit} steps: if endings are unmarked, pass --episode-length"
        )
    refusals = cloning_refusals(episodes)
    problems += refusals + others
    summary["warnings"] = [note for note in summary["warnings"] if note not in refusals]
    summary |= {"fits": not problems, "problems": problems}
    summary["warnings"] += notes


def _with_images(episodes: Episodes, config: DataConfig) -> Episodes:
    """If no camera was read, all are, at the size at which they are drawn."""
    if image_paths(episodes):
        return episodes
    require(config.cameras is None, "--contact-sheet has nothing to draw with --cameras false")
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # they have been reported
        try:
            return read_data(replace(config, cameras=True, image_size=HEIGHT))
        except InputError as error:
            raise InputError(f"cannot draw a contact sheet: {error}") from None


def describe_data(summary: dict[str, Any]) -> str:
    steps, units = summary["steps"], {"env": "the environment's", "unit": "[-1, 1]", None: "not stated"}
    lines = [
        "{episodes:,} episodes, {n_transitions:,} transitions; {terminated:,} terminate".format(**summary),
        f"steps in an episode: {steps['min']} to {steps['max']}, mean {steps['mean']:.1f}",
        *[
            f"{name}: {array['dtype']} {tuple(array['shape'])}, from {array['min']:.4g} to {array['max']:.4g}"
            for name, array in summary["arrays"].items()
        ],
        *[f"columns of {role}: {', '.join(names)}" for role, names in summary.get("columns", {}).items()],
        *([f"steps in a second: {summary['fps']:g}"] if "fps" in summary else []),
        *[
            f"task {one['number']}: {name!r}, {one['episodes']:,} episodes"
            for name, one in summary.get("tasks", {}).items()
        ],
        *([f"a goal for each episode: {tuple(summary['goal_shape'])}"] if "goal_shape" in summary else []),
        *([f"not read: {', '.join(summary['unread'][:MOST_UNREAD])}"] if "unread" in summary else []),
        f"action units: {units[summary['action_units']]}" if "act" in summary["arrays"] else "no actions",
        f"mean return: {summary['mean_return']:.6g}" if "mean_return" in summary else "no rewards",
        *[text.format(**summary[name]) for name, text in MARKS.items() if name in summary],
        *[f"warning: {note}" for note in summary["warnings"]],
    ]
    if recorded := summary.get("recorded_in"):
        lines.append(f"recorded in {recorded['id']}, with {json.dumps(recorded['kwargs'])}")
    if "env" in summary:
        lines += [f"does not fit {summary['env']}: {one}" for one in summary["problems"]]
    if summary.get("fits"):
        parts = f", as its observation's {', '.join(summary['obs_keys'])}" if "obs_keys" in summary else ""
        lines.append(f"fits {summary['env']}{parts}")
    if "contact_sheet" in summary:
        lines.append(f"wrote {summary['contact_sheet']}")
    return "\n".join(lines)
