"""What a stage does between a policy and its instances, in a form that a worker can be sent."""

from mindspore_envs.core.nests import Array


class Lens:
    """It changes nothing, and learns nothing. Both methods take and give a list of fields."""

    def show(self, observation: list[Array]) -> list[Array]:
        """What the policy sees."""
        return observation

    def act(self, action: list[Array]) -> list[Array]:
        """What the instances are given."""
        return action
