"""The examples run as they stand."""

import functools
import importlib
import os
import re
import runpy
import shutil
import sys
from pathlib import Path
from types import SimpleNamespace

import mindspore as ms
import numpy as np
import pytest
from PIL import Image
from tqdm import tqdm

from benchmarks.resuming import ends_the_same
from mindspore_envs.policy.network import onnx_runtime
from tests.support import ROOT, assert_same, narrowed, numpy, python, script

pytestmark = pytest.mark.slow

EXAMPLES, DATA = ROOT / "examples", ROOT / "tests" / "data"


@pytest.fixture
def run_here(monkeypatch, capsys):
    """An example in this process, which spares it the imports."""
    monkeypatch.syspath_prepend(EXAMPLES)

    def run(command):
        name, *flags = command.split()
        monkeypatch.setattr(sys, "argv", [name, *flags])
        runpy.run_path(str(EXAMPLES / name), run_name="__main__")
        return capsys.readouterr().out

    return run


def score(output, who="Mean return"):
    return float(re.search(rf"{who} over \d+ episodes: (\S+)", output)[1])


SHORT = {
    "one_episode": r"compiled: (\d+)\.0\neager: +\1\.0",
    "custom_gymnasium": r"arrivals in 200 steps: \d\d+\nmean return: -[23]\.",
    "asynchronous": r"step: 600 steps.*\nsend and recv: 300 steps",
    "ball": r"mean reward: 0\.4",
    "custom_ops": r"arrivals in 800 steps: \d\d+",
}


def test_the_short_examples(tmp_path):
    """They share one fresh interpreter, where a warning that comes only once still shows."""
    paths = [str(EXAMPLES / f"{name}.py") for name in SHORT]
    text = f"""
        import runpy
        for path in {paths}:
            runpy.run_path(path, run_name="__main__")
            print("---")
    """
    done = script(text, tmp_path)
    for expected, output in zip(SHORT.values(), done.stdout.split("---")[:-1], strict=True):
        assert re.search(expected, output), output
    assert done.stderr == ""


def copied_out(name, *flags, cwd):
    """An example in a folder that holds none of the others."""
    done = python(shutil.copy(EXAMPLES / name, cwd), *flags, cwd=cwd)
    assert "WARNING" not in done.stderr
    return done.stdout


def test_ppo_begins_to_learn_cartpole_and_its_checkpoint_scores_the_same(run_here):
    trained = score(run_here("ppo.py --steps 6144 --epochs 4 --episodes 8"))
    assert trained > 60  # Chance scores 22.
    assert Path("runs/CartPole-v1/curve.png").read_bytes().startswith(b"\x89PNG")
    assert score(run_here("ppo.py --load runs/CartPole-v1/agent.ckpt --episodes 8")) == trained


@pytest.mark.extended
def test_ppo_learns_cartpole_and_its_checkpoint_scores_the_same_on_either_backend(
    run_here, tmp_path
):
    trained = score(copied_out("ppo.py", "--steps", 50_000, cwd=tmp_path))
    assert trained >= 475
    assert Path("runs/CartPole-v1/curve.png").read_bytes().startswith(b"\x89PNG")
    load = "ppo.py --load runs/CartPole-v1/agent.ckpt --num-envs 100"
    assert score(run_here(load)) == trained
    assert score(run_here(f"{load} --backend compiled")) == pytest.approx(trained, abs=10)


@pytest.mark.extended
def test_ppo_learns_the_compiled_ball(tmp_path):
    trained = python(EXAMPLES / "ppo.py", "--env", "ball:Ball", "--steps", 60_000, cwd=tmp_path)
    assert score(trained.stdout) > 80
    assert "WARNING" not in trained.stderr


@pytest.mark.xdist_group("built-in games")
@pytest.mark.extended
def test_mappo_beats_a_random_policy(run_here):
    output = run_here("mappo.py --env SimpleSpread-v0")
    assert score(output, "Mean return of an agent") > score(output, "A random policy's") + 4


@pytest.mark.extended
def test_eager_ppo_learns_continuous_actions(run_here):
    flags = "--env tests.scripted:Aim --mode pynative --steps 3072 --rollout-steps 8 --epochs 4"
    flags += " --minibatches 1 --learning-rate 0.005 --gamma 0.5"
    # A policy that ignores what it sees scores 0 on average, at best, and a perfect one 10.
    assert score(run_here(f"ppo.py {flags}")) > 7


def test_ppo_keeps_its_normalisers_statistics_in_the_checkpoint(run_here):
    command = "ppo.py --env Pendulum-v1 --normalize --steps 1024 --num-envs 4 --epochs 1"
    command += " --rollout-steps 256 --minibatches 1 --mode pynative"
    trained, path = run_here(f"{command} --episodes 4"), "runs/Pendulum-v1/agent.ckpt"
    saved = numpy(ms.load_checkpoint(path))
    # Observations: one a step, and 2 starts of each instance. Evaluation adds none.
    assert (saved["obs_norm.count"], saved["reward_norm.count"]) == (1024 + 2 * 4, 1024)
    mean, var = saved["obs_norm.mean"], saved["obs_norm.var"]
    assert (mean**2 + var)[:2].sum() == pytest.approx(1)  # They are a cosine and a sine.
    assert saved["reward_norm.var"] > 100
    assert score(run_here(f"{command} --episodes 4 --load {path} --export a.onnx")) == score(
        trained
    )
    # The mean observation is normalised to zeros, where the network gives its biases' action.
    hidden = np.zeros(3)
    for layer in (0, 2, 4):
        output = saved[f"actor.{layer}.weight"] @ hidden + saved[f"actor.{layer}.bias"]
        hidden = np.tanh(output)
    file = onnx_runtime().InferenceSession("a.onnx")
    assert file.run(None, {"observation": np.float32([mean])})[0] == pytest.approx(
        2 * output[0], abs=1e-5
    )


def test_ppo_trains_and_films_a_class_in_the_working_folder(tmp_path):
    (tmp_path / "mine.py").write_text(
        "from mindspore_envs import envs\nclass Pole(envs.CartPole):\n    render_fps = 20\n"
    )
    flags = "--env mine:Pole --steps 64 --num-envs 2 --rollout-steps 16 --episodes 2 --epochs 1"
    more = "--mode pynative --inference graph --max-restarts 1 --video pole.gif"
    done = python(EXAMPLES / "ppo.py", *flags.split(), *more.split(), cwd=tmp_path)
    assert score(done.stdout) > 5
    with Image.open(tmp_path / "pole.gif") as film:
        assert film.n_frames > 5 and film.info["duration"] == 50


@pytest.mark.extended
def test_a_run_that_is_killed_ends_with_the_same_weights(tmp_path):
    """`python -m benchmarks.resuming` does this for every example, compiled."""
    flags = (
        "--steps 1024 --num-envs 4 --rollout-steps 16 --epochs 1 --minibatches 1 --inference graph"
    )
    assert ends_the_same(f"ppo.py {flags} --backend process --normalize --mode pynative", tmp_path)


# Flags that fit the runs in tests/data, and where each example looks for its save.
SAVED = {
    "ppo": "--env Pendulum-v1 --normalize --steps 64 --rollout-steps 8 --epochs 1 --minibatches 2",
    "dqn": "--steps 32 --capacity 32 --batch-size 4 --rollout-steps 1",
    "sac": "--steps 32 --capacity 32 --batch-size 4 --rollout-steps 1",
}
FOLDERS = {"ppo": "Pendulum-v1", "dqn": "CartPole-v1/dqn", "sac": "Pendulum-v1/sac"}


@pytest.fixture(params=SAVED)
def short_run(request, monkeypatch):
    """Gives an example's module, a function that trains it, and the path of its save."""
    name = request.param
    monkeypatch.syspath_prepend(EXAMPLES)
    module, path = importlib.import_module(name), Path("runs", FOLDERS[name], "run.npz")
    path.parent.mkdir(parents=True)
    monkeypatch.setattr(module.Figure, "savefig", lambda *_, **__: None)
    monkeypatch.setattr(
        module.envs, "evaluate", lambda *_, **__: SimpleNamespace(returns=np.zeros(1))
    )

    def train(*more):
        flags = f"{SAVED[name]} --num-envs 2 --mode pynative --resume {' '.join(more)}"
        monkeypatch.setattr(sys, "argv", [name, *flags.split()])
        module.run(module.parse(module.argument_parser(""))) if name == "ppo" else module.main()
        return numpy(ms.load_checkpoint(str(path.with_name("agent.ckpt"))))

    return module, train, path


def test_a_save_that_is_cut_short_leaves_the_last_which_resumes_exactly(
    short_run, monkeypatch, capsys
):
    module, train, path = short_run
    two_rounds = "--steps 32" if module.__name__ == "ppo" else "--steps 4"
    train = functools.partial(train, two_rounds)
    untouched, savez = train(), np.savez

    def killed_in_the_second_save(file, **arrays):
        if path.exists():
            file.write(b"PK")
            raise KeyboardInterrupt
        savez(file, **arrays)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(np, "savez", killed_in_the_second_save)
        train("--save-every 0")
    assert_same(train(), untouched)
    assert "Resumed after" in capsys.readouterr().out

    with pytest.raises(SystemExit, match="is of another run"):
        train("--steps 999")
    whole = dict(np.load(path))
    np.savez(path, **whole, **{"weights/other": 1})
    with pytest.raises(SystemExit, match="is of another run"):
        train()
    path.write_bytes(path.read_bytes()[:-99])
    with pytest.raises(SystemExit, match="is damaged"):
        train()


def weights(path):
    with np.load(path) as file:
        return {key[8:]: file[key] for key in file if key.startswith("weights/")}


@pytest.mark.parametrize("version", [1, 2])
def test_a_saved_run_of_each_version_opens_whole_and_goes_on(
    short_run, version, run_here, monkeypatch
):
    module, train, path = short_run
    stored, load_run, loaded = DATA / f"{module.__name__}-run-v{version}.npz", module.load_run, []
    narrow = "--width 8" if version == 2 and module.__name__ != "ppo" else ""
    shutil.copy(stored, path)
    if version == 1:
        with pytest.raises(SystemExit, match=r"upgrade_run\.py"):
            train()
        run_here(f"upgrade_run.py {path}")
        assert Path(f"{path}.old").read_bytes() == stored.read_bytes()
    assert "needs no upgrade" in run_here(f"upgrade_run.py {path}")

    def load_and_look(path, learner, *total):
        finished, *rest = load_run(path, learner, *total)
        added = (".missed", ".settings")  # The normalisers of version 0.3 have these too.
        found = {x.name: x for x in learner.get_parameters() if not x.name.endswith(added)}
        assert_same(found, weights(path))
        assert finished == np.load(stored)["progress"][0] > 0
        assert not total or learner.buffer.size() == 2 * finished
        loaded.append(learner)
        return finished, *rest

    monkeypatch.setattr(module, "load_run", load_and_look)
    monkeypatch.setattr(module, "trange", lambda first, *_, **__: tqdm([first], disable=True))
    train(narrow)
    assert loaded[0].optimizer.global_step > weights(path)["global_step"][0]
    assert all(np.isfinite(numpy(each)).all() for each in loaded[0].get_parameters())


@pytest.mark.extended
def test_sac_learns_continuous_actions(tmp_path):
    flags = "--steps 1600 --gamma 0 --learning-rate 0.005 --batch-size 32"
    output = copied_out("sac.py", "--env", "tests.scripted:Aim", *flags.split(), cwd=tmp_path)
    assert score(output) > 7


@pytest.mark.extended
def test_sac_learns_pendulum(run_here):
    assert score(run_here("sac.py")) > -200


@pytest.mark.extended
def test_dqn_learns_cartpole(tmp_path):
    assert score(copied_out("dqn.py", cwd=tmp_path)) > 400


def test_dqn_learns_to_balance_for_longer_than_chance(run_here):
    assert score(run_here("dqn.py --steps 25600 --episodes 10")) > 60


@pytest.mark.parametrize("name", ["ppo", "dqn", "sac"])
def test_an_algorithm_imports_no_other_example(name):
    imported = re.findall(r"(?m)^\s*(?:from|import) (\w+)", (EXAMPLES / f"{name}.py").read_text())
    assert "mindspore_envs" in imported
    assert not set(imported) & {path.stem for path in EXAMPLES.glob("*.py")}


def test_self_play_trains_and_plays_both_seats(run_here):
    """It is compiled, since a rollout of Dict observations nests as deep as the compiler allows."""
    flags = "--steps 128 --num-envs 8 --rollout-steps 8 --epochs 1 --minibatches 1 --episodes 40"
    output = run_here(f"self_play.py --env tests.scripted.games:Nim {flags}")
    won, lost = map(float, re.search(r"of 40 games: won (\S+)%, lost (\S+)%", output).groups())
    assert won > 0 and won + lost == 100


@pytest.mark.extended
def test_self_play_learns_to_take_the_last_stick(run_here):
    flags = "--steps 8192 --rollout-steps 8 --epochs 2 --minibatches 2 --episodes 200"
    output = run_here(f"self_play.py --env tests.scripted.games:Nim --mode pynative {flags}")
    assert float(re.search(r"won (\S+)%", output)[1]) > 85


def win_rates(output):
    """For each older checkpoint, the last one's share of wins from each seat."""
    return np.array(re.findall(r"(?m)^ +\d+ +(\S+)% +(\S+)%$", output), float)


@pytest.mark.xdist_group("built-in games")
def test_the_league_begins_to_beat_its_first_checkpoint_from_either_seat(run_here):
    rates = win_rates(run_here("league.py --steps 100000 --checkpoints 2 --episodes 512"))
    assert rates.shape == (2, 2)
    assert (rates[0] > 65).all()  # Chance wins 56% from the first seat, and 44% from the second.


@pytest.mark.xdist_group("built-in games")
@pytest.mark.extended
def test_the_league_beats_its_first_checkpoint_in_nine_games_of_ten(run_here):
    rates = win_rates(run_here("league.py"))
    assert rates.shape == (4, 2)
    assert (rates[0] > 90).all()


def test_evolution_solves_cartpole(run_here):
    assert score(run_here("evolution.py")) >= 475


@pytest.mark.parametrize(
    ("name", "env_id"),
    [("ppo-pendulum-v1", "Pendulum-v1"), ("ppo-cartpole-normalized-v1", "CartPole-v1")],
)
def test_a_released_checkpoint_gives_the_released_greedy_actions(name, env_id, monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)
    ppo = importlib.import_module("ppo")
    expected, actions = np.load(DATA / "ppo-greedy-actions-v1.npz"), []

    def act(env, policy, *_):
        observation = ms.Tensor(expected[f"{name}.observation"])
        actions.append(policy(getattr(env, "normalize", lambda x: x)(observation)))

    def load(*flags):
        command = ["ppo.py", "--env", env_id, "--mode", "pynative", "--load", f"{DATA / name}.ckpt"]
        monkeypatch.setattr(sys, "argv", [*command, *flags])
        ppo.run(ppo.parse(ppo.argument_parser("")))

    monkeypatch.setattr(ppo, "report", act)
    monkeypatch.setattr(ms, "set_seed", lambda seed: None)
    right, wrong = (["--normalize"], []) if "normalized" in name else ([], ["--normalize"])
    load(*right)
    assert_same(actions[0], narrowed(expected[f"{name}.action"]), 1e-6)
    with pytest.raises(SystemExit, match=r"does not fit.*obs_norm\.count"):
        load(*wrong)


@pytest.mark.extended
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
    output = run_here(f"curriculum.py {flags} --minibatches 1")
    assert shrinks == [[shrink] * 4 for shrink in (2, 2, 1, 0, 0)]
    assert re.findall(r"grows to (\d)", output) == ["7", "8"]
    assert 0 <= score(output, "Mean return on 8 by 8") < 0.9
    assert os.path.exists("runs/curriculum/agent.ckpt")


def test_the_trainer_cell_learns_logs_and_gives_the_same_numbers_in_both_modes(tmp_path):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    def logged(mode, rounds):
        flags = "--mode", mode, "--rounds", rounds, "--logdir", tmp_path / mode
        done = python(EXAMPLES / "trainer_cell.py", *flags, cwd=tmp_path)
        assert done.stderr == ""
        events = EventAccumulator(str(tmp_path / mode), {"tensors": 0}).Reload().Tensors("return")
        return [(event.step, event.tensor_proto.float_val[0]) for event in events]

    compiled = logged("graph", 10)
    assert [step for step, _ in compiled] == list(range(320, 3201, 320))
    assert compiled[0][1] < 0.4
    assert compiled[-1][1] > 0.9
    assert logged("pynative", 4) == compiled[:4]
