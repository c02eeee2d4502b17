"""`make` batches an `Environment` of one's own as it does a Gymnasium class."""

import re
from functools import partial

import mindspore as ms
import numpy as np
import pytest
from gymnasium import spaces
from mindspore import Tensor, nn, ops

from mindspore_envs import (
    Actor,
    EnvFailure,
    Environment,
    HostOperator,
    ObsNormEnv,
    Rollout,
    Space,
    Wrapper,
    check_env,
    evaluate,
    jit,
    make,
)
from tests.scripted.own_cells import (
    DONE,
    REWARD,
    SEEN,
    GymnasiumWalk,
    HostWalk,
    MixedWalk,
    RawWalk,
    SelfResettingWalk,
    TensorWalk,
)
from tests.support import assert_same, in_mode, numpy

KINDS = [HostWalk, RawWalk, MixedWalk, TensorWalk]
ACTIONS = np.random.default_rng(0).integers(0, 3, (7, 3)).astype(np.int32)


def played(env, mode="eager"):
    first, step = in_mode(mode, env.reset)(), in_mode(mode, env.step_with_info)
    return (first, *[step(Tensor(action[: env.num_envs])) for action in ACTIONS])


def by_time(observation):
    return (observation[..., 1] % 2 + 1).astype(ms.int32)


@pytest.mark.slow_to_compile
@pytest.mark.parametrize("kind", KINDS)
def test_a_batch_equals_that_of_the_gymnasium_class(build, kind, mode):
    options = {"seed": 10, "env_kwargs": {"stride": 2}}
    expected = played(build(GymnasiumWalk, 3, **options))
    assert sum(step[2].sum() for step in expected[1:]) > 3
    assert_same(played(build(kind, 3, **options), mode), expected)


@pytest.mark.slow
def test_workers_step_every_kind_in_both_inferences(build):
    env, twin = (
        build(KINDS, backend="process", num_workers=1, seed=3),
        build(GymnasiumWalk, 4, seed=3),
    )
    network, trajectories = nn.Dense(2, 3), []
    for each, inference in [(twin, "graph"), (env, "graph"), (env, "host")]:
        each.seed(3)
        rollout = Rollout(each, Actor(network, each.action_space, seed=0), 9, inference=inference)
        trajectories.append(numpy(jit(rollout)(each.reset())))
    assert_same(trajectories[1], trajectories[0])
    assert_same(trajectories[2], trajectories[0], 1e-5)


@pytest.mark.slow
def test_wrapper_cells_rollouts_and_evaluate_work_round_tensor_operators(build):
    network, results = nn.Dense(2, 3), []
    for kind in (GymnasiumWalk, TensorWalk):
        env = ObsNormEnv(build(kind, 2, seed=1))
        in_loop = in_mode("jit", Rollout(env, by_time, 6))(env.reset())
        sender = Rollout(env, Actor(network, env.action_space, seed=0), 6, inference="host")
        sender.send(env.reset())
        sent, scores = numpy(sender.recv()), evaluate(env, by_time, 4, seed=2)
        results.append((in_loop, sent, scores.returns, scores.lengths))
    assert_same(*results)


def test_only_a_class_that_uses_tensors_is_given_them(build):
    class Inherits(HostWalk):
        def step(self, action):
            return self.twice(action)

        def twice(self, action):
            super().step(action)
            return super().step(action)

    class Branches(HostWalk):
        def step(self, action):
            results = self.move(action)
            return self.move(action) if results[2] else results

    class Counts(HostWalk):
        resets = 0

        def reset(self):
            self.resets += 1
            return self.start()

    env = build([*KINDS, Inherits, Branches, Counts])
    assert env.get_attr("uses_tensors") == [False, False, True, True, False, True, True]
    # Finding that out has moved nothing.
    assert [hasattr(walk, "place") for walk in build(HostWalk, 2).get_attr("walk")] == [False] * 2
    assert build(Counts, 1).get_attr("resets") == [0]


def test_a_class_that_resets_itself_loses_no_episode_and_keeps_its_endings(build):
    got = played(build(SelfResettingWalk, 3, seed=10, info={"place": float}))
    expected = played(build(GymnasiumWalk, 3, seed=10))
    for step, twin in zip(got[1:], expected[1:], strict=True):
        info, final = step[3], twin[3]["next_observation"]
        assert_same((*step[:3], info["next_observation"]), (*twin[:3], final))
        assert_same(info["place"], final[:, 0])
        assert_same(info["terminated"], final[:, 0] % 5 == 0)
        assert_same(info["truncated"], twin[2] & ~info["terminated"])
    assert any(step[3]["truncated"].any() for step in got[1:])


def test_a_factory_may_wrap_the_cell_and_instances_may_be_built(build):
    class Doubled(Wrapper):
        def reward(self, reward):
            return 2 * reward

    env, twin = build([lambda: Doubled(HostWalk()), RawWalk()], seed=0), build(HostWalk, 2, seed=0)
    for step, plain in zip(played(env)[1:], played(twin)[1:], strict=True):
        assert_same(step[:2], (plain[0], plain[1] * np.float32([2, 1])))


def test_closing_the_batch_closes_each_instance():
    with make(HostWalk, 2) as env:
        walks = env.get_attr("walk")
    assert [walk.is_closed for walk in walks] == [True, True]


class Echo(Environment):
    def __init__(self):
        super().__init__()
        parts = spaces.Dict({"move": spaces.Discrete(3), "force": spaces.Box(-1, 1, (2,))})
        self.observation_space = self.action_space = Space(parts)
        self.echo = HostOperator(lambda x: (x, 1, False), parts, [parts, REWARD, DONE])

    def reset(self, ids=None, options=None):
        start = self.observation_space.sample()
        return start if options is None else start | {"move": Tensor(options["move"])}

    def step(self, action):
        return self.echo(action)


def test_nests_options_and_the_draws_of_an_instances_own_spaces(build):
    env, twin = build(Echo, 2, seed=0), build(Echo, 2, seed=0)
    first = numpy(env.reset())
    assert_same(twin.reset(), first)
    assert (first["force"][0] != first["force"][1]).all()
    action = env.action_space.sample()
    assert_same(env.step(action)[0], action)
    assert numpy(env.reset(options={"move": 2}))["move"].tolist() == [2, 2]


@pytest.mark.parametrize(
    ("wrong", "problem"),
    [
        ({"gives": ms.int32}, r"output 0 as int32 of shape \(2,\), and its function gives float32"),
        ({"shape": (3,)}, r"output 0 as float32 of shape \(3,\), and .* of shape \(2,\)"),
        ({"takes": ms.float32}, r"input 0 as float32 of shape \(\), and is given int32"),
    ],
)
def test_a_pyfunc_that_is_declared_wrongly_is_reported_and_never_reinterpreted(
    build, wrong, problem
):
    (finding,) = check_env(RawWalk, 5, env_kwargs=wrong)
    assert re.search(f"PyFunc of Walk.step declares {problem}", finding.problem)
    env = build(partial(RawWalk, **wrong), 2)
    env.reset()
    with pytest.raises(EnvFailure, match=problem):
        env.step([0, 1])


@pytest.mark.slow
def test_check_env_passes_sound_classes_and_says_how_to_seed_one():
    assert check_env(RawWalk, 10) == check_env(TensorWalk, 5) == []

    class Unseeded(HostWalk):
        seed = Environment.seed

        def __init__(self):
            super().__init__()
            self.start = HostOperator(lambda: self.walk.reset() + SEEN.sample() / 2, [], SEEN)

    (finding,) = check_env(Unseeded, 5)
    assert "seed is ignored" in finding.problem
    assert "seed(self, seed)" in finding.remedy


@pytest.mark.slow
def test_check_env_finds_a_step_that_calls_its_simulator_directly():
    class Direct(HostWalk):
        def step(self, action):
            return self.walk.step(action.asnumpy())

    (finding,) = check_env(Direct, 5)
    assert "cannot be part of a graph" in finding.problem and "HostOperator" in finding.remedy
    assert check_env(HostWalk, 5) == []


def test_a_pyfunc_outside_a_batch_is_still_mindspores_own(build):
    build(RawWalk, 2).reset()
    as_floats = ops.PyFunc(lambda: np.ones(1, np.int32), [], [], [ms.float32], [(1,)])
    assert numpy(as_floats()[0]).view(np.int32) == 1


def test_what_is_a_batch_already_is_refused(build):
    class Many(Environment):
        def __init__(self):
            super().__init__()
            self.observation_space = self.action_space = Space(SEEN, (4,))

    with pytest.raises(TypeError, match=r"Many is a batch already.*without make"):
        make(Many, 2)
    for source in (build("CartPole-v1"), lambda: ObsNormEnv(build("CartPole-v1"))):
        with pytest.raises(TypeError, match="is a cell already"):
            make(source, 1)


def test_a_batch_that_could_not_be_restored_is_refused_before_any_work(build):
    with pytest.raises(ValueError, match=r"write the simulator as a gymnasium\.Env"):
        build(HostWalk, 2, resumable=True)


def test_a_class_that_forgets_its_bases_init_is_told_so(build):
    class Forgets(Environment):
        def __init__(self):
            pass

        reset = step = None

    with pytest.raises(TypeError, match=r"Forgets.__init__ must begin by calling super"):
        build(Forgets, 2)
