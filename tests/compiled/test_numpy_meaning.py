"""An author's statements mean what they mean in NumPy, compiled or not."""

import copy
from types import SimpleNamespace

import numpy as np
import pytest
from gymnasium import spaces

from mindspore_envs import CompiledEnv, EnvConfig, EnvFailure, EnvState
from tests.scripted.compiled import CompiledCounter, as_in_a_kernel, driven

# `x` and `y` are local variables, through which any array can meet any statement.
STATEMENTS = [
    "x = state.a",
    "x = state.plain",
    "x = state.grid[0]",
    # Not one that crosses the row, which NumPy itself overwrites as it copies it.
    "x = state.grid[:, 0]",
    "x = x[::-1]",
    "x = x + 1",
    "x, y = y, x",
    "x[0], y[3] = y[3] + 5, x[0]",
    "x += y",
    "x[:] = y",
    "x[1:] = y[:-1]",
    "np.subtract(x, y, x)",
    "state.a = x",
    "state.a, state.plain = state.plain, x.copy()",
    "state.grid = state.grid.T",
    "state.grid.ravel()[1] += 3",
]
# A program is the numbers of the statements to run, so one kernel holds them all.
PROGRAMS = np.random.default_rng(0).integers(len(STATEMENTS), size=(1000, 12))
SOURCE = """
def play(state, program):
    x, y = state.a, state.a[:]
    for choice in program:
{}
    for index in range(4):
        state.seen[0, index], state.seen[1, index] = x[index], y[index]
""".format("\n".join(f"        if choice == {n}: {line}" for n, line in enumerate(STATEMENTS)))
exec(SOURCE, scope := {"np": np})
play = scope["play"]
ARRAYS = {
    "a": np.arange(1, 5),
    "plain": np.arange(11, 15),
    "grid": np.arange(100, 116).reshape(4, 4),
    "seen": np.zeros((2, 4), np.int64),
}


class State(type("Arrays", (EnvState,), ARRAYS)):
    program: int

    def advance(self):
        self.plain += int(1.5)
        return 0


class Programmed(CompiledEnv[EnvConfig, State]):
    observation_space = spaces.Box(-np.inf, np.inf, (4,), np.float64)
    action_space = spaces.Discrete(1)

    def reset(self, state, rng):
        state.program = rng.integers(len(PROGRAMS))
        play(state, PROGRAMS[state.program])

    def step(self, state, action, rng):
        state.a, state.grid = state.a[::-1], state.grid.T
        before = state.plain
        state.plain = state.plain + 1
        moved = (state.plain - before) + state.advance()
        return moved[0], False

    def observe(self, state):
        return state.a


def fields_of(batch, row):
    return {name: batch[f"state.{name}"][row].tolist() for name in ARRAYS}


@pytest.mark.slow
@pytest.mark.parametrize("jit", [True, False])
def test_generated_programs_do_what_numpy_does(jit):
    with driven(Programmed(jit=jit), len(PROGRAMS), seed=0, narrow=False) as batch:
        first, start = batch.reset().copy(), batch.get_state()
        (second, reward, _), end = batch.step(np.zeros(len(PROGRAMS), int)), batch.get_state()
        for row, program in enumerate(PROGRAMS[start["state.program"]]):
            state = SimpleNamespace(**copy.deepcopy(ARRAYS))
            play(state, program)
            expected = {name: value.tolist() for name, value in vars(state).items()}
            listing = [STATEMENTS[choice] for choice in program]
            assert fields_of(start, row) == expected, listing
            assert first[row].tolist() == expected["a"], listing

            expected |= {"a": expected["a"][::-1], "plain": (state.plain + 2).tolist()}
            expected["grid"] = state.grid.T.tolist()
            assert fields_of(end, row) == expected
            assert (second[row].tolist(), reward[row]) == (expected["a"], 1)


class Halves(CompiledCounter):
    table = np.arange(4)

    def step(self, state, action, rng):
        row = np.zeros(4, np.int64)
        row /= 2
        return 0.0, False


class Scribbles(Halves):
    def step(self, state, action, rng):
        row = self.table
        row += 1
        return 0.0, False


@pytest.mark.slow
@pytest.mark.parametrize(
    ("source", "message"),
    [(Halves, r"/= 2\n.*floats in place.*//="), (Scribbles, r"\+= 1\n.*\n.*Change a copy")],
)
def test_what_numpy_refuses_is_refused(source, message):
    with pytest.raises(TypeError, match=message):
        driven(source)
    with driven(source(jit=False)) as batch, pytest.raises(EnvFailure, match=r"cast|read-only"):
        batch.reset()
        batch.step([0, 0])


def test_the_remedies_for_those_refusals_work():
    class Mended(Programmed):
        table = np.arange(4)

        def reset(self, state, rng):
            state.a = self.table
            state.a += self.table.copy() + 5
            state.a //= 2
            state.program = int(1.5)
            state.a += np.full(4, 1.5).astype(int)

    with driven(Mended(jit=False), 1) as batch:
        assert batch.reset().tolist() == batch.reset().tolist() == [[3, 4, 5, 6]]


@pytest.mark.slow
def test_a_dict_still_takes_its_type_from_what_fills_it():
    def fill(value):
        items = {}
        items[0] = value
        return items[0]

    assert as_in_a_kernel(fill)(3) == 3
