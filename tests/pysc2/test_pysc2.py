"""`make test-pysc2` runs these, in a virtual environment that has PySC2."""

import gymnasium
import mindspore as ms
import numpy as np
import pytest
from gymnasium import spaces
from mindspore import nn
from pysc2.env import base_env_wrapper, mock_sc2_env
from pysc2.lib import features
from pysc2.lib.actions import FUNCTIONS, RAW_FUNCTIONS, ActionSpace

from mindspore_envs import Actor, EnvFailure, PySC2Env
from tests.pysc2.games import FIRST_TAG, SCREEN, WORLD, Scripted, agents, interface, mocked
from tests.support import assert_same, in_mode, numpy

ATTACK = int(FUNCTIONS.Attack_screen.id)
Unit = features.FeatureUnit


def action(env, **parts):
    """`no_op`, but for these parts."""
    whole = {name: np.zeros(shape, np.int32) for name, shape in env.action_space.shape.items()}
    for name, value in parts.items():
        whole[name][...] = value
    return whole


def picked(padded, **settings):
    return lambda: PySC2Env(Scripted(**settings), ["game_loop"], padded)


@pytest.mark.parametrize(
    "source", [mocked, lambda: base_env_wrapper.BaseEnvWrapper(mocked(use_camera_position=True))]
)
def test_make_shows_every_fixed_field_of_a_bare_game(build, source):
    game, env = source(), build(source)
    expected, observation = game.reset()[0].observation, numpy(env.reset())
    fixed = [name for name, shape in game.observation_spec()[0].items() if 0 not in shape]
    assert_same(observation["observation"], {name: np.asarray(expected[name]) for name in fixed})
    available = np.flatnonzero(observation["action_mask"]["function"])
    assert available.tolist() == sorted(expected["available_actions"])
    assert env.agents == ()
    endings = [numpy(env.step_with_info(action(env)))[3]["terminated"] for _ in range(10)]
    assert endings == [False] * 9 + [True]


def test_every_varying_field_can_be_padded():
    game = mocked(use_raw_units=True, use_unit_counts=True)
    expected, spec = game.reset()[0].observation, game.observation_spec()[0]
    varying = [name for name, shape in spec.items() if 0 in shape and name != "map_name"]
    env = PySC2Env(game, [], dict.fromkeys(varying, 9))
    observation, _ = env.reset()
    assert observation in env.observation_space
    for name in varying:
        value, count = (observation["observation"][key] for key in (name, f"{name}_count"))
        assert value.shape == (9, *spec[name][1:]) and not value[count:].any()
        assert value[:count].tolist() == np.asarray(expected[name]).tolist()


def test_pictures_are_bytes():
    game = mocked(rgb_dimensions=features.Dimensions(16, 8), action_space=ActionSpace.RGB)
    game.next_timestep[0].observation["rgb_screen"][1, 2] = 255
    picture = PySC2Env(game, ["rgb_screen"]).reset()[0]["observation"]["rgb_screen"]
    assert picture.dtype == np.uint8 and picture[1, 2].tolist() == [255] * 3


def test_a_field_that_outgrows_its_padding_is_an_error(build):
    env = build(picked({"feature_units": 2}))
    env.reset()
    for count in (1, 2):
        seen = numpy(env.step(action(env)))[0]["observation"]
        assert seen["feature_units_count"] == count
        assert seen["feature_units"][:, Unit.health].tolist() == [1, 2 * (count == 2)]
    with pytest.raises(EnvFailure, match="feature_units has 3 rows, and is padded to only 2"):
        env.step(action(env))


@pytest.mark.parametrize(
    ("fields", "padded", "message"),
    [
        (["screen"], None, "no numeric field 'screen'.*feature_screen.*multi_select"),
        (None, {"map_name": 9}, "no numeric field 'map_name'"),
        (["cargo"], None, "length of 'cargo' varies"),
        (None, {"player": 3}, "'player' has a fixed shape"),
        (None, {"cargo": 0}, "at least 1"),
        (None, ["cargo"], "padded must be a dict"),
        ("player", None, "list of names"),
        ([], None, "No field is picked"),
    ],
)
def test_a_bad_choice_of_fields_is_refused(fields, padded, message):
    with pytest.raises((ValueError, TypeError), match=message):
        PySC2Env(mocked(), fields, padded)


def test_what_cannot_be_honoured_is_refused(build):
    formats = [interface(), interface(raw=True)]
    with pytest.raises(ValueError, match="one agent_interface_format"):
        build(mock_sc2_env.SC2TestEnv(players=agents(2), agent_interface_format=formats))
    with pytest.raises(TypeError, match="takes an SC2Env"):
        PySC2Env(mocked)
    with pytest.raises(ValueError, match="no reset options"):
        PySC2Env(mocked()).reset(options={"map": "Flat64"})


@pytest.mark.parametrize("raw", [False, True])
def test_pysc2_accepts_every_function_with_its_largest_arguments(raw):
    game, calls = mocked(raw=raw), []
    functions = RAW_FUNCTIONS if raw else FUNCTIONS
    game.next_timestep[0].observation["available_actions"] = np.arange(len(functions))
    env = PySC2Env(game, ["player"], {"raw_units": 1} if raw else None)
    env.reset()
    game.step = lambda actions: calls.extend(actions) or game.next_timestep
    largest = {
        name: getattr(part, "nvec", getattr(part, "n", None)) - 1
        for name, part in env.action_space.items()
    }
    for function in functions:
        env.step(largest | {"function": int(function.id)})
    for function, call in zip(functions, calls, strict=True):
        assert call.function == function.id
        message = game._features[0].transform_action(None, call, skip_available=True)
        assert bool(message.ListFields()) == (function.name != "no_op")


def test_the_game_hears_the_function_with_its_own_arguments(build, either_mode):
    env = build(picked({}), 2)

    def step(chosen):
        return env.step(chosen)[2]

    env.reset()
    env.step(action(env))
    functions = [ATTACK, FUNCTIONS.move_camera.id]
    chosen = action(env, function=functions, screen=(11, 7), minimap=(5, 2), queued=1)
    in_mode(either_mode, step)({name: ms.Tensor(part) for name, part in chosen.items()})
    first, second = (heard[0][-1].action_feature_layer for heard in env.call("heard"))
    point, centre = first.unit_command.target_screen_coord, second.camera_move.center_minimap
    assert (point.x, point.y, first.unit_command.queue_command) == (11, 7, True)
    assert (centre.x, centre.y) == (5, 2)


@pytest.mark.parametrize(
    ("raw", "parts", "message"),
    [
        (
            False,
            {"function": [0, ATTACK]},
            r"function'\] 12 is not available in instance 1.*\[0, 1",
        ),
        (False, {"function": 573}, "must lie in"),
        (False, {"function": 2, "screen": (0, SCREEN[1])}, r"screen'\] must lie in"),
        (False, {"function": 2, "screen": (-1, 0)}, r"screen'\] must lie in"),
        (True, {"function": RAW_FUNCTIONS.Stop_quick.id}, "not available in instance 0"),
        (True, {"unit_tags": [[0, 0, 0], [0, 0, 1]]}, r"1 is not available in instance 1.*\[0\]"),
        (True, {"target_unit_tag": 1}, r"target_unit_tag'\] 1 is not available"),
    ],
)
def test_a_bad_action_moves_no_game(build, raw, parts, message):
    env = build(picked({}, raw=raw), 2)
    env.reset()
    with pytest.raises(ValueError, match=message):
        env.step(action(env, **parts))
    assert env.call("heard") == [[[]], [[]]]
    assert_same(env.step(action(env))[0]["observation"]["game_loop"], [[1], [1]])


def test_raw_actions_name_units_by_their_rows(build):
    env = build(lambda: Scripted(raw=True, limit=9))
    env.reset()
    for _ in range(3):
        seen = numpy(env.step(action(env)))[0]["observation"]
    assert seen["raw_units"].shape == (512, len(Unit))
    assert seen["raw_units"][:4, Unit.tag].tolist() == [FIRST_TAG, FIRST_TAG + 1, FIRST_TAG + 2, 0]
    attack, move = RAW_FUNCTIONS.Attack_unit.id, RAW_FUNCTIONS.Move_pt.id
    env.step(action(env, function=attack, unit_tags=[2, 0, 2], target_unit_tag=1))
    env.step(action(env, function=move, unit_tags=3, world=(5, 9)))
    attacked, moved = (each.action_raw.unit_command for each in env.call("heard")[0][-2:])
    assert list(attacked.unit_tags) == [FIRST_TAG + 2, FIRST_TAG]
    assert attacked.target_unit_tag == FIRST_TAG + 1
    assert list(moved.unit_tags) == [FIRST_TAG + 3]
    point = moved.target_world_space_pos
    assert (point.x, point.y) == (5.5, WORLD - 9.5)


@pytest.mark.parametrize("players", [1, 2])
@pytest.mark.parametrize("won_at", [None, 2, 4])
def test_a_result_terminates_and_the_time_limit_truncates(build, players, won_at):
    env = build(picked({}, players=players, won_at=won_at), 1)
    env.reset()
    steps = [numpy(env.step_with_info(action(env))) for _ in range(won_at or 4)]
    assert [step[2][0] for step in steps] == [False] * (len(steps) - 1) + [True]
    observation, reward, _, info = steps[-1]
    assert (info["terminated"][0], info["truncated"][0]) == (bool(won_at), not won_at)
    assert reward.ravel().tolist() == ([1, -1] if won_at else [0, 0])[:players]
    assert not observation["observation"]["game_loop"].any()
    assert (info["next_observation"]["observation"]["game_loop"] == len(steps)).all()
    if players == 2:
        assert_same(info["agent_terminated"], [[bool(won_at)] * 2])
        assert_same(info["agent_truncated"], [[not won_at] * 2])
        assert observation["alive"].all() and not info["next_observation"]["alive"].any()


@pytest.mark.parametrize(
    ("name", "loop", "is_finite", "truncated"),
    [
        ("MoveToBeacon", 1920, False, True),
        ("MoveToBeacon", 1920, True, False),
        ("DefeatRoaches", 1920, False, True),
        ("DefeatRoaches", 960, False, False),
        ("FindAndDefeatZerglings", 1920, False, False),
        ("FindAndDefeatZerglings", 2880, False, True),
    ],
)
def test_a_mini_games_own_timer_truncates(build, name, loop, is_finite, truncated):
    settings = {"map_name": name, "step_mul": loop, "discount_zero_after_timeout": is_finite}
    game = base_env_wrapper.BaseEnvWrapper(Scripted(won_at=loop, limit=None, **settings))
    env = build(PySC2Env(game, ["player"]))
    env.reset()
    info = numpy(env.step_with_info(action(env))[3])
    assert (info["truncated"], info["terminated"]) == (truncated, not truncated)


def test_two_players_each_have_their_own_view_mask_and_action(build):
    env = build(picked({"feature_units": 5}, players=2), 2)
    assert env.agents == ("player_0", "player_1")
    assert env.action_space["screen"].batch_shape == (2, 2)
    observation = numpy(env.reset())
    assert_same(observation["observation"]["feature_units_count"], [[0, 1]] * 2)
    assert_same(observation["action_mask"]["function"][..., ATTACK], [[False, True]] * 2)
    with pytest.raises(ValueError, match="12 is not available to player_0 in instance 1"):
        env.step(action(env, function=[[0, ATTACK], [ATTACK, 0]]))
    env.step(action(env, function=[0, ATTACK], screen=[(1, 2), (3, 4)]))
    (first,), (second,) = env.call("heard")[1]
    point = second.action_feature_layer.unit_command.target_screen_coord
    assert not first.ListFields() and (point.x, point.y) == (3, 4)


@pytest.mark.parametrize(("players", "raw"), [(1, False), (2, True)])
def test_masked_samples_play_alike_here_and_from_a_graph_over_workers(build, players, raw):
    def played(backend, mode):
        source = picked({"raw_units" if raw else "feature_units": 5}, players=players, raw=raw)
        env = build(
            source, 2, backend=backend, seed=0, **({"num_workers": 1} if mode == "jit" else {})
        )

        def play(mask):
            return env.step(env.action_space.sample(mask))

        step = in_mode(mode, play)
        steps = [(numpy(env.reset()),)]
        for _ in range(6):
            mask = steps[-1][0]["action_mask"]
            steps.append(step({name: ms.Tensor(part) for name, part in mask.items()}))
        return tuple(steps), env.call("heard")

    (steps, heard), (expected, expected_heard) = played("process", "jit"), played("serial", "eager")
    assert_same(steps, expected)
    assert heard == expected_heard and any(each.ListFields() for each in heard[0][0])


def test_an_actor_keeps_to_the_masks(build):
    env = build(picked({}), 2)

    class Network(nn.Cell):
        def __init__(self):
            super().__init__()
            self.dense = nn.Dense(1, env.action_space.num_values, "zeros", "zeros")

        def construct(self, observation):
            return self.dense(observation["observation"]["game_loop"].astype(ms.float32))

    actor, observation, chosen = Actor(Network(), env.action_space, seed=0), env.reset(), set()
    for _ in range(12):
        drawn = actor(observation)[0]
        observation = env.step(drawn)[0]
        chosen |= set(numpy(drawn["function"]).tolist())
    # Five are always there, and a marine brings the two attacks.
    assert chosen <= {0, 1, 2, 3, 4, ATTACK, ATTACK + 1} and max(chosen) >= ATTACK


def test_a_wrapper_may_simplify_the_spaces_and_its_actions_are_still_checked(build):
    def simplified(env):
        idle = {name: np.zeros(part.shape, int) for name, part in env.action_space.items()}
        env = gymnasium.wrappers.TransformAction(
            env, lambda choice: idle | {"function": choice * ATTACK}, spaces.Discrete(2)
        )
        own = env.observation_space["observation"]
        return gymnasium.wrappers.TransformObservation(env, lambda seen: seen["observation"], own)

    env = build(picked({}), wrappers=[simplified])
    env.reset()
    assert_same([numpy(env.step(choice))[0]["game_loop"] for choice in (0, 1)], [[1], [2]])
    env.reset()
    with pytest.raises(EnvFailure, match="12 is not available in this instance"):
        env.step(1)
    assert len(env.call("heard")[0]) == 2
