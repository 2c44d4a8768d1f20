"""The command line, from the options to the files of a run."""

import csv
import json
import shlex
import shutil
import subprocess
import sys
from operator import attrgetter
from pathlib import Path
from unittest.mock import ANY

import numpy as np
import pytest
import yaml

import tianshou_ext as ext
from tests.cases import same, weights
from tests.commands import LINE, PPO, SPLIT, SPRITES, run
from tests.families import EACH_RECIPE, OFFLINE, RUNS
from tests.tasks import save_line_demonstrations
from tianshou_ext import registry
from tianshou_ext.config.merging import merge, parse_flags, policy_options
from tianshou_ext.core.policy import configure
from tianshou_ext.runs.resume.state import TrainingState

pytestmark = [pytest.mark.usefixtures("among_runs"), pytest.mark.runs()]

PRESETS = {recipe: registry.presets(recipe) for recipe in RUNS if registry.presets(recipe)}


@pytest.mark.parametrize("name", RUNS)
def test_a_run_folder_is_complete(name, trained):
    files = {path.name.split(".out.")[0] for path in (trained / name).iterdir()}
    assert {"config.yaml", "progress.csv", "events", "policy.pt", "result.json"} <= files
    assert ("value.png" if name == "icvf" else "best.pt") in files


@pytest.mark.slow
@pytest.mark.parametrize("name", EACH_RECIPE)
def test_a_runs_config_repeats_it(name):
    assert run(f"train {name} --config {name}/config.yaml --out again") == 0
    assert same(weights(ext.load(name)), weights(ext.load("again")))


@pytest.mark.parametrize("name", ["skill-sac", "tdmpc", "skill-tdmpc"])
def test_the_budget_is_in_environment_steps_and_returns_are_unshaped(name, trained):
    result = json.loads((trained / name / "result.json").read_text())
    with (trained / name / "progress.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert 300 - 2 * 3 < result["env_steps"] == int(rows[-1]["env_steps"]) <= 300
    assert float(rows[-1]["train/decisions"]) < 150
    assert sum(bool(row["eval/return"]) for row in rows) == 2
    assert result["return"] == result["success"]
    assert rows[-1]["train/return"] == rows[-1]["train/success"]


@pytest.mark.runs("skill-sac")
def test_evaluating_more_often_does_not_change_training():
    assert run(f"train {RUNS['skill-sac']} --eval-every 30 --out often") == 0
    assert same(weights(ext.load("skill-sac")), weights(ext.load("often")))


@pytest.mark.slow
@pytest.mark.parametrize(
    "option",
    [
        "--icvf null --shaping.goal goal_obs",
        "--shaping.scale 5",
        "--shaping.discounted true",
        "--shaping.discounted true --shaping.zero_at far",
    ],
)
@pytest.mark.runs("skill-tdmpc")
def test_shaping_options_reach_the_learner(option):
    assert run(f"train {RUNS['skill-tdmpc']} {option} --out other") == 0
    assert not same(weights(ext.load("skill-tdmpc")), weights(ext.load("other")))


@pytest.mark.runs("skill-tdmpc")
def test_a_potentials_zero_without_a_discount_is_refused(capsys):
    assert run(f"train {RUNS['skill-tdmpc']} --shaping.zero_at far --out other") == 2
    assert "--shaping.zero_at needs --shaping.discounted" in capsys.readouterr().err


@pytest.mark.runs("skills")
def test_a_run_stops_once_its_return_is_high_enough():
    assert run(f"train {RUNS['skill-sac']} --stop-return 0 --out early") == 0
    assert json.loads(Path("early/result.json").read_text())["env_steps"] <= 150


@pytest.mark.parametrize("ratio", [0.1, 0.75])
@pytest.mark.runs("skills")
def test_a_fractional_update_ratio_is_kept(ratio):
    assert (
        run(f"train {RUNS['skill-sac']} --updates-per-transition {ratio} --warmup-steps 0 --out ratio") == 0
    )
    with Path("ratio/progress.csv").open() as file:
        decisions = float(list(csv.DictReader(file))[-1]["train/decisions"])
    assert int(ext.load("ratio").n_updates) == round(ratio * decisions)


def test_checkpoints_follow_their_interval(monkeypatch):
    saves = []
    monkeypatch.setattr(TrainingState, "save", lambda self, step, progress: saves.append(step))
    assert run(f"train {RUNS['skills']} --checkpoint-every 10 --out often") == 0
    assert saves == [10, 20, 25]


@pytest.mark.runs("skill-sac")
def test_eval_sets_a_skill_prior_beside_random_actions(capsys):
    assert run(f"eval skills {LINE} --episodes 6 --json") == 0
    result = json.loads(capsys.readouterr().out)
    assert {"return", "success", "spread"} <= result.keys() & result["random"].keys()
    assert run(f"eval skill-sac/best.pt {LINE} --episodes 3") == 0
    assert capsys.readouterr().out.startswith("3 episodes: success")


def test_the_oracle_is_named_in_results(capsys):
    hunter = """--env TianshouExt/Hunter-v0 --env-kwargs '{"labels": true}' --rollout-steps 4 --steps 8"""
    assert run(f"train ocarl {PPO} {hunter} --oracle true --out oracle") == 0
    assert json.loads(Path("oracle/result.json").read_text())["detector"] == "Oracle"
    assert run("""eval oracle --episodes 2 --env-kwargs '{"spawn": "Z4C4"}'""") == 0
    assert capsys.readouterr().out.count("oracle's true labels") == 2


@pytest.mark.parametrize(
    ("name", "entries"),
    [
        ("ocarl", {"env_steps": 60 + 3 * 64, "detector": "SpriteModel"}),
        ("hiu-sac", dict.fromkeys(["subtask_0_return", "subtask_1_return"], ANY)),
        (
            "mdgps",
            dict.fromkeys(["controllers_cost", "train_conditions_cost", "test_conditions_return"], ANY),
        ),
    ],
)
def test_a_result_has_its_familys_own_entries(name, entries):
    result = json.loads(Path(name, "result.json").read_text())
    assert {key: result[key] for key in entries} == entries


def test_inspect_says_what_the_data_holds_and_whether_it_fits(capsys):
    assert run(f"inspect data.npz {LINE} --json") == 0
    summary = json.loads(capsys.readouterr().out)
    assert (summary["episodes"], summary["shapes"], summary["fits"]) == (40, {"obs": [2], "act": [1]}, True)
    assert "obs never changes in columns [1]" in summary["warnings"]
    assert run("inspect data.npz --env Pendulum-v1") == 0
    lines = capsys.readouterr().out.splitlines()
    assert lines[0].startswith(f"40 episodes, {summary['n_transitions']} transitions")
    assert "should have shape (3,)" in lines[-2]
    assert "outside the environment's bounds" in lines[-1]


@pytest.mark.parametrize("name", ["skill-sac", "skill-tdmpc"])
def test_demonstrations_with_rewards_seed_the_replay(name):
    """The environment's goal is out of reach, so any reward that the learner sees is the data's."""
    save_line_demonstrations("paid.npz", rew=np.ones(len(np.load("data.npz")["act"])))
    command = f"train {RUNS[name]} --env-kwargs 'goal: 9' --icvf null --shaping.goal goal_obs --steps 60"
    briefly = "--policy.pretrain_updates 2" if name == "skill-tdmpc" else ""
    for data, largest in (("", 0), (f"--data paid.npz {briefly}", 3)):
        assert run(f"{command} {data} --out seeded{largest}") == 0
        assert ext.load(f"seeded{largest}").reward_scaler.largest == largest


def test_skills_need_no_environment():
    assert run("train skills --data data.npz --steps 2 --policy.skill_length 3 --out free") == 0
    assert 1 <= ext.Agent.load("free").act(np.zeros(2)) <= 3
    assert run(f"eval free {LINE} --episodes 2") == 0


def test_values_of_a_one_number_observation():
    np.savez("plain.npz", obs=np.arange(12.0), lengths=[6, 6])
    assert run("train icvf --data plain.npz --steps 2 --out plain") == 0
    assert ext.load("plain").value(np.arange(3.0), 5.0).shape == (3,)


def test_a_run_that_fails_at_once_leaves_its_folder_free(capsys):
    command = f"train {RUNS['skills']} --policy.norm batch --out retried"
    assert run(f"{command} --batch-size 1") == 2
    assert "batch_size of 2" in capsys.readouterr().err
    assert list(Path("retried").iterdir()) == []
    assert run(command) == 0


@pytest.mark.parametrize(
    ("recipe", "preset"), [(recipe, name) for recipe in PRESETS for name in PRESETS[recipe]]
)
def test_a_preset_sets_defaults_that_options_override(recipe, preset):
    options = parse_flags(recipe, shlex.split(f"{RUNS[recipe]} --preset {preset} --steps 99999 --out x")[1:])
    del options["out"]
    config = merge(recipe, options)
    assert config.steps == 99999
    for path, value in PRESETS[recipe][preset].items():
        if path.startswith("policy."):
            assert attrgetter(path)(config) == value or f"--{path} " in RUNS[recipe]
    configure(type(config.policy), policy_options(recipe, preset))


@pytest.mark.slow
@pytest.mark.runs("icvf", "skills")
@pytest.mark.parametrize("recipe", PRESETS)
def test_the_papers_settings_train(recipe):
    episodes = "" if recipe == "icvf" else "--final-episodes 1"
    online = "--steps 24 --warmup-steps 12 --updates-per-transition 1"
    if recipe in OFFLINE:
        online = "--steps 2"
    if recipe in ("ppo", "ocarl", "rrl", "smorl", "mdgps"):
        online = "" if recipe == "mdgps" else "--rollout-steps 2 --steps 64 --eval-every 64"
    preset = next(iter(PRESETS[recipe]))
    assert run(f"train {RUNS[recipe]} --preset {preset} {online} --batch-size 4 {episodes} --out paper") == 0
    assert ext.load("paper").n_updates > 0


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("train skills --data data.npz --env Pendulum-v1", "does not fit the environment"),
        (f"train skills --data nan.npz {LINE}", "nan.npz: obs holds NaN or infinity in episode 0, row 0"),
        (f"train skills --data data.npz {LINE} --policy.skill_length 50", "shorter than a skill"),
        ("train skills --data data.npz --env CartPole-v1", "discrete"),
        ("train tdmpc --env CartPole-v1", "discrete"),
        ("train skills --data missing.npz", "missing.npz: no such file"),
        ("train skills --data data.npz --data-keys 'obs: null'", "keys is --data-keys"),
        ("train skills", "needs --data"),
        ("train skill-sac --skills skills --env Pendulum-v1", "made for other spaces"),
        (f"train skill-sac --skills tdmpc {LINE}", "holds a TDMPCPolicy"),
        (f"train skill-sac --skills damaged {LINE}", "policy.pt is damaged"),
        (f"train skill-sac --skills skills {LINE} --polcy.gamma 1", "--polcy.gamma"),
        (f"train skill-sac --skills skills {LINE} --policy.gamma 2", "gamma must be between 0 and 1"),
        (f"train skill-sac --skills skills {LINE} --steps many", "steps"),
        (f"train skill-sac --skills skills {LINE} --steps 5", "steps must be at least"),
        (f"train skill-sac --skills skills {LINE} --preset paper", "no preset 'paper'"),
        (f"train skill-sac --skills skills {LINE} --icvf icvf", "info has no 'goal_obs'"),
        (
            f"train skill-sac --skills skills {LINE} --icvf icvf --shaping.goal [1]",
            "goal must be an observation",
        ),
        (f"train skill-sac --skills skills {LINE} --shaping.scale 2", "needs --icvf"),
        (f"train tdmpc {LINE} --device nowhere", "device"),
        ("train tdmpc --env Nothing-v0", "Nothing"),
        ("train tdmpc --config skills/config.yaml", "recipe"),
        ("train icvf --data data.npz --picture-dims [0,2]", "dimensions below 2"),
        (f"train tdmpc {LINE} --steps 1000 --warmup-steps 999", "warmup_steps must be at most 992"),
        ("train skills --config skills/config.yaml --preset paper-maze", "would override paper-maze"),
        (f"train ocarl {LINE}", "objects are found in one image"),
        (f"train ocarl {PPO} --oracle true", "bounded grid of `labels`"),
        (f"train ocarl {PPO}", "steps must be at least 5064"),
        (f"train rrl {PPO} {SPRITES}", "no objects are discovered"),
        (f"train rrl {PPO} --policy.tile 5", "not a grid of 5 x 5 tiles"),
        (f"train hiu-sac {LINE}", "info has no 'sub_reward'"),
        (f"train hiu-sac {SPLIT} --policy.n_subtasks 3", "has 2 sub-tasks, not 3"),
        (f"train sac {LINE} --policy.target_entropy 1", "cannot be reached"),
        (f"train mdgps {SPLIT} --rollouts-per-condition 1", "2 or more"),
        (f"train mdgps {SPLIT} --rollouts-per-condition 4", "steps must be at least 120"),
        (f"train mdgps {SPLIT} --policy.episode_length 20", "must be the time limit"),
        (f"train mdgps {SPLIT} --env-kwargs 'action_cost: 1'", "does not follow action_cost"),
        (f"train smorl {PPO} --steps 9999 --policy.queries 0", "queries must be positive"),
        (f"train skill-sac --skills skills {LINE} --data data.npz", "have no rewards"),
        (f"train skill-sac --skills skills {LINE} --episode-length 3", "needs --data"),
        (f"train mdgps {LINE} --policy.episode_length 12", "pass --cost"),
        (f"train mdgps {LINE} --policy.episode_length 12 --cost tests.tasks:nothing", "cannot import"),
        ("train nothing", "invalid choice"),
    ],
)
@pytest.mark.runs("icvf", "skills", "tdmpc")
def test_bad_input_gets_one_line_and_leaves_nothing(command, message, capsys, tmp_path):
    with np.load("data.npz") as arrays:
        np.savez("nan.npz", **dict(arrays, obs=arrays["obs"] * np.nan))
    shutil.copytree("skills", "damaged")
    (tmp_path / "work/damaged/policy.pt").write_bytes(b"PK")
    assert run(f"{command} --out new") == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert not (tmp_path / "work/new").exists()


@pytest.mark.parametrize("command", [f"train {RUNS['skills']}", "demo"])
@pytest.mark.runs("tdmpc")
def test_another_run_is_never_overwritten(command, capsys, tmp_path):
    def contents():
        return {path: path.read_bytes() for path in (tmp_path / "work/tdmpc").rglob("*") if path.is_file()}

    before = contents()
    assert run(f"{command} --out tdmpc") == 2
    assert "holds another run" in capsys.readouterr().err
    assert contents() == before


@pytest.mark.runs("skills")
def test_a_run_folder_cannot_name_code_to_import(capsys, tmp_path):
    (tmp_path / "work/planted.py").write_text("raise SystemExit('imported')")
    (tmp_path / "work/skills/config.yaml").write_text(yaml.safe_dump({"env": "planted:x", "env_kwargs": {}}))
    assert run("eval skills") == 2
    assert "pass --env planted:x" in capsys.readouterr().err


def test_help_and_typing_errors_do_not_wait_for_torch():
    script = (
        "import sys; from tianshou_ext.cli import main;"
        "main(['train', 'tdmpc', '--out', 'x', '--setps', '1']);"
        "assert 'torch' not in sys.modules; main(['train', 'skill-tdmpc', '--help-all'])"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert "--setps" in done.stderr
    assert "Dimensions of a latent state" in done.stdout
