"""A compiled environment: keep a ball hovering at a target height. Learn it with

python examples/ppo.py --env ball:Ball
"""

from gymnasium import spaces

from mindspore_envs import CompiledEnv, EnvConfig, EnvState, Random, make


class BallConfig(EnvConfig):
    max_steps: int = 100
    gravity: float = 9.8
    thrust: float = 20.0
    dt: float = 0.05


class BallState(EnvState):
    height: float
    speed: float
    target: float


class Ball(CompiledEnv[BallConfig, BallState]):
    observation_space = spaces.Box(-20, 20, (3,))
    action_space = spaces.Discrete(2)

    def reset(self, state: BallState, rng: Random) -> None:
        state.height = rng.uniform(1.0, 3.0)
        state.target = rng.uniform(1.0, 3.0)

    def step(self, state: BallState, action: int, rng: Random) -> tuple[float, bool]:
        config = self.config
        state.speed += (action * config.thrust - config.gravity) * config.dt
        state.height += state.speed * config.dt
        is_lost = not 0 < state.height < 4
        return max(0.0, 1 - abs(state.height - state.target)), is_lost

    def observe(self, state: BallState) -> tuple[float, ...]:
        return state.height, state.speed, state.target - state.height


if __name__ == "__main__":
    moon = make(Ball(BallConfig(gravity=1.6)), num_envs=4096, seed=0)
    moon.reset()
    print("mean reward:", moon.step(moon.action_space.sample())[1].mean())
