"""The Python that `bench` prints. It is a whole script, which this package never runs."""

import json
import math
from typing import Any

HIDDEN = 64

_FEATURES = """
class Features(nn.Cell):
    def construct(self, observation):
        return env.observation_space.flatten(observation)

"""
_ROLLOUT = """\
from mindspore import nn
from mindspore_envs import Actor, Rollout, make

env = {make}
{features}network = nn.SequentialCell(
    {first}nn.Dense(env.observation_space.size, {hidden}), nn.Tanh(),
    nn.Dense({hidden}, {hidden}), nn.Tanh(),
    nn.Dense({hidden}, env.action_space.num_values),
)
rollout = Rollout(env, Actor(network, env.action_space), {num_steps}, inference="{inference}")"""


def make_lines(source: str, num_envs: int, backend: str, env_kwargs: Any) -> str:
    return (
        f"from mindspore_envs import make\n\nenv = {_make(source, num_envs, backend, env_kwargs)}"
    )


def rollout_lines(
    source: str,
    num_envs: int,
    backend: str,
    env_kwargs: Any,
    is_vector: bool,
    num_steps: int,
    inference: str,
) -> str:
    return _ROLLOUT.format(
        make=_make(source, num_envs, backend, env_kwargs),
        features="" if is_vector else _FEATURES,
        first="" if is_vector else "Features(),\n    ",
        hidden=HIDDEN,
        num_steps=num_steps,
        inference=inference,
    )


def _make(source: str, num_envs: int, backend: str, env_kwargs: Any) -> str:
    more = f", env_kwargs={_literal(env_kwargs)}" if env_kwargs else ""
    return f'make({json.dumps(source, ensure_ascii=False)}, {num_envs}, backend="{backend}"{more})'


def _literal(value: Any) -> str:
    """Return Python source for a value from JSON. `repr` alone fails for infinity and NaN."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key!r}: {_literal(part)}" for key, part in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_literal, value)) + "]"
    is_nameless = isinstance(value, float) and not math.isfinite(value)
    return f'float("{value}")' if is_nameless else repr(value)
