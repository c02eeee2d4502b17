"""Letting a policy act in [-1, 1]."""

import numpy as np
from gymnasium import spaces

from mindspore_envs.bridge.outline import compiling
from mindspore_envs.bridge.runtime import is_forked
from mindspore_envs.bridge.tensors import to_numpy
from mindspore_envs.cells.environment import Environment, seed_actions, wiring_of
from mindspore_envs.cells.spaces.space import (
    Path,
    Space,
    field_of,
    is_float,
    layout_of,
    leaves_of,
    map_fields,
    with_leaves,
)
from mindspore_envs.cells.wiring import fuses
from mindspore_envs.cells.wrappers.chain import chain_of
from mindspore_envs.cells.wrappers.wrapper import Wrapper
from mindspore_envs.core.nests import Nest, map_leaves
from mindspore_envs.transforms.actions import ScaleActions


@fuses
class RescaleAction(Wrapper):
    """A wrapper cell that takes actions in [-1, 1], and maps them linearly onto the bounds.

    It does not clip. In a nested action, the float Box parts are rescaled, and the others pass as
    they are. The rescaled parts of `action_space` are float32.

    Args:
        env: Any `Environment` with a float Box in its action space.

    Raises:
        ValueError: The action has no float Box, or has one whose bounds are infinite or huge.

    Example:
        >>> env = RescaleAction(make("Pendulum-v1", 2))
        >>> env.action_space.gymnasium
        Box(-1.0, 1.0, (1,), float32)
        >>> env.action(Tensor([[-1.0], [0.5]])).tolist()
        [[-2.0], [1.0]]
    """

    def __init__(self, env: Environment) -> None:
        super().__init__(env)
        floats = {
            path: leaf for path, leaf in leaves_of(env.action_space).items() if is_float(leaf)
        }
        if not floats or not all(field_of(leaf).has_real_bounds for leaf in floats.values()):
            raise ValueError(
                f"RescaleAction needs a float Box with finite bounds that are not huge, got "
                f"{env.action_space.gymnasium}."
            )
        units = {
            path: spaces.Box(-1, 1, leaf.feature_shape, np.float32) for path, leaf in floats.items()
        }
        self.action_space = with_leaves(env.action_space, units)
        seed_actions(self, wiring_of(env).first_seed)
        # Over an environment in operators, `action` alone does the work, and lets gradients pass.
        if chain_of(env).driver:
            wiring_of(self).transform = ScaleActions(
                layout_of(env.action_space, "action")[0].fields
            )

    def action(self, action: Nest) -> Nest:
        if not compiling():  # noqa: SIM102 - the compiler must not meet `is_forked`.
            if is_forked() and wiring_of(self).transform:
                return self._scaled_in_numpy(action)
        return map_fields(_scaled, self.env.action_space, action)

    def _scaled_in_numpy(self, action: Nest) -> Nest:
        layout, transform = layout_of(self.env.action_space, "action")[0], wiring_of(self).transform
        assert transform is not None
        return layout.join(transform.act(layout.split(map_leaves(to_numpy, action))))


def _scaled(leaf: Space, action: Nest, path: Path) -> Nest:
    return leaf.scale(action) if is_float(leaf) else action
