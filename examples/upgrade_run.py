"""Convert what the first release's ppo.py, dqn.py or sac.py saved, so that today's can go on.

It takes a run.npz, or the agent.ckpt of DQN or SAC, and keeps the original beside it as NAME.old.
"""

import argparse
import shutil
from pathlib import Path

import mindspore as ms
import numpy as np

Arrays = dict[str, np.ndarray]


def with_stacked_critics(weights: Arrays) -> Arrays:
    """SAC's `critic.0.2.weight` and `critic.1.2.weight` become the halves of `critic.1.weight`."""
    result = {}
    for name, array in weights.items():
        if "critic." not in name and "target." not in name:
            result[name] = array
            continue
        owner, _, position, kind = name.rsplit(".", 3)
        pair = [weights[f"{owner}.{twin}.{position}.{kind}"] for twin in range(2)]
        halves = [each.T if kind == "weight" else each[None] for each in pair]
        result[f"{owner}.{int(position) // 2}.{kind}"] = np.stack(halves)
    return result


def upgraded(weights: Arrays) -> Arrays:
    """The optimiser's averages become nn.Adam's, which also tracks how biased they still are."""
    is_sac, is_dqn = "log_temperature" in weights, "values.0.weight" in weights
    weights = with_stacked_critics(weights) if is_sac else weights
    step = int(weights["global_step"][0])
    # PPO's average of squares decayed at 0.99, and so was less biased.
    bias = 1 if is_sac or is_dqn else (1 - 0.999**step) / (1 - 0.99**step)
    result = {"beta1_power": np.float32(0.9**step), "beta2_power": np.float32(0.999**step)}
    for name, array in weights.items():
        kind, _, owner = name.partition(".")
        # The losses of DQN and of SAC's critics were twice what they are now.
        scale = 0.5 if is_dqn or (is_sac and owner.startswith("critic.")) else 1
        if kind == "adam_m":
            result[f"moment1.{owner}"] = array * np.float32(scale)
        elif kind == "adam_v":
            result[f"moment2.{owner}"] = array * np.float32(scale**2 * bias)
        else:
            result[name] = array
    # It was the whole schedule, which each round now works out for itself.
    return result | {"learning_rate": weights["learning_rate"].flat[0]}


def upgrade(path: Path) -> None:
    if path.suffix == ".ckpt":
        weights = {name: each.asnumpy() for name, each in ms.load_checkpoint(str(path)).items()}
    else:
        with np.load(path) as file:
            others = dict(file)
        names = [key for key in others if key.startswith("weights/")]
        weights = {name.removeprefix("weights/"): others.pop(name) for name in names}
    if not any(name.startswith("adam_m.") for name in weights):
        print(f"{path} needs no upgrade.")
        return
    weights, new = upgraded(weights), path.with_suffix(f".new{path.suffix}")
    if path.suffix == ".ckpt":
        entries = [{"name": name, "data": ms.Tensor(each)} for name, each in weights.items()]
        ms.save_checkpoint(entries, str(new))
    else:
        np.savez(new, **others, **{f"weights/{name}": each for name, each in weights.items()})
    shutil.copy(path, f"{path}.old")
    new.replace(path)
    print(f"Upgraded {path}. The original is {path}.old.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", type=Path)
    upgrade(parser.parse_args().path)
