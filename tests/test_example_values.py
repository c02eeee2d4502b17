"""The examples' losses, advantages and targets, against their formulas in NumPy."""

import argparse
import importlib
import os

import mindspore as ms
import numpy as np
import pytest
from scipy.special import log_softmax

from mindspore_envs import Actor, heads
from tests.scripted import QUIT, Counter, Doomed
from tests.scripted.games import Nim
from tests.support import ROOT, numpy


@pytest.fixture
def example(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples")
    monkeypatch.setenv("MS_DEV_JIT_PIPELINE", os.environ.get("MS_DEV_JIT_PIPELINE", "1"))
    return importlib.import_module


def assert_close(got, expected):
    np.testing.assert_allclose(numpy(got), expected, rtol=1e-3, atol=1e-4)


def randomise(cell):
    rng = np.random.default_rng(0)
    for parameter in cell.trainable_params():
        values = rng.normal(0, parameter.shape[-1] ** -0.5, parameter.shape)
        parameter.set_data(ms.Tensor(values, ms.float32))


def forward(network, x, activation=lambda x: np.maximum(x, 0)):
    weights = [numpy(parameter).astype(float) for parameter in network.trainable_params()]
    for weight, bias in zip(weights[:-2:2], weights[1:-2:2], strict=True):
        x = activation(x @ weight.T + bias)
    return x @ weights[-2].T + weights[-1]


def ppo_for(example, algorithm, env, features):
    flags = "--gamma 0.9 --trace 0.7 --reward-scale 0.5 --entropy-weight 0.1 --rollout-steps 11"
    flags += " --inference graph"
    args = example("ppo").argument_parser("").parse_args(flags.split())
    agent = example("ppo").Agent(env, 0, features, features, width=8)
    randomise(agent.critic)
    return algorithm(env, agent, args)


def test_ppos_gradient_is_that_of_the_clipped_objective(example, build):
    ppo = ppo_for(example, example("ppo").PPO, build(Counter, 2), (lambda x: x, 3))
    agent, rng = ppo.agent, np.random.default_rng(0)
    randomise(agent.actor)
    # Each ratio comes with an advantage of either sign.
    ratio = np.repeat([0.5, 0.78, 0.82, 1, 1.18, 1.22, 2], 2)
    advantage = np.tile([1, -1], 7) * rng.uniform(1, 2, 14)
    seen, choice, target = rng.normal(size=(14, 3)), rng.integers(4, size=14), rng.normal(size=14)
    logits = forward(agent.actor.network, seen, np.tanh)
    value = forward(agent.critic, seen, np.tanh)[:, 0]
    old_log_p = log_softmax(logits, -1)[range(14), choice] - np.log(ratio)

    def loss(biases):
        log_p = log_softmax(logits + biases[:4], -1)
        ratio = np.exp(log_p[range(14), choice] - old_log_p)
        gain = np.minimum(ratio * advantage, ratio.clip(0.8, 1.2) * advantage)
        entropy = -(np.exp(log_p) * log_p).sum(-1)
        return np.mean(0.5 * (value + biases[4] - target) ** 2 - gain - 0.1 * entropy)

    floats = [ms.Tensor(x, ms.float32) for x in (seen, old_log_p, advantage, target)]
    gradients = ppo.gradients((floats[0], ms.Tensor(choice, ms.int32), *floats[1:]))
    by_name = dict(zip([each.name for each in ppo.optimizer.parameters], gradients, strict=True))
    last_biases = [net.trainable_params()[-1].name for net in (agent.actor.network, agent.critic)]
    expected = [(loss(step) - loss(-step)) / 2e-6 for step in 1e-6 * np.eye(5)]
    assert_close(np.concatenate([numpy(by_name[name]) for name in last_biases]), expected)


def check_advantages(samples, value, next_value, reward, terminated, done, side):
    advantage, following = np.zeros_like(value), 0
    for t in reversed(range(len(value))):
        error = 0.5 * reward[t] + 0.9 * side * next_value[t] * ~terminated[t] - value[t]
        advantage[t] = following = error + 0.9 * 0.7 * side * following * ~done[t]
    assert_close(samples[4], (advantage + value).ravel())
    assert_close(samples[3], ((advantage - advantage.mean()) / advantage.std()).ravel())


def test_ppos_advantages_bootstrap_at_a_time_limit_and_stop_at_every_end(example, build):
    env = build(Counter, 4, seed=0)
    ppo = ppo_for(example, example("ppo").PPO, env, (lambda x: x, 3))
    samples = numpy(ppo.collect(env.reset())[1])
    seen, action = samples[0].reshape(11, 4, 3), samples[1].reshape(11, 4)
    following = seen + np.stack([np.ones_like(action), action, np.zeros_like(action)], -1)
    terminated, truncated = action == QUIT, following[..., 0] == 3
    assert (terminated & ~truncated).any() and (truncated & ~terminated).any()
    values = [forward(ppo.agent.critic, x, np.tanh)[..., 0] for x in (seen, following)]
    check_advantages(samples, *values, action, terminated, terminated | truncated, side=1)


@pytest.mark.slow
def test_ppo_neither_learns_from_nor_scores_a_lost_episodes_last_row(example, build, tmp_path):
    env = build(Doomed, 4, seed=0, backend="process", num_workers=4, max_restarts=1)
    env.set_attr("doom", (tmp_path / "met", 5), [2])
    ppo = ppo_for(example, example("ppo").PPO, env, (env.observation_space.flatten, 3))
    _, samples, _, over = numpy(ms.jit(ppo.collect)(env.reset()))
    seen, action, advantage, target = (samples[at] for at in (0, 1, 3, 4))
    lost = np.arange(44) == 4 * 4 + 2
    assert_close(over.ravel(), (action == QUIT) & ~lost)
    raw = target - forward(ppo.agent.critic, seen, np.tanh)[:, 0]
    assert_close([raw[lost], advantage[lost]], 0)
    assert_close(advantage[~lost], (raw[~lost] - raw[~lost].mean()) / raw[~lost].std())


def test_self_plays_advantages_change_sign_with_the_mover(example, build):
    env = build(Nim, 4, seed=0)
    features = lambda seen: env.observation_space["observation"].flatten(seen["observation"])  # noqa: E731
    ppo = ppo_for(example, example("self_play").SelfPlay, env, (features, 11))
    samples = numpy(ppo.collect(env.reset())[1])
    sticks = samples[0]["observation"].reshape(11, 4)
    left = sticks - 1 - samples[1].reshape(11, 4)
    values = [forward(ppo.agent.critic, np.eye(11)[x], np.tanh)[..., 0] for x in (sticks, left)]
    check_advantages(samples, *values, left == 0, left == 0, left == 0, side=-1)


def test_ppo_needs_an_epoch(example, capsys):
    with pytest.raises(SystemExit):
        example("ppo").argument_parser("").parse_args(["--epochs", "0"])
    assert "--epochs: must be at least 1" in capsys.readouterr().err


OFF_POLICY = argparse.Namespace(
    seed=0, capacity=99, gamma=0.9, batch_size=16, learning_rate=0.01, rounds=9
)


class TestSAC:
    @pytest.fixture(autouse=True)
    def _learner(self, example, build):
        self.env = env = build("Pendulum-v1", 1, seed=0, env_kwargs={"max_episode_steps": 1})
        self.sac = sac = example("sac").SAC(env, OFF_POLICY)
        randomise(sac.target)
        sac.log_temperature.set_data(ms.Tensor([np.log(0.3)], ms.float32))
        # With the same seed, it draws what the learner's actor does in as many calls.
        self.twin = Actor(sac.actor.network, env.action_space, heads.SquashedGaussian(), 0)

    def values(self, critics, seen, action):
        pair = np.concatenate([seen, action], -1)
        return np.stack([forward(each, pair)[:, 0] for each in (critics.first, critics.second)])

    def soft_value(self, critics, seen):
        action, extras = numpy(self.twin(ms.Tensor(seen)))
        log_prob = extras["log_prob"]
        return self.values(critics, seen, action).min(0) - 0.3 * log_prob, log_prob

    def test_the_actor_seeks_value_and_entropy_and_the_temperature_its_target(self):
        sac, seen = self.sac, np.random.default_rng(0).normal(size=(16, 3)).astype(np.float32)
        value, log_prob = self.soft_value(sac.critics, seen)
        expected = np.log(0.3) * (1 - log_prob.mean()) - value.mean()
        assert_close(sac.actor_loss(ms.Tensor(seen)), expected)
        log_prob = self.soft_value(sac.critics, seen)[1]
        assert_close(sac.actor_gradients(ms.Tensor(seen))[-1], [1 - log_prob.mean()])

    def test_the_critics_aim_at_the_targets_soft_value_beyond_a_time_limit(self):
        sac, gradients, goals = self.sac, self.sac.critic_gradients, []

        def checked_gradients(seen, action, goal):
            batch = numpy(sac.buffer.sample(16))  # It holds only one transition.
            future = self.soft_value(sac.target, batch["next_observation"])[0]
            goals.append((goal, batch["reward"] + 0.9 * future))
            errors = self.values(sac.critics, numpy(seen), numpy(action)) - numpy(goal)
            assert_close(sac.critic_loss(seen, action, goal), (errors**2).sum(0).mean())
            return gradients(seen, action, goal)

        sac.critic_gradients = checked_gradients
        self.twin(observation := self.env.reset())
        before = numpy(sac.target_weights[0]).copy()
        sac.step(observation, ms.Tensor(0.0))
        assert_close(*goals[0])
        assert_close(sac.target_weights[0], 0.98 * before + 0.02 * numpy(sac.critic_weights[0]))


def test_dqns_target_values_the_action_that_the_learner_prefers(example, build):
    env = build(Counter, 8, seed=0)
    dqn, goals = example("dqn").DQN(env, OFF_POLICY), []
    randomise(dqn)
    gradients = dqn.gradients

    def checked_gradients(*arguments):
        seen, action, goal = numpy(arguments)
        following = seen + np.stack([np.ones_like(action), action, np.zeros_like(action)], -1)
        best, values = forward(dqn.values, following).argmax(-1), forward(dqn.target, following)
        assert (best != values.argmax(-1)).any() and 0 < (action == QUIT).sum() < 16
        goals.append((goal, action + 0.9 * (action != QUIT) * values[range(16), best]))
        errors = forward(dqn.values, seen)[range(16), action] - goal
        assert_close(dqn.loss(*arguments), (errors**2).mean())
        return gradients(*arguments)

    dqn.gradients = checked_gradients
    dqn.step(env.reset(), ms.Tensor(0.0))
    assert_close(*goals[0])


@pytest.mark.parametrize(("rounds", "name"), [(4, "weight"), (3, "other")])
def test_a_run_does_not_resume_from_another_runs_save(example, build, tmp_path, rounds, name):
    def run(rounds, name, value):
        cell = ms.nn.Cell()
        setattr(cell, name, ms.Parameter(ms.Tensor([value]), name))
        args, env = argparse.Namespace(resume=True, save_every=0), build(Counter, resumable=True)
        return example("runs").Run(tmp_path / "run.npz", args, rounds, cell, env)

    assert list(run(3, "weight", 7.0)) == [0, 1, 2]
    with pytest.raises(SystemExit, match="is of another run"):
        run(rounds, name, 0.0)
    resumed = run(3, "weight", 0.0)
    assert (list(resumed), numpy(resumed.cell.weight).tolist()) == ([], [7])
    (tmp_path / "run.npz").write_bytes((tmp_path / "run.npz").read_bytes()[:-99])
    with pytest.raises(SystemExit, match="is damaged"):
        run(3, "weight", 0.0)
