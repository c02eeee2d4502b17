"""What can be checked of accelerators without one: placement, float64, precision and settings."""

import re

import mindspore as ms
import numpy as np
import pytest
from gymnasium import spaces
from mindspore import Tensor, nn, ops

from mindspore_envs import Actor, ObsNormEnv, Rollout, RunningMeanStd, Space
from mindspore_envs.bridge.outline import compiling
from tests.bridge.test_export import miscompile
from tests.scripted import Counter, Echo
from tests.scripted.networks import Applies, actor_for, dense
from tests.support import ROOT, assert_same, in_mode, moments, numpy, python, script

# An operator of a graph as MindSpore writes it out: its name, its attributes and its types.
OPERATOR = re.compile(r"(?ms)^  %\d+\([^\n]*?\) = (?:PrimFunc_)?(\w*)(.*?)\n +: (\([^\n]*)")
# Calls of subgraphs, which have no name or are "call", and bookkeeping.
NO_KERNEL = {"", "call", "Partial", "Switch", "TupleGetItem", "MakeTuple"}
NO_KERNEL |= {"UpdateState", "Depend", "Load"}


@pytest.fixture
def graphs(tmp_path, monkeypatch):
    """Gives the operators of all the graphs that fresh interpreters have compiled."""
    monkeypatch.setenv("MS_DEV_SAVE_GRAPHS", "1")
    monkeypatch.setenv("MS_DEV_SAVE_GRAPHS_PATH", str(tmp_path / "graphs"))
    monkeypatch.setenv("MS_DEV_DUMP_IR_PASSES", "validate")

    def operators():
        text = "".join(path.read_text() for path in tmp_path.glob("graphs/**/*validate*.ir"))
        found = OPERATOR.findall(text)
        assert len(found) == text.count("\n  %")
        return [
            (name, 'primitive_target: "CPU"' in attributes, types)
            for name, attributes, types in found
            if name not in NO_KERNEL
        ]

    return operators


def misplaced(operators):
    """Those that would run on the device, and are host calls or touch float64 or the stream."""
    assert any(name == "PyFunc" for name, _, _ in operators)
    return [
        (name, types)
        for name, is_on_cpu, types in operators
        if not is_on_cpu and re.search(r"PyFunc|Tensor\[Float64\]|ref_key=\S*stream", name + types)
    ]


@pytest.mark.slow
def test_the_librarys_graphs_put_no_float64_and_no_host_call_on_the_device(graphs, tmp_path):
    python("-m", "tests.scripted.every_cell", cwd=tmp_path)
    operators = graphs()
    assert {"Assign", "Sqrt", "Round"} <= {name for name, is_on_cpu, _ in operators if is_on_cpu}
    # The one that the script plants, which shows that this test can fail.
    assert [name for name, _ in misplaced(operators)] == ["Atan"]


@pytest.mark.slow
@pytest.mark.extended_with("dqn", "sac", "mappo", "self_play")
@pytest.mark.parametrize("name", ["ppo", "dqn", "sac", "mappo", "self_play"])
def test_an_example_puts_no_float64_on_the_device(name, graphs, tmp_path):
    on_policy = "--steps 32 --num-envs 2 --rollout-steps 4 --epochs 1 --minibatches 1"
    flags = {
        "ppo": f"{on_policy} --env Pendulum-v1 --normalize",
        "dqn": "--steps 1200",
        "sac": "--steps 1200",
    }.get(name, on_policy)
    python(ROOT / "examples" / f"{name}.py", *flags.split(), "--episodes", 2, cwd=tmp_path)
    operators = graphs()
    assert any("Adam" in name for name, _, _ in operators)
    assert misplaced(operators) == []


def test_eager_assignments_of_host_state_are_placed_on_the_cpu(build, monkeypatch, copying_tensors):
    targets, call = [], ops.Assign.__call__

    def noting(operator, parameter, value):
        targets.append((parameter.name, operator.attrs.get("primitive_target")))
        return call(operator, parameter, value)

    env = ObsNormEnv(build(Counter, 2))
    actor = actor_for(env)
    monkeypatch.setattr(ops.Assign, "__call__", noting)
    env.step(actor(env.reset())[0])
    env.statistics.mean.set_data(1)
    names = ["obs_norm.count", "obs_norm.mean", "obs_norm.var", "stream"]
    assert set(targets) == {(name, "CPU") for name in names}


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int32])
@pytest.mark.slow_to_compile
def test_a_large_mean_costs_no_precision_even_if_the_graph_assigns_it_later(either_mode, dtype):
    statistics, centre = RunningMeanStd(2), 2.0**23 if dtype == np.float32 else 2.0**30
    x = (centre + np.array([[0, 1], [1, 3], [1, 3]])).astype(dtype)
    statistics.add(x)
    statistics.freeze()
    _, mean, var = moments(statistics)

    def use_and_count(x):
        standard = statistics(x)
        statistics.add(x)
        return standard

    expected = np.float32((x - mean) / np.sqrt(var + 1e-8))
    assert_same(in_mode(either_mode, use_and_count)(Tensor(x)), expected, 1e-6)


@pytest.mark.parametrize("narrow", [True, False])
@pytest.mark.slow_to_compile
def test_normalize_has_a_gradient_and_the_spaces_precision(build, either_mode, narrow):
    space = spaces.Box(0, 9, (2,), np.float64)
    env = ObsNormEnv(build(lambda: Echo(space), narrow=narrow), clip=1.1, warmup=0)
    env.statistics.add(np.array([[0, 1], [1, 7]]))
    dtype, spread = env.observation_space.np_dtype, np.sqrt(np.array([0.25, 9]) + 1e-8)

    def value_and_slope(x):
        return env.normalize(x), ms.grad(env.normalize)(x)

    got = in_mode(either_mode, value_and_slope)(Tensor(np.array([9, 5], dtype)))
    expected = np.array([1.1, 1 / spread[1]], dtype), np.array([0, 1 / spread[1]], dtype)
    assert_same(got, expected, 1e-6 if narrow else 1e-14)


@pytest.mark.slow_to_compile
def test_integers_beyond_float32_are_scaled_and_clipped_exactly(either_mode):
    space, x = Space(spaces.Discrete(5, start=2**30 + 1)), Tensor([-1, 0.5, 2e9])
    assert in_mode(either_mode, space.scale)(x[:2]).tolist() == [2**30 + 1, 2**30 + 4]
    assert in_mode(either_mode, space.clip)(x).tolist() == [2**30 + 1, 2**30 + 1, 2**30 + 5]


def in_11_bits(x):
    return x.astype(ms.float16).astype(ms.float32)


class Coarse(nn.Cell):
    """Its operands are rounded when it runs, as an accelerator's are, and not in its export."""

    def __init__(self):
        super().__init__()
        sizes = [(3, 256), *[(256, 256)] * 4, (256, 4)]
        self.layers, self.gain = nn.CellList([nn.Dense(*size) for size in sizes]), 1.0

    def construct(self, x):
        for layer in self.layers:
            weight = layer.weight if compiling() else in_11_bits(layer.weight)
            x = 2 * ops.dense(ops.relu(x if compiling() else in_11_bits(x)), weight, layer.bias)
        return x * self.gain


def test_an_accelerators_rounding_is_not_taken_for_a_wrong_export(build, monkeypatch):
    env, get_context = build(Counter, 16), ms.get_context
    actor = Actor(Coarse(), env.action_space)
    with pytest.raises(ValueError, match="gives other numbers"):
        Rollout(env, actor, 2, inference="host")
    monkeypatch.setattr(
        ms, "get_context", lambda key: "Ascend" if key == "device_target" else get_context(key)
    )
    rollout = Rollout(env, actor, 2, inference="host")
    actor.network.gain = 1.002
    with pytest.raises(ValueError, match=r"Coarse\.gain"):
        rollout(env.reset())
    miscompile(monkeypatch, "Relu", "Tanh")
    with pytest.raises(ValueError, match="gives other numbers"):
        Rollout(env, actor, 2, inference="host")


def tripled(cell, inputs, output):
    return 3 * output


def test_the_export_is_checked_eagerly_in_graph_mode_too(build):
    modes = []

    def noting(layer, x):
        if not compiling():
            modes.append(ms.get_context("mode"))
        return layer(x)

    env = build(Counter, 2)
    actor = Actor(Applies(noting), env.action_space)
    actor.network.layer.register_forward_hook(tripled)
    ms.set_context(mode=ms.GRAPH_MODE)
    try:
        rollout = Rollout(env, actor, 2, inference="host")
    finally:
        ms.set_context(mode=ms.PYNATIVE_MODE)
    assert set(modes) == {ms.GRAPH_MODE}
    trajectory = rollout(env.reset())[1]
    log_prob, _ = actor.score(trajectory["observation"], trajectory["extras"]["choice"])
    assert_same(numpy(log_prob), trajectory["extras"]["log_prob"], 1e-5)
    assert not any("compile_and_run" in vars(cell) for _, cell in actor.cells_and_names())


@pytest.mark.slow
def test_import_and_use_leave_global_settings_alone(tmp_path):
    text = """
        import os, random
        import mindspore as ms
        import numpy as np
        from mindspore import nn

        def settings():
            keys = "mode", "device_target", "device_id", "jit_syntax_level", "deterministic"
            variables = {key: x for key, x in os.environ.items() if key.startswith(("MS_", "OMP"))}
            generators = random.getstate(), np.random.get_state()[1].tolist(), ms.get_seed()
            return [ms.get_context(key) for key in keys], variables, generators, np.geterr()

        def refuse(*arguments, **keywords):
            raise SystemExit(f"A setting was changed: {arguments} {keywords}")

        before = settings()
        from mindspore_envs import *
        assert settings() == before
        ms.set_device("CPU")  # It raises once any operator has run.
        ms.set_context(mode=ms.GRAPH_MODE)
        network = nn.Dense(4, 2, "ones", "zeros")
        before = settings()
        ms.set_context = ms.context.set_context = ms.set_device = ms.set_seed = refuse
        ms.runtime.launch_blocking = refuse
        env = RewardNormEnv(ObsNormEnv(make("CartPole-v1", 2)))
        actor, buffer = Actor(network, env.action_space), ReplayBuffer(env, 8)
        for inference in ("host", "graph"):
            buffer.add(Rollout(env, actor, 1, inference=inference)(env.reset())[1])
        buffer.sample(2)
        evaluate(env, actor.greedy, 1)
        assert settings() == before
        """
    script(text, tmp_path)


class Standardizes(nn.Cell):
    def __init__(self):
        super().__init__()
        self.statistics, self.layer = RunningMeanStd(3), dense(3, 4)

    def construct(self, x):
        return self.layer(x), {"standard": self.statistics(x)}


@pytest.mark.slow_to_compile
def test_statistics_in_an_exported_network_keep_their_precision(build, either_mode):
    env = build(Counter, 2)
    actor, rows = Actor(Standardizes(), env.action_space), 2.0**23 + np.eye(3)
    rollout, statistics = Rollout(env, actor, 1, inference="host"), actor.network.statistics
    statistics.add(rows)

    def collect_and_count(observation):
        standard = rollout(observation)[1]["extras"]["standard"]
        statistics.add(observation)
        return standard

    env.reset()
    got = in_mode(either_mode, collect_and_count)(Tensor(rows[:2], ms.float32))
    assert_same(got[0], np.float32((rows[:2] - rows.mean(0)) / rows.std(0)), 1e-6)
