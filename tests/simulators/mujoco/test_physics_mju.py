"""MuJoCo's `mju_` functions give in machine code what they give in Python, or refuse as there."""

import copy

import mujoco
import numba
import numpy as np
import pytest
from mujoco.introspect.functions import FUNCTIONS
from numba.core.errors import TypingError

from mindspore_envs.compiled.physics import mju, simulation  # noqa: F401  It registers them.

pytestmark = pytest.mark.slow
SIZES = {"n": 5, "nr": 2, "nc": 3, "r1": 4, "c1": 3, "r2": 2, "c2": 5}
QUATERNION = np.array([0.5, -0.5, 0.5, 0.5])


def arguments_of(name):
    rng, arguments = np.random.default_rng(0), []
    for each in mju._parameters_of(FUNCTIONS[name]):
        if each.name not in SIZES:
            shape = [SIZES.get(size, size) for size in each.shape]
            arguments.append(1 if each.kind == "int" else rng.normal(size=shape or None))
    return arguments


@pytest.mark.parametrize("name", [name for name in mju.NAMES if name != "mju_euler2Quat"])
def test_a_function_gives_what_it_gives_in_python(name):
    function, expected = getattr(mujoco, name), arguments_of(name)
    found = copy.deepcopy(expected)
    assert numba.njit(lambda given: function(*given))(tuple(found)) == function(*expected)
    np.testing.assert_equal(found, expected)


def rotate(result, vector):
    mujoco.mju_rotVecQuat(quat=QUATERNION, res=result, vec=vector)


def multiply(result, matrix, vector):
    mujoco.mju_mulMatVec(result, matrix, vector)


COMPILED = {function: numba.njit(function) for function in (rotate, multiply)}


@pytest.mark.parametrize(
    "vector", [(1, 2.0, 3), np.float32([1, 2, 3]), np.array([3.0, 2, 1])[::-1]], ids=type
)
def test_an_input_may_have_any_form(vector):
    results = np.zeros((2, 3))
    rotate(results[0], [1.0, 2.0, 3.0])
    COMPILED[rotate](results[1], vector)
    assert results[0].any() and (results[0] == results[1]).all()


def test_strings_lists_missing_weights_and_transposed_matrices():
    def run(matrix):
        quaternion, square = np.zeros(4), np.zeros((3, 3))
        mujoco.mju_euler2Quat(quaternion, [0.1, 0.2, 0.3], "xYz")
        mujoco.mju_sqrMatTD(square, matrix.T, None)
        return quaternion, square

    matrix = np.arange(6.0).reshape(3, 2)
    np.testing.assert_equal(numba.njit(run)(matrix), run(matrix))
    with pytest.raises(TypingError, match="three letters"):
        numba.njit(lambda: mujoco.mju_euler2Quat(np.zeros(4), np.zeros(3), "xyw"))()


@pytest.mark.parametrize(
    ("function", "arguments"),
    [
        (rotate, (np.zeros(2), np.ones(3))),
        (rotate, (np.zeros(3), np.ones(4))),
        (rotate, (np.zeros(3), (1.0, 2.0))),
        (rotate, (np.zeros(3, np.float32), np.ones(3))),
        (rotate, (np.zeros(6)[::2], np.ones(3))),
        (rotate, (np.frombuffer(bytes(24)), np.ones(3))),
        (multiply, (np.zeros(2), np.ones((3, 2)), np.ones(2))),
        (multiply, (np.zeros(3), np.ones((3, 2)), np.ones(3))),
    ],
)
def test_what_does_not_fit_is_refused_before_anything_is_written(function, arguments):
    with pytest.raises(TypeError):
        function(*arguments)
    with pytest.raises((TypeError, TypingError), match=r"mju_\w+'s \w+ must be .*shapes must be"):
        COMPILED[function](*arguments)
    assert not arguments[0].any()
