"""Small networks for actors."""

import mindspore as ms
import numpy as np
from mindspore import Tensor, nn, ops

from mindspore_envs import Actor


def dense(inputs, outputs, seed=0):
    rng = np.random.default_rng(seed)
    weight, bias = (
        Tensor(rng.normal(0, 0.5, shape), ms.float32) for shape in [(outputs, inputs), outputs]
    )
    return nn.Dense(inputs, outputs, weight, bias)


class Through(nn.Cell):
    """The observation is the head's input, or holds it as `x`."""

    def construct(self, observation):
        return observation["x"] if isinstance(observation, dict) else observation


class Applies(nn.Cell):
    """`function(layer, observation)`."""

    def __init__(self, function, inputs=3, outputs=4):
        super().__init__()
        self.function, self.layer = function, dense(inputs, outputs)

    def construct(self, observation):
        return self.function(self.layer, observation)


class Mlp(nn.Cell):
    """For any observation. It gives a value too."""

    def __init__(self, space, outputs):
        super().__init__()
        self.space = space
        self.first, self.last, self.critic = (
            dense(space.size, 8),
            dense(8, outputs, 1),
            dense(8, 1, 2),
        )

    def construct(self, observation):
        hidden = ops.tanh(self.first(self.space.flatten(observation)))
        return self.last(hidden), {"value": self.critic(hidden).squeeze(-1)}


class Remembers(Mlp):
    """Its state is a hidden vector, and the previous features as they came."""

    def __init__(self, space, outputs):
        super().__init__(space, outputs)
        self.again, self.earlier = dense(8, 8, 3), dense(space.size, 8, 4)

    def zeros(self):
        return {"hidden": ops.zeros(8), "seen": np.zeros(self.space.size)}

    def construct(self, observation, state):
        seen = self.space.flatten(observation)
        hidden = ops.tanh(
            self.first(seen) + self.again(state["hidden"]) + self.earlier(state["seen"])
        )
        return self.last(hidden), {"seen": seen, "hidden": hidden}


def actor_for(env, head=None, seed=0, width=1):
    network = Mlp(env.observation_space, width * env.action_space.num_values)
    return Actor(network, env.action_space, head, seed)


def recurrent_actor_for(env, seed=0):
    network = Remembers(env.observation_space, env.action_space.num_values)
    return Actor(network, env.action_space, seed=seed, state=network.zeros())
