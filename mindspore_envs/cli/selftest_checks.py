"""What `selftest` checks. Each check raises if CartPole's results differ from NumPy's."""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any, NamedTuple

import mindspore as ms
import numpy as np
from gymnasium import spaces
from gymnasium.envs.classic_control import CartPoleEnv
from mindspore import Parameter, Tensor, nn, ops

from mindspore_envs.bridge.tensors import to_numpy
from mindspore_envs.cells.environment import Environment
from mindspore_envs.cells.host_operator import HostOperator
from mindspore_envs.cells.jit import jit
from mindspore_envs.cells.policy.actor import Actor
from mindspore_envs.cells.policy.rollout import Rollout
from mindspore_envs.cells.replay_buffer import ReplayBuffer
from mindspore_envs.cells.wrappers.obs_norm import ObsNormEnv
from mindspore_envs.cells.wrappers.reward_norm import RewardNormEnv
from mindspore_envs.cells.wrappers.running_mean_std import RunningMeanStd
from mindspore_envs.core.nests import Array, Nest, map_leaves
from mindspore_envs.factory import make

Compile = Callable[[Any], Any]

_SIZE, _STEPS = 4, 14
_WEIGHT, _BIAS = np.array([[1, 0.5, -2, 1], [-1, 0.25, 3, -0.5]]), np.array([0.5, -0.5])
# Some accelerators multiply matrices in half precision.
_NETWORK_TOLERANCE = 5e-3
# The CPU's tanh is out by 8e-5 at 4.9.
_TANH_TOLERANCE = 1.5e-5


class Check(NamedTuple):
    run: Callable[[Compile], None]
    extra: str | None = None


def _steps(backend: str, compiled: Compile) -> None:
    with _cartpoles(backend) as env:

        def topple(observation: Tensor) -> Nest:
            # The action is computed on the device, and is a slice of a wider tensor.
            action = (observation < 0).astype(ms.int32)[:, 2]
            following, reward, done, info = env.step_with_info(action)
            return following, reward, done, info["next_observation"]

        step, observation, ended = compiled(topple), env.reset(), 0
        for _ in range(_STEPS):
            before = observation.asnumpy()
            observation, reward, done, final = step(observation)
            expected, is_over = _physics(before, before[:, 2] < 0)
            _expect("the observation", final, expected)
            _expect("the reward", reward, np.ones(_SIZE))
            _expect("done", done, is_over)
            _expect("a running episode", observation.asnumpy()[~is_over], expected[~is_over])
            _expect("a new episode", observation.asnumpy()[is_over], 0 * expected[is_over], 0.05)
            ended += is_over.sum()
        _expect("whether episodes ended", ended >= _SIZE, True)


def _order(compiled: Compile) -> None:
    """Check that a call from Python waits for a compiled one whose result nobody has read."""
    with _cartpoles() as env:

        def push(action: Tensor) -> Tensor:
            return env.step(action)[0]

        step, action = compiled(push), ops.ones(_SIZE, ms.int32)
        for _ in range(30):
            start = env.reset()
            step(action)
            state = env.get_attr("state")
            _expect("the state", np.array(state), _physics(start.asnumpy(), np.ones(_SIZE))[0])


def _rollouts(inference: str, compiled: Compile) -> None:
    with _cartpoles() as env:
        actor = _actor(env)
        collect = compiled(_collector(Rollout(env, actor, _STEPS, inference=inference)))
        observation = env.reset()
        for bias in (_BIAS, -_BIAS):
            ops.assign(actor.network.bias, Tensor(bias, ms.float32))
            observation, trajectory = collect(observation)
            steps = map_leaves(to_numpy, trajectory)
            seen, action = steps["observation"], steps["action"]
            expected, is_over = _physics(seen, action)
            _expect("the observations", steps["info"]["next_observation"], expected)
            _expect("done", steps["done"], is_over)
            chosen = np.take_along_axis(_chances(seen, bias), action[..., None], -1)[..., 0]
            _expect("log_prob", steps["extras"]["log_prob"], np.log(chosen), _NETWORK_TOLERANCE)
        _expect("the Actor's count of draws", actor.stream.asnumpy()[1], 2 * _STEPS, 0)


def _loop_in_a_helper(compiled: Compile) -> None:
    """Check that the call after a helper's loop runs after the calls in that loop."""
    seen = []

    def note(x: Array) -> None:
        seen.append(x.item())

    operator = HostOperator(note, spaces.Discrete(10), [])

    def count_to_three() -> Tensor:
        turn = Tensor(0, ms.int32)
        while turn < 3:
            operator(turn)
            turn = turn + 1
        return turn

    def count_and_finish(last: Tensor) -> Tensor:
        count_to_three()
        operator(last)
        return last

    compiled(count_and_finish)(Tensor(9, ms.int32)).asnumpy()
    _expect("the order of the calls", seen, [0, 1, 2, 9], 0)


def _loop_of_a_rollout(compiled: Compile) -> None:
    """Check that a trajectory is fetched after its loop, and so holds no earlier steps."""
    with _cartpoles() as env:
        chosen = Parameter(ops.zeros(_SIZE, ms.int32), "chosen", requires_grad=False)

        def policy(observation: Tensor) -> Tensor:
            return chosen + 0

        collect, observation = compiled(_collector(Rollout(env, policy, _STEPS))), env.reset()
        for action in (1, 0, 1):
            ops.assign(chosen, ops.full((_SIZE,), action, dtype=ms.int32))
            observation, steps = collect(observation)
            _expect("the actions", steps["action"], np.full((_STEPS, _SIZE), action), 0)


def _updates(is_one_graph: bool, compiled: Compile) -> None:
    """Check that updates to weights that a host operator has read last, and are acted on."""
    with _cartpoles() as env:
        network = _Reporting()
        rollout = Rollout(env, Actor(network, env.action_space, seed=0), 2, inference="host")

        def collect(observation: Tensor) -> Tensor:
            return rollout(observation)[1]["extras"]["weight"]

        def learn(acted_with: Tensor) -> Tensor:
            turn = Tensor(0, ms.int32)
            while turn < 3:
                ops.assign(network.weight, network.weight + 1)
                turn = turn + 1
            return acted_with

        def collect_and_learn(observation: Tensor) -> Tensor:
            return learn(collect(observation))

        graphs = [compiled(x) for x in ([collect_and_learn] if is_one_graph else [collect, learn])]
        for updates in (0, 3, 6, 9):
            acted_with = reduce(lambda x, graph: graph(x), graphs, env.reset())
            _expect("the weight that acted", acted_with, np.full((2, _SIZE), updates))
        _expect("the weight", network.weight, [12])


def _tanh(compiled: Compile) -> None:
    """Check that host inference rounds `tanh` as the learner's device does."""
    with _cartpoles() as env:
        network = _Reporting()
        ops.assign(network.weight, Tensor([4.9], ms.float32))
        rollout = Rollout(env, Actor(network, env.action_space, seed=0), 1, inference="host")
        on_host = compiled(_collector(rollout))(env.reset())[1]["extras"]["tanh"]
        on_device = ops.tanh(network.weight).asnumpy()
        _expect("tanh(4.9)", on_host, np.full((1, _SIZE), on_device), _TANH_TOLERANCE)


def _jit(compiled: Compile) -> None:
    """Check that `jit` chooses a backend that can run an environment."""
    with _cartpoles() as env:

        def push(action: Tensor) -> Tensor:
            return env.step(action)[0]

        expected = _physics(env.reset().asnumpy(), np.ones(_SIZE))[0]
        _expect("the observation", jit(compiled(push))(ops.ones(_SIZE, ms.int32)), expected)


def _gradients(compiled: Compile) -> None:
    with _cartpoles() as env:
        actor, observation, choice = _actor(env), env.reset(), np.array([0, 1, 1, 1], np.int32)

    def log_prob(observation: Tensor, choice: Tensor) -> Tensor:
        return actor.score(observation, choice)[0].sum()

    differentiate = ms.grad(log_prob, None, [actor.network.bias])

    def gradient(observation: Tensor, choice: Tensor) -> Tensor:
        return differentiate(observation, choice)[0]

    expected = (np.eye(2)[choice] - _chances(observation.asnumpy(), _BIAS)).sum(0)
    got = compiled(gradient)(observation, Tensor(choice))
    _expect("the gradient", got, expected, _NETWORK_TOLERANCE)


def _normalizers(compiled: Compile) -> None:
    with _cartpoles() as raw, RewardNormEnv(ObsNormEnv(_cartpoles(), warmup=0), 0.5) as env:

        def push(action: Tensor, x: Tensor) -> Nest:
            return env.step(action), env.env.normalize(x)

        step, action = compiled(push), ops.ones(_SIZE, ms.int32)
        rows, returns = [raw.reset().asnumpy().astype(np.float64)], [0.0]
        env.reset()
        for _ in range(5):
            x = raw.step(action)[0]
            (observation, reward, _), normalized = step(action, x)
            rows.append(x.asnumpy())
            returns.append(1 + returns[-1] / 2)
        seen, statistics = np.concatenate(rows), env.env.statistics
        _expect("the count", statistics.count, len(seen), 0)
        _expect("the mean", statistics.mean, seen.mean(0), 1e-12)
        _expect("the variance", statistics.var, seen.var(0), 1e-12)
        _expect("the observation", observation, _standard(seen)[-_SIZE:])
        _expect("normalize", normalized, _standard(seen)[-_SIZE:])
        _expect("the reward", reward, np.full(_SIZE, (np.var(returns[1:]) + 1e-8) ** -0.5))


def _large_mean(compiled: Compile) -> None:
    statistics, rows = RunningMeanStd(1), 2.0**23 + np.array([[0], [1], [1]])

    def count_and_use(x: Tensor) -> Tensor:
        statistics.add(x)
        return statistics(x)

    _expect("the result", compiled(count_and_use)(Tensor(rows, ms.float32)), _standard(rows))


def _replay(compiled: Compile) -> None:
    with _cartpoles() as env:
        rollout, buffer = Rollout(env, _actor(env), 2), ReplayBuffer(env, 256, gamma=0.5, seed=0)

        def store_and_sample(observation: Tensor) -> Nest:
            observation, trajectory = rollout(observation)
            buffer.add(trajectory)
            return observation, buffer.sample(64)

        advance, observation = compiled(store_and_sample), env.reset()
        for _ in range(_STEPS):
            observation, sampled = advance(observation)
        batch = map_leaves(to_numpy, sampled)
        expected, is_over = _physics(batch["observation"], batch["action"])
        _expect("the size", buffer.size(), 2 * _STEPS * _SIZE, 0)
        _expect("the next observations", batch["next_observation"], expected)
        _expect("the discounts", batch["discount"], 0.5 * ~is_over)


def _checkpoint(compiled: Compile) -> None:
    """Check that a graph repeats its rollout after a checkpoint is loaded into its cells."""
    with ObsNormEnv(_cartpoles(), warmup=0) as env:
        actor = _actor(env)
        rollout = Rollout(env, actor, 4)
        collect = compiled(_collector(rollout))
        observation, state = collect(env.reset())[0], env.get_state()
        ms.save_checkpoint(rollout, "selftest.ckpt")
        saved = {each.name: each.asnumpy().copy() for each in rollout.get_parameters()}
        expected = map_leaves(to_numpy, collect(observation)[1])
        ops.assign(actor.network.bias, Tensor(-_BIAS, ms.float32))
        ms.load_param_into_net(rollout, ms.load_checkpoint("selftest.ckpt"))
        for each in rollout.get_parameters():
            _expect(each.name, each, saved[each.name], 0)
        again = collect(env.set_state(state))[1]
        _expect("the observations", again["observation"], expected["observation"])
        _expect("log_prob", again["extras"]["log_prob"], expected["extras"]["log_prob"])


CHECKS = {
    "steps": Check(partial(_steps, "serial")),
    "steps in worker processes": Check(partial(_steps, "process")),
    "steps of a compiled kernel": Check(partial(_steps, "compiled"), "compiled"),
    "order of calls": Check(_order),
    "order after a helper's loop": Check(_loop_in_a_helper),
    "order after a rollout's loop": Check(_loop_of_a_rollout),
    "updates in the rollout's graph": Check(partial(_updates, True), "host"),
    "updates in another graph": Check(partial(_updates, False), "host"),
    "tanh under host inference": Check(_tanh, "host"),
    "steps under jit": Check(_jit),
    "rollouts with graph inference": Check(partial(_rollouts, "graph")),
    "rollouts with host inference": Check(partial(_rollouts, "host"), "host"),
    "gradients": Check(_gradients),
    "normalisers": Check(_normalizers),
    "statistics with a large mean": Check(_large_mean),
    "replay": Check(_replay),
    "checkpoint": Check(_checkpoint),
}


class _Reporting(nn.Cell):
    """A network whose extras show the weight that it acted with, and that weight's tanh."""

    def __init__(self) -> None:
        super().__init__()
        self.weight = Parameter(Tensor([0], ms.float32), "weight")

    def construct(self, observation: Tensor) -> Nest:
        weight = 0 * observation[:, 0] + self.weight
        return observation[:, :2], {"weight": weight, "tanh": ops.tanh(weight)}


def _cartpoles(backend: str = "serial") -> Any:
    workers: dict[str, Any] = {"num_workers": 2} if backend == "process" else {}
    return make("CartPole-v1", _SIZE, backend=backend, seed=0, resumable=True, **workers)


def _actor(env: Environment) -> Actor:
    network = nn.Dense(4, 2, Tensor(_WEIGHT, ms.float32), Tensor(_BIAS, ms.float32))
    return Actor(network, env.action_space, seed=0)


def _collector(rollout: Rollout) -> Callable[[Tensor], Nest]:
    def collect(observation: Tensor) -> Nest:
        return rollout(observation)

    return collect


def _physics(observation: Array, action: Array) -> tuple[Array, Array]:
    """Return each row's next observation and whether it ends the episode, by Gymnasium alone."""
    following, is_over = np.zeros(observation.shape), np.zeros(action.shape, bool)
    for row in np.ndindex(action.shape):
        cartpole = CartPoleEnv()
        cartpole.state = observation[row].astype(np.float64)
        following[row], _, is_over[row], _, _ = cartpole.step(int(action[row]))
    return following, is_over


def _chances(observation: Array, bias: Array) -> Array:
    weights = np.exp(observation @ _WEIGHT.T + bias)
    return weights / weights.sum(-1, keepdims=True)


def _standard(rows: Array) -> Array:
    return (rows - rows.mean(0)) / np.sqrt(rows.var(0) + 1e-8)


def _expect(what: str, got: Any, expected: Any, tolerance: float = 1e-5) -> None:
    got, expected = np.asarray(to_numpy(got)), np.asarray(expected)
    if got.shape != expected.shape:
        raise AssertionError(f"{what} has shape {got.shape}, and should have {expected.shape}.")
    is_right = np.isclose(got, expected, tolerance, tolerance) if tolerance else got == expected
    if not is_right.all():
        raise AssertionError(
            f"{what} has {got[~is_right][:4]} where it should have {expected[~is_right][:4]}."
        )
