"""What a compiled batch's saved state says of the environment that it came from."""

import dataclasses
import json
from typing import Any

import numpy as np

from mindspore_envs.core import stored
from mindspore_envs.core.nests import Array


def header_for(env: Any) -> dict[str, Array]:
    config = json.dumps(
        dataclasses.asdict(env.config),
        sort_keys=True,
        default=lambda value: value.tolist() if isinstance(value, np.ndarray) else repr(value),
    )
    return stored.header(environment=type(env).__name__, config=config)
