from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box
from tianshou.data import Batch
from tianshou.utils.torch_utils import policy_within_training_step
from torch import nn

import encoders
import tianshou_ext as ext
from benchmarks.tasks import errand
from tests import host_training
from tests.cases import same, train, weights
from tests.ppo.cases import line_sprites, new_ocarl, new_ppo, new_smorl
from tests.tasks import Line, PixelLine, Spot
from tests.vectors import cases
from tianshou_ext.algorithms.ppo import losses
from tianshou_ext.config.merging import policy_options
from tianshou_ext.runs.evaluation import Evaluator

CLOSE = {"rtol": 1e-5, "atol": 1e-5}
ERRAND = errand.Errand.observation_space
RRL = {"detector": None, "show_categories": False, "category_weight": 0, "routing": False}


def for_env(kind, env, **options):
    return kind(observation_space=env.observation_space, action_space=env.action_space, **options)


@pytest.mark.reference
@cases("objects", "gae")
def test_advantages(case):
    given = {name: np.array(value) for name, value in case.inputs.items()}
    terminated = given["terminated"].astype(bool)
    end = terminated | given["truncated"].astype(bool)
    end[:, -1] = True
    rows = (x.ravel() for x in (given["reward"], given["value"], given["next_value"], terminated, end))
    advantage = losses.advantages(*rows, case.gamma, case.gae_lambda).reshape(end.shape)
    case.check(**CLOSE, advantage=advantage, returns=advantage + given["value"])


@pytest.mark.reference
@cases("objects", "ppo_loss")
def test_the_policys_own_step_has_the_originals_loss_and_gradients(case, monkeypatch):
    class Given(nn.Module):
        def __init__(self):
            super().__init__()
            self.outputs = nn.Parameter(torch.cat([case.value[:, None], case.logits], 1).detach())

        def forward(self, obs):
            return self.outputs[: len(obs)]

    options = {
        name: case.inputs[name] for name in ("eps_clip", "dual_clip", "value_clip", "vf_coef", "ent_coef")
    }
    monkeypatch.setattr("tianshou_ext.algorithms.ppo.policy.MAX_GRAD_NORM", None)
    if not case.normalize_advantage:
        monkeypatch.setattr(losses, "normalize", torch.clone)
    policy = new_ppo(
        action_space=gym.spaces.Discrete(case.logits.shape[1]), encoder=nn.Identity(), head=Given(), **options
    )
    given = (case.action, case.logp_old, case.advantage, case.value_old, case.returns)
    report, gradient = policy._step((torch.zeros(len(case.value), 2),), *given), policy.head.outputs.grad
    assert report.pop("aux_loss") == 0
    case.check(**CLOSE, **report, grad_value=gradient[:, 0], grad_logits=gradient[:, 1:])


def test_equal_advantages_and_a_lone_one_stay_finite():
    assert losses.normalize(torch.ones(4)).tolist() == [0] * 4
    assert losses.normalize(torch.ones(1)).tolist() == [1]


def test_the_papers_networks_have_the_papers_sizes():
    def size(kind, recipe, **options):
        policy = for_env(
            kind, gym.make("TianshouExt/Hunter-v0"), **policy_options(recipe, "paper"), **options
        )
        return sum(weight.numel() for weight in policy.parameters() if weight.requires_grad)

    detector = encoders.SpriteModel((3, 64, 64), 4, 4)
    assert size(ext.ObjectCentricPPOPolicy, "ppo") == 756_298
    assert size(ext.OCARLPolicy, "ocarl", detector=detector) == 135_855
    assert size(ext.SMORLPolicy, "smorl", detector=detector) == 9_342


def test_each_frame_is_detected_once_and_encoded_once_a_pass():
    policy, seen = new_ocarl(), {"detector": 0, "trunk": 0}
    for name, module in (("detector", policy.detector), ("trunk", policy.encoder.trunk)):
        module.register_forward_hook(lambda _, x, __, name=name: seen.update({name: seen[name] + len(x[0])}))
    before = weights(policy.detector)
    host_training.train_on_policy(
        policy, host_training.collector_for(policy, partial(PixelLine, goal=9)), 1, 40, 16, repeat=3
    )
    # Four more for the values at which the rollout was cut. The remainder of 8 joins the second minibatch.
    assert seen == {"detector": 40 + 4, "trunk": 40 + 4 + 3 * 40}
    assert policy.n_updates == 2 * 3
    assert same(before, weights(policy.detector))


def test_stored_numbers_are_those_of_a_second_pass():
    policy = train(new_ppo(), partial(Line, goal=0.1))
    collector = host_training.collector_for(policy, Line)
    with policy_within_training_step(policy):
        collector.collect(n_step=20)
    batch = policy.process_fn(
        collector.buffer.sample(0)[0], collector.buffer, collector.buffer.sample_indices(0)
    )
    np.testing.assert_allclose(
        policy.return_scale * batch.policy.value_and_logp[:, 0], policy.values(batch.obs), 1e-4
    )
    assert abs(policy.learn(batch).approx_kl) < 1e-6


@pytest.mark.parametrize("trained_rows", [0, 4])
def test_rows_collected_at_random_are_refused(trained_rows):
    policy = new_ppo()
    collector = host_training.collector_for(policy, Line)
    with policy_within_training_step(policy), pytest.raises(ext.InputError, match="at random"):
        collector.collect(n_step=8, random=True)
        if trained_rows:
            collector.collect(n_step=trained_rows)
        policy.process_fn(collector.buffer.sample(0)[0], collector.buffer, collector.buffer.sample_indices(0))


@pytest.mark.parametrize(("miss_rate", "learns"), [(0.0, True), (1.0, False)])
def test_smorl_names_the_spot_only_if_it_is_detected(miss_rate, learns, tmp_path):
    new_env = partial(Spot, start=-2)
    detector = ext.discover_objects(new_env(), steps=100, updates=10, max_sprites=4)
    policy = for_env(ext.SMORLPolicy, new_env(), detector=detector, miss_rate=miss_rate, lr=1e-2)
    host_training.train_on_policy(
        policy, host_training.collector_for(policy, new_env, count=16), 8, 64, 32, 2
    ).save(tmp_path / "p")
    score = Evaluator(ext.load(tmp_path / "p"), new_env, 20)(100, seed=0)["return"]
    assert score > 0.9 if learns else score < 0.45


def test_box_actions_learn_to_reach_the_goal():
    policy, line = new_ppo(), partial(Line, goal=0.5)
    assert Evaluator(policy, line, 20)(40, seed=0)["success"] < 0.3
    host_training.train_on_policy(
        policy, host_training.collector_for(policy, line, count=16), 12, 192, 64, repeat=4
    )
    assert Evaluator(policy, line, 20)(40, seed=0)["success"] > 0.9


def test_the_goals_attention_is_trained_and_saved(tmp_path):
    policy = for_env(ext.SMORLPolicy, errand.make(), queries=1, heads=2, head_size=4)
    train(policy, errand.make, updates=2).save(tmp_path / "p")
    assert policy.head[0].in_features == 3 * 2 * 4
    assert ext.Agent.load(tmp_path / "p").act(errand.make([8]).reset(seed=0)[0]) in range(4)


def test_own_networks_and_their_loss_are_used_and_asked_for_at_load(tmp_path):
    class Blobs(encoders.Detector):
        def forward(self, pixels):
            zeros = pixels.new_zeros(len(pixels), 1, 2)
            return encoders.Objects(1 + zeros[..., 0], zeros, zeros[..., 0].long(), pixels[:, :1, 0] / 255)

    class Encoder(nn.Linear):
        def forward(self, pixels, objects):
            return super().forward(objects.code[:, 0])

        def with_loss(self, pixels, objects):
            return self(pixels, objects), 1e3 * self.bias.sum()

    def networks():
        return {"encoder": Encoder(16, 3), "head": nn.Linear(3, 2), "detector": Blobs(1, 16)}

    policy = new_ppo(PixelLine, **networks())
    bias = policy.encoder.bias.clone()
    train(policy, PixelLine).save(tmp_path / "p")
    torch.testing.assert_close(bias - policy.encoder.bias, torch.full((3,), 12 * 1.5e-3), atol=1e-3, rtol=0)
    assert same(weights(policy), weights(ext.load(tmp_path / "p", **networks())))
    with pytest.raises(ext.InputError, match="pass it again"):
        ext.load(tmp_path / "p")


@pytest.mark.parametrize("shape", [(16, 24, 3), (3, 16, 24), (16, 24), (16, 24, 1)])
@pytest.mark.parametrize("kind", [ext.OCARLPolicy, ext.SMORLPolicy])
def test_any_layout_of_a_frame_with_no_objects_gives_finite_numbers(kind, shape):
    detector = encoders.SpriteModel((3 if 3 in shape else 1, 16, 24), 2, 2)
    detector.frequency.data[0] = 1e3
    space = Box(0, 255, shape, np.uint8)
    policy = kind(observation_space=space, action_space=Line().action_space, detector=detector)
    obs = np.full((2, *shape), 128, np.uint8)
    assert not policy.perception.detect(obs)["presence"].any()
    assert np.isfinite(policy.values(obs)).all()
    assert np.isfinite(policy(Batch(obs=obs)).act).all()


@pytest.mark.parametrize(
    ("new", "options", "message"),
    [
        (new_ocarl, {"observation_space": Box(0, 1, (16, 16, 3))}, "images must be uint8"),
        (new_ocarl, {"observation_space": Box(0, 1, (16, 16))}, "needs one image"),
        (new_ocarl, {"observation_space": Box(0, 255, (32, 32, 3), np.uint8)}, "detector failed"),
        (new_ocarl, {"detector": None}, "needs a detector"),
        (new_ocarl, RRL | {"miss_rate": 0.1}, "miss_rate needs a detector"),
        (new_ocarl, {"detector": nn.Identity()}, "must be an encoders.Detector"),
        (new_ocarl, {"detector": encoders.Oracle(2)}, "no key 'labels'"),
        (new_smorl, {"detector": None}, "needs a detector"),
        (new_ppo, {"head": nn.Linear(32, 5)}, r"must give \[B, 2\]"),
        (new_ppo, {"action_space": gym.spaces.MultiBinary(2)}, "Discrete or a Box"),
        (new_ppo, {"observation_space": Box(0, 1, (64, 64))}, "looks like a grey image"),
        (new_ppo, {"encoder": nn.Unflatten(1, (2, 1))}, "must give 2 axes"),
        (new_smorl, {"heads": 2}, "there is no goal"),
        (
            new_smorl,
            {"detector": None, "observation_space": ERRAND, "obs_keys": ["objects"]},
            "reads exactly",
        ),
        (new_ppo, {"dual_clip": 1.0}, "must exceed 1"),
    ],
)
def test_bad_input_is_named(new, options, message):
    with pytest.raises(ext.InputError, match=message):
        new(**options)


def test_a_detector_that_nothing_reads_is_refused():
    for new, options in ((new_ppo, {}), (new_ocarl, RRL)):
        with pytest.raises(ext.InputError, match=r"reads no objects|is not used"):
            new(PixelLine, **options | {"detector": line_sprites()})


@pytest.mark.parametrize(
    ("field", "spoil", "message"),
    [
        ("label", lambda label: label + 2, "label should be within 0 and 1"),
        ("label", torch.Tensor.float, "int64"),
        ("centre", lambda centre: 8 * centre + 8, "centre should be within"),
        ("code", lambda code: code * np.nan, "code should be within"),
        ("presence", lambda presence: presence[..., None], "should have shapes"),
    ],
)
def test_a_detectors_mistakes_are_named(field, spoil, message):
    class Spoiled(encoders.SpriteModel):
        def forward(self, pixels):
            objects = super().forward(pixels)
            return objects._replace(**{field: spoil(getattr(objects, field))})

    with pytest.raises(ext.InputError, match=message):
        new_ocarl(detector=Spoiled((3, 16, 16), 2, 2))


def test_only_an_oracle_reads_true_labels():
    space = gym.spaces.Dict({"image": PixelLine.observation_space, "labels": Box(0, 2, (8, 8), np.uint8)})
    assert list(new_ppo(observation_space=space).observations.spaces) == ["image"]
    assert new_ocarl(observation_space=space, detector=encoders.Oracle(2)).observations.vectors == ["labels"]
