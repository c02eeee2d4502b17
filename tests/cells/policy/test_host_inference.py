"""Rollouts whose policy runs beside the instances."""

import functools
import gc

import gymnasium
import mindspore as ms
import numpy as np
import pytest
from gymnasium import spaces
from mindspore import Tensor, nn, ops

from mindspore_envs import Actor, ObsNormEnv, RescaleAction, RewardNormEnv, Rollout, heads
from mindspore_envs.core.nests import map_leaves
from mindspore_envs.policy import loop
from tests.backends import RAY
from tests.scripted import Counter, Echo, nested_echo
from tests.scripted.networks import Applies, actor_for, recurrent_actor_for
from tests.scripted.teams import Relay, Skirmish
from tests.support import assert_same, in_mode, moments, moments_of, numpy


def on_host(env, actor, num_steps, keep=None):
    return Rollout(env, actor, num_steps, keep, inference="host")


def check_score(actor, trajectory, *recurrent):
    observation = map_leaves(Tensor, trajectory["observation"])
    log_prob, _ = actor.score(observation, trajectory["extras"]["choice"], *recurrent)
    np.testing.assert_allclose(trajectory["extras"]["log_prob"], numpy(log_prob), 0, 1e-4)


def check_against_graph(make_env, make_actor, num_steps=7, mode="eager", reference=None):
    """Two rollouts and a plain step are the same under either inference."""
    results = {}
    for inference, maker in (("graph", reference or make_env), ("host", make_env)):
        env = maker()
        actor = make_actor(env)
        rollout = Rollout(env, actor, num_steps, inference=inference)
        run = in_mode(mode if inference == "host" else "eager", rollout)
        is_recurrent = hasattr(actor.network, "zeros")
        carried = (env.reset(), actor.initial_state()) if is_recurrent else (env.reset(),)
        results[inference] = ()
        for _ in range(2):
            *following, trajectory = run(*carried)
            check_score(actor, trajectory, *carried[1:], *[trajectory["done"]] * is_recurrent)
            results[inference] += (*following, trajectory)
            carried = map_leaves(Tensor, following)
        results[inference] += numpy(env.step_with_info(actor(*carried)[0]))
    assert_same(results["host"], results["graph"], 1e-4)
    return trajectory


BACKENDS = {
    "serial": {},
    "1 worker": {"backend": "process", "num_workers": 1},
    "2 workers": {"backend": "process", "num_workers": 2},
    "3 workers": {"backend": "process", "num_workers": 3},
    "ray": {"backend": "ray", "num_workers": 2},
}


@pytest.mark.parametrize("backend", [*list(BACKENDS)[:-1], RAY])
def test_one_seed_gives_one_trajectory_wherever_the_policy_runs(request, build, backend):
    if backend == "ray":
        request.getfixturevalue("ray_cluster")
    make_env = functools.partial(build, Counter, 5, seed=0, info={"half": float})
    trajectory = check_against_graph(
        functools.partial(make_env, **BACKENDS[backend]), recurrent_actor_for, reference=make_env
    )
    assert len(np.unique(trajectory["action"])) > 2
    assert trajectory["done"].any()


SOURCES = {
    "compiled": lambda build: build("CartPole-v1", 3, backend="compiled", seed=0),
    "envpool": lambda build: build("CartPole-v1", 3, backend="envpool", seed=0),
    "vector": lambda build: build(gymnasium.make_vec("CartPole-v1", 3, "sync"), seed=0),
    "nested": lambda build: build(nested_echo, 3, seed=0),
    "no batch axis": lambda build: build(Counter, autoreset=True, seed=0),
    "masked team": lambda build: build(Relay, 3, seed=0),
    "team with a state": lambda build: build(Skirmish, 3, seed=0, backend="process"),
    "rescaled": lambda build: RescaleAction(build("Pendulum-v1", 3, seed=0)),
}


@pytest.mark.slow
@pytest.mark.parametrize("source", SOURCES)
def test_the_trajectory_is_that_of_graph_inference(build, source):
    steps = 20 if source in ("compiled", "envpool", "vector") else 5
    trajectory = check_against_graph(lambda: SOURCES[source](build), actor_for, steps)
    assert trajectory["done"].any() or source == "rescaled"
    assert trajectory["extras"]["value"].shape == trajectory["extras"]["log_prob"].shape


@pytest.mark.slow
@pytest.mark.parametrize(("mode", "source"), [("jit", "masked team"), ("graph", "no batch axis")])
def test_compiled_with_a_recurrent_actor(build, mode, source):
    check_against_graph(lambda: SOURCES[source](build), recurrent_actor_for, 4, mode)


@pytest.mark.parametrize(
    ("space", "head", "width"),
    [
        (spaces.Box(-3, 5, (2, 1)), heads.SquashedGaussian, 2),
        (spaces.MultiDiscrete([2, 3]), lambda: heads.EpsilonGreedy(0.5), 1),
    ],
    ids=["squashed", "epsilon"],
)
def test_the_heads_that_are_chosen_by_hand(build, space, head, width):
    check_against_graph(
        lambda: build(lambda: Echo(space), 3, seed=0), lambda env: actor_for(env, head(), 0, width)
    )


@pytest.mark.slow
def test_a_rollout_of_several_blocks_whose_last_is_short(build, monkeypatch):
    monkeypatch.setattr(loop, "BLOCK", 3 * 2 * 4)  # Steps, instances and values of an action.
    check_against_graph(lambda: build(Counter, 2, seed=0), actor_for, 7)


@pytest.mark.slow
def test_the_recorded_actions_give_the_recorded_trajectory_in_the_raw_simulator(build):
    env = build("Hopper-v5", 4, backend="process", num_workers=2, seed=3)
    actor = actor_for(env)
    # Enough steps for the noise to be drawn in several blocks.
    trajectory = numpy(on_host(env, actor, 3000)(env.reset())[1])
    check_score(actor, trajectory)
    assert len(np.unique(trajectory["extras"]["choice"], axis=0)) == 3000
    for row in (0, 3):
        raw = gymnasium.make("Hopper-v5")
        seen, _ = raw.reset(seed=3 + row)
        for time, action in enumerate(trajectory["action"][:, row]):
            assert_same(trajectory["observation"][time, row], np.float32(seen))
            seen, reward, terminated, truncated, _ = raw.step(action)
            assert_same(trajectory["info"]["next_observation"][time, row], np.float32(seen))
            assert trajectory["reward"][time, row] == np.float32(reward)
            assert trajectory["done"][time, row] == (terminated or truncated)
            if terminated or truncated:
                seen, _ = raw.reset()


class Looks(nn.Cell):
    def __init__(self):
        super().__init__()
        self.layers = nn.SequentialCell(
            nn.Conv2d(2, 3, 3, 2, "valid"), nn.ReLU(), nn.Flatten(), nn.Dense(27, 128)
        )

    def construct(self, image):
        pixels = image.reshape(-1, 2, 8, 8).astype(ms.float32) / 255
        return self.layers(pixels).reshape(image.shape[:-3] + (-1,))


def test_images(build):
    env = build(lambda: Echo(spaces.Box(0, 255, (2, 8, 8), np.uint8)), 3)
    actor = Actor(Looks(), env.action_space)
    trajectory = numpy(on_host(env, actor, 2, keep=())(env.reset())[1])
    assert_same(trajectory["observation"][1], trajectory["action"][0])
    assert trajectory["info"] == {}
    check_score(actor, trajectory)


@pytest.mark.slow_to_compile
def test_the_weights_are_those_at_that_point_of_the_function(build, either_mode):
    env = build(Counter, 4, seed=0)
    actor = actor_for(env)
    rollout = on_host(env, actor, 3, keep=())
    optimizer = nn.SGD(actor.network.last.trainable_params(), 0.5)

    def log_prob(observation, choice):
        return actor.score(observation, choice)[0]

    def loss(observation, choice):
        return log_prob(observation, choice).mean()

    gradients = ms.grad(loss, None, optimizer.parameters)

    def train(observation):
        observation, first = rollout(observation)
        optimizer(gradients(first["observation"], first["extras"]["choice"]))
        return first, rollout(observation)[1]

    def changed(trajectory):
        now = log_prob(Tensor(trajectory["observation"]), trajectory["extras"]["choice"])
        return np.abs(numpy(now) - trajectory["extras"]["log_prob"]).max() > 1e-4

    ms.save_checkpoint(actor, "start.ckpt")
    run, start = in_mode(either_mode, train), env.reset()
    first, second = run(start)
    assert (changed(first), changed(second)) == (True, False)
    assert not changed(run(env.reset())[1])
    ms.load_param_into_net(actor, ms.load_checkpoint("start.ckpt"))
    env.seed(0)
    assert_same(run(env.reset()), (first, second), 1e-6)


def test_normalisers_hold_still_and_then_take_in_everything(python_env):
    raw_env = python_env(Counter, 3, seed=0)
    observed = ObsNormEnv(raw_env, warmup=0)
    env = RewardNormEnv(observed, 0.5)
    actor = actor_for(env)
    rollout = on_host(env, actor, 6)
    twin = python_env(Counter, 3, seed=0, backend="serial")
    seen, returns, running = [*numpy(twin.reset())], [], np.zeros(3)
    observation = env.reset()
    # Statistics hold still only once they have counted a rollout's worth.
    for _ in range(6):
        observation = env.step([1, 2, 1])[0]
        raw, reward, done, info = numpy(twin.step_with_info([1, 2, 1]))
        seen += [*info["next_observation"][done], *raw]
        running = 0.5 * running + reward
        returns += [*running]
        running = running * ~done
    for _ in range(2):
        _, mean, var = moments(observed.statistics)
        spread = np.sqrt(moments(env.statistics)[2] + 1e-8)

        def shown(raw, mean=mean, var=var):
            return np.float32(np.clip((raw - mean) / np.sqrt(var + 1e-8), -10, 10))

        raw = np.array(seen[-3:])
        observation, trajectory = rollout(observation)
        trajectory = numpy(trajectory)
        check_score(actor, trajectory)
        for time, action in enumerate(trajectory["action"]):
            assert_same(trajectory["observation"][time], shown(raw), 1e-5)
            raw, reward, done, info = numpy(twin.step_with_info(action))
            following = trajectory["info"]["next_observation"][time]
            assert_same(following, shown(info["next_observation"]), 1e-5)
            assert_same(trajectory["reward"][time], np.float32(reward / spread), 1e-5)
            seen += [*info["next_observation"][done], *raw]
            running = 0.5 * running + reward
            returns += [*running]
            running = running * ~done
        assert_same(moments(observed.statistics), moments_of(seen), 1e-9)
        assert_same(moments(env.statistics), moments_of(returns), 1e-9)
        assert_same(observation, observed.normalize(raw), 1e-5)


def test_frozen_normalisers_over_a_team_give_what_graph_inference_gives(build):
    learner = RewardNormEnv(ObsNormEnv(build(Relay, 3), warmup=0))
    Rollout(learner, actor_for(learner), 5)(learner.reset())

    def make_env():
        return RewardNormEnv(ObsNormEnv(build(Relay, 3), share=learner.env), share=learner)

    check_against_graph(make_env, actor_for, 4)


def test_the_statistics_of_a_team_are_those_of_its_steps(build):
    env, twin = (RewardNormEnv(ObsNormEnv(build(Relay, 2))) for _ in range(2))
    twin.reset()
    for action in numpy(on_host(env, actor_for(env), 5, keep=())(env.reset())[1]["action"]):
        twin.step(action)
    assert_same(moments(env.statistics), moments(twin.statistics), 1e-9)
    assert_same(*[moments(each.env.statistics["observation"]) for each in (env, twin)], 1e-9)


def test_a_tensor_that_is_returned_twice_or_as_it_came(build):
    def repeats(layer, x):
        logits = layer(x)
        return logits, {"logits": logits, "more": {"x": x}}

    env = build(Counter, 2)
    actor = Actor(Applies(repeats), env.action_space)
    trajectory = on_host(env, actor, 3)(env.reset())[1]
    assert_same(trajectory["extras"]["more"]["x"], trajectory["observation"])
    assert_same(trajectory["extras"]["logits"], actor.network(trajectory["observation"])[0], 1e-5)


def test_several_rollouts_share_workers_and_dropped_ones_are_forgotten(build):
    env = build(Counter, 2, backend="process", num_workers=1)
    actors = [actor_for(env, seed=seed) for seed in range(2)]
    ops.assign(actors[1].network.last.bias, Tensor([9.0, 0, 0, 0]))
    rollouts = [on_host(env, actor, steps) for actor, steps in zip(actors, (2, 900), strict=True)]
    observation, trajectories = env.reset(), []
    for rollout in rollouts * 2:
        observation, trajectory = rollout(observation)
        trajectories.append(trajectory)
    for actor, trajectory in zip(actors * 2, trajectories, strict=True):
        check_score(actor, numpy(trajectory))
    del rollouts[1], rollout
    gc.collect()
    on_host(env, actors[0], 1)(rollouts[0](observation)[0])
    assert list(env._driver.engine.shards[0].plans) == [0, 2]


@pytest.mark.slow
def test_a_large_compiled_batch_is_split_among_threads(build):
    def make_env():
        return build("Pendulum-v1", 1700, backend="compiled", seed=0, num_workers=3)

    check_against_graph(make_env, actor_for, 3)
    env = make_env()
    actor = actor_for(env)
    rollout = on_host(env, actor, 3, keep=())
    assert env._driver.engine.largest_share == 640
    observation = numpy(env.reset()).copy()
    observation[-1] = np.nan
    with pytest.raises(ValueError, match="NaN or infinite"):
        rollout(observation)
    check_score(actor, numpy(rollout(env.reset())[1]))


@pytest.mark.slow
def test_a_large_network_takes_new_weights_too(python_env):
    env = python_env(Counter, 2)
    network = nn.SequentialCell(nn.Dense(3, 512), nn.ReLU(), nn.Dense(512, 512), nn.Dense(512, 4))
    actor = Actor(network, env.action_space)
    rollout = on_host(env, actor, 16)
    for _ in range(2):
        check_score(actor, numpy(rollout(env.reset())[1]))
        ops.assign(network[2].weight, -3 * network[2].weight)
