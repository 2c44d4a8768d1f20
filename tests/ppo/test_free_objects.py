"""Objects that move freely: their discovery, the choice between the detectors, and learners that use them."""

from functools import cache

import gymnasium as gym
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import encoders
import tianshou_ext as ext
from benchmarks.scores.free_discovery import errand_frames, score
from benchmarks.tasks import free_errand
from encoders.centres import fit_centres
from encoders.cutouts import find_cutouts, paste, pose
from encoders.discovery import METHODS, explained_share
from tests.cases import same, weights
from tests.commands import SHORT
from tests.commands import run as run_command
from tests.runs.test_export import assert_plays_as_its_agent
from tianshou_ext.nn.seeding import seeded

ERRAND = f"--env benchmarks.tasks.free_errand:make {SHORT} --eval-episodes 2 --n-envs 2"


@cache
def errand_cutouts():
    with seeded(0, torch.device("cpu")):
        return find_cutouts(errand_frames(300)[0])


def bar(angle, length=6.0):
    """A patch [1, 2, 21, 21] of a soft, white bar."""
    y, x = torch.meshgrid(*[torch.arange(-10.0, 11)] * 2, indexing="ij")
    along, across = x * np.cos(angle) + y * np.sin(angle), y * np.cos(angle) - x * np.sin(angle)
    return torch.exp(-((2 * along / length) ** 2) - (6 * across / length) ** 2).expand(1, 2, -1, -1)


@given(st.floats(0, np.pi), st.floats(5, 8))
def test_the_pose_turns_with_an_object_and_its_radius_grows_with_it(angle, length):
    radius, *harmonics = pose(bar(angle, length))[0]
    assert radius == pytest.approx(length * (1 / 8 + 1 / 72) ** 0.5, rel=0.01)
    second = 0.8 * np.array([np.cos(2 * angle), np.sin(2 * angle)])  # (9 − 1) / (9 + 1)
    np.testing.assert_allclose(harmonics[:4], [0, 0, *second], atol=0.01)


def test_a_later_patch_hides_an_earlier_one_and_the_edge_cuts_it():
    patches = torch.ones(1, 2, 2, 4, 4)
    patches[0, 0, 0] = 0.5
    scenes, seen = paste(torch.zeros(1, 1, 4, 8), patches, torch.tensor([[[4.0, 2], [7, 2]]]))
    torch.testing.assert_close(scenes[0, 0, 1], torch.tensor([0, 0, 0.5, 0.5, 0.5, 1, 1, 1]))
    torch.testing.assert_close(seen, torch.tensor([[0.75, 0.75]]))


def test_kinds_that_share_a_colour_or_a_shape_are_told_apart():
    assert errand_cutouts().n_categories == len(free_errand.KINDS) + 1


@pytest.mark.parametrize("updates", [350, 1])
@pytest.mark.slow
def test_centres_are_found_among_objects_that_touch_but_not_without_training(updates):
    result = score(fit_centres(errand_cutouts(), updates), *errand_frames(50))
    assert (result["f1"] > 0.9 and result["ari"] > 0.6) == (updates > 1)


def test_pixel_noise_is_not_something_to_explain():
    objects = 200 * bar(1.0)[:, :1].repeat(200, 1, 1, 1)
    frames, background = objects + 30 * torch.randn_like(objects), torch.zeros(1, 21, 21)
    found = [explained_share(frames, part * objects, background) for part in (0, 0.5, 1)]
    assert found == pytest.approx([0, 0.75, 1], abs=0.03)


class Window(gym.Env):
    """A camera that jumps about a landscape by up to `reach` pixels."""

    observation_space, action_space = gym.spaces.Box(0, 255, (32, 32, 3), np.uint8), gym.spaces.Discrete(2)

    def __init__(self, reach):
        self.reach = reach
        self.landscape = np.random.default_rng(0).integers(256, size=(40, 40, 3)).repeat(4, 0).repeat(4, 1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.step(0)[0], {}

    def step(self, action):
        y, x = self.np_random.integers(self.reach + 1, size=2)
        return np.uint8(self.landscape[y : y + 32, x : x + 32]), 0.0, False, False, {}


def test_a_moving_camera_is_warned_of_and_a_still_scene_is_refused():
    with pytest.warns(UserWarning, match="unreliable.*still camera.*detector of your own"):
        ext.discover_objects(Window(100), steps=200, updates=5)
    with pytest.raises(ext.InputError, match=r"no objects.*objects that move.*detector of your own"):
        ext.discover_objects(Window(0), steps=50, updates=5)


class FlickeringWindow(Window):
    """Its landscape is faint beside the changes of its light."""

    def step(self, action):
        view, *rest = super().step(action)
        return np.uint8((170 + view // 4) * self.np_random.choice([1, 1, 1, 0.6, 0.2])), *rest


@pytest.mark.parametrize("method", ["auto", "lit_sprites"])
def test_a_changing_light_does_not_hide_a_moving_camera(method):
    with pytest.warns(UserWarning, match="unreliable.*lit sprites explain"):
        ext.discover_objects(FlickeringWindow(100), steps=200, updates=5, method=method)


def two_discs(count, side=32):
    """Episodes of one step, whose frames show a red and a blue disc anywhere."""
    y, x = np.mgrid[:side, :side]
    frames = np.zeros((count, 2, side, side, 3), np.uint8)
    for frame in frames.reshape(-1, side, side, 3):
        for channel, (row, column) in zip((0, 2), np.random.uniform(5, side - 5, (2, 2)), strict=True):
            frame[np.hypot(y - row, x - column) < 3.5] = 255 * np.eye(3)[channel]
    return ext.Episodes([ext.Episode(pair, np.float32(np.random.rand(1, 1))) for pair in frames])


@pytest.mark.slow
@pytest.mark.parametrize("side", [32, 30])
def test_free_objects_in_recordings_get_the_centre_detector_at_any_size(side, capsys):
    detector = ext.discover_objects(data=two_discs(150, side), updates=75, max_sprites=8)
    assert (type(detector), detector.n_categories) == (encoders.CentreDetector, 2)
    said = capsys.readouterr().err
    assert "Chose CentreDetector" in said
    assert ("sprites explain" in said) == (side == 32)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"env": Window(0)}, "give one"),
        ({"method": "slots"}, "auto, lit_sprites, sprites, centres"),
        ({"method": "centres", "max_shift": 1}, "max_shift is an option of the sprite model"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(ext.InputError, match=message):
        ext.discover_objects(data=two_discs(2), **options)


@pytest.mark.parametrize(
    ("side", "dusk", "options", "methods"),
    [
        (32, 1, {}, ["sprites", "centres"]),
        (30, 1, {}, ["centres"]),
        (30, 1, {"tile": 6}, ["sprites", "centres"]),
        (32, 1, {"n_categories": 2}, ["sprites"]),
        (32, 2, {}, ["lit_sprites", "sprites", "centres"]),
        (32, 2, {"max_shift": 1}, ["lit_sprites", "sprites"]),
        (30, 2, {}, ["centres"]),
    ],
)
def test_each_method_says_whether_it_applies(side, dusk, options, methods):
    frames = torch.full((10, 3, side, side), 200)
    frames[:3] //= dusk
    assert [name for name, method in METHODS.items() if method.applies(frames, options)] == methods


def test_options_of_sprites_are_refused_where_no_tile_fits():
    with pytest.raises(ext.InputError, match="give a tile"):
        ext.discover_objects(data=two_discs(2, side=30), n_categories=2)


@pytest.mark.filterwarnings("ignore:the discovered objects are unreliable")
@pytest.mark.parametrize("recipe", [pytest.param("smorl", marks=pytest.mark.slow), "ocarl"])
def test_a_run_on_free_objects_resumes_without_discovering_again_and_exports(recipe, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    discovery = "--discovery.method centres --discovery.steps 150 --discovery.updates 2"
    command = f"train {recipe} {ERRAND} {discovery} --rollout-steps 8 --batch-size 8 --out run --steps"
    assert run_command(f"{command} 170") == 0
    first = ext.load("run")
    assert ("goal" in first.observations.spaces) == (recipe == "smorl")
    monkeypatch.setattr(encoders, "discover", None)
    assert run_command(f"{command} 200") == 0
    assert same(weights(first.detector), weights(ext.load("run").detector))
    if recipe == "smorl":
        assert run_command("export run --out policy.onnx") == 0
        assert_plays_as_its_agent("policy.onnx", ext.Agent.load("run"), free_errand.make())


def test_the_goal_chooses_what_smorl_attends_to():
    attention = encoders.QueryAttention(code_size=1, goal_size=2)
    objects = encoders.Objects(torch.ones(2, 2), torch.eye(2).expand(2, 2, 2), None, torch.zeros(2, 2, 1))
    assert not torch.allclose(*attention(objects, 5 * torch.eye(2)))
    assert torch.allclose(*attention(objects, torch.ones(2, 2)))


@pytest.fixture
def clone_options(monkeypatch):
    """For a clone from objects, whose first run may discover them and no later one."""
    discover = encoders.discover

    def once(frames):
        monkeypatch.setattr(encoders, "discover", None)
        return discover(frames, method="centres", updates=2)

    monkeypatch.setattr(encoders, "discover", once)
    return {"data": two_discs(40), "encoder": "objects", "batch_size": 4}


@pytest.mark.filterwarnings("ignore:the discovered objects are unreliable")
def test_a_clone_reads_discovered_objects_and_loads_and_resumes_with_them(clone_options, tmp_path):
    ext.train("bc", steps=2, out=tmp_path, policy={"encoder_updates": 4}, **clone_options)
    first = ext.load(tmp_path).features.encoder
    ext.train("bc", steps=4, out=tmp_path, policy={"encoder_updates": 4}, **clone_options)
    second = ext.load(tmp_path).features.encoder
    assert same(weights(first.detector), weights(second.detector))
    assert not same(weights(first.attention), weights(second.attention))


@pytest.mark.filterwarnings("ignore:the discovered objects are unreliable")
def test_a_clone_from_objects_has_two_stages_and_starts_another(clone_options, tmp_path):
    ext.train("bc", steps=8, out=tmp_path / "first", policy={"chunk_size": 3}, **clone_options)
    ext.train("bc", steps=8, out=tmp_path / "second", init=tmp_path / "first", **clone_options)
    for run in ("first", "second"):
        clone = ext.load(tmp_path / run)
        assert (clone.chunk_size, clone.config.encoder_updates) == (3, 2)
