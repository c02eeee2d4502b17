"""Host inference gives what graph inference gives, for every pair of features that combine."""

import functools
import itertools
import os
import signal

import numpy as np
import psutil
import pytest
from gymnasium import spaces
from gymnasium.wrappers import TransformReward
from mindspore import Tensor

from mindspore_envs import Actor, FrameStackEnv, ObsNormEnv, RewardNormEnv, Rollout, heads
from mindspore_envs.core.nests import map_leaves
from tests.scripted import Counter, Echo
from tests.scripted.games import Knockout
from tests.scripted.networks import Mlp, Remembers
from tests.scripted.policies import Fair, Halving, Laplace, League, Tempered
from tests.scripted.teams import Relay
from tests.support import assert_same, in_mode, numpy

SOURCES = {
    "plain": Counter,
    "box": functools.partial(Echo, spaces.Box(-3, 5, (2,))),
    "bits": functools.partial(Echo, spaces.MultiBinary(3)),
    "masked team": Relay,
    "masked turns": Knockout,
}
WRAPPERS = {
    "bare": lambda env: env,
    "stacked": lambda env: FrameStackEnv(env, 2),
    "normalised": lambda env: RewardNormEnv(ObsNormEnv(env, warmup=4)),
    "normalised stacks": lambda env: ObsNormEnv(FrameStackEnv(RewardNormEnv(env), 2), warmup=0),
    "own hooks": Halving,
    "own hooks among normalised stacks": lambda env: RewardNormEnv(
        Halving(ObsNormEnv(Halving(FrameStackEnv(env, 2)), warmup=0))
    ),
}
FEATURES = [
    list(SOURCES),
    list(WRAPPERS),
    ["default head", "other head", "own head"],
    ["feed-forward", "recurrent"],
    ["steady", "restarted"],
    ["one Actor", "two Actors and a context"],
    ["eager", "jit"],
]


def can_combine(source, wrappers, head, memory, *others):
    if source == "masked turns" and ("stack" in wrappers or memory == "recurrent"):
        return False
    return source != "bits" or (head != "other head" and "normalised" not in wrappers)


def covering_all_pairs():
    cases = [case for case in itertools.product(*FEATURES) if can_combine(*case)]
    pairs = {case: set(itertools.combinations(case, 2)) for case in cases}
    left = set().union(*pairs.values())
    while left:
        best = max(cases, key=lambda case: len(pairs[case] & left))
        left -= pairs[best]
        yield best


def actor_for(env, head, memory, seed=0):
    chosen, width = None, env.action_space.num_values
    if head == "other head" and env.action_space.is_discrete:
        chosen = heads.EpsilonGreedy(0.5)
    elif head == "other head":
        chosen, width = heads.SquashedGaussian(), 2 * width
    elif head == "own head":
        kinds = {spaces.Box: Laplace, spaces.MultiBinary: Fair, spaces.Discrete: Tempered}
        chosen = kinds[type(env.action_space.gymnasium)]()
    network = (Remembers if memory == "recurrent" else Mlp)(env.observation_space, width)
    state = network.zeros() if memory == "recurrent" else None
    return Actor(network, env.action_space, chosen, seed=seed, state=state)


def kill_a_worker(env):
    worker = env._driver.engine.shards[0].link._process.pid
    os.kill(worker, signal.SIGKILL)
    while psutil.Process(worker).status() != psutil.STATUS_ZOMBIE:
        pass


def played(build, inference, source, wrappers, head, memory, fate, cast, mode):
    """A first rollout, from which normalisers learn, and another once they are frozen."""
    workers = {"backend": "process", "num_workers": 2, "max_restarts": 2}
    inner = build(SOURCES[source], 3, seed=0, **(workers if fate == "restarted" else {}))
    env = WRAPPERS[wrappers](inner)
    policy = actor = actor_for(env, head, memory)
    state, context = actor.initial_state() if memory == "recurrent" else None, None
    if cast != "one Actor":
        policy = League(actor, actor_for(env, head, memory, seed=1))
        state, context = state and (state, state), {"seat": Tensor([1, 0, 1])}
    rollout = Rollout(env, policy, 5, inference=inference)
    carried = (env.reset(), state) if state else (env.reset(),)

    def collect(*carried):
        return rollout(*carried, context=context)

    run, results = in_mode(mode, collect), []
    for _ in range(2):
        if fate == "restarted":
            kill_a_worker(inner)
        results.append(run(*carried))
        carried = map_leaves(Tensor, results[-1][:-1])
        assert results[-1][-1]["info"].get("restarted", np.zeros(1)).sum() == 2 * (fate != "steady")
        for _, cell in env.cells_and_names():
            if isinstance(cell, (ObsNormEnv, RewardNormEnv)):
                cell.freeze()
    return (*results, numpy({each.name: each for each in rollout.get_parameters()}))


@pytest.mark.slow
@pytest.mark.parametrize("case", list(covering_all_pairs()), ids=", ".join)
def test_both_give_the_same(build, case):
    expected = played(build, "graph", *case[:-1], "eager")
    assert_same(played(build, "host", *case), expected, 2e-4)


@pytest.mark.slow
def test_both_give_the_same_when_the_graph_rollout_is_compiled(build):
    case = "masked team", "own hooks", "own head", "recurrent", "steady", "two Actors and a context"
    assert_same(played(build, "graph", *case, "jit"), played(build, "host", *case, "eager"), 2e-4)


def test_the_first_rollout_is_normalised(build):
    larger = functools.partial(TransformReward, func=lambda reward: 1000 * reward)
    env = RewardNormEnv(ObsNormEnv(build("Pendulum-v1", 8, seed=0, wrappers=[larger])))
    rollout = Rollout(env, actor_for(env, "default head", "feed-forward"), 32, inference="host")
    trajectory = numpy(rollout(env.reset())[1])
    assert np.median(np.abs(trajectory["reward"])) < 5 < np.abs(trajectory["raw"]["reward"]).mean()
