"""`plot`, on run folders with known numbers, and `eval --video`."""

import json
from pathlib import Path

import imageio.v2 as imageio
import numpy as np
import pandas as pd
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from tests.commands import LINE, run
from tests.families import OFFLINE, RUNS
from tianshou_ext.runs.comparison import aligned_curves, find_runs, group, interquartile_mean


@pytest.fixture(autouse=True)
def inside(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def made_up(path, final, curve=((10, 0), (20, 1)), **options):
    (folder := Path(path)).mkdir(parents=True)
    (folder / "config.yaml").write_text(yaml.safe_dump({"recipe": "sac", "env": "A", **options}))
    (folder / "progress.csv").write_text("env_steps,eval/return\n" + "".join(f"{x},{y}\n" for x, y in curve))
    if final is not None:
        (folder / "result.json").write_text(json.dumps({"return": final}))


def test_the_table_groups_seeds_and_keeps_unfinished_runs_out_of_its_figures(capsys):
    for seed, final in enumerate([-1000, 2, 4, 1000]):
        made_up(f"runs/a{seed}", final, seed=seed, policy={"tau": 0.1}, threads=seed)
    made_up("runs/b0", 7, seed=0, policy={"tau": 0.2})
    made_up("runs/b1", None, seed=1, policy={"tau": 0.2})
    assert run("plot runs runs/a0 --out a.png a.pdf a.csv a.md") == 0
    table = pd.read_csv("a.csv")
    assert table.iloc[:, :4].to_numpy().tolist() == [
        ["sac policy.tau=0.1", 4, 0, 3],
        ["sac policy.tau=0.2", 1, 1, 7],
    ]
    assert table.low[0] < -400 < 400 < table.high[0]
    assert table.low.isna()[1]
    shown = capsys.readouterr().out
    assert shown.startswith(Path("a.md").read_text())
    assert shown.endswith("unfinished: runs/b1\n")
    assert (Path("a.png").read_bytes()[1:4], Path("a.pdf").read_bytes()[1:4]) == (b"PNG", b"PDF")


@pytest.mark.parametrize(("metric", "figures"), [("eval", [0.8, 0.6, 0.9]), ("train", [0.5, 0.3, 0.7])])
def test_the_success_of_a_single_run_has_its_own_interval(metric, figures, capsys):
    made_up("run", 0)
    Path("run/result.json").write_text(json.dumps({"success": 0.8, "success_low": 0.6, "success_high": 0.9}))
    header = "env_steps,eval/success,train/success,train/success_low,train/success_high"
    Path("run/progress.csv").write_text(f"{header}\n10,0,0.5,0.3,0.7\n20,1,,,\n")
    assert run(f"plot run --metric {metric}/success --out a.csv") == 0
    assert pd.read_csv("a.csv").iloc[0, 3:].tolist() == figures
    assert "luck of its episodes" in capsys.readouterr().out


@given(st.lists(st.integers(-99, 99), min_size=1, max_size=3))
def test_the_interquartile_mean_ignores_the_outer_quarters(middle):
    values = np.array(2 * middle + [-1e6] * len(middle) + [1e9] * len(middle))
    mean, low, high = interquartile_mean(values)
    assert low <= mean == pytest.approx(np.mean(middle)) and mean <= high


def test_a_curve_holds_a_run_that_stopped_early_and_ends_with_an_unfinished_one():
    made_up("runs/early", 1, [(10, 5)])
    made_up("runs/whole", 1, [(10, 0), (20, 2), (30, 4)])
    steps, values = aligned_curves(find_runs(["runs"]), "eval/return")
    assert (steps.tolist(), values.tolist()) == ([10, 20, 30], [[5, 5, 5], [0, 2, 4]])
    made_up("runs/writing", None, [(15, 9)])
    with Path("runs/writing/progress.csv").open("a") as file:
        file.write("2")
    assert aligned_curves(find_runs(["runs"]), "eval/return")[0].tolist() == [10, 15]


@pytest.mark.parametrize(
    ("inputs", "sizes"),
    [
        (["s-0", "s-1", "s-2"], [3]),
        (["s-0"] * 3, [3]),
        (["a", "a", "b"], [2, 1]),
        (["d-0.hdf5", "d-1.hdf5"], [2]),
    ],
)
def test_inputs_that_are_named_by_the_seed_are_one_configuration(inputs, sizes):
    for seed, skills in enumerate(inputs):
        made_up(f"runs/{seed}", 0, seed=seed, skills=skills)
    assert list(map(len, group(find_runs(["runs"])).values())) == sizes


def test_data_sets_whose_names_hold_a_seeds_number_stay_apart():
    for seed in range(3):
        for data in ("v1.npz", "v2.npz"):
            made_up(f"runs/{data}{seed}", 0, seed=seed, data=data)
    assert list(group(find_runs(["runs"]))) == ["sac data=v1.npz", "sac data=v2.npz"]


def test_labels_name_the_paths_and_keep_other_configurations_apart():
    for path, final, options in [("a0", 1, {"seed": 0}), ("a1", 3, {"seed": 1}), ("b", 9, {"seed": 0})]:
        made_up(path, final, **options)
    for tau in (1, 2):
        made_up(f"c/{tau}", tau, seed=0, tau=tau)
    assert run("plot a0 b a1 c --labels ours theirs ours grid --out a.csv a.png") == 0
    assert pd.read_csv("a.csv").iloc[:, [0, 1, 3]].to_numpy().tolist() == [
        ["ours", 2, 2],
        ["theirs", 1, 9],
        ["grid: sac tau=1", 1, 1],
        ["grid: sac tau=2", 1, 2],
    ]


def test_a_label_stays_text():
    made_up("runs/a", 0, recipe="=1+1 | <b> $\\nope$")
    assert run("plot runs --out a.png a.csv a.md") == 0
    assert pd.read_csv("a.csv").configuration[0].startswith("'=1+1")
    assert r"=1+1 \| \<b\>" in Path("a.md").read_text()


def test_real_runs_of_every_recipe(trained, capsys):
    assert run(f"plot {trained} --out all.png all.csv") == 0
    assert len(pd.read_csv("all.csv")) == len(RUNS) - len(OFFLINE)
    assert capsys.readouterr().out.count("left out, as it has no eval/return") == len(OFFLINE)
    assert run(f"plot {trained}/skills --out skills.md") == 0
    assert "validation/loss" in Path("skills.md").read_text()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("nowhere --out a.png", "is not a run folder"),
        ("runs --out a.png a.jpg", "use .png"),
        ("runs --out runs/a/progress.csv", "a run's log"),
        ("runs --out a.png --labels a b", "one label for each"),
        ("runs --out a.png --metric return", "only: eval/return"),
    ],
)
def test_bad_input_writes_nothing(arguments, message, capsys):
    made_up("runs/a", 0)
    assert run(f"plot {arguments}") == 2
    assert message in capsys.readouterr().err
    assert not Path("a.png").exists()


@pytest.mark.parametrize("name", ["film.gif", "film.mp4"])
@pytest.mark.runs("hiu-sac")
def test_a_video_shows_an_episode(name, trained):
    assert run(f"eval {trained}/hiu-sac --episodes 1 --video {name}") == 0
    frames = imageio.mimread(name)
    assert 20 < len(frames) <= 31
    assert not np.array_equal(frames[0], frames[-1])


@pytest.mark.runs("sac")
def test_a_video_needs_an_environment_that_renders(trained, capsys):
    assert run(f"eval {trained}/sac {LINE} --video film.gif") == 2
    assert "render_mode" in capsys.readouterr().err
    assert not Path("film.gif").exists()
