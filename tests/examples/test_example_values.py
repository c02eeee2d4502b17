"""The examples' losses, advantages and targets, against their formulas in NumPy."""

import importlib
from pathlib import Path

import mindspore as ms
import numpy as np
import pytest
from scipy.special import huber, log_softmax

from tests.scripted import QUIT, Counter, Doomed
from tests.scripted.games import Nim
from tests.support import ROOT, assert_same, numpy


@pytest.fixture
def example(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples")
    return importlib.import_module


def assert_close(got, expected):
    np.testing.assert_allclose(numpy(got), expected, rtol=1e-3, atol=1e-4)


def randomise(cell, seed=0):
    rng = np.random.default_rng(seed)
    for parameter in cell.trainable_params():
        values = rng.normal(0, parameter.shape[-1] ** -0.5, parameter.shape)
        parameter.set_data(ms.Tensor(values, ms.float32))


def forward(network, x, activation=lambda x: np.maximum(x, 0)):
    weights = [numpy(parameter).astype(float) for parameter in network.trainable_params()]
    for weight, bias in zip(weights[:-2:2], weights[1:-2:2], strict=True):
        x = activation(x @ weight.T + bias)
    return x @ weights[-2].T + weights[-1]


def ppo_for(example, env, view=(), more=""):
    flags = "--gamma 0.9 --trace 0.7 --reward-scale 0.5 --entropy-weight 0.1 --rollout-steps 11"
    args = (
        example("ppo").argument_parser("").parse_args(f"{flags} --inference graph {more}".split())
    )
    agent = example("ppo").Agent(env, 0, view, view, width=8)
    randomise(agent.critic)
    return example("ppo").PPO(env, agent, args)


def test_ppos_gradient_is_that_of_the_clipped_objective(example, build):
    ppo = ppo_for(example, build(Counter, 2))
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


def test_ppo_clips_the_whole_gradients_length_and_corrects_adams_bias(example, build):
    ppo, rng = ppo_for(example, build(Counter, 2)), np.random.default_rng(0)
    parameters = ppo.optimizer.parameters
    ends = np.cumsum([each.size for each in parameters])

    def flat():
        return np.concatenate([numpy(each).ravel() for each in parameters])

    first, second = 0, 0
    for step, length in enumerate([7, 0.1, 0], 1):
        gradient, before = rng.normal(size=ends[-1]), flat()
        gradient /= np.linalg.norm(gradient)
        parts = zip(np.split(np.float32(length * gradient), ends[:-1]), parameters, strict=True)
        ppo.descend(tuple(ms.Tensor(part.reshape(each.shape)) for part, each in parts))
        gradient *= min(length, 0.5)
        first, second = 0.9 * first + 0.1 * gradient, 0.999 * second + 0.001 * gradient**2
        correction = np.sqrt(1 - 0.999**step) / (1 - 0.9**step)
        assert_close((before - flat()) / 2e-3, correction * first / (np.sqrt(second) + 1e-5))


def check_advantages(samples, value, next_value, reward, terminated, done, side):
    advantage, following = np.zeros_like(value), 0
    for t in reversed(range(len(value))):
        error = 0.5 * reward[t] + 0.9 * side * next_value[t] * ~terminated[t] - value[t]
        advantage[t] = following = error + 0.9 * 0.7 * side * following * ~done[t]
    assert_close(samples[4], (advantage + value).ravel())
    assert_close(samples[3], ((advantage - advantage.mean()) / advantage.std()).ravel())


def test_ppos_advantages_bootstrap_at_a_time_limit_and_stop_at_every_end(example, build):
    env = build(Counter, 4, seed=0)
    ppo = ppo_for(example, env)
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
    ppo = ppo_for(example, env)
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
    ppo = ppo_for(example, env, (features, 11))
    samples = numpy(ppo.collect(env.reset())[1])
    sticks = samples[0]["observation"].reshape(11, 4)
    left = sticks - 1 - samples[1].reshape(11, 4)
    values = [forward(ppo.agent.critic, np.eye(11)[x], np.tanh)[..., 0] for x in (sticks, left)]
    check_advantages(samples, *values, left == 0, left == 0, left == 0, side=-1)


@pytest.mark.parametrize("flags", ["--epochs 0", "--minibatches 0", "--minibatches 23"])
def test_ppo_needs_an_epoch_and_a_row_for_each_minibatch(example, build, flags):
    with pytest.raises(SystemExit, match="--epochs must be at least 1, --minibatches 1 to 22"):
        ppo_for(example, build(Counter, 2), more=flags)


OFF_POLICY = ["--gamma=0.9", "--batch-size=16", "--rollout-steps=1", "--inference=graph"]


def critics_values(critics, seen, action):
    w1, b1, w2, b2, w3, b3 = map(numpy, critics.weights)
    hidden = np.maximum(np.concatenate([seen, action], -1) @ w1 + b1, 0)
    return (np.maximum(hidden @ w2 + b2, 0) @ w3 + b3)[..., 0]


class TestSAC:
    @pytest.fixture(autouse=True)
    def _learner(self, example, build):
        self.env = env = build("Pendulum-v1", 1, seed=0, env_kwargs={"max_episode_steps": 1})
        self.sac = sac = example("sac").SAC(env, example("sac").parse(OFF_POLICY))
        assert_same(tuple(sac.target.weights), tuple(sac.critics.weights), 1e-6)
        for parameter in sac.target.weights:
            parameter.set_data(parameter * 1.5)
        sac.log_alpha.set_data(ms.Tensor([np.log(0.3)], ms.float32))
        self.noise = np.random.default_rng(1).normal(size=(2, 1, 16, 1)).astype(np.float32)

    def soft_value(self, critics, seen, noise):
        """The density is that of the Actor, which collects."""
        mean, log_std = np.split(forward(self.sac.policy, seen), 2, -1)
        choice = mean + np.exp(log_std) * noise
        log_prob = numpy(self.sac.actor.score(ms.Tensor(seen), ms.Tensor(choice))[0])
        return critics_values(critics, seen, 2 * np.tanh(choice)).min(0) - 0.3 * log_prob, log_prob

    def test_the_actor_seeks_value_and_entropy_and_the_temperature_its_target(self):
        sac, seen = self.sac, np.random.default_rng(0).normal(size=(16, 3)).astype(np.float32)
        value, log_prob = self.soft_value(sac.critics, seen, self.noise[0, 0])
        arguments = ms.Tensor(seen), ms.Tensor(self.noise[0, 0]), ms.Tensor([0.3])
        assert_close(sac.actor_loss(*arguments), np.log(0.3) * (1 - log_prob.mean()) - value.mean())
        assert_close(sac.actor_gradients(*arguments)[-1], [1 - log_prob.mean()])

    def test_an_action_at_its_bound_has_the_right_density(self):
        seen = np.zeros((2000, 3), np.float32)
        noise = np.linspace(-12, 12, 2000, dtype=np.float32)[:, None]
        log_prob = self.sac.draw(ms.Tensor(seen), ms.Tensor(noise))[1]
        assert_close(log_prob[:, 0], self.soft_value(self.sac.critics, seen, noise)[1])

    def test_the_critics_aim_at_the_targets_soft_value_beyond_a_time_limit(self):
        sac, gradients, goals = self.sac, self.sac.critic_gradients, []

        def checked_gradients(seen, action, goal):
            batch = numpy(sac.buffer.sample(16))  # It holds only one transition.
            future = self.soft_value(sac.target, batch["next_observation"], self.noise[1, 0])[0]
            goals.append((goal[:, 0], batch["reward"] + 0.9 * future))
            values = critics_values(sac.critics, batch["observation"], batch["action"])
            errors = values - numpy(goal)[:, 0]
            assert_close(sac.critic_loss(seen, action, goal), (0.5 * errors**2).sum(0).mean())
            return gradients(seen, action, goal)

        sac.critic_gradients = checked_gradients
        before = numpy(sac.target.weights[0]).copy()
        sac.one_round(self.env.reset(), *map(ms.Tensor, self.noise))
        assert_close(*goals[0])
        assert_close(sac.target.weights[0], 0.98 * before + 0.02 * numpy(sac.critics.weights[0]))


def test_sac_refuses_discrete_actions(example, build):
    with pytest.raises(SystemExit, match="SAC needs a Box of actions"):
        example("sac").SAC(build(Counter, 2), example("sac").parse([]))


def test_dqns_target_values_the_action_that_the_learner_prefers(example, build):
    env = build(Counter, 8, seed=0)
    dqn, goals = example("dqn").DQN(env, example("dqn").parse(OFF_POLICY)), []
    randomise(dqn.values)
    randomise(dqn.target, seed=1)
    gradients = dqn.gradients

    def checked_gradients(*arguments):
        seen, action, goal = numpy(arguments)
        following = seen + np.stack([np.ones_like(action), action, np.zeros_like(action)], -1)
        best, values = forward(dqn.values, following).argmax(-1), forward(dqn.target, following)
        assert (best != values.argmax(-1)).any() and 0 < (action == QUIT).sum() < 16
        goals.append((goal, action + 0.9 * (action != QUIT) * values[range(16), best]))
        errors = forward(dqn.values, seen)[range(16), action] - goal
        assert np.abs(errors).min() < 1 < np.abs(errors).max()
        assert_close(dqn.loss(*arguments), huber(1, errors).mean())
        return gradients(*arguments)

    dqn.gradients = checked_gradients
    dqn.one_round(env.reset(), ms.Tensor(0.01))
    assert_close(*goals[0])
    dqn.copy_to_target()
    assert_same(tuple(dqn.target.trainable_params()), tuple(dqn.values.trainable_params()))


def released_weights(name):
    with np.load(ROOT / "tests" / "data" / f"{name}-run-v1.npz") as file:
        return {key[8:]: file[key] for key in file if key.startswith("weights/")}


@pytest.mark.parametrize(
    ("name", "weight", "beta2", "scale"),
    [
        ("ppo", "critic.2.weight", 0.99, 1),
        ("dqn", "values.2.weight", 0.999, 0.5),
        ("sac", "actor.2.weight", 0.999, 1),
    ],
)
def test_an_upgrade_keeps_the_weights_and_adams_estimates(example, name, weight, beta2, scale):
    old = released_weights(name)
    new, step = example("upgrade_run").upgraded(old), old["global_step"][0]
    assert_same(new[weight], old[weight])
    for moment, kind, beta, power in [(1, "m", 0.9, 1), (2, "v", beta2, 2)]:
        estimate = new[f"moment{moment}.{weight}"] / (1 - new[f"beta{moment}_power"])
        expected = scale**power * old[f"adam_{kind}.{weight}"] / (1 - beta**step)
        np.testing.assert_allclose(estimate, expected, rtol=1e-4, atol=1e-30)


def test_an_upgraded_checkpoint_of_sac_has_the_same_critics(example, build):
    old, rng = released_weights("sac"), np.random.default_rng(0)
    # The released sac.py put these same Parameters in its checkpoint.
    ms.save_checkpoint({name: ms.Parameter(array) for name, array in old.items()}, "agent.ckpt")
    example("upgrade_run").upgrade(Path("agent.ckpt"))
    sac = example("sac").SAC(build("Pendulum-v1", 1), example("sac").parse(OFF_POLICY))
    assert ms.load_param_into_net(sac, ms.load_checkpoint("agent.ckpt")) == ([], [])
    pair = rng.normal(size=(5, 4)).astype(np.float32)
    for owner, critics in [("critic", sac.critics), ("target", sac.target)]:
        for twin, values in enumerate(numpy(critics(*map(ms.Tensor, np.hsplit(pair.copy(), [3]))))):
            x = pair
            for layer in (f"{owner}.{twin}.{position}" for position in (0, 2, 4)):
                expected = x @ old[f"{layer}.weight"].T + old[f"{layer}.bias"]
                x = np.maximum(expected, 0)
            assert_close(values, expected)
    assert_close(sac.optimizer.moment1[2][1], 0.5 * old["adam_m.critic.1.2.weight"].T)
