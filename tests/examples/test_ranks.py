"""Data-parallel training on two real ranks, which talk over loopback."""

import os
import socket
import subprocess
import sys
import textwrap
from pathlib import Path

import mindspore as ms
import numpy as np
import pytest

from mindspore_envs import ObsNormEnv, merge_statistics
from tests.support import ROOT, assert_same, moments, moments_of, numpy


def msrun(*arguments, cwd):
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    programs = Path(sys.executable).parent
    flags = "--worker_num=2 --local_worker_num=2 --master_addr=127.0.0.1 --join=True --log_dir=log"
    command = [programs / "msrun", *flags.split(), f"--master_port={port}", *map(str, arguments)]
    paths = {"PYTHONPATH": str(ROOT), "PATH": f"{programs}{os.pathsep}{os.environ['PATH']}"}
    done = subprocess.run(command, cwd=cwd, env=os.environ | paths, capture_output=True, text=True)
    logs = [(cwd / "log" / f"worker_{rank}.log").read_text() for rank in range(2)]
    assert done.returncode == 0, "\n".join(logs)
    return logs


COLLECTS = """
    import mindspore as ms
    import numpy as np
    import pytest
    from mindspore import communication, nn
    from mindspore_envs import *

    communication.init()
    rank = communication.get_rank()
    env = RewardNormEnv(ObsNormEnv(make("Pendulum-v1", 2, seed=5), warmup=0), discount=0)
    network = nn.Dense(3, 1, "zeros", "zeros")
    twins = [Actor(network, env.action_space, seed=0) for _ in range(2)]
    rollout = Rollout(env, twins[0], 4, inference="host")
    observation, found = env.reset(), {}
    found["graph_choice"] = twins[1](observation)[1]["choice"]
    for number in range(3):
        observation, trajectory = rollout(observation)
        found |= {f"{key}/{number}": value for key, value in trajectory["raw"].items()}
        found[f"choice/{number}"] = trajectory["extras"]["choice"]
        if number != 1:
            merge_statistics(env)
    merge_statistics(env)
    found |= {each.name: each for each in rollout.get_parameters()}
    np.savez(f"{rank}.npz", **{key: value.asnumpy() for key, value in found.items()})

    env.statistics.count.set_data(rank + 1)
    with pytest.raises(ValueError, match="Load the same checkpoint on every rank"):
        merge_statistics(env)
    env.statistics.count.set_data(1)
    merge_statistics(env)
"""


TRAINS_TWICE = f"""
    import shutil
    import sys
    from pathlib import Path
    from mindspore import communication

    sys.path.insert(0, {str(ROOT / "examples")!r})
    import parallel_ppo
    import ppo

    ppo.Figure.savefig = ppo.report = lambda *_, **__: None
    parallel_ppo.main()
    folder = Path(f"runs/rank{{communication.get_rank()}}/Pendulum-v1")
    shutil.move(folder / "agent.ckpt", folder / "untouched.ckpt")
    if communication.get_rank() == 1:  # As if it had been killed before its last save.
        shutil.move(folder / "run.previous", folder / "run.npz")
    sys.argv.remove("--device=CPU")  # MindSpore takes it only once.
    parallel_ppo.main()
"""


@pytest.fixture(
    scope="module", params=["pynative", pytest.param("graph", marks=pytest.mark.extended)]
)
def launched(request, tmp_path_factory):
    """The folder and the logs. One launch serves all, since it costs more than the work."""
    folder = tmp_path_factory.mktemp("ranks")
    flags = "--env Pendulum-v1 --normalize --overlap --steps 192 --num-envs 4 --rollout-steps 16"
    flags += " --epochs 1 --minibatches 2 --save-every 0 --resume --device=CPU"
    (folder / "ranks.py").write_text(textwrap.dedent(TRAINS_TWICE + COLLECTS))
    return folder, msrun("ranks.py", *flags.split(), "--mode", request.param, cwd=folder)


@pytest.mark.slow
@pytest.mark.xdist_group("ranks")
def test_ranks_see_their_own_rows_and_end_with_the_statistics_of_all(build, launched):
    folder, _ = launched
    first, second = ranks = [dict(np.load(folder / f"{rank}.npz")) for rank in range(2)]

    starts = np.concatenate([each["observation.0/0"][0] for each in ranks])
    assert_same(starts, build("Pendulum-v1", 4, seed=5).reset())
    assert not np.isin(first["choice/0"], second["choice/0"]).any()
    for each in ranks:
        assert_same(each["graph_choice"], each["choice/0"][0], 1e-6)

    def rows(key, shape):
        arrays = [each[f"{key}/{number}"] for each in ranks for number in range(3)]
        return np.reshape(arrays, (-1, *shape))

    seen = np.concatenate([starts, rows("next_observation.0", (3,))])
    for name, counted in [("obs_norm", seen), ("reward_norm", rows("reward", ()))]:
        keys = [f"{name}.{part}" for part in ("count", "mean", "var")]
        assert_same(tuple(first[key] for key in keys), moments_of(counted), 1e-12)
        assert_same(*[tuple(each[key] for key in [*keys, "stream"]) for each in ranks])


@pytest.mark.slow
@pytest.mark.xdist_group("ranks")
def test_ppo_ends_alike_on_both_ranks_and_again_when_resumed_from_uneven_saves(launched):
    folder, logs = launched
    assert all("Resumed after round 2 of 3" in log for log in logs)
    first, *others = (
        numpy(ms.load_checkpoint(str(folder / f"runs/rank{rank}/Pendulum-v1/{name}.ckpt")))
        for name in ("untouched", "agent")
        for rank in range(2)
    )
    assert_same(tuple(others), (first,) * 3)
    assert (first["obs_norm.count"], first["reward_norm.count"]) == (2 * (192 + 4), 2 * 192)
    assert np.abs(first["head.log_std"] + 0.5).min() > 1e-3


def test_one_process_keeps_its_statistics(build):
    env = ObsNormEnv(build("Pendulum-v1", 3))
    env.reset()
    before = moments(env.statistics)
    merge_statistics(env)
    assert_same(moments(env.statistics), before)
    with pytest.raises(TypeError, match="merge_statistics cannot be part of a graph"):
        ms.jit(merge_statistics)(env)
