"""examples/recurrent_ppo.py."""

import importlib

import mindspore as ms
import numpy as np
import pytest

from mindspore_envs import jit
from tests.support import ROOT, assert_same, numpy, python

EXAMPLE = ROOT / "examples" / "recurrent_ppo.py"


@pytest.mark.slow
@pytest.mark.extended_with("jit")
def test_the_loss_replays_the_rollout_and_an_update_lowers_it(build, monkeypatch, either_mode):
    monkeypatch.syspath_prepend(EXAMPLE.parent)
    example = importlib.import_module(EXAMPLE.stem)
    monkeypatch.setattr(example, "ROLLOUT_STEPS", 4)
    ms.set_seed(0)
    env = build(example.Recall, 4, seed=0)
    ppo = example.RecurrentPPO(env, seed=0)
    observation, first, _ = ppo.collect(env.reset(), ppo.actor.initial_state())
    compiled = jit(enabled=either_mode == "jit")
    samples = compiled(ppo.collect)(observation, first)[2]
    observation, done, choice, log_prob = samples[0]
    assert numpy(first).any() and numpy(done).any()
    assert_same(ppo.actor.score(observation, choice, first, done)[0], log_prob, 1e-4)
    before = float(ppo.loss(first, samples))
    compiled(ppo.update)(first, samples, np.arange(4))
    assert float(ppo.loss(first, samples)) < before


@pytest.mark.extended
def test_it_learns_to_recall(tmp_path):
    done = python(EXAMPLE, cwd=tmp_path)
    assert float(done.stdout.split()[-1]) > 0.95  # Without memory, the best is 0.
    assert "WARNING" not in done.stderr
