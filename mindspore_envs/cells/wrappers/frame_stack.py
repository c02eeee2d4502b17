"""Stacking frames for a whole batch, on any backend."""

import numpy as np

from mindspore_envs.cells.environment import Environment
from mindspore_envs.cells.spaces.space import layout_of, leaves_of, with_leaves
from mindspore_envs.cells.wiring import fuses
from mindspore_envs.cells.wrappers.transform_wrapper import TransformWrapper
from mindspore_envs.cells.wrappers.wrapper import check_wrappable
from mindspore_envs.core.arguments import check_memory, whole_number
from mindspore_envs.spaces.agents import ACTION_MASK, ALIVE
from mindspore_envs.spaces.layout import repeated
from mindspore_envs.transforms.frames import StackFrames


@fuses
class FrameStackEnv(TransformWrapper):
    """A wrapper cell that shows the last `n_frames` observations on a new axis, oldest first.

    The axis stands after those of the batch and the agents, and the dtype is kept. An episode
    begins with its first frame repeated. An `action_mask`, and a team's `alive`, are not stacked.

    Args:
        env: Any `Environment` but a game in turns.
        n_frames: How many observations to show.

    Raises:
        ValueError: `env` is a game in turns, whose players would see each other's observations; or
            the frames would not fit in memory.

    Example:
        >>> FrameStackEnv(make("CartPole-v1", 2), n_frames=3).reset().shape
        (2, 3, 4)
    """

    def __init__(self, env: Environment, n_frames: int = 4) -> None:
        check_wrappable(self, env)
        n_frames = whole_number("n_frames", n_frames)
        if env.turn_based:
            raise ValueError(
                "FrameStackEnv would show each player of a game in turns what the others saw. Put "
                "the history that a player may know into the game's own observation."
            )
        as_they_are = [(ACTION_MASK,), (ALIVE,)] if env.agents else [(ACTION_MASK,)]
        leaves = leaves_of(env.observation_space)
        taken = {path: leaf for path, leaf in leaves.items() if path[:1] not in as_they_are}
        size = sum(int(np.prod(leaf.shape)) * leaf.np_dtype.itemsize for leaf in taken.values())
        check_memory(3 * n_frames * size, "These frames", "Lower n_frames.")
        stacked = {path: repeated(leaf.gymnasium, n_frames) for path, leaf in taken.items()}
        space = with_leaves(env.observation_space, stacked)
        layout, batch_shapes = layout_of(env.observation_space, "observation")
        fields = {
            at: (layout.fields[at], batch_shapes[at]) for at, x in enumerate(leaves) if x in taken
        }
        super().__init__(env, StackFrames(fields, n_frames))
        self.observation_space, self.n_frames = space, n_frames
