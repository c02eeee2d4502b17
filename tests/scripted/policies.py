"""Heads, policies and wrapper cells as users write them."""

import math

import mindspore as ms
import numpy as np
from gymnasium import spaces
from mindspore import Parameter, Tensor, nn, ops

from mindspore_envs import Space, Wrapper, heads
from mindspore_envs.cells.spaces.space import map_fields

LOG_TWO = math.log(2)


class Laplace(heads.Head):
    """For a Box. It learns its scale."""

    def build(self, space):
        self.log_scale = Parameter(Tensor(np.full(space.num_values, -1, np.float32)))

    def sample(self, output, noise):
        centred = noise - 0.5
        return output - self.log_scale.exp() * centred.sign() * ops.log1p(-2 * centred.abs())

    def score(self, output, choice):
        log_density = -(choice - output).abs() / self.log_scale.exp() - self.log_scale - LOG_TWO
        return log_density.sum(-1), (0 * output + self.log_scale + 1 + LOG_TWO).sum(-1)

    def greedy(self, output):
        return output


class Tempered(heads.Categorical):
    """A library head with a temperature. It takes the mask as its base does."""

    def sample(self, output, noise):
        return super().sample(output / 2, noise)

    def score(self, output, choice):
        return super().score(output / 2, choice)


class Fair(heads.Head):
    """For MultiBinary. Its output is the chance of each bit, after a sigmoid."""

    def sample(self, output, noise):
        return noise < ops.sigmoid(output)

    def score(self, output, choice):
        chance = ops.sigmoid(output)
        log_prob = ops.where(choice > 0, chance, 1 - chance).log().sum(-1)
        return log_prob, -log_prob

    def greedy(self, output):
        return output > 0


def chosen(first, second, is_first):
    """The rows of one of two tensors."""
    shape = is_first.shape + (1,) * (first.ndim - is_first.ndim)
    return ops.where(is_first.reshape(shape), first, second)


class League(nn.Cell):
    """Two Actors, of which a context picks one for each instance. It renames nothing."""

    def __init__(self, first, second):
        super().__init__(auto_prefix=False)
        self.first, self.second = first, second

    def construct(self, observation, state=None, context=None):
        is_first = context["seat"] == 0
        if state is None:
            one, other = self.first(observation), self.second(observation)
        else:
            one, other = self.first(observation, state[0]), self.second(observation, state[1])
        action = chosen(one[0], other[0], is_first)
        extras = {"log_prob": chosen(one[-1]["log_prob"], other[-1]["log_prob"], is_first)}
        return (action, extras) if state is None else (action, (one[1], other[1]), extras)


def halved(leaf, x, path):
    return x / 2 if x.dtype == ms.float32 else x


class Halving(Wrapper):
    """It halves float observations and actions, and scales the reward by a Parameter."""

    def __init__(self, env):
        super().__init__(env)
        self.gain = Parameter(Tensor(np.float32(3)), requires_grad=False)

    def observation(self, observation):
        return map_fields(halved, self.observation_space, observation)

    def action(self, action):
        return map_fields(halved, self.action_space, action)

    def reward(self, reward):
        return self.gain * reward - 1


class Splitting(Wrapper):
    """It makes a Dict of a vector."""

    def __init__(self, env):
        super().__init__(env)
        (width,) = env.observation_space.feature_shape
        parts = {"rest": spaces.Box(-9, 9, (width - 1,)), "first": spaces.Box(-9, 9, ())}
        self.observation_space = Space(spaces.Dict(list(parts.items())), env.done_space.shape)

    def observation(self, observation):
        return {"first": observation[..., 0], "rest": observation[..., 1:]}
