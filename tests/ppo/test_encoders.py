"""The object-centric networks, object discovery, and their use in other libraries."""

from functools import cache

import gymnasium as gym
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from tianshou.data import Batch
from tianshou.utils.net import discrete
from torch import nn

import encoders
import tianshou_ext as ext
from benchmarks.scores.discovery import scene, score, starts
from benchmarks.tasks import errand
from encoders import Objects
from encoders.detection import category_map
from encoders.ocarl import category_loss, route_and_pool
from encoders.smorl import presence_attention
from encoders.tiles import coordinate_grid
from tests import host_training
from tests.ppo.cases import line_sprites
from tests.tasks import PixelLine, Spot
from tests.vectors import cases
from tianshou_ext.nn.seeding import seeded

CLOSE = {"rtol": 1e-5, "atol": 1e-5}


@pytest.mark.reference
@cases("objects", "category_loss")
def test_category_loss(case):
    case.check(**CLOSE, loss=case.coef * category_loss(case.logits, case.categories))


@pytest.mark.reference
@cases("objects", "category_map")
def test_category_map(case):
    objects = Objects(case.presence[None], case.centre[None], case.label[None].long(), None)
    case.check(
        **CLOSE, categories=category_map(objects, case.n_categories, (case.grid,) * 2, case.threshold)[0]
    )


@pytest.mark.reference
@cases("objects", "coordinate_grid")
def test_coordinate_grid(case):
    case.check(**CLOSE, grid=coordinate_grid(case.height, case.width))


@pytest.mark.reference
@cases("objects", "mix_and_pool")
def test_mix_and_pool(case):
    shape = case.expert_out.shape[2:]
    experts = [lambda cells, s=s: cells.unflatten(1, shape)[:, s] for s in range(shape[0])]
    case.check(**CLOSE, pooled=route_and_pool(experts, case.expert_out.flatten(2), case.categories))


@pytest.mark.reference
@cases("objects", "presence_attention")
def test_presence_attention(case):
    output = presence_attention(case.query, case.key, case.value, case.presence, case.heads, masked=False)
    case.check(**CLOSE, output=output)


@given(st.integers(0, 999), st.floats(0, 1))
def test_routing_equals_the_dense_form(seed, sparsity):
    torch.manual_seed(seed)
    experts, cells = [nn.Linear(4, 3) for _ in range(3)], torch.randn(2, 5, 4, requires_grad=True)
    shares = torch.rand(2, 5, 3) * (torch.rand(2, 5, 3) > sparsity) + torch.tensor([0, 0, 1e-3])
    dense = sum(shares[..., s, None] * expert(cells) for s, expert in enumerate(experts)).amax(1)
    routed = route_and_pool(experts, cells, shares)
    torch.testing.assert_close(routed, dense)
    torch.testing.assert_close(*(torch.autograd.grad(x.sum(), cells) for x in (routed, dense)))


@given(st.integers(0, 999), st.integers(0, 5), st.integers(1, 3))
def test_set_encoders_ignore_order_and_padding(seed, count, padding):
    torch.manual_seed(seed)
    rows, goal = torch.randn(1, count + 1, 6), torch.randn(1, 4)
    other = torch.cat([rows[:, torch.randperm(count)], 50 * torch.randn(1, padding, 6)], 1)
    by_query, by_goal = encoders.QueryAttention(4), encoders.GoalAttention(6, free_queries=2)

    def features(rows):
        presence = (torch.arange(rows.shape[1]) < count).float()[None]
        found = by_query(Objects(presence, rows[..., :2], None, rows[..., 2:]))
        return found, by_goal({"objects": rows, "goal": goal, "count": torch.tensor([count])})

    torch.testing.assert_close(features(rows), features(other))  # which also refuses NaN


def test_the_relational_head_ignores_the_order_of_cells():
    head, cells = encoders.RelationalHead(10, 2), torch.rand(3, 7, 10)
    torch.testing.assert_close(head(cells), head(cells[:, torch.randperm(7)]))


@pytest.mark.parametrize("trunk", [encoders.TileTrunk, encoders.ImpalaTrunk])
def test_sizes_come_from_the_shape_and_a_map_on_another_grid_is_refused(trunk):
    encoder, pixels = encoders.CategoryAwareEncoder(trunk((1, 24, 40)), 2), torch.zeros(2, 1, 24, 40)
    assert encoder(pixels, encoders.Oracle(2)(torch.ones(2, 6, 6))).shape == (2, 15, encoder.size)
    with pytest.raises(ValueError, match=r"grid of \(3, 5\)"):
        encoder(pixels, torch.ones(2, 8, 8, 3))


def test_channels_last_pixels_are_named():
    with pytest.raises(ValueError, match=r"\[N, C, H, W\]"):
        encoders.TileTrunk((3, 16, 16))(torch.zeros(1, 16, 16, 3))


def test_the_tile_trunk_learns_its_floor_once_and_only_in_training():
    trunk, pixels = encoders.TileTrunk((1, 8, 24)), torch.full((1, 1, 8, 24), 90.0)
    pixels[..., :8] = 200
    trunk.eval()(pixels + 1)
    trunk.train()(pixels)
    trunk(pixels + 2)
    assert trunk.floor.unique().tolist() == [90]


# Discovery


@cache
def discovered(name, **options):
    env, labels = scene(name)
    return ext.discover_objects(env, steps=4000, updates=60, **options), *starts(env, labels, 50)


@pytest.mark.parametrize("name", ["hunter", pytest.param("noisy", marks=pytest.mark.slow)])
def test_discovery_finds_hunters_categories(name):
    result = score(*discovered(name))
    assert min(result["f1"], result["ari"]) > 0.95


def test_too_few_categories_are_scored_lower():
    detector, *scenes = discovered("hunter", n_categories=1)
    result = score(detector, *scenes)
    assert (result["categories"], result["f1"], result["ari"]) == (1, 1, 0)


def test_a_shifted_sprite_on_a_textured_background_is_one_category_and_is_located():
    frames = (60 * torch.rand(1, 1, 16, 32)).repeat(200, 1, 1, 1)
    tops, lefts = (8 * torch.randint(n, (200,)) + 3 + torch.randint(-1, 2, (200,)) for n in (2, 4))
    for frame, top, left in zip(frames, tops, lefts, strict=True):
        frame[:, top : top + 2, left : left + 2] = 255
    assert encoders.fit_sprites(frames, max_sprites=6, updates=40).n_categories > 1
    objects = encoders.fit_sprites(frames, max_sprites=6, max_shift=2, updates=300)(frames)
    present = objects.presence > 0.8
    assert present.sum(1).tolist() == [1] * 200
    assert len(objects.label[present].unique()) == 1
    misses = (objects.centre[present] + 1) * torch.tensor([16, 8]) - torch.stack([lefts, tops], 1)
    assert misses.std(0).max() < 0.01


def test_a_detector_draws_a_colour_for_each_category():
    detector, frames, _ = discovered("hunter")
    pictures, plain = detector.draw(frames[:8], zoom=1), frames[:8].movedim(1, -1)
    assert len(pictures[(pictures != plain).any(-1)].unique(dim=0)) == 4


@pytest.mark.parametrize(
    ("frames", "message"),
    [
        (torch.full((9, 3, 16, 16), 80), "no objects"),
        (torch.rand(9, 3, 16, 16), "0 to 255"),
        (torch.full((9, 16, 16, 3), 80), "channels, height, width"),
    ],
)
def test_bad_frames_are_named(frames, message):
    with pytest.raises(ValueError, match=message):
        encoders.fit_sprites(frames, updates=1)


# In other libraries

SHAPE = (3, 16, 16)
IMAGE_ENCODERS = {
    "impala": lambda: encoders.ImpalaEncoder(SHAPE),
    "tile": lambda: encoders.TileTrunk(SHAPE),
    "ocarl": lambda: encoders.OCARLEncoder(SHAPE, line_sprites()),
    "smorl": lambda: encoders.SMORLEncoder(line_sprites()),
}
EVERY_ENCODER = pytest.mark.parametrize(
    ("new_env", "new_encoder"),
    [
        *[pytest.param(PixelLine, new, id=name) for name, new in IMAGE_ENCODERS.items()],
        pytest.param(errand.make, lambda: encoders.GoalAttention(10), id="goal"),
    ],
)


@EVERY_ENCODER
def test_stock_actors_and_critics_train_an_encoder(new_env, new_encoder):
    env = new_env()
    net, obs = ext.EncoderNet(env.observation_space, new_encoder()), Batch(obs=[env.reset(seed=0)[0]]).obs
    if host_training.V1:
        actor, critic = discrete.Actor(net, 3), discrete.Critic(net)
    else:
        actor, critic = (
            discrete.DiscreteActor(preprocess_net=net, action_shape=3),
            discrete.DiscreteCritic(preprocess_net=net),
        )
    (actor(obs)[0][0, 0] + critic(obs)).backward()
    assert all(weight.grad is not None for weight in net.parameters() if weight.requires_grad)


@EVERY_ENCODER
def test_stable_baselines_gives_an_encoder_the_pixels_that_tianshou_does(new_env, new_encoder):
    env = new_env()
    kind = "MultiInputPolicy" if isinstance(env.observation_space, gym.spaces.Dict) else "CnnPolicy"
    policy = PPO(kind, env, policy_kwargs=extractor(new_encoder)).policy.eval()
    obs, encoder = env.reset(seed=0)[0], policy.features_extractor.network.encoder
    expected = ext.EncoderNet(env.observation_space, encoder).eval()(np.array([obs]))[0]
    torch.testing.assert_close(policy.extract_features(policy.obs_to_tensor(obs)[0]), expected)


def extractor(new_encoder):
    return {
        "features_extractor_class": ext.EncoderExtractor,
        "features_extractor_kwargs": {"new_encoder": new_encoder},
    }


@pytest.mark.slow
def test_stable_baselines_ppo_learns_through_ocarls_encoder():
    with seeded(0, torch.device("cpu")):
        detector = ext.discover_objects(Spot(), steps=100, updates=10, max_sprites=4)
    options = extractor(lambda: encoders.OCARLEncoder(SHAPE, detector))
    envs = make_vec_env(Spot, 16, seed=0)
    model = PPO("CnnPolicy", envs, 3e-3, n_steps=8, n_epochs=4, policy_kwargs=options, seed=0)
    assert evaluate_policy(model, envs, 64, deterministic=False)[0] < 0.5
    assert evaluate_policy(model.learn(2000), envs, 64, deterministic=False)[0] > 0.9
