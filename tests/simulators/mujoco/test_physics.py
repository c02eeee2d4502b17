"""A MuJoCo task of one's own. Most cases share one kernel."""

import copy
import ctypes
import dataclasses
import gc
import os
import pickle
import subprocess
import sys
from pathlib import Path

import mindspore as ms
import mujoco
import numpy as np
import pytest
from gymnasium import spaces
from mindspore import nn

from mindspore_envs import (
    Actor,
    CompiledMujoco,
    EnvConfig,
    EnvFailure,
    EnvState,
    Rollout,
    persistent,
)
from mindspore_envs.compiled.mujoco_env import rendering_of
from mindspore_envs.compiled.physics import library, structs

pytestmark = pytest.mark.slow
XML = """
<mujoco>
  <option timestep="0.01"/>
  <worldbody>
    <geom type="plane" size="5 5 1" friction="0.1"/>
    <body name="puck" pos="0 0 0.15">
      <freejoint name="free"/>
      <geom type="box" size="0.1 0.1 0.1"/>
      <site name="middle"/>
    </body>
    <body mocap="true" pos="0.5 0 0.1"><geom size="0.2"/></body>
  </worldbody>
  <actuator>
    <general site="middle" gear="90 0 0 0 0 0" dyntype="filter" dynprm="0.05" ctrlrange="-1 1"/>
  </actuator>
  <sensor><velocimeter site="middle"/></sensor>
</mujoco>
"""
VARIED = ("body_mass", "geom_friction", "opt.gravity", "opt.viscosity")


class PuckState(EnvState):
    moved: float
    force: float = persistent(0.0)
    index: int = persistent(0)
    count: int = persistent(3)


class Puck(CompiledMujoco[EnvConfig, PuckState]):
    model = mujoco.MjModel.from_xml_string(XML)
    per_instance = VARIED
    observation_space = spaces.Box(-np.inf, np.inf, (7,), np.float64)

    def reset(self, state, physics, rng):
        physics.model.body_mass[1] = self.model.body_mass[1] * rng.uniform(0.5, 2.0)
        physics.model.geom_friction[1, 0] = rng.uniform(0.2, 0.8)
        physics.qvel[0] = rng.uniform(-1.0, 1.0)

    def step(self, state, physics, action, rng):
        before = physics.xpos[1, 0]
        physics.ctrl[state.index] = action[0]
        physics.qfrc_applied[0] = state.force
        physics.mocap_pos[0, 0] -= 0.01
        physics.step(state.count)
        state.moved = physics.xpos[1, 0] - before
        return state.moved, False

    def observe(self, state, physics):
        seen = physics.xpos[1, 0], physics.act[0], physics.sensordata[0], physics.cfrc_ext[1, 5]
        return (*seen, physics.qvel[0], physics.time, physics.ncon)


@pytest.fixture
def pucks(build):
    def pucks(size=4, jit=True, model=None, **options):
        options = {"seed": 0, "narrow": False, "info": {"moved": np.float64}} | options
        env = build(Puck(model=model, max_steps=25, jit=jit), size, **options)
        env.reset()
        return env

    yield pucks
    assert not Path("MUJOCO_LOG.TXT").exists()


def run(env, steps=40, step=None):
    actions = np.random.default_rng(0).uniform(-1, 1, (steps, 64, 1)).astype(np.float32)
    results = [(step or env.step)(ms.Tensor(x[: env.num_envs])) for x in actions]
    return np.array([np.c_[seen.numpy(), reward.numpy()] for seen, reward, _ in results])


def by_hand(state, row, actions):
    model = mujoco.MjModel.from_xml_string(XML)
    data = mujoco.MjData(model)
    model.body_mass = state["physics.model.body_mass"][row]
    model.geom_friction = state["physics.model.geom_friction"][row]
    model.opt.gravity = state["physics.model.opt.gravity"][row]
    model.opt.viscosity = state["physics.model.opt.viscosity"][row]
    mujoco.mj_setConst(model, data)
    data.qvel = state["physics.qvel"][row]
    for action in actions:
        data.ctrl = action
        data.mocap_pos[0, 0] -= 0.01
        mujoco.mj_step(model, data, 3)
        mujoco.mj_rnePostConstraint(model, data)
    seen = data.xpos[1, 0], data.act[0], data.sensordata[0], data.cfrc_ext[1, 5]
    return [*seen, data.qvel[0], data.time, data.ncon]


@pytest.mark.parametrize("jit", [True, False])
def test_each_instance_is_mujoco_with_its_own_values(pucks, jit):
    env = pucks(jit=jit, num_workers=2)
    env.set_attr("opt.gravity", [[0, 0, -x] for x in (3, 6, 9, 12)], each=True)
    env.set_attr("opt.viscosity", 2.0, ids=[1])
    state, actions = env.get_state(), np.linspace(-1, 1, 20, dtype=np.float32)
    assert len({mass[1] for mass in env.get_attr("body_mass")}) == 4
    for action in actions:
        observation, reward, _, info = env.step_with_info(np.full((4, 1), action))
    assert observation.numpy().tolist() == [by_hand(state, row, actions) for row in range(4)]
    assert observation.numpy()[:, -1].any()
    assert (info["moved"].numpy().astype(np.float32) == reward.numpy()).all()
    env.reset()
    assert env.get_attr("opt.viscosity") == [0, 2, 0, 0]
    assert not env.get_state()["physics.time"].any()


def test_threads_batch_sizes_modes_and_the_interpreter_agree(pucks):
    expected, graphed = run(pucks(9, num_workers=1)), pucks(9, num_workers=2)

    @ms.jit
    def step(action):
        return graphed.step(action)

    assert (run(graphed, step=step) == expected).all()
    assert (run(pucks(9, num_workers=4)) == expected).all()
    assert (run(pucks(2, jit=False)) == expected[:, :2]).all()


def test_a_subset_is_shared_among_threads_too(pucks):
    one, several = pucks(8, num_workers=1), pucks(8, num_workers=3)
    for ids in ([6, 1, 3], [0], [7, 6, 5, 4, 3]):
        action = np.ones((len(ids), 1), np.float32)
        assert (one.step(action, ids)[0] == several.step(action, ids)[0]).all()
    np.testing.assert_equal(one.get_state(), several.get_state())


def test_host_inference_does_not_depend_on_the_threads(pucks):
    network, trajectories = nn.Dense(7, 1), []

    class Policy(nn.Cell):
        def __init__(self):
            super().__init__()
            self.network = network

        def construct(self, observation):
            return self.network(observation.astype(ms.float32))

    # One policy and one thread, a policy for each thread, and one policy for several threads.
    for threads in (1, 2, 3):
        env = pucks(9, num_workers=threads)
        rollout = Rollout(env, Actor(Policy(), env.action_space, seed=0), 30, inference="host")
        trajectories.append(rollout(env.reset())[1])
    for key in ("observation", "action", "reward", "done"):
        assert all((each[key] == trajectories[0][key]).all() for each in trajectories)
    assert trajectories[0]["done"].any()


def test_a_saved_state_goes_on_bit_for_bit(pucks):
    env, other = pucks(), pucks(seed=5, num_workers=2)
    env.set_attr("opt.gravity", [1, 0, -5], ids=[2])
    last = run(env, 15)[-1, :, :-1]
    np.savez("state.npz", **env.get_state())
    assert (other.set_state("state.npz").numpy() == last).all()
    assert (run(other) == run(env)).all()


def test_a_branch_goes_on_as_its_source(pucks):
    env, branches = pucks(), pucks(seed=5)
    run(env, 10)
    branches.restore(env.snapshot())
    assert (run(branches, 10) == run(env, 10)).all()


def test_what_is_derived_follows_an_edited_position(pucks):
    env = pucks()
    last = run(env, 10)[-1, :, :-1]
    state = env.get_state()
    state["physics.qpos"][1, 0] = -3
    observation = env.set_state(state).numpy()
    assert observation[1, 0] == -3
    assert (observation[[0, 2, 3]] == last[[0, 2, 3]]).all()


def test_a_state_of_another_model_is_refused(pucks):
    other = pucks(model=mujoco.MjModel.from_xml_string(XML.replace('"90 0', '"80 0')))
    with pytest.raises(ValueError, match=r"model\.actuator_gear.*Build one to match"):
        other.set_state(pucks().get_state())


FAULTS = {
    "unstable": ("force", 1e30, "QACC.*unstable.*timestep"),
    "nan": ("opt.gravity", [np.nan] * 3, "unstable"),
    "index": ("index", 1, "IndexError"),
    "count": ("count", 0, "at least 1"),
}


@pytest.mark.parametrize("options", [{"num_workers": 1}, {"num_workers": 2}, {"jit": False}])
@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_names_its_instance_every_time_and_leaves_no_trace(pucks, options, fault):
    (name, value, message), env = FAULTS[fault], pucks(**options)
    state = env.get_state()
    for _ in range(2):
        env.set_attr(name, value, ids=[2])
        with pytest.raises(EnvFailure, match=f"Instance 2 failed in step.*{message}") as caught:
            run(env, 1)
        assert caught.value.env_id == 2
        env.set_state(state)
    assert (run(env) == run(pucks())).all()


@pytest.mark.parametrize("options", [{"num_workers": 2}, {"jit": False}])
def test_an_error_in_mujoco_does_not_end_the_process(pucks, options):
    """There is memory for the puck in the air, and too little for its contacts."""
    model = mujoco.MjModel.from_xml_string(XML.replace("<option", '<size memory="5700"/><option'))
    with pytest.raises(mujoco.FatalError):
        mujoco.mj_step(model, mujoco.MjData(model), 50)
    env = pucks(model=model, **options)
    for _ in range(2):
        with pytest.raises(EnvFailure, match=r"Instance \d failed in step.*out of memory"):
            run(env)
        env.reset()


@pytest.fixture
def no_handler():
    """dm_control installs one for warnings when it is imported."""
    former = mujoco.get_mju_user_warning()
    mujoco.set_mju_user_warning(None)
    yield
    mujoco.set_mju_user_warning(former)


def test_mujocos_clock_and_handlers_are_left_as_they_were(pucks, no_handler):
    run(pucks(num_workers=2))
    data = mujoco.MjData(Puck.model)
    mujoco.mj_step(Puck.model, data)
    assert data.timer[mujoco.mjtTimer.mjTIMER_STEP].duration > 0
    assert mujoco.get_mju_user_warning() is None


def test_physics_that_is_kept_beyond_its_environment_refuses(build):
    kept = []

    class Keeper(Puck):
        def reset(self, state, physics, rng):
            kept.append(physics)

    env = build(Keeper(jit=False), 1)
    env.reset()
    env.close()
    gc.collect()
    assert kept[0].qpos[2] == 0.15
    with pytest.raises(ValueError, match="closed"):
        kept[0].step()


def test_a_task_can_be_copied_and_pickled(build):
    task = Puck(jit=False)
    envs = [
        build(x, 2, seed=0) for x in (task, copy.deepcopy(task), pickle.loads(pickle.dumps(task)))
    ]
    first, *others = [(env.reset(), run(env, 5))[1] for env in envs]
    assert all((first == other).all() for other in others)


@pytest.mark.parametrize("jit", [pytest.param(True, marks=pytest.mark.extended), False])
def test_a_value_that_is_not_per_instance_cannot_be_changed(build, jit):
    with pytest.raises((TypeError, EnvFailure), match=r"read-?only") as caught:
        build(Puck(per_instance=(), jit=jit), 2).reset()
    assert "per_instance" in str(caught.value)


class Measures(Puck):
    def height(self, physics):
        return physics.site("middle").xpos[2]

    def reset(self, state, physics, rng):
        state.force = self.height(physics)


class PosesFirst(Measures):
    def reset(self, state, physics, rng):
        physics.forward()
        super().reset(state, physics, rng)


def test_a_reset_cannot_read_positions_that_were_never_computed(build):
    with pytest.raises(ValueError, match=r"Measures.reset uses xpos.*physics.forward\(\)"):
        build(Measures(jit=False), 2)
    env = build(PosesFirst(jit=False), 2)
    env.reset()
    assert env.get_attr("force") == [0.15, 0.15]


@pytest.mark.parametrize("jit", [pytest.param(True, marks=pytest.mark.extended), False])
def test_what_physics_lacks_is_refused_with_what_it_has(build, jit):
    class ReadsContacts(Puck):
        def reset(self, state, physics, rng):
            state.force = physics.contact[0].dist

    with pytest.raises((TypeError, EnvFailure), match=r"(?s)'contact'.*contact_force"):
        build(ReadsContacts(jit=jit), 2).reset()


def test_a_camera_may_be_named_on_the_class():
    class Filmed(Puck):
        camera_name = "side"

    tasks = Filmed(), Filmed(camera_name="top"), Filmed(camera_id=0)
    assert [rendering_of(task)["camera_name"] for task in tasks] == ["side", "top", None]


def test_the_model_is_a_copy_that_cannot_be_changed(pucks):
    model = mujoco.MjModel.from_xml_string(XML)
    task = Puck(model=model)
    model.opt.timestep = 1
    assert task.model.opt.timestep == 0.01 and task.model.body("puck").id == 1
    with pytest.raises(dataclasses.FrozenInstanceError, match="per_instance"):
        task.model.opt.timestep = 1
    with pytest.raises(ValueError, match="per_instance"):
        pucks().set_attr("dof_damping", np.ones(6))


def test_bad_models_and_arguments_are_explained(build):
    Path("bad.xml").write_text("<mujoco><wrong/></mujoco>")
    sleeping = XML.replace('"0.01"/>', '"0.01"><flag sleep="enable"/></option>')
    for arguments, error, message in [
        ({"model": "absent.xml"}, FileNotFoundError, "absent.xml"),
        ({"model": XML}, FileNotFoundError, "from_xml_string"),
        ({"model": "bad.xml"}, ValueError, "(?s)cannot load Puck's model.*wrong"),
        ({"model": 3}, TypeError, "a path or a mujoco.MjModel"),
        ({"model": mujoco.MjModel.from_xml_string(sleeping)}, ValueError, "sleep"),
        ({"per_instance": ["body_parentid"]}, ValueError, "arrays of floats"),
        ({"per_instance": "gravity"}, ValueError, "Did you mean 'opt.gravity'"),
        ({"width": 0}, ValueError, "width must be at least 1"),
    ]:
        with pytest.raises(error, match=message):
            build(Puck, 2, env_kwargs=arguments)
    assert os.listdir() == ["bad.xml"]


def test_a_warning_about_a_model_is_pythons(no_handler):
    Path("old.xml").write_text(XML.replace("<option", '<compiler settotalmass="3"/><option'))
    with pytest.warns(UserWarning, match="MuJoCo: .*settotalmass"):
        Puck(model="old.xml")
    assert os.listdir() == ["old.xml"]


def test_a_mujoco_that_is_not_understood_is_refused(build, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(mujoco, "mj_versionString", lambda: "3.3.0")
        with pytest.raises(ImportError, match=r"3\.3\.0: it is too old.*pip install"):
            Puck()
    with monkeypatch.context() as patch:
        patch.setattr(structs, "STATE", tuple(x for x in structs.STATE if x != "act"))
        with pytest.raises(ImportError, match="its state has other parts"):
            build(Puck(jit=False), 2)
    with monkeypatch.context() as patch:
        patch.setattr(ctypes, "CDLL", lambda _, real=ctypes.CDLL: real(None))
        with pytest.raises(ImportError, match="its library has no"):
            library.Library()


def test_a_render_of_ones_own_gets_the_instances_data(build):
    class Drawn(Puck):
        def render(self, state, physics):
            return np.full((1, 1, 3), 100 * physics.xpos[1, 2], np.uint8)

    env = build(Drawn(jit=False), 2)
    env.reset()
    state = env.get_state()
    state["physics.qpos"][1, 2] = 2
    env.set_state(state)
    assert [frame[0, 0, 0] for frame in env.render()] == [15, 200]


def test_drawing_without_opengl_says_what_to_set(build, monkeypatch):
    monkeypatch.setenv("MUJOCO_GL", "disable")
    env = build(Puck(jit=False), 1)
    env.reset()
    with pytest.raises(RuntimeError, match=r"With no display, set .* MUJOCO_GL=egl"):
        env.render()


FRAMES = """
import gymnasium, mujoco, numpy as np
from mindspore_envs import make

for name, more in [("Hopper-v5", {}), ("Ant-v5", {"camera_name": "track"})]:
    more |= {"width": 96, "height": 64, "render_mode": "rgb_array"}
    original = gymnasium.make(name, **more).unwrapped
    env = make(name, 2, backend="compiled", env_kwargs=more | {"jit": False})
    env.reset()
    poses = env.get_state()["physics.qpos"]
    frames = env.render()
    for frame, qpos in zip(frames, poses):
        original.set_state(qpos, original.init_qvel)
        assert frame.shape == (64, 96, 3) and frame.std() > 10
        assert (frame == original.render()).all()
    assert (env.render()[1] == frames[1]).all() and (frames[0] != frames[1]).any()
    env.close()
"""


@pytest.mark.extended
def test_frames_are_gymnasiums():
    """The other tests run with OpenGL disabled. This one needs EGL."""
    root = str(Path(__file__).parents[3])
    variables = os.environ | {"MUJOCO_GL": "egl", "PYTHONPATH": root}
    subprocess.run([sys.executable, "-c", FRAMES], env=variables, check=True)
