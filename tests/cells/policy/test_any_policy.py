"""Policies that are no lone Actor, contexts, and the hooks of users' wrappers."""

import copy
import gc
import weakref

import mindspore as ms
import numpy as np
import pytest
from gymnasium import spaces
from mindspore import Parameter, Tensor, nn, ops

from mindspore_envs import Actor, ObsNormEnv, Rollout, Wrapper, evaluate, jit
from tests.scripted import Counter, Echo
from tests.scripted.networks import Through, actor_for, dense
from tests.scripted.policies import Halving, League, Splitting
from tests.support import assert_same, in_mode, numpy

INFERENCES = pytest.mark.parametrize("inference", ["graph", "host"])


def under_both(make_env, make_policy, *arguments, **keywords):
    """The trajectory, which must be the same under either inference."""
    results = []
    for inference in ("graph", "host"):
        env = make_env()
        rollout = Rollout(env, make_policy(env), 6, inference=inference)
        results.append(numpy(rollout(env.reset(), *arguments, **keywords)))
    assert_same(*results, 1e-4)
    return results[1][-1]


class Chained(nn.Cell):
    """The second part of the action depends on the first. Its Actors are in a plain list."""

    def __init__(self):
        super().__init__()
        self.actors = [Actor(dense(n, 3, n), spaces.Discrete(3), seed=n) for n in (6, 7)]

    def construct(self, observation):
        seen = ops.one_hot(observation, 3).astype(ms.float32).reshape(-1, 6)
        first, early = self.actors[0](seen)
        second, late = self.actors[1](ops.cat([seen, first.astype(ms.float32).reshape(-1, 1)], -1))
        return ops.stack([first, second], -1), {"log_prob": early["log_prob"] + late["log_prob"]}


def test_an_action_whose_second_part_depends_on_its_first(build):
    def make_env():
        return build(lambda: Echo(spaces.MultiDiscrete([3, 3])), 5, seed=0, backend="process")

    assert len(np.unique(under_both(make_env, lambda env: Chained())["action"])) == 3


def own_weights(observation, context):
    return (observation.expand_dims(-1) * context).sum(-2).argmax(-1)


def test_each_worker_gets_its_rows_of_a_context_whatever_its_type(build):
    weights = np.zeros((5, 3, 4))
    weights[range(5), :, [3, 1, 2, 0, 3]] = 1

    def make_env():
        return build(Counter, 5, seed=0, backend="process", num_workers=2)

    for context in (weights, weights.tolist()):
        steps = under_both(make_env, lambda env: own_weights, context=context)
        seen = steps["observation"].sum(-1) > 0
        assert_same(steps["action"][seen], np.broadcast_to([3, 1, 2, 0, 3], seen.shape)[seen])
        assert seen.any(0).all()


@INFERENCES
def test_a_context_without_a_row_for_each_instance_is_refused_and_nothing_moves(build, inference):
    env = build(Counter, 2)
    rollout = Rollout(env, own_weights, 2, inference=inference)
    with pytest.raises(ValueError, match=r"a row for each of the 2 instances.*\(3, 4\)"):
        rollout(env.reset(), context=np.ones((3, 4)))
    with pytest.raises(TypeError, match="context must be a tensor"):
        rollout(env.reset(), context={"name": "red"})
    with pytest.raises(TypeError, match="needs a context"):
        rollout(env.reset())
    with pytest.raises(TypeError, match="takes no context"):
        evaluate(env, actor_for(env), context=[0, 1])
    assert env.get_attr("steps") == [0, 0]


def as_told(observation, context):
    return context


def test_send_and_evaluate_take_a_context(build):
    env = build(Counter, 2)
    rollout = Rollout(env, as_told, 2, inference="host")
    rollout.send(env.reset(), context=[3, 1])
    assert numpy(rollout.recv()[1]["action"]).tolist() == [[3, 1]] * 2
    scores = evaluate(build(Counter, 2, seed=0), as_told, 2, context=[2, 1])
    assert (scores.returns / scores.lengths).tolist() == [2, 1]


class Shifted(nn.Cell):
    def construct(self, observation, context):
        return observation + context


def test_an_actor_passes_the_context_on_to_its_network(build):
    space, shift = spaces.Box(-np.inf, np.inf, (1,)), Tensor([[100.0], [-100.0]])

    def make_actor(env):
        return Actor(Shifted(), env.action_space, seed=0)

    steps = under_both(lambda: build(lambda: Echo(space), 2, seed=0), make_actor, context=shift)
    assert np.abs(steps["action"] - steps["observation"] - numpy(shift)).max() < 4
    actor, seen = Actor(Shifted(), space), Tensor(steps["observation"])
    log_prob = actor.score(seen, steps["extras"]["choice"], context=shift)[0]
    assert_same(log_prob, steps["extras"]["log_prob"], 1e-3)
    with pytest.raises(ValueError, match="needs a context, which a file does not take"):
        actor.export("policy.onnx")


def first_feature(observation):
    return (observation[0] > 0).astype(ms.int32), {"first": observation[0]}


def test_a_policy_for_one_instance_gets_no_batch_axis(build):
    steps = under_both(
        lambda: build("CartPole-v1", autoreset=True, seed=0), lambda env: first_feature
    )
    assert_same(steps["extras"]["first"], steps["observation"][:, 0])


class Both(nn.Cell):
    def __init__(self, first, second):
        super().__init__(auto_prefix=False)
        self.first, self.second = first, second

    def construct(self, observation):
        action = self.first(observation)[0]
        return action, {"other": self.second(observation)[0]}


@INFERENCES
@pytest.mark.slow
def test_an_actor_and_its_copy_go_in_as_they_are_and_never_share_their_noise(build, inference):
    env = build("Pendulum-v1", 3, seed=0)
    actor = actor_for(env)
    twin, names = copy.deepcopy(actor), list(actor.parameters_dict())
    collect = jit(Rollout(env, Both(twin, actor), 4, inference=inference))
    assert list(actor.parameters_dict()) == names
    ms.save_checkpoint(twin, "twin.ckpt")
    assert ms.load_param_into_net(actor_for(env), ms.load_checkpoint("twin.ckpt"))[0] == []
    for _ in range(2):
        twin.load_state_dict(actor.state_dict())
        steps = numpy(collect(env.reset())[1])
        is_inside = np.abs(steps["action"]) < 2
        assert (steps["action"] != steps["extras"]["other"])[is_inside].all()
        assert is_inside.any()


@pytest.mark.slow
def test_a_policy_is_exported_for_a_context_that_a_trainer_cell_first_shows_it(build):
    env = build(Counter, 3, seed=0)

    class Trainer(nn.Cell):
        def __init__(self, inference):
            super().__init__()
            league = League(actor_for(env), actor_for(env, seed=1))
            self.rollout = Rollout(env, league, 3, inference=inference)

        def construct(self, observation, seat):
            return self.rollout(observation, context={"seat": seat})[1]["action"]

    results = []
    for mode, inference in (("graph", "host"), ("eager", "graph")):
        env.seed(0)
        results.append(in_mode(mode, Trainer(inference))(env.reset(), Tensor([0, 1, 0])))
    assert_same(*results)


def test_a_hook_that_changes_the_structure_beneath_a_normaliser(build):
    learner = ObsNormEnv(Splitting(build("CartPole-v1", 3, seed=0)), warmup=0)
    Rollout(learner, actor_for(learner), 9, inference="host")(learner.reset())
    assert numpy(learner.statistics["first"].count) >= 30

    def make_env():
        return ObsNormEnv(Splitting(build("CartPole-v1", 3, seed=0)), share=learner)

    assert list(under_both(make_env, actor_for)["observation"]) == ["rest", "first"]


def test_a_hooks_parameter_is_read_at_each_rollout(build):
    env = Halving(build("CartPole-v1", 2, seed=0))
    rollout = Rollout(env, actor_for(env), 2, inference="host")
    for gain in (3, 11):
        ops.assign(env.gain, Tensor(gain, ms.float32))
        assert (numpy(rollout(env.reset())[1]["reward"]) == gain - 1).all()


class Overshooting(Wrapper):
    def action(self, action):
        return action + 4


def test_an_action_that_a_hook_takes_out_of_the_space_never_reaches_an_instance(build):
    env = Overshooting(build(Counter, 2))
    with pytest.raises(ValueError, match="must lie in Discrete"):
        Rollout(env, actor_for(env), 2, inference="host")(env.reset())
    assert env.get_attr("steps") == [0, 0]


def preferring(value):
    return nn.Dense(3, 4, "zeros", Tensor(99 * np.eye(4)[value], ms.float32))


@INFERENCES
def test_a_new_network_or_a_new_policy_plays_at_once(build, inference):
    env = build(Counter, 2)
    actor = Actor(preferring(0), env.action_space)
    rollout = Rollout(env, actor, 2, inference=inference)

    def played():
        return set(numpy(rollout(env.reset())[1]["action"]).ravel().tolist())

    assert played() == {0}
    actor.network = preferring(1)
    assert played() == {1}
    rollout.policy = Actor(preferring(2), env.action_space)
    assert played() == {2}
    rollout.policy = Actor(preferring(3), env.action_space).greedy
    assert played() == {3}


def test_a_closed_host_rollout_lets_go_of_its_network(build):
    env = build(Counter, 2)
    network = dense(3, 4)
    rollout = Rollout(env, Actor(network, env.action_space), 2, inference="host")
    rollout(env.reset())
    references = weakref.ref(network), weakref.ref(network.weight)
    env.close()
    del network, rollout
    gc.collect()
    assert [reference() for reference in references] == [None, None]


STRAY = Parameter(ops.ones(3), "stray")


def with_a_stray_parameter(observation):
    return (observation * STRAY).argmax(-1)


def test_policies_that_host_inference_refuses(build):
    env = build(Counter, 2)
    actor, lone = actor_for(env), Actor(Through(), spaces.Discrete(3))

    def twice(observation):
        return actor(observation)[0], {"again": actor(observation)[0]}

    def by_halves(observation):
        return ops.cat([lone(observation[:1])[0], lone.greedy(observation[1:])])

    for policy, message in (
        (twice, "more than once in a step"),
        (by_halves, "Call it on all instances"),
        (with_a_stray_parameter, "'stray', which none of its Cells holds"),
    ):
        with pytest.raises(ValueError, match=f'{message}.*Use inference="graph"'):
            Rollout(env, policy, 2, inference="host")
        Rollout(env, policy, 2)(env.reset())
