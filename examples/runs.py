"""Saving a whole run as it goes, so that it can go on exactly where it was stopped."""

import argparse
import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from mindspore import Tensor, communication, nn, ops

from mindspore_envs import Environment


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--resume", action="store_true", help="go on from the last save, if any")
    parser.add_argument("--save-every", type=float, default=30, help="seconds between saves")


def num_ranks() -> int:
    return communication.get_group_size() if communication.GlobalComm.INITED else 1


def least_of_ranks(number: int) -> int:
    if num_ranks() == 1:
        return number
    return int(ops.AllGather()(Tensor(np.int32([number]))).asnumpy().min())


def folder_for(args: argparse.Namespace) -> Path:
    folder = args.out / args.env.replace("/", "-").replace(":", "-")
    return folder / f"rank{communication.get_rank()}" if num_ranks() > 1 else folder


class Run:
    """A run is the Parameters of `cell`, and the states of `env` and of the `others`.

    Iterating gives the numbers of the rounds that are left, and saves between them. Keep
    `observation` and `curve` up to date. Without a `path`, nothing is saved.
    """

    def __init__(
        self,
        path: Path | None,
        args: argparse.Namespace,
        rounds: int,
        cell: nn.Cell,
        env: Environment,
        **others: Any,
    ) -> None:
        self.path, self.rounds, self.cell, self.parts = path, rounds, cell, {"env": env, **others}
        self.finished, self.curve = 0, []
        self.seconds = args.save_every if path else np.inf
        if path and args.resume and (saved := common_save(path)):
            self.load(saved)
        else:
            self.observation = env.reset()

    def __iter__(self) -> Iterator[int]:
        saved_at = time.monotonic()
        while self.finished < self.rounds:
            yield self.finished
            self.finished += 1
            # All ranks save after the same round.
            if least_of_ranks(time.monotonic() - saved_at >= self.seconds):
                self.save(self.path)
                saved_at = time.monotonic()

    def save(self, path: Path) -> None:
        arrays = {"progress": [self.finished, self.rounds], "curve": self.curve}
        try:
            # These wait for any graph that is still running, so they come before the Parameters.
            for name, part in self.parts.items():
                arrays |= {f"{name}/{key}": value for key, value in part.get_state().items()}
        except ValueError as error:
            print(f"\nThe run goes on, but cannot be saved now. {error}")
            return
        arrays |= {f"weights/{each.name}": each.asnumpy() for each in self.cell.get_parameters()}
        # The last good save is replaced only by a whole one.
        path.parent.mkdir(parents=True, exist_ok=True)
        with open(path.with_suffix(".part"), "wb") as file:
            np.savez(file, **arrays)
            file.flush()
            os.fsync(file.fileno())
        if num_ranks() > 1 and path.exists():
            path.replace(path.with_suffix(".previous"))
        path.with_suffix(".part").replace(path)

    def load(self, path: Path) -> None:
        saved = arrays_in(path)

        def under(name: str) -> dict[str, np.ndarray]:
            keys = [key for key in saved if key.startswith(f"{name}/")]
            return {key.removeprefix(f"{name}/"): saved[key] for key in keys}

        weights, parameters = under("weights"), list(self.cell.get_parameters())
        self.finished, rounds = saved["progress"].tolist()
        names, parts = {each.name for each in parameters}, {key.split("/")[0] for key in saved}
        is_same = weights.keys() == names and parts == {"progress", "curve", "weights", *self.parts}
        if rounds != self.rounds or not is_same:
            raise SystemExit(f"{path} is of another run. Pass the flags that it was started with.")
        for parameter in parameters:
            parameter.set_data(Tensor(weights[parameter.name]))
        shown = {name: part.set_state(under(name)) for name, part in self.parts.items()}
        self.observation, self.curve = shown["env"], saved["curve"].tolist()
        print(f"Resumed after round {self.finished} of {rounds}")


def arrays_in(path: Path) -> dict[str, np.ndarray]:
    try:
        with np.load(path) as file:
            return dict(file) | {"progress": file["progress"]}
    except Exception as error:  # Damage shows as any of a dozen errors.
        raise SystemExit(f"{path} is damaged ({error}). Start without --resume.") from None


def common_save(path: Path) -> Path | None:
    """This rank's file for the last round that all ranks saved: a kill may come between them."""
    saves = {}
    for file in filter(Path.exists, [path.with_suffix(".previous"), path]):
        saves[int(arrays_in(file)["progress"][0])] = file
    finished = least_of_ranks(max(saves, default=0))
    if not least_of_ranks(finished in saves or not finished):
        raise SystemExit(f"Not every rank has a save of round {finished}. Start without --resume.")
    return saves.get(finished)
