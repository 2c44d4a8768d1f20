"""`eval --report`, as a user calls it and a browser reads it."""

import base64
import json
import shlex
import shutil
import subprocess
import sys
from collections import defaultdict
from dataclasses import replace
from html.parser import HTMLParser
from pathlib import Path

import imageio.v2 as imageio
import numpy as np
import pytest

import tianshou_ext as ext
from tests.commands import run
from tests.families import EACH_RECIPE
from tests.report.field import NAMES, SHORE, SINKS_AT, STEPS, Field, recordings
from tests.tasks import CameraLine, PixelLine, line_demonstrations
from tianshou_ext.cli import main
from tianshou_ext.runs.folder import RunFolder
from tianshou_ext.runs.report import clips

FIELD = "tests.report.field:Field"
SMALL = {"steps": 2, "batch_size": 4, "progress": False}
ODD = "-a run; $(it's) <i>"


class Page(HTMLParser):
    """The attributes of its elements by their tag, and its pieces of text."""

    def __init__(self, folder):
        super().__init__()
        self.elements, self.texts = defaultdict(list), []
        self.feed(Path(folder, "index.html").read_text("utf-8"))
        self.commands = [text for text in self.texts if text.startswith(("tianshou-ext ", "tianshou_ext."))]

    def handle_starttag(self, tag, attrs):
        self.elements[tag].append(dict(attrs))

    def handle_data(self, data):
        self.texts.append(data)

    def videos(self):
        return [base64.b64decode(one["src"].partition(",")[2]) for one in self.elements["video"]]


def frames_of(video):
    Path("clip.mp4").write_bytes(video)
    return np.array(imageio.mimread("clip.mp4"))


def says(result, words):
    return any(words in line for line in result.summary)


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    """A flow, so its actions are noisy."""
    folder = tmp_path_factory.mktemp("field")
    recordings().save(folder / "data.npz")
    options = {"width": 8, "head": "flow", "chunk_size": 1, "history": False, "input_noise": 0}
    ext.train("bc", data=folder / "data.npz", out=folder / "run", policy=options, **SMALL)
    return folder / "run"


@pytest.fixture(autouse=True)
def _inside(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def _unencoded(monkeypatch):
    """Each video would start a process."""
    monkeypatch.setattr(clips, "encode", lambda frames, *_, **__: bytes(len(frames)))


def test_the_report_names_the_region_the_step_and_the_column_and_films_the_failures(clone):
    result = ext.evaluate(clone, env=FIELD, episodes=30, report="report")
    rows, (region,) = result["report"]["episodes"], result["report"]["regions"]
    assert region["bounds"] == {NAMES[1]: [pytest.approx(SHORE, abs=0.05), None]}
    assert sorted(region["failed_seeds"]) == [row["seed"] for row in rows if row["failed"]]
    assert region["recordings"] == sum(one.obs[0, 1] > region["bounds"][NAMES[1]][0] for one in recordings())
    assert result["success_last"] == pytest.approx(1 - len(region["failed_seeds"]) / 30)
    departures = [(row["left_at"], row["left_in"]) for row in rows if row["failed"]]
    assert departures.count((SINKS_AT, [NAMES[2]])) > 0.7 * len(departures)  # a few leave before, by chance

    page = Page("report")
    assert len(page.commands) == 30
    *failures, success = page.videos()
    assert len(failures) == 6
    sunk = np.maximum(np.arange(STEPS + 1) - SINKS_AT + 1, 0)
    np.testing.assert_allclose(frames_of(failures[0]).mean((1, 2, 3)), 60 * sunk, atol=4)
    assert frames_of(success).max() < 4


@pytest.mark.usefixtures("_unencoded")
@pytest.mark.parametrize("options", [{}, {"deterministic": True}])
def test_a_command_plays_its_episode_again_and_names_stay_text(clone, options, capsys):
    shutil.copytree(clone, ODD)
    arguments = {"chance": "global", "note": f'{ODD}\n"`'}
    result = ext.evaluate(ODD, env=FIELD, env_kwargs=arguments, episodes=20, seed=5, report=ODD, **options)
    page, rows = Page(ODD), result["report"]["episodes"]
    assert not says(result, "went otherwise")
    for command, row in list(zip(page.commands, rows, strict=True))[::7]:
        assert main([*shlex.split(command)[1:], "--json"]) == 0
        assert json.loads(capsys.readouterr().out)["return"] == row["return"]
    assert len({row["return"] for row in rows}) == len(rows)

    assert {ODD, NAMES[2], f"{NAMES[0]} at the start"} <= set(page.texts)
    assert len(page.elements["script"]) == 1
    addresses = [x.get("src") or x.get("href") for found in page.elements.values() for x in found]
    assert all(one.startswith(("#", "data:")) for one in filter(None, addresses))


@pytest.mark.slow
@pytest.mark.usefixtures("_unencoded")
def test_a_command_holds_in_a_new_process(clone, monkeypatch):
    rows = ext.evaluate(clone, env=FIELD, episodes=3, report="report")["report"]["episodes"]
    command = Page("report").commands[2].replace("tianshou-ext", f"{sys.executable} -m tianshou_ext", 1)
    monkeypatch.chdir(Path(__file__).parents[2])
    printed = subprocess.run(f"{command} --json", shell=True, check=True, capture_output=True).stdout
    assert json.loads(printed)["return"] == rows[2]["return"]


@pytest.mark.usefixtures("_unencoded")
def test_an_environment_that_is_a_function_gets_a_call_in_python(clone):
    rows = ext.evaluate(clone, env=Field, episodes=2, report="report")["report"]["episodes"]
    assert (
        eval(Page("report").commands[1], {"tianshou_ext": ext, "env": Field})["return"] == rows[1]["return"]
    )


@pytest.mark.usefixtures("_unencoded")
def test_each_task_is_diagnosed_alone_beside_its_own_recordings():
    """Those of the dry field have sunk, so they would cover the failures in the wet one."""
    tasks = {"<dry>": recordings(shore=-1), "wet": recordings()}
    data = ext.Episodes([replace(one, task=name) for name in tasks for one in tasks[name]])
    data.column_names = {"obs": NAMES}
    data.save("data.npz")
    options = {"width": 8, "head": "regression", "history": False, "input_noise": 0}
    ext.train("bc", data="data.npz", tasks=True, out="run", policy=options, **SMALL)
    env = "tests.report.field:two_fields"
    result = ext.evaluate("run", env=env, episodes=40, report="report")
    rows, (region,) = result["report"]["episodes"], result["report"]["regions"]
    assert [(row["seed"], row["task"]) for row in rows] == list(enumerate(20 * list(tasks)))
    assert (region["task"], *region["bounds"]) == ("wet", NAMES[1])
    assert all(row["left_in"] for row in rows if row["failed"])
    assert says(result, "In '<dry>': None of 20 episodes failed")
    page = Page("report")
    assert set(tasks) <= set(page.texts)
    assert (len(page.commands), len(page.videos())) == (40, 1 + 3 + 1)
    alone = ext.evaluate("run", env=env, task="wet", episodes=2, report="wet")["report"]["episodes"]
    assert alone[1] == rows[1]
    assert Page("wet").commands[1].endswith("--task wet")


@pytest.mark.usefixtures("_unencoded")
def test_an_episode_that_does_not_repeat_is_not_shown_as_another(clone):
    result = ext.evaluate(clone, env=FIELD, env_kwargs={"chance": "unseeded"}, episodes=3, report="again")
    assert says(result, "went otherwise")
    assert not Page("again").videos()
    live = {"chance": "unseeded", "render_mode": "rgb_array"}
    ext.evaluate(clone, env=FIELD, env_kwargs=live, episodes=3, report="live")
    assert Page("live").videos()


@pytest.mark.usefixtures("_unencoded")
@pytest.mark.parametrize(("nudge", "videos"), [(0.001, 7), (-1, 1)])
def test_where_rendering_nudges_the_simulator_a_second_take_with_the_same_outcome_is_shown(
    clone, nudge, videos
):
    result = ext.evaluate(clone, env=FIELD, env_kwargs={"nudge": nudge}, episodes=20, report="report")
    page = Page("report")
    assert len(page.videos()) == sum("A second take" in text for text in page.texts) == videos
    assert not says(result, "went otherwise")
    assert says(result, "Some videos are left out") == (videos < 7)


@pytest.mark.usefixtures("_unencoded")
@pytest.mark.parametrize("render_mode", [None, "rgb_array"])
def test_a_robot_takes_no_extra_step(clone, render_mode):
    before = Field.steps
    ext.evaluate(
        clone, env=FIELD, env_kwargs={"render_mode": render_mode}, episodes=3, robot=True, report="a"
    )
    assert Field.steps - before == 3 * STEPS
    assert bool(Page("a").videos()) == bool(render_mode)
    assert Page("a").commands[0].endswith("--robot")


@pytest.mark.parametrize(("kind", "width"), [(PixelLine, 288), (CameraLine, 288 + 346)])
def test_a_policys_cameras_serve_as_its_video(kind, width):
    ext.SACPolicy(observation_space=kind.observation_space, action_space=kind().action_space).save("sac.pt")
    result = ext.evaluate("sac.pt", env=kind, episodes=1, report="report")
    assert frames_of(*Page("report").videos()).shape == (result["length"] + 1, 288, width, 3)
    assert says(result, "cameras alone") == (kind is PixelLine)


@pytest.mark.usefixtures("_unencoded")
@pytest.mark.parametrize(
    ("shore", "words"),
    [(1, "None of 4 episodes failed"), (-1, "No start did better"), (SHORE, "beyond chance")],
)
def test_without_a_region_it_says_so(clone, shore, words):
    result = ext.evaluate(clone, env=FIELD, env_kwargs={"shore": shore}, episodes=4, report="report")
    assert says(result, words)
    assert any(words in text for text in Page("report").texts)
    assert result["report"]["regions"] == []


@pytest.mark.usefixtures("_unencoded")
def test_the_recordings_are_the_runs_or_those_given(clone, capsys):
    ext.load(clone).save("alone.pt")
    recordings(20).save("more.npz")
    command = f"eval alone.pt --env {FIELD} --episodes 4"
    assert run(f"{command} --report without") == 0
    assert "No recordings are compared" in capsys.readouterr().out
    assert run(f"{command} --report given --data more.npz") == 0
    assert "left the recorded states" in capsys.readouterr().out

    shutil.copytree(clone, "run")
    config = Path("run/config.yaml")
    config.write_text(config.read_text().replace(str(clone.with_name("data.npz")), "more.npz"))
    assert says(ext.evaluate("run", env=FIELD, episodes=1, report="changed"), "has changed since")
    Path("more.npz").unlink()
    assert says(ext.evaluate("run", env=FIELD, episodes=1, report="gone"), "No recordings are compared")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("taken", "exists: delete it"),
        ("taken/index.html", "is a file"),
        ("new --data other.npz", "does not fit"),
    ],
)
def test_bad_input_is_refused_before_any_step_and_nothing_is_overwritten(clone, arguments, message, capsys):
    (page := Path("taken/index.html")).parent.mkdir()
    page.write_text("mine")
    line_demonstrations().save("other.npz")
    before = Field.steps
    assert run(f"eval {clone} --env {FIELD} --report {arguments}") == 2
    assert message in capsys.readouterr().err
    assert (Field.steps, page.read_text(), Path("new").exists()) == (before, "mine", False)


@pytest.mark.usefixtures("_unencoded", "among_runs")
@pytest.mark.parametrize("name", [one for one in EACH_RECIPE if one.values != ("icvf",)])
def test_every_policy_that_acts_gets_a_report(name):
    env, _ = RunFolder(name).environment()
    result = ext.evaluate(name, env=env, episodes=2, report="report")
    alone = ext.evaluate(name, env=env, episodes=1, seed=1)
    assert alone["return"] == result["report"]["episodes"][1]["return"]
    assert result.keys() == alone.keys() | {"report"}
    assert not says(result, "went otherwise")
    texts = Page("report").texts
    assert ("What the critics expected" in texts) == (name not in ("bc", "skills", "mdgps"))
    assert ("Where episodes leave the recordings" in texts) == name.startswith(("bc", "refine", "skill"))
