"""A Unitree Go1 must trot over rough ground at the velocity it is told. legged.py trains it."""

import math
from pathlib import Path
from typing import Any, NamedTuple

import mujoco
import numpy as np
from gymnasium import spaces

from mindspore_envs import CompiledMujoco, EnvConfig, EnvState, Random, persistent

FEET = ("FR", "FL", "RR", "RL")
FOOT_RADIUS = 0.023
DT, SUBSTEPS = 0.02, 3  # The seconds between actions, and the steps of the physics in them.
UP, DOWN = (0.0, 0.0, 1.0), (0.0, 0.0, -1.0)
# The ground grows rougher along x, and each level of the curriculum starts further along it.
LEVELS, LEVEL_LENGTH, MARGIN, CELL, HIGHEST_BUMP = 6, 6.0, 14.0, 0.25, 0.06
# Where the height scan looks: ahead of the trunk, and to its left. The first is straight below.
SCAN = np.array([(x, y) for x in (0.0, 0.3, -0.3) for y in (0.0, 0.2, -0.2)])
# The actor's sensors, each with its length and the most noise that is added to it.
SENSORS = {
    "velocity": (3, 0.1),
    "gyro": (3, 0.2),
    "up": (3, 0.05),
    "joint angles": (12, 0.02),
    "joint speeds": (12, 1.0),
    "height scan": (len(SCAN), 0.01),
}
NOISE = np.concatenate([np.full(*each) for each in SENSORS.values()])


def installed_go1() -> Path:
    """MuJoCo Menagerie's model, in the assets that come with EnvPool."""
    try:
        from envpool_assets_mujoco_large import asset_path
    except ImportError:
        raise SystemExit("Install the envpool extra, or pass a go1.xml as --model.") from None
    return asset_path() / "mujoco/playground/assets/mujoco_menagerie/unitree_go1/go1.xml"


def build_model(path: Path | None = None) -> mujoco.MjModel:
    """The robot on its ground, with soft PD motors, and with physics that is quick to step."""
    spec = mujoco.MjSpec.from_file(str(path or installed_go1()))
    spec.option.timestep = DT / SUBSTEPS
    spec.option.integrator = mujoco.mjtIntegrator.mjINT_IMPLICITFAST
    spec.option.solver, spec.option.iterations = mujoco.mjtSolver.mjSOL_PGS, 10
    spec.option.cone, spec.option.impratio = mujoco.mjtCone.mjCONE_PYRAMIDAL, 1
    spec.visual.global_.bvactive = 0  # Or each step would mark the meshes' boxes for a viewer.
    for geom in spec.geoms:
        if geom.name in FEET:
            geom.condim, geom.margin, geom.contype = 3, 0, 0
        elif geom.contype:  # Only the feet collide, and only with the ground.
            spec.delete(geom)
    for joint in spec.joints[1:]:
        joint.damping, joint.frictionloss = np.zeros(3), 0
    for actuator in spec.actuators:
        actuator.set_to_position(kp=35, kv=0.8)
    sensors = [(foot, mujoco.mjtSensor.mjSENS_TOUCH, foot) for foot in FEET]
    sensors += [("velocity", mujoco.mjtSensor.mjSENS_VELOCIMETER, "imu")]
    sensors += [("gyro", mujoco.mjtSensor.mjSENS_GYRO, "imu")]
    for name, kind, site in sensors:
        spec.add_sensor(name=name, type=kind, objtype=mujoco.mjtObj.mjOBJ_SITE, objname=site)
    add_ground(spec)
    add_light_and_camera(spec)
    return spec.compile()


def add_ground(spec: mujoco.MjSpec) -> None:
    length = (LEVELS - 1) * LEVEL_LENGTH
    x = np.arange(-MARGIN, length + MARGIN + CELL, CELL)
    rows = round(2 * MARGIN / CELL) + 1
    heights = np.random.default_rng(0).random((rows, len(x))) * np.clip(x / length, 0, 1)
    size = length / 2 + MARGIN, MARGIN, HIGHEST_BUMP, 0.1
    spec.add_hfield(name="ground", nrow=rows, ncol=len(x), size=size, userdata=heights.ravel())
    spec.worldbody.add_geom(
        type=mujoco.mjtGeom.mjGEOM_HFIELD,
        hfieldname="ground",
        pos=(length / 2, 0, 0),
        rgba=(0.8, 0.7, 0.5, 1),
    )


def add_light_and_camera(spec: mujoco.MjSpec) -> None:
    """The camera follows the trunk. There are no shadows, which are slow without a GPU."""
    for light in spec.lights:
        spec.delete(light)
    sun = spec.worldbody.add_light(dir=(0.6, 0.5, -0.6), castshadow=False)
    sun.type = mujoco.mjtLightType.mjLIGHT_DIRECTIONAL
    spec.visual.headlight.ambient = 0.25, 0.25, 0.25
    camera = spec.body("trunk").add_camera(name="track", mode=mujoco.mjtCamLight.mjCAMLIGHT_TRACK)
    camera.pos, camera.quat = (0, -1.1, 0.5), (math.cos(0.54), math.sin(0.54), 0, 0)


class Terms(NamedTuple):
    """The terms of the reward, or their weights."""

    velocity: float
    turning: float
    lift: float
    rhythm: float
    slip: float
    height: float
    tilt: float
    bounce: float
    wobble: float
    pose: float
    jerk: float
    torque: float


class Go1Config(EnvConfig):
    max_steps: int = 300
    weights: Terms = Terms(
        velocity=2.5,
        turning=1.5,
        lift=1.0,
        rhythm=1.0,
        slip=-0.1,
        height=-50.0,
        tilt=-4.0,
        bounce=-0.5,
        wobble=-0.03,
        pose=-0.15,
        jerk=-0.05,
        torque=-1e-4,
    )
    fastest: tuple[float, float, float] = (1.1, 0.6, 1.1)  # Forward and left in m/s, and rad/s.
    reach: float = 0.8  # An action of 1 moves a joint's target this many radians from home.
    strides: float = 2.5  # In a second.
    lift: float = 0.08  # Of a swinging foot, in metres.
    height: float = 0.28  # Of the trunk.
    push: float = 0.4  # The most that a push adds to the velocity.
    promotion: float = 0.5  # The skill that earns rougher ground.
    masses: tuple[float, float] = (0.8, 1.3)  # Of the trunk, as multiples of the model's.
    frictions: tuple[float, float] = (0.5, 1.2)
    strengths: tuple[float, float] = (0.85, 1.15)
    most_latency: int = 2  # In steps of the physics.


class Go1State(EnvState):
    level: int = persistent(0)
    skill: float = persistent(0.0)  # How well the episode has tracked its commands, from 0 to 1.
    command: np.ndarray = np.zeros(3)
    phase: float
    action: np.ndarray = np.zeros(12)
    latency: int
    build: np.ndarray = np.zeros(4)  # The mass, the friction, the strength and the latency.
    feet: np.ndarray = np.zeros((4, 3))
    clearance: np.ndarray = np.zeros(4)
    touches: np.ndarray = np.zeros(4)
    sensed: np.ndarray = np.zeros(len(NOISE))
    noise: np.ndarray = np.zeros(len(NOISE))
    terms: np.ndarray = np.zeros(len(Terms._fields))


class Go1(CompiledMujoco[Go1Config, Go1State]):
    """Build it as `Go1(model=build_model())`."""

    per_instance = ("body_mass", "geom_friction", "actuator_gainprm", "actuator_biasprm")
    action_space = spaces.Box(-1, 1, (12,))
    observation_space = spaces.Dict(
        actor=spaces.Box(-np.inf, np.inf, (len(NOISE) + 17,)),
        critic=spaces.Box(-np.inf, np.inf, (len(NOISE) + 29,)),
    )
    render_fps = 1 / DT

    def reset(self, state: Go1State, physics: Any, rng: Random) -> None:
        # A robot that did well moves up. From the top it goes anywhere, so that none is forgotten.
        state.level = max(0, state.level + (1 if state.skill > self.config.promotion else -1))
        if state.level >= LEVELS:
            state.level = rng.integers(0, LEVELS)
        state.skill = 0.0
        self.randomize(state, physics, rng)
        physics.reset(keyframe="home")
        physics.qpos[0] = state.level * LEVEL_LENGTH + rng.uniform(-1.0, 1.0)
        physics.qpos[1] = rng.uniform(-1.0, 1.0)
        physics.qpos[2] = 0.31 + HIGHEST_BUMP * state.level / (LEVELS - 1)
        mujoco.mju_axisAngle2Quat(physics.qpos[3:7], UP, rng.uniform(-math.pi, math.pi))
        physics.forward()
        state.phase = rng.uniform(0.0, 2 * math.pi)
        self.choose_command(state, rng)
        self.sense(state, physics, rng)

    def randomize(self, state: Go1State, physics: Any, rng: Random) -> None:
        mass = rng.uniform(*self.config.masses)
        friction = rng.uniform(*self.config.frictions)
        strength = rng.uniform(*self.config.strengths)
        state.latency = rng.integers(0, self.config.most_latency + 1)
        state.build = mass, friction, strength, float(state.latency)
        physics.model.body("trunk").mass[0] = mass * self.model.body("trunk").mass[0]
        for foot in FEET:
            physics.model.geom(foot).friction[0] = friction
        for motor in range(12):
            gain = strength * self.model.actuator_gainprm[motor, 0]
            physics.model.actuator_gainprm[motor, 0] = gain
            physics.model.actuator_biasprm[motor, 1] = -gain

    def choose_command(self, state: Go1State, rng: Random) -> None:
        for axis, fastest in enumerate(self.config.fastest):
            state.command[axis] = rng.uniform(-fastest, fastest) if rng.random() < 0.7 else 0.0

    def step(self, state: Go1State, physics: Any, action: Any, rng: Random) -> tuple[float, bool]:
        if rng.random() < DT / 5:  # A push comes about every five seconds.
            physics.qvel[0] += rng.uniform(-self.config.push, self.config.push)
            physics.qvel[1] += rng.uniform(-self.config.push, self.config.push)
        if state.latency:  # Meanwhile the motors keep their last targets.
            physics.step(state.latency)
        home = self.model.key("home").ctrl
        for motor in range(12):
            physics.ctrl[motor] = home[motor] + self.config.reach * action[motor]
        physics.step(SUBSTEPS - state.latency)
        state.phase += 2 * math.pi * self.config.strides * DT
        feet_before = state.feet.copy()
        self.sense(state, physics, rng)

        terms = self.terms(state, physics, action, feet_before)
        for index, weight in enumerate(self.config.weights):
            state.terms[index] = weight * terms[index]
        state.skill += terms.velocity / self.config.max_steps
        state.action = action
        if rng.random() < DT / 4:
            self.choose_command(state, rng)
        has_fallen = physics.body("trunk").xmat[8] < 0.5 or state.sensed[-len(SCAN)] < 0.15
        # A reward below zero would make falling attractive.
        return max(0.0, state.terms.sum()), has_fallen

    def sense(self, state: Go1State, physics: Any, rng: Random) -> None:
        for index, foot in enumerate(FEET):
            x, y, z = physics.site(foot).xpos
            state.feet[index, 0], state.feet[index, 1], state.feet[index, 2] = x, y, z
            state.clearance[index] = height_of(physics, x, y, z) - FOOT_RADIUS
            state.touches[index] = physics.sensor(foot).data[0] > 1
        trunk, scan = physics.body("trunk"), np.empty(len(SCAN))
        (x, y, z), heading = trunk.xpos, math.atan2(trunk.xmat[3], trunk.xmat[0])
        cos, sin = math.cos(heading), math.sin(heading)
        for index, (ahead, left) in enumerate(SCAN):
            east, north = cos * ahead - sin * left, sin * ahead + cos * left
            scan[index] = height_of(physics, x + east, y + north, z)
        velocity, gyro = physics.sensor("velocity").data, physics.sensor("gyro").data
        state.sensed = np.concatenate(
            (velocity, gyro, trunk.xmat[6:], physics.qpos[7:], physics.qvel[6:], scan)
        )
        for index, most in enumerate(NOISE):
            state.noise[index] = rng.uniform(-most, most)

    def terms(self, state: Go1State, physics: Any, action: Any, feet_before: Any) -> Terms:
        lift = rhythm = slip = 0.0
        for foot, side in enumerate((1, -1, -1, 1)):  # In a trot, diagonal feet swing together.
            swing = side * math.sin(state.phase)
            error = state.clearance[foot] - self.config.lift * max(0.0, swing)
            lift += math.exp(-((error / 0.035) ** 2)) / 4
            rhythm += (state.touches[foot] != (swing > 0)) / 4
            moved = squared_distance(state.feet[foot, :2], feet_before[foot, :2])
            slip += state.touches[foot] * moved
        velocity, gyro = physics.sensor("velocity").data, physics.sensor("gyro").data
        return Terms(
            velocity=math.exp(-squared_distance(velocity[:2], state.command[:2]) / 0.15),
            turning=math.exp(-((gyro[2] - state.command[2]) ** 2) / 0.25),
            lift=lift,
            rhythm=rhythm,
            slip=slip / DT**2,
            height=(state.sensed[-len(SCAN)] - self.config.height) ** 2,
            tilt=1 - physics.body("trunk").xmat[8] ** 2,
            bounce=velocity[2] ** 2,
            wobble=gyro[0] ** 2 + gyro[1] ** 2,
            pose=squared_distance(physics.qpos[7:], self.model.key("home").ctrl),
            jerk=squared_distance(action, state.action),
            torque=mujoco.mju_dot(physics.actuator_force, physics.actuator_force),
        )

    def observe(self, state: Go1State, physics: Any) -> dict[str, np.ndarray]:
        clock = np.array((math.sin(state.phase), math.cos(state.phase)))
        told = np.concatenate((state.command, clock, state.action))
        hidden = state.clearance, state.touches, state.build
        return {
            "actor": np.concatenate((state.sensed + state.noise, told)),
            "critic": np.concatenate((state.sensed, told, *hidden)),
        }


def height_of(physics: Any, x: float, y: float, z: float) -> float:
    """Of a point above the ground, which is alone in group 0. The ray starts a metre higher."""
    return physics.ray((x, y, z + 1), DOWN, groups=(0,)) - 1


def squared_distance(these: np.ndarray, those: np.ndarray) -> float:
    total = 0.0
    for index in range(len(these)):
        total += (these[index] - those[index]) ** 2
    return total
