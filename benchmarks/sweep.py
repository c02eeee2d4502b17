"""Step every id of Gymnasium, ALE and EnvPool through an episode's end, beside the raw one.

Gymnasium's ids are also played on a worker by a Rollout's `send` and `recv` ("Sent"), and its
MuJoCo tasks in the same way on the compiled backend ("MuJoCo").
"""

import argparse
import collections
import contextlib
import itertools
import multiprocessing
import os
import signal
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

import gymnasium
import numpy as np

from mindspore_envs.core.nests import Nest, map_leaves

SEED = 7
# Episodes that would be longer are cut at this many steps, on both sides.
LIMITS = {"Gymnasium": 1000, "Sent": 1000, "MuJoCo": 1000, "ALE": 30, "EnvPool": 30}
BACKENDS = {"EnvPool": "envpool", "MuJoCo": "compiled", "Sent": "process"}
STEPS_AFTER_THE_END = 3
HANG_SECONDS = 180
SAME, UNBUILT, REFUSED, FAILED = "same", "does not build", "refused", "FAILED"
UNREPEATABLE, ALIAS = "differs from itself", "alias"

Outcome = tuple[str, str]
Step = dict[str, Nest]


class Case(NamedTuple):
    library: str
    id: str
    limit: int | None
    # An earlier id that EnvPool registers with the same class and settings.
    alias_of: str | None = None

    @property
    def settings(self) -> dict[str, Any]:
        return {"max_episode_steps": self.limit} if self.limit else {}


def cases() -> Iterator[Case]:
    def case(library: str, env_id: str, own_limit: int | None) -> Case:
        is_short = own_limit and own_limit <= LIMITS[library]
        return Case(library, env_id, None if is_short else LIMITS[library])

    import ale_py  # noqa: F401
    from envpool.registration import registry

    for env_id, spec in gymnasium.registry.items():
        library = "ALE" if str(spec.entry_point).startswith("ale_py") else "Gymnasium"
        yield case(library, env_id, spec.max_episode_steps)
        if library == "Gymnasium":
            yield case("Sent", env_id, spec.max_episode_steps)
        if "mujoco" in str(spec.entry_point) and spec.version == 5:
            yield case("MuJoCo", env_id, spec.max_episode_steps)
    first_ids: dict[str, str] = {}
    for env_id, entry in registry.specs.items():
        found = case("EnvPool", env_id, entry[2].get("max_episode_steps"))
        first = first_ids.setdefault(repr(entry), env_id)
        yield found if first == env_id else found._replace(alias_of=first)


class Raw:
    """One instance with nothing of ours in it."""

    players = 1

    def __init__(self, case: Case) -> None:
        self.env = gymnasium.make(case.id, **case.settings)

    def first(self) -> Nest:
        return self.env.reset(seed=SEED)[0]

    def step(self, action: Nest) -> tuple[Any, ...]:
        return self.env.step(action)[:4]

    def start_next(self) -> Nest:
        return self.env.reset()[0]

    def close(self) -> None:
        self.env.close()
        del self.env


class RawPool(Raw):
    def __init__(self, case: Case) -> None:
        import envpool

        # A list, as `make` gives. Procgen draws other levels from a single number.
        self.env = envpool.make_gymnasium(case.id, num_threads=1, seed=[SEED], **case.settings)
        try:
            _ = self.env.observation_space
        except TypeError:
            # Under NumPy 1, some dm_control tasks cannot convert their bounds. To step, a pool
            # needs to know only that its space is a Dict.
            self.env._gym_observation_space = gymnasium.spaces.Dict()
        self.players = self.env.config["max_num_players"]
        self._limit, self._length = case.limit, 0

    def first(self) -> Nest:
        return row_of(self.env.reset()[0])

    def step(self, action: Nest) -> tuple[Any, ...]:
        self._action = map_leaves(lambda part: np.asarray(part)[None], action)
        observation, reward, terminated, truncated = row_of(self.env.step(self._action)[:4])
        self._has_ended = terminated or truncated
        # Some tasks ignore the limit.
        self._length += 1
        is_late = self._length == self._limit and not terminated
        return observation, reward, terminated, truncated or is_late

    def start_next(self) -> Nest:
        self._length = 0
        return row_of(self.env.step(self._action)[0]) if self._has_ended else self.first()


class RawMujoco(Raw):
    """It draws other random numbers than a compiled task, so it is put into that one's starts."""

    def __init__(self, case: Case) -> None:
        super().__init__(case)
        self._case, self._starts = case, None

    def first(self) -> Nest:
        from mindspore_envs import make

        self._starts = make(self._case.id, 1, backend="compiled", seed=SEED)
        return self.start_next()

    def step(self, action: Nest) -> tuple[Any, ...]:
        return super().step(action.astype(np.float64))  # Or it squares the action in float32.

    def start_next(self) -> Nest:
        self._starts.reset()
        state, task = self._starts.get_state(), self.env.unwrapped
        self.env.reset()
        task.data.qacc_warmstart[:] = 0
        task.set_state(state["physics.qpos"][0], state["physics.qvel"][0])
        return task._get_obs()


def row_of(batch: Nest) -> Nest:
    return map_leaves(lambda column: column[0], batch)


def seen(tensors: Nest) -> Nest:
    return row_of(map_leaves(lambda tensor: tensor.asnumpy().copy(), tensors))


def stepped(env: Any, observation: Nest) -> Iterator[Nest]:
    while True:
        action = env.action_space.sample()
        yield seen((action, *env.step_with_info(action)))


def sent(env: Any, observation: Nest) -> Iterator[Nest]:
    from mindspore import nn

    from mindspore_envs import Actor, Rollout

    class Flatten(nn.Cell):
        def construct(self, observation: Nest) -> Any:
            return env.observation_space.flatten(observation)

    layer = nn.Dense(env.observation_space.size, env.action_space.num_values, "zeros", "zeros")
    actor = Actor(nn.SequentialCell(Flatten(), layer), env.action_space, seed=SEED)
    rollout = Rollout(env, actor, 1, inference="host")
    while True:
        rollout.send(observation)
        observation, steps = rollout.recv()
        action, *results = row_of(
            seen([steps[key] for key in ("action", "reward", "done", "info")])
        )
        yield action, seen(observation), *results


def play_ours(env: Any, play: Any, most_steps: int) -> tuple[list[Nest], list[Step]]:
    first = env.reset()
    actions, steps = [], [{"observation": seen(first)}]
    for action, observation, reward, done, info in itertools.islice(play(env, first), most_steps):
        actions.append(action)
        steps.append({"observation": observation, "reward": reward, "done": done} | info)
        if len(steps) > STEPS_AFTER_THE_END + 1 and steps[-1 - STEPS_AFTER_THE_END]["done"]:
            return actions, steps
    raise TimeoutError(f"No episode ended in {most_steps} steps.")


def play_raw(raw: Raw, actions: list[Nest]) -> list[Step]:
    steps = [map_leaves(np.array, {"observation": raw.first()})]
    for action in actions:
        following, reward, terminated, truncated = map_leaves(np.array, raw.step(action))
        done = terminated | truncated
        step = {
            "next_observation": following,
            "reward": reward.astype(np.float32),
            "terminated": terminated,
            "truncated": truncated,
            "done": done,
            "observation": raw.start_next() if done else following,
        }
        steps.append(map_leaves(np.array, step))
    return steps


def differences(got: Nest, expected: Nest, name: str) -> Iterator[str]:
    if isinstance(expected, (dict, tuple)):
        if type(got) is not type(expected) or len(got) != len(expected):
            yield f"{name} has other parts"
            return
        for key in expected if isinstance(expected, dict) else range(len(expected)):
            yield from differences(got[key], expected[key], f"{name}[{key!r}]")
        return
    got = np.asarray(got)
    if (got.dtype, expected.dtype) == (np.float32, np.float64):
        expected = expected.astype(np.float32)
    if got.shape != expected.shape:
        yield f"{name} has the shape {got.shape}, and the raw one {expected.shape}"
    elif (wrong := (got != expected) & ((got == got) | (expected == expected))).any():
        yield f"{name} holds {got[wrong][0]}, and the raw one {expected[wrong][0]}"


def first_difference(steps: list[Step], raw_steps: list[Step]) -> str | None:
    for time, (step, raw_step) in enumerate(zip(steps, raw_steps, strict=True)):
        for key, expected in raw_step.items():
            for difference in differences(step[key], expected, key):
                return f"At step {time}, {difference}."
    return None


def compare(case: Case, if_it_stops: Callable[[str, str], None]) -> Outcome:
    """`if_it_stops` is told beforehand what an exception, a crash or a hang would mean."""
    from mindspore_envs import make

    kind = {"EnvPool": RawPool, "MuJoCo": RawMujoco}.get(case.library, Raw)
    backend = BACKENDS.get(case.library, "serial")
    play = sent if case.library in ("Sent", "MuJoCo") else stepped
    if_it_stops(UNBUILT, "")
    with contextlib.closing(kind(case)) as raw:
        if_it_stops(FAILED, "In make: ")
        try:
            env = make(case.id, 1, backend=backend, seed=SEED, env_kwargs=case.settings)
        except ValueError as error:
            if raw.players > 1:
                return REFUSED, str(error)
            raise
        if_it_stops(FAILED, "In our steps: ")
        with env:
            actions, steps = play_ours(env, play, LIMITS[case.library] + STEPS_AFTER_THE_END)
        if_it_stops(FAILED, "In the raw steps: ")
        raw_steps = play_raw(raw, actions)
    if difference := first_difference(steps, raw_steps):
        with contextlib.closing(kind(case)) as raw:
            own_difference = first_difference(play_raw(raw, actions), raw_steps)
        return (UNREPEATABLE, own_difference) if own_difference else (FAILED, difference)
    return SAME, ""


def serve(pipe: Connection, folder: str) -> None:
    # Some simulators start processes, write files where they stand, and print banners.
    os.setsid()
    os.chdir(folder)
    with open(os.devnull, "w") as nowhere:
        for stream in (sys.stdout, sys.stderr):
            os.dup2(nowhere.fileno(), stream.fileno())
    warnings.simplefilter("ignore")
    import ale_py  # noqa: F401

    while True:
        case = pipe.recv()
        try:
            pipe.send(("outcome", compare(case, lambda *meaning: pipe.send(("stage", meaning)))))
        except Exception as error:
            pipe.send(("error", f"{type(error).__name__}: {error}".splitlines()[0]))


class Child:
    """A process that takes one id at a time, and is replaced when one crashes or hangs it."""

    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._start()

    def _start(self) -> None:
        context = multiprocessing.get_context("spawn")
        self._pipe, theirs = context.Pipe()
        self._process = context.Process(target=serve, args=(theirs, self._folder))
        self._process.start()
        theirs.close()

    def close(self) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.kill()
        self._process.join()
        self._pipe.close()

    def run(self, case: Case) -> Outcome:
        verdict, stage, problem = FAILED, "", f"It hung for {HANG_SECONDS} s."
        try:
            self._pipe.send(case)
            while self._pipe.poll(HANG_SECONDS):
                kind, content = self._pipe.recv()
                if kind != "stage":
                    return content if kind == "outcome" else (verdict, stage + content)
                verdict, stage = content
        except (EOFError, ConnectionError):
            self._process.join(HANG_SECONDS)
            problem = f"It ended the process with the code {self._process.exitcode}."
        self.close()
        self._start()
        return verdict, stage + problem


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.sweep", description=__doc__)
    parser.add_argument("words", nargs="*", help="beginnings, such as ALE or EnvPool:Hopper")
    words = tuple(parser.parse_args().words or [""])
    chosen = [case for case in cases() if f"{case.library}:{case.id}".startswith(words)]
    if not chosen:
        parser.error(f"No id begins with any of {words}.")
    counts: dict[str, collections.Counter[str]] = collections.defaultdict(collections.Counter)
    with tempfile.TemporaryDirectory() as folder, contextlib.closing(Child(folder)) as child:
        for case in chosen:
            is_done = any(other.id == case.alias_of for other in chosen)
            verdict, reason = (ALIAS, f"See {case.alias_of}.") if is_done else child.run(case)
            counts[case.library][verdict] += 1
            print(f"{case.library}:{case.id}: {verdict}. {reason}".rstrip(), flush=True)
    for library, verdicts in counts.items():
        parts = ", ".join(f"{count} {verdict}" for verdict, count in verdicts.items())
        print(f"{library}, {verdicts.total()} ids: {parts}.")
    return int(any(FAILED in verdicts for verdicts in counts.values()))


if __name__ == "__main__":
    sys.exit(main())
