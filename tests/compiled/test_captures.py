"""What an environment's code takes from outside itself, and when a kernel is used again."""

import collections
import ctypes
import enum
import json
import sys
import types
from pathlib import Path
from random import choice

import numba
import numpy as np
import pytest
from numba.core.typing import templates
from numba.experimental import jitclass
from numba.extending import intrinsic, overload, register_jitable

from mindspore_envs import EnvFailure
from mindspore_envs.compiled.captures import Captures
from mindspore_envs.compiled.compiler import building
from mindspore_envs.core.disk_cache import announced
from mindspore_envs.envs import InvertedPendulum
from tests.scripted.compiled import CompiledCounter, driven

GAIN, TOLL, NAME = 1.0, 0.0, "pair"
TABLE = np.arange(4.0)
settings = types.ModuleType("settings")
vars(settings).update(BONUS=0.0, fee=lambda: 0.0, toll=numba.njit(lambda: TOLL))


def scaled(value, by=1.0):
    return GAIN * value * by


class Pays(CompiledCounter):
    shared = np.ones(2)

    def __init__(self, prizes=(0, 1, 2, 3), extra=lambda: 0.0, tip=0, **changes):
        super().__init__(**changes)
        self.prizes, self.pair, self.extra = np.asarray(prizes), (np.zeros(2), tip), extra
        self.unread = object()

    def step(self, state, action, rng):
        prize = self.prizes[action] * self.shared[0] + self.pair[0][0] + self.pair[1]
        prize = prize - settings.fee() - settings.toll()
        return scaled(prize) * self.config.pay + TABLE[0] + settings.BONUS + self.extra(), False


def paid(batch):
    batch.reset()
    return batch.step([1, 2]).reward.tolist()


def adding(amount):
    return lambda: amount


CHANGES = {
    "time limit": lambda patch: Pays(max_steps=4),
    "array": lambda patch: Pays([0, 1, 2, 4]),
    "dtype": lambda patch: Pays(np.arange(4, dtype=np.uint64)),
    "function": lambda patch: Pays(extra=lambda: 1.0),
    "tuple": lambda patch: Pays(tip=0.0),
    "class attribute": lambda patch: patch.setattr(Pays, "shared", np.zeros(2)),
    "method": lambda patch: patch.setattr(Pays, "observe", lambda self, state: (0, 0, 0)),
    "global": lambda patch: patch.setitem(globals(), "GAIN", 2.0),
    "global array": lambda patch: patch.setitem(globals(), "TABLE", np.ones(4)),
    "default": lambda patch: patch.setattr(scaled, "__defaults__", (2.0,)),
    "function in a module": lambda patch: patch.setattr(settings, "fee", lambda: 1.0),
    "njit function": lambda patch: patch.setattr(settings, "toll", numba.njit(lambda: 1.0)),
    "global of an njit function": lambda patch: patch.setitem(globals(), "TOLL", 1.0),
    "base class": lambda patch: patch.setattr(CompiledCounter, "reset", lambda *_: None),
    "module attribute": lambda patch: patch.setattr(settings, "BONUS", -0.0),
}


class Wanted(Exception):
    pass


@pytest.fixture
def key_of(monkeypatch):
    """The key of a source's kernel, and whether it is sought on disk. Nothing is compiled."""

    def load(tag):
        raise Wanted(tag, True)

    def build(env, batch, tag):
        raise Wanted(tag, False)

    def key_of(source, size=2, **options):
        with pytest.raises(Wanted) as wanted:
            driven(source, size, **options)
        return wanted.value.args

    monkeypatch.setattr(building, "_BUILT", {})
    monkeypatch.setattr(building, "_build", build)
    monkeypatch.setattr(
        building, "disk_cache", types.SimpleNamespace(load=load, announced=announced)
    )
    return key_of


@pytest.mark.parametrize("change", CHANGES)
def test_a_kernel_is_used_again_only_if_all_that_it_holds_is_the_same(change, key_of, monkeypatch):
    first = key_of(Pays())
    assert key_of(Pays(pay=2.0), 7, seed=3, autoreset=False) == first
    second = key_of(CHANGES[change](monkeypatch) or Pays())
    assert second != first
    assert first[1] and second[1]


def test_closures_overloads_and_columns_tell_kernels_apart(key_of):
    def overloaded(amount):
        stub = adding(0.0)
        overload(stub)(lambda: adding(amount))
        return stub

    extras = [adding(0.0), adding(1.0), overloaded(1.0), overloaded(2.0)]
    keys = [key_of(Pays(extra=extra)) for extra in extras]
    keys += [key_of(Pays, info={key: float}) for key in ("total", "draw")]
    assert len(set(keys)) == 6
    assert key_of(Pays(extra=adding(1.0))) == keys[1]


def one():
    return 1.0


def raising(line):
    code = compile("\n" * line + "def check():\n raise ValueError", "check.py", "exec")
    exec(code, scope := {"__name__": __name__})
    return scope["check"]


def failure(name):
    return type(name, (ValueError,), {})


# Each gives a value, or another one that must not share its kernel.
VARIANTS = {
    "njit's options": lambda other: numba.njit(fastmath=other)(one),
    "njit's signature": lambda other: numba.njit("f4()" if other else "f8()")(one),
    "njit's locals": lambda other: numba.njit(locals={"x": numba.f4 if other else numba.f8})(one),
    "ufunc": lambda other: np.sin if other else np.cos,
    "NumPy's function": lambda other: np.concatenate if other else np.stack,
    "builtin": lambda other: min if other else max,
    "NumPy's type": lambda other: np.int8 if other else np.int16,
    "numba's type": lambda other: numba.int8 if other else numba.int16,
    "enum": lambda other: enum.IntEnum("Move", {"UP": 1, "DOWN": 2 + other}),
    "member of an enum": lambda other: enum.Enum("Move", "UP DOWN")(1 + other),
    "named tuple": lambda other: collections.namedtuple("Pair", "b a" if other else "a b")(1, 2),
    "exception": lambda other: failure("Fell" if other else "Slipped"),
    "line of a raise": raising,
}


@pytest.mark.parametrize("variant", VARIANTS.values(), ids=VARIANTS)
def test_these_are_known_by_their_content(variant, key_of):
    first, again, other = (key_of(Pays(extra=adding(variant(x)))) for x in (False, False, True))
    assert first == again != other
    assert first[1] and other[1]


def calling_python():
    with numba.objmode(value="f8"):
        value = one()
    return value


UNKNOWN = {
    "overload": lambda: register_jitable(adding(1.0)),
    "intrinsic": lambda: intrinsic(lambda context: None),
    "vectorize": lambda: numba.vectorize(scaled),
    "jitclass": lambda: jitclass([])(type("Box", (), {"__init__": lambda self: None})),
    "C function": lambda: ctypes.CFUNCTYPE(ctypes.c_double)(one),
    "objmode": lambda: numba.njit(calling_python),
    "module that computes": lambda: type("Lazy", (types.ModuleType,), {})("lazy"),
}


@pytest.mark.parametrize("value", UNKNOWN.values(), ids=UNKNOWN)
def test_a_kernel_with_code_that_cannot_be_read_is_not_sought_on_disk(value, key_of):
    assert not key_of(Pays(extra=adding(value())))[1]


def test_nor_is_any_once_numba_has_been_taught_more_of_numpy(key_of, monkeypatch):
    assert key_of(Pays(extra=adding(object())))[1]  # What cannot be compiled is in no kernel.
    registry = types.SimpleNamespace(globals=[], attributes=[])
    monkeypatch.setattr(building, "templates", types.SimpleNamespace(builtin_registry=registry))
    form = templates.make_overload_template(np.einsum, one, {}, False, "never")
    registry.globals.append((np.einsum, numba.types.Function(form)))
    assert not key_of(Pays())[1]


def test_a_config_that_is_reached_by_another_path_is_compiled_in(key_of):
    def source(pay):
        env = Pays(pay=pay)
        env.extra = env.config
        return env

    assert key_of(source(1.0)) != key_of(source(2.0))


def test_a_name_for_getattr_may_be_a_global(key_of):
    class Indirect(Pays):
        def step(self, state, action, rng):
            return getattr(self, NAME), False

    assert key_of(Indirect(tip=1)) != key_of(Indirect(tip=2))


def test_a_method_that_only_super_reaches_is_part_of_the_key(key_of, monkeypatch):
    class Heir(Pays):
        def step(self, state, action, rng):
            return super().step(state, action, rng)

    first = key_of(Heir())
    monkeypatch.setitem(globals(), "GAIN", 2.0)
    assert key_of(Heir()) != first


@pytest.mark.slow
def test_a_kernel_belongs_to_one_model_and_one_mujoco(key_of, monkeypatch):
    import mujoco
    from gymnasium.envs.mujoco.mujoco_env import expand_model_path

    def key(old="", new=""):
        text = Path(expand_model_path("inverted_pendulum.xml")).read_text().replace(old, new)
        return key_of(InvertedPendulum(model=mujoco.MjModel.from_xml_string(text)))

    first = key()
    assert first[1] and key() == first
    keys = {first, key('name="pole"', 'name="rod"'), key('gear="100"', 'gear="99"')}
    monkeypatch.setattr(mujoco, "mj_versionString", lambda: "99.0.0")
    assert len(keys | {key()}) == 4


def test_a_users_module_may_have_a_standard_name(key_of, monkeypatch):
    module = types.ModuleType("wave")
    monkeypatch.setitem(sys.modules, "wave", module)
    keys = set()
    for height in (1, 2):
        exec(f"__file__ = '/home/me/wave.py'\ndef height(): return {height}", vars(module))
        keys.add(key_of(Pays(extra=module.height)))
    assert len(keys) == 2


def test_the_search_stays_out_of_the_standard_library():
    functions = Captures(Pays(extra=lambda: len(json.dumps(choice)))).functions
    assert {function.__module__ for function in functions} == {__name__, CompiledCounter.__module__}


@pytest.mark.parametrize("part", ["prizes", "shared", "pair"])
def test_an_array_attribute_cannot_be_edited_after_make(part):
    with driven(source := Pays(jit=False)) as batch:
        array = source.pair[0] if part == "pair" else getattr(source, part)
        with pytest.raises(ValueError, match="read-only"):
            array[0] = 9
        assert paid(batch) == [1, 2]
    assert Pays.shared.flags.writeable


@pytest.mark.slow
def test_an_edit_by_another_name_stops_the_batch_until_it_is_undone():
    prizes = np.arange(300_000)  # So large that numba would point into it, and not copy it.
    with driven(Pays(prizes)) as batch:
        assert paid(batch) == [1, 2]
        for name, array in [("TABLE", TABLE), ("self.shared", Pays.shared)]:
            array += 1
            with pytest.raises(EnvFailure, match=f"{name} was edited after make.*undo the edit"):
                batch.step([1, 2])
            array -= 1
            assert paid(batch) == [1, 2]

        prizes[1] = 50
        with pytest.raises(EnvFailure, match=r"self\.prizes was edited after make"):
            for _ in range(300):
                batch.step([1, 2])
        with pytest.raises(EnvFailure, match="Build a new environment"):
            batch.reset()
        with driven(Pays(prizes, jit=False)) as anew:
            assert paid(anew) == [50, 2]
        with driven(Pays(np.arange(300_000))) as again:
            assert again.engine._run.function is batch.engine._run.function
            assert paid(again) == [1, 2]
