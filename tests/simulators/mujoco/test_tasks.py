"""The built-in MuJoCo tasks, against Gymnasium's."""

import inspect
import itertools
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.envs import mujoco as originals

from mindspore_envs.envs import BUILT_IN
from tests.support import ROOT

pytestmark = pytest.mark.slow
IDS = [name for name in BUILT_IN if name.endswith("-v5")]
WITH_CONTACTS = ("HalfCheetah-v5", "Ant-v5", "Humanoid-v5")
ASSETS = Path(originals.__file__).parent / "assets"
SHOWN = {"exclude_current_positions_from_observation": False, "frame_skip": 3}
MOVING = SHOWN | {"forward_reward_weight": 2, "ctrl_cost_weight": 0.3}
BODY = {f"include_{x}_in_observation": False for x in ("cinert", "qfrc_actuator")}
VARIANTS = [
    ("HalfCheetah-v5", MOVING | {"max_episode_steps": 70}),
    ("Swimmer-v5", MOVING),
    ("Ant-v5", MOVING | {"main_body": "front_left_leg", "contact_force_range": (-3, 0.5)}),
    ("Ant-v5", {"include_cfrc_ext_in_observation": False, "healthy_z_range": [0.4, 0.8]}),
    ("Hopper-v5", MOVING | {"healthy_state_range": (-2, 2), "healthy_reward": 3}),
    ("Walker2d-v5", {"terminate_when_unhealthy": False, "xml_file": "walker2d.xml"}),
    ("Humanoid-v5", MOVING | BODY | {"contact_cost_range": (0.01, 0.1)}),
    ("HumanoidStandup-v5", {"include_cvel_in_observation": False, "impact_cost_weight": 1e-4}),
    ("InvertedDoublePendulum-v5", {"healthy_reward": 2, "frame_skip": 2}),
    ("Pusher-v5", {"reward_near_weight": 2, "reward_dist_weight": 3, "reward_control_weight": 4}),
    ("Reacher-v5", {"reward_dist_weight": 3, "reward_control_weight": 4}),
]
# A kernel takes seconds to compile, so by default only one task has one.
CASES = [
    *[pytest.param(x, True, marks=[] if "Cheetah" in x else pytest.mark.extended) for x in IDS],
    ("Ant-v5", False),
    ("Humanoid-v5", False),
]


def info_of(original):
    original.reset(seed=0)
    info = original.step(original.action_space.sample())[4]
    return {key: spaces.Box(-np.inf, np.inf, np.shape(x), np.float64) for key, x in info.items()}


def start_alike(env, original, seed):
    expected = original.reset(seed=seed)[0]
    env.reset()
    state, data = env.get_state(), original.unwrapped.data
    state["physics.qpos"][0], state["physics.qvel"][0] = data.qpos, data.qvel
    np.testing.assert_allclose(env.set_state(state).numpy()[0], expected, rtol=0, atol=1e-15)


def compare(build, env_id, kwargs, jit=True):
    original = gymnasium.make(env_id, **kwargs)
    declared = info_of(original)
    options = {"narrow": False, "autoreset": False, "info": declared}
    env = build(env_id, 1, backend="compiled", seed=0, env_kwargs=kwargs | {"jit": jit}, **options)
    assert env.observation_space.gymnasium == original.observation_space
    assert env.action_space.gymnasium == original.action_space
    original.action_space.seed(0)
    start_alike(env, original, 0)
    contacts = endings = 0
    for time in range(1000):
        action = original.action_space.sample()
        # Gymnasium would square a float32 action in float32.
        expected, reward, terminated, truncated, info = original.step(action.astype(np.float64))
        observation, earned, _, ours = env.step_with_info(action[None])
        assert np.abs(observation.numpy()[0] - expected).max() <= 1e-15 * (
            "Reacher" in env_id or "Double" in env_id
        )
        assert earned.numpy()[0] == pytest.approx(reward, rel=1e-7, abs=1e-10)  # It is float32.
        assert (ours["terminated"].numpy()[0], ours["truncated"].numpy()[0]) == (
            terminated,
            truncated,
        )
        for key in declared:
            assert np.allclose(ours[key].numpy()[0], info[key], rtol=1e-10, atol=1e-10), key
        contacts += original.unwrapped.data.ncon
        if terminated or truncated:
            endings += 1
            start_alike(env, original, time)
    assert endings
    return contacts


@pytest.mark.parametrize(("env_id", "jit"), CASES)
def test_a_thousand_steps_are_gymnasiums(build, env_id, jit):
    contacts = compare(build, env_id, {}, jit)
    assert contacts > 100 or env_id not in WITH_CONTACTS


@pytest.mark.extended
@pytest.mark.parametrize(("env_id", "kwargs"), VARIANTS)
def test_the_arguments_mean_what_gymnasiums_do(build, env_id, kwargs):
    compare(build, env_id, kwargs)


@pytest.mark.parametrize("env_id", IDS)
def test_each_argument_hto_gymnasiums_default(env_id):
    original, ours = gymnasium.make(env_id).unwrapped, BUILT_IN[env_id]()
    arguments = inspect.signature(type(original)).parameters
    defaults = {name: each.default for name, each in arguments.items() if name != "kwargs"}
    assert defaults.pop("xml_file") == ours.xml_file
    np.testing.assert_equal(
        ours.default_camera_config, defaults.pop("default_camera_config") or None
    )
    assert vars(ours.config) == defaults | {"max_steps": gymnasium.spec(env_id).max_episode_steps}


@pytest.mark.parametrize(("env_id", "jit"), CASES)
def test_episodes_start_to_gymnasiums_do(build, env_id, jit):
    original, count = gymnasium.make(env_id).unwrapped, 500
    starts = np.array([(original.reset(seed=x), original.state_vector())[1] for x in range(count)])
    env = build(
        env_id,
        count,
        backend="compiled",
        seed=0,
        narrow=False,
        info=info_of(gymnasium.make(env_id)),
        env_kwargs={"jit": jit},
    )
    env.reset()
    state = env.get_state()
    ours = np.hstack([state["physics.qpos"], state["physics.qvel"]])
    for share in (0.02, 0.25, 0.5, 0.75, 0.98):
        gap = np.quantile(ours, share, 0) - np.quantile(starts, share, 0)
        assert (np.abs(gap) <= 0.7 * starts.std(0) + 1e-12).all()
    np.testing.assert_allclose(ours.std(0), starts.std(0), rtol=0.15, atol=1e-12)


def test_there_are_eleven_and_their_default_backend_is_still_gymnasium(build):
    assert len(IDS) == 11
    assert build("HalfCheetah-v5", 1).get_attr("frame_skip") == [5]


def test_a_file_of_ones_own_is_found_to_gymnasium_finds_it():
    text = (ASSETS / "hopper.xml").read_text()
    Path("mine.xml").write_text(text.replace('timestep="0.002"', 'timestep="0.001"'))
    for path in ("./mine.xml", Path("mine.xml"), str(Path("mine.xml").resolve())):
        assert BUILT_IN["Hopper-v5"](xml_file=path).model.opt.timestep == 0.001
    with pytest.raises(OSError, match="does not exist"):
        BUILT_IN["Hopper-v5"](xml_file="mine.xml")
    with pytest.raises(ValueError, match="frame_skip must be at least 1"):
        BUILT_IN["Hopper-v5"](frame_skip=0)


def test_the_frame_rate_and_the_time_limit_are_gymnasiums(build):
    for env_id in IDS:
        assert BUILT_IN[env_id]().render_fps == gymnasium.make(env_id).metadata["render_fps"]
    for env_id, fps in [("HalfCheetah-v5", 20), ("CartPole-v1", 50), ("Acrobot-v1", 15)]:
        for options in ({}, {"backend": "compiled", "env_kwargs": {"jit": False}}):
            assert build(env_id, **options).to_gymnasium().metadata["render_fps"] == fps
    for limit, expected in [(None, [50]), (-1, []), (55, [55])]:
        ours = {"max_episode_steps": limit, "jit": False}
        for env in (
            gymnasium.make("Reacher-v5", max_episode_steps=limit),
            build("Reacher-v5", backend="compiled", env_kwargs=ours).to_gymnasium(),
        ):
            env.reset()
            ends = (at for at in range(1, 60) if env.step(np.zeros(2, np.float32))[3])
            assert list(itertools.islice(ends, 1)) == expected


@pytest.mark.parametrize("name", ["state-v1", "state-v2", "snapshot-v1", "snapshot-v2"])
def test_a_stored_state_goes_on_to_gymnasium_does(build, name):
    """The snapshot of format 1 has a free body's `body_pos` changed, which it could then."""
    saved, original = np.load(ROOT / f"tests/data/ant-{name}.npz"), gymnasium.make("Ant-v5")
    kwargs = {"jit": False, "per_instance": ["opt.gravity"] + ["body_pos"] * ("snapshot" in name)}
    env = build("Ant-v5", 1, backend="compiled", narrow=False, env_kwargs=kwargs)
    (env.restore if "snapshot" in name else env.set_state)(saved)
    original.reset()
    original.unwrapped.model.opt.gravity[2] = -20
    for name in ("qpos", "qvel", "qacc_warmstart", "xpos"):
        setattr(original.unwrapped.data, name, saved[f"physics.{name}"][0])
    expected, reward, *_ = original.step(np.ones(8))
    observation, earned, _ = env.step(np.ones((1, 8)))
    assert (observation.numpy()[0] == expected).all() and earned.item() == pytest.approx(reward)
