"""The physics of a batch: a column for each of MuJoCo's arrays, and workspaces to step them in."""

import ctypes
import functools
import weakref
from collections.abc import Collection, Iterable
from typing import Any

import numpy as np

from mindspore_envs.compiled.compiler.rows import Group
from mindspore_envs.compiled.env import CompiledEnv
from mindspore_envs.compiled.mujoco_env import CompiledMujoco
from mindspore_envs.compiled.mujoco_model import copy_of, fingerprint, mujoco_package
from mindspore_envs.compiled.physics import calls, places
from mindspore_envs.compiled.physics.drawing import Drawing
from mindspore_envs.compiled.physics.library import address_of, library
from mindspore_envs.compiled.physics.rows import Physics, WithPhysics
from mindspore_envs.core.arguments import check_memory
from mindspore_envs.core.nests import Array

# The values from which people expect the derived ones to follow, if they edit a saved state.
_WATCHED = ("qpos", "qvel", "act", "mocap_pos", "mocap_quat")
# MuJoCo computes these only on request.
_FORCES, _MOMENTA = {"cacc", "cfrc_int", "cfrc_ext"}, {"subtree_linvel", "subtree_angmom"}


class Simulation:
    """An instance has MuJoCo's whole state, and those derived arrays that are among `names`.

    Attributes:
        values: The columns of the model's values that differ by instance.
        stored: Every column that a saved state needs, by its key there.
        fingerprint: Tells its model from another.
    """

    def __init__(
        self, env: CompiledMujoco[Any, Any], names: Collection[str], size: int, threads: int
    ) -> None:
        self._env, self._size, self.fingerprint = env, size, fingerprint(env.model)
        models = [copy_of(env.model) for _ in range(threads)]
        pairs = [(model, mujoco_package().MjData(model)) for model in models]
        self._data = self._columns(places.data_places(*pairs[0], names))
        self.values = self._columns(places.model_places(models[0], env.per_instance))
        self._checksums = np.zeros(size, np.int32)
        self._has_derived = any(name not in places.STATE for name in self._data)
        stored = self._data | {f"model.{name}": column for name, column in self.values.items()}
        stored |= {"checksum": self._checksums} if self._has_derived else {}
        self.stored = {f"physics.{name}": column for name, column in stored.items() if column.size}
        self._keep_models(models[0])
        memory = np.zeros((threads + 1) * calls.WORKSPACE_BYTES, np.uint8)
        self._workspaces: Array = np.ndarray(
            threads, calls.WORKSPACE, memory, -memory.ctypes.data % 64, (calls.WORKSPACE_BYTES,)
        )
        # The workspaces hold the addresses of these.
        self._kept: list[Any] = [pairs]
        for space, pair in zip(self._workspaces, pairs, strict=True):
            self._fill(space, *pair)
        self._links = calls.links_to(self._workspaces, size)
        # With `jit=False`, an author can keep a `physics` for longer than its environment.
        self._unlink = weakref.finalize(self, calls.unlink, self._links)
        self._unlink.atexit = False

    def _columns(self, views: dict[Any, Array]) -> dict[Any, Array]:
        needed = self._size * sum(view.nbytes for view in views.values())
        check_memory(needed, f"The physics of {self._size:,} instances", "Lower num_envs.")
        return {name: np.repeat(view[None], self._size, 0) for name, view in views.items()}

    def _keep_models(self, model: Any) -> None:
        """With values of its own, an instance also has its own copy of what follows from them."""
        blocks = places.model_blocks(model) if self.values else []
        self._first_model = [np.broadcast_to(x.copy(), (self._size, len(x))) for x in blocks]
        self._own_model = list(self._columns(dict(enumerate(blocks))).values())
        # Unlike the values, so that the first call derives the rest as any later one would.
        self._applied = [~x.reshape(self._size, -1).view(np.uint8) for x in self.values.values()]

    def _fill(self, space: Any, model: Any, data: Any) -> None:
        views = places.data_places(model, data, self._data)
        values = places.model_places(model, self.values).values()
        blocks = places.model_blocks(model) if self.values else []

        def of_data(names: Iterable[str]) -> list[tuple[Array, Array]]:
            return [(views[name], self._data[name]) for name in names if name in views]

        lists = {
            # Derived arrays go in too, since a call does not compute all of them anew.
            "inputs": of_data(name for name in views if name != "ncon"),
            "outputs": of_data(views),
            "watched": of_data(_WATCHED if self._has_derived else ()),
            "values": zip(values, self.values.values(), strict=True),
            "applied": zip(values, self._applied, strict=True),
            "own_model": zip(blocks, self._own_model, strict=True),
            "first_model": zip(blocks, self._first_model, strict=True),
        }
        for name, pairs in lists.items():
            rows = [(x.ctypes.data, y.ctypes.data, y.strides[0], x.nbytes) for x, y in pairs]
            self._kept.append(transfers := np.array([x for x in rows if x[-1]], calls.TRANSFER))
            space[name] = transfers.ctypes.data, len(transfers)
        space["model"], space["data"] = model._address, data._address
        space["checksums"] = self._checksums.ctypes.data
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
            calls.FORWARD: [*checks, "mj_forward", *momenta],
            calls.RESET: ["mj_resetData"],
        }

    def group(self) -> Group:
        """What the kernel takes for the environment."""
        env, own = self._env, self.values
        options = {name[4:]: x for name, x in own.items() if name.startswith("opt.")}
        arrays: dict[str, Any] = {name: x for name, x in own.items() if "." not in name}
        model = Group(
            "model", arrays | {"opt": Group("opt", {**options}, env.model.opt)}, env.model
        )
        physics = Group("physics", {**self._data, "model": model, "_link": self._links}, Physics)
        task = Group(type(env).__name__, {}, env)
        methods = type("WithPhysics", (WithPhysics,), {"config": env.config})
        members: dict[str, Any] = {"task": task, "physics": physics, "link": self._links}
        return Group("env", members, methods, has_other_writers=True)

    @functools.cached_property
    def _drawing(self) -> Drawing:
        return Drawing(self._env)

    def render(self, state: Any, row: int) -> Array:
        posed = {name: column[row] for name, column in self._data.items() if name in places.STATE}
        self._drawing.pose(posed, {name: column[row] for name, column in self.values.items()})
        render: Any = type(self._env).render
        if render is CompiledEnv.render:
            return self._drawing.image()
        return render(self._env, state, self._drawing.data)

    def recover(self) -> None:
        """A fork may have caught another thread in the middle of a call."""
        for space, (model, data) in zip(self._workspaces, self._kept[0], strict=True):
            if space["is_taken"]:
                mujoco_package().mj_resetData(model, data)
                space["is_taken"] = space["trap"]["level"] = 0

    def close(self) -> None:
        self._unlink()
        if "_drawing" in vars(self):
            self._drawing.close()
