"""The Go1 of examples/legged.py. `python -m benchmarks.walking` checks that it learns to walk."""

import importlib
import sys

import imageio_ffmpeg
import mujoco
import numpy as np
import onnxruntime
import pytest

from benchmarks import walking
from benchmarks.foreign.legged_peer import ACTOR_INPUTS, Robots
from examples.legged_task import LEVEL_LENGTH, LEVELS, NOISE, Go1, Terms, build_model
from mindspore_envs.compiled.physics.drawing import Drawing
from tests.support import ROOT

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def model():
    return build_model()


@pytest.fixture
def example(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples")
    return importlib.import_module("legged")


@pytest.mark.parametrize("jit", [False, pytest.param(True, marks=pytest.mark.extended)])
def test_the_task_is_the_one_that_the_benchmarks_peer_has(model, example, build, jit):
    env = build(Go1(model=model, push=0.0, jit=jit), 6, seed=0, info=example.INFO)
    env.set_attr("level", 4)
    env.reset()
    peer, rng = Robots(model, 6, 0, 1), np.random.default_rng(0)
    peer.choose_commands = lambda ids: None
    for _ in range(12):
        env.step(rng.uniform(-0.3, 0.3, (6, 12)))
    state = env.get_state()
    for name in ("command", "phase", "action", "build", "feet"):
        getattr(peer, name)[:] = state[f"state.{name}"]
    peer.rebuild(np.arange(6))
    for name in ("qpos", "qvel", "ctrl", "qacc_warmstart"):
        peer.batch.bind(name)[:] = state[f"physics.{name}"]
    action = np.float32(rng.uniform(-0.3, 0.3, (6, 12)))
    observation, reward, _, info = env.step_with_info(action)
    terms, _ = peer.step(action)
    assert len(set(peer.latency)) > 1 and terms.any(0).all()
    np.testing.assert_allclose(info["terms"].numpy(), terms, atol=1e-5)
    np.testing.assert_allclose(reward.numpy(), terms.sum(1).clip(0), atol=1e-5)
    seen = peer.observe()[:, ACTOR_INPUTS:]
    np.testing.assert_allclose(observation["critic"].numpy(), seen, atol=1e-5)
    noise = np.abs(observation["actor"].numpy() - seen[:, :ACTOR_INPUTS])
    assert (noise[:, : len(NOISE)] <= NOISE + 1e-5).all() and noise[:, : len(NOISE)].all()


def test_plain_mujoco_senses_what_the_task_does(model, build):
    env = build(Go1(model=model, jit=False), 1, seed=0)
    env.set_attr("level", 4)
    seen, data = env.reset()["critic"].numpy()[0], mujoco.MjData(model)
    data.qpos = env.get_state()["physics.qpos"][0]
    mujoco.mj_forward(model, data)
    np.testing.assert_allclose(walking.sensors(model, data), seen[: len(NOISE)], atol=1e-6)


def test_skill_earns_rougher_ground(model, build):
    env = build(Go1(model=model, jit=False), 4, seed=0)
    env.set_attr("level", [0, 0, 4, 4], each=True)
    env.set_attr("skill", [0.1, 0.9, 0.1, 0.9], each=True)
    scans = env.reset()["critic"].numpy()[:, len(NOISE) - 9 : len(NOISE)]
    assert list(env.get_attr("level")) == [0, 1, 3, LEVELS - 1]
    places = env.get_state()["physics.qpos"][:, 0]
    np.testing.assert_allclose(places, LEVEL_LENGTH * np.array([0, 1, 3, 5]), atol=1)
    assert np.ptp(scans[0]) < 0.003 and np.ptp(scans[3]) > 0.015


def test_it_logs_exports_films_and_resumes(example, model, monkeypatch, capsys, tmp_path):
    # The tests have no OpenGL.
    monkeypatch.setattr(Drawing, "image", lambda self: np.zeros((16, 16, 3), np.uint8))
    monkeypatch.setattr(example, "build_model", lambda path: model)
    flags = "--steps 8 --num-envs 2 --rollout-steps 2 --epochs 1 --minibatches 1"
    flags += f" --save-every 0 --film 0.06 --resume --out {tmp_path}"
    monkeypatch.setattr(sys, "argv", ["legged.py", *flags.split()])
    folder, logs = tmp_path / "legged", []
    for _ in range(2):
        example.main()
        logs.append((folder / "log.csv").read_text())
    assert "Resumed after round 2 of 2" in capsys.readouterr().out and logs[0] == logs[1]
    log = np.genfromtxt(folder / "log.csv", delimiter=",", names=True)
    assert log.dtype.names == ("steps", "level", *Terms._fields) and list(log["steps"]) == [4, 8]
    session = onnxruntime.InferenceSession(folder / "policy.onnx")
    needed = [each.name for each in session.get_inputs() if not each.type.startswith("optional")]
    assert needed == ["observation.actor"]
    assert imageio_ffmpeg.count_frames_and_secs(folder / "walk.mp4")[0] == 3
    # With so little training it stands still, which the check must not take for walking.
    assert not walking.follows_commands(folder / "policy.onnx")
