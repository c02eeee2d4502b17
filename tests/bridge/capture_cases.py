"""A script that checks host calls under the `capture_mode` that is its argument."""

import sys

import mindspore as ms
import pytest
from mindspore import Tensor

from mindspore_envs import ObsNormEnv, ReplayBuffer, Rollout, jit, make
from tests.scripted import Counter

# "add" is first because MindSpore's bytecode capture sometimes crashes on it in a process where
# other captures have been refused. A user's program ends at the first refusal.
CALLS = "add", "step", "reset", "normalised", "rollout", "sample", "new", "old", "jit"


def always_one(observation):
    return Tensor([1])


def check_that_a_host_call_is_refused_and_the_remedy_works(capture, call):
    env, action = make(lambda: Counter(99), 1), Tensor([1])
    normalised, rollout = ObsNormEnv(env), Rollout(env, always_one, 2)
    observation, trajectory = rollout(normalised.reset())
    buffer = ReplayBuffer(env, 99)

    def step(action):
        return env.step(action)[0]

    def add(action):
        buffer.add(trajectory)
        return action

    inner = {
        "step": step,
        "reset": lambda _: env.reset(),
        "normalised": lambda action: normalised.step(action)[0],
        "rollout": lambda _: rollout(observation)[0],
        "add": add,
        "sample": lambda _: env.action_space.sample(),
        "new": ms.jit(step),
        "old": ms.jit(step),
        "jit": jit(step),
    }[call]
    if call in ("old", "jit"):
        inner(action)

    def caller(action):
        return inner(action) * 1

    def progress():
        return env.get_attr("steps")[0], env.get_attr("resets"), int(buffer.size())

    captured, before = ms.jit(caller, capture_mode=capture), progress()
    for _ in range(2):
        with pytest.raises(TypeError, match=f'capture_mode="{capture}".*Leave capture_mode out'):
            captured(action)
    assert progress() == before
    if call == "step":
        for compiled in (ms.jit(caller), jit(caller)):
            steps = progress()[0]
            assert [int(compiled(action)[0, 0]) for _ in range(2)] == [steps + 1, steps + 2]


def check_that_a_function_with_no_host_call_may_be_captured_between_steps(capture):
    env = make(lambda: Counter(99), 1)

    @ms.jit
    def double(x):
        return 2 * x

    @ms.jit(capture_mode=capture)
    def odd(x):
        return double(x) + 1

    env.reset()
    assert [int(odd(env.step(Tensor([1]))[0])[0, 0]) for _ in range(3)] == [3, 5, 7]


if __name__ == "__main__":
    for call in CALLS:
        print(call, flush=True)
        check_that_a_host_call_is_refused_and_the_remedy_works(sys.argv[1], call)
    check_that_a_function_with_no_host_call_may_be_captured_between_steps(sys.argv[1])
