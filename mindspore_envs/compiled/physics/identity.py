"""Telling one MuJoCo model from another, for saved states and snapshots."""

import hashlib
import operator
import re
from collections.abc import Collection
from typing import Any

import numpy as np

from mindspore_envs.compiled.mujoco_model import mujoco_package
from mindspore_envs.compiled.physics.structs import arrays_of
from mindspore_envs.core.nests import Array

# Every array counts but these, so one that a later MuJoCo adds does too.
_LOOKS = re.compile(
    r"(tex|mat|skin|light|cam)_|.*(rgba|matid|texcoord|castshadow|flatskin)"
    r"|(geom|site|jnt|tendon|flex)_group|tendon_width|mesh_(face)?normal"
)
_LABELS = re.compile(r"name|text_|.*_pathadr")
# They follow from the rest, in an order that rounding and MuJoCo's release decide.
_SEARCH_AIDS = re.compile(r"bvh_|oct_|.*_(bvh|oct)(adr|num)|mesh_(graph|hull|poly|extrema)")
# Where one machine computes 0 for these, another may get 1e-17.
_GEOMETRY = re.compile(r"pos|quat|axis|vert|node|aabb|eq_data|length|mat0|dir|acc0|invweight")
_NOISE = 1e-12
_BLANK = "blank"
_FORMAT_1 = (
    "qpos0 body_pos body_mass geom_size geom_friction jnt_range dof_damping dof_armature "
    "actuator_gear opt.timestep opt.gravity opt.integrator"
)


def facts_of(model: Any, names: Collection[str]) -> dict[str, str]:
    """Return a short text for each value that the physics reads or that the task names."""
    values: dict[str, Any] = {
        name: array
        for name, array in arrays_of(model).items()
        if name in names or not any(x.match(name) for x in (_LOOKS, _LABELS, _SEARCH_AIDS))
    }
    values |= _seen_by_sensors(model, names)
    values |= {name: getattr(model, name) for name in dir(model) if name.startswith("flg_")}
    values |= {f"opt.{x}": getattr(model.opt, x) for x in dir(model.opt) if x[0] != "_"}
    values["stat.meaninertia"] = model.stat.meaninertia  # It scales the solver's tolerance.
    return {f"model.{name}": _text(name, np.asarray(values[name])) for name in sorted(values)}


def _seen_by_sensors(model: Any, names: Collection[str]) -> dict[str, Array]:
    """Return the values of the model's looks that a sensor or the task can notice.

    Cameras can be measured, and a ray passes through what is transparent.
    """
    mujoco, values = mujoco_package(), {}
    is_sensed = int(mujoco.mjtObj.mjOBJ_CAMERA) in np.r_[model.sensor_objtype, model.sensor_reftype]
    if is_sensed or "cam_xpos" in names or "cam_xmat" in names:
        values = {name: x for name, x in arrays_of(model).items() if name.startswith("cam_")}
    if int(mujoco.mjtSensor.mjSENS_RANGEFINDER) in model.sensor_type:
        alpha, has_material = model.geom_rgba[:, 3].copy(), model.geom_matid >= 0
        alpha[has_material] = model.mat_rgba[model.geom_matid[has_material], 3]
        values["geom_rgba's transparency"] = alpha == 0
    return values


def _text(name: str, array: Array) -> str:
    """Describe an array in single precision, so that a machine's rounding does not show."""
    if array.dtype.kind == "f":
        if _GEOMETRY.search(name):
            array = np.where(np.abs(array) < _NOISE, 0, array)
        with np.errstate(over="ignore"):
            array = array.astype("<f4") + np.float32(0)  # The sum turns -0 into 0.
    else:
        array = array.astype("<i8")
    if not array.ndim:
        return str(array[()])
    if not array.any() or (array.dtype.kind == "i" and (array == -1).all()):
        return f"{_BLANK} {len(array)} x {int(array.min(initial=0))}"
    return hashlib.sha256(array.tobytes()).hexdigest()[:12]


def in_use(facts: dict[str, str]) -> dict[str, str]:
    """Drop the facts of unused features, of which each release of MuJoCo adds some."""
    return {name: text for name, text in facts.items() if not text.startswith(_BLANK)}


def format_1_fingerprint(model: Any) -> str:
    """Return the digest by which states and snapshots of format 1 know their model."""
    with np.errstate(over="ignore"):
        parts = [
            np.float16(x) + np.float16(0) for x in operator.attrgetter(*_FORMAT_1.split())(model)
        ]
    return hashlib.sha256(b"".join(part.tobytes() for part in parts)).hexdigest()[:16]
