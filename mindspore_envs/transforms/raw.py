"""The values that came to an environment's normalisers, which a replay buffer stores."""

from typing import NamedTuple

from mindspore_envs.core.nests import Array, Nest, blank
from mindspore_envs.transforms.observations import ObservationStage
from mindspore_envs.transforms.rewards import RewardStage

# Where a trajectory has them.
RAW = "raw"


class Normalizers(NamedTuple):
    observation: ObservationStage | None = None
    reward: RewardStage | None = None

    def blanks(self, lead: tuple[int, ...]) -> dict[str, Array]:
        """The normalisers keep their raw values only once this has been called."""
        steps = [item for stage in self if stage for item in stage.blank_raw().items()]
        return {key: blank(lead + step.shape, step.dtype) for key, step in steps}

    def latest(self) -> dict[str, Array]:
        """Of the last step or rollout, in the order of `blanks`."""
        raw = {key: x for stage in self if stage and stage.raw for key, x in stage.raw.items()}
        return {key: raw[key] for key in self.blanks(())}

    def undone(self, trajectory: Nest) -> tuple[Nest, Nest, Array]:
        """The observations, next observations and rewards of a trajectory, as they came."""
        seen, following = trajectory["observation"], trajectory["info"]["next_observation"]
        if self.observation:
            seen = self.observation.with_raw("observation", seen, trajectory[RAW])
            following = self.observation.with_raw("next_observation", following, trajectory[RAW])
        return seen, following, trajectory[RAW]["reward"] if self.reward else trajectory["reward"]

    def applied(self, batch: dict[str, Nest]) -> dict[str, Nest]:
        for key in ("observation", "next_observation") if self.observation else ():
            batch[key] = self.observation.show(batch[key])  # type: ignore[union-attr]
        if self.reward:
            batch["reward"] = self.reward.scaled(batch["reward"])
        return batch
