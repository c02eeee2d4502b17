"""A stochastic policy: the user's network, and a head for each part of the action."""

import copy
import os
import secrets
from typing import Any, NamedTuple

import mindspore as ms
import numpy as np
from mindspore import Tensor, nn, ops

from mindspore_envs.bridge.copying import CopiesDeeply
from mindspore_envs.bridge.outline import (
    Outline,
    Tensors,
    concatenated,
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
from mindspore_envs.cells.masking import forget_where
from mindspore_envs.cells.policy.calling import ordered_like
from mindspore_envs.cells.policy.deployment import export_greedy
from mindspore_envs.cells.policy.examples import LastObservation, note_observation
from mindspore_envs.cells.policy.head_ops import HeadOps, head_for, operators_for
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
    layout_of,
    leaves_of,
    map_fields,
    parts_in,
)
from mindspore_envs.core.arguments import whole_number
from mindspore_envs.core.nests import Nest, map_leaves
from mindspore_envs.policy.head_inputs import (
    OWN_EXTRAS,
    HeadInputs,
    HeadNeeds,
    Places,
    Slot,
    find_inputs,
)
from mindspore_envs.policy.sampling import ActionSampler, stream_seed


class Actor(CopiesDeeply, nn.Cell):
    """Turns a network's output into actions that are drawn at random, and scores them.

    `actor(observation)` gives `(action, extras)`, and a recurrent `actor(observation, state)` gives
    `(action, state, extras)`. `extras["choice"]` is the raw draw, and `extras["log_prob"]` is its
    log-probability, summed over one agent's action. What `observation["action_mask"]` forbids is
    never chosen; where it forbids everything, the first value is. Any leading axes work.

    Args:
        network: A Cell. `network(observation)` gives the heads' inputs, or those and a dict of
            further tensors, which join `extras`. The inputs are one vector for each row, or for a
            nested action a nest of vectors. A recurrent one is
            `network(observation, state) -> (output, state)`.
        action_space: The environment's `action_space`.
        head: One of `heads`. By default `Categorical`, `Bernoulli` or `Gaussian`, as the space
            needs. For a nested action it may be a nest of heads, in which `None` or a missing key
            is the default.
        seed: The noise depends only on this, the number of calls so far, the row and the rank.
            Without it, `ms.set_seed` seeds the Actor. A copy of an Actor has noise of its own.
        state: For a recurrent network, the zeros of one row's state: a tensor, or a nest of them.
            With several agents, a row is one agent.

    Attributes:
        network: The network.
        head: The head, or a nest of them like the action.
        stream: A Parameter with the seed and the number of calls, which a checkpoint thus holds.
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
        leaves, chosen = leaves_of(space), _heads_by_path(space, head)
        heads = {path: head_for(leaf, chosen[path]) for path, leaf in leaves.items()}
        self._parts = tuple(
            operators_for(leaves[path], part, ".".join(map(str, ("head", *path))))
            for path, part in heads.items()
        )
        self._hold_heads(heads)
        self._needs = tuple(
            (path, part.distribution.widths, part.distribution.mask_width)
            for path, part in zip(leaves, self._parts, strict=True)
        )
        self._outline = take_apart(to_tensors(layout_of(space, "action")[0].blank(())))[0]
        self.stream = untrained(np.array([_stream_seed(seed), 0], np.int64), "stream")
        # How many copies were made since the stream last moved.
        self._copies: dict[tuple[int, ...], int] = {}
        sampler = ActionSampler([part.distribution for part in self._parts], rank())
        self._draw = StatefulFunction(sampler.draw, sampler.preview, [self.stream])
        self._follow_checkpoints()

    def __setstate__(self, state: Any) -> None:
        super().__setstate__(state)
        self._follow_checkpoints()

    def __deepcopy__(self, memo: dict[int, Any]) -> "Actor":
        """A copy draws noise of its own, which follows from this Actor's stream."""
        stream = tuple(self.stream.asnumpy().tolist())
        number = self._copies.get(stream, 0)
        self._copies = {stream: number + 1}
        twin = memo[id(self)] = type(self).__new__(type(self))
        twin.__setstate__(copy.deepcopy(self.__getstate__(), memo))
        twin.stream.set_data(np.array([stream_seed([*stream, number]), 0]))
        return twin

    def _follow_checkpoints(self) -> None:
        for parameter in self.get_parameters():
            load_in_place(parameter)

    def _hold_heads(self, heads: dict[Path, nn.Cell]) -> None:
        if () in heads:
            self.head = heads[()]
            return
        for index, (path, head) in enumerate(heads.items()):
            setattr(self, f"head_{index}", head)
            for parameter in head.get_parameters():
                if parameter.name == "head.epsilon":
                    parameter.name = ".".join(map(str, ("head", *path, "epsilon")))
        object.__setattr__(self, "head", layout_of(self.action_space, "")[0].join(heads.values()))

    def __call__(self, observation: Nest, state: Nest = None) -> tuple[Nest, ...]:
        if state is None:
            return super().__call__(as_variable(observation))
        return super().__call__(as_variable(observation), as_variable(state))

    def construct(self, observation: Nest, state: Nest = None) -> tuple[Nest, ...]:
        output, state = self._network_step(observation, state)
        asked, extras = self._read(observation, output)
        drawn = self._draw(asked)
        sampled = [
            self._parts[at].sampled(asked[at][0], asked[at][1], drawn[at])
            for at in range(len(asked))
        ]
        choice = put_together(self._outline, [part[0] for part in sampled])
        action = put_together(self._outline, [part[1] for part in sampled])
        keys = OWN_EXTRAS + tuple(extras.keys())
        own = (choice, _total([part[2] for part in sampled]))
        values = concatenated(own, tuple(extras.values()))
        extras = {keys[at]: values[at] for at in range(len(keys))}
        return (action, state, extras) if self._is_recurrent else (action, extras)

    def greedy(self, observation: Nest, state: Nest = None) -> Nest:
        """The likeliest action. It draws nothing.

        A recurrent actor gives `(action, state, {})`, which is a policy's form for `evaluate`.
        """
        output, state = self._network_step(observation, state)
        asked = self._read(observation, output)[0]  # MindSpore warns of an unused variable.
        best = [self._parts[at].best(asked[at][0], asked[at][1]) for at in range(len(asked))]
        action = put_together(self._outline, best)
        return (action, state, {}) if self._is_recurrent else action

    def score(
        self,
        observation: Nest,
        choice: Nest,
        state: Nest = None,
        done: Any = None,
        extras: bool = False,
    ) -> tuple[Nest, ...]:
        """The log-probability of each row's choice, and the entropy, both with gradients.

        The log-probability of a discrete choice that is out of range is NaN. With `extras=True`, a
        third result is the network's dict of further tensors, such as a value, also with gradients.

        A recurrent actor takes a time-major trajectory, the `state` before its first step, and its
        `done`, after which a row's state starts again from zeros. The time to compile it hardly
        grows with the number of steps.
        """
        if self._is_recurrent:
            _check_given("score", "done", done is not None)
            output = self._replay(observation, state, as_tensor(done))
        else:
            output = self._network_step(observation, state)[0]
        asked, further = self._read(observation, output)
        choices = tensors_of(map_fields(_as_tensor, self.action_space, choice))
        scores = [
            self._parts[at].score(asked[at][0], asked[at][1], choices[at])
            for at in range(len(asked))
        ]
        log_prob, entropy = _total([x[0] for x in scores]), _total([x[1] for x in scores])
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
        like `observation.goal` or `state.0`. Layers such as Dropout are outside training mode.

        Args:
            path: It ends in `.onnx`, which needs the `host` extra, or in `.mindir`, whose inputs
                and outputs go by the order above. An existing file is replaced whole.
            env: The environment that the Actor acts in. The file then holds its wrapper cells: it
                takes the observations, and gives the actions, of what `make` returned. Without it,
                the file takes observations of the form that the Actor was last given.
            batch_size: The rows that a MindIR file takes; by default, the number of instances. An
                ONNX file takes any number.
        """
        export_greedy(self, self._row_state, self._last_observation, path, env, batch_size)

    def initial_state(self) -> Nest:
        """A recurrent actor's zeros, for every row of the batch that its `action_space` has."""
        if not self._is_recurrent:
            raise ValueError("This Actor is not recurrent. Build it with state= if it should be.")
        lead = next(iter(leaves_of(self.action_space).values())).batch_shape
        zeros = map_leaves(lambda row: np.zeros(lead + row.shape, row.dtype), self._row_state)
        return as_variable(to_tensors(zeros))

    def _network_step(self, observation: Nest, state: Nest) -> tuple[Nest, Nest]:
        _check_recurrence(self._is_recurrent, state is not None)
        if not self._is_recurrent:
            return self.network(observation), None
        result = self.network(observation, state)
        check_pair(isinstance(result, tuple) and len(result) == 2)
        return result[0], ordered_like(state, result[1])

    def _replay(self, observation: Nest, state: Nest, done: Tensor) -> Nest:
        """The network's outputs over a trajectory."""
        outline, sequence = take_apart((observation, done))
        state_outline, held = take_apart(state)
        output_outline, outputs, _ = self._span(outline, state_outline, sequence, held)
        return put_together(output_outline, outputs)

    # Calls with the same shapes share one compiled function, so the graph holds one step, and at
    # most two spans for each halving. A `while` loop would copy all the outputs at every turn.
    # Keep it a method: given the step as an argument, MindSpore mistakes a dict's gradient.
    @ms.no_inline
    def _span(
        self, outline: Outline, state_outline: Outline, sequence: Tensors, held: Tensors
    ) -> tuple[Outline, Tensors, Tensors]:
        """The outputs over some steps, and the state after them."""
        if sequence[0].shape[0] == 1:
            observation, done = put_together(outline, only_step(sequence))
            state = put_together(state_outline, with_gradients_of_floats(held))
            output, state = self._network_step(observation, state)
            kept = tensors_of(forget_where(done.astype(ms.bool_), state))
            output_outline, outputs = take_apart(output)
            return output_outline, as_sequence(outputs), with_gradients_of_floats(kept)
        first, second = halves(sequence)
        output_outline, early, middle = self._span(outline, state_outline, first, held)
        _, late, last = self._span(outline, state_outline, second, middle)
        return output_outline, joined(early, late), last

    def _read(self, observation: Nest, output: Nest) -> tuple[Any, Nest]:
        """What each head is asked, and the network's extras."""
        seen_outline, seen = take_apart(observation)
        outline, given = take_apart(output)
        lead, has_extras, inputs, masks = _head_inputs(outline, seen_outline, self._needs)
        note_observation(self._last_observation, seen_outline, lead)
        asked = [
            (
                tuple([_vector(given, place, lead).astype(ms.float32) for place in inputs[at]]),
                _flags(seen, masks[at], lead),
                self._parts[at].setting,
            )
            for at in range(len(inputs))
        ]
        return tuple(asked), output[1] if has_extras else {}


class ActorInternals(NamedTuple):
    """What the library's other cells know of an Actor."""

    parts: tuple[HeadOps, ...]
    needs: list[HeadNeeds]
    row_state: Nest
    last_observation: LastObservation


def internals_of(actor: Actor) -> ActorInternals:
    needs = [HeadNeeds(*part) for part in actor._needs]
    return ActorInternals(actor._parts, needs, actor._row_state, actor._last_observation)


def slots_of(outline: Outline) -> Nest:
    shapes = [node[1] for node in outline if node[0] == "tensor"]
    return put_together(outline, [Slot(index, shape) for index, shape in enumerate(shapes)])


@ops.constexpr(check=False)
def _head_inputs(output: Outline, observation: Outline, needs: tuple[Any, ...]) -> tuple[Any, ...]:
    found: HeadInputs = find_inputs(
        slots_of(output), slots_of(observation), [HeadNeeds(*w) for w in needs]
    )
    return tuple(found)


def _vector(tensors: Tensors, place: tuple[int, int, int], lead: tuple[int, ...]) -> Tensor:
    index, start, stop = place
    tensor = tensors[index]
    if tensor.ndim != len(lead) + 1:
        tensor = tensor.reshape(lead + (-1,))
    return tensor if stop - start == tensor.shape[-1] else tensor[..., start:stop]


def _flags(tensors: Tensors, places: Places, lead: tuple[int, ...]) -> Any:
    if len(places) < 2:
        return _vector(tensors, places[0], lead) if places else None
    return ops.cat([_vector(tensors, place, lead).astype(ms.bool_) for place in places], -1)


def _total(terms: list[Tensor]) -> Tensor:
    total = terms[0]
    for term in terms[1:]:
        total = total + term
    return total


def _as_tensor(leaf: Space, x: Any, path: Path) -> Tensor:
    return as_tensor(x)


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
def check_pair(is_pair: bool) -> bool:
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
    """One head stands for every part beneath it."""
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
