"""A `CompiledEnv` as a batch: its state in columns beside the table, and one kernel over both."""

import dataclasses
import functools
import json
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from mindspore_envs.batch.engine import Engine, Ids, rows_of
from mindspore_envs.batch.options import Options
from mindspore_envs.batch.rollouts import RolloutPlan, RolloutRunner
from mindspore_envs.batch.spec import Spec
from mindspore_envs.batch.table import Table, allocate_columns
from mindspore_envs.compiled.captures import Captures
from mindspore_envs.compiled.compiler import episodes, kernel
from mindspore_envs.compiled.compiler.building import kernel_of
from mindspore_envs.compiled.compiler.rows import Group, row_at
from mindspore_envs.compiled.env import CompiledEnv, is_jitted, mark_in_use, state_class_of
from mindspore_envs.compiled.game import Declaration
from mindspore_envs.compiled.mujoco_env import CompiledMujoco
from mindspore_envs.compiled.random import Random, scramble
from mindspore_envs.compiled.state import defaults_of, persistent_names
from mindspore_envs.compiled.watch import ArrayWatch
from mindspore_envs.core import stored
from mindspore_envs.core.describing import described
from mindspore_envs.core.nests import Array, blank
from mindspore_envs.core.seeds import Seeds, seeds_for
from mindspore_envs.core.system import usable_cores
from mindspore_envs.engines.compiled_branching import CompiledBranching
from mindspore_envs.engines.compiled_restarts import Referee
from mindspore_envs.engines.compiled_rows import batch_of
from mindspore_envs.engines.threads import BatchSlice, RolloutThreads
from mindspore_envs.engines.workers.restarts import with_restarts
from mindspore_envs.envs import BUILT_IN

if TYPE_CHECKING:
    from mindspore_envs.compiled.physics.simulation import Simulation

# A rollout with Python in its steps is split among threads in multiples of `_SHARE_UNIT` instances,
# so that chunks stay long. Each thread must get `_LEAST_SHARE`, or it would mostly wait for the
# GIL.
_SHARE_UNIT, _LEAST_SHARE = 128, 512
# One with no Python is split where each thread gets this many instances, and this many of their
# steps. Less would not pay for a second run of the policy, and for waking the thread.
_LEAST_FINE_SHARE, _LEAST_FINE_STEPS = 16, 2048
_FINE_UNIT = 16
_NO_LIMIT = 2**31 - 1


def open_engine(source: Any, options: Options) -> Engine:
    options.refuse(
        "wrappers",
        "wait_timeout",
        "step_timeout",
        why="a compiled environment is one kernel, with no Python instances or workers",
    )
    kwargs = dict(options.env_kwargs or {})
    if isinstance(source, CompiledEnv):
        options.refuse("env_kwargs", why="this environment is built; pass its class instead")
        return CompiledEngine(source, options)
    if isinstance(source, str):
        if source not in BUILT_IN:
            raise ValueError(
                f"No compiled environment is called {source!r}. Choose one of {list(BUILT_IN)}, "
                "or write a CompiledEnv."
            )
        env_id, source = source, BUILT_IN[source]
        # Gymnasium's spelling, so that only `backend` need change.
        # To Gymnasium, `None` is the task's usual limit, and -1 is none. MiniGrid keeps its own.
        limit = kwargs.pop("max_episode_steps", None)
        if limit is not None and not (limit == -1 and env_id.startswith("MiniGrid")):
            kwargs["max_steps"] = _NO_LIMIT if limit == -1 else limit
    env = source(**kwargs) if callable(source) else source
    if not isinstance(env, CompiledEnv):
        raise TypeError(
            f'backend="compiled" takes a CompiledEnv or a built-in id, got {env!r:.80}.'
        )
    return CompiledEngine(env, options)


class CompiledEngine(Engine):
    """The engine that steps a `CompiledEnv`'s whole batch with one kernel."""

    survives_fork = steps_are_cheap = True

    def __init__(self, env: CompiledEnv[Any, Any], options: Options) -> None:
        super().__init__(options.size)
        declared = Declaration(env)
        self._env, self.config, team = env, env.config, declared.team
        spaces = declared.observation_space, declared.action_space, declared.reward_shape
        self.spec = Spec(*spaces, {**team.info, **(options.info or {})}, options.narrow, team)
        if options.max_restarts:
            self.spec = with_restarts(self.spec)
        self.table = Table(self.spec, self.size)
        self._step_task = episodes.STEP | (
            # Without autoreset, a snapshot may be asked how an episode ended.
            episodes.RESET_ENDED if options.resets_itself else episodes.WITH_INFO
        )
        defaults = defaults_of(state_class_of(env))
        for key in options.info or ():
            shape = self.spec.declared_layouts[key].plain_form[0]
            if key not in defaults or defaults[key].shape != shape:
                raise ValueError(
                    f"info declares {key!r}, and a compiled environment's info is the fields of "
                    f"its state, in their own shapes: {list(defaults)}."
                )
        word, flag = blank((), np.uint64), blank((), bool)
        no_totals: dict[str, Array] = {
            "steps": np.zeros((), np.int32),
            "total": np.zeros(declared.reward_shape),
        }
        if team.agents or declared.hooks:
            no_totals["is_over"] = np.zeros((), bool)
        if team.axis:
            no_totals["has_left"] = np.zeros(team.axis, bool)
        own = {"stream": word, **no_totals, "seed": word, "has_seed": flag}
        self._own, self._fields = allocate_columns((own, defaults), self.size)
        self._persistent = persistent_names(state_class_of(env))
        captures = Captures(env)
        own_groups = self._groups(defaults, no_totals, [array for _, array in captures.arrays])
        self._threads = min(options.num_workers or usable_cores(), self.size)
        self._is_always_threaded = bool(options.num_workers)
        self._physics: Simulation | None = None
        if isinstance(env, CompiledMujoco):
            from mindspore_envs.compiled.physics import simulation  # Importing it compiles.

            simulation.check_reset(env, captures.names)
            self._physics = simulation.Simulation(env, captures.names, self.size, self._threads)
            own_groups["env"], self.steps_are_cheap = self._physics.group(), False
        referee = None
        if options.max_restarts:
            lasting = {name: self._fields[name] for name in self._persistent}
            faults = self._physics.messages.faults if self._physics else {}
            referee = Referee(self.spec, self.table, options, self._own, lasting, faults)
            own_groups |= referee.columns
        self._batch = batch_of(self.spec, self.table, declared, own_groups)
        for name in self._persistent:
            self._fields[name][...] = defaults[name]
        self._run: kernel.Kernel | kernel.Interpreter
        if is_jitted(env):
            function = kernel_of(self._batch, declared.observes_dicts, captures)
            self._run = kernel.Kernel(
                function,
                self._batch,
                self.size,
                self._threads,
                self._is_always_threaded,
                is_costly=bool(self._physics),
            )
        else:
            self._run = kernel.Interpreter(env, self._batch, self.size)
        if referee:
            referee.watch(self._run)
        self._rollout_threads = RolloutThreads(self.may_go_on)
        # The interpreter reads the arrays themselves, so it follows an edit.
        self._watch = ArrayWatch(captures.arrays if is_jitted(env) else [])
        mark_in_use(env, captures.names)
        self._names_read = captures.names
        observe = functools.partial(self._run, episodes.OBSERVE)
        self.branching = CompiledBranching(
            self.table,
            self._stored(flag),
            self._format_1_header,
            observe,
            self.config.max_steps,
            self._physics,
        )
        self.seed(seeds_for(None, self.size))

    def _groups(
        self, defaults: dict[str, Array], no_totals: dict[str, Array], constants: list[Array]
    ) -> dict[str, Any]:
        env, own, state = self._env, self._own, state_class_of(self._env)
        episodic = [name for name in defaults if name not in self._persistent]
        return {
            "totals": {key: own[key] for key in no_totals},
            "no_totals": {key: value[None] for key, value in no_totals.items()},
            "episodic": {name: self._fields[name] for name in episodic},
            "defaults": {name: defaults[name][None] for name in episodic},
            "state": Group(state.__name__, self._fields, state, constants=constants),
            "rng": Group("rng", {"stream": own["stream"]}, Random),
            "env": Group(type(env).__name__, {}, env),
        }

    def seed(self, seeds: Seeds) -> None:
        if isinstance(seeds, range):
            words = np.uint64(seeds[0] % 2**64) + np.arange(self.size, dtype=np.uint64)
        else:
            words = np.array([seed % 2**64 for seed in seeds], np.uint64)
        self._own["seed"][:], self._own["has_seed"][:] = words, True

    def check_reset(self, ids: Ids, options: dict[str, Any] | None) -> None:
        if options:
            raise ValueError("A compiled environment takes no reset options. Use set_state.")

    def reset(self, ids: Ids, options: dict[str, Any] | None) -> None:
        self._watch.check_all()
        own, rows = self._own, rows_of(ids)
        streams = scramble(own["seed"][rows])
        own["stream"][rows] = np.where(own["has_seed"][rows], streams, own["stream"][rows])
        own["has_seed"][rows] = False
        self._run(episodes.RESET, ids)

    def step(self, ids: Ids) -> None:
        if self._watch.is_needed:
            self._watch.check_due()
        self._run(self._step_task | episodes.WITH_INFO, ids)

    def step_without_info(self, ids: Ids) -> None:
        if self._watch.is_needed:
            self._watch.check_due()
        self._run(self._step_task, ids)

    def _share_length(self, count: int, unit: int) -> int:
        """Return the longest share's length, for up to `count` shares at multiples of `unit`."""
        count = max(count, 1) if is_jitted(self._env) else 1
        return min(self.size, unit * -(-self.size // (count * unit)))

    @property
    def largest_share(self) -> int:
        if self._physics:
            # A share's physics must outlast the other threads' turns with the GIL. If it would
            # not, there is one policy, and the kernel shares out each step.
            return self._share_length(self._threads if self.size >= 2 * self._threads**2 else 1, 1)
        return self._share_length(min(self._threads, self.size // _LEAST_SHARE), _SHARE_UNIT)

    def finest_share(self, num_steps: int) -> int:
        each = self.size // self._threads
        is_worth_it = each >= _LEAST_FINE_SHARE and each * num_steps >= _LEAST_FINE_STEPS
        if not (is_worth_it or self._physics or self._is_always_threaded):
            # With fewer shares than threads, a slow kernel could no longer use them all.
            return self.largest_share
        return self._share_length(self._threads, _FINE_UNIT if each > _SHARE_UNIT else 1)

    def load(self, plan: RolloutPlan) -> RolloutRunner:
        starts = range(0, self.size, plan.rows)
        shares = [self._share(range(at, min(at + plan.rows, self.size))) for at in starts]
        # Only a large batch takes long enough to hide a comparison of every array.
        due = functools.partial(self._watch.check_due, plan.num_steps)
        check = self._watch.check_all if self.largest_share < self.size else due
        return self._rollout_threads.load(plan, shares, self._threads, check)

    def _share(self, rows: range) -> BatchSlice:
        run, part = self._run, slice(rows.start, rows.stop)
        tasks = self._step_task, self._step_task | episodes.WITH_INFO
        # The whole batch is stepped as usual, which may be on several threads.
        is_whole = len(rows) == self.size
        return BatchSlice(
            part,
            self.spec,
            self.table.part(part),
            self.step if is_whole else lambda _: run.over(tasks[1], rows),
            self.step_without_info if is_whole else lambda _: run.over(tasks[0], rows),
            run.call_over(tasks, rows) if isinstance(run, kernel.Kernel) else None,
        )

    def recover(self) -> None:
        self._rollout_threads.halt()
        self._run.wait()
        if self._physics:
            self._physics.recover()
        super().recover()

    def _persistent_column(self, name: str) -> Array:
        if self._physics and name in self._physics.values:
            return self._physics.values[name]
        if name not in self._persistent and name in vars(self._env.config):
            raise ValueError(
                f"{name!r} is a setting of the config, which is fixed once the environment is "
                f"built. Read it as env.config.{name}. To change it, build the environment with "
                "another config, or declare it as a persistent field of the state."
            )
        if name not in self._persistent:
            raise ValueError(
                "A compiled environment has no Python instances. get_attr and set_attr reach the "
                f"fields of its state that are declared persistent, {self._persistent}, and not "
                f"{name!r}. get_state and set_state reach them all."
                + (" For a value of the model, name it in per_instance." if self._physics else "")
            )
        return self._fields[name]

    def get_attr(self, name: str) -> list[Any]:
        column = self._persistent_column(name)
        return list(column.copy()) if column.ndim > 1 else column.tolist()

    def set_attr(self, name: str, value: Any, ids: Ids) -> None:
        column = self._persistent_column(name)
        remedy = "Give one value, or pass each=True with a value for each instance."
        fitted = stored.fitted(name, np.asarray(value), column[0], remedy)
        if self._physics and name in self._physics.values:
            self._physics.assign(name, fitted, self.listed(ids))
        else:
            column[rows_of(ids)] = fitted

    def _attributes(self) -> dict[str, str]:
        """Return as text the attributes that the env's constructor set and its code reads."""
        return {
            f"self.{name}": described(value)
            for name, value in vars(self._env).items()
            if name in self._names_read and name not in ("config", "max_steps")
        }

    def _format_1_header(self) -> dict[str, Array]:
        model = {"self.model": self._physics.format_1_fingerprint} if self._physics else {}
        return self._header_with(self._attributes() | model, described)

    def _header(self) -> dict[str, Array]:
        """Return a saved state's header, in format 2 for MuJoCo and otherwise in format 1.

        Format 2 only adds a MuJoCo model's values.
        """
        if not self._physics:
            return self._format_1_header()
        own = {name: text for name, text in self._attributes().items() if name != "self.model"}
        return stored.with_setup(self._header_with(own, described), self._physics.facts)

    def _header_with(self, own: dict[str, str], to_text: Callable[[Any], str]) -> dict[str, Array]:
        config = json.dumps(
            dataclasses.asdict(self.config) | own,
            sort_keys=True,
            default=lambda x: x.tolist() if isinstance(x, np.ndarray) else to_text(x),
        )
        return stored.header(environment=type(self._env).__name__, config=config)

    def _stored(self, status: Array) -> dict[str, Array]:
        fields = {f"state.{key}": column for key, column in self._fields.items()}
        if self._physics:
            fields |= self._physics.stored
        return fields | self._own | {"status": status}

    def get_state(self, status: Array) -> dict[str, Array]:
        copies = {key: column.copy() for key, column in self._stored(status).items()}
        return self._header() | copies

    def check_state(self, state: Any, status: Array) -> dict[str, Array]:
        header, columns = self._header(), self._stored(status)
        if not self._physics:
            return stored.read(state, header, columns, self._header_with({}, repr))
        room = stored.room_for(columns.values())
        found = stored.opened(state, header, room, self._format_1_header())
        arrays = stored.columns_from(self._physics.completed(found), columns)
        if found["format_version"] == 1:
            arrays = self._physics.from_format_1(arrays)
        self._physics.check_stored(arrays)
        return arrays

    def set_state(self, state: dict[str, Array], status: Array) -> None:
        for key, column in self._stored(status).items():
            column[:] = state[key]
        self._run(episodes.OBSERVE, None)

    def render_mode(self) -> str | None:
        can_render = self._physics or type(self._env).render is not CompiledEnv.render
        return "rgb_array" if can_render else None

    def render_fps(self) -> float:
        return self._env.render_fps

    def render(self, ids: Ids) -> list[Any]:
        states: Any = self._batch.members["state"]
        if self._physics:
            return [self._physics.render(row_at(states, at), at) for at in self.listed(ids)]
        return [self._env.render(row_at(states, index)) for index in self.listed(ids)]

    def close(self) -> None:
        self._rollout_threads.close()
        self._run.close()
        if self._physics:
            self._physics.close()
