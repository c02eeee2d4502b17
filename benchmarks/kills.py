"""Kill a worker in a step and again in a reset, compile a new Rollout, and watch for a hang."""

import argparse
import faulthandler
import os
import signal
import time
from collections.abc import Callable

import gymnasium
import mindspore as ms
from mindspore import Tensor

from mindspore_envs import EnvFailure, Rollout, make

HANG_SECONDS = 30


def policy(observation: Tensor) -> Tensor:
    return (observation[:, 2] > 0).astype(ms.int32)


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.kills", description=__doc__)
    parser.add_argument("--repeats", type=int, default=200)
    repeats = parser.parse_args().repeats

    class Mortal(gymnasium.Wrapper):
        pid = property(lambda self: os.getpid())

    env = make(
        "CartPole-v1", 2, backend="process", num_workers=2, wrappers=[Mortal], step_timeout=1
    )
    action = Tensor([0, 0])

    def kill_and_call(call: Callable[[], Tensor]) -> None:
        os.kill(env.get_attr("pid")[1], signal.SIGKILL)
        try:
            call().asnumpy()
        except EnvFailure:
            return
        raise SystemExit("A dead worker went unnoticed.")

    longest = 0.0
    for repeat in range(1, repeats + 1):
        # A hang ends the run, with the stack of every thread.
        faulthandler.dump_traceback_later(HANG_SECONDS, exit=True)
        started = time.monotonic()
        env.reset()

        def step() -> Tensor:
            return env.step(action)[1]

        kill_and_call(ms.jit(step))
        kill_and_call(env.reset)
        collect = ms.jit(Rollout(env, policy, 2, keep=()).construct)
        collect(env.reset())[0].asnumpy()
        longest = max(longest, time.monotonic() - started)
        print(f"{repeat} repeats with no hang; the longest took {longest:.1f} s", flush=True)
    faulthandler.cancel_dump_traceback_later()


if __name__ == "__main__":
    main()
