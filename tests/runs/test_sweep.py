"""Sweeps. Ray is only ever started inside a network namespace that has nothing but loopback."""

import os
import shlex
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest

import tianshou_ext as ext
from tests.cases import same, weights
from tests.commands import ONLINE, run
from tianshou_ext.commands import sweep

SET_UP = 'ip link set lo up && SWEEP_PID=$$ exec "$@"'
ISOLATED = ["unshare", "--map-root-user", "--net", "sh", "-c", SET_UP, "sh"]
SAC = f"sac {ONLINE} --steps 80 --warmup-steps 20 --checkpoint-every 20"


@pytest.fixture(autouse=True)
def inside(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run_beneath(prefix, arguments):
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])}
    environment.pop("RAY_ADDRESS", None)
    words = [*prefix, sys.executable, "-m", "tianshou_ext", *shlex.split(arguments)]
    return subprocess.run(words, capture_output=True, text=True, env=environment, timeout=600)


@pytest.fixture(scope="module")
def isolated():
    if not shutil.which("unshare") or subprocess.run([*ISOLATED, "true"], capture_output=True).returncode:
        pytest.skip("no network namespace can be made here")
    return partial(run_beneath, ISOLATED)


@pytest.fixture(params=["processes", "ray"])
def command(request):
    """Runs a sweep's command in a process of its own."""
    if request.param == "ray":
        isolated = request.getfixturevalue("isolated")
        return lambda arguments: isolated(f"{arguments} --ray")
    return partial(run_beneath, ["sh", "-c", 'SWEEP_PID=$$ exec "$@"', "sh"])


def test_a_sweep_survives_a_killed_worker_and_equals_its_runs_made_one_by_one(command, capsys, monkeypatch):
    grid = "--seeds 1 --grid policy.gamma=0.8,0.9 --workers 2 --out sweep"
    Path("kill-one").touch()
    done = command(f"sweep {SAC} --env tests.tasks:Fatal {grid}")
    assert (done.returncode, done.stdout.count(" done: ")) == (0, 2), done.stderr
    assert not Path("kill-one").exists()
    for gamma in (0.8, 0.9):
        assert run(f"train {SAC} --policy.gamma {gamma} --seed 1 --out {gamma}") == 0
        assert same(weights(ext.load(f"sweep/policy.gamma={gamma}/seed-1")), weights(ext.load(f"{gamma}")))
    # With nothing left to do, no worker is started.
    monkeypatch.setattr(sweep, "_on_processes", None)
    assert run(f"sweep {SAC} --env tests.tasks:Fatal {grid}") == 0
    assert capsys.readouterr().out.count(" skipped: ") == 2


def test_a_run_that_fails_in_its_process_gives_its_reason(capsys):
    assert run(f"sweep {SAC} --policy.target_entropy 5 --out sweep") == 2
    assert "seed-0 failed: a target entropy of 5.0 cannot be reached" in capsys.readouterr().out


def test_one_failure_does_not_stop_the_rest_and_environments_run_on_ray(isolated):
    one = f"{SAC} --n-envs 1"
    done = isolated(
        f"sweep {one} --ray --env-workers ray --grid policy.target_entropy=5,-1 --workers 2 --out sweep"
    )
    assert done.returncode == 2
    assert "target=5/seed-0 failed: a target entropy of 5.0 cannot be reached" in done.stdout, done.stderr
    assert "1 of 2 runs failed" in done.stderr
    assert run(f"train {one} --policy.target_entropy -1 --out inline") == 0
    assert same(weights(ext.load("sweep/policy.target_entropy=-1/seed-0")), weights(ext.load("inline")))


def test_a_stopped_sweep_lets_its_runs_save(command):
    run_for_long = "--env tests.tasks:Preempted --n-envs 1 --steps 900 --checkpoint-every 900"
    done = command(f"sweep {SAC} {run_for_long} --workers 1 --out sweep")
    assert done.returncode == 143, done.stderr
    assert "run the same command" in done.stderr
    assert ext.load("sweep/seed-0").n_updates >= 5


def test_a_plan_has_every_combination_in_a_folder_of_its_own():
    grid = ["policy.width=[8,8],4", "data=../a/{seed}.npz"]
    runs = sweep.plan_sweep("icvf", "out", ["0-1", "7"], grid, ["--policy.lr", "1e-3"])
    assert [(c.policy.width, c.data, c.seed) for _, c, *_ in runs] == [
        (width, f"../a/{seed}.npz", seed) for width in ([8, 8], 4) for seed in (0, 1, 7)
    ]
    assert all(len(one.folder.path.parts) == 4 and ".." not in one.folder.path.parts for one in runs)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--grid policy.gamma=0.9,2", "gamma must be between 0 and 1"),
        ("--grid policy.gama=0.9", "gama"),
        ("--grid policy.gamma", "OPTION=VALUE"),
        ("--grid steps=100,200", "both in --grid and an option"),
        ("--seeds 1 1", "given twice"),
        ("--seeds 0-999999999", "a sweep may have 1000"),
        ("--seeds x", "a seed is a number"),
        ("--seed 1", "--seeds"),
        ("--workers 0", "at least 1"),
    ],
)
def test_bad_input_is_refused_before_a_worker_starts(options, message, capsys, monkeypatch):
    monkeypatch.setattr(sweep, "_on_processes", None)
    assert run(f"sweep {SAC} {options} --out sweep") == 2
    assert message in capsys.readouterr().err
    assert not Path("sweep").exists()
