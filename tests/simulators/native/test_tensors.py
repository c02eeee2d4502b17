"""Batches of PyTorch tensors, in the shapes of Isaac Lab, IsaacGymEnvs, rsl_rl and ManiSkill."""

import collections
from functools import partial

import gymnasium
import mindspore as ms
import numpy as np
import pytest
import torch
from gymnasium.wrappers import OrderEnforcing, TransformObservation

from mindspore_envs import EnvFailure, GymEnvironment, evaluate, make
from mindspore_envs.core.nests import leaves, map_leaves
from tests.scripted.tensors import (
    LIMIT,
    SIZE,
    DeferringGymTask,
    FlaggingGymTask,
    GymTask,
    HastyGymTask,
    Lab,
    Mani,
    PatientLab,
    Rsl,
)
from tests.support import assert_same, in_mode, numpy, run_remedy

WITH_FINAL = {
    "lab": Lab,
    "wrapped_lab": lambda: OrderEnforcing(Lab()),
    "mjlab": PatientLab,
    "rsl": Rsl,
    "gym": GymTask,
    "flagging_gym": FlaggingGymTask,
    "hasty_gym": HastyGymTask,
    "deferring_gym": DeferringGymTask,
    "mani": Mani,
    "patient_mani": partial(Mani, auto_reset=False),
}
ACTIONS = np.random.default_rng(0).uniform(-1, 1, (8, SIZE, 1)).astype(np.float32)


def own(observation):
    return leaves(numpy(observation))[0]


def check_transitions(env, step, has_final):
    """Against the task's rules, written out for one row at a time."""
    rows = [np.float32([1, 0, 0]) for _ in range(SIZE)]
    totals = [0.0] * SIZE
    assert_same(own(env.reset()), np.array(rows))
    for action in ACTIONS:
        observation, reward, done, info = step(ms.Tensor(action))
        for row, before in enumerate(rows):
            after = before + np.float32([0, 1, action[row, 0]])
            totals[row] += after[2]
            terminated = after[1] == row + 2
            truncated = after[1] == LIMIT and not terminated
            ends = terminated or truncated
            rows[row] = np.float32([after[0] + 1, 0, 0]) if ends else after
            assert_same(own(observation)[row], rows[row])
            last = after if has_final or not ends else before
            assert_same(own(info["next_observation"])[row], last)
            assert (reward[row], done[row]) == (after[2], ends)
            assert (info["terminated"][row], info["truncated"][row]) == (terminated, truncated)
            assert (info["success"][row], info["episode_length"][row]) == (terminated, after[1])
            assert info["episode_return"][row] == pytest.approx(totals[row], abs=1e-6)
            totals[row] *= not ends


@pytest.mark.parametrize("name", WITH_FINAL)
def test_each_shape_gives_the_tasks_own_transitions(build, either_mode, name):
    env = build(WITH_FINAL[name](), info={"success": bool})
    assert (env.num_envs, env.action_space.shape) == (SIZE, (SIZE, 1))
    check_transitions(env, in_mode(either_mode, env.step_with_info), True)


@pytest.mark.parametrize("shape", [Lab, Rsl])
def test_a_final_observation_is_made_up_only_where_that_is_declared(build, either_mode, shape):
    bare = type("Bare", (shape,), {})
    with pytest.raises((ValueError, EnvFailure), match="without showing how") as refusal:
        env = build(bare(False), info={"success": bool})
        check_transitions(env, in_mode("eager", env.step_with_info), True)
    assert refusal.type is (ValueError if shape is Lab else EnvFailure)
    run_remedy(refusal, Bare=bare)
    env = build(bare(False), info={"success": bool})
    check_transitions(env, in_mode(either_mode, env.step_with_info), False)


@pytest.mark.parametrize("shape", [Lab, PatientLab])
def test_the_time_limit_of_a_finite_horizon_is_a_termination(build, shape):
    source = shape()
    source.cfg.is_finite_horizon = True
    env = build(source)
    env.reset()
    info = [numpy(env.step_with_info(action)[3]) for action in ACTIONS[:LIMIT]][-1]
    assert (info["terminated"].tolist(), info["truncated"].any()) == ([False, True, True], False)


def test_a_row_that_has_begun_is_not_left_flagged_as_ended(build):
    task = FlaggingGymTask()
    build(task).reset()
    assert not task.reset_buf.any()


def test_the_critics_states_come_beside_the_observation(build):
    observation = numpy(build(GymTask()).reset())
    assert_same(observation, {"obs": own(observation), "states": -own(observation)})


def test_evaluate_plays_whole_episodes(build):
    result = evaluate(build(Lab()), lambda observation: ms.ops.ones((SIZE, 1)), 3)
    assert sorted(result.returns.tolist()) == [3, 6, 6]


@pytest.mark.parametrize("shape", [PatientLab, GymTask, DeferringGymTask, Mani])
def test_some_rows_can_be_reset(build, shape):
    env = build(shape())
    with pytest.raises(ValueError, match=r"together at first.*Call reset\(\)"):
        env.reset([1])
    env.reset()
    env.step(np.ones((SIZE, 1)))
    assert own(env.reset([2, 1])).tolist() == [[2, 0, 0]] * 2
    info = numpy(env.step_with_info(np.ones((SIZE, 1)))[3])
    assert own(info["next_observation"]).tolist() == [[1, 2, 2], [2, 1, 1], [2, 1, 1]]
    assert info["episode_length"].tolist() == [2, 1, 1]


@pytest.mark.parametrize("name", ["mjlab", "patient_mani"])
def test_autoreset_can_be_off_where_rows_wait(build, name):
    env = build(WITH_FINAL[name](), autoreset=False)
    env.reset()
    env.step(ACTIONS[0] * 0)
    observation, _, done = env.step(ACTIONS[0] * 0)
    assert own(observation).tolist() == [[1, 2, 0]] * SIZE
    assert own(env.reset_where(done)).tolist() == [[2, 0, 0], [1, 2, 0], [1, 2, 0]]


def test_the_seed_goes_to_the_next_reset_alone_and_closing_undoes_our_settings():
    source = PatientLab()
    with make(source, seed=7) as env:
        env.reset()
        assert source.seeded == 7
        env.reset()
        assert source.seeded is None
    assert source.closed and source.cfg.auto_reset


def test_a_task_without_a_seed_of_its_own_has_pytorchs_set(build):
    build(GymTask(), seed=123).reset()
    assert torch.initial_seed() == 123


def doubled(env):
    return TransformObservation(env, lambda seen: {"policy": 2 * seen["policy"]}, None)


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        (Lab, {"autoreset": False}, "autoreset cannot be off"),
        (Mani, {"autoreset": False}, "auto_reset=False"),
        (Lab, {"seed": [1, 2, 3]}, "one seed, not a list"),
        (Rsl, {"seed": 0}, "torch.manual_seed"),
        (Lab, {"num_envs": 4}, "source holds 3"),
        (Lab, {"backend": "process"}, "brings its own backend"),
        (Lab, {"wrappers": [OrderEnforcing]}, "configure it first"),
        (Lab, {"resumable": True}, "keeps its instances to itself"),
        (lambda: doubled(Lab()), {}, "not the final ones.*without that wrapper"),
        (lambda: gymnasium.vector.VectorWrapper(Mani()), {}, "final ones.*auto_reset=False"),
    ],
)
def test_what_cannot_be_honoured_is_refused(source, options, message):
    with pytest.raises(ValueError, match=message):
        make(source(), **options)


def test_a_wrapper_works_round_a_simulator_that_waits(build):
    env = build(gymnasium.vector.VectorWrapper(Mani(auto_reset=False)), info={"success": bool})
    check_transitions(env, in_mode("eager", env.step_with_info), True)


def test_calls_that_cannot_be_honoured_move_nothing(build):
    env = build(Rsl())
    env.reset()
    env.step(ACTIONS[0] * 0)
    for call, message in [
        (env.reset, "cannot start again"),
        (lambda: env.reset(options={"level": 1}), "cannot take these options"),
        (lambda: env.step(ACTIONS[0][:1], [0]), "Leave ids out"),
        (lambda: env.step(ACTIONS[0] * np.nan), "must not be NaN"),
        (env.render, "own render"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
    assert own(env.step(ACTIONS[0] * 0)[0])[:, 1].tolist() == [0, 2, 2]


@pytest.mark.parametrize("shape", [Lab, Rsl, GymTask, Mani])
def test_a_batch_is_never_one_instance(shape):
    for source in (shape, lambda: shape(), [shape(), shape()]):
        with pytest.raises(TypeError, match=r"is a batch, so .* Pass it to make as it is"):
            make(source)
    with pytest.raises(ValueError, match="holds one instance"):
        GymEnvironment(shape())


def test_a_failure_is_reported_and_reset_recovers(build):
    source = Lab()
    env = build(source)
    env.reset()
    source.paid = torch.zeros(SIZE, 1).expand(SIZE, SIZE).clone()
    with pytest.raises(EnvFailure, match=r"reward must have shape \(3,\)"):
        env.step(ACTIONS[0])
    source.paid = torch.zeros(SIZE)
    env.reset()
    assert_same(env.step(ACTIONS[0])[1], ACTIONS[0, :, 0])


class Remote(torch.Tensor):
    """Stands for a tensor on a device: it must be copied by name, and each copy is counted."""

    copied = collections.Counter()

    @classmethod
    def __torch_function__(cls, function, types, args=(), kwargs=None):
        name = getattr(function, "__name__", "")
        assert name not in ("__array__", "item", "tolist", "__bool__")
        if name in ("numpy", "cpu"):
            cls.copied[tuple(args[0].shape)] += 1
        return super().__torch_function__(function, types, args, kwargs)


def test_each_tensor_is_copied_to_the_host_once_a_step_whatever_its_dtype(build):
    class Far(Lab):
        def step(self, action):
            observation, reward, *rest = super().step(action)
            reward = reward.bfloat16().requires_grad_()
            return map_leaves(lambda part: part.as_subclass(Remote), (observation, reward, *rest))

    env = build(Far())
    env.reset()
    env.step(np.ones((SIZE, 1)))
    Remote.copied.clear()
    assert_same(env.step_with_info(np.ones((SIZE, 1)))[1], np.float32([2, 2, 2]))
    # The observation; the reward and two endings; the one row of final observations that counts.
    assert Remote.copied == {(SIZE, 3): 1, (SIZE,): 3, (1, 3): 1}


def test_a_misspelt_key_of_info_is_an_error(build):
    env = build(Lab(True), info={"sucess": bool})
    env.reset()
    env.step(env.action_space.sample())
    with pytest.raises(EnvFailure, match=r"'sucess'.*keys seen are .*'success'"):
        env.step(env.action_space.sample())
