"""`jit` and `map_nest`."""

import argparse
import collections
import concurrent.futures
import dataclasses
import functools
import threading

import gymnasium
import mindspore as ms
import numpy as np
import pytest
from gymnasium.spaces import Dict
from mindspore import Tensor, nn, ops

from mindspore_envs import Actor, RewardNormEnv, Rollout, jit, map_nest
from mindspore_envs.core.nests import leaves, map_leaves
from tests.scripted import Counter
from tests.support import assert_same, in_mode, numpy, script

compilations = []


@ops.constexpr(reuse_result=False)
def count_compilation():
    compilations.append(None)


@pytest.fixture(autouse=True)
def _counting_afresh():
    compilations.clear()


@pytest.fixture(params=[True, False], ids=["jit", "eager"])
def enabled(request):
    return request.param


def mix(batch, rate, *, state=None, times=1):
    count_compilation()
    total = batch["x"] + batch["pair"][0] * batch["pair"][1]
    return {"total": total * rate * times, "state": state + 1 if state is not None else total}


def test_new_values_in_any_container_do_not_compile_again(enabled):
    compiled = jit(mix, enabled=enabled)
    for value in range(1, 4):
        x = np.full((4, 2), value, np.float32)
        batch = {"x": x[::2], "pair": [Tensor(x[:2]), np.float32(value)], "name": "a", "no": None}
        got = compiled(batch, 0.5 * value, state=Tensor(value), times=2)
        total = np.full((2, 2), (value + value * value) * value, np.float32)
        assert_same(got, {"total": total, "state": np.int64(value + 1)})
    assert len(compilations) == (1 if enabled else 3)


@pytest.mark.slow
def test_other_constants_and_shapes_get_graphs_of_their_own(caplog):
    compiled = jit(mix)
    for _ in range(2):
        for size, times in [(1, 1), (1, 3), (2, 3)]:
            x = ops.ones(size)
            got = compiled({"x": x, "pair": (x, x)}, 1.0, times=times)["total"]
            assert got.tolist() == [2.0 * times] * size
    assert len(compilations) == 3 and "compiled again" not in caplog.text


@pytest.mark.slow
def test_an_int_that_counts_is_warned_of_and_the_remedy_works():
    def scaled(x, step):
        count_compilation()
        return x * step

    compiled = jit(scaled)
    with pytest.warns(RuntimeWarning, match=r"each new value of an int.*np\.int32") as seen:
        assert [float(compiled(2.0, step)) for step in range(6)] == [0, 2, 4, 6, 8, 10]
    assert [each.filename for each in seen if each.category is RuntimeWarning] == [__file__]
    assert [float(compiled(2.0, np.int32(step))) for step in range(6)] == [0, 2, 4, 6, 8, 10]
    assert len(compilations) == 7


Pair = collections.namedtuple("Pair", "first second")


def test_results_keep_their_structure(enabled):
    def varied(x):
        deep = {"b": (x + 1, {"c": {'"d"': x + 2}}), "a": None, "name": "text", "empty": ()}
        return deep, {1: x + 3}, {}, [{"e": x + 4}], Pair(x + 5, 6), {"left": x.asnumpy() + 7}

    def plain(leaf):
        return float(leaf) if isinstance(leaf, Tensor | np.ndarray | np.generic) else leaf

    compiled = jit(varied, enabled=enabled)
    for x in (1.0, 2.0):
        assert repr(map_leaves(plain, compiled(x))) == repr(map_leaves(plain, varied(Tensor(x))))


def test_a_trajectory_of_dict_observations_is_not_too_deep_to_return():
    def collect(x):
        return x, {"info": {"next_observation": {"arm": {"angle": x + 1, "speed": x + 2}}}}

    arm = jit(collect)(Tensor(1.0))[1]["info"]["next_observation"]["arm"]
    assert arm == {"angle": 2, "speed": 3}


def test_a_returned_dict_is_not_left_to_python(monkeypatch):
    from mindspore.graph._parse import parser

    scripts, convert = [], parser._convert_python_data
    monkeypatch.setattr(parser, "_convert_python_data", lambda x: scripts.append(x) or convert(x))

    def nested(x):
        return x, {"a": {"b": x + 1}}

    for compiled, is_left in [(jit(nested), False), (ms.jit(nested), True)]:
        compiled(Tensor(0.0))
        scripts.clear()
        assert compiled(Tensor(1.0))[1]["a"]["b"] == 2 and bool(scripts) == is_left


def test_a_returned_dict_can_be_differentiated_eagerly():
    @jit
    def powers(x):
        return {"square": x * x, "cube": x * x * x}

    assert ms.grad(lambda x: powers(x)["cube"])(Tensor(2.0)) == 12


class Learner(nn.Cell):
    def __init__(self, scale):
        super().__init__()
        self.scale = ms.Parameter(Tensor(scale), "scale")

    def construct(self, batch):
        count_compilation()
        return batch["x"] * self.scale * (2 if self.training else 1)

    @jit
    def grow(self, batch):
        count_compilation()
        ops.assign(self.scale, self.scale + batch["x"])
        return self.scale + 0


@pytest.mark.slow
def test_cells_and_their_methods_compile_once_for_each_cell_and_mode():
    first, second = Learner(3.0), Learner(5.0)
    assert [float(each.grow({"x": 1.0})) for each in (first, second, first)] == [4, 6, 5]
    assert len(compilations) == 2
    compiled = jit(first)
    for training, expected in [(False, 5), (True, 10), (False, 5)]:
        first.set_train(training)
        assert compiled({"x": 1.0}) == expected
    assert len(compilations) == 4


def test_parameters_as_arguments_are_assigned(enabled):
    @jit(enabled=enabled)
    def follow(targets, sources):
        for at in range(len(targets)):
            ops.assign(targets[at], sources[at])
        return True

    targets = [ms.Parameter(Tensor(0.0), name) for name in "ab"]
    follow(targets, (1.0, 2.0))
    assert [float(target) for target in targets] == [1, 2]


class Stepper(nn.Cell):
    def __init__(self, env):
        super().__init__()
        self.env = env

    def construct(self, action):
        return self.env.step(action)[0]


@pytest.mark.parametrize("as_method", [False, True])
@pytest.mark.slow
def test_an_error_comes_from_its_own_call_and_the_next_call_works(build, as_method):
    env = build(Counter, 2, seed=0)
    reference = build(Counter, 2, seed=0)
    env.reset(), reference.reset()
    step = jit(Stepper(env).construct if as_method else Stepper(env))
    good = np.int32([0, 1])
    assert_same(step(good), reference.step(good)[0])
    with pytest.raises(ValueError, match="99") as caught:
        step(np.int32([0, 99]))
    assert "disabled" not in str(caught.value)
    assert_same(step(good), reference.step(good)[0])


def test_it_can_be_called_from_a_graph_and_differentiated(either_mode):
    square = jit(square_of)

    def gradient(x):
        def loss(x):
            return square({"x": x})

        return ms.grad(loss)(x)

    assert in_mode(either_mode, gradient)(Tensor(3.0)) == 6


def square_of(batch):
    return batch["x"] * batch["x"]


def test_a_named_tuple_is_refused_and_its_dict_works(enabled):
    batch = collections.namedtuple("Batch", "x")(Tensor(3.0))
    square = jit(square_of, enabled=enabled)
    with pytest.raises(TypeError, match=r"named tuple Batch.*_asdict"):
        square(batch)
    assert square(batch._asdict()) == 9
    with pytest.raises(TypeError, match="takes a function"):
        jit(False)


@pytest.mark.slow
def test_the_pipeline_is_off_only_within_a_call_and_only_if_the_user_has_not_set_it(
    monkeypatch, tmp_path
):
    """In a new process, since a batch of cells turns the pipeline off for good."""
    monkeypatch.delenv("MS_DEV_JIT_PIPELINE", raising=False)
    program = """
        import os, subprocess, sys
        from mindspore import ops
        from mindspore._c_expression import _run_jit_pipeline
        from mindspore_envs import jit

        @ops.constexpr(reuse_result=False)
        def look():
            seen.append(_run_jit_pipeline())

        def function(x):
            look()
            return x + 1

        for own in (None, "1"):
            if own:
                os.environ["MS_DEV_JIT_PIPELINE"] = own
            seen = []
            jit(function)(1.0)
            assert seen == [own is not None] and _run_jit_pipeline()
            assert os.environ.get("MS_DEV_JIT_PIPELINE") == own
            child = [sys.executable, "-Sc", "import os; print(os.getenv('MS_DEV_JIT_PIPELINE'))"]
            assert subprocess.check_output(child, text=True).strip() == str(own)
    """
    script(program, tmp_path)


def test_threads_can_share_a_function():
    def doubled(x):
        count_compilation()
        return {"x": 2 * x}

    def calls(start):
        return [float(compiled(float(x))["x"]) for x in range(start, start + 100)]

    compiled = jit(doubled)
    with concurrent.futures.ThreadPoolExecutor(2) as pool:
        first, second = pool.map(calls, (0, 100))
    assert first + second == list(range(0, 400, 2)) and len(compilations) == 1


@dataclasses.dataclass
class Settings:
    scale: object
    inner: object = None


class Slotted:
    __slots__ = ("scale",)

    def __init__(self, scale):
        self.scale = scale


def scaled_by(x, settings):
    count_compilation()
    return x * settings.scale


@pytest.mark.parametrize("kind", [Settings, argparse.Namespace, Slotted])
def test_an_object_is_a_constant_that_is_compared_by_its_attributes(kind):
    compiled = jit(scaled_by)
    assert [compiled(2.0, kind(scale=0.5)) for _ in range(3)] == [1, 1, 1]
    settings = kind(scale=3)
    for settings.scale in (3, 5, 3, 5):
        assert compiled(2.0, settings) == 2 * settings.scale
    assert len(compilations) == 3


def test_a_graph_does_not_read_an_object_that_has_since_changed():
    compiled, first = jit(scaled_by), Settings(3)
    assert compiled(1.0, first) == 3
    first.scale = 4
    assert ms.grad(lambda x: compiled(x, Settings(3)))(Tensor(1.0)) == 3


def test_an_object_that_cannot_be_compared_is_refused_and_the_remedies_work(enabled):
    compiled, circle = jit(scaled_by, enabled=enabled), Settings(1)
    circle.inner = circle
    for settings, cause in [
        (Settings(Tensor(1.0)), "holds a tensor"),
        (Settings(1, {"deep": [Slotted(np.ones(1))]}), "holds a tensor or an array"),
        (functools.partial(ops.add, Tensor(1.0)), "holds a tensor"),
        (Settings(1, threading.Lock()), "holds a lock"),
        (circle, "holds itself"),
    ]:
        with pytest.raises(TypeError, match=f"{cause}.*vars.*jit_class"):
            compiled(1.0, settings)
    square, batch = jit(square_of, enabled=enabled), argparse.Namespace()
    for batch.x in (Tensor(2.0), Tensor(3.0)):
        assert square(vars(batch)) == batch.x**2
    kept = ms.jit_class(type("Kept", (Settings,), {}))(Tensor(3.0), threading.Lock())
    assert compiled(2.0, kept) == 6


class Agent:
    def __init__(self, offset):
        self.offset = Tensor(offset)

    def shifted(self, x):
        return x + self.offset

    @jit
    def act(self, x):
        return x + self.offset


def test_methods_and_partials_that_act_alike_share_a_graph():
    @jit
    def apply(function, x):
        count_compilation()
        return function(x)

    first, second = Agent(1.0), Agent(2.0)
    assert [apply(each.shifted, 1.0) for each in (first, second, first, second)] == [2, 3, 2, 3]
    for scale in (2, 3, 2, 3):
        assert apply(functools.partial(times, scale=scale), 1.0) == scale
    assert len(compilations) == 4
    assert [each.act(1.0) for each in (first, second)] == [2, 3]


def times(x, scale):
    return x * scale


@pytest.mark.parametrize("way", ["method", "argument", "closure"])
def test_it_follows_the_training_mode_of_every_cell_that_it_reaches(way):
    inner = Learner(1.0)
    outer = nn.SequentialCell(inner)

    def through_closure(batch):
        return outer(batch)

    def through_argument(cell, batch):
        return cell(batch)

    compiled = {
        "method": jit(outer.construct),
        "argument": functools.partial(jit(through_argument), outer),
        "closure": jit(through_closure),
    }[way]
    for training in (True, False, True, False):
        inner.set_train(training)
        assert compiled({"x": 1.0}) == 1 + training
    assert len(compilations) == 2 and "training" not in vars(nn.Cell)


def test_numpy_numbers_keep_their_dtype(enabled):
    product = jit(times, enabled=enabled)
    assert product(np.float64(0.1), 1).asnumpy() == np.float64(0.1)
    assert product(0.1, 1).dtype == ms.float32


def test_a_caller_can_edit_the_constants_that_it_returns(enabled):
    @jit(enabled=enabled)
    def zeros(x):
        nest = {"a": ops.zeros_like(x), 1: [Tensor([0.0])], "array": np.zeros(1)}
        chosen = ops.zeros(1) if x > 0 else x
        return ops.zeros(1), nest, Pair(ops.zeros(1), x * 0), chosen

    for _ in range(3):
        results = leaves(zeros(ops.ones(1)))
        assert [float(each[0]) for each in results] == [0] * 7
        for each in results:
            numpy(each)[...] += 1


def test_hundreds_of_tensors_go_in_and_come_out():
    @jit
    def swapped(named, pairs):
        return pairs, named

    named = {str(at): np.float32(at) for at in range(200)}
    pairs = tuple((np.int32(at), np.int32(-at)) for at in range(50))
    assert_same(swapped(named, pairs), (pairs, named))


@pytest.mark.slow_to_compile
def test_map_nest_keeps_the_structure(either_mode):
    def mapped(x):
        nest = {"a": x, "b": (x + 1, {"c": x + 2})}
        doubled = map_nest(lambda leaf: leaf * 2, nest)
        total = map_nest(ops.add, nest, {"b": doubled["b"], "a": doubled["a"]})
        in_list = map_nest(ops.neg, [x, None])
        return total, in_list[0], isinstance(in_list, list) and in_list[1] is None

    got = in_mode(either_mode, mapped)(Tensor(1.0))
    assert_same(got, ({"a": 3, "b": (6, {"c": 9})}, -1, True))


def test_map_nest_keeps_a_named_tuple_eagerly():
    assert map_nest(ops.neg, Pair(Tensor(1.0), Tensor(2.0))).second == -2


@pytest.mark.parametrize("keys", [("a", "b"), ("b",)])
def test_map_nest_refuses_nests_that_differ(either_mode, keys):
    def mapped(x):
        # The compiler would leave `dict.fromkeys` to Python.
        return map_nest(ops.add, {"a": x}, {key: x for key in keys})  # noqa: C420

    with pytest.raises(ValueError, match=r"one structure, and got a dict of \['a'\] and"):
        numpy(in_mode(either_mode, mapped)(Tensor(1.0)))


def test_an_actor_drops_nothing_once_its_network_leaves_training_mode(build):
    network = nn.SequentialCell(nn.Dropout(p=0.5), nn.Dense(3, 1))
    actor, x = Actor(network, build("Pendulum-v1").action_space), ops.ones((64, 3))
    greedy = jit(actor.greedy)
    for training in (True, False):
        network.set_train(training)
        assert (np.ptp(greedy(x).asnumpy()) > 1e-4) == training


def deep_cartpole(depth):
    env = gymnasium.make("CartPole-v1")

    def nested(leaf, container=dict):
        nest = container(c=leaf, d=leaf)
        for _ in range(depth - 1):
            nest = container(a=nest)
        return nest

    return gymnasium.wrappers.TransformObservation(env, nested, nested(env.observation_space, Dict))


class Flattening(nn.Cell):
    def __init__(self, space):
        super().__init__()
        self.space, self.layer = space, nn.Dense(space.size, 2, weight_init="ones", has_bias=False)

    def construct(self, observation):
        return self.layer(self.space.flatten(observation))


def deep_rollout(build, depth, **options):
    env = RewardNormEnv(build(functools.partial(deep_cartpole, depth), 2, seed=0))
    actor = Actor(Flattening(env.observation_space), env.action_space, seed=0)
    return Rollout(env, actor, 3, **options), env.reset()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("inference", "depth", "copies"), [("graph", 3, False), ("host", 2, False), ("host", 2, True)]
)
def test_a_trajectory_of_a_deep_space_leaves_the_graph(build, request, inference, depth, copies):
    if copies:
        request.getfixturevalue("copying_tensors")
    first, second = (deep_rollout(build, depth, inference=inference) for _ in range(2))
    assert_same(jit(first[0])(first[1]), second[0](second[1]), 1e-6)


@pytest.mark.slow
def test_a_trajectory_that_is_too_deep_is_refused_with_a_remedy(build):
    rollout, observation = deep_rollout(build, 3, inference="host")
    with pytest.raises(RuntimeError, match='leave "next_observation" out of its keep='):
        jit(rollout)(observation)
    rollout, observation = deep_rollout(build, 3, inference="host", keep=["terminated"])
    assert jit(rollout)(observation)[1]["observation"]["a"]["a"]["c"].shape == (3, 2, 4)


@pytest.mark.slow
def test_a_trainer_cell_may_learn_from_dicts_and_return_one(build):
    class Loss(nn.Cell):
        def __init__(self, actor):
            super().__init__(auto_prefix=False)
            self.actor = actor

        def construct(self, observation, choice):
            return self.actor.score(observation, choice)[0].mean()

    def trained(mode):
        rollout, observation = deep_rollout(build, 1)
        weights = rollout.policy.trainable_params()
        learn = nn.TrainOneStepCell(Loss(rollout.policy), nn.SGD(weights, 0.1))

        def train(observation):
            observation, steps = rollout(observation)
            return observation, learn(steps["observation"], steps["extras"]["choice"])

        return in_mode(mode, train)(observation), numpy(weights[0]).copy()

    expected = trained("eager")
    assert (expected[1] != 1).any()
    for mode in ("graph", "jit"):
        assert_same(trained(mode), expected, 1e-5)
