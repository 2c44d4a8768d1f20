"""Sweeps. Ray is only ever started inside a network namespace that has nothing but loopback."""

import os
import shlex
import shutil
import subprocess
import sys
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


@pytest.fixture(scope="module")
def isolated():
    if not shutil.which("unshare") or subprocess.run([*ISOLATED, "true"], capture_output=True).returncode:
        pytest.skip("no network namespace can be made here")

    def command(arguments):
        environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])}
        environment.pop("RAY_ADDRESS", None)
        words = [*ISOLATED, sys.executable, "-m", "tianshou_ext", *shlex.split(arguments)]
        return subprocess.run(words, capture_output=True, text=True, env=environment, timeout=600)

    return command


def test_a_sweep_survives_a_killed_worker_and_equals_its_runs_made_one_by_one(isolated, capsys):
    grid = "--seeds 0 1 --grid policy.gamma=0.8,0.9 --workers 2 --out sweep"
    Path("kill-one").touch()
    done = isolated(f"sweep {SAC} --env tests.tasks:Fatal {grid}")
    assert (done.returncode, done.stdout.count(" done: ")) == (0, 4), done.stderr
    assert not Path("kill-one").exists()
    for gamma in (0.8, 0.9):
        for seed in (0, 1):
            assert run(f"train {SAC} --policy.gamma {gamma} --seed {seed} --out {gamma}-{seed}") == 0
            swept = ext.load(f"sweep/policy.gamma={gamma}/seed-{seed}")
            assert same(weights(swept), weights(ext.load(f"{gamma}-{seed}")))
    # With nothing left to do, Ray is not started.
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sweep, "ray_cluster", None)
        assert run(f"sweep {SAC} --env tests.tasks:Fatal {grid}") == 0
    assert capsys.readouterr().out.count(" skipped: ") == 4


def test_one_failure_does_not_stop_the_rest_and_environments_run_on_ray(isolated):
    one = f"{SAC} --n-envs 1"
    done = isolated(
        f"sweep {one} --env-workers ray --grid policy.entropy.target=5,-1 --workers 2 --out sweep"
    )
    assert done.returncode == 2
    assert "target=5/seed-0 failed: a target entropy of 5.0 cannot be reached" in done.stdout, done.stderr
    assert "1 of 2 runs failed" in done.stderr
    assert run(f"train {one} --policy.entropy.target -1 --out inline") == 0
    assert same(weights(ext.load("sweep/policy.entropy.target=-1/seed-0")), weights(ext.load("inline")))


def test_a_stopped_sweep_lets_its_runs_save(isolated):
    run_for_long = "--env tests.tasks:Preempted --n-envs 1 --steps 900 --checkpoint-every 900"
    done = isolated(f"sweep {SAC} {run_for_long} --workers 1 --out sweep")
    assert done.returncode == 143, done.stderr
    assert "run the same command" in done.stderr
    assert ext.load("sweep/seed-0").n_updates >= 5


def test_a_plan_has_every_combination_in_a_folder_of_its_own():
    grid = ["policy.hidden=[8,8],[4]", "data=../a/{seed}.npz"]
    runs = sweep.plan_sweep("icvf", "out", ["0-1", "7"], grid, ["--policy.lr", "1e-3"])
    assert [(c.policy.hidden, c.data, c.seed) for _, c, _ in runs] == [
        (hidden, f"../a/{seed}.npz", seed) for hidden in ([8, 8], [4]) for seed in (0, 1, 7)
    ]
    assert all(len(folder.path.parts) == 4 and ".." not in folder.path.parts for *_, folder in runs)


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
def test_bad_input_is_refused_before_ray_starts(options, message, capsys, monkeypatch):
    monkeypatch.setattr(sweep, "ray_cluster", None)
    assert run(f"sweep {SAC} {options} --out sweep") == 2
    assert message in capsys.readouterr().err
    assert not Path("sweep").exists()
