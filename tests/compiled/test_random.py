"""`rng` takes what NumPy's Generator takes, and refuses what it refuses."""

import numpy as np
import pytest
from gymnasium import spaces

from mindspore_envs import CompiledEnv, EnvConfig, EnvFailure, EnvState
from tests.scripted.compiled import driven

LOW, HIGH = np.array([0.0, 10.0, 20.0]), np.array([[30], [40]])
SCALARS = [
    "rng.random()",
    "rng.uniform(-1, 3)",
    "rng.integers(1000)",
    "rng.integers(-50, 70)",
    "rng.normal(1.0, 2.0)",
    "rng.choice(LOW)",
    "rng.choice(3, p=(0.2, 0.3, 0.5))",
    "rng.permutation(6)",
]
ARRAYS = [
    "rng.random((2, 3))",
    "rng.uniform(LOW, HIGH)",
    "rng.integers(LOW.astype(np.int64), 21, (2, 3), int, endpoint=True)",
    "rng.integers(2**63) / 2**63",
    "rng.normal(LOW, (1, 2, 3))",
    "rng.exponential(2)",
    "shuffled(rng, [1, 2, 3])",
    "rng.exponential(LOW, size=3)",
    "rng.choice(HIGH, (2, 3))",
    "np.sort(rng.choice(6, 6, replace=False))",
    "rng.choice(3, 2, False, (0.1, 0.0, 0.9))",
]
REFUSED = [
    "rng.integers(5, 2)",
    "rng.integers(0)",
    "rng.integers(300, dtype=np.uint8)",
    "rng.uniform(1, 0)",
    "rng.uniform(0, np.inf)",
    "rng.uniform(LOW, HIGH, (2, 2))",
    "rng.random((2, -1))",
    "rng.normal(0.0, -1.0)",
    "rng.exponential(-1)",
    "rng.choice(0)",
    "rng.choice(2, 3, replace=False)",
    "rng.choice(3, 3, False, (0.1, 0.0, 0.9))",
    "rng.choice(3, p=(0.5, 0.5, 0.5))",
]
CALLS = SCALARS + ARRAYS + REFUSED


class State(EnvState):
    values: np.ndarray = np.zeros(6)
    shape: np.ndarray = np.zeros(4, np.int64)


def keep(state, drawn):
    array = np.asarray(drawn)
    for at, value in enumerate(array.flat):
        state.values[at] = value
    for at, length in enumerate((*array.shape, -1)):
        state.shape[at] = length


def shuffled(rng, items):
    rng.shuffle(items)
    return items


SCOPE = {"shuffled": shuffled, "np": np, "LOW": LOW, "HIGH": HIGH, "keep": keep}
LINES = [f"    if at == {at}: keep(state, {call})" for at, call in enumerate(CALLS)]
exec("\n".join(["def draw(state, at, rng):", *LINES]), SCOPE)
draw = SCOPE["draw"]


class Draws(CompiledEnv[EnvConfig, State]):
    observation_space = spaces.Box(-np.inf, np.inf, (6,), np.float64)
    action_space = spaces.Discrete(len(CALLS))

    def reset(self, state, rng):
        pass

    def step(self, state, action, rng):
        draw(state, action, rng)
        return 0.0, False

    def observe(self, state):
        return state.values


def drawn(call, size, jit):
    """A row for each instance, in the shape that the call gave."""
    with driven(Draws(jit=jit), size, seed=0, narrow=False) as batch:
        batch.reset()
        values = batch.step([CALLS.index(call)] * size)[0].copy()
        shape = batch.get_state()["state.shape"][0].tolist()
    shape = shape[: shape.index(-1)]
    return values[:, : int(np.prod(shape))].reshape(size, *shape)


pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("random")]


@pytest.mark.parametrize("call", SCALARS + ARRAYS)
def test_draws_have_numpys_shapes_and_distributions(call):
    ours, code = drawn(call, 4000, jit=True), compile(call, "call", "eval")
    scope = SCOPE | {"rng": np.random.default_rng(0)}
    numpys = np.array([eval(code, scope) for _ in ours], float)
    assert ours.shape == numpys.shape
    np.testing.assert_allclose(ours[:5], drawn(call, 5, jit=False), rtol=0, atol=1e-13)
    ours, numpys = ours.reshape(4000, -1), numpys.reshape(4000, -1)
    spread = numpys.std(0)
    assert (abs(ours.mean(0) - numpys.mean(0)) <= 0.1 * spread).all()
    # One draw for all the elements would show in their covariances.
    assert (abs(np.cov(ours.T) - np.cov(numpys.T)) <= 0.25 * np.outer(spread, spread)).all()


@pytest.mark.parametrize("call", REFUSED)
def test_what_numpy_refuses_raises_the_same_error(call):
    with pytest.raises((ValueError, OverflowError)) as numpys:
        eval(call, SCOPE | {"rng": np.random.default_rng(0)})
    for jit in (True, False):
        with pytest.raises(EnvFailure, match=f"in step: {numpys.typename}"):
            drawn(call, 1, jit)


def test_a_seed_gives_the_draws_that_it_gave_in_earlier_versions():
    assert [drawn(call, 2, jit=False)[1].tolist() for call in SCALARS] == [
        0.7497482413580301,
        1.9989929654321204,
        749.0,
        39.0,
        -1.3150987427117835,
        20.0,
        2.0,
        [3.0, 0.0, 2.0, 5.0, 1.0, 4.0],
    ]
