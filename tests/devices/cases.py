"""A script that runs each call in one placement and one mode, and pickles the results by name.

    cases.py RESULTS PLACEMENT MODE [CALL...]

A call that raises has its traceback for a result, so that the others still run.
"""

import pickle
import sys
import traceback
from pathlib import Path

import mindspore as ms
from mindspore import Tensor

import mindspore_envs as envs
from tests.devices import placements
from tests.devices.calls import BUILDERS, Learner, flat
from tests.support import numpy

MODES = {"eager": lambda function: function, "jit": envs.jit, "ms.jit": ms.jit}


def run(name, placement, mode):
    """Rounds, and between them all that moves a Parameter: eager work, saving and loading."""
    learner = Learner()
    call = BUILDERS[name](learner)
    one_round = MODES[mode](getattr(placements, placement)(call, learner))
    once, twice = Tensor(1, ms.int32), Tensor(2, ms.int32)

    results = {"first round": one_round(twice), "second round": one_round(once)}
    ms.save_checkpoint(learner, "learner.ckpt")
    learner.learn()
    results["eager call"] = call()
    results["calls outside graphs"] = learner.between_rounds()
    results["eager reading"] = tuple(flat(x) * 1 for x in learner.get_parameters())
    results["round after eager work"] = one_round(twice)
    results["parameters before loading"] = values_of(learner)

    ms.load_param_into_net(learner, ms.load_checkpoint("learner.ckpt"))
    results["round after loading"] = one_round(once)
    results["last parameters"] = values_of(learner)
    # Only now are they read, so one that shares memory with a later result has changed.
    return numpy(results)


def values_of(cell):
    return {parameter.name: parameter.asnumpy().copy() for parameter in cell.get_parameters()}


def main(path, placement, mode, *names):
    results = {}
    for name in names or BUILDERS:
        print(name, file=sys.stderr)  # If the process ends or hangs, the last one did it.
        try:
            results[name] = run(name, placement, mode)
        except Exception:
            results[name] = traceback.format_exc()
    Path(path).write_bytes(pickle.dumps(results))


if __name__ == "__main__":
    main(*sys.argv[1:])
