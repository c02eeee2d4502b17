"""Finding the faults in a user's environment that stepping it would not report."""

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any

import mindspore as ms
import numpy as np

from mindspore_envs.bridge.function import to_numpy
from mindspore_envs.cells.environment import Environment
from mindspore_envs.core.arguments import whole_number
from mindspore_envs.core.errors import EnvFailure
from mindspore_envs.core.nests import Nest, leaves, map_leaves
from mindspore_envs.factory import make

_INSTANCES = 4


@dataclasses.dataclass(frozen=True)
class Finding:
    """One fault that `check_env` found.

    Attributes:
        problem: What was seen.
        remedy: What to do about it.
    """

    problem: str
    remedy: str


def check_env(source: Any, steps: int = 200, **options: Any) -> list[Finding]:
    """Play an environment at random, print its spaces and its faults, and return the faults.

    It finds outputs that do not fit their spaces, ignored seeds, instances that play the same
    episode, and differences between graph and PyNative mode.

    Args:
        source: An id, a factory or a `CompiledEnv`, as for `make`.
        steps: How many steps each trial takes.
        options: Other arguments of `make`, such as `wrappers` and `env_kwargs`.
    """
    steps = whole_number("steps", steps)

    def build() -> Environment:
        return make(source, _INSTANCES, seed=0, **options)

    findings: list[Finding] = []
    try:
        findings.extend(_findings(build, steps))
    except EnvFailure as failure:
        findings.append(Finding(str(failure).strip(), "Mend that, and check again."))
    for finding in findings:
        print(f"\nProblem: {finding.problem}\nRemedy:  {finding.remedy}")
    print(f"\n{len(findings) or 'No'} problem{'s' * (len(findings) != 1)} found.")
    return findings


def random_policy(env: Environment) -> Callable[[Nest], Nest]:
    """Draws legal actions, in a graph too."""
    space, parts = env.action_space, env.observation_space._leaves()
    mask_shape = (*space.batch_shape, space.num_values)
    is_masked = ("action_mask",) in parts and parts["action_mask",].shape == mask_shape

    def policy(observation: Nest) -> Nest:
        return space.sample(observation["action_mask"] if is_masked else None)

    return policy


def _findings(build: Callable[[], Environment], steps: int) -> Iterator[Finding]:
    with build() as env:
        print(_table(env))
        policy, actions = random_policy(env), []
        results: list[Nest] = [(env.reset(),)]
        for _ in range(steps):
            actions.append(policy(results[-1][0]))
            results.append(env.step_with_info(actions[-1]))
        results = map_leaves(to_numpy, results)
        yield from _strays(env, results)
    with build() as env:
        if _instances_agree(env, steps):
            yield Finding(
                "Instances with different seeds play the same episode when given the same actions.",
                "Call super().reset(seed=seed), draw from self.np_random, and fix no seed of your "
                "own. If the task has no randomness, this is expected.",
            )
    with build() as env:
        difference = _first_difference(env, env.step_with_info, actions, results)
    if difference is not None:
        yield Finding(
            f"The seed is ignored: two runs with one seed and the same actions differ at step "
            f"{difference}.",
            "Call super().reset(seed=seed), draw only from self.np_random, and keep no state in "
            "the class or module.",
        )
        return
    with build() as env:
        remedy = 'A graph steps it on another thread. If it is tied to one, use backend="process".'

        def step(action: Nest) -> Nest:
            return env.step_with_info(action)

        try:
            difference = _first_difference(env, ms.jit(step), actions, results)
        except EnvFailure as failure:
            yield Finding(f"It fails only in a graph. {str(failure).splitlines()[0]}", remedy)
        if difference is not None:
            yield Finding(f"A graph and PyNative mode differ at step {difference}.", remedy)


def _name(root: str, path: tuple[Any, ...]) -> str:
    return root + "".join(f"[{key!r}]" for key in path)


def _table(env: Environment) -> str:
    rows = [("Field", "Shape of an instance", "Dtype", "Space")]
    for root in ("observation", "action", "reward"):
        for path, leaf in getattr(env, f"{root}_space")._leaves().items():
            space = " ".join(str(leaf.gymnasium).split())
            rows.append(
                (_name(root, path), str(leaf.shape[1:]), str(leaf.np_dtype), f"{space:.70}")
            )
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def _strays(env: Environment, results: list[Nest]) -> Iterator[Finding]:
    seen = [result[0] for result in results] + [step[3]["next_observation"] for step in results[1:]]
    parts = env.observation_space._leaves().items()
    columns = zip(*map(leaves, seen), strict=True)
    outputs = [(_name("observation", path), space) for path, space in parts]
    outputs.append(("reward", env.reward_space))
    for (name, space), column in zip(
        outputs, [*columns, [step[1] for step in results[1:]]], strict=True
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
        return map_leaves(lambda leaf: to_numpy(leaf)[[0] * _INSTANCES], nest)

    policy = random_policy(env)
    result: Nest = (env.reset(),)
    for _ in range(steps):
        if not _same(result, like_the_first(result)):
            return False
        result = env.step(like_the_first(policy(result[0])))
    return _same(result, like_the_first(result))


def _first_difference(
    env: Environment, step: Any, actions: list[Nest], results: Nest
) -> int | None:
    if not _same(env.reset(), results[0]):
        return 0
    for time, action in enumerate(actions, 1):
        if not _same(step(action), results[time]):
            return time
    return None
