"""Refining on the kernels: when they apply, and what they are given."""

from typing import Any

import numpy as np
import torch
from tianshou.data import ReplayBuffer

from tianshou_ext.algorithms.refine.config import CLONE_BACK_BATCH, EDIT_GAIN, LEAST_UNIT
from tianshou_ext.algorithms.refine.experience import Experience
from tianshou_ext.core.chunks import ChunkActing
from tianshou_ext.kernels import refine
from tianshou_ext.kernels.acting import Network, normal
from tianshou_ext.kernels.cloning import update_clone
from tianshou_ext.kernels.jit import f32
from tianshou_ext.kernels.replay import MOST_UPDATES, gather_parts
from tianshou_ext.kernels.views import Views, needs, zeros
from tianshou_ext.nn.optim import require_finite_loss


def _editing(policy: Any, views: Views) -> refine.Editing:
    clone = policy.clone
    needs("network" not in clone.custom_networks, "the clone's network is your own")
    views.watch(clone)
    sizes = f32(LEAST_UNIT), f32(EDIT_GAIN), f32(policy.config.max_edit)
    return refine.Editing(views.action_scaling(clone.actions), views.array(clone.action_variance), *sizes)


class RefineUpdates:
    """The experience holds features, so this also serves a clone that reads images."""

    def __init__(self, policy: Any, views: Views, buffer: ReplayBuffer, batch_size: int) -> None:
        editing, config = _editing(policy, views), policy.config
        editor, critics = (
            views.mlp(one, batch_size, trained=True) for one in (policy.editor, policy.critics)
        )
        self.model = refine.Refiner(
            editor=editor,
            editor_adam=views.adam(policy.editor_optim, policy.editor.parameters()),
            average_editor=views.follower(policy.average_editor, editor).weights,
            critics=critics,
            critic_adam=views.adam(policy.critic_optim, policy.critics.parameters()),
            target_critics=views.follower(policy.target_critics, critics),
            editing=editing,
            edit_size=float(config.edit_size),
            tau=float(config.tau),
            average_tau=float(config.average_tau),
            inputs=zeros(batch_size, editor.sizes[0]),
            edited=zeros(batch_size, editor.sizes[0]),
            edit=zeros(batch_size, editor.sizes[-1]),
            target=zeros(batch_size),
        )
        self.cloning = views.cloning(policy.clone, policy.clone_optim, CLONE_BACK_BATCH)
        self.policy, self.n_updates = policy, views.array(policy.n_updates)
        self.rows = np.zeros((MOST_UPDATES, batch_size), np.int64)
        self.stats = np.zeros((MOST_UPDATES, len(refine.STATS)))

    def __call__(self, buffer: ReplayBuffer, count: int) -> tuple[int, dict[str, float]]:
        policy, config, done = self.policy, self.policy.config, int(self.n_updates[0])
        experience = policy.experience_of(buffer)
        count = min(count, MOST_UPDATES, config.clone_interval - done % config.clone_interval)
        for rows in self.rows[:count]:
            rows[:] = experience.sample_rows(experience.good_rows, experience.online_rows, len(rows))
        trains_editor = [policy.trains_editor(done + 1 + n, experience) for n in range(count)]
        low, high = map(float, experience.values)
        table, stats = experience.arrays, self.stats[:count]
        refine.update_refiner(
            self.model, table, self.rows, np.array(trains_editor), low, high, self.n_updates, stats
        )
        critic_loss, value, edit_size = stats.sum(0).tolist()
        require_finite_loss(critic_loss + edit_size)
        means = {"critic_loss": critic_loss / count, "value": value / count}
        if any(trains_editor):
            means["edit_size"] = edit_size / sum(trains_editor)
        if policy.clones_back(done + count, experience):
            means["clone_loss"] = self._clone_back(experience)
        return count, means

    def _clone_back(self, experience: Experience) -> float:
        config, model, table = self.policy.config, self.cloning, experience.arrays
        noise = torch.from_numpy(model.noise)
        for _ in range(config.clone_updates):
            rows = experience.sample_rows(experience.human_rows, experience.elite_rows, CLONE_BACK_BATCH)
            gather_parts([table.features], rows, model.features)
            gather_parts([table.chunk], rows, model.labels)
            noise.normal_()
            require_finite_loss(loss := update_clone(model, float(config.clone_noise), False))
        experience.relabel()
        return loss


class RefineActing(ChunkActing):
    def __init__(self, policy: Any, views: Views) -> None:
        self.editing = _editing(policy, views)
        super().__init__(policy.clone, views)
        editors = policy.editor, policy.average_editor, policy.incumbent_editor
        modules = policy.clone.network, policy.incumbent_network, *editors
        self.policy, self.networks = policy, {module: Network(views, module) for module in modules}

    def plan(self, features: np.ndarray, deterministic: bool) -> np.ndarray:
        network, editor = map(self.networks.__getitem__, self.policy.acting_networks(deterministic))
        (size, first), scaling = features.shape, self.scaling
        cloned = network(features).reshape(size, -1, len(scaling.low))
        cloned = np.minimum(np.maximum(cloned, scaling.low), scaling.high)
        inputs = np.concatenate([features, cloned.reshape(size, -1)], 1)
        edit = editor(inputs)
        refine.bound_edit(self.editing, edit, edit)
        if not deterministic:
            edit += self.policy.noise * normal(*edit.shape)
        refine.apply_edit(self.editing, edit, inputs, first)
        return inputs[:, first:].reshape(cloned.shape)
