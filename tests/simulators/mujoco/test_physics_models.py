"""A MuJoCo task's model: which one it is, and the values that differ by instance."""

import copy
import operator
import tempfile
from pathlib import Path

import mujoco
import numpy as np
import psutil
import pytest
from gymnasium import spaces

from mindspore_envs import CompiledMujoco, EnvConfig, EnvFailure, EnvState
from mindspore_envs.compiled.physics import identity, models, structs

pytestmark = pytest.mark.slow
XML = """
<mujoco>
  <asset><mesh name="wedge" vertex="0 0 0 0.1 0 0 0 0.1 0 0 0 0.1"/></asset>
  <worldbody>
    <light/><camera/>
    <body name="floor" pos="0 0 -3"><geom type="box" size="5 5 0.1"/></body>
    <body name="held" pos="0 0 1"><freejoint/><geom size="0.1"/></body>
    <body name="arm" pos="1 0 1">
      <joint name="x" type="slide" axis="1 0 0" stiffness="50"/><geom size="0.1"/>
    </body>
    <body name="hung" pos="1 1 1"><freejoint/><geom type="mesh" mesh="wedge"/></body>
    <body name="ball" pos="3 0 1"><freejoint/><geom size="0.1"/></body>
  </worldbody>
  <equality><weld body1="held"/><connect body1="hung" body2="arm" anchor="0 0 0.2"/></equality>
  <actuator><position joint="x" kp="100" ctrlrange="-1 1" ctrllimited="false"/></actuator>
</mujoco>
"""


class Rig(CompiledMujoco[EnvConfig, EnvState]):
    observation_space = spaces.Box(-np.inf, np.inf, (22,), np.float64)

    def reset(self, state, physics, rng):
        pass

    def step(self, state, physics, action, rng):
        physics.ctrl[:] = action
        physics.step(200)
        return 0.0, False

    def observe(self, state, physics):
        return physics.qpos


def model_of(old="", new=""):
    return mujoco.MjModel.from_xml_string(XML.replace(old, new))


@pytest.fixture
def rigs(build):
    def rigs(model=None, names=(), task=Rig, **options):
        source = task(model=model or model_of(), per_instance=names, jit=False)
        env = build(source, 2, narrow=False, **options)
        env.reset()
        return env

    return rigs


def stepped(env):
    return env.step(np.full((2, 1), 0.5))[0].numpy().tolist()


def by_hand(model):
    data = mujoco.MjData(model)
    data.ctrl = 0.5
    mujoco.mj_step(model, data, 200)
    return data.qpos.tolist()


def test_a_state_or_snapshot_of_another_gain_is_refused_by_name(rigs):
    env, other = rigs(), rigs(model_of('kp="100"', 'kp="20"'))
    for load, saved in [(other.set_state, env.get_state()), (other.restore, env.snapshot())]:
        with pytest.raises(ValueError, match=r"model\.actuator_biasprm.*model\.actuator_gainprm"):
            load(saved)
    expected = stepped(env)
    assert other.set_state(env.get_state() | {"setup": "{}"}).numpy().tolist() == expected
    painted = rigs(model_of('<geom size="0.1"/>', '<geom size="0.1" rgba="1 0 0 1"/>'))
    assert painted.set_state(env.get_state()).numpy().tolist() == expected
    assert painted.restore(env.snapshot()).numpy().tolist() == expected


def test_every_number_that_changes_a_trajectory_tells_models_apart():
    first = model_of()
    facts, path = identity.in_use(identity.facts_of(first, ())), by_hand(first)
    arrays = structs.arrays_of(first)
    names = [name for name, x in arrays.items() if x.dtype.kind == "f" and x.size]
    unseen = set()
    for name in [*names, "opt.gravity", "opt.wind", "opt.magnetic", "opt.o_solref"]:
        model = copy.copy(first)
        operator.attrgetter(name)(model)[...] += 1e-3
        if identity.in_use(identity.facts_of(model, ())) == facts:
            unseen.add(name)
            assert by_hand(model) == path, name
    assert {"geom_rgba", "light_pos", "cam_pos"} <= unseen and len(names) - len(unseen) > 60
    for old, new in [
        ("<asset>", '<option cone="elliptic"/><asset>'),
        ("<asset>", '<option timestep="0.0020001"/><asset>'),
        ("<asset>", '<option><flag gravity="disable"/></option><asset>'),
        ('type="box"', 'type="box" contype="0"'),
        ('"false"', '"true"'),
    ]:
        assert identity.in_use(identity.facts_of(model_of(old, new), ())) != facts


def test_rounding_and_cameras_count_only_where_they_matter():
    model = model_of()
    model.body_ipos += 1e-17
    model.body_mass *= 1 + 1e-15
    model.cam_pos += 1
    assert identity.facts_of(model, ()) == identity.facts_of(model_of(), ())
    assert identity.facts_of(model, ["cam_xpos"]) != identity.facts_of(model_of(), ["cam_xpos"])


@pytest.mark.parametrize("name", ["geom_friction", "body_mass", "eq_data", "opt.gravity"])
def test_an_edited_weld_stays_whatever_differs_by_instance(rigs, name):
    model = model_of()
    model.eq_data[0, 3] = -0.5
    env = rigs(model, [name])
    env.set_attr(name, env.get_attr(name)[1] * (1 if name == "eq_data" else 1.5), [1])
    unchanged, changed = stepped(env)
    assert unchanged == by_hand(model)
    operator.attrgetter(name)(model)[...] = env.get_attr(name)[1]
    model.eq_data[0, 11] = 0  # So MuJoCo's manual says to keep a weld's pose.
    mujoco.mj_setConst(model, mujoco.MjData(model))
    assert changed == by_hand(model) and changed[0] > 0.4


@pytest.mark.parametrize(
    ("name", "index", "value"),
    [
        ("qpos0", 7, 0.3),
        ("qpos_spring", 7, 0.3),
        ("eq_data", (0, 3), 0.5),
        ("eq_data", (1, 2), 0.4),
        ("body_pos", (1, 2), 0.5),
        ("body_invweight0", (2, 0), 9.0),
        ("body_mass", 3, 40.0),
    ],
)
def test_a_value_of_one_instance_acts_as_in_mujoco(rigs, name, index, value):
    model, env = model_of(), rigs(names={name, "eq_data", "body_invweight0"})
    getattr(model, name)[index] = value
    env.set_attr(name, getattr(model, name), [1])
    mujoco.mj_setConst(model, mujoco.MjData(model))
    getattr(model, name)[index] = value
    env.reset()
    first, second = stepped(env)
    assert first == by_hand(model_of()) != second == by_hand(model)


@pytest.mark.parametrize(
    ("name", "index", "value", "message"),
    [
        ("geom_size", (3, 0), 1, r"geom_size\[3\] would have no effect.*primitive"),
        ("body_pos", (2, 0), 1, r"body_pos\[2\] would have no effect.*physics.qpos"),
        ("jnt_range", (1, 1), 1, r"jnt_range\[1\] would have no effect.*jnt_limited"),
        ("actuator_forcerange", (0, 1), 1, "no effect.*actuator_forcelimited"),
        ("opt.timestep", (), 0, "above 0"),
        ("body_mass", (2,), -1, "at least 0"),
    ],
)
def test_a_value_that_cannot_work_is_refused_on_every_path(rigs, name, index, value, message):
    env, key = rigs(names=[name]), f"physics.model.{name}"
    state, snapshot = env.get_state(), env.snapshot()
    bad = state[key].copy()
    bad[(1, *index)] = value
    with pytest.raises(ValueError, match=message):
        env.set_attr(name, bad[1])
    with pytest.raises(ValueError, match=message):
        env.set_state(state | {key: bad})
    np.testing.assert_equal(env.get_state(), state)
    env.restore(snapshot | {key: bad})
    with pytest.raises(EnvFailure, match=f"Instance 1 .*{message}"):
        stepped(env)
    env.reset()
    assert stepped(env) == [by_hand(model_of())] * 2
    env.set_attr(name, state[key][0].astype(np.float32))


def test_a_task_that_makes_such_a_change_is_told(rigs):
    class Growing(Rig):
        def reset(self, state, physics, rng):
            physics.model.geom_size[:] *= 2

    with pytest.raises(EnvFailure, match=r"geom_size\[3\] would have no effect"):
        rigs(names=["geom_size"], task=Growing)


class Weighing(Rig):
    observation_space = spaces.Box(0, np.inf, (1,), np.float64)

    def reset(self, state, physics, rng):
        physics.model.body_mass[3] = rng.uniform(1.0, 2.0)

    def step(self, state, physics, action, rng):
        return physics.model.body_subtreemass[3], False

    def observe(self, state, physics):
        return (physics.model.body_subtreemass[3],)


@pytest.mark.parametrize("jit", [pytest.param(True, marks=pytest.mark.extended), False])
def test_a_task_reads_what_follows_from_its_instances_values(build, jit):
    options = {"model": model_of(), "per_instance": "body_mass", "jit": jit}
    env, other = (build(Weighing(**options), 2, narrow=False, seed=x) for x in (0, 5))
    seen = env.reset().numpy()
    assert seen[:, 0].tolist() == [mass[3] for mass in env.get_attr("body_mass")]
    assert (other.restore(env.snapshot()).numpy() == seen).all()
    env.set_attr("body_mass", np.full(6, 7.0), [1])
    assert env.step(np.zeros((2, 1)))[1].tolist() == pytest.approx([seen[0, 0], 7])

    class Writing(Weighing):
        def reset(self, state, physics, rng):
            physics.model.body_subtreemass[3] = 1

    class Replacing(Weighing):
        def reset(self, state, physics, rng):
            physics.model.body_subtreemass = physics.model.body_mass

    for task in (Writing, Replacing):
        with pytest.raises((TypeError, EnvFailure), match=r"read-?only"):
            build(task(**options)).reset()


@pytest.mark.filterwarnings("ignore:MuJoCo")
def test_models_of_each_kind(build):
    mujoco.mj_saveModel(model_of(), "rig.mjb")
    assert Rig(model="rig.mjb").action_space == spaces.Box(-1, 1, (1,))
    assert Rig(model=model_of('ctrlrange="-1 1"')).action_space.high == np.inf
    Path("cut.mjb").write_bytes(Path("rig.mjb").read_bytes()[:999])
    with pytest.raises(ValueError, match="cannot load"):
        Rig(model="cut.mjb")
    Path("arm.urdf").write_text('<robot name="arm"><link name="base"/></robot>')
    with pytest.raises(ValueError, match=r"no actuators.*qfrc_applied"):
        build(Rig(model="arm.urdf", jit=False))
    frozen = model_of()
    frozen.opt.timestep = 0
    with pytest.raises(ValueError, match="timestep above 0"):
        Rig(model=frozen)


def test_an_instance_keeps_all_that_mujoco_derives_from_its_values():
    tendon = '<tendon><fixed><joint joint="x" coef="2"/></fixed></tendon>'
    model = model_of("<equality>", tendon + "<equality>")
    blocks, arrays = structs.model_blocks(model), structs.arrays_of(model)
    kept = [block.copy() for block in blocks]
    for name in ("body_mass", "body_inertia", "body_pos", "geom_size", "geom_pos"):
        arrays[name][1:] += 0.1
    for name in ("geom_margin", "body_gravcomp", "dof_armature", "qpos0", "actuator_gear"):
        arrays[name] += 0.1
    edited = {name: array.copy() for name, array in arrays.items()}
    mujoco.mj_setConst(model, mujoco.MjData(model))
    derived = [name for name in arrays if not np.array_equal(arrays[name], edited[name])]
    assert {"bvh_aabb", "geom_rbound", "tendon_length0", "actuator_acc0"} <= set(derived)
    for block, before in zip(blocks, kept, strict=True):
        block[:] = before
    loaded = model_of("<equality>", tendon + "<equality>")
    assert [x for x in derived if not np.array_equal(arrays[x], getattr(loaded, x))] == []


@pytest.mark.parametrize("names", [(), ("geom_size", "body_mass")])
def test_threads_share_a_models_assets(build, names):
    """The height field takes 36 MB."""
    model = model_of("<asset>", '<asset><hfield name="a" nrow="3000" ncol="3000" size="1 1 1 1"/>')
    task, process = Rig(model=model, per_instance=names, jit=False), psutil.Process()
    build(Rig(model=model_of(), per_instance=names, jit=False))
    before = process.memory_info().rss
    env = build(task, 8, num_workers=8, narrow=False)
    env.reset()
    assert env.step(np.full((8, 1), 0.5))[0].numpy().tolist() == [by_hand(model)] * 8
    assert process.memory_info().rss - before < 2 * model.nbuffer


@pytest.mark.parametrize("has_folder", [True, False])
def test_a_threads_model_is_its_own(monkeypatch, has_folder):
    monkeypatch.setattr(models, "_WORTH_SHARING", 0)
    if not has_folder:
        monkeypatch.setattr(tempfile, "tempdir", "absent")
    model = model_of()
    first, second = (
        x.bytes_of(model.body_mass).view(float) for x in models.working_models(model, 2)
    )
    first += 1
    assert (second == model.body_mass).all() and (first == second + 1).all()
