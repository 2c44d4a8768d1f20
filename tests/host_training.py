"""Training through Tianshou's own constructors, as a user's script does on each version."""

import tianshou
from tianshou import trainer
from tianshou.data import Collector, VectorReplayBuffer
from tianshou.env import DummyVectorEnv

V1 = tianshou.__version__.startswith("1.")
QUIET = {"verbose": False, "show_progress": False}


def vector(new_env, count=4, seed=0):
    envs = DummyVectorEnv([new_env] * count)
    envs.seed(seed)
    return envs


def collector_for(policy, new_env, buffer=None, count=4):
    buffer = VectorReplayBuffer(4000, count) if buffer is None else buffer
    collector = Collector(policy, policy.wrap(vector(new_env, count)), buffer)
    collector.reset()
    return collector


def train_offline(policy, data, updates, batch_size=32):
    shared = {"buffer": data, "batch_size": batch_size, **QUIET}
    if V1:
        trainer.OfflineTrainer(policy, max_epoch=1, step_per_epoch=updates, **shared).run()
    else:
        params = trainer.OfflineTrainerParams(max_epochs=1, epoch_num_steps=updates, **shared)
        trainer.OfflineTrainer(policy, params).run()
    return policy


def train_off_policy(policy, collector, updates, batch_size=32):
    """One update for each row collected."""
    shared = {"batch_size": batch_size, **QUIET}
    if V1:
        trainer.OffpolicyTrainer(
            policy,
            train_collector=collector,
            max_epoch=1,
            step_per_epoch=updates,
            step_per_collect=collector.env_num,
            episode_per_test=0,
            **shared,
        ).run()
    else:
        params = trainer.OffPolicyTrainerParams(
            training_collector=collector,
            max_epochs=1,
            epoch_num_steps=updates,
            collection_step_num_env_steps=collector.env_num,
            **shared,
        )
        trainer.OffPolicyTrainer(policy, params).run()
    return policy


def train_on_policy(policy, collector, rollouts, rows, batch_size, repeat=1):
    shared = {"batch_size": batch_size, **QUIET}
    if V1:
        trainer.OnpolicyTrainer(
            policy,
            train_collector=collector,
            max_epoch=1,
            step_per_epoch=rollouts * rows,
            step_per_collect=rows,
            repeat_per_collect=repeat,
            episode_per_test=0,
            **shared,
        ).run()
    else:
        params = trainer.OnPolicyTrainerParams(
            training_collector=collector,
            max_epochs=1,
            epoch_num_steps=rollouts * rows,
            collection_step_num_env_steps=rows,
            update_step_num_repetitions=repeat,
            **shared,
        )
        trainer.OnPolicyTrainer(policy, params).run()
    return policy
