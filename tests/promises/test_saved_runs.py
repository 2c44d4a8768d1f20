"""Every run that an earlier commit saved loads, acts as it did, and opens its replay whole."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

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
def test_an_unfinished_run_goes_on_by_its_command_and_then_by_its_config(archive, name):
    log = pd.read_csv(f"{name}/progress.csv").query("env_steps <= 40")  # up to its last checkpoint
    before = ext.load(name)
    Path("old.yaml").write_bytes(Path(name, "config.yaml").read_bytes())

    assert run(f"train {COMMANDS[archive][name]} --out {name}") == 0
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
    assert run(f"train {COMMANDS[archive][name]} --out {name}") == 0
    assert "already finished" in capsys.readouterr().out
    assert same(before, weights(ext.load(name)))


def test_skills_that_were_trained_without_corrections_still_say_so(old_runs):
    folder = old_runs / "format-2-dcb7705"
    assert ext.load(folder / "skills-uncorrected").config.correction == 0
    assert ext.load(folder / "skills").config.correction > 0


@pytest.mark.usefixtures("among_old_runs")
@pytest.mark.parametrize("archive", ["format-1-94a68f8"])
@pytest.mark.parametrize("start", ["skills", "skills/policy.pt"])
def test_a_new_run_starts_from_an_old_one_whose_default_sizes_were_others(archive, start):
    for _ in range(2):  # the second finds it finished
        assert run(f"train {COMMANDS[archive]['skills']} --init {start} --out new") == 0
    assert ext.load("new").config.prior_depth == 4


@pytest.mark.usefixtures("among_old_runs")
@pytest.mark.parametrize("archive", ["format-1-94a68f8"])
def test_old_runs_are_evaluated_and_plotted():
    assert run(f"eval skill-tdmpc {LINE} --episodes 2") == 0
    assert run("plot hiu-ddpg sac --out table.csv") == 0
    assert pd.read_csv("table.csv")[["finished", "unfinished"]].to_numpy().tolist() == [[1, 0], [0, 1]]
