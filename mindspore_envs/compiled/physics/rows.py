"""What a kernel sees of MuJoCo. These are methods of rows, and also run uncompiled."""

from typing import Any

from mindspore_envs.compiled.physics.calls import FORWARD, REFRESH, RESET, SEAL, STEP, simulate


class Physics:
    """The `physics` that an author's methods are handed."""

    _link: Any  # A field of the row, by which `simulate` finds its instance.

    def step(physics: Any, count: int = 1) -> None:
        if count < 1 or count != int(count):
            raise ValueError("physics.step takes a whole number of steps, at least 1.")
        simulate(physics._link, STEP, int(count))

    def forward(physics: Any) -> None:
        simulate(physics._link, FORWARD, 1)


class WithPhysics:
    """A `CompiledMujoco`, which is its `task`, as the plain environment that the kernel runs."""

    def reset(env: Any, state: Any, rng: Any) -> None:
        simulate(env.link, RESET, 1)
        env.task.reset(state, env.physics, rng)
        simulate(env.link, FORWARD, 1)
        simulate(env.link, SEAL, 1)

    def step(env: Any, state: Any, action: Any, rng: Any) -> Any:
        result = env.task.step(state, env.physics, action, rng)
        simulate(env.link, SEAL, 1)
        return result

    def observe(env: Any, state: Any) -> Any:
        simulate(env.link, REFRESH, 1)
        return env.task.observe(state, env.physics)
