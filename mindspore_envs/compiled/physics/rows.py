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
    """The `physics` that a `CompiledMujoco`'s methods are handed: one instance's simulation.

    The library builds it. All of it gives what MuJoCo gives for an `MjData`, compiled and with
    `jit=False`. Positions, rays, Jacobians and forces are those of the last `step` or `forward`,
    and a step computes them before it moves the bodies. A task may also call MuJoCo's `mju_`
    functions of vectors, quaternions and matrices.

    An id works in place of any name. `make` refuses an unknown name that is a literal or a
    constant, and any other is checked when it is used.

    Attributes:
        qpos: The positions, float64 of shape `(nq,)`, to read and assign. The other float arrays of
            an `MjData` are there too, such as `qvel`, `ctrl`, `xpos` and `sensordata`, and so are
            `time`, `ncon` and `eq_active`.
        body: `physics.body(name)` is the `MjData`'s view of one body, whose arrays you can read and
            assign. There are also `geom`, `site`, `joint`, `actuator`, `sensor`, `tendon`, `camera`
            and `light`.
        model: The `MjModel`'s arrays and named views, with this instance's own values. Only those
            in the task's `per_instance` can be assigned.

    Example:
        >>> class Demo(envs.Hopper):
        ...     def reset(self, state, physics, rng):
        ...         physics.joint("rootz").qpos = 2.0
        ...         physics.forward()
        ...         print(physics.body("torso").xpos, physics.qpos.shape)
        >>> _ = make(Demo(jit=False)).reset()
        [0. 0. 2.] (6,)
    """

    _link: Any  # A field of the row, by which `simulate` finds its instance.
    _scratch: Any  # Where rays and Jacobians pass to MuJoCo and back.
    _contacts: Any  # The table of the forces between pairs of geoms.

    def step(physics: Any, count: int = 1) -> None:
        """Advance the simulation, as `mj_step` does.

        It also computes `cfrc_ext`, `cfrc_int` and `cacc`.

        Args:
            count: The number of MuJoCo's steps to take.

        Raises:
            ValueError: `count` is not a whole number of at least 1.
            EnvFailure: From the environment's call, if the simulation is unstable. With
                `max_restarts`, only that instance's episode is lost.

        Example:
            >>> class Demo(envs.Hopper):
            ...     def reset(self, state, physics, rng):
            ...         physics.step(5)
            ...         print(round(physics.time / physics.model.opt.timestep))
            >>> _ = make(Demo(jit=False)).reset()
            5
        """
        if count < 1 or count != int(count):
            raise ValueError("physics.step takes a whole number of steps, at least 1.")
        simulate(physics._link, STEP, int(count))

    def forward(physics: Any) -> None:
        """Compute all that follows from the present state, as `mj_forward` does. No time passes.

        Example:
            >>> class Demo(envs.Hopper):
            ...     def reset(self, state, physics, rng):
            ...         physics.joint("rootx").qpos = 3.0
            ...         physics.forward()
            ...         print(physics.body("torso").xpos[0])
            >>> _ = make(Demo(jit=False)).reset()
            3.0
        """
        simulate(physics._link, FORWARD, 1)


def _reset(physics: Any, keyframe: Any = None) -> None:
    """Put the simulation at a keyframe, or at the model's defaults. The episode goes on.

    Args:
        keyframe: The keyframe's name or id. By default, the model's defaults are used.

    Example:
        >>> class Demo(envs.Hopper):
        ...     def reset(self, state, physics, rng):
        ...         physics.qvel[:] = 1.0
        ...         physics.reset()
        ...         print(physics.qvel)
        >>> _ = make(Demo(jit=False)).reset()
        [0. 0. 0. 0. 0. 0.]
    """
    simulate(physics._link, RESET if keyframe < 0 else KEYFRAME, keyframe)


def _check_posed(physics: Any) -> None:
    if not physics.xquat[0, 0]:
        raise ValueError("After a reset, nothing has a position yet. Call physics.forward() first.")


def _ray(
    physics: Any, origin: Any, direction: Any, groups: Any = _ALL_GROUPS, exclude: Any = None
) -> float:
    """Cast a ray, and measure the distance to the nearest geom, as `mj_ray` does.

    Args:
        origin: Where it starts, as three numbers in the world's frame.
        direction: Where it points, as three numbers.
        groups: The groups of geoms that it can hit.
        exclude: The name or id of a body that it passes through.

    Returns:
        The distance as a float, in lengths of `direction`, or -1 for a miss.

    Raises:
        ValueError: Nothing has a position yet, since neither `step` nor `forward` has run after a
            reset; a vector is not finite; `direction` is zero; or a group is not from 0 to 5.

    Example:
        >>> class Demo(envs.Hopper):
        ...     def reset(self, state, physics, rng):
        ...         physics.forward()
        ...         print(physics.ray((1.0, 0.0, 2.0), (0.0, 0.0, -1.0)))
        >>> _ = make(Demo(jit=False)).reset()
        2.0
    """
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
    """Write the Jacobians of a site, as `mj_jacSite` does.

    Args:
        site: The site's name or id.
        jacp: A float64 array of shape `(3, model.nv)` to fill with the Jacobian of the position, or
            `None`.
        jacr: The same for the rotation.

    Raises:
        TypeError: A Jacobian is not a float64 matrix.
        ValueError: Nothing has a position yet, since neither `step` nor `forward` has run after a
            reset; or a Jacobian has another shape.

    Example:
        >>> class Demo(envs.InvertedDoublePendulum):
        ...     def reset(self, state, physics, rng):
        ...         jacp = np.zeros((3, physics.model.nv))
        ...         physics.forward()
        ...         physics.jac_site("tip", jacp)
        ...         print(jacp[0].round(2))  # How each joint moves it along x.
        >>> _ = make(Demo(jit=False)).reset()
        [1.  1.2 0.6]
    """
    _jacobians(physics, JAC_SITE, site, jacp, jacr)


def _jac_body(physics: Any, body: Any, jacp: Any, jacr: Any = None) -> None:
    """Write the Jacobians of a body's frame, as `mj_jacBody` does.

    Args:
        body: The body's name or id.
        jacp: A float64 array of shape `(3, model.nv)` to fill with the Jacobian of the position, or
            `None`.
        jacr: The same for the rotation.

    Raises:
        TypeError: A Jacobian is not a float64 matrix.
        ValueError: Nothing has a position yet, since neither `step` nor `forward` has run after a
            reset; or a Jacobian has another shape.

    Example:
        >>> class Demo(envs.InvertedDoublePendulum):
        ...     def reset(self, state, physics, rng):
        ...         jacp = np.zeros((3, physics.model.nv))
        ...         physics.forward()
        ...         physics.jac_body("pole2", jacp)
        ...         print(jacp[0].round(2))  # How each joint moves it along x.
        >>> _ = make(Demo(jit=False)).reset()
        [1.  0.6 0. ]
    """
    _jacobians(physics, JAC_BODY, body, jacp, jacr)


def _jac_geom(physics: Any, geom: Any, jacp: Any, jacr: Any = None) -> None:
    """Write the Jacobians of a geom's centre, as `mj_jacGeom` does.

    Args:
        geom: The geom's name or id.
        jacp: A float64 array of shape `(3, model.nv)` to fill with the Jacobian of the position, or
            `None`.
        jacr: The same for the rotation.

    Raises:
        TypeError: A Jacobian is not a float64 matrix.
        ValueError: Nothing has a position yet, since neither `step` nor `forward` has run after a
            reset; or a Jacobian has another shape.

    Example:
        >>> class Demo(envs.InvertedDoublePendulum):
        ...     def reset(self, state, physics, rng):
        ...         jacp = np.zeros((3, physics.model.nv))
        ...         physics.forward()
        ...         physics.jac_geom("cpole2", jacp)
        ...         print(jacp[0].round(2))  # How each joint moves it along x.
        >>> _ = make(Demo(jit=False)).reset()
        [1.  0.9 0.3]
    """
    _jacobians(physics, JAC_GEOM, geom, jacp, jacr)


def _covers(bodies: Array, number: int, geom: int) -> bool:
    """Whether `number` names this geom.

    `number` is a geom's id, a body's id counted on from the last geom's, or -1 for every geom.
    """
    return number < 0 or number == geom or (geom >= 0 and number == len(bodies) + bodies[geom])


def _contact_force(physics: Any, first: Any, second: Any = None) -> Array:
    """Sum the force on one geom or body from its contacts with another.

    Args:
        first: The name or id of the geom that the force acts on. A name may also be that of a body,
            if no geom has it.
        second: The same for what the force comes from. By default, all contacts count.

    Returns:
        A float64 array of shape `(3,)`, in the world's frame.

    Raises:
        ValueError: More pairs of geoms touch than it has room for, which is 8 for each geom.

    Example:
        >>> class Demo(envs.Hopper):
        ...     def reset(self, state, physics, rng):
        ...         physics.step(100)  # It drops to the floor.
        ...         print(physics.contact_force("foot_geom", "floor")[2] > 0)
        >>> _ = make(Demo(jit=False)).reset()
        True
    """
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
    """Return the methods of `physics` that take the names of this `MjModel`'s objects."""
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
    """Return the arrays of an `MjData` that an instance must keep for the methods in `names`."""
    needs: dict[str, Any] = {name: (point, *_MOTION) for name, point in JACOBIANS.items()}
    needs |= {"ray": RAY_INPUTS, "contact_force": ()}
    return {array for name in needs if name in names for array in ("xquat", *needs[name])}


def contact_table(model: Any) -> Array:
    """Return an empty table of one instance's contacts."""
    count = np.count_nonzero(model.geom_contype | model.geom_conaffinity) + model.nflex
    most = min(count * (count + 1) // 2, _PAIRS_PER_GEOM * count) + model.npair
    return np.zeros((1 + most, PAIR_WIDTH))


class WithPhysics:
    """Adapts a `CompiledMujoco`, its `task`, to the plain environment that the kernel runs."""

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
