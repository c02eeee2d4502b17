"""What a kernel sees of MuJoCo. These are methods of rows, and also run uncompiled."""

import math
from collections.abc import Collection
from typing import Any

import numpy as np
from numba import types
from numba.extending import overload

from mindspore_envs.compiled.mujoco_model import Finder, Names
from mindspore_envs.compiled.physics.calls import (
    FORWARD,
    GROUPS,
    JAC_BODY,
    JAC_GEOM,
    JAC_SITE,
    KEYFRAME,
    PAIR_WIDTH,
    RAY,
    REFRESH,
    RESET,
    SEAL,
    SETTLE,
    STEP,
    simulate,
)
from mindspore_envs.compiled.physics.named import NamedCall
from mindspore_envs.core.nests import Array

RAY_INPUTS = ("geom_xpos", "geom_xmat")
# Each method, and the array that holds its point.
JACOBIANS = {"jac_site": "site_xpos", "jac_body": "xpos", "jac_geom": "geom_xpos"}
_MOTION = ("cdof", "subtree_com")
JACOBIAN_INPUTS = (*_MOTION, *JACOBIANS.values())
_ALL_GROUPS = (0, 1, 2, 3, 4, 5)
# In the densest packing of equal spheres, there are 6 pairs for each.
_PAIRS_PER_GEOM = 8
_JACOBIAN_RULE = "A Jacobian must be None, or a writable float64 array of shape (3, model.nv)."


class Physics:
    """The `physics` that an author's methods are handed. `named_calls` has more methods."""

    _link: Any  # A field of the row, by which `simulate` finds its instance.
    _scratch: Any  # Where rays and Jacobians pass to MuJoCo and back.
    _contacts: Any  # The table of the forces between pairs of geoms.

    def step(physics: Any, count: int = 1) -> None:
        if count < 1 or count != int(count):
            raise ValueError("physics.step takes a whole number of steps, at least 1.")
        simulate(physics._link, STEP, int(count))

    def forward(physics: Any) -> None:
        simulate(physics._link, FORWARD, 1)


def _reset(physics: Any, keyframe: Any = None) -> None:
    simulate(physics._link, RESET if keyframe < 0 else KEYFRAME, keyframe)


def _check_posed(physics: Any) -> None:
    if not physics.xquat[0, 0]:
        raise ValueError("After a reset, nothing has a position yet. Call physics.forward() first.")


def _ray(
    physics: Any, origin: Any, direction: Any, groups: Any = _ALL_GROUPS, exclude: Any = None
) -> float:
    _check_posed(physics)
    if len(origin) != 3 or len(direction) != 3:
        raise ValueError("A ray's origin and direction must each be three numbers.")
    link, scratch = physics._link, physics._scratch
    scratch[0, 0], scratch[0, 1], scratch[0, 2] = origin[0], origin[1], origin[2]
    scratch[1, 0], scratch[1, 1], scratch[1, 2] = direction[0], direction[1], direction[2]
    for axis in range(3):
        if not abs(scratch[0, axis]) + abs(scratch[1, axis]) < math.inf:
            raise ValueError("A ray's origin and direction must be finite.")
    if scratch[1, 0] ** 2 + scratch[1, 1] ** 2 + scratch[1, 2] ** 2 < 1e-30:
        raise ValueError("A ray's direction must have a length.")
    link[GROUPS] = 0
    for group in groups:
        if not 0 <= group < len(_ALL_GROUPS) or group != int(group):
            raise ValueError("A ray's groups must be whole numbers from 0 to 5.")
        link[GROUPS] |= 1 << 8 * int(group)
    simulate(link, RAY, exclude)
    return scratch[0, 0]


def _fill(jacobian: Any, values: Array, width: int) -> None:
    if jacobian is not None:
        if getattr(jacobian, "dtype", None) != np.float64 or jacobian.ndim != 2:
            raise TypeError(_JACOBIAN_RULE)
        _copy_jacobian(jacobian, values, width)


def _copy_jacobian(jacobian: Any, values: Array, width: int) -> None:
    if jacobian.shape[0] != 3 or jacobian.shape[1] != width:
        raise ValueError(_JACOBIAN_RULE)
    for at in range(3 * width):
        jacobian[at // width, at % width] = values[at]


@overload(_fill, strict=False)
def _compiled_fill(jacobian: Any, values: Any, width: Any) -> Any:
    if isinstance(jacobian, types.NoneType):
        return lambda jacobian, values, width: None
    is_matrix = isinstance(jacobian, types.Array) and jacobian.ndim == 2
    if not (is_matrix and jacobian.mutable and jacobian.dtype == types.float64):
        raise TypeError(f"{_JACOBIAN_RULE} It is {jacobian}.")
    return _copy_jacobian


def _jacobians(physics: Any, task: int, number: int, jacp: Any, jacr: Any) -> None:
    _check_posed(physics)
    simulate(physics._link, task, number)
    _fill(jacp, physics._scratch[0], physics.model.nv)
    _fill(jacr, physics._scratch[1], physics.model.nv)


def _jac_site(physics: Any, site: Any, jacp: Any, jacr: Any = None) -> None:
    _jacobians(physics, JAC_SITE, site, jacp, jacr)


def _jac_body(physics: Any, body: Any, jacp: Any, jacr: Any = None) -> None:
    _jacobians(physics, JAC_BODY, body, jacp, jacr)


def _jac_geom(physics: Any, geom: Any, jacp: Any, jacr: Any = None) -> None:
    _jacobians(physics, JAC_GEOM, geom, jacp, jacr)


def _covers(bodies: Array, number: int, geom: int) -> bool:
    """`number` is a geom's id, a body's id counted on from the last geom's, or -1 for all."""
    return number < 0 or number == geom or (geom >= 0 and number == len(bodies) + bodies[geom])


def _contact_force(physics: Any, first: Any, second: Any = None) -> Array:
    pairs, bodies, force = physics._contacts, physics.model.geom_bodyid, np.zeros(3)
    if pairs[0, 0] >= len(pairs):
        raise ValueError(
            "Too many pairs of geoms touch for contact_force. Use a contact sensor, or let fewer "
            "geoms collide."
        )
    for at in range(1, int(pairs[0, 0]) + 1):
        one, other = int(pairs[at, 0]), int(pairs[at, 1])
        sign = int(_covers(bodies, first, other) and _covers(bodies, second, one))
        sign -= int(_covers(bodies, first, one) and _covers(bodies, second, other))
        for axis in range(3):
            force[axis] += sign * pairs[at, 2 + axis]
    return force


def named_calls(model: Any) -> dict[str, Any]:
    """The methods of `physics` that take the names of this `MjModel`'s objects."""
    body, geom, site, key = (Finder(model, kind) for kind in ("body", "geom", "site", "keyframe"))
    ids = {name: geom.count + number for name, number in body.items()} | geom
    either = Names(ids, "geom or body", geom.count)
    return {
        "reset": NamedCall(_reset, {"keyframe": key}),
        "ray": NamedCall(_ray, {"exclude": body}),
        "jac_site": NamedCall(_jac_site, {"site": site}),
        "jac_body": NamedCall(_jac_body, {"body": body}),
        "jac_geom": NamedCall(_jac_geom, {"geom": geom}),
        "contact_force": NamedCall(_contact_force, {"first": either, "second": either}),
    }


def arrays_read_by(names: Collection[str]) -> set[str]:
    """The arrays of an `MjData` that an instance must keep for the methods among `names`."""
    needs: dict[str, Any] = {name: (point, *_MOTION) for name, point in JACOBIANS.items()}
    needs |= {"ray": RAY_INPUTS, "contact_force": ()}
    return {array for name in needs if name in names for array in ("xquat", *needs[name])}


def contact_table(model: Any) -> Array:
    """An empty table of one instance's contacts."""
    count = np.count_nonzero(model.geom_contype | model.geom_conaffinity) + model.nflex
    most = min(count * (count + 1) // 2, _PAIRS_PER_GEOM * count) + model.npair
    return np.zeros((1 + most, PAIR_WIDTH))


class WithPhysics:
    """A `CompiledMujoco`, which is its `task`, as the plain environment that the kernel runs."""

    def reset(env: Any, state: Any, rng: Any) -> None:
        simulate(env.link, RESET, 1)
        env.task.reset(state, env.physics, rng)
        simulate(env.link, SETTLE, 1)
        simulate(env.link, SEAL, 1)

    def step(env: Any, state: Any, action: Any, rng: Any) -> Any:
        result = env.task.step(state, env.physics, action, rng)
        simulate(env.link, SEAL, 1)
        return result

    def observe(env: Any, state: Any) -> Any:
        simulate(env.link, REFRESH, 1)
        return env.task.observe(state, env.physics)
