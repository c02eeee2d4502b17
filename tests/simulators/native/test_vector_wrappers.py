"""A vector source gives what it gives without us, or is refused with a remedy that works."""

import contextlib
import copy
import functools
import threading

import ale_py
import array_api_compat.numpy as array_api
import envpool
import gymnasium
import mo_gymnasium
import numpy as np
import pytest
from gymnasium import spaces, wrappers
from gymnasium.envs.classic_control.cartpole import CartPoleVectorEnv
from gymnasium.vector import (
    AsyncVectorEnv,
    AutoresetMode,
    SyncVectorEnv,
    VectorActionWrapper,
    VectorEnv,
    VectorObservationWrapper,
    VectorRewardWrapper,
    VectorWrapper,
)
from gymnasium.wrappers import vector
from mo_gymnasium.wrappers import vector as objectives

from mindspore_envs import EnvFailure
from mindspore_envs.batch.options import Options
from mindspore_envs.core.nests import leaves, map_leaves
from mindspore_envs.engines.registry import open_driver
from tests.support import run_remedy

pytestmark = pytest.mark.filterwarnings("ignore:.*(precision lowered|WARN)")
SIZE, STEPS = 2, 16
NEXT, SAME, DISABLED = "NextStep", "SameStep", "Disabled"


class Painter(gymnasium.Env):
    """Paints noise. Its episodes have random lengths, and end either way."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 10**6}
    render_mode = "rgb_array"
    observation_space = spaces.Box(0, 255, (4, 4, 3), np.uint8)
    action_space = spaces.Box(-0.5, 0.5, (1,))

    def _paint(self):
        self.picture = self.np_random.integers(256, size=(4, 4, 3), dtype=np.uint8)
        return self.picture

    def reset(self, *, seed=None, options=None):
        assert options is None or options["low"]
        super().reset(seed=seed)
        self.left = self.np_random.integers(1, 7)
        return self._paint(), {"mark": -1}

    def step(self, action):
        self.left -= 1
        ends, way = self.left == 0, self.picture[0, 0, 0] > 128
        reward = float(action[0] + self.left)
        return self._paint(), reward, ends and way, ends and not way, {"mark": int(self.left)}

    def render(self):
        return self.picture


def nested_painter():
    parts = spaces.Dict([("z", Painter.observation_space), ("a", Painter.observation_space)])
    return wrappers.TransformObservation(Painter(), lambda z: {"a": z // 2, "z": z}, parts)


@functools.cache
def _ale(mode):
    """Building one is slow, and so is seeding it. With no no-ops it needs no seed."""
    settings = {"img_height": 8, "img_width": 8, "stack_num": 1, "grayscale": False, "noop_max": 1}
    gymnasium.register_envs(ale_py)
    return gymnasium.make_vec(
        "ALE/Breakout-v5",
        SIZE,
        repeat_action_probability=0.0,
        reward_clipping=False,
        frameskip=1,
        max_num_frames_per_episode=10,
        autoreset_mode=mode,
        num_threads=1,
        **settings,
    )


def ale(mode, _):
    source = copy.copy(_ale(mode))
    source.metadata = {"autoreset_mode": AutoresetMode(mode)}
    return source


WORKERS = {}


@pytest.fixture(scope="module", autouse=True)
def _end_workers():
    yield
    while WORKERS:
        WORKERS.popitem()[1].close()


def forked(shared_memory=True):
    """Forking is slow, so each case gets a new front to the same workers."""

    def build(mode, env):
        key = mode, env, shared_memory
        if key not in WORKERS:
            WORKERS[key] = AsyncVectorEnv([env] * SIZE, shared_memory, autoreset_mode=mode)
        source = copy.copy(WORKERS[key])
        source.close = lambda **_: None
        return source

    return build


def pool(env_id, limit):
    return lambda *_: envpool.make_gymnasium(
        env_id, num_envs=SIZE, num_threads=1, max_episode_steps=limit
    )


# Each source: how to build it, its modes, and what it offers to wrappers.
PAINTS = {"image", "bounded", "box action", "frames", "nest"}
SOURCES = {
    "sync": (
        lambda mode, env: SyncVectorEnv([env] * SIZE, autoreset_mode=mode),
        [NEXT, SAME, DISABLED],
        PAINTS,
    ),
    "async": (forked(), [NEXT, SAME, DISABLED], PAINTS),
    "piped": (forked(shared_memory=False), [NEXT], PAINTS),
    "numpy": (lambda *_: CartPoleVectorEnv(SIZE, max_episode_steps=12), [NEXT], set()),
    "ale": (ale, [NEXT, SAME], {"bounded"}),
    "envpool": (pool("CartPole-v1", 12), [NEXT], set()),
    "pendulums": (pool("Pendulum-v1", 5), [NEXT], {"bounded", "box action"}),
}


def frozen_observations(env):
    """The statistics of a batch depend on how its rows line up; see the tests further down."""
    env = vector.NormalizeObservation(env)
    env.obs_rms.mean, env.update_running_mean = env.obs_rms.mean + 3, False
    return env


def frozen_rewards(env):
    env = vector.NormalizeReward(env)
    env.return_rms.var, env.update_running_mean = np.float64(4), False
    return env


def with_args(wrapper, *args, **kwargs):
    return lambda env: wrapper(env, *args, **kwargs)


class Doubles(VectorWrapper):
    honours_reset_mask = True

    def reset(self, *, seed=None, options=None):
        return self.env.reset(seed=seed, options=options and {"low": 0.04, "high": 0.04})

    def step(self, actions):
        observation, reward, *rest = self.env.step(actions)
        return observation, 2 * reward, *rest


class Shifts(VectorObservationWrapper):
    def __init__(self, env):
        super().__init__(env)
        self.shift = np.ones(env.single_observation_space.shape, env.single_observation_space.dtype)

    def observations(self, observations):
        return observations + self.shift


class Halves(VectorRewardWrapper):
    def rewards(self, rewards):
        return rewards / 2


class Idles(VectorActionWrapper):
    def actions(self, actions):
        return actions * 0


class Ages(VectorWrapper):
    """Adds its episode's age to each reward, and counts on the filler step to start again."""

    def __init__(self, env):
        super().__init__(env)
        self.age, self.ended = np.zeros(SIZE), np.zeros(SIZE, bool)

    def step(self, actions):
        observation, reward, terminated, truncated, info = self.env.step(actions)
        self.age = np.where(self.ended, 0, self.age + 1)
        self.ended = terminated | truncated
        return observation, reward + self.age, terminated, truncated, info


class AgesAndWipes(Ages):
    def reset(self, **arguments):
        self._wipe(np.s_[:])
        return super().reset(**arguments)

    def _wipe(self, rows):
        self.age[rows] = self.ended[rows] = 0


class AgesByMask(AgesAndWipes):
    honours_reset_mask = True

    def reset(self, *, seed=None, options=None):
        started = self.env.reset(seed=seed, options=options)
        self._wipe((options or {}).get("reset_mask", np.s_[:]))
        return started


class Fires(VectorWrapper):
    def reset(self, **arguments):
        self.env.reset(**arguments)
        observation, *_, info = self.env.step(actions_at(self, [0] * SIZE))
        return observation, info


def never(_):
    return False


# Each wrapper: how to apply it, and what it needs of a source.
WRAPPERS = {
    "none": (lambda env: env, None),
    "ArrayConversion": (lambda env: vector.ArrayConversion(env, array_api, array_api), None),
    "ClipAction": (vector.ClipAction, "box action"),
    "ClipReward": (with_args(vector.ClipReward, -0.5, 0.5), None),
    "DictInfoToList": (vector.DictInfoToList, None),
    "DtypeObservation": (with_args(vector.DtypeObservation, np.float64), None),
    "FilterObservation": (with_args(vector.FilterObservation, ["z"]), "nest"),
    "FlattenObservation": (vector.FlattenObservation, None),
    "GrayscaleObservation": (vector.GrayscaleObservation, "image"),
    "HumanRendering": (with_args(vector.HumanRendering, (8, 8)), "frames"),
    "NormalizeObservation": (frozen_observations, None),
    "NormalizeReward": (frozen_rewards, None),
    "RecordEpisodeStatistics": (vector.RecordEpisodeStatistics, None),
    "RecordVideo": (with_args(vector.RecordVideo, "videos", episode_trigger=never), "frames"),
    "RescaleAction": (with_args(vector.RescaleAction, -3.0, 3.0), "box action"),
    "RescaleObservation": (
        lambda env: vector.RescaleObservation(vector.DtypeObservation(env, np.float32), -1.0, 1.0),
        "bounded",
    ),
    "ReshapeObservation": (with_args(vector.ReshapeObservation, (8, 6)), "image"),
    "ResizeObservation": (with_args(vector.ResizeObservation, (2, 2)), "image"),
    "TransformAction": (with_args(vector.TransformAction, np.zeros_like), None),
    "TransformObservation": (with_args(vector.TransformObservation, np.negative), None),
    "TransformReward": (with_args(vector.TransformReward, np.exp), None),
    "VectorizeTransformAction": (
        with_args(vector.VectorizeTransformAction, wrappers.ClipAction),
        "box action",
    ),
    "VectorizeTransformObservation": (
        with_args(vector.VectorizeTransformObservation, wrappers.FlattenObservation),
        None,
    ),
    "VectorizeTransformReward": (
        with_args(vector.VectorizeTransformReward, wrappers.TransformReward, func=np.sign),
        None,
    ),
    "a stack": (
        lambda env: vector.DictInfoToList(vector.RecordEpisodeStatistics(AgesByMask(env))),
        None,
    ),
    "own step": (Doubles, None),
    "own hook": (Shifts, None),
    "own reward hook": (Halves, None),
    "own action hook": (Idles, None),
}


def gymnasium_refuses(name, mode):
    is_for_observations = name.endswith("Observation") or name == "own hook"
    if (mode, name) == (SAME, "ArrayConversion"):
        return True  # It fails on `final_obs`.
    return (mode == SAME and is_for_observations) or (mode, name) == (
        DISABLED,
        "NormalizeObservation",
    )


def actions_at(env, times):
    """Each row's action depends only on how many real steps that row has taken."""
    wave = np.array([np.sin(time * row + 1.0) for row, time in enumerate(times)])
    if isinstance(env.single_action_space, spaces.Discrete):
        return (wave > 0).astype(np.int64)
    return wave[:, None].astype(np.float32)


def info_of(info, row, *path):
    if isinstance(info, list):
        info, row = info[row], ()
    for key in path:
        if key not in info:
            return 0
        info = info[key]
    return np.asarray(info)[row]


def row_of(batch, row):
    return map_leaves(lambda column: np.array(column[row]), batch)


def first_reset(kind):
    """NumPy's CartPole has one generator for all rows, so it is given a fixed start."""
    return {"low": 0.03, "high": 0.03} if kind == "numpy" else None


def without_us(env, mode, kind, key):
    """Each row's transitions, from a source that resets in the next step or in the same one."""
    seed = None if kind in ("envpool", "pendulums", "ale") else 3
    observation = env.reset(seed=seed, options=first_reset(kind))[0]
    rows, fills = [[] for _ in range(SIZE)], np.zeros(SIZE, bool)
    while min(map(len, rows)) <= STEPS:
        before = [row_of(observation, row) for row in range(SIZE)]
        observation, reward, *flags, info = env.step(actions_at(env, list(map(len, rows))))
        done = flags[0] | flags[1]
        for row in np.flatnonzero(~fills):
            after, mark = row_of(observation, row), info_of(info, row, key)
            if mode == SAME and done[row]:
                after = info[row]["final_obs"] if isinstance(info, list) else info["final_obs"][row]
                mark = info_of(info, row, "final_info", key)
            episode = [info_of(info, row, "episode", name) for name in "rl"]
            kept = getattr(env, "accumulated_reward", np.zeros(SIZE))[row]
            ending = [flag[row] for flag in flags]
            rows[row].append((before[row], after, reward[row], ending, mark, episode, kept))
        fills = done & (mode == NEXT)
    env.close()
    return rows


def with_us(env, kind, key, records):
    declared = {key: int} if key else {}
    if records:
        declared["episode"] = spaces.Dict({name: spaces.Box(-1e9, 1e9, ()) for name in "rlt"})
    seed = None if kind in ("envpool", "pendulums", "ale") else 3
    rows = [[] for _ in range(SIZE)]
    with contextlib.closing(open_driver(env, Options(seed=seed, info=declared))) as driver:
        if kind == "ale":
            driver.engine.seeds.clear()
        observation = driver.reset(options=first_reset(kind))
        for time in range(STEPS):
            before = [row_of(observation, row) for row in range(SIZE)]
            observation, reward, _, info = driver.step_with_info(actions_at(env, [time] * SIZE))
            for row in range(SIZE):
                after, mark = row_of(info["next_observation"], row), info_of(info, row, key)
                episode = [info_of(info, row, "episode", name) for name in "rl"]
                kept = getattr(env, "accumulated_reward", np.zeros(SIZE))[row]
                ending = [info["terminated"][row], info["truncated"][row]]
                rows[row].append((before[row], after, reward[row], ending, mark, episode, kept))
    return rows


@functools.lru_cache(4)
def reference(wrap, kind, mode, env, key):
    return without_us(wrap(SOURCES[kind][0](mode, env)), mode, kind, key)


def check_same_without_us(wrap, kind, mode, env=Painter, records=False, reference_mode=None):
    build = SOURCES[kind][0]
    reference_mode = reference_mode or (NEXT if mode == DISABLED else mode)
    key = {"numpy": None, "ale": "episode_frame_number" if mode == NEXT else None}.get(kind, "mark")
    key = "elapsed_step" if kind in ("envpool", "pendulums") else key
    # Gymnasium holds its sync and async kinds to the same results.
    expected = reference(
        wrap, "sync" if kind in ("async", "piped") else kind, reference_mode, env, key
    )
    expected = [row[:STEPS] for row in expected]
    got = with_us(wrap(build(mode, env)), kind, key, records)
    assert all(sum(any(step[3]) for step in row) for row in expected)
    ours, theirs = (np.concatenate(leaves(rows), None, dtype=float) for rows in (got, expected))
    np.testing.assert_allclose(ours, theirs, rtol=1e-5, atol=1e-6)


CASES = [
    (name, kind, mode)
    for name, (_, need) in WRAPPERS.items()
    for kind, (_, modes, offers) in SOURCES.items()
    for mode in modes
    if need in {None, *offers} and not gymnasium_refuses(name, mode)
]


def test_no_wrapper_of_gymnasiums_is_left_out():
    assert set(vector.__all__) - set(WRAPPERS) == {"JaxToNumpy", "JaxToTorch", "NumpyToTorch"}


@pytest.mark.parametrize(("name", "kind", "mode"), CASES)
def test_a_wrapped_source_gives_what_it_gives_without_us(name, kind, mode):
    wrap, need = WRAPPERS[name]
    check_same_without_us(
        wrap,
        kind,
        mode,
        nested_painter if need == "nest" else Painter,
        records=name in ("RecordEpisodeStatistics", "a stack"),
        # With no filler step, it starts each return from zero.
        reference_mode=SAME if (name, mode) == ("NormalizeReward", DISABLED) else None,
    )


@pytest.mark.parametrize("kind", ["sync", "numpy", "envpool"])
@pytest.mark.parametrize("wrapper", [Ages, AgesAndWipes, Fires])
def test_a_wrapper_that_needs_the_filler_step_is_refused(wrapper, kind):
    source = SOURCES[kind][0](NEXT, Painter)
    cause = f"{wrapper.__name__} is not known to reset some rows alone"
    with pytest.raises(ValueError, match=f"{cause}.*reset_mask.*SameStep.*wrappers="):
        open_driver(wrapper(source), Options())
    check_same_without_us(AgesByMask, kind, NEXT)
    if kind == "sync":
        check_same_without_us(wrapper, kind, SAME)
    open_driver(source, Options()).reset()  # The refusal has left it usable.


def test_the_refusals_line_declares_a_wrapper_but_not_a_subclass_with_its_own_step():
    class Heir(AgesByMask):
        def step(self, actions):
            return super().step(actions)

    with pytest.raises(ValueError, match="Heir is not known") as refusal:
        open_driver(Heir(SyncVectorEnv([Painter] * SIZE)), Options())
    run_remedy(refusal, Heir=Heir)
    check_same_without_us(Heir, "sync", NEXT)
    check_same_without_us(type("Renamed", (Heir,), {}), "sync", NEXT)


class Differences(VectorObservationWrapper):
    """Shows what has changed since it last looked."""

    def __init__(self, env):
        super().__init__(env)
        self.memory = {"last": np.zeros(env.observation_space.shape, np.uint8)}

    def observations(self, observations):
        change = observations - self.memory["last"]
        self.memory["last"][:] = observations
        return change


def counter():
    calls = []

    def add_count(observations):
        calls.append(None)
        return observations + np.uint8(len(calls))

    return add_count


def counting(env):
    return vector.TransformObservation(env, counter())


def counting_each(env):
    settings = {"func": counter(), "observation_space": None}
    return vector.VectorizeTransformObservation(env, wrappers.TransformObservation, **settings)


def locked(env):
    env = Shifts(env)
    env.lock = threading.Lock()
    return env


@pytest.mark.parametrize(
    "wrap",
    [
        Differences,
        counting,
        locked,
        counting_each,
    ],
)
def test_an_observation_hook_with_state_fails_before_it_gives_a_wrong_value(wrap):
    driver = open_driver(wrap(SyncVectorEnv([Painter] * SIZE)), Options(seed=0))
    driver.reset()
    with pytest.raises(EnvFailure, match=r"keeps state as it observes.*honours_reset_mask = True"):
        driver.reset([0])


def test_an_observation_hook_may_be_declared_or_read_the_layers_beneath():
    def declared(env):
        env = locked(env)
        env.honours_reset_mask = True
        return env

    def reading(env):
        return vector.TransformObservation(env, lambda seen: seen // env.num_envs)

    check_same_without_us(declared, "sync", NEXT)
    check_same_without_us(reading, "async", NEXT)


def test_a_reset_of_some_rows_is_refused_where_it_would_touch_the_others():
    source = AgesAndWipes(SOURCES["sync"][0](SAME, Painter))
    driver = open_driver(source, Options(seed=0))
    driver.reset()
    driver.step(actions_at(source, [0, 0]))
    with pytest.raises(ValueError, match=r"AgesAndWipes is not known.*Or reset all"):
        driver.reset([0])
    with pytest.raises(ValueError, match="Call reset_where"):
        driver.reset(options={"reset_mask": np.array([True, False])})
    assert source.age.tolist() == [1, 1]
    driver.reset()
    assert source.age.tolist() == [0, 0]


class Clocks(VectorEnv):
    """Row `i` counts to `i + 2`, and resets in the next step."""

    num_envs, single_action_space = SIZE, spaces.Discrete(2)
    single_observation_space = spaces.Discrete(9)

    def reset(self, *, seed=None, options=None):
        self.time = np.zeros(SIZE, int)
        return self.time, {}

    def step(self, actions):
        self.time = (self.time + 1) % (np.arange(SIZE) + 3)
        return self.time, np.ones(SIZE), self.time == np.arange(SIZE) + 2, self.time < 0, {}


class MaskedClocks(Clocks):
    def reset(self, *, seed=None, options=None):
        if options:
            self.time[options["reset_mask"]] = 0
            return self.time, {}
        return super().reset()


class TallyingSync(SyncVectorEnv):
    ended = False

    def step(self, actions):
        observation, reward, terminated, truncated, info = super().step(actions)
        reward, self.ended = np.where(self.ended, 0, reward), terminated | truncated
        return observation, reward, terminated, truncated, info


class PlainSync(SyncVectorEnv):
    honours_reset_mask = True

    def step(self, actions):
        observation, _, *rest = super().step(actions)
        self._rewards *= 2
        return observation, self._rewards.copy(), *rest


def test_a_users_own_vector_class_is_held_to_the_same_rule(monkeypatch):
    # As building one of ALE's does.
    monkeypatch.setitem(VectorEnv.metadata, "autoreset_mode", AutoresetMode.SAME_STEP)
    with pytest.raises(ValueError, match="TallyingSync is not known"):
        open_driver(TallyingSync([Painter] * SIZE), Options())
    own = type("Own", (MaskedClocks,), {})
    for cause in ("does not say when it starts new episodes", "is not known to reset some rows"):
        with pytest.raises(ValueError, match=f"Own {cause}") as refusal:
            open_driver(own(), Options())
        run_remedy(refusal, Own=own)
    driver = open_driver(own(), Options())
    driver.reset()
    seen = [driver.step([0, 0]).observation.tolist() for _ in range(4)]
    assert seen == [[1, 1], [0, 2], [1, 0], [0, 1]]
    check_same_without_us(lambda _: PlainSync([Painter] * SIZE), "sync", NEXT)


def test_an_observation_wrapper_that_would_miss_final_frames_is_refused():
    source = ale(SAME, None)
    source.metadata = {"autoreset_mode": AutoresetMode.NEXT_STEP}  # As after building another.
    with pytest.raises(ValueError, match=r'final observations.*"NextStep"'):
        open_driver(Shifts(source), Options())


@pytest.mark.parametrize("kind", ["sync", "numpy", "envpool"])
def test_normalisers_take_in_each_sample_once(kind):
    def stack():
        return vector.NormalizeReward(SOURCES[kind][0](NEXT, Painter))

    rows = without_us(stack(), NEXT, kind, None)
    steps = [step for row in rows for step in row[:STEPS]]
    inner = stack()
    outer = vector.NormalizeObservation(inner)
    got = with_us(outer, kind, None, False)
    returns = [step[6] for step in steps]
    assert inner.return_rms.count == pytest.approx(len(returns), abs=0.01)
    assert inner.return_rms.var == pytest.approx(np.var(returns), rel=1e-3)

    endings = sum(any(step[3]) for row in got for step in row)
    assert outer.obs_rms.count == pytest.approx(SIZE + len(steps) + endings, abs=0.01)
    starts = [row[0][0] for row in rows]
    starts += [row[at + 1][0] for row in rows for at in range(STEPS) if any(row[at][3])]
    seen = np.array(starts + [step[1] for step in steps], float)
    np.testing.assert_allclose(outer.obs_rms.mean, seen.mean(0), rtol=1e-3, atol=1e-5)


def test_rows_that_end_together_are_normalised_exactly_as_without_us():
    def wrap(env):
        return vector.NormalizeReward(vector.NormalizeObservation(env))

    check_same_without_us(wrap, "pendulums", NEXT)


@pytest.mark.parametrize("mode", [NEXT, SAME, DISABLED])
def test_resetting_one_row_by_hand_keeps_the_others_statistics(mode):
    records = vector.RecordEpisodeStatistics(
        gymnasium.make_vec("CartPole-v1", 2, "sync", {"autoreset_mode": mode})
    )
    source = vector.NormalizeReward(records, gamma=0.5)
    driver = open_driver(source, Options(seed=0))
    driver.reset()
    for _ in range(2):
        driver.step([0, 1])
    driver.reset([0])
    assert source.accumulated_reward.tolist() == [0, 1.5]
    assert records.episode_lengths.tolist() == [0, 2]
    driver.reset()
    assert not source.accumulated_reward.any()


def test_the_numpy_cartpole_does_not_ignore_a_partial_resets_options_or_seed():
    driver = open_driver(CartPoleVectorEnv(2), Options())
    driver.reset()
    assert driver.reset([1], {"low": 0.125, "high": 0.125}).tolist() == [[0.125] * 4]
    driver.seed(1)
    with pytest.raises(ValueError, match="only in a reset of all"):
        driver.reset([0])
    np.testing.assert_array_equal(driver.reset(), CartPoleVectorEnv(2).reset(seed=1)[0])


@pytest.mark.parametrize("kind", [objectives.MOSyncVectorEnv, objectives.MOAsyncVectorEnv])
def test_several_objectives_pass_through_wrappers_unless_one_joins_them(kind):
    def treasure():
        return kind([lambda: mo_gymnasium.make("deep-sea-treasure-v0")] * 2)

    def joined():
        return vector.TransformReward(treasure(), lambda reward: reward.sum(-1))

    with contextlib.closing(open_driver(joined(), Options())) as driver:
        driver.reset()
        with pytest.raises(EnvFailure, match=r"give make `reward_shape=\(\)`"):
            driver.step([1, 3])
    for source, shape, paid in [
        (objectives.MORecordEpisodeStatistics(treasure()), None, [[0.7, -1], [0, -1]]),
        (joined(), (), [-0.3, -1]),
    ]:
        with contextlib.closing(open_driver(source, Options(reward_shape=shape))) as driver:
            driver.reset()
            for _ in range(2):
                np.testing.assert_allclose(driver.step([1, 3]).reward, paid, rtol=1e-6)
