"""The loop of a policy that runs beside its instances: run the export, step, record."""

import math
import operator
from collections.abc import Callable, Sequence

import numpy as np

from mindspore_envs.batch.rollouts import Steps
from mindspore_envs.batch.trajectory_buffer import TrajectoryBuffer
from mindspore_envs.core.nests import Array, leaves, map_leaves
from mindspore_envs.policy.network import Network
from mindspore_envs.policy.sampling import BLOCK
from mindspore_envs.policy.soundness import NOT_FINITE, check_output
from mindspore_envs.policy.step import Draw, ExportedStep, Scoring

# What differs between rollouts, besides the buffer: each stream's seed, and its calls so far.
Positions = Sequence[tuple[int, int]]


def block_of(num_steps: int, rows: int, draws: Sequence[Draw]) -> int:
    """How many steps have their noise made, and their choices scored, at once."""
    values = rows * sum(draw.rows_each * math.prod(draw.part.noise.shape) for draw in draws)
    blocks = math.ceil(num_steps / max(1, BLOCK // max(1, values)))
    return math.ceil(num_steps / blocks)


class _Scorer:
    """Gathers what the heads were given over a block of steps, and gives the log-probabilities."""

    def __init__(self, scoring: Scoring, weights: list[Array], step: dict[str, Array]) -> None:
        self._network = Network(scoring.model, weights, scoring.model.rows)
        size = len(next(iter(step.values())))
        by_step = {
            name: array.reshape(scoring.steps, -1, *array.shape[1:])[:, :size]
            for name, array in self._network.arrays.items()
        }
        self.copies = [(by_step[name], step[source]) for name, source in scoring.inputs.items()]
        self._log_prob = by_step[scoring.log_prob]

    def write(self, log_probs: Array) -> None:
        self._network.runs[0]()
        log_probs[...] = self._log_prob[: len(log_probs)]
        if np.isnan(log_probs).any():
            raise ValueError(NOT_FINITE)


class RolloutLoop:
    """A `RolloutRunner`."""

    def __init__(
        self,
        step: ExportedStep,
        steps: Steps,
        buffer: TrajectoryBuffer,
        first_id: int,
        cores: int,
        heartbeat: Callable[[], bool],
    ) -> None:
        self.buffer, self._step, self._steps, self._heartbeat = buffer, step, steps, heartbeat
        table, recorded, own = steps.table, buffer.record["results"], len(step.model.weights)
        self._rows = range(first_id, first_id + len(table.done))
        self._network = Network(step.model, buffer.weights[:own], len(self._rows), cores)
        self._arrays = arrays = self._network.arrays
        self._scorer = step.scoring and _Scorer(step.scoring, buffer.weights[own:], arrays)
        self._block = (
            step.scoring.steps
            if step.scoring
            else block_of(len(recorded.done), step.model.rows, step.draws)
        )
        self._heads = [
            (draw.part.field, arrays[draw.output], arrays.get(draw.mask or ""))
            for draw in step.draws
        ]
        self._given = [arrays[name] for name in step.given]
        team = steps.spec.team
        self._needs_check = not step.is_stock or bool(team.agents) or team.obeys_mask
        # A worker's table has no `restarted`; its pool writes that.
        keys = [key for key in recorded.info if key in table.info]
        self._needs_info = bool(keys)
        targets = [
            [column[1:] for column in leaves(recorded.observation)],
            [recorded.reward, recorded.done, *map(recorded.info.get, keys)],
            [buffer.record[key] for key in step.recorded],
        ]
        sources = [
            table.observation,
            [table.reward, table.done, *map(table.info.get, keys)],
            map_leaves(arrays.get, step.recorded),
        ]
        self._copies = list(zip(leaves(targets), leaves(sources), strict=True))
        self._raw = list(zip([arrays[name] for name in step.raw], table.observation, strict=True))
        self._state, self._frames = map_leaves(arrays.get, (step.state, step.frames))

    def roll_out(self, positions: Positions) -> None:
        for name, value in zip(self._step.start, self.buffer.start, strict=True):
            self._arrays[name][...] = value
        self._network.take_weights()
        num_steps = len(self.buffer.record["results"].done)
        for first in range(0, num_steps, self._block):
            times = range(first, min(first + self._block, num_steps))
            if not self._advance(times, positions):
                return
            if self._scorer:
                self._scorer.write(self.buffer.record["log_prob"][times.start : times.stop])
        for array, (remembered, _) in zip(self.buffer.end, self._state, strict=True):
            array[...] = remembered

    def _noises(self, times: range, positions: Positions) -> list[tuple[Array, Array]]:
        """Each input of noise, and its values at these steps."""
        noises = []
        for draw in self._step.draws:
            (seed, calls), each, array = (
                positions[draw.stream],
                draw.rows_each,
                self._arrays[draw.noise],
            )
            rows = range(self._rows.start * each, self._rows.stop * each)
            values = draw.part.noise.draw(
                seed, range(calls + times.start, calls + times.stop), rows
            )
            noises.append((array, values.reshape(len(times), *array.shape)))
        return noises

    def _advance(self, times: range, positions: Positions) -> bool:
        """The hot loop. Returns whether it was left to finish."""
        table, heartbeat, runs = self._steps.table, self._heartbeat, self._network.runs
        step = self._steps.step if self._needs_info else self._steps.step_without_info
        noises, scored = self._noises(times, positions), self._scorer.copies if self._scorer else ()
        actions = list(zip(table.action, self._given, strict=True))
        for in_block, time in enumerate(times):
            if not heartbeat():
                return False
            for array, values in noises:
                array[...] = values[in_block]
            runs[-1 if time else 0]()
            for field, output, mask in self._heads:
                check_output(field, output, mask)
            if self._needs_check:
                self._check_action()
            for column, values in actions:
                column[...] = values
            step(None)
            for column, values in self._copies:
                column[time] = values
            for column, values in scored:
                column[in_block] = values
            for array, values in self._raw:
                array[...] = values
            for remembered, values in self._state:
                remembered[...] = values
                remembered[table.done] = 0
            if self._step.started:
                self._carry_frames(self._step.started, has_new=bool(time))
        return True

    def _carry_frames(self, started: str, has_new: bool) -> None:
        """The first step is given its stacks, and so makes no new ones."""
        np.logical_not(self._steps.table.done, out=self._arrays[started])
        for stack, values in self._frames if has_new else ():
            stack[...] = values

    def _check_action(self) -> None:
        """A head knows only the space that holds all agents' actions, and one may have fewer."""
        spec = self._steps.spec
        spec.action.check_action(spec.action.join(self._given), (len(self._rows),))
        if spec.team.obeys_mask:
            seen = self._given, self._steps.table.results.observation, np.array(self._rows)
            spec.check_available(*map_leaves(operator.itemgetter(self._steps.moving), seen))
