"""Keyframes, named views, rays, Jacobians and contact forces, against MuJoCo's own calls."""

import mujoco
import numpy as np
import pytest
from gymnasium import spaces

from mindspore_envs import CompiledMujoco, EnvConfig, EnvFailure, EnvState, persistent
from mindspore_envs.compiled.mujoco_model import KINDS

pytestmark = pytest.mark.slow
XML = """
<mujoco>
  <option timestep="0.005"/>
  <asset>
    <hfield name="hills" nrow="2" ncol="3" elevation="0 1 0.5 1 0 0.2" size="2 2 0.02 1"/>
  </asset>
  <worldbody>
    <geom name="floor" type="hfield" hfield="hills"/>
    <geom name="roof" type="box" size="1 1 0.01" pos="0 0 2" group="1" contype="0" conaffinity="0"/>
    <body name="trunk" pos="0 0 0.3">
      <freejoint name="root"/>
      <geom name="belly" type="box" size="0.2 0.1 0.05" group="2"/>
      <site name="imu"/>
      <body name="arm" pos="0.2 0 0">
        <joint name="elbow" axis="0 1 0" damping="0.1"/>
        <geom name="fuß" size="0.07" pos="0.1 0 0" group="3"/>
        <site name="hand" pos="0.15 0 0"/>
      </body>
    </body>
    <body name="ball" pos="0 0 0.6"><freejoint/><geom name="球" size="0.05" group="3"/></body>
  </worldbody>
  <tendon><fixed name="cord"><joint joint="elbow" coef="2"/></fixed></tendon>
  <actuator><position name="servo" joint="elbow" kp="5" ctrlrange="-1 1"/></actuator>
  <sensor><jointpos name="angle" joint="elbow"/><gyro name="gyro" site="imu"/></sensor>
  <keyframe>
    <key name="high" qpos="0 0 1 1 0 0 0 0 0 0 1.5 1 0 0 0"/>
    <key name="home" time="3" qpos="0 0 0.08 1 0 0 0 0.2 0 0 0.185 1 0 0 0" ctrl="0.3"/>
  </keyframe>
</mujoco>
"""
GEOMS = ("belly", "fuß", "球")
WRONG = ("belly", "bellly")
DOWN = np.array([0.0, 0.0, -1.0])
BOTH = pytest.mark.parametrize("jit", [True, False])


class ProbeConfig(EnvConfig):
    site: str = "hand"


class ProbeState(EnvState):
    jacp: np.ndarray = np.zeros((3, 13))
    jacr: np.ndarray = np.zeros((3, 13))
    jacobians: np.ndarray = np.zeros((2, 3, 13))
    forces: np.ndarray = np.zeros((6, 3))
    rays: np.ndarray = np.zeros(6)
    up: np.ndarray = np.zeros(3)
    mistake: int = persistent(0)


class Probe(CompiledMujoco[ProbeConfig, ProbeState]):
    model = mujoco.MjModel.from_xml_string(XML)
    per_instance = ("body_mass", "geom_size")
    observation_space = spaces.Box(-np.inf, np.inf, (33,), np.float64)

    def reset(self, state, physics, rng):
        physics.qvel[:] = 5
        physics.reset(keyframe="home")
        physics.joint("elbow").qpos += rng.uniform(-0.1, 0.1)
        physics.model.body("trunk").mass = self.model.body("trunk").mass[0] * rng.uniform(0.5, 2)
        physics.model.geom("球").size[0] = rng.uniform(0.04, 0.05)

    def step(self, state, physics, action, rng):
        physics.actuator("servo").ctrl = action
        physics.step(4)
        self.err(state, physics)
        physics.jac_site(self.config.site, state.jacp, state.jacr)
        physics.jac_body("arm", state.jacobians[0])
        physics.jac_geom(geom=3, jacp=None, jacr=state.jacobians[1])
        for index, name in enumerate(GEOMS):
            state.forces[index] = physics.contact_force(name, "floor")
        state.forces[3] = physics.contact_force("floor", "trunk")
        state.forces[4] = physics.contact_force("trunk")
        state.forces[5] = physics.contact_force("ball", "belly")
        above = physics.body("ball").xpos - DOWN
        state.rays[0] = physics.ray(above, DOWN)
        state.rays[1] = physics.ray(above, DOWN, groups=(0,))
        state.rays[2] = physics.ray(above, DOWN, exclude="ball")
        state.rays[3] = physics.ray(above, (0, 0.1, 2.0), groups=(0, 1))
        state.rays[4] = physics.ray(above, (0, 0.1, 2.0), groups=(0, 2))
        state.rays[5] = physics.ray(above, DOWN, groups=(0, 2))
        mujoco.mju_rotVecQuat(state.up, DOWN, physics.qpos[3:7])
        return np.clip(physics.body("trunk").xpos[2], 0.0, 0.07), False

    def err(self, state, physics):
        if state.mistake == 1:
            state.up[0] = physics.geom(WRONG[state.mistake]).xpos[0]
        elif state.mistake == 2:
            state.up[0] = physics.body(-state.mistake).xpos[0]
        elif state.mistake == 3:
            physics.jac_body("arm", np.zeros((3, 12)))
        elif state.mistake == 4:
            physics.ray(DOWN[:2], DOWN)
        elif state.mistake == 5:
            physics.ray(DOWN, DOWN, groups=(6,))
        elif state.mistake == 6:
            physics.ray(DOWN, np.zeros(3))
        elif state.mistake == 7:
            physics.reset()
            physics.ray(DOWN, DOWN)

    def observe(self, state, physics):
        return np.concatenate(
            [
                physics.sensor("gyro").data,
                physics.site("hand").xpos,
                physics.geom("fuß").xmat,
                physics.joint("root").qvel,
                physics.joint("root").cdof[4],
                physics.actuator("servo").force,
                physics.model.key("home").ctrl,
                physics.model.body("trunk").mass,
                physics.model.geom("球").bodyid,
                [physics.model.body("arm").id, physics.time],
            ]
        )


INFO = {
    name: spaces.Box(-np.inf, np.inf, getattr(ProbeState, name).shape, np.float64)
    for name in ("jacp", "jacr", "jacobians", "forces", "rays", "up")
}


@pytest.fixture
def probes(build):
    def probes(jit, **options):
        env = build(Probe(jit=jit), 3, seed=0, narrow=False, info=INFO, **options)
        env.reset()
        return env

    return probes


def force_on(model, data, these, those):
    total, force = np.zeros(3), np.zeros(6)
    for index, contact in enumerate(data.contact):
        mujoco.mj_contactForce(model, data, index, force)
        first, second = contact.geom
        sign = int(second in these and first in those) - int(first in these and second in those)
        total += sign * contact.frame.reshape(3, 3).T @ force[:3]
    return total


def by_hand(state, row, steps):
    model = mujoco.MjModel.from_xml_string(XML)
    data = mujoco.MjData(model)
    model.body_mass = state["physics.model.body_mass"][row]
    model.geom_size = state["physics.model.geom_size"][row]
    mujoco.mj_setConst(model, data)
    mujoco.mj_resetDataKeyframe(model, data, 1)
    data.qpos[7] = state["physics.qpos"][row, 7]
    data.ctrl = 0.5
    mujoco.mj_step(model, data, 4 * steps)
    found = {name: np.zeros(space.shape) for name, space in INFO.items()}
    mujoco.mj_jacSite(model, data, found["jacp"], found["jacr"], data.site("hand").id)
    mujoco.mj_jacBody(model, data, found["jacobians"][0], None, data.body("arm").id)
    mujoco.mj_jacGeom(model, data, None, found["jacobians"][1], 3)
    pairs = [([2], [0]), ([3], [0]), ([4], [0]), ([0], [2]), ([2], range(5)), ([4], [2])]
    found["forces"] = np.array([force_on(model, data, *pair) for pair in pairs])
    rays = [(DOWN, range(6), -1), (DOWN, [0], -1), (DOWN, range(6), 3)]
    rays += [((0, 0.1, 2), [0, 1], -1), ((0, 0.1, 2), [0, 2], -1), (DOWN, [0, 2], -1)]
    for at, (direction, groups, body) in enumerate(rays):
        above, mask = data.body("ball").xpos - DOWN, np.isin(range(6), groups).astype(np.uint8)
        found["rays"][at] = mujoco.mj_ray(model, data, above, direction, mask, True, body, None)
    mujoco.mju_rotVecQuat(found["up"], DOWN, data.qpos[3:7])
    root = data.joint("root")
    seen = data.sensor("gyro").data, data.site("hand").xpos, data.geom("fuß").xmat, root.qvel
    seen += root.cdof[4], data.actuator("servo").force, 0.3, model.body("trunk").mass, 3, 2
    return np.r_[(*seen, data.time)], min(data.body("trunk").xpos[2], 0.07), found


@pytest.mark.parametrize("options", [{"num_workers": 1}, {"num_workers": 2}, {"jit": False}])
def test_each_call_is_mujocos_own(probes, options):
    env = probes(**{"jit": True} | options)
    state = env.get_state()
    assert len(set(state["physics.qpos"][:, 7])) == 3
    for _ in range(20):
        observation, reward, _, info = env.step_with_info(np.full((3, 1), 0.5))
    for row in range(3):
        seen, paid, found = by_hand(state, row, 20)
        assert observation.numpy()[row].tolist() == seen.tolist()
        assert reward.numpy()[row] == np.float32(paid)
        for name, value in found.items():
            tolerance = 1e-10 if name == "forces" else 0
            np.testing.assert_allclose(info[name].numpy()[row], value, 0, tolerance, err_msg=name)
        assert found["forces"][[0, 1, 5], 2].min() > 0 > found["forces"][3, 2]
        assert found["rays"][4] == -1 and len(set(found["rays"])) >= 5


def test_a_saved_state_keeps_what_the_calls_read(probes):
    env, other = probes(True), probes(True)
    for _ in range(20):
        observation = env.step(np.ones((3, 1)))[0]
    state = env.get_state()
    assert (other.set_state(state) == observation).all()
    assert state["physics.contacts"].any()
    np.testing.assert_equal(other.get_state(), state)
    other.reset()
    other.set_state({key: x for key, x in state.items() if key != "physics.site_xpos"})
    np.testing.assert_allclose(
        other.get_state()["physics.site_xpos"], state["physics.site_xpos"], atol=0.01
    )


@BOTH
def test_a_mistake_that_shows_only_in_a_step_is_explained(probes, jit):
    env = probes(jit)
    messages = [
        r"no geom 'bellly'\. The names are \['belly', 'floor'",
        r"no body -2\..*range\(4\)",
        r"shape \(3, model\.nv\)",
        "three numbers",
        "from 0 to 5",
        "must have a length",
        r"Call physics\.forward",
    ]
    for mistake, message in enumerate(messages, 1):
        env.reset()
        env.set_attr("mistake", mistake, ids=[1])
        with pytest.raises(EnvFailure, match=f"Instance 1 failed in step.*{message}"):
            env.step(np.ones((3, 1)))


def task_that(act):
    class Task(CompiledMujoco[ProbeConfig, EnvState]):
        model = Probe.model
        observation_space = spaces.Box(-1, 1, ())

        def reset(self, state, physics, rng):
            pass

        def step(self, state, physics, action, rng):
            act(self, physics)
            return 0.0, False

        def observe(self, state, physics):
            return 0.0

    return Task


def set_mass(self, physics):
    physics.model.body("arm").mass = 1.0


NAME = "gyr"
REFUSED = {
    "no body 'torso'.*'ball', 'trunk'": lambda self, physics: physics.body("torso").xpos,
    "no sensor 'gyr'.*'angle', 'gyro'": lambda self, physics: physics.sensor(NAME).data,
    "no geom 'hand'.*'belly'": lambda self, physics: physics.model.geom(self.config.site).size,
    "no keyframe 'low'.*'high', 'home'": lambda self, physics: physics.reset(keyframe="low"),
    "no geom or body 'x'": lambda self, physics: physics.contact_force("belly", "x"),
    "a site has no 'pos'.*'xpos'": lambda self, physics: physics.site("imu").pos,
    "given by its name or its id|integer": lambda self, physics: physics.body(1.0),
    "float64 array": lambda self, physics: physics.jac_site(0, np.zeros((3, 13), np.float32)),
    "read-?only": set_mass,
}


@pytest.mark.parametrize("message", REFUSED)
def test_a_mistake_in_a_constant_is_refused_by_make(build, message):
    task = task_that(REFUSED[message])
    with pytest.raises((ValueError, TypeError, AttributeError), match=message):
        build(task(), 1)
    env = build(task(jit=False), 1)
    env.reset()
    with pytest.raises(EnvFailure, match=message):
        env.step([[0.0]])


def test_the_same_code_finds_a_name_anew_in_another_model(build):
    def push(self, physics):
        physics.body("ball").xfrc_applied[0] = 1

    task = task_that(push)
    swapped = XML.replace('"ball"', '"x"').replace('"trunk"', '"ball"')
    for xml, body in [(XML, 3), (swapped, 1)]:
        env = build(task(model=mujoco.MjModel.from_xml_string(xml)), 1)
        env.reset()
        env.step([[0.0]])
        assert np.argwhere(env.get_state()["physics.xfrc_applied"]).tolist() == [[0, body, 0]]


def test_every_view_of_the_model_is_mujocos(build):
    kept = []
    env = build(task_that(lambda self, physics: kept.append(physics.model))(jit=False), 1)
    env.reset()
    env.step([[0.0]])
    compared = set()
    for kind in filter(lambda kind: hasattr(Probe.model, kind), KINDS):
        for name in ("trunk", "root", "elbow", "fuß", "hills", "cord", "servo", "gyro", "home"):
            try:
                original = getattr(Probe.model, kind)(name)
            except KeyError:
                continue
            for attribute in dir(original):
                value = getattr(original, attribute)
                if isinstance(value, np.ndarray) and value.size:
                    found = getattr(getattr(kept[0], kind)(name), attribute)
                    np.testing.assert_array_equal(found, value, f"{kind}.{attribute}", strict=True)
                    compared.add(kind)
    assert compared >= {"body", "joint", "geom", "hfield", "tendon", "actuator", "sensor", "key"}


def test_a_list_that_is_built_up_cannot_be_joined_and_the_error_says_what_can(build):
    def join(self, physics):
        np.concatenate([physics.qpos[at:] for at in range(3)])

    with pytest.raises(TypeError, match=r"(?s)range\(3\).*np\.concatenate\(\(a, b\)\)"):
        build(task_that(join)(), 1)
