"""One small task of PyTorch tensors, behind each API that such batches have.

Row `i` observes its episode's number, its step, and the sum of its actions. It terminates at step
`i + 2`, unless the limit of three steps comes first.
"""

from types import SimpleNamespace

import gym
import gymnasium
import numpy as np
import torch
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

SIZE, LIMIT = 3, 3
SEEN, MOVE = spaces.Box(-np.inf, np.inf, (3,)), spaces.Box(-1, 1, (1,))


class Task:
    """It writes every result into the same tensors, as the real ones do."""

    num_envs, device = SIZE, "cpu"

    def __init__(self):
        self.state, self.seen = torch.zeros(SIZE, 3), torch.zeros(SIZE, 3)
        self.paid, self.extras = torch.zeros(SIZE), {}
        self.seeded, self.closed = None, False

    def begin(self, rows=slice(None)):
        self.state[rows, 0] += 1
        self.state[rows, 1:] = 0

    def advance(self, action):
        assert isinstance(action, torch.Tensor) and action.dtype == torch.float32
        self.state[:, 1] += 1
        self.state[:, 2] += action[:, 0]
        self.paid.copy_(self.state[:, 2])
        terminated = self.state[:, 1] == torch.arange(SIZE) + 2
        self.extras["success"] = terminated
        return terminated, (self.state[:, 1] == LIMIT) & ~terminated

    def observe(self):
        return self.seen.copy_(self.state)

    def close(self):
        self.closed = True


class Lab(Task, gymnasium.Env):
    is_vector_env = True
    single_observation_space, single_action_space = spaces.Dict(policy=SEEN), MOVE
    observation_space = batch_space(single_observation_space, SIZE)
    action_space = batch_space(MOVE, SIZE)

    def __init__(self, compute_final_obs=True):
        super().__init__()
        self.cfg = SimpleNamespace(compute_final_obs=compute_final_obs)

    def reset(self, seed=None, options=None):
        self.seeded = seed
        self.begin()
        return {"policy": self.observe()}, self.extras

    def step(self, action):
        terminated, truncated = self.advance(action)
        if (ended := terminated | truncated).any() and getattr(self.cfg, "auto_reset", True):
            if self.cfg.compute_final_obs:
                self.extras["final_obs"] = {"policy": self.state.clone()}  # Stale afterwards.
            self.begin(ended)
        return {"policy": self.observe()}, self.paid, terminated, truncated, self.extras


class PatientLab(Lab):
    """Like mjlab, it gives no final observations, but can leave its resets to the caller."""

    def __init__(self):
        super().__init__(compute_final_obs=False)
        self.cfg.auto_reset = True

    def reset(self, *, seed=None, env_ids=None, options=None):
        self.seeded = seed
        self.begin(slice(None) if env_ids is None else env_ids)
        return {"policy": self.observe()}, self.extras


class Rsl(Task):
    num_actions = 1

    def __init__(self, gives_final=True):
        super().__init__()
        self.gives_final = gives_final
        self.begin()

    def get_observations(self):
        return {"policy": self.observe()}

    def step(self, action):
        terminated, self.extras["time_outs"] = self.advance(action)
        done = terminated | self.extras["time_outs"]
        if self.gives_final:
            self.extras["final_obs"] = {"policy": self.state.clone()}
        self.begin(done)
        return self.get_observations(), self.paid, done.long(), self.extras


class GymTask(Task):
    """Like most tasks of IsaacGymEnvs, it resets a row in the step after its ending."""

    rl_device, num_states, num_actions = "cpu", 3, 1
    observation_space = state_space = gym.spaces.Box(-np.inf, np.inf, (3,))
    action_space = gym.spaces.Box(-1, 1, (1,))

    def __init__(self):
        super().__init__()
        self.reset_buf = torch.ones(SIZE, dtype=torch.long)

    def compute_observations(self):
        self.observe()

    def reset(self):
        return {"obs": self.seen, "states": -self.seen}

    def reset_idx(self, env_ids):
        self.begin(env_ids)
        self.reset_buf[env_ids] = 0

    def reset_flagged(self):
        rows = self.reset_buf.nonzero().flatten()
        return self.reset_idx(rows) if len(rows) else None

    def reset_done(self):
        self.reset_flagged()

    def play(self, action):
        terminated, self.extras["time_outs"] = self.advance(action)
        self.reset_buf[:] = terminated | self.extras["time_outs"]

    def move(self, action):
        self.reset_flagged()
        self.play(action)

    def step(self, action):
        self.move(action)
        self.compute_observations()
        return self.reset(), self.paid, self.reset_buf, self.extras


class FlaggingGymTask(GymTask):
    """Like Anymal, it leaves the rows that it has reset flagged."""

    def reset_idx(self, env_ids):
        self.begin(env_ids)
        self.reset_buf[env_ids] = 1


class HastyGymTask(FlaggingGymTask):
    """Like AnymalTerrain, it resets a row in the step that ends its episode."""

    def move(self, action):
        self.play(action)
        self.reset_flagged()


class DeferringGymTask(GymTask):
    """Like Ingenuity, its reset reaches the physics only if its step passes the result on."""

    def __init__(self):
        super().__init__()
        self.physics = self.state.clone()

    def reset_idx(self, env_ids):
        super().reset_idx(env_ids)
        return env_ids

    def move(self, action):
        if (moved := self.reset_flagged()) is not None:
            self.physics[moved] = self.state[moved]
        self.state.copy_(self.physics)
        self.play(action)
        self.physics.copy_(self.state)


class Mani(Task, VectorEnv):
    metadata = {"autoreset_mode": AutoresetMode.SAME_STEP}
    single_observation_space = spaces.Dict(agent=SEEN, extra=spaces.Dict())
    single_action_space = MOVE
    observation_space, action_space = Lab.observation_space, Lab.action_space
    device = torch.device("cpu")

    def __init__(self, auto_reset=True):
        super().__init__()
        self.auto_reset = auto_reset

    def reset(self, *, seed=None, options=None):
        self.seeded = seed
        self.begin((options or {}).get("env_idx", slice(None)))
        return {"agent": self.observe(), "extra": {}}, {"success": torch.zeros(SIZE, dtype=bool)}

    def step(self, action):
        terminated, truncated = self.advance(action)
        observation, info = {"agent": self.observe(), "extra": {}}, dict(self.extras)
        if (ended := terminated | truncated).any() and self.auto_reset:
            last = {"final_observation": {"agent": self.state.clone()}, "final_info": info}
            observation, info = self.reset(options={"env_idx": ended.nonzero().flatten()})
            info |= last
        return observation, self.paid, terminated, truncated, info
