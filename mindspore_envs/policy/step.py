"""A policy's step after its export: the ONNX model, and what each of its ports is for."""

import dataclasses
from typing import NamedTuple

from mindspore_envs.core.nests import Nest
from mindspore_envs.policy.network import Model
from mindspore_envs.policy.sampling import PartSpec


class Draw(NamedTuple):
    """The draw of one part of an Actor's action in the step. The last three fields name ports.

    Attributes:
        stream: The number of the Actor's stream.
        rows_each: How many of the Actor's rows belong to one instance, such as its agents.
        noise: The input that takes the noise.
        output: The output that shows what the head was given.
        mask: The output that shows its flags, if it has any.
    """

    part: PartSpec
    stream: int
    rows_each: int
    noise: str
    output: str
    mask: str | None


class Scoring(NamedTuple):
    """An export of a lone Actor's heads, which gives `log_prob` for several steps at once.

    Attributes:
        model: Its rows are those of the step, for each of `steps` steps in turn.
        inputs: The step's port that fills each of its inputs.
    """

    model: Model
    steps: int
    inputs: dict[str, str]
    log_prob: str


@dataclasses.dataclass
class ExportedStep:
    """A policy's exported step, which is all that a worker knows of it. Strings name ports.

    Attributes:
        model: Its first file takes the observation as the policy sees it, and serves the first
            step. Its last takes the raw one, and serves the others. They may be one file.
        start: The inputs that the caller fills before a rollout.
        raw: The inputs that take the fields of a raw observation.
        state: Each input of the policy's state, and the output that follows it.
        frames: Each input of a stack of frames, and the output that follows it.
        started: The input that says which rows' stacks belong to the present episode.
        given: The fields of the action that the instances are given.
        recorded: The policy's `action` and `extras`.
        is_stock: Whether the action comes from the library's heads, and so lies in its space.
    """

    model: Model
    start: list[str]
    raw: list[str]
    state: list[tuple[str, str]]
    frames: list[tuple[str, str]]
    started: str | None
    given: list[str]
    recorded: dict[str, Nest]
    draws: list[Draw]
    scoring: Scoring | None
    is_stock: bool
