"""The report: play, diagnose, film the failures, and write the page."""

import base64
import os
from collections import defaultdict
from collections.abc import Callable, Mapping
from contextlib import closing
from functools import partial
from operator import itemgetter
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from tianshou_ext.core.policy import Learner
from tianshou_ext.data.episodes.episode import ColumnNames, Episodes
from tianshou_ext.envs.robot import Robot
from tianshou_ext.errors import InputError, require
from tianshou_ext.nn.observations import TASK, leaves
from tianshou_ext.runs.report.charts import Axis, points, side_by_side
from tianshou_ext.runs.report.columns import column_names, number_paths, numbers_of
from tianshou_ext.runs.report.diagnosis import Diagnosis
from tianshou_ext.runs.report.sources import recordings_of, replay_command
from tianshou_ext.runs.report.tracing import Trace, Tracer
from tianshou_ext.runs.video import rendering, require_encoder
from tianshou_ext.storage.files import replacing
from tianshou_ext.version import __version__

PAGE = "index.html"
LIVE = """pass --env-kwargs '{"render_mode": "rgb_array"}' to film the episodes as they are played"""


class Report:
    """On `policy`, which was loaded from `run`. `options` are those of `evaluate` that a replay must repeat.

    Without `data`, the recordings are those that the run names.
    """

    def __init__(
        self,
        folder: str | os.PathLike[str],
        policy: Learner,
        run: str | os.PathLike[str],
        options: Mapping[str, Any],
        data: Episodes | None,
    ) -> None:
        self.policy, self.run, self.path = policy, run, Path(folder).expanduser() / PAGE
        self.command = partial(replay_command, run, options)
        self.notes: list[str] = []  # on what is left out, or should be read with care
        self._require_free()
        data = self._own_recordings() if data is None else policy.matched_data(data)
        self.names = column_names(policy, data.column_names if data else ColumnNames())
        self.recorded: dict[int | None, list[np.ndarray]] = defaultdict(list)  # by an outcome's task
        for parts in (leaves(one.obs) for one in data) if data and self.names else ():
            task = int(parts[TASK][0].argmax()) if TASK in parts else None
            self.recorded[task].append(numbers_of(policy, parts))
        if not self.names:
            self.notes.append(
                "The policy reads cameras alone, and only numbers are compared with recordings."
            )

    def _require_free(self) -> None:
        require(
            self.path.parent.is_dir() or not self.path.parent.exists(),
            f"{self.path.parent} is a file: --report needs a folder",
        )
        require(not os.path.lexists(self.path), f"{self.path} exists: delete it, or choose another --report")

    def _own_recordings(self) -> Episodes | None:
        if not number_paths(self.policy):
            return None
        try:
            data, has_changed = recordings_of(self.run, self.policy)
        except InputError as error:
            self.notes.append(f"No recordings are compared ({error}). Pass them as --data.")
            return None
        if has_changed:
            self.notes.append(
                "The run's data has changed since it was trained, and is compared as it is now."
            )
        return data

    def write(self, make_env: Callable[..., gym.Env], episodes: int, seed: int) -> dict[str, Any]:
        """Play as `Evaluator` does, and return the policy's report, with the page's findings as `report`."""
        with closing(Tracer(self.policy, make_env)) as tracer:
            tracer.check_start()
            self.path.parent.mkdir(parents=True, exist_ok=True)
            require(os.access(self.path.parent, os.W_OK), f"cannot write in {self.path.parent}")
            result = {"episodes": episodes, **self.policy.report(tracer, episodes, seed)}
        diagnoses = self._diagnose(tracer.traces)
        shown = {one: _worth_watching(one, tracer.most_clips) for one in diagnoses}
        self._film([one.traces[number] for one in diagnoses for number in shown[one]], make_env, tracer)
        html = _template().render(report=self, result=result, seed=seed, tasks=shown, version=__version__)
        self._require_free()
        with replacing(self.path) as file:
            file.write(html.encode(errors="backslashreplace"))  # a file's name need not be Unicode
        found = [one.to_data() for one in diagnoses]
        return result | {
            "report": {
                "page": str(self.path),
                "findings": [line for one in diagnoses for line in one.findings()] + self.notes,
                "regions": [region for one in found for region in one["regions"]],
                "episodes": sorted((row for one in found for row in one["episodes"]), key=itemgetter("seed")),
            }
        }

    def _diagnose(self, traces: list[Trace]) -> list[Diagnosis]:
        """Each task that was played, beside its own recordings."""
        diagnoses = []
        for task, name in [(None, None), *enumerate(self.policy.tasks)]:
            if own := [one for one in traces if one.outcome.task == task]:
                diagnoses.append(Diagnosis(own, self.names, self.recorded.get(task, []), name))
                if self.recorded and not diagnoses[-1].is_compared:
                    of = "" if name is None else f" of {name!r}"
                    self.notes.append(
                        f"It takes two recordings{of} to show what is usual, so none is compared."
                    )
        return diagnoses

    def _film(self, traces: list[Trace], make_env: Callable[..., gym.Env], first: Tracer) -> None:
        """A simulator plays them again in a new environment, which also shows that the commands hold."""
        trouble = first.trouble
        if isinstance(make_env, Robot):
            self.notes.append(
                "On a robot, a command repeats the seed and the policy's noise, but not the world."
            )
            trouble = trouble or f"if the robot renders, {LIVE}"
        else:
            trouble = self._film_again(traces, make_env)
        if not all(one.clip for one in traces):
            which = "Some videos" if any(one.clip for one in traces) else "Videos"
            self.notes.append(f"{which} are left out: {trouble}.")

    def _film_again(self, traces: list[Trace], make_env: Callable[..., gym.Env]) -> str:
        """Give them the videos of their replays, and return what kept any from getting one."""
        try:
            require_encoder(".mp4")
            tracer = Tracer(self.policy, partial(rendering, make_env))
            filmed = tracer.again(traces)
            trouble = tracer.trouble or (LIVE if tracer.renders else "the environment does not render")
        except InputError as error:
            filmed, trouble = [], str(error)
        takes = dict(zip(traces, filmed, strict=False))
        # Rendering nudges some simulators, such as Fetch. Then only a replay without it tests the commands.
        unsure = [one for one in traces if one not in takes or not one.repeats(takes[one])]
        plain = Tracer(self.policy, make_env).again(unsure) if unsure else []
        strays = [one for one, other in zip(unsure, plain, strict=True) if not one.repeats(other)]
        for one, take in takes.items():
            if take.clip and one not in strays and take.outcome.success_last == one.outcome.success_last:
                one.clip, one.is_retaken = take.clip, one in unsure
        if strays:
            self.notes.append(
                f"{len(strays)} of {len(traces)} episodes went otherwise when played again. "
                "This environment does not follow from its seed alone, so a command may play another one."
            )
        return trouble


def _worth_watching(diagnosis: Diagnosis, most: int) -> list[int]:
    """The first failures, or without a success flag the worst; and then one episode that went well.

    That is one which was filmed already, or else one which stayed among the recordings.
    """
    order = np.arange(len(diagnosis.failed))
    if not diagnosis.has_flag:
        order = np.argsort([one.total_reward for one in diagnosis.outcomes], kind="stable")
    failures, others = order[diagnosis.failed[order]], order[~diagnosis.failed[order]]
    good = sorted(
        others.tolist(), key=lambda i: (not diagnosis.traces[i].clip, bool(diagnosis.departures[i]))
    )
    return [*failures[:most].tolist(), *(good[:1] if diagnosis.has_flag else others[-1:].tolist())]


def _template() -> Any:
    import jinja2  # only a report pays for it

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals |= {"Axis": Axis, "points": points, "side_by_side": side_by_side}
    environment.filters |= {"base64": lambda data: base64.b64encode(data).decode(), "number": "{:.4g}".format}
    return environment.get_template("page.html")
