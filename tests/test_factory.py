import functools
import gc
import weakref

import gymnasium
import mindspore as ms
import numpy as np
import pytest
from gymnasium import spaces
from mindspore import Tensor, nn

from mindspore_envs import BatchedEnvironment, GymEnvironment, make
from tests.scripted import Counter, Echo, Gives
from tests.support import assert_same, numpy, script


def test_every_kind_of_source_gives_the_same_episode(build):
    factory = functools.partial(gymnasium.make, "CartPole-v1")
    expected = factory().reset(seed=4)[0]
    for source in ("CartPole-v1", "CartPole", "gymnasium.envs:CartPole-v1", factory, factory()):
        env = build(source, seed=4)
        assert type(env) is GymEnvironment
        assert_same(env.reset(), expected)
    env = build([factory, factory], seed=[9, 4])
    assert type(env) is BatchedEnvironment
    assert_same(env.reset()[1], expected)


shared = Counter()


@pytest.mark.parametrize(
    ("source", "arguments", "kind", "message"),
    [
        ("CartPool-v1", {}, ValueError, "Unknown environment id.*Did you mean"),
        ("nowhere:Thing-v0", {}, ValueError, "No module named 'nowhere'.*PYTHONPATH"),
        (Counter, {"backend": "threads"}, ValueError, "Unknown backend 'threads'.*serial"),
        (Counter, {"num_envs": 0}, ValueError, "num_envs must be at least 1"),
        (Counter, {"num_envs": 2.0}, TypeError, "num_envs must be an integer"),
        (Counter, {"num_envs": 10**12}, ValueError, "GiB.*Lower num_envs"),
        (Counter, {"num_envs": 2, "seed": [1]}, ValueError, "one item for each"),
        (Counter, {"seed": -1}, ValueError, "seed must be at least 0"),
        (Counter, {"num_workers": 2}, ValueError, "num_workers cannot be used"),
        (Counter, {"step_timeout": 2}, ValueError, "step_timeout cannot be used"),
        (Counter, {"num_envs": 2, "wait_num": 3}, ValueError, "at most num_envs"),
        (Counter, {"info": {"terminated": bool}}, ValueError, "cannot declare"),
        (Counter, {"info": ["odd"]}, TypeError, "info must map"),
        (Counter, {"wrappers": [nn.Cell]}, TypeError, r"Write Cell\(make"),
        (Counter, {"wrappers": [lambda env: None]}, TypeError, "must return a gymnasium.Env"),
        ([Counter] * 2, {"num_envs": 3}, ValueError, "source holds 2"),
        ([], {}, ValueError, "empty list"),
        (lambda: 7, {}, TypeError, "A factory must return"),
        (lambda: gymnasium.make_vec("CartPole-v1", 2), {}, TypeError, "is a batch"),
        (7, {}, TypeError, "source must be"),
        (shared, {"num_envs": 2}, ValueError, "One environment object"),
        (lambda: shared, {"num_envs": 2}, ValueError, "One environment object"),
        (
            lambda: Echo(spaces.Dict(name=spaces.Text(4))),
            {},
            TypeError,
            r"observation\['name'\] is a Text space.*TransformObservation",
        ),
        (
            lambda: Gives(spaces.Box(0, 255, (4096, 4096), np.uint8)),
            {"num_envs": 10**6},
            ValueError,
            "GiB.*Lower num_envs",
        ),
    ],
)
def test_bad_arguments_are_refused_with_the_cause(source, arguments, kind, message):
    with pytest.raises(kind, match=message):
        make(source, **arguments)


def test_narrow_false_keeps_64_bits(build):
    env = build(lambda: Echo(spaces.Box(0, 1, (), np.float64)), narrow=False)
    env.reset()
    assert numpy(env.step(0.1)[0]).item() == 0.1


def test_an_old_style_seed_method_is_called_once(build):
    class Seeded(Counter):
        def seed(self, seed):
            self.seeds = [*getattr(self, "seeds", []), seed]

    env = build(Seeded, 2, seed=7)
    env.reset()
    env.reset()
    assert env.get_attr("seeds") == [[7], [8]]


def test_closing_frees_instances_that_a_graph_has_stepped():
    instance = Counter()
    with make(instance) as env:
        step = ms.jit(env.construct)
        env.reset()
        step(Tensor(1))
    assert (instance.steps, instance.closes) == (1, 1)
    reference = weakref.ref(instance)
    del instance
    gc.collect()
    assert reference() is None


@pytest.mark.slow
def test_a_script_may_end_while_its_graph_runs(tmp_path):
    done = script(
        """
        import mindspore as ms
        from mindspore_envs import Rollout, make

        env = make("CartPole-v1", 8)

        def policy(observation):
            return env.action_space.sample()

        rollout = Rollout(env, policy, 400)

        @ms.jit
        def run():
            return rollout(env.reset())[0]

        run()
        """,
        tmp_path,
    )
    assert done.stderr == ""
