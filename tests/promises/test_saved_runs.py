"""Every run that an earlier commit saved loads, acts as it did, and opens its replay whole."""

import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml

import tianshou_ext as ext
from tests.cases import same, weights
from tests.commands import LINE, run
from tests.families import RUNS
from tests.promises import answers
from tests.promises.archives import ANSWERS, COMMANDS

pytestmark = pytest.mark.filterwarnings("ignore:.*began with other versions")


def runs_with(answer):
    return [(archive, name) for archive, runs in ANSWERS.items() for name in runs if answer in runs[name]]


def observations_of(archive, name):
    return np.array(ANSWERS[archive][name]["observations"], ANSWERS[archive][name]["dtype"])


def test_the_last_release_left_a_run_of_every_recipe():
    assert {command.split()[0] for command in COMMANDS["format-2-dcb7705"].values()} == set(RUNS)


@pytest.mark.parametrize(("archive", "name"), runs_with("actions"))
def test_it_acts_as_it_did_also_when_it_is_saved_again(archive, name, old_runs, tmp_path):
    ext.load(old_runs / archive / name).save(tmp_path / "again.pt")
    ways = {"default": None, "deterministic": True, "sampled": False}
    if name == "pole":  # its choices have the same odds, from other random numbers
        del ways["sampled"]
    for path in (old_runs / archive / name, tmp_path / "again.pt"):
        for way, deterministic in ways.items():
            actions = answers.actions(path, observations_of(archive, name), deterministic)
            np.testing.assert_allclose(
                actions, ANSWERS[archive][name]["actions"][way], 1e-5, 1e-5, err_msg=way
            )


@pytest.mark.parametrize(("archive", "name"), runs_with("values"))
def test_it_gives_the_values_that_it_did(archive, name, old_runs):
    values = answers.values(old_runs / archive / name, observations_of(archive, name))
    np.testing.assert_allclose(values, ANSWERS[archive][name]["values"], 1e-5, 1e-5)


@pytest.mark.parametrize(("archive", "name"), runs_with("replay"))
def test_its_replay_opens_whole(archive, name, old_runs):
    assert answers.replay(old_runs / archive / name) == ANSWERS[archive][name]["replay"]


@pytest.mark.usefixtures("among_old_runs")
@pytest.mark.parametrize(
    ("archive", "name"), [("format-1-94a68f8", "sac"), ("format-2-dcb7705", "sac-unfinished")]
)
def test_an_unfinished_run_goes_on_by_its_folder_and_then_by_its_config(archive, name):
    log = pd.read_csv(f"{name}/progress.csv").query("env_steps <= 40")  # up to its last checkpoint
    before = ext.load(name)
    Path("old.yaml").write_bytes(Path(name, "config.yaml").read_bytes())

    assert run(f"train sac {LINE} --out {name}") == 0
    after = ext.load(name)
    assert after.n_updates > before.n_updates
    pd.testing.assert_frame_equal(pd.read_csv(f"{name}/progress.csv").loc[: len(log) - 1, log.columns], log)

    steps = 2 * json.loads(Path(name, "result.json").read_text())["env_steps"]
    assert run(f"train sac --config old.yaml --steps {steps} --out {name}") == 0
    assert ext.load(name).n_updates > after.n_updates


@pytest.mark.usefixtures("among_old_runs")
@pytest.mark.parametrize(
    ("archive", "name"), [("format-1-94a68f8", "hiu-ddpg"), ("format-2-dcb7705", "skills-uncorrected")]
)
def test_a_finished_run_is_left_as_it_is(archive, name, capsys):
    before = weights(ext.load(name))
    assert run(f"train {COMMANDS[archive][name].split()[0]} --out {name}") == 0
    assert "already finished" in capsys.readouterr().out
    assert same(before, weights(ext.load(name)))


@pytest.mark.slow
@pytest.mark.usefixtures("among_old_runs")
@pytest.mark.parametrize(
    ("archive", "name"),
    [(archive, name) for archive in COMMANDS if "clones" not in archive for name in COMMANDS[archive]],
)
def test_every_run_is_extended(archive, name):
    config, before = yaml.safe_load(Path(name, "config.yaml").read_text()), ext.load(name).n_updates
    env = f"--env {config['env']}" if config["env"] else ""
    assert run(f"train {config['recipe']} {env} --steps {2 * config['steps']} --out {name}") == 0
    assert ext.load(name).n_updates > before


@pytest.mark.usefixtures("among_old_runs")
@pytest.mark.parametrize(
    ("archive", "name"), [("format-1-94a68f8", "skills"), ("format-2-dcb7705", "skills-uncorrected")]
)
def test_skills_without_corrections_go_on_only_so_and_pass_on_only_their_sizes(archive, name, capsys):
    assert run(f"train skills {LINE} --policy.correction 0.7 --steps 30 --out {name}") == 2
    assert "with policy.correction 0.0 where this has 0.7" in capsys.readouterr().err
    for _ in range(2):  # the second finds it finished
        assert run(f"train skills --data data.npz --steps 2 --progress false --init {name} --out new") == 0
    old, new = ext.load(name).config, ext.load("new").config
    assert (old.correction, new.correction) == (0, 0.35)
    assert (new.width, new.prior_depth) == (8, old.prior_depth)


@pytest.mark.usefixtures("among_old_runs")
@pytest.mark.parametrize("archive", ["format-1-94a68f8"])
def test_an_edited_config_is_refused_though_nothing_else_held_the_options(capsys):
    file = Path("sac/config.yaml")
    file.write_text(re.sub(r"  gamma: .*", "  gamma: 0.5", file.read_text()))
    assert run(f"train sac {LINE} --out sac") == 2
    assert "another run" in capsys.readouterr().err


@pytest.mark.usefixtures("among_old_runs")
@pytest.mark.parametrize("archive", ["format-1-94a68f8"])
def test_old_runs_are_evaluated_and_plotted():
    assert run(f"eval skill-tdmpc {LINE} --episodes 2") == 0
    assert run("plot hiu-ddpg sac --out table.csv") == 0
    assert pd.read_csv("table.csv")[["finished", "unfinished"]].to_numpy().tolist() == [[1, 0], [0, 1]]
