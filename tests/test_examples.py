"""The examples run as they stand."""

import importlib
import os
import re
import runpy
import sys

import mindspore as ms
import numpy as np
import pytest

from benchmarks.resuming import ends_the_same
from tests.support import ROOT, assert_same, narrowed, numpy, python

pytestmark = pytest.mark.slow


def example(name, *arguments, cwd):
    return python(ROOT / "examples" / f"{name}.py", *arguments, cwd=cwd)


def score(output, who="Mean return"):
    return float(re.search(rf"{who} over \d+ episodes: (\S+)", output)[1])


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("one_episode", r"compiled: (\d+)\.0\neager: +\1\.0"),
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


def test_ppo_learns_cartpole_and_its_checkpoint_scores_the_same_on_either_backend(tmp_path):
    trained = example("ppo", "--steps", 100_000, cwd=tmp_path)
    assert score(trained.stdout) >= 475
    assert "WARNING" not in trained.stderr
    folder = tmp_path / "runs" / "CartPole-v1"
    assert (folder / "curve.png").read_bytes().startswith(b"\x89PNG")
    load = "ppo", "--load", folder / "agent.ckpt"
    assert score(example(*load, cwd=tmp_path).stdout) == score(trained.stdout)
    compiled = example(*load, "--backend", "compiled", cwd=tmp_path)
    assert score(compiled.stdout) == pytest.approx(score(trained.stdout), abs=10)


@pytest.mark.extended
def test_ppo_learns_the_compiled_ball(tmp_path):
    trained = example("ppo", "--env", "ball:Ball", "--steps", 60_000, cwd=tmp_path)
    assert score(trained.stdout) > 80
    assert "WARNING" not in trained.stderr


@pytest.mark.xdist_group("built-in games")
@pytest.mark.extended
def test_mappo_beats_a_random_policy(tmp_path):
    output = example("mappo", "--env", "SimpleSpread-v0", cwd=tmp_path).stdout
    assert score(output, "Mean return of an agent") > score(output, "A random policy's") + 4


@pytest.mark.extended
def test_eager_ppo_learns_continuous_actions(tmp_path):
    flags = "--env tests.scripted:Aim --mode pynative --steps 3072 --rollout-steps 8 --epochs 4"
    flags += " --minibatches 1 --learning-rate 0.005 --gamma 0.5"
    # A policy that ignores what it sees scores 0 on average, at best, and a perfect one 10.
    assert score(example("ppo", *flags.split(), cwd=tmp_path).stdout) > 7


def test_ppo_keeps_its_normalisers_statistics_in_the_checkpoint(tmp_path):
    flags = "--env Pendulum-v1 --normalize --steps 1024 --num-envs 4 --epochs 1 --episodes 4"
    trained = example("ppo", *flags.split(), cwd=tmp_path)
    path = tmp_path / "runs" / "Pendulum-v1" / "agent.ckpt"
    saved = numpy(ms.load_checkpoint(str(path)))
    # Observations: one a step, and 2 starts of each instance. Evaluation adds none.
    assert (saved["obs_norm.count"], saved["reward_norm.count"]) == (1024 + 2 * 4, 1024)
    mean, var = saved["obs_norm.mean"], saved["obs_norm.var"]
    assert (mean**2 + var)[:2].sum() == pytest.approx(1)  # They are a cosine and a sine.
    assert saved["reward_norm.var"] > 100
    loaded = example("ppo", *flags.split(), "--load", path, cwd=tmp_path)
    assert score(loaded.stdout) == score(trained.stdout)


def test_a_run_that_is_killed_ends_with_the_same_weights(tmp_path):
    """`python -m benchmarks.resuming` does this for every example, compiled."""
    flags = (
        "--steps 1024 --num-envs 4 --rollout-steps 16 --epochs 1 --minibatches 1 --inference graph"
    )
    assert ends_the_same(f"ppo.py {flags} --backend process --normalize --mode pynative", tmp_path)


@pytest.fixture
def run_here(monkeypatch, capsys):
    """An example in this process, which spares it the imports."""
    monkeypatch.syspath_prepend(ROOT / "examples")
    monkeypatch.setenv("MS_DEV_JIT_PIPELINE", os.environ.get("MS_DEV_JIT_PIPELINE", "1"))

    def run(command):
        script, *flags = command.split()
        monkeypatch.setattr(sys, "argv", [script, *flags])
        runpy.run_path(str(ROOT / "examples" / script), run_name="__main__")
        return capsys.readouterr().out

    return run


@pytest.mark.extended
def test_sac_learns_continuous_actions(run_here):
    flags = "--steps 1600 --gamma 0 --learning-rate 0.005 --batch-size 32"
    assert score(run_here(f"sac.py --env tests.scripted:Aim {flags}")) > 7


def test_dqn_learns_to_balance_for_longer_than_chance(run_here):
    assert score(run_here("dqn.py --steps 9600 --episodes 10")) > 60


def test_self_play_learns_to_take_the_last_stick(run_here):
    flags = "--steps 8192 --rollout-steps 8 --epochs 2 --minibatches 2 --episodes 200"
    output = run_here(f"self_play.py --env tests.scripted.games:Nim --mode pynative {flags}")
    assert float(re.search(r"won (\S+)%", output)[1]) > 85


@pytest.mark.parametrize(
    ("name", "env_id"),
    [("ppo-pendulum-v1", "Pendulum-v1"), ("ppo-cartpole-normalized-v1", "CartPole-v1")],
)
def test_a_released_checkpoint_gives_the_released_greedy_actions(name, env_id, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples")
    monkeypatch.setenv("MS_DEV_JIT_PIPELINE", os.environ.get("MS_DEV_JIT_PIPELINE", "1"))
    ppo, data = importlib.import_module("ppo"), ROOT / "tests" / "data"
    expected, actions = np.load(data / "ppo-greedy-actions-v1.npz"), []

    def act(env, policy, *_):
        observation = ms.Tensor(expected[f"{name}.observation"])
        actions.append(policy(getattr(env, "normalize", lambda x: x)(observation)))

    def load(*flags):
        command = ["ppo.py", "--env", env_id, "--mode", "pynative", "--load", f"{data / name}.ckpt"]
        monkeypatch.setattr(sys, "argv", [*command, *flags])
        ppo.main()

    monkeypatch.setattr(ppo, "report", act)
    monkeypatch.setattr(ms, "set_seed", lambda seed: None)
    right, wrong = (["--normalize"], []) if "normalized" in name else ([], ["--normalize"])
    load(*right)
    assert_same(actions[0], narrowed(expected[f"{name}.action"]), 1e-6)
    with pytest.raises(SystemExit, match=r"does not fit.*obs_norm\.count"):
        load(*wrong)


def test_the_curriculum_trains_and_grows_the_grid_after_enough_good_episodes(run_here, monkeypatch):
    ppo, shrinks = importlib.import_module("ppo"), []
    train = ppo.train

    def train_and_then_succeed(learner, args, promote):
        curve = train(learner, args, promote)
        for returns in [[0.89] * 4, [1] * 3, [0.91] * 4, [1] * 4, [1] * 4]:
            promote(np.array(returns))
            shrinks.append(learner.rollout.env.get_attr("shrink"))
        return curve

    monkeypatch.setattr(ppo, "train", train_and_then_succeed)
    flags = "--shrink 2 --steps 64 --num-envs 4 --rollout-steps 8 --epochs 1 --episodes 4"
    output = run_here(f"curriculum.py {flags}")
    assert shrinks == [[shrink] * 4 for shrink in (2, 2, 1, 0, 0)]
    assert re.findall(r"grows to (\d)", output) == ["7", "8"]
    assert 0 <= score(output, "Mean return on 8 by 8") < 0.9
    assert os.path.exists("runs/curriculum/agent.ckpt")
