"""A rollout as one operator: the actor is exported, and runs beside the instances."""

import functools
from collections.abc import Callable
from typing import Any

import mindspore as ms
from mindspore import Tensor, ops

from mindspore_envs.bridge.export.check import CheckedExport, Use, on_trial, refusal
from mindspore_envs.bridge.export.flat import FlatNetwork, uncompiled
from mindspore_envs.bridge.outline import Outline, Tensors, compiling, put_together, take_apart
from mindspore_envs.bridge.ranks import rank
from mindspore_envs.bridge.stateful import StatefulFunction
from mindspore_envs.bridge.tensors import as_variable
from mindspore_envs.cells.environment import Environment, wiring_of
from mindspore_envs.cells.policy.actor import Actor, check_pair, internals_of, slots_of
from mindspore_envs.cells.policy.calling import check_acts_in, ordered_like
from mindspore_envs.cells.policy.examples import Examples, examples_of, note_observation
from mindspore_envs.cells.spaces.space import Space, in_order, layout_of
from mindspore_envs.cells.wrappers.chain import chain_of, layers_of
from mindspore_envs.core.nests import Nest, blank, leaves, map_leaves
from mindspore_envs.policy.collector import Collector
from mindspore_envs.policy.head_inputs import find_inputs
from mindspore_envs.policy.loop import Policy
from mindspore_envs.transforms.raw import RawValues


@ms.jit_class
class HostInference:
    def __init__(
        self,
        env: Environment,
        actor: Any,
        num_steps: int,
        keep: tuple[str, ...],
        raw: RawValues,
    ) -> None:
        chain = chain_of(env)
        driver = chain.driver or _refuse_environment(env)
        _check_actor(actor, env.action_space)
        self._space = env.observation_space
        self._weights = tuple(
            weight for weight in actor.get_parameters() if weight is not actor.stream
        )
        examples = examples_of(env, internals_of(actor).row_state)
        engine = driver.engine
        # Imitating the CPU's inexact tanh triples a small network's time. Without it, only a
        # Gaussian, whose deviation magnifies the difference, would be far from `score`.
        is_exact = ms.get_context("device_target") == "CPU" and not (
            engine.steps_are_cheap and env.action_space.is_discrete
        )
        use = Use(engine.largest_share, engine.size, num_steps, is_exact)
        with on_trial(self._weights):
            policy, export = _exported(actor, self._weights, examples, use)
        lead = (env.num_envs,) if env.batched else ()
        self._state = examples.state(lead) if policy.state else None
        self._state_outline = take_apart(self._state)[0]
        collector = Collector(
            driver, chain.pipeline, policy, num_steps, keep, raw, export.check_mode, self
        )
        parameters = (actor.stream, *chain.parameters)
        preview = functools.partial(_checked_preview, export, collector)
        self._collect = StatefulFunction(collector.collect, preview, parameters)
        self._send = StatefulFunction(
            collector.send, functools.partial(_no_result, preview), parameters
        )
        layout, leads = layout_of(self._space, "observation")
        seen = layout.join(
            blank(lead + x.shape, x.dtype) for x, lead in zip(layout.fields, leads, strict=True)
        )
        received = functools.partial(collector.preview, seen, (), ())
        self._recv = StatefulFunction(collector.recv, received, chain.parameters)
        self._check_network = export.check_values

    def close(self, why: str) -> None:
        for function in (self._collect, self._send, self._recv):
            function.close(why)

    def __call__(self, observation: Nest, state: Nest) -> tuple[Nest, ...]:
        observation, tensors = self._checked(observation, state)
        return self._returned(self._collect(observation, tensors, self._weights))

    def send(self, observation: Nest, state: Nest) -> None:
        observation, tensors = self._checked(observation, state)
        self._send(observation, tensors, self._weights)

    def recv(self) -> tuple[Nest, ...]:
        return self._returned(self._recv())

    def _checked(self, observation: Nest, state: Nest) -> tuple[Nest, Tensors]:
        if not compiling():
            self._check_network()
        outline, tensors = take_apart(ordered_like(self._state, state))
        _check_state(self._state_outline, outline)
        return in_order(self._space, observation), tensors

    def _returned(self, results: tuple[Nest, ...]) -> tuple[Nest, ...]:
        observation, tensors, trajectory = results
        if self._state is None:
            return observation, trajectory
        return observation, as_variable(put_together(self._state_outline, tensors)), trajectory


def _no_result(preview: Callable[..., Nest], *arguments: Nest) -> None:
    preview(*arguments)


def _checked_preview(export: CheckedExport, collector: Collector, *arguments: Nest) -> Nest:
    export.check_values()
    return collector.preview(*arguments)


def _refuse_environment(env: Environment) -> Any:
    cause = [cell for cell in layers_of(env) if not wiring_of(cell).fuses][-1]
    raise refusal(
        f"{type(cause).__name__} works in graph operators. Beside the instances there can be only "
        "what make returns, with ObsNormEnv, RewardNormEnv, FrameStackEnv and RescaleAction "
        "around it."
    )


def _check_actor(actor: Any, space: Space) -> None:
    if not isinstance(actor, Actor):
        raise refusal(f"the policy must be an Actor, and is a {type(actor).__name__}.")
    for method in ("construct", "__call__"):
        if getattr(type(actor), method) is not getattr(Actor, method):
            raise refusal(f"only an Actor's network is exported, and not its own {method}.")
    check_acts_in(actor.action_space, space)


def _exported(
    actor: Actor, weights: tuple[Any, ...], examples: Examples, use: Use
) -> tuple[Policy, CheckedExport]:
    parts, needs, row_state, last_observation = internals_of(actor)
    rows = use.rows
    arguments = map_leaves(Tensor, examples.arguments(rows))
    with uncompiled(actor.network):
        result = actor.network(*arguments)
    given, returned = (slots_of(take_apart(nest)[0]) for nest in (arguments, result))
    state: list[int] = []
    if row_state is not None:
        check_pair(isinstance(result, tuple) and len(result) == 2)
        following = ordered_like(arguments[1], result[1])
        _check_state(take_apart(arguments[1])[0], take_apart(following)[0])
        state = [slot.index for slot in leaves(ordered_like(given[1], returned[1]))]
        returned = returned[0]
    head_inputs = find_inputs(returned, given[0], needs)
    if head_inputs.lead != (rows, *examples.agents):
        raise ValueError(
            f"The network must give a vector for each row of {(rows, *examples.agents)}, and its "
            f"leading axes are {head_inputs.lead}."
        )
    note_observation(last_observation, take_apart(arguments[0])[0], head_inputs.lead)
    extras = map_leaves(lambda slot: slot.index, returned[1]) if head_inputs.has_extras else {}
    flat = FlatNetwork(actor.network, take_apart(arguments)[0])
    export = CheckedExport(flat, list(weights), examples, use)
    places = {id(weight): index for index, weight in enumerate(weights)}
    policy = Policy(
        export.model,
        [(weight.shape, weight.asnumpy().dtype) for weight in weights],
        [part.distribution for part in parts],
        [places.get(id(part.setting)) for part in parts],
        head_inputs,
        examples.agents,
        extras,
        state,
        rank(),
    )
    return policy, export


@ops.constexpr(check=False)
def _check_state(expected: Outline, given: Outline) -> bool:
    if given != expected:
        raise ValueError(
            f"The Actor's state must be {_described(expected)}, got {_described(given)}. A "
            "recurrent one starts from actor.initial_state(), and its network keeps that form."
        )
    return True


def _described(outline: Outline) -> Nest:
    tensors = [f"{node[2]} of shape {node[1]}" for node in outline if node[0] == "tensor"]
    return put_together(outline, tensors)
