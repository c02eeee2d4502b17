"""What `make` refuses of a Python source, and that each remedy works."""

from functools import partial

import gym
import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.wrappers import FilterObservation, TransformAction, TransformObservation

from mindspore_envs import make
from mindspore_envs.wrappers import PadObservation
from tests.scripted import Counter, Echo, Gives
from tests.scripted.compiled import CompiledCounter

BIT, TEXT = spaces.Discrete(2), spaces.Text(3)
GRID = "minigrid:MiniGrid-Empty-5x5-v0"
ENCODE = partial(TransformObservation, func=len, observation_space=spaces.Discrete(4))


def case(source, **arguments):
    return source, arguments


def two_cartpoles():
    return gymnasium.make_vec("CartPole-v1", 2, "sync")


def gyms_limit(env):
    return gym.wrappers.TimeLimit(env, 5)


def speaking():
    env = Counter()
    env.action_space, env.step = TEXT, lambda text: Counter.step(env, len(text))
    return env


class Spaceless(gymnasium.Env):
    action_space = BIT

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        return 0, 0.0, False, False, {}


@pytest.mark.parametrize(
    ("wrong", "message", "mended"),
    [
        (
            case(GRID),
            r"observation\['mission'\].*FilterObservation, filter_keys=",
            case(GRID, wrappers=[partial(FilterObservation, filter_keys=["image", "direction"])]),
        ),
        (
            case(partial(Gives, spaces.Tuple([TEXT, BIT]))),
            r"observation\[0\].*FilterObservation",
            case(
                partial(Gives, spaces.Tuple([TEXT, BIT])),
                wrappers=[partial(FilterObservation, filter_keys=[1])],
            ),
        ),
        (
            case(partial(Gives, TEXT)),
            "Encode it with gymnasium.wrappers.TransformObservation",
            case(partial(Gives, TEXT), wrappers=[ENCODE]),
        ),
        (
            case(partial(Gives, spaces.Sequence(BIT))),
            "PadObservation",
            case(
                partial(Gives, spaces.Sequence(BIT)),
                wrappers=[partial(PadObservation, max_length=200)],
            ),
        ),
        (
            case(speaking),
            "TransformAction",
            case(speaking, wrappers=[partial(TransformAction, func=str, action_space=BIT)]),
        ),
        (case(Counter, info={"name": TEXT}), "Leave it undeclared", case(Counter)),
        (
            case({"name": "Pendulum-v1"}),
            r"Write make\('Pendulum-v1'\), with seed=.*env_kwargs=",
            case("Pendulum-v1", seed=1, env_kwargs={"g": 5}),
        ),
        (case([Counter()] * 2), "Pass a factory", case([Counter] * 2)),
        (
            case(Counter(), env_kwargs={"limit": 2}),
            "Pass a factory",
            case(Counter, env_kwargs={"limit": 2}),
        ),
        (case(Counter, num_envs=10**12), "Lower num_envs", case(Counter, num_envs=10)),
        (case(two_cartpoles), "Pass it to make as it is", case(two_cartpoles())),
        (
            case([CompiledCounter]),
            "Pass it to make as it is",
            case(CompiledCounter(jit=False), num_envs=1),
        ),
        (
            case("CartPole-v1", wrappers=[gyms_limit]),
            "another library's wrapper in the factory",
            case(lambda: gyms_limit(gymnasium.make("CartPole-v1"))),
        ),
        (
            case(Spaceless),
            "must set observation_space",
            case(type("Spaced", (Spaceless,), {"observation_space": BIT})),
        ),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_a_refusal_offers_a_remedy_that_works(build, wrong, message, mended):
    with pytest.raises((TypeError, ValueError), match=message):
        make(wrong[0], **wrong[1])
    env = build(mended[0], **mended[1])
    env.reset()
    assert env.observation_space.contains(env.step(env.action_space.sample())[0])


def test_an_unknown_id_is_found_once_its_package_is_named(build, tmp_path, monkeypatch):
    (tmp_path / "registers.py").write_text(
        "import gymnasium\ngymnasium.register('Late-v0', 'tests.scripted:Counter')"
    )
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(ValueError, match='import that first or write "package:Id"'):
        make("Late-v0")
    for source in ("registers:Late-v0", "Late-v0"):
        assert build(source).reset().shape == (3,)


def test_calling_a_value_points_to_get_attr(build):
    env = build(Counter)
    with pytest.raises(TypeError, match="Read it with get_attr"):
        env.call("limit")
    assert env.get_attr("limit") == 3


class Keeps(Echo):
    def __init__(self):
        super().__init__(BIT)

    def keep(self, value):
        self.kept = value

    def reset(self, *, seed=None, options=None):
        self.kept = options["value"]
        return super().reset(seed=seed)

    def change(self):
        self.kept["queue"].pop()
        self.kept["pair"][0][0] += 1
        return len(self.kept["queue"]), self.kept["pair"][0][0]


@pytest.mark.parametrize("backend", ["serial", pytest.param("process", marks=pytest.mark.slow)])
def test_each_instance_gets_its_own_containers(build, backend):
    env = build(Keeps, 2, backend=backend, num_workers=None if backend == "serial" else 1)
    value = {"queue": [1, 2, 3], "pair": (np.zeros(1), 0)}
    for hand_over in (
        lambda: env.set_attr("kept", value),
        lambda: env.call("keep", value),
        lambda: env.call("keep", value=value),
        lambda: env.reset(options={"value": value}),
    ):
        hand_over()
        assert env.call("change") == [(2, 1), (2, 1)]
    assert (value["queue"], value["pair"][0][0]) == ([1, 2, 3], 0)


def test_other_objects_pass_as_they_are(build):
    env, curriculum = build(Keeps, 2), object()
    env.set_attr("kept", [curriculum])
    assert env.get_attr("kept") == [[curriculum]] * 2
