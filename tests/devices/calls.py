"""The public calls that have a host operator, each as a function that a graph can hold.

A builder takes a `Learner` and returns that function. It has no arguments, so nothing but program
order ties it to the code round it. Its result depends on the calls before it, and most also read
the learner's weights, so a call out of order or a stale copy changes the numbers.
"""

import copy

import mindspore as ms
import numpy as np
from gymnasium import spaces
from mindspore import Tensor, nn, ops

import mindspore_envs as envs
from tests.scripted import Aim, Counter, Echo
from tests.scripted.networks import dense
from tests.scripted.own_cells import HostWalk, MixedWalk

BUILDERS = {}


def call(builder):
    BUILDERS[builder.__name__] = builder
    return builder


class Learner(nn.Cell):
    """A Dense layer and its optimiser. Each update moves every weight by about a tenth."""

    def __init__(self):
        super().__init__(auto_prefix=False)
        self.network = dense(3, 4)
        self.rows = Tensor([[1, 2, 0.5], [0.5, -1, 2]], ms.float32)
        self.optimizer = nn.Adam(self.network.trainable_params(), 0.1)
        self.gradients = ms.grad(self.loss, None, self.optimizer.parameters)
        self.targets = Tensor([[-9, 9, 4, -9], [9, -9, 4, -4]], ms.float32)
        self.kept = nn.CellList(auto_prefix=False)

    def keep(self, cell):
        """Put one of the library's cells in the checkpoints."""
        self.kept.append(cell)
        return cell

    def between_rounds(self):
        """Calls that no graph can hold. A builder may replace it."""
        return ()

    def loss(self, rows):
        error = self.network(rows) - self.targets
        return (error * error).mean()

    def learn(self):
        self.optimizer(self.gradients(self.rows))

    def output(self):
        return self.network(self.rows)

    def action(self):
        return self.output().argmax(-1).astype(ms.int32)


def flat(*tensors):
    """One float32 vector, which a loop can carry."""
    return ops.cat([tensor.astype(ms.float32).reshape(-1) for tensor in tensors])


def counters(**options):
    return envs.make(Counter, 2, seed=0, env_kwargs={"limit": 5}, **options)


def started(env):
    env.reset()
    return env


def of_trajectory(steps):
    return flat(
        steps["observation"],
        steps["action"],
        steps["reward"],
        steps["done"],
        steps["extras"]["log_prob"],
        steps["info"]["next_observation"],
    )


def rollout_of(learner, env, inference):
    """Six steps are the fewest for which a compiled Rollout has a loop."""
    actor = learner.keep(envs.Actor(learner.network, env.action_space, seed=0))
    return envs.Rollout(env, actor, 6, inference=inference)


def random_rollout(env, num_steps):
    def policy(observation):
        return env.action_space.sample()

    return envs.Rollout(env, policy, num_steps)


@call
def reset(learner):
    env = counters()
    return lambda: flat(env.reset())


@call
def step(learner):
    env, action = started(counters()), Tensor([1, 2], ms.int32)
    return lambda: flat(*env.step(action))


@call
def step_with_info(learner):
    env = started(counters())

    def run():
        observation, reward, _, info = env.step_with_info(learner.action())
        return flat(observation, reward, info["next_observation"], info["episode_return"])

    return run


@call
def reset_where(learner):
    env, action = started(counters()), Tensor([1, 2], ms.int32)

    def run():
        env.step(action)
        return flat(env.reset_where(learner.action() == 1))

    return run


@call
def subset(learner):
    env, second = started(counters()), Tensor([1], ms.int32)

    def run():
        ids = (learner.action()[:1] > 1).astype(ms.int32)
        return flat(*env.step(learner.action()[1:], ids), env.reset(second))

    return run


class Doubles(envs.Wrapper):
    def step(self, action, ids=None):
        observation, reward, done = self.env.step(action)
        return observation, 2 * reward, done


@call
def derived_info(learner):
    env = started(Doubles(counters()))

    def run():
        observation, reward, _, info = env.step_with_info(learner.action())
        return flat(observation, reward, info["episode_return"], info["episode_length"])

    return run


@call
def send_and_recv(learner):
    """Each call receives what the one before it sent."""
    env = started(counters())
    env.send(Tensor([1, 2], ms.int32))

    def run():
        observation, reward, done, info = env.recv()
        env.send(learner.action(), info["env_id"])
        return flat(observation, reward, done, info["valid"])

    return run


@call
def snapshot_and_restore(learner):
    env = started(envs.make("CartPole-v1", 2, backend="compiled", seed=0))
    branches = envs.make("CartPole-v1", 2, backend="compiled", seed=9, autoreset=False)
    rows, push = Tensor([1, 0], ms.int32), Tensor([0, 1], ms.int32)
    learner.between_rounds = lambda: env.set_state(env.get_state())

    def run():
        branches.restore(env.snapshot(), rows)
        env.step((learner.action() > 1).astype(ms.int32))
        return flat(branches.step(push)[0])

    return run


def remembering():
    """An operator that keeps a sum, which depends on the order of its calls."""
    total = np.zeros(4, np.float32)

    def remember(x):
        total[:] = total / 2 + x
        return total

    space = spaces.Box(-np.inf, np.inf, (4,))
    return envs.HostOperator(remember, space, space)


def disguises(weight):
    """Forms of a Parameter that need no kernel, so that the CPU's operator gets its memory."""
    return ops.stop_gradient(weight), weight.astype(ms.float32), weight.reshape(2, 2).reshape(4)


@call
def host_operator(learner):
    operator = remembering()
    return lambda: operator(learner.network.bias)


@call
def host_operator_on_disguised_weights(learner):
    operator = remembering()

    def run():
        return flat(*[operator(x) for x in disguises(learner.network.bias)])

    return run


@call
def disguised_weights_as_actions(learner):
    env = started(envs.make(lambda: Echo(spaces.Box(-9, 9, (4,))), seed=0, autoreset=True))

    def run():
        actions = disguises(learner.network.bias)
        return flat(*[env.step_with_info(x)[3]["next_observation"] for x in actions])

    return run


@call
def advantages_of_a_constant_trajectory(learner):
    env = counters()
    steps = random_rollout(env, 6)(env.reset())[1]

    def run():
        value = learner.network(steps["observation"]).sum(-1)
        next_value = learner.network(steps["info"]["next_observation"]).sum(-1)
        return flat(*envs.advantages(steps, value, next_value, 0.9, 0.8))

    return run


@call
def scale_and_clip(learner):
    """A space of integers computes on the CPU."""
    space = envs.Space(spaces.Box(-1000, 1000, (4,), np.int32))

    def run():
        bias = learner.network.bias
        return flat(space.scale(bias), *[space.clip(x) for x in disguises(bias)])

    return run


@call
def normalize_in_float64(learner):
    """It computes on the CPU, and has a gradient."""
    source = Echo(spaces.Box(-9, 9, (4,), np.float64))
    env = envs.ObsNormEnv(envs.make(lambda: source, narrow=False), warmup=0)
    env.statistics.add(learner.targets)
    slope = ms.grad(env.normalize)

    def run():
        bias = learner.network.bias
        return flat(
            env.normalize(bias), slope(bias * 2), *[env.normalize(x) for x in disguises(bias)]
        )

    return run


@call
def space_sample(learner):
    space = envs.Space(spaces.Dict(a=spaces.Discrete(4), b=spaces.Box(-1, 1, (2,))), (2,))
    space.seed(0)

    def run():
        drawn = space.sample({"a": learner.output() > 0, "b": None})
        return flat(drawn["a"], drawn["b"])

    return run


@call
def actor(learner):
    policy = envs.Actor(learner.network, envs.Space(spaces.Discrete(4), (2,)), seed=0)
    learner.keep(policy)

    def run():
        action, extras = policy(learner.rows)
        scores = policy.score(learner.rows, action)
        return flat(action, extras["log_prob"], policy.greedy(learner.rows), *scores)

    return run


@call
def gaussian_actor(learner):
    """Its deviation is a Parameter that the device assigns."""
    space = envs.Space(spaces.Box(-9, 9, (4,)), (2,))
    policy = learner.keep(envs.Actor(learner.network, space, seed=0))
    (log_std,) = [x for x in policy.trainable_params() if "log_std" in x.name]

    def run():
        action, extras = policy(learner.rows)
        ops.assign_sub(log_std, ops.ones_like(log_std) / 8)
        return flat(action, extras["log_prob"])

    return run


@call
def graph_rollout(learner):
    env = counters()
    rollout = rollout_of(learner, env, "graph")
    return lambda: of_trajectory(rollout(env.reset())[1])


@call
def host_rollout(learner):
    env = counters()
    rollout = rollout_of(learner, env, "host")
    return lambda: of_trajectory(rollout(env.reset())[1])


@call
def normalized_host_rollout(learner):
    env = learner.keep(envs.RewardNormEnv(envs.ObsNormEnv(counters(), warmup=3)))
    rollout = rollout_of(learner, env, "host")

    def deploy():
        rollout.policy.export("policy.onnx", env)
        envs.merge_statistics(env)
        return envs.evaluate(env, copy.deepcopy(rollout.policy).greedy, 2, seed=0).returns

    learner.between_rounds = deploy
    return lambda: of_trajectory(rollout(env.reset())[1])


@call
def recurrent_rollout(learner):
    """With a state, the loop keeps what it carries on the host."""
    env, state = counters(), Tensor(np.zeros((2, 4)), ms.float32)

    def policy(observation, state):
        state = state / 2 + learner.network(observation)
        return state.argmax(-1).astype(ms.int32), state, {}

    rollout = envs.Rollout(env, policy, 6)

    def run():
        _, last, steps = rollout(env.reset(), state)
        return flat(last, steps["observation"], steps["action"])

    return run


@call
def rollout_send_and_recv(learner):
    """Each call receives the rollout that the one before it sent, with the weights of that time."""
    env = counters()
    rollout = rollout_of(learner, env, "host")
    rollout.send(env.reset())

    def run():
        observation, steps = rollout.recv()
        rollout.send(observation)
        return of_trajectory(steps)

    return run


@call
def advantages(learner):
    env = counters()
    rollout = random_rollout(env, 2)

    def run():
        steps = rollout(env.reset())[1]
        value = learner.network(steps["observation"]).sum(-1)
        next_value = learner.network(steps["info"]["next_observation"]).sum(-1)
        return flat(*envs.advantages(steps, value, next_value, 0.9, 0.8))

    return run


@call
def replay(learner):
    env = counters()
    steps = random_rollout(env, 6)(env.reset())[1]
    buffer = envs.ReplayBuffer(env, 1000, 2, prioritized=True, seed=0)
    learner.between_rounds = lambda: buffer.set_state(buffer.get_state()) or ()

    def run():
        buffer.add(steps)
        batch = buffer.sample(2)
        buffer.update_priorities(batch["index"], learner.network(batch["observation"]).sum(-1))
        return flat(batch["index"], batch["reward"], batch["weight"], buffer.size())

    return run


@call
def replay_of_steps(learner):
    env = learner.keep(envs.ObsNormEnv(counters()))
    buffer = envs.ReplayBuffer(env, 1000, seed=0)

    def run():
        observation, action = env.reset(), learner.action()
        following, reward, done, info = env.step_with_info(action)
        buffer.add_step(observation, action, reward, done, info)
        batch = buffer.sample(2)
        return flat(following, batch["observation"], batch["action"], buffer.size())

    return run


@call
def batch_of_cells(learner):
    env = started(envs.make([HostWalk, MixedWalk], seed=0))
    return lambda: flat(*env.step(ops.minimum(learner.action(), 2)))


@call
def replay_of_episodes(learner):
    buffer = envs.ReplayBuffer(counters(), 1000, seed=0)
    observations, actions = Tensor(np.arange(9).reshape(3, 3), ms.float32), Tensor([1, 2], ms.int32)
    never, at_the_end = Tensor([False, False]), Tensor([False, True])

    def run():
        episode = {
            "observations": observations,
            "actions": actions,
            "rewards": learner.output().sum(-1),
            "terminations": at_the_end,
            "truncations": never,
        }
        buffer.add_episode(episode)
        batch = buffer.sample_sequences(2, 2)
        return flat(batch["observation"], batch["reward"], batch["valid"])

    return run


@call
def normalizers(learner):
    """`normalize` reads with the device's operators the statistics that the host updates."""
    inner = envs.ObsNormEnv(counters(), warmup=3)
    env = started(learner.keep(envs.RewardNormEnv(inner)))

    def run():
        before = inner.normalize(learner.rows)
        observation, reward, _ = env.step(learner.action())
        return flat(before, observation, reward, inner.normalize(learner.rows))

    return run


@call
def running_mean_std(learner):
    statistics = learner.keep(envs.RunningMeanStd(4))

    def run():
        before = statistics(learner.targets)
        statistics.add(learner.output())
        return flat(before, statistics(learner.targets))

    return run


@call
def frame_stack(learner):
    """The plain Wrapper keeps the stack from being fused with the step."""
    env = started(envs.FrameStackEnv(envs.Wrapper(counters()), 3))
    return lambda: flat(env.step(learner.action())[0])


@call
def rescale_action(learner):
    env = started(envs.RescaleAction(envs.Wrapper(envs.make(Aim, 2, seed=0))))
    return lambda: flat(*env.step(learner.output()[:, :1] / 20))
