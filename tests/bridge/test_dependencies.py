"""What the bridge assumes of MindSpore's internals. A failure here means that they changed."""

import threading

import mindspore as ms
import numpy as np
import pytest
from mindspore import Parameter, Tensor, nn, ops

from mindspore_envs.bridge.function import HostFunction, returns_nothing
from mindspore_envs.bridge.parameters import untrained
from mindspore_envs.bridge.stateful import StatefulFunction
from tests.support import script


def test_a_callback_loses_its_thread_state_unless_the_bridge_holds_it(tmp_path):
    """In a fresh interpreter, since the bridge holds the state for good."""
    text = """
        import threading
        import mindspore as ms
        import numpy as np
        from mindspore import Tensor, ops

        local = threading.local()

        def count(x):
            local.calls = getattr(local, "calls", 0) + 1
            return (np.array(local.calls, np.int64),)

        raw = ops.PyFunc(count, [ms.int64], [()], [ms.int64], [()])

        @ms.jit
        def twice(x):
            return raw(raw(x)[0])[0]

        print(twice(Tensor(0)))
        """
    assert script(text, tmp_path).stdout.split() == ["1"]


def test_with_the_state_held_thread_local_data_lasts():
    local = threading.local()

    def count():
        local.calls = getattr(local, "calls", 0) + 1
        return np.array(local.calls)

    function = HostFunction(count, lambda: np.array(0))

    @ms.jit
    def twice():
        return function(), function()

    assert [int(calls) for calls in twice()] == [1, 2]


class Holder(nn.Cell):
    def __init__(self, parameter):
        super().__init__()
        self.inner = nn.Cell()
        self.inner.held = parameter
        self.renamed = nn.SequentialCell([self.inner])


def test_parameter_ignores_subclasses_which_is_why_its_class_is_swapped():
    class Own(Parameter):
        pass

    assert not isinstance(Own(Tensor([1.0]), "own"), Own)


def test_an_untrained_parameter_keeps_its_name_and_its_graphs_through_a_parent_and_a_load():
    plain, kept = Parameter(Tensor(np.zeros(2)), "mine"), untrained(np.zeros(2), "mine", True)
    _, holder = Holder(plain), Holder(kept)
    assert plain.name != "mine" == kept.name

    @ms.jit
    def read():
        return kept + 0

    read()
    ms.load_param_into_net(holder, {"mine": Parameter(Tensor(np.ones(2)))})
    assert kept.asnumpy().tolist() == read().asnumpy().tolist() == [1, 1]


def test_a_parameter_that_is_read_and_then_assigned_is_rounded_unless_it_goes_straight_in():
    value = 1 + 2.0**-40
    read, kept = untrained(np.array(value), "read"), untrained(np.array(value), "kept")
    copying = HostFunction(np.copy, np.copy)
    straight = StatefulFunction(lambda values: (None, values), returns_nothing, [kept])

    @ms.jit
    def both():
        for _ in range(2):
            ops.assign(read, copying(ops.stop_gradient(read)))
            straight()

    both()
    assert [read.asnumpy(), kept.asnumpy()] == [1, value]


@pytest.mark.slow
def test_dicts_compile_after_other_graphs_have_written_in_place(tmp_path):
    """In a fresh interpreter, since the compiler stays like that for good."""
    text = """
        import mindspore as ms
        from mindspore import nn, ops
        from mindspore_envs import Actor, Rollout, Wrapper, advantages, jit, make, map_nest

        def in_place(x):
            doubled = x * 2
            doubled[:, 1] = x[:, 0]
            doubled += x
            return doubled

        def sliced(x):
            return x[:, :1] + 1

        for function in (in_place, sliced):
            jit(function)(ops.ones((2, 6)))

        def plain(x):
            return {key: x for key in ("a", "b")}

        try:
            ms.jit(plain)(ops.ones(1))
        except RuntimeError as error:
            assert "input_i_value" in str(error)
        else:  # The fault is known only of 2.10.
            assert not ms.__version__.startswith("2.10")
        print(*jit(plain)(ops.ones(1)))

        class Halved(Wrapper):
            def observation(self, observation):
                return observation / 2

        env = Halved(make("CartPole-v1", 2, seed=0))
        rollout = Rollout(env, Actor(nn.Dense(4, 2), env.action_space), 2)

        @ms.jit
        def collect():
            steps = map_nest(ops.stop_gradient, rollout(env.reset())[1])
            return steps, advantages(steps, steps["reward"], steps["reward"], 0.9, 0.9)

        print(collect()[0]["info"]["episode_length"].asnumpy().tolist())
        """
    assert script(text, tmp_path).stdout.splitlines() == ["a b", "[[1, 1], [2, 2]]"]
