"""The hooks of users' wrapper cells, as transforms that run their exports on a trajectory."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from mindspore_envs.core.nests import Array
from mindspore_envs.policy.network import input_name, session_of, weight_name
from mindspore_envs.transforms.base import Memory, Rows, Statistics, Transform


class Hook(Transform):
    """A transform that runs a wrapper's `observation` or `reward` hook from an ONNX file.

    Attributes:
        weights: The values of the file's weights, which are set before each rollout.
    """

    def __init__(self, name: str, is_batched: bool) -> None:
        super().__init__({})
        self.changes_observations = name == "observation"
        self._leading_axes = 1 + is_batched
        self.weights: Sequence[Array] = ()
        self._session: Any = None

    def load(self, file: bytes) -> None:
        self._session = session_of(file)
        self._inputs = [node.name for node in self._session.get_inputs()]

    def apply(self, rows: Rows, statistics: Statistics, memory: Memory) -> tuple[Rows, Memory]:
        if self.changes_observations:
            final = rows.final and self._run(rows.final)
            return rows._replace(observation=self._run(rows.observation), final=final), {}
        if rows.reward is None:
            return rows, {}
        return rows._replace(reward=self._run([rows.reward])[0]), {}

    def _run(self, fields: list[Array]) -> list[Array]:
        """Run the file on these fields, with time and the batch folded into one axis of rows."""
        axes, leading = self._leading_axes, fields[0].shape[: self._leading_axes]
        inputs = {weight_name(at): np.asarray(x) for at, x in enumerate(self.weights)}
        for at, field in enumerate(fields):
            inputs[input_name(at)] = np.ascontiguousarray(field).reshape(-1, *field.shape[axes:])
        outputs = self._session.run(None, {name: inputs[name] for name in self._inputs})
        return [output.reshape(leading + output.shape[1:]) for output in outputs]
