"""The real mjlab, beside itself without us. `make test-mjlab` runs this in a venv of its own."""

import functools

import mindspore as ms
import numpy as np
import pytest
import torch
from mindspore import nn
from mjlab.envs import ManagerBasedRlEnv
from mjlab.managers import TerminationTermCfg
from mjlab.rl import RslRlVecEnvWrapper
from mjlab.tasks.cartpole.cartpole_env_cfg import cartpole_balance_env_cfg

from mindspore_envs import Actor, Rollout
from tests.support import assert_same, in_mode, numpy

SIZE, SEED = 4, 3
ACTIONS = np.random.default_rng(0).uniform(-1, 1, (30, SIZE, 1)).astype(np.float32)


def cartpole(auto_reset=True):
    """Episodes end both ways: after eight steps, or when the cart has moved off the middle."""
    cfg = cartpole_balance_env_cfg()
    cfg.scene.num_envs, cfg.episode_length_s, cfg.auto_reset = SIZE, 0.4, auto_reset
    cfg.observations["actor"].enable_corruption = False
    cfg.terminations["off"] = TerminationTermCfg(func=lambda env: env.sim.data.qpos[:, 0] > 0.1)
    return ManagerBasedRlEnv(cfg, "cpu")


def arrays(observation):
    return {key: part.numpy().copy() for key, part in observation.items()}


@functools.cache
def raw_steps(auto_reset):
    """mjlab's own resets show each next start, and the caller's show each ending."""
    env, steps = cartpole(auto_reset), []
    env.reset(seed=SEED)
    for action in ACTIONS:
        observation, *rest, _ = env.step(torch.tensor(action))
        steps.append((arrays(observation), *(part.numpy().copy() for part in rest)))
        if not auto_reset and (ended := rest[1] | rest[2]).any():
            env.reset(env_ids=ended.nonzero().flatten())
    assert any(step[2].any() for step in steps) and any(step[3].any() for step in steps)
    return steps


def test_every_transition_is_mjlabs_own(build, either_mode):
    expected = list(zip(ACTIONS, raw_steps(True), raw_steps(False), strict=True))
    env = build(cartpole(), seed=SEED)
    step = in_mode(either_mode, env.step_with_info)
    env.reset()
    for action, (start, *results), (last, *_) in expected:
        observation, reward, _, info = step(ms.Tensor(action))
        assert_same((reward, info["terminated"], info["truncated"]), tuple(results))
        assert_same((observation, info["next_observation"]), (start, last))


def test_so_is_each_behind_the_wrapper_for_rsl_rl(build, either_mode):
    expected = list(zip(ACTIONS, raw_steps(True), strict=True))
    source = RslRlVecEnvWrapper(cartpole())
    source.repeat_last_observation = True
    env = build(source, seed=SEED)
    step = in_mode(either_mode, env.step_with_info)
    env.reset()
    for action, (start, paid, terminated, truncated) in expected:
        observation, reward, done, info = step(ms.Tensor(action))
        assert_same((observation, reward, done), (start, paid, terminated | truncated))
        assert_same(info["truncated"], truncated)


@pytest.mark.parametrize("inference", ["graph", "host"])
def test_a_compiled_rollout_records_what_its_actions_lead_to(build, inference):
    class Network(nn.Dense):
        def construct(self, observation):
            return super().construct(observation["actor"])

    env = build(cartpole(), seed=SEED)
    actor = Actor(Network(env.observation_space["actor"].size, 1), env.action_space, seed=0)
    rollout = Rollout(env, actor, 20, inference=inference)
    trajectory = numpy(in_mode("jit", rollout)(env.reset())[1])
    assert trajectory["done"].any()
    raw = cartpole()
    raw.reset(seed=SEED)
    for action, reward in zip(trajectory["action"], trajectory["reward"], strict=True):
        assert_same(reward, raw.step(torch.tensor(action))[1].numpy())
