"""Collecting a trajectory, with the policy in the graph or beside the instances."""

import weakref
from collections.abc import Callable, Iterable
from typing import Any

from mindspore import nn, ops

from mindspore_envs.batch.engine_handle import CLOSED
from mindspore_envs.bridge.copying import CopiesDeeply
from mindspore_envs.bridge.outline import (
    compiling,
    take_apart,
)
from mindspore_envs.cells.environment import Environment, wiring_of
from mindspore_envs.cells.policy.calling import (
    as_context,
    check_context,
    check_memory_is_private,
    given_arguments,
)
from mindspore_envs.cells.policy.graph_inference import graph_inference
from mindspore_envs.cells.policy.host_inference import HostInference
from mindspore_envs.cells.policy.members import (
    cells_in,
    check_takes,
    ready_for_graphs,
    stream_separator,
)
from mindspore_envs.cells.spaces.space import leaves_of, parts_in
from mindspore_envs.cells.wrappers.chain import layers_of, normalizers_of
from mindspore_envs.core.arguments import whole_number
from mindspore_envs.core.nests import Nest
from mindspore_envs.policy.collector import Recording
from mindspore_envs.transforms.raw import RawValues

# The time to compile grows faster than the square of the fields, and beyond this takes minutes.
_MOST_COMPILED_FIELDS = 128


class Rollout(CopiesDeeply, nn.Cell):
    """A Cell that runs a policy in an environment for a fixed number of steps, and records them.

    Call it on its own, or inside a compiled training step. The time to compile it does not grow
    with `num_steps`.

    Args:
        env: An environment that resets itself.
        policy: An `Actor`, or any function or Cell. `policy(observation)` gives `action` or
            `(action, extras)`, where extras are a dict of tensors. A recurrent one is
            `policy(observation, state) -> (action, state, extras)`, and a row of its state goes
            back to zeros when its episode ends.
        num_steps: The length of each trajectory.
        keep: The info keys to store; all by default. `next_observation` doubles the memory. With
            `max_restarts`, `terminated` brings `restarted` with it.
        inference: With `"graph"`, MindSpore runs the policy at every step. With `"host"`, which is
            faster, the policy and the hooks of wrapper cells are exported to run beside the
            instances, and normalisers hold still within each rollout after the first. That needs
            the `host` extra.

    Attributes:
        policy: The policy. You may assign another, which calls that are not compiled yet follow.

    Raises:
        TypeError: `env` is not an `Environment`, or `policy` is not callable.
        ValueError: `env` does not reset itself, `keep` names a key that the info lacks, or host
            inference cannot export the policy.

    Example:
        >>> env = make("CartPole-v1", 4, seed=0)
        >>> rollout = Rollout(env, Actor(nn.Dense(4, 2), env.action_space), num_steps=8)
        >>> observation, trajectory = rollout(env.reset())
        >>> trajectory["observation"].shape, trajectory["extras"]["log_prob"].shape
        ((8, 4, 4), (8, 4))
    """

    def __init__(
        self,
        env: Environment,
        policy: Callable[..., Any],
        num_steps: int,
        keep: Iterable[str] | None = None,
        inference: str = "graph",
    ) -> None:
        super().__init__(auto_prefix=False)
        if not isinstance(env, Environment):
            raise TypeError(f"env must be an Environment, got {type(env).__name__}. Use make(env).")
        if not env.autoreset:
            raise ValueError(
                "Rollout needs an environment that resets itself. Pass autoreset=True to make; a "
                "subclass that starts the next episode in step sets autoreset = True."
            )
        if inference not in ("graph", "host"):
            raise ValueError(f'inference must be "graph" or "host", got {inference!r}.')
        self.env = env
        self.num_steps = whole_number("num_steps", num_steps)
        keys = _checked_keys(keep, tuple(parts_in(env.info_space)))
        self._fields = max(len(leaves_of(x)) for x in (env.observation_space, env.action_space))
        self._is_on_host = inference == "host"
        # Without `next_observation` no buffer could take the trajectory.
        chain = normalizers_of(env)[0]
        raw = RawValues(
            chain.transforms if "next_observation" in keys else (), chain.pipeline.layout
        )
        self._recording = Recording(self.num_steps, keys, raw)
        self._calls: Any = None
        self.policy = policy
        *_, innermost = map(wiring_of, layers_of(env))
        if innermost.driver is not None:
            innermost.releases.append(weakref.WeakMethod(self._release))

    def __setattr__(self, name: str, value: Any) -> None:
        if name != "policy":
            super().__setattr__(name, value)
            return
        if not callable(value):
            raise TypeError(f"policy must be callable, got {value!r}.")
        ready_for_graphs(cells_in(value) + cells_in(self.env))
        if not self._is_on_host:
            # It holds the same Cells as this one does, so it need not be a child.
            object.__setattr__(self, "_calls", graph_inference(self.env, value, self._recording))
        elif self._calls is None:
            self._calls = HostInference(self.env, value, self._recording)
        else:
            self._calls.take(value)
        self._set_streams_apart = stream_separator(cells_in(value))
        # A Cell's attribute cannot go from a Cell to a function.
        if hasattr(self, "policy"):
            delattr(self, "policy")
        super().__setattr__(name, value)

    def _release(self) -> None:
        """Free the trajectory's storage. A compiled function keeps this cell alive for ever."""
        self._recording.raw.forget()
        self._calls.close(CLOSED)

    def __call__(self, observation: Nest, state: Nest = None, context: Nest = None) -> Any:
        """Take `num_steps` steps in every instance, going on with the episodes that are running.

        Args:
            observation: The environment's latest observation, from `reset` or from the last call.
            state: A recurrent policy's state, with a row for each instance.
            context: A nest of tensors with a row for each instance, which the policy gets at every
                step as the keyword `context`.

        Returns:
            `(observation, trajectory)`, or with a recurrent policy
            `(observation, state, trajectory)`. The observation and the state are those to pass to
            the next call. The trajectory is a dict of tensors that carry no gradient. Each has a
            first axis of `num_steps`, and then the shape and dtype that it has in one step.

            - `observation` is what the policy saw, and `action` is what it chose.
            - `reward`, `done` and the dict `info` are what `Environment.step_with_info` gave.
            - `extras` is the dict that the policy gave.
            - `raw` is there behind normalisers, if `next_observation` is kept. It holds the values
              that a `ReplayBuffer` stores.

        Raises:
            ValueError: An argument or the policy's action has the wrong shape, the environment has
                not been reset, or a game in turns is given a state.
            EnvFailure: An instance failed.

        Example:
            >>> env = make("CartPole-v1", 2, seed=0)
            >>> rollout = Rollout(env, lambda seen, context: context, 3, keep=["terminated"])
            >>> observation, trajectory = rollout(env.reset(), context=Tensor([0, 1]))
            >>> trajectory["action"].tolist(), list(trajectory["info"])
            ([[0, 1], [0, 1], [0, 1]], ['terminated'])
        """
        check_takes(self.policy, context is not None)
        return super().__call__(*given_arguments(observation, state, context))

    def construct(self, observation: Nest, state: Nest = None, context: Nest = None) -> Any:
        if compiling() and not _can_compile(self._fields):
            return ()  # Not reached. It keeps the compiler from starting on the rest first.
        self._before_rollout(state, context)
        return self._calls.collect(observation, state, context)

    def send(self, observation: Nest, state: Nest = None, context: Nest = None) -> None:
        """Start a rollout with the weights as they are now, and return at once.

        You can learn from the last trajectory while this one is collected. Until `recv`, the
        environment refuses every call but `close`.

        Args:
            observation: As for a call.
            state: As for a call.
            context: As for a call.

        Raises:
            ValueError: The Rollout was not built with `inference="host"`, or the last `send` has
                not been received.

        Example:
            >>> env = make("CartPole-v1", 2, seed=0)
            >>> rollout = Rollout(env, Actor(nn.Dense(4, 2), env.action_space), 8, inference="host")
            >>> rollout.send(env.reset())
            >>> env.reset()
            Traceback (most recent call last):
            ValueError: A Rollout is collecting from this environment. Call its recv first.
            >>> observation, trajectory = rollout.recv()
        """
        _check_can_send(self._is_on_host)
        if not compiling():
            check_takes(self.policy, context is not None)
            context = as_context(context)
        self._before_rollout(state, context)
        self._calls.send(observation, state, context)

    def _before_rollout(self, state: Nest, context: Nest) -> bool:
        check_memory_is_private(self.env.turn_based, state is not None)
        check_context(take_apart(context)[0], self.env.done_space.shape)
        if self._set_streams_apart is not None:
            self._set_streams_apart()
        return True

    def recv(self) -> tuple[Nest, ...]:
        """Wait for the rollout that `send` started. Normalisers learn from it now.

        Returns:
            What a call would have returned at the moment of `send`.

        Raises:
            ValueError: Nothing was sent, or the Rollout was not built with `inference="host"`.
            EnvFailure: An instance failed.

        Example:
            >>> env = make("CartPole-v1", 2, seed=0)
            >>> rollout = Rollout(env, Actor(nn.Dense(4, 2), env.action_space), 8, inference="host")
            >>> rollout.send(env.reset())
            >>> observation, trajectory = rollout.recv()
            >>> trajectory["reward"].shape
            (8, 2)
        """
        _check_can_send(self._is_on_host)
        return self._calls.recv()


@ops.constexpr
def _can_compile(fields: int) -> bool:
    if fields > _MOST_COMPILED_FIELDS:
        raise ValueError(
            f"A compiled Rollout takes spaces of at most {_MOST_COMPILED_FIELDS} fields, and one "
            f"has {fields}. Call it outside the compiled function, or join the fields, as with "
            "make(..., wrappers=[gymnasium.wrappers.FlattenObservation])."
        )
    return True


@ops.constexpr
def _check_can_send(is_on_host: bool) -> bool:
    if not is_on_host:
        raise ValueError('send and recv need a Rollout that was built with inference="host".')
    return True


def _checked_keys(keep: Iterable[str] | None, available: tuple[str, ...]) -> tuple[str, ...]:
    if keep is None:
        return available
    keys = tuple(dict.fromkeys([keep] if isinstance(keep, str) else keep))
    for key in keys:
        if key not in available:
            raise ValueError(
                f"keep names {key!r}, and info has {list(available)}. Declare other keys with "
                "make(info=...)."
            )
    # Without it, whoever learns from the endings would take a lost step for a real one.
    if "terminated" in keys and "restarted" in available and "restarted" not in keys:
        return (*keys, "restarted")
    return keys
