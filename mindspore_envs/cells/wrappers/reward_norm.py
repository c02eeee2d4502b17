"""Normalising rewards, with statistics that go into checkpoints."""

from mindspore_envs.cells.environment import Environment
from mindspore_envs.cells.spaces.space import leaves_of
from mindspore_envs.cells.wiring import fuses
from mindspore_envs.cells.wrappers.running_mean_std import RunningMeanStd, statistics_for
from mindspore_envs.cells.wrappers.transform_wrapper import NormalizerWrapper, check_share
from mindspore_envs.cells.wrappers.wrapper import check_wrappable
from mindspore_envs.spaces.agents import ALIVE
from mindspore_envs.transforms.rewards import ScaleRewards

_DISCOUNT = 0.99


@fuses
class RewardNormEnv(NormalizerWrapper):
    """A wrapper cell that divides rewards by the running deviation of the discounted return.

    Rewards keep their shape and stay float32. They stay raw until returns have differed, and
    `info["episode_return"]` always stays raw.

    Args:
        env: Any `Environment`.
        discount: The discount of that return, which the end of an episode or a reset clears. By
            default it is 0.99, or that of `share`.
        share: Another `RewardNormEnv`, whose statistics this one uses. This one then starts frozen.
        name: The prefix of its Parameters, which are `<name>.count`, `.mean`, `.var`, `.missed` and
            `.settings`.

    Attributes:
        statistics: The `RunningMeanStd` of the discounted return.

    Raises:
        ValueError: `discount` is outside [0, 1], or `share` has rewards of another shape.

    Example:
        >>> env = RewardNormEnv(make("CartPole-v1", 2), discount=1.0)
        >>> _ = env.reset()
        >>> [round(float(env.step([0, 1])[1][0]), 3) for _ in range(2)]  # The returns are 1 and 2.
        [1.0, 2.0]
    """

    statistics: RunningMeanStd
    _discount: float

    def __init__(
        self,
        env: Environment,
        discount: float | None = None,
        *,
        share: "RewardNormEnv | None" = None,
        name: str = "reward_norm",
    ) -> None:
        check_wrappable(self, env)
        check_share(RewardNormEnv, share, env)
        if discount is None:
            discount = _DISCOUNT if share is None else share._discount
        if not 0 <= discount <= 1:
            raise ValueError(f"discount must lie between 0 and 1, got {discount}.")
        shape = env.reward_space.feature_shape
        statistics = (
            statistics_for(shape, name, {"discount": discount})
            if share is None
            else share.statistics
        )
        if statistics.shape != shape:
            raise ValueError(f"share has rewards of shape {statistics.shape}, and env {shape}.")
        batch_shape, paths = env.reward_space.batch_shape, list(leaves_of(env.observation_space))
        is_per_agent = batch_shape != env.done_space.batch_shape
        alive = paths.index((ALIVE,)) if (ALIVE,) in paths else None
        transform = ScaleRewards(batch_shape, shape, discount, is_per_agent, alive)
        super().__init__(env, transform, [statistics], share is not None)
        self.statistics, self._discount = statistics, discount
