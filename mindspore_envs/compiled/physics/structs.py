"""Where MuJoCo keeps each value, as its own package shows. No layout is assumed."""

import ctypes
import difflib
import functools
import operator
from collections.abc import Collection
from typing import Any

import numpy as np

from mindspore_envs.compiled.mujoco_model import mujoco_package
from mindspore_envs.compiled.physics.library import library
from mindspore_envs.core.nests import Array

# All that a step depends on, beside the model.
STATE = (
    *("time", "qpos", "qvel", "act", "history", "plastic", "plugin_state", "qacc_warmstart"),
    *("ctrl", "qfrc_applied", "xfrc_applied", "eq_active", "mocap_pos", "mocap_quat", "userdata"),
)
# These arrays move and change their length at every step.
_IN_ARENA = ("efc_", "iefc_", "efm_", "iacc", "ifrc_")
_MAY_DIFFER = (
    *("qpos", "body_", "geom_", "jnt_", "dof_", "site_", "pair_", "eq_", "tendon_", "actuator_"),
)


def arrays_of(owner: Any) -> dict[str, Array]:
    values = {name: getattr(owner, name) for name in dir(owner) if not name.startswith("_")}
    return {name: value for name, value in values.items() if isinstance(value, np.ndarray)}


def _memory(start: int, stop: int) -> Array:
    return np.ctypeslib.as_array((ctypes.c_uint8 * (stop - start)).from_address(start))


def _scalar(owner: Any, name: str, dtype: type, struct: Array) -> Array:
    """Return a view of one number in a struct, which is found by writing a mark to it.

    The package itself gives no view of a number.
    """
    mark: Array = np.array(0x5EEDFACE, dtype)
    former = getattr(owner, name)
    setattr(owner, name, mark.item())
    marked = struct.tobytes()
    setattr(owner, name, former)
    if marked.count(mark.tobytes()) != 1:
        raise library().unknown(f"its {name} is not where it is expected")
    return np.ndarray((), dtype, struct, marked.index(mark.tobytes()))


def _header_of(model: Any) -> Array:
    """Return the bytes of a model's sizes, options and statistics, before its pointers."""
    return _memory(model._address, model.stat.center.ctypes.data + model.stat.center.nbytes)


def struct_of(model: Any) -> tuple[Array, slice, Array]:
    """Return the bytes of an `mjModel`, the slice that is pointers, and its arrays' buffer."""
    from mujoco.introspect.structs import STRUCTS

    names = [field.name for field in STRUCTS["mjModel"].fields]
    names, start = names[names.index("buffer") :], len(_header_of(model))
    struct = _memory(model._address, model._address + start + 8 * len(names))
    slots = dict(zip(names, struct[start:].view(np.int64).tolist(), strict=True))
    if any(x.size and slots.get(name) != x.ctypes.data for name, x in arrays_of(model).items()):
        raise library().unknown("its model has another layout")
    pointers = slice(start, start + 8 * names.index("signature"))
    return struct, pointers, _memory(slots["buffer"], slots["buffer"] + model.nbuffer)


def derivation() -> tuple[Collection[str], Collection[str]]:
    """Return the names of the arrays that `mj_setConst` reads, and of those that it writes."""
    kind = mujoco_package().MjModel
    try:
        return kind._setconst_inputs, kind._setconst_outputs
    except AttributeError:
        raise library().unknown("it does not say what mj_setConst reads") from None


@functools.cache
def _option_offset(name: str) -> int:
    """Return an option's offset in a model. It probes a new one, which no thread is stepping."""
    model = mujoco_package().MjModel.from_xml_string("<mujoco/>")
    return _scalar(model.opt, name, np.float64, _header_of(model)).ctypes.data - model._address


def data_views(model: Any, data: Any, names: Collection[str]) -> dict[str, Array]:
    """Return views of the state, and of the other values that have one of these names."""
    mujoco, struct = mujoco_package(), _memory(data._address, data.energy.ctypes.data)
    views = {
        name: array
        for name, array in arrays_of(data).items()
        # MuJoCo trusts its arrays of indices, so nobody may write to those.
        if name in STATE or (array.dtype == np.float64 and not name.startswith(_IN_ARENA))
    }
    views["time"] = _scalar(data, "time", np.float64, struct)
    views["ncon"] = _scalar(data, "ncon", np.int32, struct)
    whole = mujoco.mj_stateSize(model, mujoco.mjtState.mjSTATE_INTEGRATION)
    if not set(STATE) <= set(views) or sum(views[name].size for name in STATE) != whole:
        raise library().unknown("its state has other parts")
    state = {name: views[name] for name in STATE if views[name].size}
    return state | {name: views[name] for name in sorted(views) if name in names}


@functools.cache
def _contact_layout() -> tuple[int, int, int, int]:
    """Return the offset of an `mjData`'s contacts, their size, and the offsets within one.

    Those last two are of a contact's geoms and of its frame.
    """
    from mujoco.introspect.structs import STRUCTS

    mujoco, geom = mujoco_package(), '<geom type="box" size="1 1 1"/>'
    model = mujoco.MjModel.from_xml_string(
        f'<mujoco><worldbody><geom type="plane" size="1 1 1"/><body><freejoint/>{geom}</body>'
        "</worldbody></mujoco>"
    )
    data = mujoco.MjData(model)
    mujoco.mj_forward(model, data)
    names = [field.name for field in STRUCTS["mjData"].fields]
    slot = data.energy.ctypes.data + data.energy.nbytes
    slot += 8 * (names.index("contact") - names.index("buffer"))
    first, contacts = int(_memory(slot, slot + 8).view(np.int64)[0]), data.contact
    if first != contacts.dist.ctypes.data or len(contacts) < 2:
        raise library().unknown("its contacts are not where they are expected")
    offsets = contacts.geom.ctypes.data - first, contacts.frame.ctypes.data - first
    return slot - data._address, contacts.dist.strides[0], *offsets


def contact_addresses(model: Any, data: Any) -> tuple[int, ...]:
    """Return the addresses and offsets that `calls.CONTACT_ADDRESSES` names."""
    slot, *layout = _contact_layout()
    return data_views(model, data, ["ncon"])["ncon"].ctypes.data, data._address + slot, *layout


def model_views(model: Any, names: Collection[str]) -> dict[str, Array]:
    """Return views of the values that are to differ by instance."""
    floats = {name: x for name, x in arrays_of(model).items() if x.dtype.kind == "f"}
    known = [name for name in floats if name.startswith(_MAY_DIFFER)]
    known += [f"opt.{name}" for name in ("gravity", "wind", "timestep", "density", "viscosity")]
    views = {}
    for name in names:
        if name not in known:
            close = difflib.get_close_matches(str(name), known, 1)
            raise ValueError(
                f"per_instance names {name!r}. It takes the model's arrays of floats that begin "
                f"with one of {_MAY_DIFFER}, and {known[-5:]}."
                + "".join(f" Did you mean {each!r}?" for each in close)
            )
        view = operator.attrgetter(name)(model)
        if isinstance(view, float):
            offset = _option_offset(name.removeprefix("opt."))
            view = np.ndarray((), np.float64, _header_of(model), offset)
        views[name] = view
    return views


def model_blocks(model: Any) -> list[Array]:
    """Return the runs of bytes that `mj_setConst` may write. They hold no pointer."""
    arrays = {name: x for name, x in arrays_of(model).items() if x.size}
    written = [x for name, x in arrays.items() if name in derivation()[1] and name[:4] != "bvh_"]
    # Of the bounding volumes, only the bodies' can change, and the meshes have far more.
    starts, counts = model.body_bvhadr[model.body_bvhnum > 0], model.body_bvhnum
    if len(starts):
        own = slice(starts.min(), (starts + counts[counts > 0]).max())
        written += [x[own] for name, x in arrays.items() if name.startswith("bvh_")]
    return [_header_of(model), *(x.reshape(-1).view(np.uint8) for x in written)]
