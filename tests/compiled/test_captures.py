"""What an environment's code takes from outside itself, and when a kernel is used again."""

import json
import types
from random import choice

import numpy as np
import pytest
from numba.extending import overload

from mindspore_envs import EnvFailure
from mindspore_envs.compiled.captures import Captures
from mindspore_envs.compiled.compiler import building
from tests.scripted.compiled import CompiledCounter, driven

GAIN = 1.0
TABLE = np.arange(4.0)
settings = types.ModuleType("settings")
vars(settings).update(BONUS=0.0)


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
        return scaled(prize) * self.config.pay + TABLE[0] + settings.BONUS + self.extra(), False


def paid(batch):
    batch.reset()
    return batch.step([1, 2]).reward.tolist()


def adding(amount):
    return lambda: amount


CHANGES = {
    "config": lambda patch: Pays(pay=2.0),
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
    "module attribute": lambda patch: patch.setattr(settings, "BONUS", -0.0),
}


@pytest.fixture
def kernel_of(monkeypatch):
    """Which kernel `make` gives a source, without the seconds that compiling takes."""
    monkeypatch.setattr(building, "_build", lambda env, batch, tag, is_cached: object())
    monkeypatch.setattr(building, "_BUILT", {})

    def kernel_of(source, size=2, **options):
        with driven(source, size, **options) as batch:
            return batch.engine._run.function

    return kernel_of


@pytest.mark.parametrize("change", CHANGES)
def test_a_kernel_is_used_again_only_if_all_that_it_holds_is_the_same(
    change, kernel_of, monkeypatch
):
    first = kernel_of(source := Pays())
    assert kernel_of(source) is kernel_of(Pays(), 7, seed=3, autoreset=False) is first
    assert kernel_of(CHANGES[change](monkeypatch) or Pays()) is not first


def test_closures_overloads_and_columns_tell_kernels_apart(kernel_of):
    def overloaded(amount):
        stub = adding(0.0)
        overload(stub)(lambda: adding(amount))
        return stub

    extras = [adding(0.0), adding(1.0), overloaded(1.0), overloaded(2.0)]
    kernels = [kernel_of(Pays(extra=extra)) for extra in extras]
    kernels += [kernel_of(Pays, info={key: float}) for key in ("total", "draw")]
    assert len(set(kernels)) == 6
    assert kernel_of(Pays(extra=adding(1.0))) is kernels[1]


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
