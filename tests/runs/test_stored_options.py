"""A run goes on with the options that it stored, and a new one takes only sizes from `--init`."""

import json
from dataclasses import replace
from pathlib import Path

import pytest
import yaml

import tianshou_ext as ext
from tests.cases import same, weights
from tests.commands import LINE, run
from tests.families import RUNS
from tianshou_ext import registry
from tianshou_ext.algorithms.skills import recipe as skills_recipe
from tianshou_ext.config.paths import defaults_of, groups_of
from tianshou_ext.storage.migrations import FORMAT_VERSION
from tianshou_ext.storage.migrations.plain import RECIPES

pytestmark = [pytest.mark.usefixtures("among_runs"), pytest.mark.runs()]

SKILLS = "train skills --data data.npz --steps 2 --batch-size 8 --progress false"
SMALL = "--policy.skill_length 3 --policy.width 8"


def edit_record(folder, **resolved):
    record = json.loads((file := Path(folder, "run.json")).read_text())
    file.write_text(json.dumps(record | {"resolved": record["resolved"] | resolved}))
    Path(folder, "config.yaml").unlink()


def test_the_folder_and_more_steps_are_enough_and_nothing_is_resolved_again(monkeypatch, capsys):
    options = f"{SMALL} --policy.correction 0 --decay-lr false --seed 3"
    assert run(f"{SKILLS} {options} --steps 4 --out whole") == run(f"{SKILLS} {options} --out grown") == 0
    monkeypatch.setattr(skills_recipe, "resolve", lambda config, _: replace(config, batch_size=2))
    assert run("train skills --out grown") == 0
    assert "grown is already finished" in capsys.readouterr().out
    assert run("train skills --steps 4 --out grown") == 0
    assert same(weights(ext.load("whole")), weights(ext.load("grown")))


def test_skills_go_on_only_with_their_own_correction(capsys):
    assert run(f"{SKILLS} {SMALL} --policy.correction 0 --out run") == 0
    assert run("train skills --policy.correction 0.7 --steps 4 --out run") == 2
    assert "with policy.correction 0.0 where this has 0.7" in capsys.readouterr().err


def test_init_gives_the_networks_sizes_and_no_training_option():
    assert run(f"{SKILLS} {SMALL} --policy.correction 0 --policy.lr 0.1 --out first") == 0
    assert run(f"{SKILLS} --init first/policy.pt --out second") == 0
    config = ext.load("second").config
    assert (config.skill_length, config.width) == (3, 8)
    assert (config.correction, config.lr) == (type(config).correction, type(config).lr)


@pytest.mark.parametrize("policy", RECIPES)
def test_a_policys_sizes_are_among_its_options(policy):
    options = defaults_of(groups_of(registry.config_class(RECIPES[policy]))["policy"])
    assert set(getattr(ext, policy).size_options) - {"depth"} <= options.keys()  # PPO's is fixed


@pytest.mark.runs("ddpg")
def test_the_interval_of_evaluations_may_change_with_the_budget():
    assert run(f"train ddpg {LINE} --steps 80 --eval-every 10 --out ddpg") == 0
    assert yaml.safe_load(Path("ddpg/config.yaml").read_text())["eval_every"] == 10


@pytest.mark.runs("ddpg")
def test_the_stored_options_cannot_name_code_to_import(capsys):
    Path("planted.py").write_text("raise SystemExit('imported')")
    edit_record("ddpg", env="planted:make", env_kwargs={"part": {"class_path": "planted.Part"}})
    for env in ("", LINE):  # the second is what the run was first given
        assert run(f"train ddpg {env} --steps 80 --out ddpg") == 2
        assert "a file may not name code to import: pass --env planted:make" in capsys.readouterr().err


@pytest.mark.runs("ddpg")
@pytest.mark.parametrize("value", [3, None])
def test_a_stored_option_that_the_recipe_lacks_is_named(value, capsys):
    edit_record("ddpg", patience=value)
    assert run(f"train ddpg {LINE} --steps 80 --out ddpg") == 2
    assert f"trained with patience {value}, which is not an option here" in capsys.readouterr().err


def test_a_moved_run_finds_the_skills_that_it_trained():
    first = "--skills null --data data.npz --pretrain.steps 2 --pretrain.policy.skill_length 2 --steps 30"
    assert run(f"train {RUNS['skill-sac']} {first} --out run") == 0
    before = ext.load("run").n_updates
    Path("run").rename("moved")
    assert run(f"train skill-sac {LINE} --steps 60 --out moved") == 0
    assert ext.load("moved").n_updates > before


@pytest.mark.runs("ddpg")
def test_the_files_of_a_run_say_their_format():
    for name in ("run.json", "config.yaml"):
        assert yaml.safe_load(Path("ddpg", name).read_text())["format_version"] == FORMAT_VERSION
