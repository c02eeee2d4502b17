"""Compiles the library's cells under default settings, for a test that reads their graphs."""

import mindspore as ms
import numpy as np
from gymnasium import spaces
from mindspore import Tensor, ops

from mindspore_envs import (
    Actor,
    FrameStackEnv,
    ObsNormEnv,
    ReplayBuffer,
    RescaleAction,
    RewardNormEnv,
    Rollout,
    RunningMeanStd,
    Space,
    Wrapper,
    heads,
    make,
)
from mindspore_envs.bridge.stateful import HostState
from tests.scripted.networks import actor_for, dense
from tests.scripted.teams import Relay

# The graphs then assign their state, as they do on a device.
HostState.is_shared = lambda self: False

env = RewardNormEnv(ObsNormEnv(RescaleAction(make("Pendulum-v1", 2))))
apart = FrameStackEnv(ObsNormEnv(RescaleAction(Wrapper(make("Pendulum-v1", 2))), name="apart"), 2)
team = ObsNormEnv(make(Relay, 2), name="team")
actor = actor_for(env)
in_graph, on_host = Rollout(env, actor, 6), Rollout(env, actor, 2, inference="host")
buffer = ReplayBuffer(env, 64, n_step=2, prioritized=True)
frozen, statistics = ObsNormEnv(make("Pendulum-v1"), share=env.env), RunningMeanStd(3)

parts = {
    "categorical": spaces.MultiDiscrete([2, 3], start=[1, 1]),
    "greedy": spaces.Discrete(3),
    "bernoulli": spaces.MultiBinary(2),
    "gaussian": spaces.Box(-2, 2, (2,), np.float64),
    "whole": spaces.Box(0, 9, (2,), np.int64),
    "squashed": spaces.Box(-2, 2, (2,), np.float64),
}
space, KEYS = Space(spaces.Dict(parts), (2,)), tuple(parts)


class ForEveryHead(ms.nn.Cell):
    def __init__(self):
        super().__init__()
        self.layer = dense(3, 5)

    def construct(self, observation):
        y = self.layer(observation["x"])
        widths = {"categorical": 5, "greedy": 3, "squashed": 4}
        return {key: y[:, : widths.get(key, 2)] for key in KEYS}


chosen = {"greedy": heads.EpsilonGreedy(), "squashed": heads.SquashedGaussian()}
every_head = Actor(ForEveryHead(), space, chosen)
masks = {"categorical": ops.ones((2, 5), ms.bool_), "greedy": ops.ones((2, 3), ms.int8)}


@ms.jit
def collect(observation):
    shown = frozen.normalize(observation)
    observation, trajectory = in_graph(observation)
    buffer.add(trajectory)
    buffer.add(on_host(observation)[1])
    batch = buffer.sample(4)
    buffer.update_priorities(batch["index"], batch["reward"] * batch["discount"] * batch["weight"])
    apart.reset()
    stacked = apart.step(apart.action_space.sample())[0]
    return shown, stacked, team.observation_space.flatten(team.normalize(team.reset()))


def loss(x):
    statistics.add(x)
    observation = {"x": statistics(env.env.normalize(x)), "action_mask": masks}
    action, extras = every_head(observation)
    log_prob, entropy = every_head.score(observation, extras["choice"])
    flat = space.flatten(action) + space.flatten(space.clip(every_head.greedy(observation)))
    return (log_prob + entropy + extras["log_prob"]).sum() + flat.sum()


value_and_gradients = ms.value_and_grad(loss, 0, every_head.trainable_params())


@ms.jit
def learn(x, planted):
    results = value_and_gradients(x)
    return results, statistics(x.astype(ms.int32)), ops.atan(planted)


observation = env.reset()
collect(observation)[0].asnumpy()
learn(observation, Tensor(np.ones(())))[2].asnumpy()
