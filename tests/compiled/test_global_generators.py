"""Draws from the global generators are refused, and draws that the seed controls are not."""

# ruff: noqa: NPY002

import contextlib
import random
import types
from concurrent.futures import ThreadPoolExecutor
from random import choice

import numba
import numpy as np
import pytest
from gymnasium.utils import seeding

from mindspore_envs import check_env
from tests.scripted.compiled import CompiledCounter, driven

helpers = types.ModuleType("helpers")
vars(helpers).update(noise=lambda: np.random.rand())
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


def play(env, steps=20):
    with driven(env) as batch:
        batch.reset()
        for _ in range(steps):
            batch.step(np.zeros(2, np.int32))


@contextlib.contextmanager
def another_thread():
    with ThreadPoolExecutor(1) as pool:
        pool.submit(int).result()
        yield pool


@pytest.mark.parametrize("company", [contextlib.nullcontext, another_thread])
@pytest.mark.parametrize(
    ("draw", "name"),
    [
        (lambda env, rng: np.random.permutation(9)[0], "np.random"),
        (lambda env, rng: np.random.normal(), "np.random"),
        (lambda env, rng: np.random.ranf(), "np.random"),
        (lambda env, rng: helpers.noise(), "np.random"),
        (lambda env, rng: jitted_noise(), "np.random"),
        (lambda env, rng: random.random(), "random"),
        (lambda env, rng: choice([1, 2]), "random"),
    ],
)
def test_the_interpreter_refuses_a_global_generator(draw, name, company):
    with company(), pytest.raises(TypeError, match=rf"Draws draws from {name},.*Draw from the rng"):
        play(drawing_with(draw))


def test_with_no_other_thread_the_first_draw_is_refused(monkeypatch):
    monkeypatch.setattr("sys._current_frames", lambda: {0: None})
    with pytest.raises(TypeError, match="draws from random"):
        play(drawing_with(lambda *_: random.random()), steps=0)


def test_the_draws_of_another_thread_are_not_the_environments():
    with another_thread() as pool:
        play(drawing_with(lambda *_: pool.submit(np.random.rand).result()))
        play(drawing_with(lambda *_: pool.submit(random.random).result()))


def test_check_env_finds_a_generator_of_ones_own():
    assert not check_env(lambda: drawing_with(lambda env, rng: rng.random()), 5, backend="compiled")
    found = check_env(lambda: drawing_with(lambda env, rng: env.noise()), 5, backend="compiled")
    assert "Draw only from the rng" in str(found)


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
        (lambda env, rng: seeding.np_random(int(rng.integers(999)))[0].random(), False),
        pytest.param(
            lambda env, rng: (
                np.random.rand() if env.config.max_steps < 0 else rng.random() + env.sample
            ),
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
        play(Noisy(jit=False))
    with driven(CompiledCounter(jit=False), seed=0) as batch:
        assert len(set(batch.reset()[:, 2])) == 2
