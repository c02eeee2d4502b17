"""What a stage does between a policy and its instances, in a form that a worker can be sent."""

from mindspore_envs.core.nests import Array


class Lens:
    """It learns nothing, and this one changes nothing. Values come as lists of fields."""

    def for_rows(self, rows: slice) -> "Lens":
        """The lens for one player's instances. It may remember their observations."""
        return self

    def after_step(self, observation: list[Array], done: Array) -> list[Array]:
        return self.show(observation)

    def show(self, observation: list[Array]) -> list[Array]:
        """What the policy sees."""
        return observation

    def act(self, action: list[Array]) -> list[Array]:
        """What the instances are given."""
        return action
