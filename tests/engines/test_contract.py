"""What every backend must do alike."""

import gymnasium
import mindspore as ms
import numpy as np
import pytest
from gymnasium.vector import SyncVectorEnv
from mindspore import Tensor

from mindspore_envs import ObsNormEnv, RewardNormEnv, Rollout
from mindspore_envs.core.nests import map_leaves
from tests.backends import RAY, on_backend
from tests.scripted import Counter
from tests.scripted.compiled import CompiledCounter
from tests.scripted.networks import actor_for
from tests.scripted.tasks import Balancing, Counting
from tests.support import assert_same, counts, in_mode, numpy

pytestmark = pytest.mark.usefixtures("copying_tensors")


def vector_of(kind, factory, mode):
    return lambda size: kind([factory] * size, autoreset_mode=mode)


def copying_counter():
    return gymnasium.wrappers.TransformObservation(Counter(), np.copy, None)


class OwnVector(SyncVectorEnv):
    """A subclass keeps its own way of starting episodes."""


VECTORS = {
    "SyncVectorEnv": vector_of(SyncVectorEnv, Counter, "SameStep"),
    "next-step vector": vector_of(OwnVector, Counter, "NextStep"),
    "same-step vector": vector_of(OwnVector, copying_counter, "SameStep"),
}
COMPILED = pytest.param("compiled", marks=pytest.mark.slow)
ENVPOOL = pytest.param("envpool", marks=pytest.mark.slow)
ENGINES = ["serial", "process", *VECTORS, COMPILED, "interpreted", ENVPOOL]


def on(*engines):
    return pytest.mark.parametrize("batch", engines, indirect=True)


@pytest.fixture(params=ENGINES)
def batch(request, build):
    """Builds a batch on each engine. `batch.task` describes what it runs."""
    engine = request.param

    def batch(size, **kwargs):
        if engine == "envpool":
            limit = {"max_episode_steps": Balancing.limit}
            return build("CartPole-v1", size, backend=engine, env_kwargs=limit, **kwargs)
        if engine in VECTORS:
            return build(VECTORS[engine](size), **kwargs)
        if engine in ("compiled", "interpreted"):
            return build(CompiledCounter(jit=engine == "compiled"), size, **kwargs)
        return on_backend(request, build)(Counter, size, **kwargs)

    batch.task = Balancing() if engine == "envpool" else Counting()
    return batch


class Referee:
    """The episode rules. It follows each instance, and checks every result that it is shown."""

    def __init__(self, task, first, autoreset=True):
        self.task, self.autoreset = task, autoreset
        self.observation = numpy(first).copy()
        self.lengths = np.zeros(len(self.observation), np.int32)
        self.returns = np.zeros(len(self.observation), np.float32)
        self.starts = set()
        self.check_reset(first, range(len(self.observation)))

    def check_reset(self, observation, ids):
        for start, row in zip(numpy(observation), ids, strict=True):
            assert self.task.is_start(start) and start.tobytes() not in self.starts
            self.starts.add(start.tobytes())
            self.observation[row], self.lengths[row], self.returns[row] = start, 0, 0

    def check_step(self, action, result, ids=None):
        observation, reward, done, info = numpy(result)
        ids = list(range(len(self.observation))) if ids is None else ids
        steps = map(self.task.follow, self.observation[ids], action)
        reached, paid, terminated = map(np.array, zip(*steps, strict=True))
        self.lengths[ids] += 1
        self.returns[ids] += paid
        truncated = self.lengths[ids] == self.task.limit
        ended = terminated | truncated

        assert_same(info["next_observation"], reached, self.task.tolerance)
        assert_same((reward, done), (paid.astype(np.float32), ended))
        assert_same((info["terminated"], info["truncated"]), (terminated, truncated))
        assert_same(info["episode_over"], ended)
        assert_same(info["episode_length"], self.lengths[ids])
        assert_same(info["episode_return"], self.returns[ids])
        restarted = ended & self.autoreset
        assert_same(observation[~restarted], info["next_observation"][~restarted])
        self.observation[ids] = observation
        self.check_reset(observation[restarted], np.array(ids)[restarted])

    def step(self, env, action):
        result = numpy(env.step_with_info(action))
        self.check_step(action, result)
        return result


@on(*ENGINES, RAY)
def test_episodes_follow_one_another_with_no_action_dropped(batch):
    env, script = batch(2, seed=0), batch.task.script
    referee = Referee(batch.task, env.reset())
    # Kept until the end, which also shows that later steps leave earlier results alone.
    results = [numpy(env.step_with_info(Tensor(action))) for action in script]
    for action, result in zip(script, results, strict=True):
        referee.check_step(action, result)
    assert sum(result[3]["truncated"][0] for result in results) == 2
    assert sum(result[3]["terminated"][1] for result in results) >= 2
    assert env.info_space.contains(results[-1][3])


@on("serial")
def test_the_rules_in_plain_numbers(batch, either_mode):
    env = batch(2, seed=0)
    step = in_mode(either_mode, env.step_with_info)
    env.reset()
    results = [step(Tensor(action)) for action in Counting.script]
    observation, reward, done, info = map_leaves(lambda *steps: np.array(steps), *results)
    assert reward.tolist() == Counting.script
    assert counts(observation[:, 0]) == [[1, 1], [2, 2], [0, 0], [1, 1], [2, 3], [0, 0]]
    assert counts(observation[:, 1]) == [[1, 2], [0, 0], [1, 1], [2, 3], [0, 0], [1, 1]]
    assert counts(info["next_observation"][done]) == [[2, 5], [3, 4], [3, 6], [3, 3]]
    assert info["terminated"].T.tolist() == [[0] * 6, [0, 1, 0, 0, 1, 0]]
    assert info["truncated"].T.tolist() == [[0, 0, 1, 0, 0, 1], [0, 0, 0, 0, 1, 0]]
    assert info["episode_length"].T.tolist() == [[1, 2, 3, 1, 2, 3], [1, 2, 1, 2, 3, 1]]
    assert info["episode_return"].T.tolist() == [[1, 2, 4, 1, 3, 3], [2, 5, 1, 3, 6, 1]]


@pytest.mark.slow
@on(*ENGINES, RAY)
def test_a_compiled_rollout_sees_whole_episodes(batch):
    def policy(observation, steps):
        return steps.astype(ms.int32) % num_actions, steps + 1, {}

    env, num_actions = batch(2, seed=0), batch.task.num_actions
    first, limit = env.reset(), batch.task.limit
    referee = Referee(batch.task, first)
    rollout = Rollout(env, policy, 2 * limit + 1)
    last, _, trajectory = in_mode("jit", rollout)(first, Tensor([0.0, 0.0]))
    actions = [time % num_actions for time in range(limit)] * 2 + [0]
    assert trajectory["action"].T.tolist() == [actions] * 2
    following = np.concatenate([trajectory["observation"][1:], last[None]])
    results = following, trajectory["reward"], trajectory["done"], trajectory["info"]
    for time, action in enumerate(trajectory["action"]):
        referee.check_step(action, map_leaves(lambda leaf, time=time: leaf[time], results))
    assert trajectory["done"].sum(0).tolist() == [2, 2]


@on("serial", "process", COMPILED)
def test_either_inference_gives_one_normalised_trajectory(batch):
    def collect(inference):
        env = RewardNormEnv(ObsNormEnv(batch(3, seed=0)))
        rollout = Rollout(env, actor_for(env), 7, inference=inference)
        return numpy(rollout(env.reset()))

    assert_same(collect("host"), collect("graph"), 2e-4)


@on("serial", "process", COMPILED)
def test_a_saved_run_goes_on_in_another_batch(batch):
    env, other = (batch(2, seed=seed, resumable=True) for seed in (0, 1))
    referee = Referee(batch.task, env.reset())
    for action in batch.task.script[:4]:
        referee.step(env, action)
    np.savez("state.npz", **env.get_state())
    assert_same(other.set_state("state.npz"), referee.observation)
    for action in batch.task.script:
        assert_same(referee.step(other, action), numpy(env.step_with_info(action)))


def test_instances_and_episodes_differ_and_a_seed_repeats_them(batch):
    def starts(env):
        """Three of each instance: from a reset, from an autoreset, and from a reset."""
        first, second = numpy(env.reset()), {}
        for _ in range(batch.task.limit):
            observation, _, done = numpy(env.step([batch.task.ending_action] * 3))
            second = {row: observation[row] for row in np.flatnonzero(done)} | second
        return np.array([first, [second[row] for row in range(3)], numpy(env.reset())])

    env = batch(3, seed=5)
    seeded = starts(env)
    for drawn in (seeded, starts(batch(3))):
        assert len(set(drawn[..., 2].ravel())) == 9
    env.seed(5)
    assert_same(starts(env), seeded)
    env.seed([7, 6, 5])
    assert_same(starts(env)[:, ::-1], seeded)


def check_partial_resets(batch, mode):
    env, ones = batch(4, seed=0), [1] * 4
    referee = Referee(batch.task, env.reset())
    referee.step(env, [1, 1, 0, 0])

    def reset_two(mask):
        return env.reset([2]), env.reset_where(mask), env.step_with_info(Tensor(ones))

    one, every, result = in_mode(mode, reset_two)(Tensor([True, False, False, False]))
    referee.check_reset(one, [2])
    referee.check_reset(every[:1], [0])
    assert_same(every, referee.observation)
    referee.check_step(ones, result)
    assert result[3]["episode_length"].tolist() == [1, 2, 1, 2]


@on(*ENGINES, RAY)
def test_resetting_some_instances_leaves_the_others_alone(batch):
    check_partial_resets(batch, "eager")


def test_a_partial_reset_through_gymnasiums_normaliser_leaves_the_source_open(build):
    source = SyncVectorEnv([Counter] * 2)
    env = build(gymnasium.wrappers.vector.NormalizeObservation(source))
    env.reset()
    env.reset([0])
    assert not source.closed


def check_subsets(batch, mode):
    env, action = batch(5, seed=0), [1, batch.task.ending_action]
    referee = Referee(batch.task, env.reset())

    def steps(ids):
        first = env.step_with_info(Tensor(action), [4, 0])
        return first, env.step_with_info(Tensor([0, 1, 1]), ids), env.step(Tensor([1]), [3])

    first, second, third = in_mode(mode, steps)(Tensor([4, 0, 2]))
    referee.check_step(action, first, [4, 0])
    referee.check_step([0, 1, 1], second, [4, 0, 2])
    # A step without info must count towards the totals too.
    reached, reward, _ = batch.task.follow(referee.observation[3], 1)
    assert_same(third, (reached[None], [reward], [False]), batch.task.tolerance)
    referee.observation[3], referee.lengths[3], referee.returns[3] = third[0][0], 1, reward
    referee.step(env, [0] * 5)


@on("serial", "process", RAY, COMPILED, "interpreted", ENVPOOL)
def test_only_named_instances_step_and_rows_follow_ids(batch):
    check_subsets(batch, "eager")


@on("serial", COMPILED)
@pytest.mark.parametrize("check", [check_partial_resets, check_subsets])
def test_a_graph_passes_ids_and_masks(batch, check):
    check(batch, "jit")


def test_without_autoreset_an_ended_instance_waits(batch):
    env = batch(2, autoreset=False, seed=0)
    referee = Referee(batch.task, env.reset(), autoreset=False)
    for action in batch.task.script:
        if (done := referee.step(env, action)[2]).any():
            break
    assert done.tolist() == [False, True]
    with pytest.raises(ValueError, match="Instance 1 cannot step: its episode is over"):
        env.step([1, 1])
    referee.check_reset(numpy(env.reset_where(done))[1:], [1])
    referee.step(env, [1, 1])


def test_a_callers_mistake_moves_nothing(batch):
    env, beyond = batch(3), batch.task.num_actions
    with pytest.raises(ValueError, match="Call reset first"):
        env.step([1, 1, 1])
    referee = Referee(batch.task, env.reset())
    mistakes = [
        (ValueError, r"action must have shape \(3,\), got \(2,\)", [1, 1], None),
        (ValueError, r"action must have shape \(3,\), got \(3, 1\)", [[1]] * 3, None),
        (TypeError, "action must be integers", [1.0, 1.0, 1.0], None),
        (TypeError, "action must be numbers", ["a", "b", "c"], None),
        (ValueError, rf"got {beyond} at index \[2\]", [1, 1, beyond], None),
        (ValueError, r"got -1 at index \[0\]", [-1, 1, 1], None),
        (ValueError, "got 4294967297", [1, 1, 2**32 + 1], None),
        (ValueError, "must not repeat", [1, 1], [0, 0]),
        (ValueError, "between 0 and 2, got 3", [1], [3]),
        (ValueError, "between 0 and 2, got -1", [1], [-1]),
        (TypeError, "ids must be integers", [1], [0.0]),
        (ValueError, "one or more", [], []),
    ]
    for kind, message, action, ids in mistakes:
        with pytest.raises(kind, match=message):
            env.step(action, ids)
    with pytest.raises(ValueError, match="mask must have shape"):
        env.reset_where([True])
    referee.step(env, [0, 1, 1])
    env.close()
    env.close()
    with pytest.raises(ValueError, match="closed"):
        env.reset()


def test_any_form_of_an_action_gives_the_same_step(batch):
    env = batch(2)
    strided = np.array([1, 9, 0, 9])[::2]
    for action in ([1, 0], (1, 0), strided, np.uint8([1, 0]), Tensor(np.int16([1, 0]))):
        Referee(batch.task, env.reset()).check_step([1, 0], env.step_with_info(action))
