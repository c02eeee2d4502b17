"""Time every public call in each way that it can be called, beside its floor.

The floor of a call is the simulator's own steps, if it takes any, and one bare MindSpore call made
in the same way: the network where there is one, and otherwise an addition or, eagerly, a copy.
A cell of the table gives our microseconds for a call, and how many times its floor that is.
"""

import argparse
import contextlib
import os
from collections.abc import Callable, Iterator
from typing import Any

os.environ.setdefault("GLOG_v", "3")

import mindspore as ms
from mindspore import Tensor, nn

from benchmarks import timing
from benchmarks.defaults import network
from mindspore_envs import (
    Actor,
    Environment,
    FrameStackEnv,
    ObsNormEnv,
    ReplayBuffer,
    RewardNormEnv,
    Rollout,
    advantages,
    evaluate,
    jit,
    make,
    map_nest,
)
from mindspore_envs.cells.environment import wiring_of
from mindspore_envs.core.nests import leaves

STEPS = 24
WAYS = ("eager", "jit", "ms.jit", "GRAPH_MODE")
# An id, the number of instances, and the wrappers round them.
SETUPS: dict[str, tuple[str, int | None, Callable[[Environment], Environment]]] = {
    "one": ("Acrobot-v1", None, lambda env: env),
    "37": ("Acrobot-v1", 37, lambda env: env),
    "1,500": ("Acrobot-v1", 1500, lambda env: env),
    "37 normalised": ("Acrobot-v1", 37, lambda env: RewardNormEnv(ObsNormEnv(env))),
    "1,500 normalised": ("Acrobot-v1", 1500, lambda env: RewardNormEnv(ObsNormEnv(env))),
    "37 stacked": ("Acrobot-v1", 37, FrameStackEnv),
    "37 with a Dict": ("MiniGrid-DoorKey-5x5-v0", 37, lambda env: env),
    "37 teams": ("SimpleSpread-v0", 37, lambda env: env),
}
Call = Callable[[], Any]


class _Holder(nn.Cell):
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(auto_prefix=False)
        self.function = function

    def construct(self, *arguments: Any) -> Any:
        return self.function(*arguments)


class _Network(nn.Cell):
    def __init__(self, env: Environment) -> None:
        super().__init__()
        self.space = env.observation_space
        self.layers = network(self.space.size, env.action_space.num_values)

    def construct(self, observation: Any) -> Tensor:
        return self.layers(self.space.flatten(observation))


def _copied(x: Tensor) -> Tensor:
    return Tensor.from_numpy(x.asnumpy().copy())


def _plus_one(x: Tensor) -> Tensor:
    return x + 1


def _called(way: str, function: Callable[..., Any], *arguments: Any) -> Call:
    """A call of `function` in that way, which waits for its result."""

    def call(*given: Any) -> Any:
        return function(*given)

    if way in ("ms.jit", "GRAPH_MODE"):
        arguments = tuple(ms.mutable(x) if isinstance(x, dict) else x for x in arguments)
    runner = {"eager": lambda x: x, "jit": jit, "ms.jit": ms.jit, "GRAPH_MODE": _Holder}[way](call)
    return lambda: leaves(runner(*arguments))[0].asnumpy()


@contextlib.contextmanager
def _mode_of(way: str) -> Iterator[None]:
    ms.set_context(mode=ms.GRAPH_MODE if way == "GRAPH_MODE" else ms.PYNATIVE_MODE)
    yield
    ms.set_context(mode=ms.PYNATIVE_MODE)


class _Calls:
    """The calls of one set-up. Each method gives our call and its floor, for one way."""

    def __init__(self, env_id: str, size: int | None, wrapped: Callable[..., Environment]) -> None:
        bare, inner = (make(env_id, size, backend="compiled", autoreset=True) for _ in range(2))
        self.env = env = wrapped(inner)
        self.observation, self.action = env.reset(), env.action_space.sample()
        bare.reset()
        self._driver, self._arrays = wiring_of(bare).driver, map_nest(Tensor.asnumpy, self.action)
        self._bare = bare  # The driver does not keep it open.
        self.network = _Network(env)
        self.policy = Actor(self.network, env.action_space)
        self.trajectory = Rollout(env, self.policy, STEPS)(self.observation)[1]
        self.buffer = ReplayBuffer(env, 100_000)
        self.buffer.add(self.trajectory)

    def _floor(self, way: str, steps: int = 0, call: Call | None = None) -> Call:
        # Our own eager calls use no operator, and need only turn an array into a tensor and back.
        call = call or _called(way, _copied if way == "eager" else _plus_one, Tensor([0.0]))
        return lambda: (call(), [self._driver.step(self._arrays) for _ in range(steps)])

    def step(self, way: str) -> tuple[Call, Call]:
        return _called(way, self.env.step_with_info, self.action), self._floor(way, 1)

    def actor(self, way: str) -> tuple[Call, Call]:
        ours = _called(way, self.policy, self.observation)
        for _ in range(32):  # The figure is that of a long loop.
            ours()
        return ours, _called(way, self.network, self.observation)

    def graph_rollout(self, way: str) -> tuple[Call, Call]:
        layers = self.network.layers

        def loop(rows: Tensor, left: Tensor) -> Tensor:
            total = layers(rows)
            while left > 1:
                total, left = total + layers(rows), left - 1
            return total

        rows = self.network.space.flatten(self.observation)
        floor = self._floor(way, STEPS, _called(way, loop, rows, Tensor(STEPS)))
        return _called(way, Rollout(self.env, self.policy, STEPS), self.observation), floor

    def host_rollout(self, way: str) -> tuple[Call, Call]:
        rollout = Rollout(self.env, self.policy, STEPS, inference="host")
        return _called(way, rollout, self.observation), self._floor(way, STEPS)

    def advantages(self, way: str) -> tuple[Call, Call]:
        def estimated(steps: Any) -> Any:
            return advantages(steps, steps["reward"], steps["reward"], 0.99, 0.95)

        return _called(way, estimated, self.trajectory), self._floor(way)

    def buffer_add(self, way: str) -> tuple[Call, Call]:
        buffer = self.buffer

        def add(steps: Any) -> Tensor:
            buffer.add(steps)
            return steps["done"]

        return _called(way, add, self.trajectory), self._floor(way)

    def buffer_sample(self, way: str) -> tuple[Call, Call]:
        buffer = self.buffer

        def sample() -> Any:
            return buffer.sample(200)

        return _called(way, sample), self._floor(way)

    def _evaluation(self, policy: Any, inference: str) -> Call:
        env = self.env
        return lambda: evaluate(env, policy, env.num_envs, max_steps=STEPS, inference=inference)

    def graph_evaluate(self, way: str) -> tuple[Call, Call] | None:
        """It is never compiled as a whole, so the way is that of its policy."""
        if way not in ("eager", "jit"):
            return None
        policy = jit(self.policy.greedy) if way == "jit" else self.policy.greedy
        one_step = self._floor(way, 1, _called(way, self.network, self.observation))
        return self._evaluation(policy, "graph"), lambda: [one_step() for _ in range(STEPS)]

    def host_evaluate(self, way: str) -> tuple[Call, Call] | None:
        if way != "eager":
            return None
        return self._evaluation(self.policy.greedy, "host"), self._floor(way, STEPS)

    def gymnasium_view(self, way: str) -> tuple[Call, Call] | None:
        if way != "eager" or not self.env.batched:
            return None
        view = self.env.to_gymnasium()
        view.reset()
        return lambda: view.step(self._arrays), self._floor(way, 1, lambda: None)


CALLS = [name for name, x in vars(_Calls).items() if callable(x) and not name.startswith("_")]


def _cell(calls: _Calls, name: str, way: str) -> str:
    with _mode_of(way):
        pair = getattr(calls, name)(way)
        if pair is None:
            return ""
        ours, floor = (lambda call=call: len([call()]) for call in pair)
        (row,) = timing.compare(name, ours, {"floor": floor})
    return f"{1e6 / row.ours:,.0f} ({1 / row.ratio:.1f})"


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.calls", description=__doc__)
    parser.add_argument("--calls", nargs="+", choices=CALLS, default=CALLS)
    parser.add_argument("--setups", nargs="+", choices=SETUPS, default=list(SETUPS))
    parser.add_argument("--rounds", type=int, default=3, help="turns for each contender")
    args = parser.parse_args()
    timing.ROUNDS = args.rounds
    print(f"| Call | Instances | {' | '.join(WAYS)} |\n|---|---|{'---:|' * len(WAYS)}")
    for setup in args.setups:
        calls = _Calls(*SETUPS[setup])
        for name in args.calls:
            cells = [_cell(calls, name, way) for way in WAYS]
            print(f"| {name.replace('_', ' ')} | {setup} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
