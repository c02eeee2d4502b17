"""The loop of a policy that runs beside its instances: network, draw, step, record."""

import dataclasses
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from mindspore_envs.batch.rollouts import Steps
from mindspore_envs.batch.trajectory_buffer import TrajectoryBuffer
from mindspore_envs.core.nests import Array, Nest, leaves, map_leaves
from mindspore_envs.policy.distributions import NOT_FINITE, Distribution
from mindspore_envs.policy.head_inputs import HeadInputs, Places
from mindspore_envs.policy.network import Model, Network
from mindspore_envs.spaces.field import Shape
from mindspore_envs.transforms.base import Memory, Rows, Statistics, Transform

# Noise and log-probabilities are worked out for about this many values at once, across steps:
# enough to hide NumPy's cost for each call, and few enough to stay in the cache.
_BLOCK = 2**16


@dataclasses.dataclass
class Policy:
    """An actor after its export. The model takes the observation's fields, and then the state.

    Attributes:
        weights: The shape and dtype of each of its Parameters.
        settings: For each part of the action, the number of its head's Parameter, or `None`.
        agents: The axis between the instances and one agent's action, if there is one.
        extras: A nest of the numbers of the model's outputs that are recorded.
        state: The numbers of those that are fed back.
        rank: That of the process which holds the actor.
    """

    model: Model
    weights: list[tuple[Shape, Any]]
    distributions: Sequence[Distribution]
    settings: list[int | None]
    head_inputs: HeadInputs
    agents: Shape
    extras: Nest
    state: list[int]
    rank: int


class RolloutRequest(NamedTuple):
    """What differs between rollouts, besides the buffer. The lists have an item a transform."""

    seed: int
    calls: int
    statistics: list[Statistics]
    memory: list[Memory]


class _Part:
    """Draws and records one part of the action, in blocks of up to `block` steps."""

    def __init__(
        self, policy: Policy, index: int, network: Network, buffer: TrajectoryBuffer, block: int
    ) -> None:
        self._index, self._distribution = index, policy.distributions[index]
        self._lead = buffer.record["log_prob"].shape[1:]
        self._inputs = self._views(network.outputs, policy.head_inputs.inputs[index])
        self._masks = self._views(network.inputs, policy.head_inputs.masks[index])
        setting = policy.settings[index]
        self._setting = None if setting is None else buffer.weights[setting]
        self._choices, self._actions = (buffer.record[key][index] for key in ("choice", "action"))
        self._vectors = self._choices.reshape(len(self._choices), *self._lead, -1)
        self._are_single = all(values.dtype == np.float32 for values in self._inputs)
        self._terms = np.empty((block, *self._lead, *self._distribution.terms_shape), np.float32)
        # Plain terms are a view of the network's output, and need not be worked out at each step.
        terms = self._distribution.terms(self._inputs, None, self._setting)
        is_plain = self._are_single and not self._masks
        self._view = terms if is_plain and np.may_share_memory(terms, self._inputs[0]) else None

    def _views(self, arrays: list[Array], places: Places) -> list[Array]:
        return [arrays[at].reshape(*self._lead, -1)[..., start:stop] for at, start, stop in places]

    def draws(self, seed: int, calls: int, times: range, first_row: int) -> Iterator[Array]:
        """The action for each step of a block, from what the network has given by then."""
        distribution, inputs, view = self._distribution, self._inputs, self._view
        check, draw, action = distribution.check, distribution.draw, distribution.action
        calls_made = range(calls + times.start, calls + times.stop)
        noises = distribution.noise(seed, self._index, calls_made, first_row, self._lead)
        for noise, terms, vector, choice in zip(
            distribution.scaled(noises, self._setting),
            self._terms,
            self._vectors[times.start :],
            self._choices[times.start :],
            strict=False,
        ):
            if view is None:
                terms[...] = self._checked_terms()
            else:
                check(inputs, None)
                terms[...] = view
            vector[...] = draw(terms, noise)
            yield action(choice)

    def _checked_terms(self) -> Array:
        inputs, masks = self._inputs, self._masks
        if not self._are_single:
            inputs = [values.astype(np.float32) for values in inputs]
        mask = np.concatenate(masks, -1) if len(masks) > 1 else masks[0] if masks else None
        self._distribution.check(inputs, mask)
        return self._distribution.terms(inputs, mask, self._setting)

    def finish(self, times: slice) -> Array:
        """Record a block's actions, and give their log-probabilities."""
        self._actions[times] = self._distribution.action(self._choices[times])
        choices = self._vectors[times]
        with np.errstate(invalid="ignore"):
            return self._distribution.log_prob(self._terms[: len(choices)], choices, self._setting)


class RolloutLoop:
    """A `RolloutRunner`."""

    def __init__(
        self,
        policy: Policy,
        transforms: Sequence[Transform],
        steps: Steps,
        buffer: TrajectoryBuffer,
        first_id: int,
        cores: int,
        heartbeat: Callable[[], bool],
    ) -> None:
        self.buffer, self._steps, self._heartbeat = buffer, steps, heartbeat
        table, recorded = steps.table, buffer.record["results"]
        self._env_ids = first_id + np.arange(len(table.done))
        self._first_row = first_id * math.prod(policy.agents)
        self._network = network = Network(policy.model, buffer.weights, len(table.done), cores)
        values = sum(math.prod(part.noise_shape) for part in policy.distributions)
        log_probs = buffer.record["log_prob"]
        self._block = block = min(len(log_probs), max(1, _BLOCK // (values * log_probs[0].size)))
        self._parts = [
            _Part(policy, at, network, buffer, block) for at in range(len(policy.distributions))
        ]
        self._acting = [each for each in reversed(transforms) if each.changes_actions]
        self._observing = [(at, x) for at, x in enumerate(transforms) if x.changes_observations]
        self._needs_check = bool(steps.spec.team.agents) or steps.spec.team.obeys_mask
        done = table.done[None]
        self._came = Rows([field[None] for field in table.observation], done, done)
        self._seen = network.inputs[: len(table.observation)]
        remembered = network.inputs[len(table.observation) :]
        self._state = list(
            zip(remembered, [network.outputs[at] for at in policy.state], strict=True)
        )
        # A worker's table has no `restarted`; its pool writes that.
        keys = [key for key in recorded.info if key in table.info]
        self._needs_info = bool(keys)
        targets = [
            [column[1:] for column in leaves(recorded.observation)],
            [
                recorded.reward,
                recorded.done,
                *map(recorded.info.get, keys),
                buffer.record["extras"],
            ],
        ]
        sources = [
            table.observation,
            [table.reward, table.done, *map(table.info.get, keys)],
            [network.outputs[at] for at in leaves(policy.extras)],
        ]
        self._copies = list(zip(leaves(targets), leaves(sources), strict=True))

    def roll_out(self, request: RolloutRequest) -> None:
        log_probs = self.buffer.record["log_prob"]
        for array, value in zip(self._network.inputs, self.buffer.start, strict=True):
            array[...] = value
        self._network.take_weights()
        rows = slice(self._env_ids[0], self._env_ids[-1] + 1)
        memory = map_leaves(lambda column: column[rows], request.memory)
        for first in range(0, len(log_probs), self._block):
            last = min(first + self._block, len(log_probs))
            if not self._advance(range(first, last), request, memory):
                return
            log_probs[first:last] = sum(part.finish(slice(first, last)) for part in self._parts)
            if np.isnan(log_probs[first:last]).any():
                raise ValueError(NOT_FINITE)
        for array, (remembered, _) in zip(self.buffer.end, self._state, strict=True):
            array[...] = remembered

    def _advance(self, times: range, request: RolloutRequest, memory: list[Memory]) -> bool:
        """The hot loop. Returns whether it was left to finish."""
        table, heartbeat, infer = self._steps.table, self._heartbeat, self._network.run
        step = self._steps.step if self._needs_info else self._steps.step_without_info
        draws = [
            part.draws(request.seed, request.calls, times, self._first_row) for part in self._parts
        ]
        parts = list(zip(draws, table.action, strict=True))
        raw = list(zip(self._seen, table.observation, strict=True))
        for time in times:
            if not heartbeat():
                return False
            infer()
            if self._acting or self._needs_check:
                self._hand_over(list(map(next, draws)))
            else:
                for actions, column in parts:
                    column[...] = next(actions)
            step(None)
            for column, values in self._copies:
                column[time] = values
            if self._observing:
                self._show(request.statistics, memory)
            else:
                for seen, values in raw:
                    seen[...] = values
            for remembered, values in self._state:
                remembered[...] = values
                remembered[table.done] = 0
        return True

    def _hand_over(self, action: list[Array]) -> None:
        for transform in self._acting:
            action = transform.act(action)
        if self._needs_check:
            self._check_each_agents(action)
        for index, column in enumerate(self._steps.table.action):
            column[...] = action[index]

    def _show(self, statistics: list[Statistics], memory: list[Memory]) -> None:
        shown = self._came
        for at, transform in self._observing:
            shown, memory[at] = transform.apply(shown, statistics[at], memory[at])
        for index, seen in enumerate(self._seen):
            seen[...] = shown.observation[index]

    def _check_each_agents(self, action: list[Array]) -> None:
        """A head knows only the space that holds all agents' actions, and one may have fewer."""
        spec, observation = self._steps.spec, self._steps.table.results.observation
        whole = spec.action.join(
            part.astype(field.dtype) for part, field in zip(action, spec.action.fields, strict=True)
        )
        spec.action.check_action(whole, self._env_ids.shape)
        if spec.team.obeys_mask:
            moving = operator.itemgetter(self._steps.moving)
            spec.check_available(*map_leaves(moving, (action, observation, self._env_ids)))
