"""A kernel computes what `jit=False` computes, or both raise."""

import math
import random

import numpy as np
import pytest
from gymnasium import spaces

from mindspore_envs import CompiledEnv, EnvConfig, EnvFailure, EnvState
from tests.scripted.compiled import driven

LEAST = -(2**63)
# Each field's dtype, and the values that it is tried with.
FIELDS = {
    "n": (np.int64, [0, 1, -1, 2, 7, -7, 63, 64, 2**40, LEAST, -1 - LEAST]),
    "m": (np.int64, [0, 1, -1, 2, -2, 3, 70]),
    "small": (np.uint8, [0, 1, 3, 255]),
    "word": (np.uint64, [0, 1, 5, 2**63, 2**64 - 1]),
    "flag": (np.bool_, [False, True]),
    "x": (np.float64, [0.0, 1.0, -1.0, 0.5, -2.5, 3.0, 1e30, math.inf, math.nan]),
    "i8": (np.int8, [0, 1, -1, 5, 127, -128]),
    "i32": (np.int32, [0, 1, -1, 3, -(2**31), 2**31 - 1]),
    "u8": (np.uint8, [0, 1, 3, 200, 255]),
    "flags": (np.bool_, [False, True]),
    "f32": (np.float32, [0.0, 1.0, -1.5, 0.1, 3e38]),
}
ARRAYS = ("i8", "i32", "u8", "flags", "f32")
State = type(
    "State",
    (EnvState,),
    {
        "__annotations__": {name: FIELDS[name][0] for name in FIELDS if name not in ARRAYS},
        **{name: np.zeros(2, FIELDS[name][0]) for name in ARRAYS},
        "result": np.zeros(2),
    },
)
WHOLE = ["s.n", "s.m", "s.small", "s.flag", "2", "-3"]
WHOLE += [f"s.{name}[{at}]" for name in ARRAYS[:4] for at in (0, 1)]
# Each with the fields that it is given, and its value or its error.
KNOWN = [
    ("2 ** -s.m", {"m": 2}, "negative power"),
    ("2.0 ** -s.m", {"m": 2}, 0.25),
    ("s.x**2", {"x": -2.5}, 6.25),
    ("2 ** s.m", {"m": 70}, "64 bits"),
    ("1 << s.m", {"m": 70}, "from 0 to 63"),
    ("s.u8[0] - s.u8[1]", {"u8": [1, 3]}, 254),
    ("int(s.u8[0]) - s.u8[1]", {"u8": [1, 3]}, -2),
    ("s.small - 3", {"small": 1}, -2),
    ("7 // s.m", {"m": 0}, "ZeroDivisionError"),
    ("7 / s.m", {"m": 0}, math.inf),
    ("divmod(s.n, s.m)[1]", {"n": LEAST, "m": -1}, 0),
    ("~s.flag", {"flag": True}, 0),
    ("(s.f32[0] > 0) + s.flags[0]", {"f32": [1, 1], "flags": [True, True]}, 2),
    ("s.i32[0] % s.i32[1]", {"i32": [-(2**31), -1]}, 0),
    ("np.fmod(s.i32[0], s.i32[1])", {"i32": [-(2**31), -1]}, 0),
    ("(s.i32 % s.i32[::-1])[0]", {"i32": [-(2**31), -1]}, 0),
    ("divided(s.i32, s.m)[0]", {"i32": [-7, 1], "m": 2}, -4),
    ("(s.u8 - 3)[0]", {"u8": [1, 3]}, 254),
    ("(s.u8 + s.m)[0]", {"m": -1}, "astype"),
    ("(s.u8.astype(np.int64) + s.m)[0]", {"m": -1}, -1),
    ("(s.f32 == 0.1)[0]", {"f32": [0.1, 0]}, 1),
    ("(s.x * s.f32.astype(np.float64) ** 2 + 1)[0]", {"x": 2, "f32": [3, 0]}, 19),
    ("s.word >> np.uint64(s.small)", {"word": 2**63, "small": 62}, 2),
    ("s.word > s.n", {"word": 2**63, "n": -1 - LEAST}, 1),
    ("s.word - 1", {"word": 0}, -1),
    ("len((s.n,) + (s.x, s.m))", {}, 3),
    ("int(s.x) % 7", {"x": math.nan}, "ValueError"),
    ("math.floor(s.x) % 7", {"x": math.inf}, "OverflowError"),
    ("round(s.x) % 7", {"x": 2.5}, 2),
    ("math.sqrt(s.x)", {"x": -1}, "domain"),
    ("math.log(s.x)", {"x": 0}, "domain"),
    ("1 / float(s.x)", {"x": 0}, "ZeroDivisionError"),
    ("~(not s.flag)", {"flag": True}, -1),
    ("(np.abs(s.x) > 0) + (np.abs(s.n) > 0)", {"x": 1, "n": 1}, 2),
    ("np.sign(s.u8[0])", {"u8": [255, 0]}, 1),
    ("np.sqrt(s.u8[0])", {"u8": [2, 0]}, np.sqrt(np.float32(2))),
    ("(s.f32 * 0.1 + s.x)[0]", {"f32": [3, 0], "x": 0}, np.float32(3) * np.float32(0.1)),
    ("stored(s.i32, s.x)", {"x": math.nan}, "ValueError"),
    ("max(s.x, 1.0)", {"x": 3}, 3),
    ("min(1.0, s.x)", {"x": 3}, 1),
]
# `int` gives a Python integer with jit=False, which may be too large for a kernel.
UNBOUNDED = ("int(s.x)", "floor(s.x)", "round(s.x)")


def divided(array, divisor):
    array //= divisor
    return array


def stored(array, value):
    array[0] = value
    return array[0]


def expression(pick, depth, is_whole=False):
    """With `is_whole`, an integer or a flag, which the operators on bits need."""
    if not depth:
        return pick(WHOLE if is_whole else [*WHOLE, "s.x", "s.x", "s.f32[0]", "s.word", "0.5"])
    forms = ["{} + {}", "{} - {}", "{} * {}", "{} // {}", "{} % {}", "{} ** {}", "-{}", "abs({})"]
    on_bits = ["{} << {}", "{} >> {}", "{} & {}", "{} | {}", "{} ^ {}", "~{}"]
    form = pick(forms + on_bits + ["{} < {}", "{} == {}"] + ([] if is_whole else ["{} / {}"] * 2))
    parts = [expression(pick, pick([depth - 1, 0]), is_whole or form in on_bits) for _ in "ab"]
    text = form.format(*(f"({part})" for part in parts))
    return text if "s." in text else expression(pick, depth, is_whole)


def environment_of(expressions):
    """The action chooses an expression, so one kernel holds them all."""
    scope = {"np": np, "math": math, "divided": divided, "stored": stored}
    lines = [f"    if at == {at}: return float({text})" for at, text in enumerate(expressions)]
    # numba's time grows faster than the length of a function.
    starts = range(0, len(lines), 10)
    for start in starts:
        exec("\n".join([f"def part{start}(s, at):", *lines[start:][:10], "    return 0.0"]), scope)
    exec("def value(s, at): return " + " + ".join(f"part{at}(s, at)" for at in starts), scope)
    value = scope["value"]

    class Calculator(CompiledEnv[EnvConfig, State]):
        observation_space = spaces.Box(-np.inf, np.inf, (), np.float64)
        action_space = spaces.Discrete(len(expressions))

        def reset(self, state, rng):
            pass

        def step(self, state, action, rng):
            state.result[0] = value(state, action)
            return 0.0, False

        def observe(self, state):
            return state.result[0]

    return Calculator


def outcome(batch, at, fields):
    """The value, or the first line of the error."""
    batch.reset()
    for name, value in fields.items():
        batch.engine._fields[name][0] = value
    try:
        return batch.step([at])[0].item()
    except EnvFailure as failure:
        return str(failure).splitlines()[0]


PICK = random.Random(0).choice
EXPRESSIONS = [text for text, _, _ in KNOWN] + [expression(PICK, 2) for _ in range(50)]


@pytest.fixture(scope="module")
def both():
    source = environment_of(EXPRESSIONS)
    with (
        driven(source(), 1, narrow=False) as fast,
        driven(source(jit=False), 1, narrow=False) as slow,
    ):
        yield fast, slow


@pytest.mark.slow
@pytest.mark.xdist_group("arithmetic")
def test_awkward_operations_have_their_values_both_ways(both):
    for at, (text, fields, expected) in enumerate(KNOWN):
        for batch in both:
            got = outcome(batch, at, fields)
            assert expected in str(got) if isinstance(expected, str) else got == expected, text


@pytest.mark.slow
@pytest.mark.xdist_group("arithmetic")
def test_generated_expressions_agree_or_raise_both_ways(both):
    pick, differences, values = random.Random(1).choice, {}, 0
    for at, text in enumerate(EXPRESSIONS):
        for _ in range(25):
            fields = {
                name: [pick(tried), pick(tried)] if name in ARRAYS else pick(tried)
                for name, (_, tried) in FIELDS.items()
            }
            if fields["x"] == 1e30 and any(part in text for part in UNBOUNDED):
                continue
            fast, slow = (outcome(batch, at, fields) for batch in both)
            if isinstance(fast, str) or isinstance(slow, str):
                agree = str(fast).split(":")[:2] == str(slow).split(":")[:2]
            else:
                # A power of floats may differ in its last bit.
                tolerance = (1e-6 if "f32" in text else 1e-15) if "**" in text else 0
                agree = fast == pytest.approx(slow, rel=tolerance, abs=0, nan_ok=True)
                values += 1
            if not agree:
                differences[text] = fast, slow, {x: fields[x] for x in fields if f"s.{x}" in text}
    assert not differences, "\n".join(map(str, differences.items()))
    assert values > 15 * len(EXPRESSIONS)


@pytest.mark.slow
def test_operands_that_numpy_refuses_are_refused_both_ways():
    source = environment_of(["s.word >> 1"])
    with pytest.raises(TypeError, match=r"not defined for uint64 and int64.*np.uint64"):
        driven(source)
    with driven(source(jit=False), 1) as batch:
        assert "not defined for uint64 and int64" in outcome(batch, 0, {})


@pytest.mark.slow
def test_a_flag_cannot_be_compared_by_identity():
    with pytest.raises(TypeError, match="Use ==, not is"):
        driven(environment_of(["s.flag is True"]))
