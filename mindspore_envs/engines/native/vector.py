"""Any `gymnasium.vector.VectorEnv`, whichever way it starts new episodes."""

from typing import Any

import numpy as np
from gymnasium.envs.classic_control.cartpole import CartPoleVectorEnv
from gymnasium.vector import (
    AsyncVectorEnv,
    AutoresetMode,
    SyncVectorEnv,
    VectorEnv,
    VectorObservationWrapper,
    VectorRewardWrapper,
)
from gymnasium.wrappers.vector import RecordEpisodeStatistics

from mindspore_envs.batch.engine import EVERY_ROW, Engine, Ids, rows_of
from mindspore_envs.batch.options import Options
from mindspore_envs.batch.spec import Spec
from mindspore_envs.core.errors import failure_from, require
from mindspore_envs.core.nests import Array
from mindspore_envs.core.seeds import Seeds, seeds_for
from mindspore_envs.engines.native.ale import AleSimulator, is_ale
from mindspore_envs.engines.native.async_vector import AsyncSimulator
from mindspore_envs.engines.native.base import (
    NativeEngine,
    SourceStep,
    refuse_absent_info,
    value_at,
)
from mindspore_envs.engines.native.own_code import RESETTING, STEPPING, OwnCode
from mindspore_envs.engines.native.simulators import NumpyCartPole, Simulator, SyncSimulator
from mindspore_envs.engines.native.wrapper_stack import WrapperStack, layers_of

_HONOUR_MASK = 'Have its reset start only the rows in options["reset_mask"]'
_OTHER_REMEDIES = (
    'or build the VectorEnv with autoreset_mode="SameStep", or give make a factory of single '
    "environments with wrappers=[...]."
)


def open_engine(source: Any, options: Options) -> Engine:
    options.refuse_worker_options()
    options.refuse("wrappers", "env_kwargs", why="this VectorEnv is built; configure it first")
    layers = layers_of(source)
    if source.closed:
        raise ValueError("This VectorEnv is closed. Build a new one.")
    if getattr(layers[-1], "batch_size", source.num_envs) != source.num_envs:
        raise ValueError("This VectorEnv returns partial batches. Build it without batch_size.")
    # A bare SyncVectorEnv need not keep its own mode, and is quickest with none.
    modes = [AutoresetMode.DISABLED] if type(source) is SyncVectorEnv else _modes_of(layers)
    simulator = _kind_of(layers[-1])(layers[-1], modes[-1], options)
    if options.seed is not None:
        simulator.check_seeds(seeds_for(options.seed, options.size))
    if simulator.info_keys is not None and not any(map(_may_add_info, layers)):
        refuse_absent_info(options, simulator.info_keys)
    for layer, beneath in zip(layers, modes[1:], strict=False):
        if isinstance(layer, VectorObservationWrapper) and beneath == AutoresetMode.SAME_STEP:
            raise ValueError(
                f"{type(layer).__name__} does not change the final observations of a VectorEnv "
                'that resets in the same step. Build that with autoreset_mode="NextStep".'
            )
    why_not_partly = _why_not_partly(layers, simulator)
    if options.resets_itself and modes[0] != AutoresetMode.SAME_STEP:
        why_not = why_not_partly if options.size > 1 else None
        if modes[0] == AutoresetMode.NEXT_STEP:
            why_not = why_not or _why_filler_is_needed(layers, simulator)
        if why_not:
            raise ValueError(
                f"{why_not}, and each episode starts here with a reset of its own row and no "
                f"filler step. {_HONOUR_MASK}, {_OTHER_REMEDIES}"
            )
    return VectorEngine(layers, simulator, modes[0], why_not_partly, options)


def _modes_of(layers: list[Any]) -> list[AutoresetMode]:
    """How each layer starts episodes. A wrapper with metadata of its own may have changed that."""
    env = layers[-1]
    # ALE writes its mode into the `metadata` that every VectorEnv inherits.
    metadata = {} if env.metadata is VectorEnv.metadata else env.metadata
    mode = getattr(env, "autoreset_mode", None) or metadata.get("autoreset_mode")
    modes = [AutoresetMode(mode or AutoresetMode.NEXT_STEP)]
    for wrapper in reversed(layers[:-1]):
        own, beneath = (layer.metadata.get("autoreset_mode") for layer in (wrapper, wrapper.env))
        changes = own not in (None, beneath) and OwnCode(wrapper).defines(STEPPING)
        modes.insert(0, AutoresetMode(own) if changes else modes[0])
    return modes


def _kind_of(env: Any) -> type[Simulator]:
    if hasattr(env, "all_env_ids"):
        return require("mindspore_envs.engines.native.envpool_control", "envpool").WrappedPool
    if isinstance(env, CartPoleVectorEnv) and not OwnCode(env).defines(RESETTING + STEPPING):
        return NumpyCartPole
    if isinstance(env, SyncVectorEnv):
        return SyncSimulator
    if isinstance(env, AsyncVectorEnv):
        return AsyncSimulator
    return AleSimulator if is_ale(env) else Simulator


def _spec_of(layers: list[Any], simulator: Simulator, options: Options) -> Spec:
    return Spec(
        simulator.true_space(layers[0].single_observation_space),
        simulator.true_space(layers[0].single_action_space),
        _reward_shape(layers),
        options.info or {},
        options.narrow,
    )


def _reward_shape(layers: list[Any]) -> tuple[int, ...]:
    """One instance's, as MO-Gymnasium declares it. A wrapper that may join objectives hides it."""
    for layer in layers:
        if hasattr(layer, "reward_space"):
            return layer.reward_space.shape
        may_join = isinstance(layer, VectorRewardWrapper) or OwnCode(layer).defines(STEPPING)
        if may_join and not isinstance(layer, RecordEpisodeStatistics):
            break
    return ()


def _may_add_info(layer: Any) -> bool:
    return isinstance(layer, RecordEpisodeStatistics) or OwnCode(layer).defines(STEPPING)


def _why_not_partly(layers: list[Any], simulator: Simulator) -> str | None:
    """What stops some rows from being reset without the others, if anything does."""
    for layer in layers:
        code, name = OwnCode(layer), type(layer).__name__
        if code.reads_mask():
            continue
        is_unknown = layer is simulator.env and not simulator.honours_mask
        if is_unknown and not any(isinstance(part, VectorEnv) for part in vars(layer).values()):
            return f"{name} ignores reset_mask"
        if code.steps_in_reset():
            return f"{name} steps every row in its reset"
        if state := code.state_in(RESETTING):
            return f"{name} ignores reset_mask as it resets its {', '.join(state)}"
    return None


def _why_filler_is_needed(layers: list[Any], simulator: Simulator) -> str | None:
    for layer in layers:
        code = OwnCode(layer)
        is_base = layer is simulator.env
        # An unknown simulator that is reset whole, as one of a single row is, forgets its ending.
        if code.reads_mask() or (is_base and not simulator.honours_mask and layer.num_envs == 1):
            continue
        # A simulator's own reset by mask sees to the attributes that it came with.
        if state := code.state_in(STEPPING, but=code.inherited_state() if is_base else ()):
            return (
                f"{type(layer).__name__} keeps {', '.join(state)} from step to step, and may count "
                "on the filler step that follows an ending. It ignores reset_mask"
            )
    return None


class VectorEngine(NativeEngine):
    """A source that resets in the next step is reset by mask first, so it takes no filler step."""

    def __init__(
        self,
        layers: list[Any],
        simulator: Simulator,
        mode: AutoresetMode,
        why_not_partly: str | None,
        options: Options,
    ) -> None:
        self._source = layers[0]
        super().__init__(_spec_of(layers, simulator, options), options)
        self._simulator, self._why_not_partly = simulator, why_not_partly
        self.starts_seeded, self.survives_fork = simulator.starts_seeded, simulator.survives_fork
        self._resets_in_step = mode == AutoresetMode.SAME_STEP
        self._trusts_mask = simulator.honours_mask and not OwnCode(layers[-1]).defines(RESETTING)
        self._has_started = self._has_failed = False
        simulator.take_over()
        if type(self._source) is SyncVectorEnv:
            self._source.autoreset_mode = mode
        self._stack = WrapperStack(layers, simulator, mode)

    def seed(self, seeds: Seeds) -> None:
        self._simulator.check_seeds(seeds)
        super().seed(seeds)

    def check_subset(self) -> None:
        raise ValueError(
            "A VectorEnv steps all its instances together, so ids cannot name only some. For "
            'subsets, give make a factory and backend="serial" or "process".'
        )

    def check_reset(self, ids: Ids, options: dict[str, Any] | None) -> None:
        is_partial = ids is not None and len(ids) < self.size
        if is_partial and not self._has_started:
            raise ValueError("A VectorEnv's first reset must be of all its instances.")
        if is_partial and self._why_not_partly:
            raise ValueError(f"{self._why_not_partly}. {_HONOUR_MASK}, or reset all the instances.")
        if "reset_mask" in (options or {}):
            raise ValueError("Leave reset_mask out of options. Call reset_where(mask) instead.")
        self._simulator.check_reset(is_partial, bool(self.seeds), options)

    def reset(self, ids: Ids, options: dict[str, Any] | None) -> None:
        mask = np.zeros(self.size, bool)
        # After a failure no row goes on as it is, and only a whole reset mends every layer.
        mask[EVERY_ROW if self._has_failed else rows_of(ids)] = True
        with self.reporting("reset"):
            self._simulator.revive()
            self._reset_where(mask, self._seed_argument(mask), options)
        self.seeds = {row: seed for row, seed in self.seeds.items() if not mask[row]}
        self.totals.clear(mask)
        self._simulator.take_paid()  # From a step that failed, or one in a wrapper's reset.
        self._has_started, self._has_failed = True, False

    def _seed_argument(self, mask: Array) -> Any:
        seeds = [self.seeds.get(row) if mask[row] else None for row in range(self.size)]
        first = seeds[0]
        if seeds.count(None) == self.size or (
            first is not None and seeds == list(range(first, first + self.size))
        ):
            return first
        return self._simulator.seed_argument(seeds, mask)

    def _reset_where(
        self, mask: Array, seed: Any = None, options: Any = None, automatic: bool = False
    ) -> None:
        if np.count_nonzero(mask) == self.size:
            self.write_observation(EVERY_ROW, self._stack.reset(None, seed, options, automatic))
            return
        batch = self._stack.reset(mask, seed, options, automatic)
        parts = self.spec.observation.check_output(batch, (self.size,))
        for column, part in zip(self.table.observation, parts, strict=True):
            if not self._trusts_mask:
                self._check_left_alone(mask, column, part)
            column[mask] = part[mask]

    def _check_left_alone(self, mask: Array, column: Array, part: Array) -> None:
        # Rows that ended and wait for their own reset may rightly differ from the source's.
        running = ~mask & (self.autoreset | ~self.table.done)
        if not np.array_equal(column[running], part[running].astype(column.dtype), True):
            raise NotImplementedError(
                'This VectorEnv ignores options["reset_mask"]: other rows changed too. '
                f"{_HONOUR_MASK}, {_OTHER_REMEDIES}"
            )

    def step(self, ids: Ids) -> None:
        self._step(True)

    def step_without_info(self, ids: Ids) -> None:
        self._step(False)

    def _step(self, with_info: bool) -> None:
        try:
            actions = self.spec.action.for_source(self.table.action, EVERY_ROW)
            results = SourceStep(*self._stack.step(actions))
            self.write_step(EVERY_ROW, results, self._simulator.take_paid())
            terminated = np.asarray(results.terminated, bool)
            truncated = np.asarray(results.truncated, bool)
            if with_info and self.spec.declared:
                self.write_declared(EVERY_ROW, results.info)
            if self._resets_in_step and (with_info or not self.autoreset):
                self._starts = results.observation
                for row in np.flatnonzero(terminated | truncated).tolist():
                    self._write_ending(row, results.info)
            else:
                self._starts = None
        except Exception as error:
            raise failure_from(error, None, "step") from error
        over = self._simulator.over
        self.finish_step(EVERY_ROW, results.reward, terminated, truncated, over, with_info)

    def _write_ending(self, row: int, info: Any) -> None:
        """Put back what the source's own reset in this step has replaced."""
        final = value_at(info, "final_obs", row)
        if final is None:
            raise ValueError(
                'A VectorEnv that resets in the same step must give info["final_obs"] at an ending.'
            )
        self.spec.observation.write(self.table.observation, row, final)
        final_info = value_at(info, "final_info", row) if self.spec.declared else None
        if final_info is None:
            return
        for key in self.spec.declared:
            # Outside `final_info`, only the keys that wrappers add are about this step.
            if key in final_info or key in self._simulator.own_keys:
                self.write_info_row(key, row, final_info.get(key))

    def start_next(self, ended: Array) -> None:
        try:
            if not self._resets_in_step:
                self._reset_where(self.table.done, automatic=True)
            elif self._starts is not None:
                self.write_observation(EVERY_ROW, self._starts)
        except Exception as error:
            raise failure_from(error, None, "reset") from error

    def abandon(self) -> None:
        super().abandon()
        self._has_failed = True
        self._simulator.recover()

    def disown(self) -> None:
        self._simulator.disown()

    def _instances(self, method: str) -> Any:
        """What can reach Python instances; if there are none, the base class, which says so."""
        with self.reporting("construction"):
            self._simulator.revive()
        return self._simulator if hasattr(self._simulator.env, method) else super()

    def call(self, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Any]:
        return self._instances("call").call(name, args, kwargs)

    def get_attr(self, name: str) -> list[Any]:
        return self._instances("get_attr").get_attr(name)

    def set_attr(self, name: str, value: Any, ids: Ids) -> None:
        self._instances("set_attr").set_attr(name, value, self.listed(ids))

    def render_mode(self) -> str | None:
        return self._source.render_mode

    def render(self, ids: Ids) -> list[Any]:
        if not self.render_mode():
            raise ValueError('render needs a VectorEnv built with render_mode="rgb_array".')
        self._simulator.revive()
        frames = self._source.render()  # It can draw only all its instances.
        return list(frames) if ids is None else [frames[row] for row in ids]

    def close(self) -> None:
        self._stack.release()
        self._simulator.release()
        self._source.close()
