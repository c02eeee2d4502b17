"""A stochastic policy: the user's network, and a head for each part of the action."""

import copy
import functools
import itertools
import os
import secrets
from typing import Any, NamedTuple

import mindspore as ms
import numpy as np
from mindspore import Tensor, nn, ops

from mindspore_envs.bridge.copying import CopiesDeeply
from mindspore_envs.bridge.export.tracing import compiled_probe_of, probe_of
from mindspore_envs.bridge.outline import (
    Outline,
    Tensors,
    compiling,
    concatenated,
    forms_in,
    literal,
    put_together,
    take_apart,
    tensors_of,
)
from mindspore_envs.bridge.parameters import load_in_place, untrained
from mindspore_envs.bridge.ranks import rank
from mindspore_envs.bridge.runtime import outside_graphs
from mindspore_envs.bridge.stateful import StatefulFunction
from mindspore_envs.bridge.tensors import as_tensor, as_variable, to_numpy, to_tensors
from mindspore_envs.cells.environment import Environment
from mindspore_envs.cells.heads.base import built
from mindspore_envs.cells.heads.library import head_for
from mindspore_envs.cells.heads.parts import Part, total
from mindspore_envs.cells.masking import forget_where
from mindspore_envs.cells.nests import replaced
from mindspore_envs.cells.policy.calling import called, given_arguments, ordered_like
from mindspore_envs.cells.policy.deployment import export_greedy
from mindspore_envs.cells.policy.draws import EagerDraws, drawn
from mindspore_envs.cells.policy.examples import LastObservation, note_observation
from mindspore_envs.cells.policy.probes import ActorProbe
from mindspore_envs.cells.policy.sequences import (
    as_sequence,
    halves,
    joined,
    only_step,
    with_gradients_of_floats,
)
from mindspore_envs.cells.spaces.space import (
    Path,
    Space,
    each_field,
    layout_of,
    leaves_of,
    parts_in,
)
from mindspore_envs.core.arguments import whole_number
from mindspore_envs.core.nests import Nest, map_leaves
from mindspore_envs.policy.head_inputs import OWN_EXTRAS, HeadNeeds, Slices, Slot, find_inputs
from mindspore_envs.policy.sampling import NoiseSource, stream_seed

_numbers = itertools.count()


class Actor(CopiesDeeply, nn.Cell):
    """A stochastic policy: a Cell that draws actions from a network's output, and scores them.

    Call it to draw, use `greedy` for the likeliest action, and use `score` in a loss. All three
    work in a graph and eagerly, with any leading axes, such as time or agents. What
    `observation["action_mask"]` forbids is never chosen; where it forbids everything, the first
    value is.

    Args:
        network: A Cell. `network(observation)` gives the heads' inputs, or those and a dict of
            further tensors, which join `extras`. The inputs are one vector for each row, or for a
            nested action a nest of vectors. A recurrent one is
            `network(observation, state) -> (output, state)`.
        action_space: The environment's `action_space`.
        head: A `heads.Head`. By default it is `heads.Categorical`, `heads.Bernoulli` or
            `heads.Gaussian`, as the space needs. For a nested action it may be a nest of heads, in
            which `None` or a missing key is the default. One head for several parts is copied for
            each.
        seed: The noise depends only on this, the number of calls so far, the row and the rank.
            Without it, `ms.set_seed` seeds the Actor. A copy of an Actor has noise of its own.
        state: For a recurrent network, the zeros of one row's state: a tensor, or a nest of them.
            With several agents, a row is one agent.

    Attributes:
        network: The network.
        head: The head, or a nest of them like the action.
        stream: An int64 Parameter with the seed and the number of calls, which a checkpoint
            therefore holds.

    Raises:
        TypeError: `network` is not a Cell, or a head does not suit its part of the action.
        ValueError: `state` is not all zeros, or `head` names parts that the action lacks.

    Example:
        >>> env = make("CartPole-v1", 8)
        >>> network = nn.Dense(env.observation_space.size, env.action_space.num_values)
        >>> actor = Actor(network, env.action_space, seed=0)
        >>> action, extras = actor(env.reset())
        >>> env.step(action)[1].shape
        (8,)
    """

    def __init__(
        self,
        network: nn.Cell,
        action_space: Space,
        head: Any = None,
        seed: int | None = None,
        state: Nest = None,
    ) -> None:
        super().__init__(auto_prefix=False)
        if not isinstance(network, nn.Cell):
            raise TypeError(f"network must be a Cell, got {type(network).__name__}.")
        space = action_space if isinstance(action_space, Space) else Space(action_space)
        self.network, self.action_space = network, space
        self._row_state = _checked_state(state)
        self._is_recurrent = state is not None
        self._last_observation = LastObservation()
        self._outline = take_apart(to_tensors(layout_of(space, "action")[0].blank(())))[0]
        self.stream = untrained(np.array([_stream_seed(seed), 0], np.int64), "stream")
        # How many copies were made since the stream last moved.
        self._copies: dict[tuple[int, ...], int] = {}
        self._number = next(_numbers)
        self.head = head

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "head":
            self._take_heads(value)
        else:
            super().__setattr__(name, value)
        if name == "network":
            self._first_layer = _stock_first_layer(value)
        if name in ("head", "network"):
            self._follow_checkpoints()

    def __setstate__(self, state: Any) -> None:
        super().__setstate__(state)
        self._number = next(_numbers)
        self._follow_checkpoints()

    def __deepcopy__(self, memo: dict[int, Any]) -> "Actor":
        """Return a copy that draws noise of its own, seeded from this Actor's stream."""
        stream = tuple(self.stream.asnumpy().tolist())
        number = self._copies.get(stream, 0)
        self._copies = {stream: number + 1}
        twin = memo[id(self)] = type(self).__new__(type(self))
        twin.__setstate__(copy.deepcopy(self.__getstate__(), memo))
        twin.stream.set_data(np.array([stream_seed([*stream, number]), 0]))
        return twin

    def _follow_checkpoints(self) -> None:
        """Make the loading of a checkpoint reach graphs that are already compiled."""
        for parameter in self.get_parameters():
            load_in_place(parameter)

    def _take_heads(self, head: Any) -> None:
        """Give each part of the action its head, and build the operator that draws their noise."""
        leaves, chosen = leaves_of(self.action_space), _heads_by_path(self.action_space, head)
        heads = built({path: head_for(leaf, chosen[path]) for path, leaf in leaves.items()}, leaves)
        self._parts = tuple(
            Part(path, leaves[path], each, at) for at, (path, each) in enumerate(heads.items())
        )
        self._eager_draws = EagerDraws(self._parts)
        self._needs = tuple(part.needs for part in self._parts)
        self._source = source = NoiseSource([part.spec for part in self._parts], rank())
        self._noise = StatefulFunction(source.draw, source.preview, [self.stream])
        if () in heads:
            super().__setattr__("head", heads[()])
            return
        for index, each in enumerate(heads.values()):
            setattr(self, f"head_{index}", each)
        object.__setattr__(self, "head", layout_of(self.action_space, "")[0].join(heads.values()))

    def __call__(self, observation: Nest, state: Nest = None, context: Nest = None) -> Any:
        """Draw an action for each row of the observation.

        Args:
            observation: What the network takes: a tensor or a nest, with any leading axes.
            state: A recurrent Actor's state, from `initial_state` or from the last call.
            context: A nest of tensors, which the network gets as the keyword `context`.

        Returns:
            `(action, extras)`, or for a recurrent Actor `(action, state, extras)`.

            - `action` has the leading axes, and then the feature shape and dtype of the action
              space.
            - `extras["choice"]` is the raw draw, before it is scaled and clipped, in the form that
              `heads.Head` describes. Keep it for `score`.
            - `extras["log_prob"]` is its log-probability, summed over one agent's action: float32,
              with only the leading axes.
            - The network's own dict of further tensors is in `extras` too.

        Raises:
            ValueError: The network's output has the wrong width or is not finite, or `state` is
                missing for a recurrent Actor or given to another.

        Example:
            >>> actor = Actor(nn.Dense(4, 2), Space(spaces.Discrete(2)))
            >>> action, extras = actor(ops.ones((8, 4)))
            >>> action.shape, action.dtype, extras["log_prob"].shape
            ((8,), mindspore.int32, (8,))
        """
        return super().__call__(*given_arguments(observation, state, context))

    def construct(self, observation: Nest, state: Nest = None, context: Nest = None) -> Any:
        output, state = self._network_step(observation, state, context)
        outputs, masks, extras = self._read(observation, output)
        probe = self._probe(True)
        if probe is None:
            parts = self._parts
            asked = [(outputs[at], masks[at], parts[at].settings) for at in range(len(parts))]
            noises = self._noise(tuple(asked))
        else:
            outputs, masks = probe.outputs(outputs), probe.masks(masks)
            noises = probe.noises(outputs[0].shape[:-1])
        if compiling() or probe is not None:
            choices, actions, log_prob = drawn(self._parts, outputs, masks, noises)
        else:
            choices, actions, log_prob = self._eager_draws(outputs, masks, noises)
        action = put_together(self._outline, actions)
        extras = _with_own(put_together(self._outline, choices), log_prob, extras)
        return (action, state, extras) if self._is_recurrent else (action, extras)

    def greedy(self, observation: Nest, state: Nest = None, context: Nest = None) -> Nest:
        """Return the likeliest action for each row. It draws nothing.

        Args:
            observation: As for a call.
            state: As for a call.
            context: As for a call.

        Returns:
            The action, in the shape and dtype that a call gives. A recurrent Actor gives
            `(action, state, {})`, which is the form of a policy for `evaluate`.

        Raises:
            ValueError: The network's output has the wrong width, or `state` is missing for a
                recurrent Actor or given to another.

        Example:
            >>> actor = Actor(nn.Identity(), Space(spaces.Discrete(3)))
            >>> actor.greedy(Tensor([[0.0, 2.0, 1.0], [5.0, 2.0, 1.0]])).tolist()
            [1, 0]
        """
        output, state = self._network_step(observation, state, context)
        read, probe = self._read(observation, output), self._probe(False)
        outputs = read[0] if probe is None else probe.outputs(read[0])
        best = [self._parts[at].best(outputs[at], read[1][at]) for at in range(len(outputs))]
        action = put_together(self._outline, best)
        return (action, state, {}) if self._is_recurrent else action

    def _probe(self, draws: bool) -> Any:
        """Return this Actor's `ActorProbe` while it is being exported, and otherwise `None`."""
        if compiling():
            return compiled_probe_of((self._number, draws))
        build = functools.partial(ActorProbe, self, self._parts, draws)
        return probe_of((self._number, draws), build)

    def score(
        self,
        observation: Nest,
        choice: Nest,
        state: Nest = None,
        done: Any = None,
        extras: bool = False,
        context: Nest = None,
    ) -> tuple[Nest, ...]:
        """Work out the log-probability of earlier choices under the present weights, for a loss.

        A recurrent Actor takes a time-major trajectory, and runs its network over it again. The
        time to compile that hardly grows with the number of steps.

        Args:
            observation: The observations at which the choices were drawn, with any leading axes.
            choice: The `extras["choice"]` of those calls.
            state: For a recurrent Actor, its state before the trajectory's first step.
            done: For a recurrent Actor, the trajectory's `done`. After it, a row's state starts
                again from zeros.
            extras: Whether to return the network's dict of further tensors too, such as a value.
            context: As for a call.

        Returns:
            `(log_prob, entropy)`, both float32 with only the leading axes, and each summed over one
            agent's action. With `extras=True`, the network's dict is a third result. All carry
            gradients. The log-probability of a discrete choice that is out of range is NaN.

        Raises:
            ValueError: The choice has the wrong shape, or a recurrent Actor lacks `state` or
                `done`.

        Example:
            >>> actor = Actor(nn.Dense(3, 1), Space(spaces.Box(-2, 2, (1,))))
            >>> observation = ops.ones((8, 3))
            >>> action, extras = actor(observation)
            >>> log_prob, entropy = actor.score(observation, extras["choice"])
            >>> entropy.shape, np.allclose(log_prob.asnumpy(), extras["log_prob"].asnumpy(), 1e-4)
            ((8,), True)
        """
        if self._is_recurrent:
            _check_given("score", "done", done is not None)
            output = self._replay(observation, state, as_tensor(done), context)
        else:
            output = self._network_step(observation, state, context)[0]
        outputs, masks, further = self._read(observation, output)
        choices = each_field(_as_tensor, self.action_space, choice)
        scores = [
            self._parts[at].score(outputs[at], masks[at], choices[at]) for at in range(len(outputs))
        ]
        log_prob, entropy = total([x[0] for x in scores]), total([x[1] for x in scores])
        return (log_prob, entropy, further) if extras else (log_prob, entropy)

    @outside_graphs
    def export(
        self,
        path: str | os.PathLike[str],
        env: Environment | None = None,
        *,
        batch_size: int | None = None,
    ) -> None:
        """Write the greedy policy, with its present weights, as a file that needs none of our code.

        The file's inputs are `observation`, a recurrent Actor's `state`, and behind a
        `FrameStackEnv`, `frames` and `started`. Its outputs are `action`, `next_state`,
        `next_frames` and `next_started`. Each has a batch axis, and the part of a nest is named
        like `observation.goal` or `state.0`. Layers such as Dropout are outside training mode. A
        part of the observation that the action does not depend on may be left out of an ONNX file's
        inputs.

        Args:
            path: The file to write. It ends in `.onnx`, which needs the `host` extra, or in
                `.mindir`, whose inputs and outputs go by the order above. An existing file is
                replaced whole.
            env: The environment that the Actor acts in. The file then holds its wrapper cells: it
                takes the observations, and gives the actions, of what `make` returned. Without it,
                the file takes observations of the form that the Actor was last given.
            batch_size: The rows that a MindIR file takes; by default, the number of instances. An
                ONNX file takes any number.

        Raises:
            ValueError: The path has another ending, the form of the observation is unknown, or the
                file cannot hold the network or a wrapper cell. An older file then stays whole.

        Example:
            >>> import onnxruntime
            >>> env = make("CartPole-v1", 2)
            >>> Actor(nn.Dense(4, 2), env.action_space).export("policy.onnx", env)
            >>> session = onnxruntime.InferenceSession("policy.onnx")
            >>> (action,) = session.run(["action"], {"observation": np.ones((5, 4), np.float32)})
            >>> action.shape
            (5,)
        """
        export_greedy(self, self._row_state, self._last_observation, path, env, batch_size)

    def initial_state(self) -> Nest:
        """Return a recurrent Actor's first state, for every row of its `action_space`.

        Returns:
            Zeros nested like the constructor's `state`, in its dtypes, with the batch shape of the
            action space in front. For a team, that includes the agent axis.

        Raises:
            ValueError: The Actor is not recurrent.

        Example:
            >>> class Memory(nn.Cell):
            ...     def __init__(self):
            ...         super().__init__()
            ...         self.cell, self.last = nn.GRUCell(4, 16), nn.Dense(16, 2)
            ...
            ...     def construct(self, observation, state):
            ...         state = self.cell(observation, state)
            ...         return self.last(state), state
            >>> actor = Actor(Memory(), Space(spaces.Discrete(2), (8,)), state=ops.zeros(16))
            >>> action, state, extras = actor(ops.ones((8, 4)), actor.initial_state())
            >>> state.shape
            (8, 16)
        """
        if not self._is_recurrent:
            raise ValueError("This Actor is not recurrent. Build it with state= if it should be.")
        batch_shape = next(iter(leaves_of(self.action_space).values())).batch_shape
        zeros = map_leaves(
            lambda row: np.zeros(batch_shape + row.shape, row.dtype), self._row_state
        )
        return as_variable(to_tensors(zeros))

    def _network_step(self, observation: Nest, state: Nest, context: Nest) -> tuple[Nest, Nest]:
        """Call the network once, and return its output and its next state or `None`."""
        _check_recurrence(self._is_recurrent, state is not None)
        if isinstance(observation, (dict, tuple)):
            _check_takes_parts(self._first_layer)
        if not self._is_recurrent:
            return called(self.network, observation, None, context), None
        result = called(self.network, observation, state, context)
        _check_pair(isinstance(result, tuple) and len(result) == 2)
        return result[0], ordered_like(state, result[1])

    def _replay(self, observation: Nest, state: Nest, done: Tensor, context: Nest) -> Nest:
        """Run a recurrent network over a trajectory, and return its time-major outputs."""
        outline, sequence = take_apart((observation, done))
        state_outline, held = take_apart((state, context))
        output_outline, outputs, _ = self._span(outline, state_outline, sequence, held)
        return put_together(output_outline, outputs)

    # Calls with the same shapes share one compiled function, so the graph holds one step, and at
    # most two spans for each halving. A `while` loop would copy all the outputs at every turn.
    # Keep it a method: given the step as an argument, MindSpore mistakes a dict's gradient.
    @ms.no_inline
    def _span(
        self, outline: Outline, state_outline: Outline, sequence: Tensors, held: Tensors
    ) -> tuple[Outline, Tensors, Tensors]:
        """Run the network over a span of steps, by halving the span until one step is left.

        `held` has the tensors of the state and the context. The results are the outline and the
        tensors of the outputs, and `held` after the last step.
        """
        if sequence[0].shape[0] == 1:
            observation, done = put_together(outline, only_step(sequence))
            state, context = put_together(state_outline, with_gradients_of_floats(held))
            output, state = self._network_step(observation, state, context)
            kept = tensors_of((forget_where(done.astype(ms.bool_), state), context))
            output_outline, outputs = take_apart(output)
            return output_outline, as_sequence(outputs), with_gradients_of_floats(kept)
        first, second = halves(sequence)
        output_outline, early, middle = self._span(outline, state_outline, first, held)
        _, late, last = self._span(outline, state_outline, second, middle)
        return output_outline, joined(early, late), last

    def _read(self, observation: Nest, output: Nest) -> tuple[Tensors, tuple[Any, ...], Nest]:
        """Return each head's input, each head's mask or `None`, and the network's extras."""
        seen_outline, seen = take_apart(observation)
        outline, given = take_apart(output)
        batch_shape, has_extras, inputs, masks = _head_inputs(outline, seen_outline, self._needs)
        note_observation(self._last_observation, seen_outline, batch_shape)
        outputs = tuple([_joined(given, slices, batch_shape, ms.float32) for slices in inputs])
        flags = tuple([_joined(seen, slices, batch_shape, ms.bool_) for slices in masks])
        return outputs, flags, output[1] if has_extras else {}


class ActorInternals(NamedTuple):
    """What the library's other cells know of an Actor."""

    parts: tuple[Part, ...]
    source: NoiseSource
    row_state: Nest
    # Actors are numbered as they are built or copied.
    number: int


def internals_of(actor: Actor) -> ActorInternals:
    return ActorInternals(actor._parts, actor._source, actor._row_state, actor._number)


def is_lone_actor(policy: Any) -> bool:
    """Return whether a policy is a *lone Actor*: an Actor itself, whose call is not overridden.

    A rollout may then draw its noise and work out its `log_prob` apart from the network's call.
    """
    return isinstance(policy, Actor) and all(
        getattr(type(policy), name) is getattr(Actor, name) for name in ("construct", "__call__")
    )


def settings_in(actor: Actor) -> tuple[Tensors, ...]:
    """Return, for each part of the action, the Parameters of its head that have limits."""
    return tuple([part.settings for part in actor._parts])


def unscored(actor: Actor, observation: Nest, state: Nest, context: Nest, noises: Tensors) -> Nest:
    """Draw with this noise, and return `(action, state, extras)` for `scored` to finish later.

    In place of `log_prob`, the extras have each head's input, and its mask or `()`.
    """
    output, state = actor._network_step(observation, state, context)
    outputs, masks, extras = actor._read(observation, output)
    parts = actor._parts
    pairs = [parts[at].sampled(outputs[at], masks[at], noises[at]) for at in range(len(parts))]
    choice = put_together(actor._outline, [pair[0] for pair in pairs])
    action = put_together(actor._outline, [pair[1] for pair in pairs])
    asked = [(outputs[at], () if masks[at] is None else masks[at]) for at in range(len(outputs))]
    return action, state, _with_own(choice, tuple(asked), extras)


def scored(actor: Actor, extras: dict[str, Nest]) -> dict[str, Nest]:
    """Return the extras of any number of `unscored` steps, with their `log_prob` worked out."""
    parts, asked, choices = actor._parts, extras["log_prob"], tensors_of(extras["choice"])
    masks = [None if isinstance(pair[1], tuple) else pair[1] for pair in asked]
    scores = [parts[at].log_prob(asked[at][0], masks[at], choices[at]) for at in range(len(parts))]
    return replaced(extras, "log_prob", ops.stop_gradient(total(scores)))


def _with_own(choice: Nest, log_prob: Nest, extras: dict[str, Nest]) -> dict[str, Nest]:
    """Return the network's extras with the Actor's own `choice` and `log_prob` in front."""
    keys = OWN_EXTRAS + tuple(extras.keys())
    values = concatenated((choice, log_prob), tuple(extras.values()))
    return {literal(keys[at]).value: values[at] for at in range(len(keys))}


def _slots_of(outline: Outline) -> Nest:
    shapes = [shape for shape, _ in forms_in(outline)]
    return put_together(outline, [Slot(index, shape) for index, shape in enumerate(shapes)])


@ops.constexpr(check=False)
def _head_inputs(output: Outline, observation: Outline, needs: tuple[Any, ...]) -> tuple[Any, ...]:
    parts = [HeadNeeds(*part) for part in needs]
    return tuple(find_inputs(_slots_of(output), _slots_of(observation), parts))


def _joined(tensors: Tensors, slices: Slices, batch_shape: tuple[int, ...], dtype: Any) -> Any:
    """Join these slices of the tensors into one vector, or return `None` if there are none."""
    vectors = [_vector(tensors, where, batch_shape, dtype) for where in slices]
    if len(vectors) < 2:
        return vectors[0] if vectors else None
    return ops.cat(tuple(vectors), -1)


def _vector(
    tensors: Tensors, where: tuple[int, int, int], batch_shape: tuple[int, ...], dtype: Any
) -> Tensor:
    index, start, stop = where
    tensor = tensors[index]
    if tensor.ndim != len(batch_shape) + 1:
        tensor = tensor.reshape(batch_shape + (-1,))
    vector = tensor if stop - start == tensor.shape[-1] else tensor[..., start:stop]
    return vector if vector.dtype == dtype else vector.astype(dtype)


def _as_tensor(leaf: Space, x: Any, path: Path) -> Tensor:
    return as_tensor(x)


def _stock_first_layer(network: Any) -> str:
    """Name the layer that a network starts with, if it is known to take only a tensor."""
    while type(network) is nn.SequentialCell and len(network):
        network = network[0]
    takes_tensor = type(network) in (nn.Dense, nn.Conv1d, nn.Conv2d, nn.Flatten, nn.LayerNorm)
    return type(network).__name__ if takes_tensor else ""


@ops.constexpr
def _check_takes_parts(first_layer: str) -> bool:
    if first_layer:
        raise TypeError(
            f"The observation has several parts, and the network starts with nn.{first_layer}, "
            "which takes one tensor. Write a Cell that first joins them with "
            "observation_space.flatten(observation), which gives observation_space.size values."
        )
    return True


@ops.constexpr
def _check_recurrence(is_recurrent: bool, has_state: bool) -> bool:
    if has_state and not is_recurrent:
        raise ValueError("This Actor takes no state. Build it with state= if it is recurrent.")
    return _check_given("A call", "state", has_state) if is_recurrent else True


@ops.constexpr
def _check_given(method: str, argument: str, is_given: bool) -> bool:
    if not is_given:
        first = " actor.initial_state() gives the first." if argument == "state" else ""
        raise ValueError(f"{method} of a recurrent Actor needs {argument} as well.{first}")
    return True


@ops.constexpr
def _check_pair(is_pair: bool) -> bool:
    if not is_pair:
        raise TypeError("A recurrent network must return (output, state).")
    return True


def _stream_seed(seed: int | None) -> int:
    if seed is not None:
        return stream_seed(whole_number("seed", seed, least=0))
    if ms.get_seed() is None:
        return stream_seed(secrets.randbits(63))
    # `ms.set_seed` seeds NumPy's global generator, from which each Actor takes a seed of its own.
    return stream_seed(int(np.random.randint(2**63, dtype=np.int64)))  # noqa: NPY002


def _checked_state(state: Nest) -> Nest:
    def checked(value: Any) -> Any:
        row = np.array(to_numpy(value))
        if not isinstance(value, (Tensor, np.ndarray)) or row.any():
            raise ValueError(
                "state must be one row's zeros, such as ops.zeros(64), or a nest of them, since a "
                f"row goes back to zeros when its episode ends. Got {value!r:.60}."
            )
        # NumPy's default would not fit the network's weights.
        is_default = isinstance(value, np.ndarray) and row.dtype == np.float64
        return row.astype(np.float32) if is_default else row

    return None if state is None else _as_tuples(map_leaves(checked, state))


def _as_tuples(nest: Nest) -> Nest:
    if isinstance(nest, dict):
        return {key: _as_tuples(part) for key, part in nest.items()}
    return tuple(map(_as_tuples, nest)) if isinstance(nest, (tuple, list)) else nest


def _heads_by_path(space: Space, head: Any) -> dict[Path, Any]:
    """Return the head given for each leaf of the action. A head serves all leaves beneath it."""
    if not isinstance(head, (dict, tuple, list)):
        return dict.fromkeys(leaves_of(space), head)
    parts = parts_in(space)
    parts = parts if isinstance(parts, dict) else dict(enumerate(parts))
    given = head if isinstance(head, dict) else dict(enumerate(head))
    if not parts or given.keys() - parts.keys():
        raise ValueError(f"head names the parts {list(given)}, and the action has {list(parts)}.")
    return {
        (key, *path): chosen
        for key, part in parts.items()
        for path, chosen in _heads_by_path(part, given.get(key)).items()
    }
