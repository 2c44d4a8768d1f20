"""Objects keep their categories when the light changes."""

from functools import cache

import gymnasium as gym
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import encoders
import tianshou_ext as ext
from benchmarks.scores.discovery import score, starts
from encoders.lights import fit_lit_sprites, in_light_of, light_changes
from encoders.tiles import cut, join
from tests.cases import same, weights
from tests.commands import SHORT
from tests.commands import run as run_command
from tests.runs.test_export import assert_plays_as_its_agent

FLOOR, BAR = (60, 160, 60), (240, 240, 240)
KINDS = np.array([FLOOR, (240, 40, 40), (40, 40, 240), (240, 240, 40), (40, 250, 250)])
GHOST = 4


class Evening(gym.Env):
    """Three rows of tiles over a status bar. The tiles are often dim and blue, and the bar never is."""

    observation_space, action_space = gym.spaces.Box(0, 255, (16, 16, 3), np.uint8), gym.spaces.Discrete(2)

    def __init__(self, ghosts=False):
        self.ghosts = ghosts

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.step(0)[0], {}

    def step(self, action):
        self.labels = self.np_random.choice(4, (4, 4), p=[0.79, 0.07, 0.07, 0.07])
        self.labels[3], darkness = 0, self.np_random.choice([0, 0, 0, 0.3, 0.6])
        if self.ghosts and darkness:
            self.labels[self.np_random.integers(3), self.np_random.integers(4)] = GHOST
        colours = (1 - darkness) * KINDS[self.labels] + darkness * np.array([0, 10, 60])
        colours[3] = BAR
        return np.uint8(colours.repeat(4, 0).repeat(4, 1)), 0.0, False, False, {}


gym.register("Evening-v0", Evening, max_episode_steps=5)
QUICK = {"tile": 4, "max_sprites": 16, "updates": 60}


def evening(**options):
    return starts(Evening(**options), lambda env: env.labels, 200)


def hunter(noise):
    return starts(gym.make("TianshouExt/Hunter-v0", noise=noise), lambda env: 0, 100)[0]


@cache
def discovered(method="auto", **options):
    return ext.discover_objects(Evening(**options), steps=400, method=method, **QUICK)


def test_each_kind_has_one_category_in_every_light_but_not_with_plain_sprites():
    assert type(discovered()) is encoders.LitSprites
    assert score(discovered(), *evening()) == {"f1": 1, "ari": 1, "categories": 3, "true_categories": 3}
    plain = score(discovered("sprites"), *evening())
    assert max(plain["f1"], plain["ari"]) < 0.8


def test_frames_are_redrawn_in_their_own_light_and_the_bar_in_none():
    frames, _ = evening()
    assert discovered().lit.tolist() == [True] * 12 + [False] * 4
    assert (discovered().redraw(frames) - frames).abs().mean() < 2


def test_an_object_that_only_the_night_shows_is_found():
    frames, truth = evening(ghosts=True)
    assert type(discovered(ghosts=True)) is encoders.LitSprites
    found = discovered(ghosts=True)(frames)
    assert torch.equal(found.presence > 0.8, torch.tensor(truth > 0).flatten(1))
    labels = found.label.view(truth.shape).numpy()
    assert not set(labels[truth == GHOST]) & set(labels[(truth > 0) & (truth != GHOST)])


@pytest.mark.parametrize("noise", [0, 0.1])
def test_neither_objects_nor_pixel_noise_are_a_change_of_light(noise):
    frames = hunter(noise)
    assert not light_changes(frames, tile=8)
    assert light_changes(torch.cat([frames, frames[:30] // 2]), tile=8)


@pytest.mark.parametrize("channels", [1, 3])
def test_in_one_light_they_are_plain_sprites(channels):
    frames = hunter(noise=0)[:, :channels]
    detector = fit_lit_sprites(frames, updates=5)
    (sprites,) = detector.models
    torch.testing.assert_close(detector(frames), sprites(frames))


@given(st.sampled_from([1, 3]), st.floats(0, 1), st.floats(0, 50))
def test_an_image_is_brought_into_the_light_of_each_frame(channels, gain, glow):
    image = torch.randint(200, (channels, 6, 9), dtype=torch.uint8)
    frames = torch.stack([image.float(), gain * image.flip(0) + glow])
    torch.testing.assert_close(in_light_of(frames, image), frames, atol=0.01, rtol=0)


def test_a_faint_image_gets_the_glow_of_a_light_too():
    image = torch.randint(180, 200, (3, 6, 9), dtype=torch.uint8)
    frames = 0.2 * image[None] + 50
    torch.testing.assert_close(in_light_of(frames, image), frames, atol=0.01, rtol=0)


@given(*[st.integers(1, 3)] * 4)
def test_join_undoes_cut(channels, rows, columns, tile):
    pixels = torch.rand(2, channels, rows * tile, columns * tile)
    assert torch.equal(join(cut(pixels, pixels.shape[1:], tile), pixels.shape[1:], tile), pixels)


@pytest.mark.slow
def test_a_run_saves_resumes_and_exports_its_lights(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    discovery = "--discovery.method lit_sprites --discovery.steps 150 --discovery.updates 40 --policy.tile 4"
    sizes = "--eval-episodes 2 --n-envs 2 --rollout-steps 8 --batch-size 8"
    command = f"train ocarl --env Evening-v0 {SHORT} {discovery} {sizes} --out run --steps"
    assert run_command(f"{command} 170") == 0
    first = ext.load("run").detector
    assert run_command(f"{command} 200") == 0
    assert same(weights(first), weights(ext.load("run").detector))
    assert score(first, *evening())["ari"] == 1
    assert run_command("export run --out policy.onnx") == 0
    assert_plays_as_its_agent("policy.onnx", ext.Agent.load("run"), gym.make("Evening-v0"))
