"""The example of a MuJoCo task of one's own."""

import functools
import importlib
import re
import sys

import mujoco
import numpy as np
import pytest

from tests.support import ROOT, python

pytestmark = pytest.mark.slow


@pytest.fixture
def example(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples")
    return importlib.import_module("mujoco_task")


def mean_return(output):
    return float(re.search(r"Mean return over \d+ episodes: (\S+)", output)[1])


def test_each_crate_slides_as_its_own_mass_and_friction_say(example, build):
    env = build(example.Crate(jit=False), 6, seed=0)
    env.reset()
    mass = np.array(env.get_attr("body_mass"))[:, 1]
    friction = np.array(env.get_attr("geom_friction"))[:, 1, 0]
    assert len(set(mass)) == len(set(friction)) == 6
    for _ in range(5):
        speeds = 4 * env.step([[0.5, 0.0]] * 6)[0].numpy()[:, 2]
    for speed, own_mass, own_friction in zip(speeds, mass, friction, strict=True):
        text = example.XML.replace('mass="1"', f'mass="{own_mass}" friction="{own_friction}"')
        model = mujoco.MjModel.from_xml_string(text)
        data = mujoco.MjData(model)
        data.ctrl[0] = 0.5
        mujoco.mj_step(model, data, 20)
        assert speed == pytest.approx(data.qvel[0], rel=1e-5)
        assert speed < 0.2 * 10 / own_mass - 0.1  # Without friction, after 0.2 s under 10 N.


def test_it_trains_for_a_round_with_nothing_compiled(example, monkeypatch, capsys):
    interpreted = functools.partialmethod(example.Crate.__init__, jit=False)
    monkeypatch.setattr(example.Crate, "__init__", interpreted)
    flags = "--mode pynative --steps 8 --num-envs 2 --rollout-steps 4 --epochs 1 --minibatches 1"
    monkeypatch.setattr(sys, "argv", ["mujoco_task.py", *flags.split(), "--episodes", "2"])
    example.main()
    assert mean_return(capsys.readouterr().out) == pytest.approx(-50, abs=5)


@pytest.mark.extended
def test_it_learns_to_bring_the_crate_to_the_mark(tmp_path):
    done = python(ROOT / "examples" / "mujoco_task.py", cwd=tmp_path)
    assert mean_return(done.stdout) > -9
    assert "WARNING" not in done.stderr
