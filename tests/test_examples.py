"""The examples run as they stand."""

import re

import pytest

from tests.support import ROOT, python


def example(name, *arguments, cwd):
    return python(ROOT / "examples" / f"{name}.py", *arguments, cwd=cwd)


def score(output, who="Mean return"):
    return float(re.search(rf"{who} over \d+ episodes: (\S+)", output)[1])


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("one_episode", r"compiled: (\d+)\.0\neager: +\1\.0"),
        ("replay_buffer", r"1600 transitions, [1-9]\d* of them final"),
        ("custom_gymnasium", r"arrivals in 200 steps: \d\d+\nmean return: -[23]\."),
        ("asynchronous", r"step: 600 steps.*\nsend and recv: 300 steps"),
        ("ball", r"mean reward: 0\.4"),
        ("custom_ops", r"arrivals in 800 steps: \d\d+"),
    ],
)
def test_short_example(name, expected, tmp_path):
    done = example(name, cwd=tmp_path)
    assert re.search(expected, done.stdout), done.stdout
    assert done.stderr == ""


def test_ppo_learns_the_compiled_cartpole_and_scores_the_same_on_gymnasiums(tmp_path):
    trained = example("ppo", "--steps", 100_000, "--backend", "compiled", cwd=tmp_path)
    assert score(trained.stdout) >= 475
    assert "WARNING" not in trained.stderr
    folder = tmp_path / "runs" / "CartPole-v1"
    assert (folder / "curve.png").read_bytes().startswith(b"\x89PNG")
    loaded = example("ppo", "--load", folder / "agent.ckpt", cwd=tmp_path)
    assert score(loaded.stdout) == pytest.approx(score(trained.stdout), abs=10)


def test_ppo_learns_cartpole_and_its_checkpoint_scores_the_same(tmp_path):
    trained = example("ppo", "--steps", 100_000, cwd=tmp_path)
    assert score(trained.stdout) >= 475
    loaded = example("ppo", "--load", tmp_path / "runs/CartPole-v1/agent.ckpt", cwd=tmp_path)
    assert score(loaded.stdout) == score(trained.stdout)


def test_ppo_learns_the_compiled_ball(tmp_path):
    assert score(example("ppo", "--env", "ball:Ball", "--steps", 60_000, cwd=tmp_path).stdout) > 80


def test_mappo_beats_a_random_policy(tmp_path):
    output = example("mappo", "--steps", 60_000, cwd=tmp_path).stdout
    assert score(output, "Mean return of an agent") > score(output, "A random policy's") + 4


def test_ppo_runs_eagerly_on_continuous_actions(tmp_path):
    flags = "--env Pendulum-v1 --mode pynative --steps 512 --num-envs 4 --epochs 1 --episodes 4"
    assert -2000 < score(example("ppo", *flags.split(), cwd=tmp_path).stdout) < 0
