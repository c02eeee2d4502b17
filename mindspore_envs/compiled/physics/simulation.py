"""The physics of a batch: a column for each of MuJoCo's arrays, and workspaces to step them in."""

import ctypes
import functools
import weakref
from collections.abc import Collection, Iterable
from typing import Any

import numpy as np

from mindspore_envs.compiled.captures import Captures
from mindspore_envs.compiled.compiler.rows import Group
from mindspore_envs.compiled.env import CompiledEnv, is_jitted, state_class_of
from mindspore_envs.compiled.mujoco_env import CompiledMujoco
from mindspore_envs.compiled.mujoco_model import mujoco_package, source_of
from mindspore_envs.compiled.physics import (
    calls,
    identity,
    mju,
    named,
    named_types,
    structs,
)
from mindspore_envs.compiled.physics import rows as row_methods
from mindspore_envs.compiled.physics.drawing import Drawing
from mindspore_envs.compiled.physics.library import address_of, library
from mindspore_envs.compiled.physics.limits import limits_of
from mindspore_envs.compiled.physics.messages import Messages
from mindspore_envs.compiled.physics.models import WorkingModel, settable_parts, working_models
from mindspore_envs.compiled.state import defaults_of
from mindspore_envs.core.arguments import check_memory
from mindspore_envs.core.nests import Array

# The values from which people expect the derived ones to follow, if they edit a saved state.
_WATCHED = ("qpos", "qvel", "act", "mocap_pos", "mocap_quat")
# MuJoCo computes these only on request.
_FORCES, _MOMENTA = {"cacc", "cfrc_int", "cfrc_ext"}, {"subtree_linvel", "subtree_angmom"}
# The values of a geom that only its contacts read.
_OF_CONTACTS = {"geom_friction", "geom_solref", "geom_solimp", "geom_solmix"}
# numba must know these before it compiles or loads a kernel.
mju.register()
# The results that a task is likeliest to read, which only `forward` and `step` compute.
_POSED = {"xpos", "xquat", "xmat", "xipos", "subtree_com", "sensordata"}
_POSED |= {f"{kind}_{part}" for kind in ("geom", "site", "cam") for part in ("xpos", "xmat")}

named_types.register()


def check_reset(env: CompiledMujoco[Any, Any], names: Collection[str]) -> None:
    """Refuse a `reset` that uses positions or sensors and never computes them.

    They are all zero at that point, in MuJoCo too. `names` are those that the whole task uses.
    """
    if not _posed_among(names):
        return
    in_reset = Captures(env, ["reset"]).names
    own = {*defaults_of(state_class_of(env)), *vars(env.config), *dir(env)}
    if (used := _posed_among(in_reset) - own) and not in_reset & {"forward", "step"}:
        raise ValueError(
            f"{type(env).__name__}.reset uses {min(used)}, and MuJoCo's positions and sensors are "
            "all zero after a reset. Call physics.forward() once qpos is set, and read them then."
        )


def _posed_among(names: Collection[str]) -> set[str]:
    reads_sensors = "sensor" in names and "data" in names
    return _POSED.intersection(names) | ({"a sensor's data"} if reads_sensors else set())


class Simulation:
    """The MuJoCo simulations of a batch.

    An instance has MuJoCo's whole state, and those derived arrays that are among `names`.

    Attributes:
        messages: What MuJoCo has said.
        values: The columns of the model's values that differ by instance.
        stored: Every column that a saved state needs, by its key there.
    """

    def __init__(
        self, env: CompiledMujoco[Any, Any], names: Collection[str], size: int, threads: int
    ) -> None:
        self._env, self._size, self._names = env, size, names
        model = self._model = source_of(env.model)
        self.messages = Messages()
        self._datas = [mujoco_package().MjData(model) for _ in range(threads)]
        self._finders = named.finders_of(self._datas[0], names)
        implied = named.arrays_behind(self._finders, names) | row_methods.arrays_read_by(names)
        self._data = self._columns(structs.data_views(model, self._datas[0], {*names, *implied}))
        touches = {"contacts": row_methods.contact_table(model)} if "contact_force" in names else {}
        self._contacts = self._columns(touches)
        self._loaded = structs.model_views(model, env.per_instance)
        self.values = self._columns(self._loaded)
        self._limits = limits_of(model, self.values)
        # What the task reads of the model's arrays that follow from those values.
        outputs = [x for x in structs.derivation()[1] if x in names and x not in self.values]
        self._derived = self._columns({x: getattr(model, x) for x in outputs if self.values})
        self._checksums = np.zeros(size, np.int32)
        self._has_derived = any(name not in structs.STATE for name in self._data)
        stored = self._data | self._contacts
        stored |= {f"model.{name}": column for name, column in self.values.items()}
        stored |= {"checksum": self._checksums} if self._has_derived else {}
        self.stored = {f"physics.{name}": column for name, column in stored.items() if column.size}
        # Code may have such a name as `site` by chance, and its earlier states lack these.
        optional = {*implied, *self._contacts} - set(structs.STATE)
        self._optional = {f"physics.{name}" for name in optional} & set(self.stored)
        memory = np.zeros((threads + 1) * calls.WORKSPACE_BYTES, np.uint8)
        self._workspaces: Array = np.ndarray(
            threads, calls.WORKSPACE, memory, -memory.ctypes.data % 64, (calls.WORKSPACE_BYTES,)
        )
        # The workspaces hold the addresses of these.
        self._kept: list[Any] = []
        for space, data in zip(self._workspaces, self._datas, strict=True):
            self._fill(space, data)
        if self.values:
            self._give_own_models()
        has_jacobians = any(name in names for name in row_methods.JACOBIANS)
        self._scratch = np.zeros((size, 2, 3 * max(model.nv * has_jacobians, 1)))
        self._links = calls.links_to(self._workspaces, self._scratch)
        # With `jit=False`, an author can keep a `physics` for longer than its environment.
        self._unlink = weakref.finalize(self, calls.unlink, self._links)
        self._unlink.atexit = False

    def _columns(self, views: dict[Any, Array]) -> dict[Any, Array]:
        needed = self._size * sum(view.nbytes for view in views.values())
        check_memory(needed, f"The physics of {self._size:,} instances", "Lower num_envs.")
        return {name: np.repeat(view[None], self._size, 0) for name, view in views.items()}

    def _point(self, space: Any, name: str, array: Array) -> None:
        self._kept.append(array)
        space[name] = array.ctypes.data, len(array)

    def _list(self, space: Any, name: str, pairs: Iterable[tuple[Array, Array]]) -> None:
        """Give a workspace a list of copies to make between its arrays and their columns."""
        rows = [(x.ctypes.data, y.ctypes.data, y.strides[0], x.nbytes) for x, y in pairs]
        self._point(space, name, np.array([x for x in rows if x[-1]], calls.TRANSFER))

    def _give_own_models(self) -> None:
        """Give each instance a copy of all that MuJoCo derives from its own model values."""
        model, loaded, values = self._model, self._loaded, self.values
        blocks, applied = structs.model_blocks(model), self._columns(loaded)
        # An instance's blocks lie together, since each step reads them all.
        rows = self._columns({"blocks": np.concatenate(blocks)})["blocks"]
        own_blocks = np.split(rows, np.cumsum([len(block) for block in blocks[:-1]]), axis=1)
        sources = [x for x in values if x in structs.derivation()[0] or x.startswith("opt.")]

        def for_all(array: Array) -> Array:
            return np.broadcast_to(array, (self._size, *array.shape))

        settable, usual = [], []
        for name, index, value in settable_parts(model, values):
            view = getattr(model, name)[index]
            column = values.get(name, for_all(getattr(model, name)))
            settable.append((view, column[(slice(None), *index)]))
            usual.append((view, for_all(value)))
        lists = {
            "values": [(loaded[name], values[name]) for name in values],
            "applied": [(loaded[name], applied[name]) for name in values],
            "own_model": list(zip(blocks, own_blocks, strict=True)),
            "first_model": [(block, for_all(block)) for block in blocks],
            "sources": [(loaded[name], values[name]) for name in sources],
            "loaded_sources": [(loaded[name], for_all(loaded[name])) for name in sources],
            "settable": settable,
            "usual": usual,
            "derived": [(getattr(model, name), x) for name, x in self._derived.items()],
        }
        models = working_models(model, len(self._workspaces))
        self._kept += [lists, models]
        for space, own in zip(self._workspaces, models, strict=True):
            space["model"] = own.address
            space["shapes_differ"] = any(x.startswith("geom_") for x in set(values) - _OF_CONTACTS)
            for name, pairs in lists.items():
                self._list(space, name, [(own.bytes_of(view), column) for view, column in pairs])
            self._point(space, "bounds", self._bounds(own))

    def _bounds(self, model: WorkingModel) -> Array:
        rows = []
        for limit in self._limits:
            self._kept.append(text := np.frombuffer(limit.message.encode() + b"\0", np.uint8))
            view = self._loaded[limit.name][limit.where]
            start = model.bytes_of(view).ctypes.data
            for at, bounds in enumerate(np.broadcast(view, limit.low, limit.high)):
                rows.append((start + 8 * at, *bounds[1:], text.ctypes.data, len(text)))
        return np.array(rows, calls.BOUND)

    def assign(self, name: str, value: Array, rows: Iterable[int]) -> None:
        """Give instances one value. If MuJoCo refuses it, it does so for the first."""
        self._check_values(name, value[None])
        for row in rows:
            self.values[name][row] = value
            if self._derived:
                try:
                    calls.simulate(self._links[row], calls.DERIVE, 1)
                except calls.MujocoError as error:
                    self.messages.faults.pop(row, None)
                    raise ValueError(f"MuJoCo refuses this {name}: {error}") from None

    def _check_values(self, name: str, values: Array) -> None:
        """Refuse what a step would. `values` has a row for each of some instances."""
        for limit in self._limits:
            if limit.name == name and not limit.admits(values):
                raise ValueError(limit.message)

    def completed(self, arrays: dict[str, Array]) -> dict[str, Array]:
        """Blank the derived arrays that a state lacks and its checksum, so they are computed."""
        missing = self._optional - set(arrays)
        blanked = [*missing, "physics.checksum"] if missing else []
        return arrays | {key: np.zeros_like(self.stored[key]) for key in blanked}

    def check_stored(self, arrays: dict[str, Array]) -> None:
        for name in self.values:
            if (key := f"physics.model.{name}") in arrays:
                self._check_values(name, arrays[key])

    def from_format_1(self, arrays: dict[str, Array]) -> dict[str, Array]:
        """Convert a state of format 1, undoing changes that had no effect and are now refused."""
        arrays = {key: array.copy() for key, array in arrays.items()}
        for limit in self._limits:
            if limit.loaded is not None:
                arrays[f"physics.model.{limit.name}"][(slice(None), *limit.where)] = limit.loaded
        return arrays

    @functools.cached_property
    def facts(self) -> dict[str, str]:
        """The facts that tell its model from another."""
        return identity.facts_of(self._model, self._names)

    @functools.cached_property
    def facts_in_use(self) -> dict[str, str]:
        return identity.in_use(self.facts)

    @functools.cached_property
    def format_1_fingerprint(self) -> str:
        return identity.format_1_fingerprint(self._model)

    def _fill(self, space: Any, data: Any) -> None:
        views = structs.data_views(self._model, data, self._data)
        lists = {
            # Derived arrays go in too, since a call does not compute all of them anew.
            "inputs": [name for name in views if name != "ncon"],
            "outputs": list(views),
            "watched": [name for name in _WATCHED if self._has_derived and name in views],
            "ray_inputs": [name for name in row_methods.RAY_INPUTS if name in views],
            "jac_inputs": [name for name in row_methods.JACOBIAN_INPUTS if name in views],
        }
        for name, listed in lists.items():
            self._list(space, name, [(views[each], self._data[each]) for each in listed])
        # A step only reads its model, so threads share it unless instances have values in it.
        space["model"], space["data"] = self._model._address, data._address
        space["trap"]["listener"] = address_of(self.messages.listener)
        space["checksums"] = self._checksums.ctypes.data
        for column in self._contacts.values():
            space["pairs"], space["pair_rows"] = column.ctypes.data, column.shape[1]
            found = structs.contact_addresses(self._model, data)
            for name, address in zip(calls.CONTACT_ADDRESSES, found, strict=True):
                space[name] = address
        space["get_thread"] = address_of(ctypes.pythonapi.PyThread_get_thread_ident)
        for name in calls.SYMBOLS:
            space[name] = library().address(name)
        for task, program in self._programs().items():
            space["programs"][task, : len(program)] = list(map(library().address, program))

    def _programs(self) -> dict[int, list[str]]:
        # MuJoCo itself would find a bad position only in the step after the one that made it.
        checks = ["mj_checkPos", "mj_checkVel"]
        forces = ["mj_rnePostConstraint"] if _FORCES & set(self._data) else []
        momenta = ["mj_subtreeVel"] if _MOMENTA & set(self._data) else []
        return {
            calls.STEP: ["mj_step", *checks, *forces, *momenta],
            calls.FORWARD: [*checks, "mj_forward", "mj_checkAcc", *momenta],
            calls.SETTLE: [*checks, "mj_forward", *momenta],
            calls.RESET: ["mj_resetData"],
            calls.KEYFRAME: ["mj_resetDataKeyframe"],
            calls.RAY: ["mj_ray"],
            calls.JAC_SITE: ["mj_jacSite"],
            calls.JAC_BODY: ["mj_jacBody"],
            calls.JAC_GEOM: ["mj_jacGeom"],
        }

    def group(self) -> Group:
        """Return the `Group` that the kernel takes as the environment."""
        env, own = self._env, self.values
        options = {name[4:]: x for name, x in own.items() if name.startswith("opt.")}
        arrays: dict[str, Any] = {name: x for name, x in own.items() if "." not in name}
        for name, column in self._derived.items():
            arrays[name] = column.view()
            arrays[name].flags.writeable = False
        arrays["opt"] = Group("opt", {**options}, env.model.opt)
        constants: Any = env.model
        attributes = self._finders | row_methods.named_calls(self._model)
        if not is_jitted(env):
            constants = named.InterpretedModel(env.model)
            attributes = {name: named.interpreted(value) for name, value in attributes.items()}
        model = Group("model", arrays, constants, read_only=frozenset(self._derived))
        hidden = {"_link": self._links, "_scratch": self._scratch}
        hidden |= {f"_{name}": column for name, column in self._contacts.items()}
        owner = type("Physics", (row_methods.Physics,), attributes)
        physics = Group("physics", {**self._data, **hidden, "model": model}, owner)
        task = Group(type(env).__name__, {}, env)
        methods = type("WithPhysics", (row_methods.WithPhysics,), {"config": env.config})
        members: dict[str, Any] = {"task": task, "physics": physics, "link": self._links}
        return Group("env", members, methods, has_other_writers=True)

    @functools.cached_property
    def _drawing(self) -> Drawing:
        return Drawing(self._env)

    def render(self, state: Any, row: int) -> Array:
        posed = {name: column[row] for name, column in self._data.items() if name in structs.STATE}
        self._drawing.pose(posed, {name: column[row] for name, column in self.values.items()})
        render: Any = type(self._env).render
        if render is CompiledEnv.render:
            return self._drawing.image()
        return render(self._env, state, self._drawing.data)

    def recover(self) -> None:
        """Free every workspace, since a fork may have caught another thread in a call."""
        for space, data in zip(self._workspaces, self._datas, strict=True):
            if space["is_taken"]:
                mujoco_package().mj_resetData(self._model, data)
                space["is_taken"] = space["model_row"] = space["trap"]["level"] = 0

    def close(self) -> None:
        self._unlink()
        if "_drawing" in vars(self):
            self._drawing.close()
