"""An exported file, run with none of our code, acts as the live policy does."""

import gc
import itertools
import os
import pickle

import gymnasium
import mindspore as ms
import numpy as np
import psutil
import pytest
from gymnasium import spaces
from mindspore import nn, ops

from mindspore_envs import (
    Actor,
    FrameStackEnv,
    HostOperator,
    ObsNormEnv,
    RescaleAction,
    RewardNormEnv,
    Rollout,
    Wrapper,
    heads,
)
from mindspore_envs.bridge.export import files
from mindspore_envs.cells.masking import forget_where
from mindspore_envs.core.nests import leaves, map_leaves
from mindspore_envs.policy.network import onnx_runtime
from tests.scripted import Counter
from tests.scripted.networks import Applies, actor_for, dense, recurrent_actor_for
from tests.scripted.teams import Relay
from tests.support import assert_same, in_mode, numpy, script

ROWS = 5
FAR = spaces.Box(990, 1010, (3,))
PLAYER = """
import pickle, sys
import numpy as np
path, steps = pickle.load(open("steps.pickle", "rb"))
if path.endswith(".onnx"):
    import onnxruntime
    session = onnxruntime.InferenceSession(path)
    names = [each.name for each in session.get_inputs()]
    run = lambda inputs: session.run(None, dict(zip(names, inputs)))
else:
    import mindspore as ms
    cell = ms.nn.GraphCell(ms.load(path))
    def run(inputs):
        outputs = cell(*map(ms.Tensor, inputs))
        return [x.asnumpy().copy() for x in (outputs if isinstance(outputs, tuple) else [outputs])]
memory, actions = steps[0][2], []
for observation, done, _ in steps:
    outputs = run(observation + memory)
    count = len(outputs) - len(memory)
    actions.append(tuple(outputs[:count]))
    memory = outputs[count:]
    for part in memory:
        part[done] = 0
assert "mindspore_envs" not in sys.modules
pickle.dump(tuple(actions), open("actions.pickle", "wb"))
"""


class Shows(gymnasium.Env):
    """Random observations, in episodes of random lengths."""

    def __init__(self, seen, taken):
        self.observation_space, self.action_space = pickle.loads(pickle.dumps(seen)), taken

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(int(self.np_random.integers(2**31)))
        return self.observation_space.sample(), {}

    def step(self, action):
        self.taken = action
        return self.observation_space.sample(), 1.0, self.np_random.random() < 0.3, False, {}


def shows(seen, taken):
    return lambda: Shows(seen, taken)


def masked(flags, **others):
    return spaces.Dict(x=FAR, action_mask=flags, **others)


class Mirrored(Wrapper):
    def observation(self, observation):
        return -observation

    def action(self, action):
        return -action


def normalized(env):
    return RewardNormEnv(ObsNormEnv(env, clip=1.5, warmup=0))


def squashed(env):
    return actor_for(env, heads.SquashedGaussian(), width=2)


class Gated(nn.Cell):
    def __init__(self):
        super().__init__()
        self.gru, self.lstm, self.last = nn.GRUCell(3, 6), nn.LSTMCell(6, 6), dense(6, 2)

    def construct(self, observation, state):
        gru = self.gru(observation, state[0])
        hidden, cell = self.lstm(gru, (state[1], state[2]))
        return self.last(hidden), (gru, hidden, cell)


NESTED = spaces.Dict(
    bits=spaces.MultiBinary(2),
    choices=spaces.MultiDiscrete([2, 3], start=[5, -1]),
    parts=spaces.Tuple([spaces.Box(-3, 7, (2,)), spaces.Box(0, 9, (1,), np.int32)]),
)
MIXED = masked(
    spaces.Dict(bits=spaces.MultiBinary(2), choices=spaces.MultiBinary(5)),
    kind=spaces.Discrete(3),
    pixels=spaces.Box(0, 1, (2, 2), np.uint8),
)
# The source, the wrappers, the Actor, and options of `make`.
CASES = {
    "nested": (
        shows(MIXED, NESTED),
        lambda env: FrameStackEnv(normalized(RescaleAction(env)), 3),
        recurrent_actor_for,
        {},
    ),
    "team": (Relay, normalized, recurrent_actor_for, {}),
    "squashed": (
        shows(FAR, spaces.Box(-2, 6, (2, 2))),
        lambda env: Mirrored(normalized(FrameStackEnv(FrameStackEnv(RescaleAction(env), 2), 2))),
        squashed,
        {},
    ),
    "epsilon": (
        shows(masked(spaces.MultiBinary(4)), spaces.Discrete(4, start=2)),
        normalized,
        lambda env: actor_for(env, heads.EpsilonGreedy(0.9)),
        {"narrow": False},
    ),
    "gated": (
        shows(FAR, spaces.Box(-np.inf, np.inf, (2,))),
        normalized,
        lambda env: Actor(Gated(), env.action_space, state=(ops.zeros(6),) * 3),
        {},
    ),
    "stacked_team": (Relay, lambda env: normalized(FrameStackEnv(env, 2)), actor_for, {}),
}
IN_CI = [("nested", "onnx"), ("epsilon", "mindir")]


def live_steps(env, raw, actor, state):
    """What `raw`, the twin of the environment within `env`, shows, and what its instances get."""
    for cell in (env, raw):
        cell.seed(1)
    observation, shown = env.reset(), raw.reset()
    for _ in range(5):
        result = actor.greedy(observation, state)
        action, state = (result, None) if state is None else result[:2]
        observation, _, done = env.step(action)
        state = state and forget_where(done, state)
        if not env.agents:
            action = map_leaves(lambda *rows: np.stack(rows), *env.get_attr("taken"))
        yield leaves(numpy(shown)), numpy(done), leaves(numpy(action))
        shown = raw.step(action)[0]


def session_of(path):
    return onnx_runtime().InferenceSession(str(path))


def run(path, observation):
    return session_of(path).run(["action"], {"observation": numpy(observation)})[0]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "suffix"),
    [
        pytest.param(*case, marks=[] if case in IN_CI else [pytest.mark.extended])
        for case in itertools.product(CASES, ["onnx", "mindir"])
    ],
)
def test_the_file_alone_plays_as_the_live_policy(build, tmp_path, capfd, name, suffix):
    source, wrapped, actor_in, options = CASES[name]
    env, raw = wrapped(build(source, ROWS, **options)), build(source, ROWS, **options)
    actor = actor_in(env)
    env.reset()
    env.step(env.action_space.sample())
    for _, cell in env.cells_and_names():
        if isinstance(cell, ObsNormEnv):
            cell.freeze()
    actor.export("policy.onnx", env)
    inputs = session_of("policy.onnx").get_inputs()
    dtypes = {"tensor(float)": np.float32}
    zeros = [
        np.zeros((ROWS, *each.shape[1:]), dtypes.get(each.type, each.type[7:-1]))
        for each in inputs
        if not each.name.startswith("observation")
    ]
    if suffix == "mindir":
        actor.export("policy.mindir", env)
    assert not capfd.readouterr().err
    is_recurrent = any(each.name.startswith("state") for each in inputs)
    steps = list(live_steps(env, raw, actor, actor.initial_state() if is_recurrent else None))
    given = [(observation, done, zeros) for observation, done, _ in steps]
    (tmp_path / "steps.pickle").write_bytes(pickle.dumps((f"policy.{suffix}", given)))
    script(PLAYER, tmp_path)
    played = pickle.loads((tmp_path / "actions.pickle").read_bytes())
    assert any(done.any() for _, done, _ in steps[:-1])
    dtypes = leaves(raw.action_space.np_dtype)
    expected = tuple(tuple(map(np.asarray, actions, dtypes)) for *_, actions in steps)
    assert_same(played, expected, 2e-5)
    if name == "nested":
        memory = ["state.hidden", "state.seen", "frames.x", "frames.kind", "frames.pixels"]
        seen = ["x", "action_mask.bits", "action_mask.choices", "kind", "pixels"]
        actions = ["bits", "choices", "parts.0", "parts.1"]
        assert [each.name for each in inputs] == [
            *[f"observation.{key}" for key in seen],
            *memory,
            "started",
        ]
        assert [each.name for each in session_of("policy.onnx").get_outputs()] == [
            *[f"action.{key}" for key in actions],
            *[f"next_{key}" for key in [*memory, "started"]],
        ]


@pytest.mark.slow
def test_each_save_has_the_present_weights_and_disturbs_nothing(build):
    env = ObsNormEnv(build(shows(FAR, spaces.Box(-9, 9, (4,))), 2, seed=0), warmup=0)
    network = nn.SequentialCell(dense(3, 4), nn.Dropout(p=0.5), nn.BatchNorm1d(4), nn.Tanh())
    actor = Actor(network, env.action_space, seed=0)
    raw = np.random.default_rng(0).uniform(990, 1010, (1000, 3)).astype(np.float32)

    def train():
        ops.assign(network[0].weight, network[0].weight * -0.5)
        return env.reset()

    compiled, earlier = in_mode("jit", train), 0
    for _ in range(2):
        compiled()
        network[1].set_train()
        everything = [*actor.get_parameters(), *env.get_parameters()]
        before = {each.name: numpy(each).copy() for each in everything}
        actor.export("saves/policy.onnx", env)
        assert_same({each.name: each for each in everything}, before)
        assert [cell.training for cell in network] == [False, True, False, False]
        network.set_train(False)
        expected = numpy(actor.greedy(env.normalize(raw)))
        for rows in (1, 1000):
            assert_same(run("saves/policy.onnx", raw[:rows]), expected[:rows], 2e-5)
        assert np.abs(expected - earlier).max() > 0.1
        earlier = expected
    assert os.listdir("saves") == ["policy.onnx"]


@pytest.mark.slow
@pytest.mark.parametrize("seen_by", ["eager", "jit", "host"])
@pytest.mark.extended_with("eager", "host")
def test_without_an_environment_it_takes_what_the_actor_was_given(build, seen_by):
    env = build(Counter, 3, seed=0)
    actor, observation = actor_for(env), env.reset()
    with pytest.raises(ValueError, match="Pass env=, or first call it"):
        actor.export("policy.onnx")
    if seen_by == "host":
        Rollout(env, actor, 2, inference="host")
    else:
        in_mode(seen_by, actor.greedy)(ops.stack([observation] * 2))
    actor.export("policy.onnx")
    assert_same(run("policy.onnx", observation), actor.greedy(observation))


def with_zeros_and_pixels(layer, x):
    pixels = ops.cat([x, ops.ones((x.shape[0], 1, 2))], 1)
    return layer(pixels.reshape(-1, 2).reshape(x.shape[0], 6)[:, :3] + pixels[:, 2, :1])


@pytest.mark.extended
def test_a_lone_environment_and_a_network_with_constants_for_each_row(build):
    env = FrameStackEnv(build(shows(spaces.Box(-1, 1, (2,)), spaces.Box(-9, 9, (4,)))), 2)
    actor = Actor(Applies(with_zeros_and_pixels), env.action_space)
    actor.export("policy.onnx", env)
    frames = np.random.default_rng(0).normal(size=(6, 3, 2)).astype(np.float32)
    given = {"observation": frames[:, 2], "frames": frames[:, :2], "started": np.ones(6, bool)}
    action, stacks, _ = session_of("policy.onnx").run(None, given)
    assert_same((action, stacks), (actor.greedy(ms.Tensor(frames[:, 1:])), frames[:, 1:]), 1e-5)


def with_lgamma(layer, x):
    return ops.lgamma(layer(x).abs() + 1)


@pytest.mark.slow
def test_a_failed_export_keeps_the_old_file_and_mindir_takes_the_network(build, tmp_path):
    env = build(Counter, 3, seed=0)
    actor, observation = Actor(Applies(with_lgamma), env.action_space), env.reset()
    (tmp_path / "policy.onnx").write_text("old")
    with pytest.raises(ValueError, match=r"exported to ONNX.*Lgamma.*A \.mindir file takes"):
        actor.export("policy.onnx", env)
    assert (tmp_path / "policy.onnx").read_text() == "old"
    actor.export(tmp_path / "policy.mindir", env, batch_size=1)
    got = nn.GraphCell(ms.load("policy.mindir"))(observation[:1])
    assert_same(leaves(got)[0], actor.greedy(observation)[:1])


def test_a_write_that_fails_leaves_the_old_file(tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError("No space left")

    files.replace_file(tmp_path / "policy.onnx", b"old")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="No space"):
        files.replace_file(tmp_path / "policy.onnx", b"new")
    assert [each.read_bytes() for each in tmp_path.iterdir()] == [b"old"]


@pytest.mark.slow
def test_a_network_that_calls_python_is_refused(build):
    env = build(shows(spaces.Box(-1, 1, (3,)), spaces.Box(-9, 9, (4,))), 2)
    absolute = HostOperator(np.abs, spaces.Box(-9, 9, (2, 3)), spaces.Box(-9, 9, (2, 3)))

    def calls_python(layer, x):
        return layer(absolute(x))

    with pytest.raises(ValueError, match="calls Python"):
        Actor(Applies(calls_python), env.action_space).export("policy.mindir", env)
    assert not [name for name in os.listdir() if name.startswith("policy")]


def by_distribution(layer, x):
    """Softmax along a middle axis, with the quantiles of a value for each of four actions."""
    return ops.log_softmax(ops.elu(layer(x)).reshape(-1, 4, 8), 1).sum(-1)


def test_every_action_of_a_file_is_right_and_home_is_understood(build, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "my 家"))
    monkeypatch.setenv("USERPROFILE", str(tmp_path / "my 家"))
    env = build(Counter, 2)
    actor = Actor(Applies(by_distribution, outputs=32), env.action_space)
    actor.export("~/policy.onnx", env)
    seen = np.random.default_rng(0).normal(size=(500, 3)).astype(np.float32)
    assert_same(run(tmp_path / "my 家/policy.onnx", seen), actor.greedy(ms.Tensor(seen)))


def with_a_critic(layer, x):
    return layer(x["own"].reshape(x["own"].shape[0], 3)), {"value": x["critic"].sum(-1)}


def test_a_part_that_only_the_critic_reads_may_be_left_out(build, capfd):
    box = spaces.Box(-1, 1, (3,))
    env = build(shows(spaces.Dict(critic=box, own=box), spaces.Box(-9, 9, (4,))), 2, seed=0)
    actor, observation = Actor(Applies(with_a_critic), env.action_space), env.reset()
    actor.export("policy.onnx", env)
    session = session_of("policy.onnx")
    for keys in (["own"], ["own", "critic"]):
        given = {f"observation.{key}": numpy(observation[key]) for key in keys}
        assert_same(session.run(None, given)[0], actor.greedy(observation), 1e-5)
    assert "onnxruntime" not in capfd.readouterr().err


class Skips(Wrapper):
    def step(self, action):
        self.env.step(action)
        return self.env.step(action)


def test_calls_that_do_not_fit(build):
    env = build(Counter, 2)
    actor = actor_for(env)
    mistakes = {
        r"end in \.onnx or \.mindir": ("policy.pt", env),
        "must be an Environment": ("policy.onnx", Counter()),
        "this environment's action_space": ("policy.onnx", build(shows(FAR, FAR), 2)),
        "Skips has its own step": ("policy.onnx", RewardNormEnv(Skips(env))),
        "has no statistics": ("policy.mindir", ObsNormEnv(env)),
    }
    for message, arguments in mistakes.items():
        with pytest.raises((TypeError, ValueError), match=message):
            actor.export(*arguments)
    with pytest.raises(ValueError, match="Leave batch_size out"):
        actor.export("policy.onnx", env, batch_size=1)


@pytest.mark.extended
@pytest.mark.parametrize("suffix", ["onnx", "mindir"])
def test_repeated_saves_do_not_leak(build, suffix):
    env = build(Counter, 2)
    network = nn.SequentialCell(dense(3, 1024), dense(1024, 1024), dense(1024, 4))
    actor, sizes = Actor(network, env.action_space), []
    for _ in range(12):
        actor.export(f"policy.{suffix}", env)
        gc.collect()
        sizes.append(psutil.Process().memory_info().rss / 2**20)
    assert np.median(np.diff(sizes[3:])) < 0.2  # The weights take 4 MiB.
