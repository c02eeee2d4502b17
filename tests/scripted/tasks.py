"""What the contract suite knows of a task: enough to predict every step from the one before."""

import gymnasium
import numpy as np

from tests.scripted import QUIT


class Counting:
    """`Counter` and `CompiledCounter`."""

    limit, num_actions, tolerance = 3, 4, 0.0
    ending_action = QUIT
    # Two instances meet truncation, termination, and both at once.
    script = [[1, 2], [1, QUIT], [2, 1], [1, 2], [2, QUIT], [0, 1]]

    def follow(self, observation, action):
        return observation + np.float32([1, action, 0]), action, action == QUIT

    def is_start(self, observation):
        return not observation[:2].any()


class Balancing:
    """CartPole, for EnvPool, which runs only its own simulators. It observes its whole state."""

    limit, num_actions, tolerance = 13, 2, 1e-5
    ending_action = 1
    # Pushed to and fro, the pole outlasts the limit. Pushed one way, it falls within 11 steps.
    script = [[time % 2, 1] for time in range(2 * limit)]

    def follow(self, observation, action):
        model = gymnasium.make("CartPole-v1").unwrapped
        model.state = observation.astype(float)
        return model.step(int(action))[:3]

    def is_start(self, observation):
        return np.abs(observation).max() <= 0.05
