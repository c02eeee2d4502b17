"""Finding the faults in a user's environment that stepping it would not report."""

import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from mindspore_envs.batch.moves import Transition
from mindspore_envs.bridge.tensors import to_numpy
from mindspore_envs.cells.environment import Environment
from mindspore_envs.cells.jit import jit
from mindspore_envs.cells.spaces.space import leaves_of
from mindspore_envs.compiled.env import CompiledEnv
from mindspore_envs.core.arguments import whole_number
from mindspore_envs.core.errors import EnvFailure
from mindspore_envs.core.nests import Nest, leaves, map_leaves
from mindspore_envs.engines.python.sources import named_object
from mindspore_envs.engines.registry import batch_size_of
from mindspore_envs.factory import make
from mindspore_envs.spaces.agents import ACTION_MASK

_INSTANCES = 4


class _Remedies(NamedTuple):
    same_episodes: str
    ignored_seed: str
    graph: str


_USE_THE_SEED = (
    "Draw only from a generator that is seeded by the seed that reset receives: in Gymnasium, call "
    "super().reset(seed=seed) and use self.np_random."
)
_MAY_BE_FIXED = "If the task has no randomness, this is expected."
_FOR_PYTHON = _Remedies(
    f"{_USE_THE_SEED} Fix no seed of your own. {_MAY_BE_FIXED}",
    f"{_USE_THE_SEED} Keep no state in the class or module. A dm_env receives no seed, so give "
    "make a list of factories that each build theirs with one.",
    'A graph steps it on another thread. If it is tied to one, use backend="process".',
)
_USE_A_SEED_METHOD = (
    "Give the class a method seed(self, seed) that seeds all that it draws from. An instance's own "
    "spaces are seeded for it."
)
_FOR_CELLS = _Remedies(
    f"{_USE_A_SEED_METHOD} Fix no seed of your own. {_MAY_BE_FIXED}",
    f"{_USE_A_SEED_METHOD} Keep no state in the class or module.",
    _FOR_PYTHON.graph,
)
_KEEP_TO_STATE = "Draw only from the rng that reset and step receive, and keep all else in state."
_FOR_COMPILED = _Remedies(
    f"Draw from the rng that reset and step receive. {_MAY_BE_FIXED}",
    _KEEP_TO_STATE,
    _KEEP_TO_STATE,
)


@dataclasses.dataclass(frozen=True)
class Finding:
    """One fault that `check_env` found.

    Attributes:
        problem: A sentence that says what was seen.
        remedy: A sentence that says what to do about it.

    Example:
        >>> def doubled(env):  # It keeps a space that its values no longer fit.
        ...     return gymnasium.wrappers.TransformObservation(env, lambda x: 2 * x, None)
        >>> findings = check_env("Pendulum-v1", steps=5, wrappers=[doubled])
        Field ...
        >>> findings[0].remedy
        'Widen the space, or clip the value.'
    """

    problem: str
    remedy: str


class _Trial(NamedTuple):
    start: Nest
    actions: list[Nest]
    steps: list[Transition]


def check_env(source: Any, steps: int = 200, **options: Any) -> list[Finding]:
    """Play an environment at random, print its spaces and its faults, and return the faults.

    It finds outputs that do not fit their spaces, ignored seeds, instances that play the same
    episode, and differences between graph and PyNative mode. In an `Environment` of your own, it
    also finds an `ops.PyFunc` whose declared dtypes or shapes are not those that it takes or gives.
    An exception in an instance is reported as a fault too.

    Args:
        source: An id, a class, a factory, a list of factories or a `CompiledEnv`, as for `make`.
        steps: How many steps each trial takes.
        options: Other arguments of `make`, such as `wrappers` and `env_kwargs`. By default there
            are four instances, and the seed is 0.

    Returns:
        A list with a `checking.Finding` for each fault. It is empty if there is none.

    Raises:
        TypeError: The source is an instance that is built already. The check has to build several.

    Example:
        >>> check_env("Pendulum-v1", steps=5)
        Field        Shape of an instance  Dtype    Space
        observation  (3,)                  float32  Box([-1. -1. -8.], [1. 1. 8.], (3,), float32)
        action       (1,)                  float32  Box(-2.0, 2.0, (1,), float32)
        reward       ()                    float32  Box(-inf, inf, (), float32)
        <BLANKLINE>
        No problems found.
        []
    """
    steps = whole_number("steps", steps)
    for item in source if isinstance(source, (list, tuple)) else [source]:
        if hasattr(item, "step") and not isinstance(item, (type, CompiledEnv)):
            raise TypeError(
                f"check_env builds its source several times, and this {type(item).__name__} is "
                "built already. Pass what you would give make, with the same options: an id, as in "
                '`check_env("CartPole-v1")`, a class, or a function that builds one instance.'
            )
    defaults: dict[str, Any] = {"num_envs": batch_size_of(source) or _INSTANCES, "seed": 0}

    def build() -> Environment:
        return make(source, **(defaults | options))

    findings: list[Finding] = []
    try:
        findings.extend(_findings(build, steps, _is_cell_class(source)))
        if _is_cell_class(source) and not findings:
            findings.extend(_faults_alone(source, options.get("env_kwargs") or {}))
    except EnvFailure as failure:
        findings.append(Finding(str(failure).strip(), "Mend that, and check again."))
    for finding in findings:
        print(f"\nProblem: {finding.problem}\nRemedy:  {finding.remedy}")
    print(f"\n{len(findings) or 'No'} problem{'s' * (len(findings) != 1)} found.")
    return findings


def random_policy(env: Environment) -> Callable[[Nest], Nest]:
    """Return a policy that draws legal actions at random. It works in a graph too."""
    space, parts = env.action_space, leaves_of(env.observation_space)
    mask_shape = (*space.batch_shape, space.num_values)
    is_masked = (ACTION_MASK,) in parts and parts[ACTION_MASK,].shape == mask_shape

    def policy(observation: Nest) -> Nest:
        return space.sample(observation[ACTION_MASK] if is_masked else None)

    return policy


def _is_cell_class(source: Any) -> bool:
    source = named_object(source.func if isinstance(source, functools.partial) else source)
    return isinstance(source, type) and issubclass(source, Environment)


def _findings(build: Callable[[], Environment], steps: int, is_cell: bool) -> Iterator[Finding]:
    with build() as env:
        print(_table(env))
        remedies = _FOR_CELLS if is_cell else _FOR_PYTHON if env.config is None else _FOR_COMPILED
        policy = random_policy(env)
        trial = _Trial(observation := env.reset(), [], [])
        for _ in range(steps):
            trial.actions.append(policy(observation))
            trial.steps.append(
                Transition(*map_leaves(to_numpy, env.step_with_info(trial.actions[-1])))
            )
            observation = trial.steps[-1].observation
        yield from _values_out_of_space(env, trial)
    with build() as env:
        # Most board games have no chance in them.
        if env.num_envs > 1 and not env.turn_based and _instances_agree(env, steps):
            yield Finding(
                "Instances with different seeds play the same episode when given the same actions.",
                remedies.same_episodes,
            )
    with build() as env:
        difference = _first_difference(env, env.step_with_info, trial)
    if difference is not None:
        yield Finding(
            f"The seed is ignored: two runs with one seed and the same actions differ at step "
            f"{difference}.",
            remedies.ignored_seed,
        )
        return
    with build() as env:
        remedy = remedies.graph

        def step(action: Nest) -> Nest:
            return env.step_with_info(action)

        try:
            difference = _first_difference(env, jit(step), trial)
        except EnvFailure as failure:
            yield Finding(f"It fails only in a graph. {str(failure).splitlines()[0]}", remedy)
        if difference is not None:
            yield Finding(f"A graph and PyNative mode differ at step {difference}.", remedy)


def _faults_alone(source: Any, env_kwargs: dict[str, Any]) -> Iterator[Finding]:
    """Step one cell in a graph. A batch runs its cells from Python, and so never compiles them."""
    with named_object(source)(**env_kwargs) as env:
        action = random_policy(env)(env.reset())
        try:
            jit(env.step)(action)
        except Exception as error:
            reason = str(error).strip().partition("\n")[0]
            yield Finding(
                f"It works in a batch, but its own step cannot be part of a graph. {reason}",
                "Make each call to the simulator through a HostOperator, and keep to tensor "
                "operators round it.",
            )


def _name(root: str, path: tuple[Any, ...]) -> str:
    return root + "".join(f"[{key!r}]" for key in path)


def _table(env: Environment) -> str:
    rows = [("Field", "Shape of an instance", "Dtype", "Space")]
    for root in ("observation", "action", "reward"):
        for path, leaf in leaves_of(getattr(env, f"{root}_space")).items():
            space = " ".join(str(leaf.gymnasium).split())
            rows.append(
                (_name(root, path), str(leaf.shape[1:]), str(leaf.np_dtype), f"{space:.70}")
            )
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def _values_out_of_space(env: Environment, trial: _Trial) -> Iterator[Finding]:
    seen = [map_leaves(to_numpy, trial.start), *(step.observation for step in trial.steps)]
    seen += [step.info["next_observation"] for step in trial.steps]
    parts = leaves_of(env.observation_space).items()
    columns = zip(*map(leaves, seen), strict=True)
    outputs = [(_name("observation", path), space) for path, space in parts]
    outputs.append(("reward", env.reward_space))
    for (name, space), column in zip(
        outputs, [*columns, [step.reward for step in trial.steps]], strict=True
    ):
        values = np.array(column)
        low, high = (np.broadcast_to(bound, values.shape) for bound in space.boundary)
        if not np.isfinite(values).all():
            yield Finding(
                f"{name} held {values[~np.isfinite(values)][0]}.",
                "Look for a division by zero or a simulation that has blown up.",
            )
        elif (outside := (values < low) | (values > high)).any():
            yield Finding(
                f"{name} held {values[outside][0]!s}, outside its bounds {low[outside][0]!s} to "
                f"{high[outside][0]!s}.",
                "Widen the space, or clip the value.",
            )


def _same(first: Nest, second: Nest) -> bool:
    pairs = zip(leaves(first), leaves(second), strict=True)
    return all(np.array_equal(to_numpy(one), to_numpy(other), True) for one, other in pairs)


def _instances_agree(env: Environment, steps: int) -> bool:
    def like_the_first(nest: Nest) -> Nest:
        return map_leaves(lambda leaf: to_numpy(leaf)[[0] * env.num_envs], nest)

    policy = random_policy(env)
    seen = observation = env.reset()
    for _ in range(steps):
        if not _same(seen, like_the_first(seen)):
            return False
        observation, _, _ = seen = env.step(like_the_first(policy(observation)))
    return _same(seen, like_the_first(seen))


def _first_difference(env: Environment, step: Any, trial: _Trial) -> int | None:
    if not _same(env.reset(), trial.start):
        return 0
    for time, (action, expected) in enumerate(zip(trial.actions, trial.steps, strict=True), 1):
        if not _same(step(action), expected):
            return time
    return None
