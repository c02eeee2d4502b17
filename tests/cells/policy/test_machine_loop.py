"""The loop of machine code, which must give what the loop in Python gives."""

import contextlib
import functools
import signal
import threading
import time

import mindspore as ms
import numpy as np
import pytest
from gymnasium import spaces
from mindspore import Tensor, nn, ops

from mindspore_envs import Actor, EnvFailure, FrameStackEnv, ObsNormEnv, RewardNormEnv, Rollout
from mindspore_envs.cells.policy import host_export
from mindspore_envs.policy import instructions, plan
from mindspore_envs.policy.executor import InPython
from mindspore_envs.policy.machine import c_api
from mindspore_envs.policy.machine.loop import InMachineCode
from tests.scripted.compiled import CompiledCounter, Race
from tests.scripted.networks import actor_for, dense, recurrent_actor_for
from tests.scripted.policies import Halving, League
from tests.support import assert_same, numpy

pytestmark = pytest.mark.slow


@pytest.fixture
def compiled(build):
    return functools.partial(build, backend="compiled", seed=0)


def on_host(env, policy, num_steps, keep=None):
    return Rollout(env, policy, num_steps, keep, inference="host")


@contextlib.contextmanager
def counting_python():
    """Gives the names of the instructions that Python carries out, and the kinds of the loops."""
    seen = set()

    def noted(self, method, *arguments):
        seen.add(type(self).__name__)
        return method(self, *arguments)

    kinds = [x for x in vars(instructions).values() if isinstance(x, type)]
    methods = [(x, "__call__") for x in kinds if x.__module__ == instructions.__name__]
    with pytest.MonkeyPatch.context() as patch:
        for kind, name in [*methods, (InPython, "advance"), (InMachineCode, "advance")]:
            patch.setattr(kind, name, functools.partialmethod(noted, getattr(kind, name)))
        yield seen


def under_both_loops(make_env, make_policy, num_steps=9, state=None, in_python=(), **keywords):
    """Three rollouts, whose values must be identical. Returns the last trajectory."""
    results = []
    for has_api in (False, True):
        with pytest.MonkeyPatch.context() as patch, counting_python() as seen:
            if not has_api:
                patch.setattr(plan, "c_api", lambda: None)
            env = make_env()
            policy = make_policy(env)
            rollout = on_host(env, policy, num_steps)
            carried, steps = (env.reset(), *([state(policy)] if state else [])), []
            for _ in range(3):
                *carried, trajectory = rollout(*carried, **keywords)
                steps.append(numpy((*carried, trajectory)))
            results.append(tuple(steps))
        if has_api:
            assert seen == {InMachineCode.__name__, *in_python}
        else:
            assert {"InPython", "Run", "Step"} <= seen
    assert_same(*results)
    return results[1][-1][-1]


@pytest.mark.parametrize(("size", "threads"), [(1, 1), (7, 3), (1100, 2)])
def test_any_number_of_threads_and_blocks(compiled, size, threads):
    make_env = functools.partial(compiled, "CartPole-v1", size, num_workers=threads)
    steps = under_both_loops(make_env, actor_for, 70)
    assert steps["done"].any()
    assert 0 < steps["action"].mean() < 1


def test_normalisers_frames_hooks_and_memory(compiled):
    def make_env():
        env = compiled("Pendulum-v1", 5, num_workers=2, env_kwargs={"max_episode_steps": 4})
        return RewardNormEnv(FrameStackEnv(Halving(ObsNormEnv(env)), 3))

    steps = under_both_loops(make_env, recurrent_actor_for, state=Actor.initial_state)
    assert steps["done"].sum() == 10


def test_a_team_with_masks_and_a_context(compiled):
    def league(env):
        return League(*[Actor(Legs(seed), env.action_space, seed=seed) for seed in (1, 2)])

    make_env = functools.partial(compiled, Race, 5, num_workers=2)
    steps = under_both_loops(make_env, league, context={"seat": np.arange(5) % 2})
    assert not steps["observation"]["alive"].all()
    assert not steps["observation"]["action_mask"].all()


class Legs(nn.Cell):
    def __init__(self, seed):
        super().__init__()
        self.layer = dense(1, 3, seed)

    def construct(self, observation):
        return self.layer(observation["observation"]["left"].expand_dims(-1) / 4)


class Columns(nn.Cell):
    """It forbids full columns itself, with minus infinity."""

    def __init__(self):
        super().__init__()
        self.layer = dense(7, 7)

    def construct(self, observation):
        mask = observation["action_mask"]
        return ops.where(mask, self.layer(mask.astype(ms.float32)), Tensor(-np.inf, ms.float32))


def test_a_game_in_turns_whose_network_forbids_moves(compiled):
    make_env = functools.partial(compiled, "ConnectFour-v0", 6, num_workers=2)
    steps = under_both_loops(make_env, lambda env: Actor(Columns(), env.action_space, seed=0), 30)
    assert not steps["observation"]["action_mask"].all()


@pytest.mark.slow
def test_mujoco_with_lost_episodes_and_declared_info(compiled):
    from tests.simulators.mujoco.test_lost_episodes import Slider

    def make_env():
        options = {"num_workers": 2, "max_restarts": 9, "info": {"steps": np.int32}}
        env = compiled(Slider(max_steps=6, jit=True), 5, **options)
        env.set_attr("doom", 5, ids=[1, 4])
        return env

    info = under_both_loops(make_env, actor_for, 2)["info"]
    assert np.argwhere(info["restarted"]).tolist() == [[0, 1], [0, 4]]
    assert info["steps"][1].tolist() == [6, 1, 6, 6, 1]


def as_told(observation, context):
    return context


@pytest.mark.parametrize(("dtype", "in_python"), [("i8", ()), ("i2", ("CheckAction", "Copy"))])
def test_an_action_of_another_dtype(compiled, dtype, in_python):
    def policy(observation):
        return observation[:, 0].astype({"i8": ms.int64, "i2": ms.int16}[dtype])

    make_env = functools.partial(compiled, CompiledCounter, 2, num_workers=1)
    steps = under_both_loops(make_env, lambda env: policy, in_python=in_python)
    assert steps["reward"][:, 0].tolist() == [0, 1, 2] * 3


def test_a_large_network_takes_new_weights(compiled):
    env = compiled(CompiledCounter, 2, num_workers=1)
    network = nn.SequentialCell(nn.Dense(3, 512), nn.ReLU(), nn.Dense(512, 512), nn.Dense(512, 4))
    actor = Actor(network, env.action_space)
    rollout = on_host(env, actor, 16)
    for _ in range(2):
        with counting_python() as seen:
            steps = rollout(env.reset())[1]
        assert seen == {InMachineCode.__name__}
        log_prob = actor.score(steps["observation"], steps["extras"]["choice"])[0]
        assert_same(steps["extras"]["log_prob"], log_prob, 1e-4)
        ops.assign(network[2].weight, -3 * network[2].weight)


def test_a_policy_that_takes_only_the_whole_batch_gets_it(compiled):
    def policy(observation):
        return observation.reshape(4, 3)[:, 0].astype(ms.int32)

    env = compiled(CompiledCounter, 4, num_workers=2)
    assert numpy(on_host(env, policy, 3)(env.reset())[1]["action"])[:, 3].tolist() == [0, 1, 2]


def test_python_serves_where_there_is_no_c_library(compiled, monkeypatch):
    monkeypatch.setattr(c_api, "_LIBRARIES", ("__init__.py",))
    for module in (plan, host_export):
        monkeypatch.setattr(module, "c_api", c_api.c_api.__wrapped__)
    env = compiled(CompiledCounter, 4, num_workers=2)
    with counting_python() as seen:
        assert numpy(on_host(env, actor_for(env), 3)(env.reset())[1]["done"]).any()
    assert "InPython" in seen


def test_a_wrong_action_is_refused_before_its_step(compiled):
    env = compiled(Race, 5, num_workers=2)
    rollout, actions = on_host(env, as_told, 4), np.zeros((5, 2), np.int32)
    actions[4] = 1, 3
    with pytest.raises(ValueError, match="must lie in"):
        rollout(env.reset(), context=actions)
    env.set_attr("goal", 5)
    actions[4] = 1, 2
    with pytest.raises(ValueError, match="2 is not available to tortoise in instance 4"):
        rollout(env.reset(), context=actions)


def test_an_action_that_is_nan_or_too_large_for_its_dtype_is_refused(compiled):
    env = compiled("Pendulum-v1", 2, num_workers=1)
    rollout = on_host(env, as_told, 2)
    for value, message in ((np.nan, "must not be NaN"), (1e300, "cannot represent")):
        with pytest.raises(ValueError, match=message):
            rollout(env.reset(), context=Tensor(np.array([[0], [value]])))


def test_logits_from_which_nothing_can_be_drawn_are_refused(compiled):
    env = compiled(CompiledCounter, 2, num_workers=1)
    network = dense(3, 4)
    rollout = on_host(env, Actor(network, env.action_space), 1)
    for bias in ([0, 0, 0, np.nan], [0, np.inf, 0, 0], [-np.inf] * 4):
        ops.assign(network.bias, Tensor(bias, ms.float32))
        with counting_python() as seen, pytest.raises(ValueError, match="NaN or infinite"):
            rollout(env.reset())
        assert "CheckOutput" in seen


def test_a_failure_of_the_export_is_raised(compiled):
    def policy(observation, context):
        return ops.gather(Tensor([0, 1, 2, 3], ms.int32), context, 0)

    env = compiled(CompiledCounter, 2, num_workers=1)
    rollout = on_host(env, policy, 2)
    with pytest.raises(RuntimeError, match="out of data bounds"):
        rollout(env.reset(), context=[1, 99])


class Trying(CompiledCounter):
    """The action 1 raises at the second step, and 2 takes about a millisecond."""

    def step(self, state, action, rng):
        state.time += 1
        if action == 1 and state.time == 2:
            raise ValueError("It broke.")
        for _ in range((action == 2) * 300_000):
            state.draw = 3.9 * state.draw * (1 - state.draw)
        return 0.0, False


@pytest.mark.parametrize("culprit", [1, 6])
def test_a_failure_names_its_instance(compiled, culprit):
    env = compiled(Trying, 7, num_workers=3)
    rollout = on_host(env, as_told, 5)
    with pytest.raises(EnvFailure, match=f"Instance {culprit} failed in step.*It broke") as caught:
        rollout(env.reset(), context=(np.arange(7) == culprit).astype(np.int32))
    assert caught.value.env_id == culprit
    assert numpy(rollout(env.reset(), context=np.zeros(7, np.int32))[1]["done"]).sum() == 7


@pytest.mark.parametrize("threads", [1, 2])
def test_ctrl_c_stops_a_rollout_that_would_take_minutes(compiled, threads):
    env = compiled(Trying, 4, num_workers=threads)
    rollout, quick = on_host(env, as_told, 200_000, keep=()), np.zeros(4, np.int32)
    observation = env.reset()

    def press():
        while InMachineCode.__name__ not in seen:
            time.sleep(0.05)
        time.sleep(0.1)
        signal.raise_signal(signal.SIGINT)

    with counting_python() as seen, pytest.raises(KeyboardInterrupt):
        threading.Thread(target=press, daemon=True).start()
        rollout(observation, context=quick + 2)
    env.reset()
    assert numpy(env.step(quick)[0])[:, 0].tolist() == [1] * 4


def test_a_slow_batch_that_was_not_split_still_gets_threads(compiled, monkeypatch):
    monkeypatch.setattr("mindspore_envs.engines.compiled.usable_cores", lambda: 2)
    env = compiled(Trying, 4)
    on_host(env, as_told, 20)(env.reset(), context=np.full(4, 2, np.int32))
    assert env._driver.engine._run._threads == 2


def test_an_edit_to_an_array_that_the_kernel_holds_is_noticed(compiled):
    class Pays(CompiledCounter):
        action_space, pay = spaces.Discrete(4), np.ones(4)

        def step(self, state, action, rng):
            return self.pay[action], False

    env = compiled(Pays, 2, num_workers=1)
    rollout, observation = on_host(env, actor_for(env), 3), env.reset()
    Pays.pay[0] = 5
    with pytest.raises(EnvFailure, match="was edited after make"):
        rollout(observation)
