"""An Actor with a network: nests, recurrence, its noise, and its checkpoint."""

import copy
import pickle

import mindspore as ms
import numpy as np
import pytest
from gymnasium import spaces
from mindspore import Tensor, nn, ops

from mindspore_envs import Actor, Rollout, Space, evaluate, heads
from tests.scripted import Counter
from tests.scripted.networks import Applies, Through, actor_for, recurrent_actor_for
from tests.support import assert_same, in_mode, numpy, script

MIXED = spaces.Tuple(
    [
        spaces.Discrete(2),
        spaces.Dict([("z", spaces.Box(-1, 1, (1,))), ("a", spaces.MultiBinary(2))]),
    ]
)
FLAT = np.random.default_rng(0).normal(size=(50, 5)).astype(np.float32)


def by_name(_, observation):
    x = observation["x"]
    return x[..., :2], {"a": x[..., 3:], "z": x[..., 2:3]}


def with_extras(_, observation):
    return by_name(_, observation), {"twice": 2 * observation["x"]}


@pytest.mark.slow_to_compile
@pytest.mark.extended_with("graph")
def test_a_nested_action_takes_one_vector_or_a_nest_by_name(mode):
    allowed = np.tile([False, True, True, False], (50, 1))
    nested_mask = (Tensor(allowed[:, :2]), {"a": Tensor(allowed[:, 2:])})
    flat = Actor(Through(), MIXED, seed=0)({"x": Tensor(FLAT), "action_mask": Tensor(allowed)})
    actor = Actor(Applies(with_extras), MIXED, seed=0)
    action, extras = in_mode(mode, actor)({"x": Tensor(FLAT), "action_mask": nested_mask})
    assert_same(extras.pop("twice"), 2 * FLAT)
    assert_same((action, extras), numpy(flat), 1e-6)
    assert action[0].all()
    assert action[1]["a"].any(0).tolist() == [True, False]


class Flattening(nn.Cell):
    def __init__(self, space, network):
        super().__init__()
        self.space, self.network = space, network

    def construct(self, observation):
        return self.network(self.space.flatten(observation))


@pytest.mark.slow_to_compile
def test_parts_that_are_given_to_a_bare_layer_are_refused_with_the_remedy(build, either_mode):
    env = build("Blackjack-v1", 2)
    network = nn.SequentialCell(nn.Dense(env.observation_space.size, 2))
    with pytest.raises(TypeError, match=r"starts with nn.Dense.*observation_space.flatten"):
        in_mode(either_mode, Actor(network, env.action_space))(env.reset())
    actor = Actor(Flattening(env.observation_space, network), env.action_space)
    assert in_mode(either_mode, actor)(env.reset())[0].shape == (2,)


def test_log_probabilities_are_summed_over_the_parts():
    actor = Actor(Applies(by_name), MIXED, (None, {"z": heads.Gaussian(0.2)}))
    observation = {"x": Tensor(FLAT)}
    first, rest = numpy(actor(observation)[1]["choice"])
    singles = [
        (spaces.Discrete(2), None, FLAT[:, :2], first),
        (MIXED[1]["z"], actor.head[1]["z"], FLAT[:, 2:3], rest["z"]),
        (MIXED[1]["a"], None, FLAT[:, 3:], rest["a"]),
    ]
    scores = [Actor(Through(), *part[:2]).score(Tensor(part[2]), part[3]) for part in singles]
    whole = actor.score(observation, (first, {"a": rest["a"], "z": rest["z"]}))
    assert_same(np.array(numpy(whole)), np.sum(numpy(scores), 0), 1e-6)
    assert [each.name for each in actor.trainable_params()][-1] == "head.1.z.log_std"


@pytest.mark.parametrize("lead", [(), (1,), (3, 2)])
@pytest.mark.parametrize("space", [spaces.Discrete(3), spaces.Box(-1, 1, (3,))], ids=str)
def test_any_leading_axes(space, lead):
    actor, x = Actor(Through(), space), ops.zeros((*lead, 3))
    action, extras = actor(x)
    assert action.shape == actor.greedy(x).shape == lead + space.shape
    assert [each.shape for each in actor.score(x, extras["choice"])] == [lead] * 2


def noise_of(actor, rows):
    return numpy(actor(ops.zeros((rows, 2)))[1]["choice"])


def test_noise_follows_the_seed_the_call_and_the_row_and_is_in_the_checkpoint():
    first, second, other, unseeded = (
        Actor(Through(), spaces.Box(-1, 1, (2,)), seed=seed) for seed in (5, 5, 6, None)
    )
    drawn = noise_of(first, 3)
    assert_same(noise_of(second, 7)[:3], drawn)
    assert (
        len(np.unique([drawn, noise_of(first, 3), noise_of(other, 3), noise_of(unseeded, 3)])) == 24
    )
    ms.save_checkpoint(first, "actor.ckpt")
    twin = pickle.loads(pickle.dumps(first))
    assert ms.load_param_into_net(other, ms.load_checkpoint("actor.ckpt")) == ([], [])
    expected = noise_of(first, 3)
    assert_same((noise_of(other, 9)[:3], noise_of(twin, 3)), (expected, expected))


def test_copies_draw_their_own_noise_which_the_seed_fixes():
    def family():
        actor = Actor(Through(), spaces.Box(-1, 1, (2,)), seed=5)
        copies = [copy.deepcopy(actor), copy.copy(actor)]
        return [noise_of(each, 3) for each in (actor, *copies, copy.deepcopy(copies[0]))]

    drawn = family()
    assert len(np.unique(drawn)) == 24
    assert_same(family(), drawn)
    assert_same(drawn[0], noise_of(Actor(Through(), spaces.Box(-1, 1, (2,)), seed=5), 3))


def test_mindspores_seed_reaches_actors_and_a_rollouts_random_operators(tmp_path):
    program = """
        import mindspore as ms, numpy as np
        from gymnasium import spaces
        from mindspore import nn, ops
        from mindspore_envs import Actor, Rollout, jit, make

        def draws(seed):
            ms.set_seed(seed)
            actors = [Actor(nn.Identity(), spaces.Box(-1, 1, (1,))) for _ in range(2)]
            return [actor(ops.zeros((1, 1)))[1]["choice"].asnumpy().item() for actor in actors]

        assert draws(0) == draws(0) and len({*draws(0), *draws(1)}) == 4

        def policy(observation, state):
            noise = ops.standard_normal((4,))
            chosen = ops.multinomial(ops.ones((4, 1000)), 1).reshape(4)
            return chosen % 2, state + 1, {"noise": noise, "chosen": chosen}

        env = make("CartPole-v1", 4, seed=0)
        rollout = Rollout(env, policy, 21)

        @jit
        def extras_of(observation):
            return rollout(observation, ops.zeros((4,)))[2]["extras"]

        extras = [extras_of(env.reset()) for _ in range(2)]
        for key in ("noise", "chosen"):
            steps = np.concatenate([each[key].asnumpy() for each in extras])
            assert len(np.unique(steps, axis=0)) == 42, key
    """
    script(program, tmp_path)


def test_two_actors_in_one_cell_keep_their_own_streams():
    class League(nn.Cell):
        def __init__(self, seed):
            super().__init__()
            self.red = Actor(Through(), spaces.Box(-1, 1, (2,)), seed=seed)
            self.blue = Actor(Through(), spaces.Box(-1, 1, (2,)), seed=seed + 1)

    saved, loaded = League(0), League(10)
    ms.save_checkpoint(saved, "league.ckpt")
    assert ms.load_param_into_net(loaded, ms.load_checkpoint("league.ckpt")) == ([], [])
    for name in ("red", "blue"):
        assert_same(*[noise_of(getattr(league, name), 2) for league in (saved, loaded)])


@pytest.mark.slow_to_compile
def test_a_recurrent_actor_scores_its_trajectory_with_gradients(build, either_mode):
    env = build(Counter, 3, seed=0)
    actor = recurrent_actor_for(env)
    rollout = Rollout(env, actor, 4)
    observation, state, _ = rollout(env.reset(), actor.initial_state())
    trajectory = rollout(observation, state)[2]
    assert numpy(trajectory["done"])[:-1].any()

    def total(observation, choice, state, done):
        log_prob, _ = actor.score(observation, choice, state, done)
        return log_prob.sum(), log_prob

    weight = actor.network.again.weight
    arguments = trajectory["observation"], trajectory["extras"]["choice"], state, trajectory["done"]
    gradient, (log_prob,) = in_mode(either_mode, ms.grad(total, None, weight, True))(*arguments)
    assert_same(log_prob, trajectory["extras"]["log_prob"], 1e-5)
    assert np.abs(gradient).sum() > 0.01
    scores = evaluate(env, actor.greedy, 3, state=actor.initial_state())
    assert scores.lengths.shape == (3,)


def test_calls_that_do_not_fit(build):
    env = build(Counter, 2)
    x, plain, recurrent = env.reset(), actor_for(env), recurrent_actor_for(env)
    state = recurrent.initial_state()
    masked = {"x": ops.zeros((2, 4)), "action_mask": ops.ones((2, 3))}
    clashing = Applies(lambda layer, x: (layer(x), {"log_prob": x}))
    mistakes = {
        r"vector of width 2 for each row.*shape \(2, 3\)": lambda: Actor(
            Through(), spaces.Discrete(2)
        )(x),
        r"flag for each value.*\(2, 4\)": lambda: Actor(Through(), env.action_space)(masked),
        "Rename the network's own": lambda: Actor(clashing, env.action_space)(x),
        "NaN or infinite": lambda: plain(x * np.nan),
        r"choice must have shape \(2,\)": lambda: plain.score(x, ops.zeros((2, 1))),
        "takes no state": lambda: plain(x, state),
        "is not recurrent": plain.initial_state,
        "needs state as well. actor.initial_state": lambda: recurrent(x),
        "needs done": lambda: recurrent.score(x, x, state),
        "one row's zeros": lambda: Actor(Through(), Space(spaces.Discrete(2)), state=ops.ones(2)),
        "must be a Cell": lambda: Actor(len, env.action_space),
    }
    for message, mistake in mistakes.items():
        with pytest.raises((TypeError, ValueError), match=message):
            mistake()
    assert numpy(plain.stream)[1] == 0
