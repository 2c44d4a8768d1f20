"""How options are given, those that cannot act, and the help."""

import re
import shlex
from dataclasses import FrozenInstanceError, asdict
from operator import attrgetter
from pathlib import Path

import pytest
import torch
from torch import nn

import tianshou_ext as ext
from tests.bc.cases import new_bc
from tests.cases import same, spaces_of, train, weights
from tests.commands import LINE, ONLINE, run
from tests.families import RUNS
from tests.ppo.cases import new_ppo
from tests.sac.cases import new_sac
from tests.tasks import Line, PixelLine, line_demonstrations, save_line_demonstrations
from tianshou_ext import registry
from tianshou_ext.config.merging import merge, parse_flags
from tianshou_ext.config.needs import Context, options_checked
from tianshou_ext.config.paths import as_flag, defaults_of, flattened, groups_of


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("all.yaml").write_text("policy: {tau: 1e-1, critics: {count: 1}}")
    Path("group.yaml").write_text("tau: 0.1\ncritics.count: 1")


def config_of(command):
    recipe, *flags = shlex.split(f"{command} --out x")
    options = parse_flags(recipe, flags)
    del options["out"]
    return merge(recipe, options)


@pytest.mark.parametrize(
    "flags",
    [
        """--policy '{"tau": 0.1, "critics": {"count": 1}}'""",
        "--policy group.yaml",
        "--config all.yaml",
        "--policy.tau 0.5 --config all.yaml",
        "--config 'policy.tau: 0.5' --policy.tau 1e-1 --policy.critics.count=1",
    ],
)
def test_an_option_means_the_same_however_a_command_line_gives_it(flags):
    policy = config_of(f"sac {flags}").policy
    assert (policy.tau, policy.critics.count) == (0.1, 1)


# Options that cannot act

SKILL_SAC, SKILL_TDMPC = (f"skill-{name} --data data.npz {LINE}" for name in ("sac", "tdmpc"))
FIXED = "--policy.tune_alpha false"


@pytest.mark.parametrize(
    ("command", "option", "what"),
    [
        (f"train {SKILL_SAC} {FIXED}", "--policy.target_kl 2", "tune_alpha"),
        (f"train {SKILL_SAC} {FIXED}", "--policy.min_alpha 2", "tune_alpha"),
        (f"train {SKILL_SAC}", "--policy.target_kl_updates 2", "final_target_kl"),
        (f"train {SKILL_TDMPC}", "--policy.actor_std 2", "learn_std false"),
        (f"train {SKILL_TDMPC}", "--policy.image_shift 2", "images"),  # before the skills are trained
        (f"train {SKILL_TDMPC} --preset paper-maze", "--policy.target_kl 2", "tune_alpha"),
        (f"train tdmpc {LINE}", "--policy.image_shift 2", "images"),
        (f"train tdmpc {LINE} --policy.reward_scale 1", "--policy.reward_peak 2", "an automatic"),
        (f"train tdmpc {LINE} --policy.act_with actor", "--policy.samples 20", "act_with planner"),
        (f"train ppo {LINE}", "--policy.trunk impala", "images"),
        (f"train ppo {LINE}", "--policy.tile 4", "images"),
        (f"train ppo {LINE} --repeat 1", "--policy.recompute_advantage true", "a --repeat"),
        ("train skills --data data.npz --policy.decoding open", "--policy.decoder_depth 4", "closed"),
        (f"train sac {LINE}", "--policy.gamma_updates 5", "final_gamma"),
        (f"train sac {LINE} {FIXED}", "--policy.alpha_lr 1", "tune_alpha"),
        (f"train ddpg {LINE}", "--policy.noise.anneal_steps 5", "final_sigma"),
        (f"train mdgps {LINE} --policy.reference controller", "--policy.policy_prior constant", "reference"),
        (f"train refine {LINE} --data data.npz --policy.edit_size 0", "--policy.actor_lr 1", "an edit_size"),
        (f"train icvf --data data.npz {LINE}", "--final-episodes 2", "a recipe whose policy acts"),
        ("train bc --data data.npz", "--final-episodes 2", "--env"),
        ("train skills --data data.npz", "--env-kwargs 'goal: 1'", "--env"),
        (f"sweep sac {LINE} --grid policy.tune_alpha=true,false", "--policy.min_alpha 0.1", "tune_alpha"),
        ("inspect data.npz", """--env-kwargs '{"goal": 1}'""", "--env"),
        ("eval run", "--layout flat", "--data"),
    ],
)
def test_an_option_that_cannot_act_is_refused(command, option, what, capsys):
    save_line_demonstrations("data.npz")
    out = "--out new" if command.startswith(("train", "sweep")) else ""
    assert run(f"{command} {option} {out}") == 2
    assert capsys.readouterr().err.startswith(f"error: {option.split()[0]} needs {what}")
    assert not Path("new").exists()


def test_constructors_and_train_refuse_alike():
    with pytest.raises(ext.InputError, match=r"^gamma_updates needs final_gamma"):
        new_sac(gamma_updates=5)
    with pytest.raises(ext.InputError, match=r"^width needs the default network"):
        ext.BCPolicy(**spaces_of(Line), network=nn.Linear(2, 2), width=8)
    with pytest.raises(ext.InputError, match=r"^--policy\.depth needs the default network"):
        ext.train("bc", data=line_demonstrations(), network=nn.Linear(2, 2), policy={"depth": 1}, out="new")


def test_saved_files_may_hold_options_that_cannot_act(capsys):
    with options_checked():
        assert run(f"train sac {ONLINE} --steps 20 --policy.gamma_updates 5 --out old") == 0
    assert ext.load("old").config.gamma_updates == 5
    assert run("train sac --config old/config.yaml --out again") == 0
    assert "warning: old/config.yaml: --policy.gamma_updates needs final_gamma" in capsys.readouterr().err
    assert same(weights(ext.load("old")), weights(ext.load("again")))
    assert run("train sac --config old/config.yaml --policy.gamma_updates 6 --out other") == 2
    Path("mine.yaml").write_text("policy.gamma_updates: 5")
    assert run(f"train sac {LINE} --config mine.yaml --out other") == 2


@pytest.mark.parametrize("recipe", registry.recipes())
def test_whatever_has_a_need_is_an_option(recipe):
    config = config_of(RUNS[recipe])
    groups = groups_of(type(config))
    for group in (config, *(attrgetter(path)(config) for path in groups)):
        for kind in type(group).__mro__:
            for need in vars(kind).get("needs", lambda *_: ())(group, Context()):
                assert set(need.names) <= {*flattened(asdict(group), groups), *vars(group)}


# The help


@pytest.mark.parametrize("recipe", registry.recipes())
def test_the_help_shows_ten_options_and_the_way_to_all(recipe, capsys):
    def flags(command):
        with pytest.raises(SystemExit):
            run(f"train {recipe} {command}")
        text = capsys.readouterr().out
        return text, re.findall(r"^  (--\S+)", text, re.MULTILINE)

    (text, few), (_, every) = flags("--help"), flags("--help-all")
    kind = registry.config_class(recipe)
    options = set(map(as_flag, flattened(defaults_of(kind), groups_of(kind)))) - {"--recipe"}
    assert len(set(few) & options) == 10
    assert f"--help-all shows the other {len(options) - 10} options" in " ".join(text.split())
    assert options <= set(every)
    assert len(every) == len(set(every))


def test_options_for_a_paper_stand_apart(capsys):
    with pytest.raises(SystemExit):
        run("train sac --help-all")
    usual, for_papers = capsys.readouterr().out.split("kept to reproduce a paper:")
    for flag in ("--policy.value_network ", "--policy.weight_init ", "--policy.penalties.mean "):
        assert flag in for_papers
        assert flag not in usual


# Complete and frozen


def test_the_saved_config_has_the_shift_that_the_images_gave():
    small = {
        "steps": 8,
        "n_envs": 1,
        "batch_size": 4,
        "warmup_updates": 0,
        "final_episodes": 1,
        "eval_episodes": 1,
    }
    ext.train(
        "tdmpc", env=PixelLine, out="run", policy={"act_with": "actor"}, progress=False, eval_every=8, **small
    )
    assert "image_shift: 0" in Path("run/config.yaml").read_text()  # a side of 16 is too short for any


@pytest.mark.parametrize("new", [new_bc, new_ppo])
@pytest.mark.parametrize("normalize_obs", [True, False])
def test_normalize_obs_turns_standardising_off(new, normalize_obs):
    policy, obs = train(new(normalize_obs=normalize_obs), updates=2), torch.tensor([[0.3, 20.0]])
    assert torch.equal(policy.observations(obs), obs) != normalize_obs


@pytest.mark.parametrize("recipe", registry.recipes())
def test_a_policys_options_are_frozen(recipe):
    with pytest.raises(FrozenInstanceError):
        groups_of(registry.config_class(recipe))["policy"]().width = 8


def test_a_script_may_set_the_discount_of_sac_and_nothing_else():
    policy = new_sac(gamma=0.5)
    policy.config.gamma = 0.7
    assert policy.gamma == 0.7
    for name in ("tau", "gama"):
        with pytest.raises(FrozenInstanceError):
            setattr(policy.config, name, 0.5)
