"""The loop of a policy that runs beside its instances: run the export, step, record."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from mindspore_envs.batch.rollouts import Steppable
from mindspore_envs.batch.trajectory_buffer import TrajectoryBuffer
from mindspore_envs.core.nests import Array, leaves, map_leaves
from mindspore_envs.policy import instructions
from mindspore_envs.policy.executor import Executor
from mindspore_envs.policy.network import Network
from mindspore_envs.policy.sampling import BLOCK, NoiseAhead
from mindspore_envs.policy.soundness import NOT_FINITE
from mindspore_envs.policy.step import Draw, ExportedStep, Scoring

# What differs between rollouts, besides the buffer: each stream's seed, and its calls so far.
Positions = Sequence[tuple[int, int]]


def block_of(num_steps: int, rows: int, draws: Sequence[Draw]) -> int:
    """Return how many steps form a *block*, whose noise is made and scored all at once."""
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
    """A `RolloutRunner` that writes a step as instructions, and has `executor` carry them out."""

    def __init__(
        self,
        step: ExportedStep,
        instances: Steppable,
        buffer: TrajectoryBuffer,
        first_id: int,
        cores: int,
        executor: Executor,
    ) -> None:
        self.buffer, self._step, self._executor = buffer, step, executor
        self._num_steps, own = len(buffer.record["results"].done), len(step.model.weights)
        self._rows = range(first_id, first_id + len(instances.table.done))
        weights = buffer.weights[:own]
        self._network = Network(step.model, weights, len(self._rows), cores, executor.open)
        self._arrays = arrays = self._network.arrays
        self._scorer = step.scoring and _Scorer(step.scoring, buffer.weights[own:], arrays)
        self._block = (
            step.scoring.steps
            if step.scoring
            else block_of(self._num_steps, step.model.rows, step.draws)
        )
        self._noises = [
            np.zeros((self._block, *arrays[draw.noise].shape), np.float32) for draw in step.draws
        ]
        first, last = self._rows.start, self._rows.stop
        self._ahead = [
            NoiseAhead(draw.part.noise, range(first * draw.rows_each, last * draw.rows_each))
            for draw in step.draws
        ]
        executor.load(
            [*self._deciding(instances), *self._stepping(instances), *self._carrying(instances)]
        )

    def _deciding(self, instances: Steppable) -> Iterator[instructions.Instruction]:
        step, arrays, team = self._step, self._arrays, instances.spec.team
        inputs = [arrays[draw.noise] for draw in step.draws]
        yield instructions.Feed(list(zip(inputs, self._noises, strict=True)))
        yield instructions.Run(self._network)
        for draw in step.draws:
            mask = arrays.get(draw.mask or "")
            yield instructions.CheckOutput(draw.part.field, arrays[draw.output], mask)
        given = [arrays[name] for name in step.given]
        # A head knows only the space that holds all agents' actions, and one may have fewer.
        if not step.is_stock or team.agents or team.obeys_mask:
            yield instructions.CheckAction(instances, given, self._rows)
        yield instructions.Copy(list(zip(instances.table.action, given, strict=True)))

    def _stepping(self, instances: Steppable) -> Iterator[instructions.Instruction]:
        table, record, recorded = instances.table, self.buffer.record, self.buffer.record["results"]
        # A worker's table has no `restarted`; its pool writes that.
        keys = [key for key in recorded.info if key in table.info]
        yield instructions.Step(instances, with_info=bool(keys))
        targets = [
            [column[1:] for column in leaves(recorded.observation)],
            [recorded.reward, recorded.done, *map(recorded.info.get, keys)],
            [record[key] for key in self._step.recorded],
        ]
        sources = [
            table.observation,
            [table.reward, table.done, *map(table.info.get, keys)],
            map_leaves(self._arrays.get, self._step.recorded),
        ]
        yield instructions.Record(list(zip(leaves(targets), leaves(sources), strict=True)))
        if self._scorer:
            yield instructions.Record(self._scorer.copies, by_block=True)

    def _carrying(self, instances: Steppable) -> Iterator[instructions.Instruction]:
        """Yield the instructions that fill the inputs of the next step."""
        step, arrays, table = self._step, self._arrays, instances.table
        raw = zip([arrays[name] for name in step.raw], table.observation, strict=True)
        state, frames = map_leaves(arrays.get, (step.state, step.frames))
        yield instructions.Copy([*raw, *state])
        for remembered, _ in state:
            yield instructions.Clear(remembered, table.done)
        if step.started:
            started = arrays[step.started]
            yield instructions.Copy([(started, np.ones_like(started))])
            yield instructions.Clear(started, table.done)
            # The first step is given its stacks, and so makes no new ones.
            yield instructions.Copy(frames, since=1)

    def roll_out(self, positions: Positions) -> None:
        for name, value in zip(self._step.start, self.buffer.start, strict=True):
            self._arrays[name][...] = value
        if self._network.take_weights():
            self._executor.follow_network()
        for first in range(0, self._num_steps, self._block):
            times = range(first, min(first + self._block, self._num_steps))
            self._draw_noise(times, positions)
            if not self._executor.advance(times):
                return
            if self._scorer:
                self._scorer.write(self.buffer.record["log_prob"][times.start : times.stop])
        for array, (remembered, _) in zip(self.buffer.end, self._step.state, strict=True):
            array[...] = self._arrays[remembered]

    def _draw_noise(self, times: range, positions: Positions) -> None:
        for draw, ahead, noise in zip(self._step.draws, self._ahead, self._noises, strict=True):
            seed, calls = positions[draw.stream]
            values = ahead.draw(seed, range(calls + times.start, calls + times.stop))
            noise[: len(times)] = values.reshape(len(times), *noise.shape[1:])
