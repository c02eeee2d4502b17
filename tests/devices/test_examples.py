"""The examples as they ship, on each device. No kernel is simplified for them."""

import re

import numpy as np
import pytest

from tests.devices import examples
from tests.devices.support import run_on

# Four rounds, each of which ends by saving the whole run.
SHORT = "--num-envs 4 --rollout-steps 8 --steps 128 --episodes 4 --save-every 0"
PPO = f"ppo.py {SHORT} --epochs 2 --minibatches 2"
DQN = f"dqn.py {SHORT} --width 16 --batch-size 16 --target-every 2 --n-step 3"
SAC = f"sac.py {SHORT} --width 16 --batch-size 16"
COMMANDS = {
    "ppo": PPO,
    "normalized": f"{PPO} --env Pendulum-v1 --normalize",
    "dqn": DQN,
    "sac": SAC,
}
INFERENCES = "host", "graph"
SECONDS = 190


def run(device, folder, **commands):
    """For each command, every array of its saved run, and the return that it printed."""
    arguments = [f"{name}: {command}" for name, command in commands.items()]
    run_on(device, examples.__file__, *arguments, cwd=folder, seconds=SECONDS)
    return {name: results_in(folder / name) for name in commands}


def results_in(folder):
    [path] = folder.rglob("run.npz")
    printed = re.search(r"episodes: (\S+)", (folder / "printed.txt").read_text())
    with np.load(path) as file:
        # The journal is a pickle, whose bytes say nothing about rounding.
        arrays = {key: file[key] for key in file if not key.startswith("env/journal")}
    return arrays | {"return": np.array(float(printed[1]))}


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    """Runs an example on a device with both inferences, in one process, and only once."""
    known = {}

    def results(example, device):
        if (example, device) not in known:
            commands = {each: f"{COMMANDS[example]} --inference {each}" for each in INFERENCES}
            known[example, device] = run(device, tmp_path_factory.mktemp(device), **commands)
        return known[example, device]

    return results


CASES = [(example, device) for example in COMMANDS for device in ("Ascend", "GPU")]
# The other cases run each of these programs, and each of these devices.
EXTENDED = dict.fromkeys([("ppo", "Ascend"), ("normalized", "GPU")], (pytest.mark.extended,))


@pytest.mark.parametrize(
    ("example", "device"),
    [
        pytest.param(*case, marks=[pytest.mark.xdist_group(case[0]), *EXTENDED.get(case, ())])
        for case in [*CASES, ("ppo", "Ascend910A")]
    ],
)
def test_four_rounds_leave_the_weights_episodes_and_buffer_that_the_cpu_does(
    example, device, results
):
    for inference in INFERENCES:
        right, came = results(example, "CPU")[inference], results(example, device)[inference]
        assert came.keys() == right.keys()
        assert any(key.startswith("weights/") for key in right)
        for key, value in right.items():
            where = f"{key}, with {inference} inference"
            assert (came[key].shape, came[key].dtype) == (value.shape, value.dtype), where
            if value.dtype.kind == "f":
                # One update moves a weight by up to the learning rate, 5e-4 at the least.
                np.testing.assert_allclose(came[key], value, 1e-4, 1e-4, err_msg=where)
            else:
                np.testing.assert_array_equal(came[key], value, where)


@pytest.mark.parametrize("device", ["Ascend", "GPU"])
def test_ppo_learns_to_balance_the_pole(device, tmp_path):
    """Playing at random earns about 22."""
    command = "ppo.py --steps 20480 --epochs 3 --episodes 32 --save-every 0"
    learnt = run(device, tmp_path, ppo=command)["ppo"]
    curve = learnt["curve"][:, 1]
    assert curve[0] < 30
    assert curve[-1] > 70
    assert learnt["return"] > 120
