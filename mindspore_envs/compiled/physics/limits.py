"""The per-instance values that MuJoCo would ignore, or could not simulate."""

from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

import numpy as np

from mindspore_envs.compiled.mujoco_model import mujoco_package
from mindspore_envs.core.nests import Array

_NEVER_NEGATIVE = ("body_mass", "body_inertia", "geom_size", "opt.density", "opt.viscosity")
# MuJoCo reads each range only where its flag is set.
_RANGES = {
    "jnt_range": "jnt_limited",
    "jnt_actfrcrange": "jnt_actfrclimited",
    "tendon_range": "tendon_limited",
    "tendon_actfrcrange": "tendon_actfrclimited",
    "actuator_ctrlrange": "actuator_ctrllimited",
    "actuator_forcerange": "actuator_forcelimited",
    "actuator_actrange": "actuator_actlimited",
}


class Limit(NamedTuple):
    """Bounds on the numbers at `where` in the model's array `name`."""

    name: str
    where: tuple[Any, ...]
    low: Any
    high: Any
    message: str
    loaded: Array | None = None  # For numbers that must stay as they are.

    def admits(self, values: Array) -> bool:
        """Whether `values`, which has a row for each instance, keeps within the bounds."""
        part = values[(slice(None), *self.where)]
        return bool(((self.low <= part) & (part <= self.high)).all())


def limits_of(model: Any, names: Collection[str]) -> list[Limit]:
    limits = [
        Limit(name, (...,), 0.0, np.finfo(float).max, f"{name} must be finite, and at least 0.")
        for name in _NEVER_NEGATIVE
    ]
    message = "opt.timestep must be finite, and above 0."
    limits.append(Limit("opt.timestep", (...,), np.finfo(float).tiny, np.finfo(float).max, message))
    for name, rows, part, reason in _ignored(model):
        for row in np.flatnonzero(rows) if name in names else ():
            loaded = getattr(model, name)[row, part].copy()
            message = f"A change to {name}[{row}] would have no effect, because {reason}."
            slack = 1e-6 * np.abs(np.nan_to_num(loaded))  # They may have been through float32.
            limits.append(Limit(name, (row, part), loaded - slack, loaded + slack, message, loaded))
    return [limit for limit in limits if limit.name in names]


def _ignored(model: Any) -> Iterator[tuple[str, Array, slice, str]]:
    """Yield the values that MuJoCo would ignore a change to.

    Each comes as an array's name, a flag for each of its rows, the part of such a row, and why.
    """
    mujoco, whole = mujoco_package(), slice(None)
    geoms, joints = mujoco.mjtGeom, mujoco.mjtJoint

    def among(array: Array, *kinds: Any) -> Array:
        return np.isin(array, [int(kind) for kind in kinds])

    is_shaped = among(model.geom_type, geoms.mjGEOM_MESH, geoms.mjGEOM_SDF, geoms.mjGEOM_HFIELD)
    reason = "its asset gives that geom's shape. Use a primitive geom, or a model for each size"
    yield "geom_size", is_shaped, whole, reason
    bodies = np.arange(model.nbody)
    is_free = np.isin(bodies, model.jnt_bodyid[among(model.jnt_type, joints.mjJNT_FREE)])
    for name in ("body_pos", "body_quat"):
        yield name, is_free, whole, "that body is free. Set physics.qpos in reset"
        yield name, bodies == 0, whole, "that body is the world. Move what is in it"
    has_no_axis = among(model.jnt_type, joints.mjJNT_FREE, joints.mjJNT_BALL)
    yield "jnt_axis", has_no_axis, whole, "that joint has no axis. Use a hinge or a slide"
    for name, flag in _RANGES.items():
        reason = f"{flag} is off there. Give it a range in the model, with the limit on"
        yield name, getattr(model, flag) == 0, whole, reason
    is_plain = among(model.actuator_gaintype, mujoco.mjtGain.mjGAIN_FIXED)
    is_plain &= model.actuator_plugin < 0
    has_no_bias = is_plain & among(model.actuator_biastype, mujoco.mjtBias.mjBIAS_NONE)
    has_no_state = among(model.actuator_dyntype, mujoco.mjtDyn.mjDYN_NONE)
    reason = 'that actuator has no bias. Give it biastype="affine" in the model'
    yield "actuator_biasprm", has_no_bias & has_no_state, whole, reason
    reason = "that actuator has no dynamics. Give it a dyntype in the model"
    yield "actuator_dynprm", has_no_bias & has_no_state, whole, reason
    joins_sites = among(model.eq_objtype, mujoco.mjtObj.mjOBJ_SITE)
    reason = "that constraint joins sites. Change site_pos and site_quat"
    yield "eq_data", joins_sites, slice(10), reason
