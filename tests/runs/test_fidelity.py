"""A run does what its command and its files say, or is refused."""

import io
import json
import shutil
import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import redirect_stdout, suppress
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml

import tianshou_ext as ext
from tests.cases import same, weights
from tests.commands import ONLINE, run
from tests.tasks import Line, PixelLine, save_line_demonstrations
from tianshou_ext.interrupts import Interrupted, stoppable
from tianshou_ext.runs.folder import environment_for

SAC = f"train sac {ONLINE} --steps 20"
SKILLS = "train skills --steps 2 --batch-size 8 --policy.skill_length 3 --progress false"
SPACES = {"observation_space": Line.observation_space, "action_space": Line().action_space}


@pytest.fixture(autouse=True)
def inside(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def edit_config(folder, steps, **policy):
    config = yaml.safe_load((file := Path(folder, "config.yaml")).read_text())
    file.write_text(yaml.safe_dump(config | {"steps": steps, "policy": config["policy"] | policy}))


def test_an_edited_config_may_only_extend_its_run(capsys):
    assert run(f"{SAC} --out run") == 0
    edit_config("run", 30, gamma=0.5)
    assert run("train sac --config run/config.yaml --out run") == 2
    assert "gamma" in capsys.readouterr().err
    edit_config("run", 30, gamma=ext.load("run").gamma)
    assert run("train sac --config run/config.yaml --out run") == 0
    assert json.loads(Path("run/result.json").read_text())["env_steps"] == 30


def test_the_checkpoint_of_another_seed_is_refused(capsys):
    assert run(f"{SAC} --out ours") == run(f"{SAC} --seed 1 --out theirs") == 0
    shutil.copy("theirs/policy.pt", "ours")
    shutil.copytree("theirs/replay", "ours/replay", dirs_exist_ok=True)
    assert run(f"{SAC} --steps 30 --out ours") == 2
    assert "policy.pt is the checkpoint of another run" in capsys.readouterr().err


def test_inputs_are_compared_by_their_contents(capsys):
    save_line_demonstrations("data.npz")
    assert run(f"{SKILLS} --data data.npz --out runs/a") == 0
    Path("data.npz").rename("moved.npz")
    assert run(f"{SKILLS} --data ./moved.npz --steps 4 --out runs/a") == 0
    assert ext.load("runs/a").n_updates == 4
    save_line_demonstrations("other.npz", unused=[1])
    for name, cause in [("other.npz", "is not the --data with which"), ("absent.npz", "is no file")]:
        assert run(f"{SKILLS} --data {name} --steps 4 --out runs/a") == 2
        assert f"{name} {cause}" in capsys.readouterr().err

    assert run(f"{SKILLS} --data moved.npz --steps 4 --seed 1 --out runs/b") == 0
    shutil.copytree("runs/b", "runs/copy")
    assert run("plot runs --out table.md") == 0
    printed = capsys.readouterr().out
    assert "| skills | 2 |" in printed
    assert f"the options and seed of {Path('runs/b')}: {Path('runs/copy')}" in printed


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"policy:\n  gamma: 0.5\nseed: 1\npolicy:\n  reward_scale: 2\n", "gives policy more than once"),
        (b"policy.gamma: 0.5\npolicy:\n  gamma: 0.6\n", "gives policy.gamma more than once"),
        ("seed: 1".encode("utf-16"), "utf-8"),
        ("# café\nseed: 1".encode("cp1252"), "utf-8"),
    ],
)
def test_a_config_file_that_cannot_be_applied_whole_is_refused(content, cause, capsys):
    Path("options.yaml").write_bytes(content)
    assert run(f"{SAC} --config options.yaml --out run") == 2
    assert cause in capsys.readouterr().err
    with pytest.raises(ext.InputError, match=cause):
        ext.train("sac", env=Line, config="options.yaml", out="run")


class Moves(Line):
    steps = 0

    def step(self, action):
        self.steps += 1
        if self.steps == 8 and not Path("moved").exists():
            Path("run").rename("moved")
        return super().step(action)


def test_a_run_whose_folder_is_moved_stops_and_goes_on_there(capfd):
    command = f"{SAC} --env {__name__}:Moves --checkpoint-every 4"
    assert run(f"{command} --out run") == 2
    assert capfd.readouterr().err == "error: run was moved or deleted while its run was writing to it\n"
    assert not Path("run").exists()
    assert run(f"{command} --out moved") == 0


def test_a_tilde_is_the_home_folder_and_the_result_defines_its_success(tmp_path, monkeypatch):
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(tmp_path / "home"))
    assert run(f"{SAC} --out '~/run'") == 0
    ext.load("~/run").save("~/policy.pt")
    assert ext.evaluate("~/policy.pt", env=Line, episodes=1)["episodes"] == 1
    assert [path.name for path in tmp_path.iterdir()] == ["home"]
    rule = json.loads(Path("home/run/result.json").read_text())["success_rule"]
    assert rule == {"key": "success", "success": "any step", "success_last": "last step"}


def test_help_survives_a_pipe_on_windows():
    with redirect_stdout(pipe := io.TextIOWrapper(io.BytesIO(), encoding="cp1252")), suppress(SystemExit):
        run("train sac --help")
    print("γ", file=pipe, flush=True)
    assert b"--policy.gamma" in pipe.buffer.getvalue()


def test_ctrl_c_waits_for_an_import_to_end(monkeypatch):
    Path("slow_start.py").write_text("import signal\nsignal.raise_signal(signal.SIGINT)\nwhole = True")
    monkeypatch.syspath_prepend(Path.cwd())
    with pytest.raises(Interrupted), stoppable():
        import_module("slow_start")
        time.sleep(60)
        pytest.fail("it went on")
    assert sys.modules["slow_start"].whole


@pytest.mark.parametrize("replaced", [False, True])
def test_ctrl_c_stops_code_that_swallows_or_replaces_it(replaced):
    with pytest.raises(Interrupted), stoppable():
        try:
            signal.raise_signal(signal.SIGINT)
        except KeyboardInterrupt:
            if replaced:
                raise ImportError from None
        time.sleep(60)
        pytest.fail("it went on")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"gamma": "0.9"}, r"gamma must be float \| None, not '0.9'"),
        ({"obs_keys": "arm"}, "obs_keys must be list"),
        ({"deterministic_eval": "false"}, "deterministic_eval must be bool"),
        ({"device": "gpu"}, "the device 'gpu' cannot be used"),
        ({"action_space": [SPACES["action_space"]]}, "must be one Gymnasium space"),
    ],
)
def test_a_constructor_names_the_argument_that_is_wrong(arguments, cause):
    with pytest.raises(ext.InputError, match=cause):
        ext.SACPolicy(**SPACES | arguments)


def test_a_count_may_be_any_whole_number():
    assert type(ext.SkillVAEPolicy(**SPACES, skill_length=np.float32(3)).horizon) is int
    with pytest.raises(ext.InputError, match=r"skill_length must be int, not 2\.5"):
        ext.SkillVAEPolicy(**SPACES, skill_length=2.5)


def test_loading_blames_the_device_and_not_the_file():
    ext.SACPolicy(**SPACES).save("policy.pt")
    with pytest.raises(ext.InputError, match=r"^the device 'cuda:99'"):
        ext.load("policy.pt", device="cuda:99")


def test_an_agent_takes_any_form_of_an_observation_and_refuses_the_rest():
    env = PixelLine()
    agent = ext.Agent(
        ext.SACPolicy(**SPACES | {"observation_space": env.observation_space}), deterministic=True
    )
    image = (start := env.reset(seed=0))[0]
    assert agent.act(torch.tensor(image, dtype=torch.float32, requires_grad=True)) == agent.act(image)
    for obs, cause in [
        (image / 510, "0 to 255"),
        (start, "observation alone"),
        ([[1], [1, 2]], "not an array"),
    ]:
        with pytest.raises(ext.InputError, match=cause):
            agent.act(obs)
    with pytest.raises(ext.InputError, match=r"Agent\.load"):
        ext.Agent("policy.pt")


@pytest.mark.parametrize(
    ("given", "is_same"),
    [
        ("./tasks/reach.py:make", True),
        ("tasks.reach:make", True),
        ("link.py:make", True),
        ("<make>", True),
        ("reach.py:make", False),
        ("tasks/reach.py:other", False),
        ("Pendulum-v1", False),
    ],
)
def test_an_environment_keeps_its_arguments_however_it_is_spelt(given, is_same):
    Path("tasks").mkdir()
    for file in ("tasks/reach.py", "reach.py"):
        Path(file).touch()
    Path("link.py").symlink_to("tasks/reach.py")
    Path("config.yaml").write_text(yaml.safe_dump({"env": "tasks/reach.py:make", "env_kwargs": {"limit": 7}}))
    assert environment_for(".", given) == (given, {"limit": 7} if is_same else {})


def test_runs_in_threads_give_what_each_gives_alone():
    def weights_of(out):
        options = {"steps": 30, "n_envs": 2, "eval_every": 30, "eval_episodes": 1, "final_episodes": 1}
        return weights(ext.train("sac", env=Line, out=out, progress=False, **options).agent.policy)

    with ThreadPoolExecutor() as pool:
        assert same(*pool.map(weights_of, "ab"))


def test_a_closed_terminal_does_not_stop_a_run_under_nohup():
    before = signal.signal(signal.SIGHUP, signal.SIG_IGN)
    try:
        with stoppable() as stop:
            signal.raise_signal(signal.SIGHUP)
    finally:
        signal.signal(signal.SIGHUP, before)
    assert not stop.number
