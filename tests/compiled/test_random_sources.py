"""Random numbers that the seed would not control are refused, and nothing else is."""

# ruff: noqa: NPY002

import random
import secrets
import types
from random import choice

import numba
import numpy as np
import pytest
from gymnasium.utils import seeding
from numpy.random import permutation

from tests.scripted.compiled import CompiledCounter, driven

GENERATOR = np.random.default_rng(0)
helpers = types.ModuleType("helpers")
vars(helpers).update(random=random, noise=lambda: np.random.rand())
jitted_noise = numba.njit(lambda: np.random.rand())


def drawing_with(draw, jit=False):
    class Draws(CompiledCounter):
        def __init__(self):
            super().__init__(jit=jit)
            self.random, self.sample = np.random.default_rng(), np.random.rand() * 0

        def noise(self):
            return self.random.random()

        def shuffle(self):
            return np.random.permutation(3)

        def reset(self, state, rng):
            state.draw = draw(self, rng)

        def render(self, state):
            return np.random.randint(255, size=(2, 2, 3))

    return Draws()


def aliased(env, rng):
    space = env.action_space
    return space.sample()


def imported(env, rng):
    from random import gauss

    return gauss(0, 1)


@pytest.mark.parametrize(
    ("draw", "name"),
    [
        (lambda env, rng: np.random.permutation(3)[0], "np.random.permutation"),
        (lambda env, rng: sum(np.random.ranf() for _ in range(2)), "np.random.ranf"),
        (lambda env, rng: np.random.default_rng().random(), "np.random.default_rng"),
        (lambda env, rng: permutation(3)[0], "permutation"),
        (lambda env, rng: random.random(), "random.random"),
        (lambda env, rng: secrets.randbelow(3), "secrets.randbelow"),
        (lambda env, rng: helpers.random.random(), "helpers.random.random"),
        (lambda env, rng: helpers.noise(), "np.random.rand"),
        (lambda env, rng: choice([1, 2]), "choice"),
        (lambda env, rng: GENERATOR.random(), "GENERATOR.random"),
        (lambda env, rng: env.noise(), "self.random.random"),
        (lambda env, rng: env.action_space.sample(), "env.action_space.sample"),
        (lambda env, rng: jitted_noise(), "np.random.rand"),
        (aliased, "space.sample"),
        (imported, "gauss"),
    ],
)
def test_the_interpreter_refuses_another_source(draw, name):
    with pytest.raises(TypeError, match=rf"Draws draws from {name},.*Draw from the rng"):
        driven(drawing_with(draw))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("draw", "name"),
    [(lambda env, rng: jitted_noise(), "np.random"), (lambda env, rng: random.random(), "random")],
)
def test_a_kernel_refuses_another_source(draw, name):
    with pytest.raises(TypeError, match=rf"Draws draws from {name},.*Draw from the rng"):
        driven(drawing_with(draw, jit=True))


def namesakes(env, rng):
    rng.shuffle(np.arange(3))
    return rng.random() + env.sample + env.action_space.n


@pytest.mark.parametrize(
    ("draw", "jit"),
    [
        (namesakes, False),
        (lambda env, rng: np.random.default_rng(rng.integers(999)).random(), False),
        (lambda env, rng: seeding.np_random(rng.integers(999))[0].random(), False),
        pytest.param(
            lambda env, rng: np.random.rand() if env.config.pay < 0 else rng.random() + env.sample,
            True,
            marks=pytest.mark.slow,
        ),
    ],
)
def test_what_the_seed_controls_is_accepted(draw, jit):
    def first(seed):
        with driven(drawing_with(draw, jit), seed=seed) as batch:
            return batch.reset().tolist()

    assert first(1) == first(1) != first(5)


def test_noise_in_observe_comes_from_the_state():
    class Noisy(CompiledCounter):
        def observe(self, state):
            return state.time, state.total, np.random.rand()

    with pytest.raises(TypeError, match="keep a draw in the state"):
        driven(Noisy(jit=False))
    with driven(CompiledCounter(jit=False), seed=0) as batch:
        assert len(set(batch.reset()[:, 2])) == 2
