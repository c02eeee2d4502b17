"""Snapshots, the instances that are restored from them, and branches that have ended."""

import functools

import mindspore as ms
import mujoco
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.envs.mujoco.mujoco_env import expand_model_path
from mindspore import Tensor, ops

from mindspore_envs import (
    CompiledEnv,
    EnvConfig,
    EnvFailure,
    EnvState,
    FrameStackEnv,
    ObsNormEnv,
    RescaleAction,
    RewardNormEnv,
    Wrapper,
    make,
)
from mindspore_envs.checking import random_policy
from mindspore_envs.core.nests import map_leaves
from mindspore_envs.envs import BUILT_IN
from mindspore_envs.envs.mujoco.half_cheetah import HalfCheetah
from tests.scripted import QUIT
from tests.scripted.compiled import CompiledCounter, Race
from tests.scripted.games import Nim
from tests.support import ROOT, assert_same, in_mode, moments, numpy


class DieState(EnvState):
    face: float


class Die(CompiledEnv[EnvConfig, DieState]):
    """Its reset draws nothing, so a generator with the same seed would be in step with its own."""

    observation_space = spaces.Box(0, 1, ())
    action_space = spaces.Discrete(1)

    def reset(self, state, rng):
        pass

    def step(self, state, action, rng):
        state.face = rng.random()
        return 0.0, False

    def observe(self, state):
        return state.face


def rows_of(nest, rows):
    return map_leaves(lambda column: column[rows], numpy(nest))


@pytest.fixture
def counters(build):
    def counters(size, **options):
        return build(CompiledCounter(jit=False), size, **{"seed": 0, "autoreset": False} | options)

    return counters


@pytest.fixture
def played(counters):
    """Its instances have taken two steps: the first runs, and the second has just quit."""
    env = counters(2)
    env.reset()
    env.step([1, 2])
    env.step([1, QUIT])
    return env


@pytest.fixture
def pendulums(build):
    return functools.partial(build, "Pendulum-v1", backend="compiled", seed=0, autoreset=False)


SOURCES = {
    "team": lambda: Race(jit=False),
    "turns": Nim,
    "ConnectFour-v0": lambda: "ConnectFour-v0",
    "Pendulum-v1": lambda: "Pendulum-v1",
}
# Of MuJoCo's tasks, one that ends early and observes derived arrays stands for all.
OTHERS = [
    pytest.param(name, marks=pytest.mark.extended)
    for name in BUILT_IN
    if name not in SOURCES and (name == "Ant-v5" or not name.endswith("-v5"))
]
PER_INSTANCE = ("body_mass", "geom_friction", "geom_size", "opt.gravity", "opt.timestep")


@pytest.mark.slow
@pytest.mark.parametrize("name", [*SOURCES, *OTHERS])
def test_a_branch_goes_on_as_its_source_does(build, name):
    source = SOURCES.get(name, lambda: name)
    env = build(source(), 3, backend="compiled", seed=0, autoreset=False)
    branches = build(source(), 5, backend="compiled", seed=1, autoreset=False)
    if name == "team":
        env.set_attr("goal", [3, 5, 9], each=True)
    policy, rows = random_policy(env), [2, 0, 0, 1, 2]
    observation = env.step(policy(env.reset()))[0]
    assert_same(branches.restore(env.snapshot(), rows), rows_of(observation, rows))
    for _ in range(50):
        action = policy(observation)
        results = env.step_with_info(action)
        assert_same(branches.step_with_info(rows_of(action, rows)), rows_of(results, rows))
        observation = results[0]
        if results[2].any():
            break
    assert_same(branches.restore(env.snapshot(), rows), rows_of(observation, rows))
    assert_same(branches.snapshot(), rows_of(env.snapshot(), rows))


@pytest.mark.slow
@pytest.mark.parametrize("is_jitted", [False, pytest.param(True, marks=pytest.mark.extended)])
def test_a_mujoco_branch_goes_on_bit_for_bit_with_its_sources_model(either_mode, is_jitted, build):
    def cheetahs(size):
        source = HalfCheetah(per_instance=PER_INSTANCE, jit=is_jitted)
        return build(source, size, seed=size, autoreset=False, narrow=False)

    env, branches, rows = cheetahs(2), cheetahs(3), [1, 0, 1]
    env.set_attr("body_mass", 2 * env.get_attr("body_mass")[0], [1])
    env.set_attr("opt.gravity", [0, 0, -3], [0])
    env.reset(), branches.reset()
    for _ in range(20):
        env.step(env.action_space.sample())

    def branch():
        return branches.restore(env.snapshot(), rows)

    in_mode(either_mode, branch)()
    for _ in range(40):
        action = env.action_space.sample()
        expected = rows_of(env.step_with_info(action), rows)
        assert_same(branches.step_with_info(rows_of(action, rows)), expected)
    assert_same(branches.snapshot(), rows_of(env.snapshot(), rows))
    assert [gravity[2] for gravity in branches.get_attr("opt.gravity")] == [-9.81, -3, -9.81]
    model = mujoco.MjModel.from_xml_path(expand_model_path("half_cheetah.xml"))
    model.dof_damping[-1] *= 2
    other = build(HalfCheetah(model=model, per_instance=PER_INSTANCE, jit=False))
    with pytest.raises(ValueError, match="another environment or config"):
        other.restore(env.snapshot(), 0)


@pytest.mark.slow_to_compile
@pytest.mark.extended_with("graph")
def test_snapshots_are_joined_gathered_and_edited_within_one_function(mode, build):
    env, branches = build(Nim(), 2), build(Nim(), 3, autoreset=False)
    env.reset()

    def plan(action, rows):
        before = env.snapshot()
        env.step(action)
        after = env.snapshot([1])
        tree = {key: ops.cat([before[key], after[key]]) for key in before}
        tree["state.sticks"] = tree["state.sticks"] - 6
        branches.restore(tree, 0)
        chosen = {key: ops.gather(tree[key], rows, 0) for key in tree}
        seen = branches.restore(chosen, ids=[2, 0])
        first = branches.step(ops.ones(3, ms.int32))
        return seen, first[1], branches.step(ops.ones(3, ms.int32))[1:], branches.snapshot()

    seen, paid, later, snapshot = in_mode(mode, plan)(Tensor([1, 3]), Tensor([2, 1]))
    assert (seen["observation"].tolist(), seen["player"].tolist()) == ([1, 4], [1, 0])
    assert paid.tolist() == [[0, 0], [0, 0], [-1, 1]]
    assert not later[0].any()
    assert later[1].tolist() == snapshot["terminated"].tolist() == [False, False, True]
    assert snapshot["state.sticks"].tolist() == [2, 2, 0]
    assert snapshot["total"].tolist() == paid.tolist()


@pytest.mark.slow_to_compile
def test_one_instance_has_one_row_and_float64_is_not_rounded(either_mode, pendulums):
    env, other = pendulums(None), pendulums(None, seed=1)
    observation = env.reset()

    def copy():
        return other.restore(env.snapshot())

    assert_same(in_mode(either_mode, copy)(), observation)
    assert_same(other.snapshot(), env.snapshot())
    assert env.snapshot()["state.angle"].shape == (1,)
    assert_same(other.step([0.5]), env.step([0.5]))


@pytest.mark.parametrize("seed", [0, 1])
def test_a_planner_does_not_see_the_true_future(build, seed):
    def draws(env):
        return np.array([env.step([0] * env.num_envs)[0].asnumpy() for _ in range(20)])

    env = build(Die(jit=False), 2, seed=0)
    env.reset()
    branches, twin = (build(Die(jit=False), 4, seed=seed, autoreset=False) for _ in range(2))
    branches.restore(env.snapshot(), 0), twin.restore(env.snapshot(), 1)
    imagined = draws(branches)
    assert len(np.unique(imagined)) == imagined.size
    assert not np.isin(imagined, draws(env)).any()
    assert_same(draws(twin), imagined)
    branches.restore(env.snapshot(), 0)
    assert_same(draws(branches), draws(twin))


def test_a_branch_has_its_sources_time_limit_and_totals(played, counters):
    branches = counters(1, autoreset=True)
    branches.restore(played.snapshot(), 0)
    observation, _, _, info = numpy(branches.step_with_info([2]))
    assert (info["truncated"], info["episode_length"], info["episode_return"]) == (True, 3, 4)
    assert observation[0, 0] == 0
    with pytest.raises(ValueError, match=r"row 1 of the snapshot is over.*autoreset=False"):
        branches.restore(played.snapshot(), 1)


def test_branches_stay_ended_and_pay_nothing_whatever_they_are_given(played, counters):
    branches = counters(3, info={"total": int})
    branches.restore(played.snapshot(), [1, 0, 0])
    last = numpy(branches.step_with_info([-7, 1, QUIT]))
    assert last[1].tolist() == [0, 1, QUIT]
    assert last[3]["episode_over"].tolist() == [False, True, True]
    assert last[3]["terminated"].tolist() == [True, False, True]
    assert last[3]["truncated"].tolist() == [False, True, True]
    assert last[3]["episode_length"].tolist() == [2, 3, 3]
    assert last[3]["total"].tolist() == last[3]["episode_return"].tolist()
    assert_same(last[3]["next_observation"], last[0])
    still = last[0], 0 * last[1], np.ones(3, bool), last[3] | {"episode_over": np.zeros(3, bool)}
    assert_same(branches.step_with_info([99, 2, -1]), still)
    assert_same(branches.step_with_info([1, 1], [2, 0]), rows_of(still, [2, 0]))
    other = counters(3, info={"total": int})
    other.restore(branches.snapshot())
    assert_same(other.step_with_info([1, 1, 1]), still)


def test_only_the_actions_of_running_branches_are_checked(build, pendulums):
    games = build(Nim(), 3, autoreset=False)
    games.reset()
    games.restore(games.snapshot() | {"state.sticks": np.array([1, 2, 5])})
    games.step([1, 1, 1])
    with pytest.raises(ValueError, match="action 2 is not available to second in instance 1"):
        games.step([3, 2, 1])
    with pytest.raises(ValueError, match=r"got 4 at index \[2\]"):
        games.step([0, 1, 4])
    assert games.step([3, 1], [0, 2])[0]["observation"].tolist() == [0, 3]
    env = pendulums(2)
    env.reset()
    env.restore(env.snapshot() | {"truncated": np.array([True, False])})
    assert (env.step([[np.nan], [0.0]])[1] < 0).tolist() == [False, True]


def test_a_team_that_has_ended_leaves_only_once(build):
    env = build(Race(jit=False), seed=0)
    env.reset()
    env.restore(env.snapshot())
    env.step([2, 2])
    last, after = env.step_with_info([2, 2]), env.step_with_info([2, 2])
    assert last[3]["agent_terminated"].all()
    assert not after[3]["agent_terminated"].any()
    assert not after[1].any()
    assert_same((after[0], after[2]), (last[0], last[2]))


def test_an_instance_that_was_reset_is_no_branch(played):
    with pytest.raises(ValueError, match="Instance 1 cannot step: its episode is over"):
        played.step([1, 1])
    played.restore(played.snapshot())
    played.reset([0])
    played.step([QUIT, 1])
    with pytest.raises(ValueError, match="Instance 0 cannot step: its episode is over"):
        played.step([1, 1])


def test_branches_are_sent_steps_and_a_restore_drops_those_not_received(played):
    snapshot = played.snapshot()
    played.restore(snapshot, [1, 0])
    played.send([9, 2])
    with pytest.raises(ValueError, match="Instance 0 has no snapshot: it is busy"):
        played.snapshot()
    _, reward, done, info = played.recv()
    assert (reward.tolist(), done.tolist(), info["env_id"].tolist()) == ([0, 2], [1, 1], [0, 1])
    played.send([1, 1])
    played.restore(snapshot)
    with pytest.raises(ValueError, match="nothing to wait for"):
        played.recv()


def test_a_saved_state_remembers_its_branches(played, counters):
    played.restore(played.snapshot())
    other = counters(2)
    other.set_state(played.get_state())
    for _ in range(2):
        assert_same(other.step_with_info([1, 1]), played.step_with_info([1, 1]))


def test_a_stored_snapshot_opens(build):
    env = build(Race(jit=False), 2, seed=0)
    with np.load(ROOT / "tests" / "data" / "snapshot-v1.npz") as snapshot:
        assert env.restore(snapshot)["state"].tolist() == [[1, 2], [2, 1]]
    assert env.get_attr("goal") == [4, 2]


@pytest.mark.parametrize("blanks", [1, 50])
def test_a_snapshot_owns_its_values_and_blank_rows_do_no_harm(played, blanks):
    snapshot = played.snapshot()
    table = {
        key: np.concatenate([x, *[np.zeros_like(x)] * blanks]) for key, x in numpy(snapshot).items()
    }
    played.reset()
    assert_same(played.restore(snapshot), played.restore(table, np.array([0, 1], np.uint8)))
    assert played.step([1, 1])[1].tolist() == [1, 0]
    assert snapshot["steps"].tolist() == [2, 2]
    with pytest.raises(ValueError, match=r"Row 3 .* was never filled"):
        played.restore(table, [0, 3])


def test_a_mistake_is_refused_and_nothing_changes(played, build, counters):
    def snapshot_of(source):
        other = build(source, 2)
        other.reset()
        return numpy(other.snapshot())

    class Twin(CompiledCounter):
        pass

    good, before = numpy(played.snapshot()), played.get_state()
    richer = snapshot_of(CompiledCounter(pay=2.0, jit=False))
    mixed = map_leaves(lambda *parts: np.concatenate(parts), good, richer)
    renamed = {key.replace("draw", "drawn"): x for key, x in good.items()}
    mistakes = [
        (ValueError, "Row 0 .* another environment or config", richer, None),
        (ValueError, "another environment", snapshot_of(Twin(jit=False)), None),
        (ValueError, "Row 2 .* another environment", mixed, [0, 2]),
        (ValueError, "not one of this environment", snapshot_of(Nim()), None),
        (ValueError, r"lacks \['state.draw'\], .* \['state.drawn'\]", renamed, None),
        (ValueError, "unknown fields .*'stream'", before, None),
        (TypeError, "must be a dict", [good], None),
        (ValueError, r"'steps' has shape \(1,\)", good | {"steps": good["steps"][:1]}, None),
        (ValueError, r"'total' has shape \(2, 1\)", good | {"total": np.zeros((2, 1))}, None),
        (TypeError, "float32, and must be float64", good | {"total": np.zeros(2, "f4")}, None),
        (ValueError, "one axis of rows", rows_of(good, 0), 0),
        (ValueError, "4 rows, for 2 instances", mixed, None),
        (ValueError, "has 0 rows", rows_of(good, slice(0)), 0),
        (ValueError, "has 2 rows, .* asks for 2", good, [0, 2]),
        (ValueError, "asks for -1", good, [-1, 0]),
        (ValueError, "asks for 4294967296", good, 2**32),
        (ValueError, r"have shape \(2,\)", good, [0]),
        (TypeError, "rows must be integers", good, [0.0, 1.0]),
        (TypeError, "rows must be integers", good, [True, False]),
    ]
    for kind, message, snapshot, rows in mistakes:
        with pytest.raises(kind, match=message):
            played.restore(snapshot, rows)
    with pytest.raises(ValueError, match="must not repeat"):
        played.restore(good, ids=[1, 1])
    assert_same(played.get_state(), before)
    with pytest.raises(ValueError, match=r"Instance 1 has no snapshot: .* Call reset first"):
        counters(2).snapshot([1])


@pytest.mark.slow
def test_a_graph_refuses_the_same_mistakes(played):
    snapshot, before = played.snapshot(), played.get_state()
    with pytest.raises(ValueError, match="asks for 2"):
        in_mode("jit", played.restore)(snapshot, Tensor([0, 2]))
    with pytest.raises(TypeError, match="must be int32"):
        in_mode("jit", played.restore)(snapshot | {"steps": Tensor([0.0, 0.0])})
    assert_same(played.get_state(), before)


def extremes(dtype):
    if dtype.kind == "f":
        return [np.nan, np.inf, np.finfo(dtype).min, np.finfo(dtype).tiny, 1e9, 0, -1]
    return [0, 1] if dtype.kind == "b" else [np.iinfo(dtype).min, np.iinfo(dtype).max, 0, 9]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:invalid value", "ignore:NumPy will stop allowing")
@pytest.mark.parametrize("name", ["ConnectFour-v0", "Pendulum-v1", "cheetah", *OTHERS])
def test_no_edited_value_crashes_and_a_restore_recovers(name):
    source = HalfCheetah(per_instance=PER_INSTANCE, jit=False) if name == "cheetah" else name
    with make(source, 2, backend="compiled", seed=0, autoreset=False) as env:
        observation = env.reset()
        good, action = numpy(env.snapshot()), random_policy(env)(observation)
        edits = [(key, x) for key in good if key != "source" for x in extremes(good[key].dtype)]
        for key, value in edits:
            try:
                env.restore(good | {key: np.full_like(good[key], value)})
                env.step(action), env.step(action)
            except EnvFailure as failure:
                assert failure.env_id in (0, 1)
            except ValueError as error:
                assert "is not available" in str(error)
            assert_same(env.restore(good), observation)


def test_an_edit_that_the_rules_cannot_work_with_names_its_instance(build):
    env = build("ConnectFour-v0", 2, autoreset=False)
    env.reset()
    edited = numpy(env.snapshot())
    edited["state.heights"][1] = -100
    env.restore(edited)
    with pytest.raises(EnvFailure, match="Instance 1 failed in step: IndexError"):
        env.step([0, 0])
    edited["state.has_room"][1] = False
    with pytest.raises(EnvFailure, match=r"Instance 1 failed in observe: .*allows no action"):
        env.restore(edited)


@pytest.mark.slow_to_compile
def test_python_instances_are_told_what_works(either_mode, build):
    env, other = (build("CartPole-v1", 2, seed=seed, resumable=True) for seed in (0, 5))
    env.reset()
    remedies = r'backend="compiled".*resumable=True.*other\.set_state\(env\.get_state\(\)\)'
    with pytest.raises(ValueError, match=remedies):
        in_mode(either_mode, env.snapshot)()
    with pytest.raises(ValueError, match=remedies):
        in_mode(either_mode, env.restore)({"steps": Tensor([0, 0])})
    other.set_state(env.get_state())
    assert_same(other.step([0, 1]), env.step([0, 1]))


class Doubled(Wrapper):
    def observation(self, observation):
        return 2 * observation


@pytest.mark.slow_to_compile
@pytest.mark.parametrize(
    ("either_mode", "inner"),
    [
        ("eager", RescaleAction),
        ("eager", Doubled),
        ("jit", RescaleAction),
        pytest.param("jit", Doubled, marks=pytest.mark.extended),
    ],
)
def test_frozen_normalisers_show_a_branch_as_its_source(either_mode, inner, pendulums):
    seen = ObsNormEnv(inner(pendulums(4)))
    env = RewardNormEnv(seen)
    branches = RewardNormEnv(ObsNormEnv(inner(pendulums(2)), share=seen), share=env)
    env.reset()
    for _ in range(3):
        observation = env.step(env.action_space.sample())[0]
    seen.freeze(), env.freeze()
    before, action = moments(seen.statistics), env.action_space.sample()

    def plan(action):
        return branches.restore(env.snapshot(), [3, 1]), branches.step(action)

    imagined = in_mode(either_mode, plan)(action[[3, 1]])
    assert_same(imagined, rows_of((observation, env.step(action)), [3, 1]))
    assert_same(moments(seen.statistics), before)


@pytest.mark.parametrize("inner", [RescaleAction, Doubled])
@pytest.mark.parametrize("normaliser", [ObsNormEnv, RewardNormEnv])
def test_a_normaliser_that_learns_is_not_restored(inner, normaliser, pendulums):
    env = normaliser(inner(pendulums(2)))
    env.reset()
    snapshot = env.snapshot()
    env.step([[1.0], [1.0]])
    with pytest.raises(ValueError, match=r"would learn from imagined steps.*freeze\(\)"):
        env.restore(snapshot)
    assert env.snapshot()["steps"].tolist() == [1, 1]
    env.freeze()
    env.restore(snapshot)
    assert_same(env.snapshot(), snapshot)


def test_stacked_frames_are_not_restored(counters):
    env = FrameStackEnv(counters(2), 2)
    stacks = env.reset()
    with pytest.raises(ValueError, match="Restore an environment without it"):
        env.restore(env.snapshot())
    assert_same(counters(2).restore(env.snapshot()), stacks[:, -1])


@pytest.mark.parametrize("method", ["step", "step_with_info", "reset", "reward"])
def test_restore_does_not_go_round_a_wrappers_own_method(played, method):
    def own(self, *arguments):
        return getattr(Wrapper, method)(self, *arguments)

    def restore(self, *arguments):
        return Wrapper.restore(self, *arguments)

    snapshot = played.snapshot()
    with pytest.raises(NotImplementedError, match=rf"own {method}\. .*override restore too"):
        type("Own", (Wrapper,), {method: own})(played).restore(snapshot)
    mended = {method.replace("step", "step_with_info") if method == "step" else method: own}
    type("Own", (Wrapper,), mended | {"restore": restore})(played).restore(snapshot, 1)
    assert played.snapshot()["terminated"].all()
