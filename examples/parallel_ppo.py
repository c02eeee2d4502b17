"""ppo.py on several ranks under msrun, and with --overlap collecting while it learns."""

import argparse
import os
import time
from pathlib import Path
from typing import Any

import mindspore as ms
import numpy as np
from mindspore import Tensor, communication, nn, ops
from ppo import PPO, Agent, argument_parser, in_mode, load_run, parse, run, save_run, schedule
from tqdm import trange

from mindspore_envs import Environment, map_nest, merge_statistics

HAS_RANKS = "MS_ROLE" in os.environ  # msrun sets it.
MOST_WEIGHT = 2.0  # Of one sample, so that a few unlikely ones do not make the whole gradient.


class ParallelPPO(PPO):
    def __init__(self, env: Environment, agent: Agent, args: argparse.Namespace) -> None:
        super().__init__(env, agent, args)
        if HAS_RANKS:
            ranks = communication.get_group_size()
            self.averaged = nn.DistributedGradReducer(self.optimizer.parameters, True, ranks)

    def descend(self, gradients: tuple) -> None:
        super().descend(self.averaged(gradients) if HAS_RANKS else gradients)

    def send(self, observation: Any) -> Any:
        self.rollout.send(observation)
        return observation

    def receive(self) -> tuple[Any, tuple, Tensor, Tensor]:
        observation, steps = self.rollout.recv()
        samples, info = self.brought_up_to_date(self.samples(steps)), steps["info"]
        return observation, samples, info["episode_return"], info["episode_over"]

    def brought_up_to_date(self, samples: tuple) -> tuple:
        """Weigh samples of the last policy as if the present one had drawn them.

        Clipping then keeps the next update near the present policy. Near the last one, it would
        undo the update that has just been made (Hilton et al., 2022).
        """
        observation, choice, old_log_prob, advantage, target = samples
        log_prob = self.agent.actor.score(observation, choice)[0]
        weight = (log_prob - old_log_prob).exp().clip(None, MOST_WEIGHT)
        return observation, choice, log_prob, weight * advantage, target


def train(ppo: ParallelPPO, args: argparse.Namespace, path: Path | None) -> list:
    collect, update, send, receive = (
        in_mode(each, args) for each in (ppo.collect, ppo.update, ppo.send, ppo.receive)
    )
    if args.resume and (saved := common_save(path)):
        first, curve, observation = load_run(saved, ppo)
        samples = waiting_samples(saved, ppo.env, args.overlap)
    else:
        first, curve, observation = 0, [], ppo.env.reset()
    saved_at = time.monotonic()
    for number in (bar := trange(first, ppo.rounds, initial=first, total=ppo.rounds, unit="round")):
        if args.overlap:
            send(observation)
            if number:
                update(samples, *schedule(ppo, args, number - 1))
            observation, samples, returns, over = receive()
        else:
            observation, samples, returns, over = collect(observation)
            update(samples, *schedule(ppo, args, number))
        merge_statistics(ppo.env)
        if (ended := returns.asnumpy()[over.asnumpy()]).size:
            curve.append(((number + 1) * ppo.round_size, float(ended.mean())))
            bar.set_postfix(steps=str(curve[-1][0]), score=curve[-1][1], refresh=False)
        # All ranks save after the same round, and keep the save before it.
        if path and least_of_ranks(time.monotonic() - saved_at >= args.save_every):
            waiting: list[Tensor] = []
            map_nest(waiting.append, samples if args.overlap else ())
            if path.exists():
                path.replace(path.with_suffix(".previous"))
            more = {f"waiting/{index}": each.asnumpy() for index, each in enumerate(waiting)}
            save_run(path, ppo, number + 1, curve, **more)
            saved_at = time.monotonic()
    if args.overlap:
        update(samples, *schedule(ppo, args, ppo.rounds - 1))
    return curve


def least_of_ranks(number: int) -> int:
    return int(ops.AllGather()(Tensor(np.int32([number]))).asnumpy().min()) if HAS_RANKS else number


def common_save(path: Path) -> Path | None:
    """This rank's file for the last round that all ranks saved: a kill may come between them."""
    saves = {}
    for file in filter(Path.exists, [path.with_suffix(".previous"), path]):
        try:
            with np.load(file) as arrays:
                saves[int(arrays["progress"][0])] = file
        except Exception as error:
            raise SystemExit(f"{file} is damaged ({error}). Start without --resume.") from None
    finished = least_of_ranks(max(saves, default=0))
    if not least_of_ranks(finished in saves or not finished):
        raise SystemExit(f"Not every rank has a save of round {finished}. Start without --resume.")
    return saves.get(finished)


def waiting_samples(path: Path, env: Environment, overlap: bool) -> tuple:
    """With --overlap, a save holds the samples that the next round learns from."""
    with np.load(path) as file:
        if ("waiting/0" in file) != overlap:
            raise SystemExit(f"{path} is of another run. Pass its flags.")
        tensors = (Tensor(file[key]) for key in file if key.startswith("waiting/"))
        form = env.observation_space.boundary[0], env.action_space.boundary[0], 0, 0, 0
        return map_nest(lambda _: next(tensors), form if overlap else ())


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("--overlap", action="store_true", help="collect during each update")
    parser.add_argument("--threads", type=int, help="for each operator; 1 suits small networks")
    flags = parse(parser)
    if flags.threads:
        ms.device_context.cpu.op_tuning.threads_num(flags.threads)
    if HAS_RANKS:
        communication.init()
        flags.out /= f"rank{communication.get_rank()}"
    run(flags, ParallelPPO, train)


if __name__ == "__main__":
    main()
