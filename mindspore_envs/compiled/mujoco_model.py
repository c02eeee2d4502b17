"""Loading a MuJoCo model, and showing it to an author's code as constants."""

import contextlib
import copy
import dataclasses
import itertools
import math
import operator
import os
import warnings
from collections.abc import Iterator
from types import ModuleType
from typing import Any, NoReturn

import numpy as np

from mindspore_envs.core.errors import require

# The release that is tested. An older `mj_setConst` leaves some derived values as they were.
_OLDEST = (4, 2)
# The methods of an `MjModel` or an `MjData` that give a view of one object.
KINDS = (
    *("body", "geom", "site", "joint", "jnt", "actuator", "sensor", "tendon", "ten", "light"),
    *("camera", "cam", "key", "keyframe", "equality", "eq", "pair", "exclude", "hfield", "mesh"),
    *("material", "mat", "texture", "tex", "numeric", "tuple", "skin"),
)


def unknown_version(version: str, finding: str) -> ImportError:
    tested = ".".join(map(str, _OLDEST))
    return ImportError(
        f"Compiled MuJoCo cannot use MuJoCo {version}: {finding}. Run pip install "
        f'"mujoco=={tested}.*", which needs Python 3.11, or use another backend.'
    )


def mujoco_package() -> ModuleType:
    mujoco = require("mujoco", "mujoco")
    version = mujoco.mj_versionString()
    if tuple(map(int, version.split(".")[:2])) < _OLDEST:
        raise unknown_version(version, "it is too old")
    return mujoco


@contextlib.contextmanager
def warning_in_python() -> Iterator[None]:
    """Turn MuJoCo's warnings into Python's, or it would write a file in the working directory."""
    mujoco, texts = mujoco_package(), list[str]()
    former = mujoco.get_mju_user_warning()
    mujoco.set_mju_user_warning(former or texts.append)
    try:
        yield
    finally:
        mujoco.set_mju_user_warning(former)
    for text in texts:
        warnings.warn(f"MuJoCo: {text}", stacklevel=3)


class UnknownName(ValueError):
    """The error for a name or id that the model lacks.

    Its arguments are the kind of object, the name or id that was given, and the choices.
    """

    def __str__(self) -> str:
        return "The model has no {} {!r}. {}".format(*self.args)


class Names(dict[str, int]):
    """The ids of a model's `count` objects of one `kind`, by name. Some may have no name."""

    def __init__(self, ids: dict[str, int], kind: str, count: int) -> None:
        super().__init__(ids)
        self.kind, self.count = kind, count

    def id_of(self, key: Any) -> int:
        """Return the id that a name or an id stands for, or raise `UnknownName`."""
        if isinstance(key, str) and key in self:
            return self[key]
        if not isinstance(key, str) and 0 <= operator.index(key) < self.count:
            return int(key)
        raise UnknownName(self.kind, key, self.choices())

    def choices(self) -> str:
        return f"The names are {sorted(self)}, and an id must be in range({self.count})."


class Finder(Names):
    """A method such as `body`, of the `MjModel` or `MjData` `source`. It gives read-only views."""

    def __init__(self, source: Any, kind: str) -> None:
        self.source, self.views = source, list[Any]()
        with contextlib.suppress(IndexError):
            self.views.extend(map(getattr(source, kind), itertools.count()))
        super().__init__({x.name: x.id for x in self.views if x.name}, kind, len(self.views))

    def __call__(self, key: Any) -> "ReadOnlyModel":
        return ReadOnlyModel(getattr(self.source, self.kind)(key))


class ReadOnlyModel:
    """An `MjModel`, or a part of one such as its `opt`, whose arrays are read-only copies."""

    _source: Any

    def __init__(self, source: Any) -> None:
        vars(self).update(_source=source)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        value = getattr(self._source, name)
        if isinstance(value, np.ndarray):
            value = value.copy()
            value.flags.writeable = False
        elif callable(value):
            return (
                Finder(self._source, name) if name in KINDS else lambda x: ReadOnlyModel(value(x))
            )
        elif type(value).__module__.startswith("mujoco"):
            return ReadOnlyModel(value)
        return value

    def __setattr__(self, name: str, value: Any) -> NoReturn:
        raise dataclasses.FrozenInstanceError(
            f"The model's {name} is fixed. Pass an MjModel that has the value, or name it in "
            "per_instance and change it through physics.model."
        )


def load_model(source: Any, owner: str) -> ReadOnlyModel:
    mujoco = mujoco_package()
    if isinstance(source, ReadOnlyModel):
        return source
    if isinstance(source, mujoco.MjModel):
        model = copy.copy(source)
    elif isinstance(source, (str, os.PathLike)):
        path = os.path.abspath(os.path.expanduser(source))
        if not os.path.isfile(path):
            raise FileNotFoundError(
                f"{owner}'s model is the path {path!r:.200}, and there is no such file. For XML "
                "text, give mujoco.MjModel.from_xml_string(text)."
            )
        is_binary = path.lower().endswith(".mjb")
        load = mujoco.MjModel.from_binary_path if is_binary else mujoco.MjModel.from_xml_path
        try:
            with warning_in_python():
                model = load(path)
        except (ValueError, mujoco.FatalError) as error:
            raise ValueError(f"MuJoCo cannot load {owner}'s model, {path}: {error}") from None
    else:
        raise TypeError(f"{owner}.model must be a path or a mujoco.MjModel, got {source!r:.80}.")
    enabled = mujoco.mjtEnableBit.mjENBL_SLEEP | mujoco.mjtEnableBit.mjENBL_IPC
    if model.opt.enableflags & enabled or model.flex_ipc.any():
        raise ValueError(
            f"{owner}'s model enables sleep or IPC contacts, whose state MuJoCo cannot save. "
            "Disable them in the model."
        )
    if not 0 < model.opt.timestep < math.inf:
        raise ValueError(f"{owner}'s model needs a timestep above 0, got {model.opt.timestep}.")
    return ReadOnlyModel(model)


def source_of(model: ReadOnlyModel) -> Any:
    """Return the `MjModel` itself, which threads share, and so nobody may change."""
    return model._source
