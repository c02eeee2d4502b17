"""Taking and restoring a compiled environment's state."""

import numpy as np
import pytest

from tests.support import ROOT, assert_same, numpy


@pytest.fixture
def cartpoles(build):
    return lambda size=3, **options: build("CartPole-v1", size, backend="compiled", **options)


def play(env):
    results = [numpy(env.step_with_info([1, 1, 0])) for _ in range(30)]
    return (*results, numpy(env.reset()))


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_a_run_resumes_exactly(cartpoles, tmp_path, save):
    env = cartpoles(seed=0)
    env.reset()
    observation = env.step([0, 1, 0])[0]
    env.seed(9)
    state = env.get_state()
    save(tmp_path / "state.npz", **state)
    expected = play(env)
    for other, source in [(env, state), (cartpoles(), tmp_path / "state.npz")]:
        assert_same(other.set_state(source), observation)
        assert_same(play(other), expected)


def test_a_state_of_format_1_resumes(cartpoles):
    env = cartpoles()
    env.set_state(ROOT / "tests" / "data" / "cartpole-state-v1.npz")
    twin = cartpoles(seed=0)
    twin.reset()
    for _ in range(5):
        twin.step([1, 0, 1])
    assert_same(play(env), play(twin), 1e-6)


def test_an_ended_episode_stays_ended(cartpoles):
    env, other = cartpoles(None), cartpoles(None)
    env.reset()
    while not env.step(1)[2]:
        pass
    other.set_state(env.get_state())
    with pytest.raises(ValueError, match="episode is over"):
        other.step(1)


@pytest.mark.slow
def test_a_state_that_does_not_match_changes_nothing(cartpoles, build, tmp_path):
    env = cartpoles(seed=0)
    env.reset()
    before = env.get_state()
    good = before | {"state.position": np.ones(3)}
    (tmp_path / "text.npz").write_text("no archive")
    np.savez(tmp_path / "pickle.npz", **good | {"total": np.array([None] * 3)})
    np.savez_compressed(tmp_path / "huge.npz", **good | {"total": np.zeros(10**6)})
    for state, message in [
        (cartpoles(4).get_state(), "same num_envs"),
        (cartpoles(env_kwargs={"gravity": 1}).get_state(), "config, gravity is 1.0, .* needs 9.8"),
        (build("Pendulum-v1", 3, backend="compiled").get_state(), "environment is Pendulum"),
        (good | {"format_version": 2}, "Upgrade"),
        (good | {"state.other": 1}, "differ in.*state.other"),
        (good | {"steps": [0.5] * 3}, "int32 cannot represent"),
        (good | {"status": [7] * 3}, "status must hold"),
        ({}, "not a saved state"),
        (tmp_path / "text.npz", "not an .npz file"),
        (tmp_path / "pickle.npz", "plain arrays"),
        (tmp_path / "huge.npz", "not the state of a batch of this size"),
    ]:
        with pytest.raises(ValueError, match=message):
            env.set_state(state)
    np.testing.assert_equal(env.get_state(), before)
    env.send([0, 0, 0])
    with pytest.raises(ValueError, match="Call recv first"):
        env.get_state()
    with pytest.raises(ValueError, match='Only backend="compiled"'):
        build("CartPole-v1").get_state()
