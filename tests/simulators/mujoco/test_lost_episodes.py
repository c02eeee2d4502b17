"""An unstable simulation, or a reward that is not finite, costs one instance its episode."""

import mujoco
import numpy as np
import pytest
from gymnasium import spaces

from mindspore_envs import (
    CompiledEnv,
    CompiledMujoco,
    EnvConfig,
    EnvFailure,
    EnvState,
    ObsNormEnv,
    ReplayBuffer,
    RewardNormEnv,
    Rollout,
    evaluate,
    persistent,
)
from tests.scripted.networks import actor_for
from tests.support import moments, numpy

pytestmark = pytest.mark.slow
XML = """<mujoco><worldbody><body><joint name="x" type="slide" axis="1 0 0"/><geom size="0.1"/>
</body></worldbody><actuator><motor joint="x" ctrlrange="-1 1"/></actuator></mujoco>"""
FORCE, REWARD, INDEX = range(3)
BOTH = pytest.mark.parametrize("jit", [True, False])


class SliderState(EnvState):
    steps: int
    doom: int = persistent(0)  # The step of an episode that goes wrong, once.
    way: int = persistent(FORCE)
    bad_resets: int = persistent(0)
    earned: float = persistent(0.0)


class Slider(CompiledMujoco[EnvConfig, SliderState]):
    model = mujoco.MjModel.from_xml_string(XML)
    observation_space = spaces.Box(-np.inf, np.inf, (3,))

    def reset(self, state, physics, rng):
        physics.qpos[0] = np.nan if state.bad_resets else rng.uniform(-1.0, 1.0)
        state.bad_resets = max(state.bad_resets - 1, 0)

    def step(self, state, physics, action, rng):
        state.steps += 1
        way = state.way if state.steps == state.doom else -1
        if way >= 0:
            state.doom = 0
        physics.ctrl[int(way == INDEX)] = action[0]
        physics.qfrc_applied[0] = 1e30 if way == FORCE else 0.0
        physics.step(2)
        reward = np.nan if way == REWARD else 1.0
        state.earned += reward
        return reward, False

    def observe(self, state, physics):
        return physics.qpos[0], physics.qvel[0], state.steps


@pytest.fixture
def sliders(build):
    def sliders(jit=True, size=8, doomed=(2, 3), way=FORCE, model=None, **options):
        options = {"seed": 0, "max_restarts": 9, "info": {"steps": np.int32}} | options
        env = build(Slider(model=model, max_steps=6, jit=jit), size, **options)
        env.set_attr("doom", 3, ids=list(doomed))
        env.set_attr("way", way)
        return env

    return sliders


def play(env, steps):
    env.reset()
    return [numpy(env.step_with_info(np.ones((env.num_envs, 1)))) for _ in range(steps)]


@pytest.mark.parametrize("way", [FORCE, REWARD])
@pytest.mark.parametrize("options", [{"num_workers": 1}, {"num_workers": 2}, {"jit": False}])
def test_only_the_instance_that_failed_loses_its_episode(sliders, caplog, way, options):
    env, lost = sliders(way=way, **options), np.isin(range(8), (2, 3))
    _, before, (observation, reward, done, info), after = play(env, 4)
    for flags in (done, info["truncated"], info["restarted"]):
        assert (flags == lost).all()
    assert not (info["terminated"] | info["episode_over"] | after[3]["restarted"]).any()
    assert (reward == ~lost).all() and (info["steps"] == 3 * ~lost).all()
    assert (info["episode_length"] == 3 - lost).all() and (info["episode_return"] == 3 - lost).all()
    assert (info["next_observation"][lost] == before[0][lost]).all()
    assert not observation[lost, 1:].any() and after[0][lost, 2].tolist() == [1, 1]
    assert (after[0][~lost] == play(sliders(doomed=[2]), 4)[3][0][~lost]).all()
    assert env.get_attr("earned") == (4 - lost).tolist()
    assert ("unstable" if way == FORCE else "reward is nan") in caplog.records[0].message
    assert "(7 restarts left)" in caplog.text


@BOTH
def test_a_failure_beyond_the_budget_raises(sliders, jit):
    with pytest.raises(EnvFailure, match=r"max_restarts is used up\. Instance 3 .*unstable"):
        play(sliders(jit, max_restarts=1, num_workers=1), 3)


@BOTH
def test_a_mistake_in_the_code_is_not_excused(sliders, jit):
    with pytest.raises(EnvFailure, match=r"^Instance 2 failed in step: IndexError"):
        play(sliders(jit, way=INDEX, doomed=[2]), 3)


@pytest.mark.parametrize("way", [FORCE, REWARD])
def test_without_a_budget_the_error_names_it(sliders, way):
    with pytest.raises(EnvFailure, match=r"^Instance 2 failed in step.*max_restarts=n"):
        play(sliders(False, way=way, max_restarts=0), 3)


@BOTH
def test_an_unstable_reset_is_tried_again_but_not_for_ever(sliders, jit, caplog):
    env = sliders(jit, max_restarts=10**9)
    env.set_attr("bad_resets", 2, ids=[1])
    assert np.isfinite(env.reset().numpy()).all() and len(caplog.records) == 2
    env.set_attr("bad_resets", 99, ids=[1])
    with pytest.raises(EnvFailure, match=r"Instance 1 failed in reset.*unstable"):
        env.reset()


@BOTH
def test_without_autoreset_the_last_good_observation_stays(sliders, jit):
    env = sliders(jit, autoreset=False)
    _, before, (observation, _, done, _) = play(env, 3)
    assert done[2] and (observation[2] == before[0][2]).all()
    assert not env.get_state()["physics.qfrc_applied"].any()
    with pytest.raises(ValueError, match="reset"):
        env.step(np.ones((8, 1)))


def test_a_lost_branch_says_so_once(sliders):
    env = sliders(autoreset=False)
    env.reset()
    env.restore(env.snapshot())
    flags = [env.step_with_info(np.ones((8, 1)))[3]["restarted"].numpy()[2] for _ in range(4)]
    assert flags == [False, False, True, False]


@pytest.mark.parametrize("way", ["step", "send", "graph", "host", "host on threads"])
def test_a_loss_reaches_neither_statistics_nor_replay(sliders, way):
    observed = ObsNormEnv(sliders(doomed=(2, 7), num_workers=1 + ("threads" in way)))
    env = RewardNormEnv(observed)
    observation, action = env.reset(), np.ones((8, 1), np.float32)
    before = [moments(each.statistics)[0] for each in (observed, env)]
    if way in ("step", "send"):
        for _ in range(4):
            env.step(action) if way == "step" else (env.send(action), env.recv())
    else:
        trajectory = Rollout(env, actor_for(env), 4, inference=way.split()[0])(observation)[1]
        assert np.argwhere(trajectory["info"]["restarted"].numpy()).tolist() == [[2, 2], [2, 7]]
        buffer = ReplayBuffer(env, 100)
        buffer.add(trajectory)
        assert buffer.size() == 30
    after = [moments(each.statistics)[0] for each in (observed, env)]
    assert np.subtract(after, before).round().tolist() == [32, 30]


@pytest.mark.parametrize("autoreset", [True, False])
def test_evaluate_plays_a_lost_episode_again(sliders, autoreset):
    env = sliders(autoreset=autoreset)
    result = evaluate(env, lambda observation: np.ones((8, 1), np.float32), 8)
    assert result.returns.tolist() == [6] * 8 and not any(env.get_attr("doom"))


@BOTH
def test_a_warning_from_which_mujoco_recovers_is_logged_once(sliders, jit, caplog):
    """A force that goes wrong in the same call is still noticed."""
    model = mujoco.MjModel.from_xml_string(XML)
    model.body_mass[1] = model.dof_M0[0] = 0
    env = sliders(jit, model=model, num_workers=1)
    env.reset()
    infos = [env.step_with_info(np.zeros((8, 1)))[3] for _ in range(8)]
    assert sum(info["restarted"].numpy().sum() for info in infos) == 2
    assert caplog.text.count("and goes on: Inertia matrix") == 1


class Paid(CompiledEnv[EnvConfig, EnvState]):
    observation_space = spaces.Box(-1, 1, ())
    action_space = spaces.Box(0, 9, ())

    def reset(self, state, rng):
        pass

    def step(self, state, action, rng):
        return 1e38 / action, False

    def observe(self, state):
        return 0.0


@BOTH
@pytest.mark.parametrize("divisor", [0, 1e-3], ids=["infinite", "too large for float32"])
def test_any_compiled_environment_refuses_a_reward_that_is_not_finite(build, jit, divisor):
    action = np.where(np.arange(50) == 37, divisor, 1)
    env = build(Paid(jit=jit), 50)
    for step in (env.step, env.step_with_info):
        env.reset()
        with pytest.raises(EnvFailure, match=r"Instance 37 failed in step.*NaN or infinite"):
            step(action)
    env = build(Paid(jit=jit), 50, max_restarts=1)
    env.reset()
    assert np.flatnonzero(env.step(action)[2].numpy()).tolist() == [37]
