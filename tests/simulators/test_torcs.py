"""TORCS against a scripted server. docs/torcs.md says what was run against the real game."""

import contextlib
import functools
import math
import os
import runpy
import signal
import socket
import sys
import time

import gymnasium
import numpy as np
import psutil
import pytest
from gymnasium.utils.env_checker import check_env

from mindspore_envs import EnvFailure
from mindspore_envs.engines.python.sources import find_spec
from mindspore_envs.envs.torcs import Torcs
from tests.scripted.torcs import LAP_TICKS, Server, install
from tests.support import ROOT, assert_same, in_mode, numpy

STRAIGHT = [0, 1, 0]


@pytest.fixture
def serve():
    with contextlib.ExitStack() as stack:

        def serve(**settings):
            server = Server(**settings)
            server.thread.start()
            stack.callback(server.stop)
            return server

        yield serve


@pytest.fixture
def torcs(serve):
    """Closed before the servers stop, so that nothing is sent to a port that they have left."""
    with contextlib.ExitStack() as stack:
        yield lambda **kwargs: stack.enter_context(Torcs(**kwargs))


@pytest.fixture
def race(serve, torcs):
    def race(script=(), timeout=10, laps=1, **settings):
        server = serve(script=script, **settings)
        env = torcs(port=server.port, timeout=timeout, laps=laps)
        env.reset()
        return env, server

    return race


def steer(env, *angles):
    """The tick and the steering that the game reports after each step."""
    seen = [env.step([angle, 1, 0])[0] for angle in angles]
    return [(int(sensors["distRaced"]), float(sensors["speedY"])) for sensors in seen]


def games_in(sensors):
    return [psutil.Process(int(pid)) for pid in np.ravel(numpy(sensors["rpm"]))]


def is_running(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def wait_until(condition):
    deadline = time.monotonic() + 20
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


@pytest.mark.filterwarnings("ignore:.*(infinity|symmetric)")
def test_it_passes_gymnasiums_checks(race):
    check_env(race()[0], skip_render_check=True)


def test_sensors_begin_at_the_green_light_and_controls_arrive_exactly(race):
    env, server = race()
    server.script[2] = {"speedX": 85}
    sensors, _ = env.reset()
    assert sensors["curLapTime"] == 0
    assert sensors["track"].tolist() == list(range(-90, 91, 10))
    assert sensors["wheelSpinVel"].tolist() == [1, 2, 3, 4]

    def echo(action):
        sensors = env.step(action)[0]
        return np.array([sensors[name] for name in ("speedY", "speedZ", "z", "gear")])

    assert_same(echo(np.float32([-1 / 3, 1e-7, 0.7])), np.float32([-1 / 3, 1e-7, 0.7, 1]))
    assert echo([-7, 2, -1]).tolist() == [-1, 1, 0, 1]
    assert echo(STRAIGHT)[3] == 3


def test_a_bad_action_moves_nothing(race):
    env, _ = race()
    for action in ([0, 1], [math.nan, 0, 0], [STRAIGHT]):
        with pytest.raises(ValueError, match="three finite numbers"):
            env.step(action)
    assert steer(env, 0.5) == [(1, 0.5)]


def test_rewards_and_endings(race):
    env, server = race()
    for sensors, reward, is_terminated in [
        ({"angle": 0.5, "speedX": 100}, 100 * math.cos(0.5), False),
        ({"trackPos": 1}, 30, False),
        ({"damage": 3}, -1, False),
        ({"trackPos": -1.01}, -1, True),
        ({"angle": -2}, 30 * math.cos(2), True),
    ]:
        server.script[1] = sensors
        env.reset()
        assert env.step(STRAIGHT)[1:4] == (pytest.approx(reward), is_terminated, False)


def test_a_slow_car_has_500_steps_to_get_going(race):
    env, _ = race({tick: {"speedX": 4} for tick in range(600)}, lap_ticks=1000)
    assert [env.step(STRAIGHT)[2] for _ in range(501)] == [False] * 500 + [True]


def test_the_last_lap_truncates_with_the_sensors_at_the_line(torcs, tmp_path):
    env = torcs(laps=2, **install(tmp_path))
    env.reset()
    *earlier, (sensors, *last) = [env.step(STRAIGHT) for _ in range(2 * LAP_TICKS)]
    assert not any(step[2] or step[3] for step in earlier)
    assert (sensors["distRaced"], *last) == (2 * LAP_TICKS, 30, False, True, {"race_over": False})


@pytest.mark.parametrize("word", ["***shutdown***", "***restart***"])
def test_a_race_that_the_game_ends_is_truncated(race, word):
    env, _ = race({2: word})
    before = env.step(STRAIGHT)[0]
    after, *rest = env.step(STRAIGHT)
    assert_same(after, before)
    assert rest == [0, False, True, {"race_over": True}]
    env.reset()
    assert steer(env, 0.5) == [(1, 0.5)]


@pytest.mark.slow_to_compile
def test_a_launched_batch_steps_and_autoresets(build, either_mode, tmp_path):
    settings = install(tmp_path, script=[(2, {"trackPos": 2})])
    env = build("TORCS-v0", 3, env_kwargs=settings)
    first_games = games_in(env.reset())

    def play(action):
        sensors, reward, done, info = env.step_with_info(action)
        echo = sensors["speedY"], sensors["speedZ"], sensors["z"]
        ticks = info["next_observation"]["distRaced"], sensors["distRaced"]
        return echo, (reward, done) + ticks, sensors["rpm"]

    step, actions = in_mode(either_mode, play), env.action_space.sample()
    echo, results, _ = step(actions)
    assert_same(np.stack(echo, 1), actions)
    assert np.transpose(results).tolist() == [[30, False, 1, 1]] * 3
    _, results, pids = step(actions)
    assert np.transpose(results).tolist() == [[-1, True, 2, 0]] * 3
    games = first_games + games_in({"rpm": pids})
    assert len(set(games)) == 6
    assert list(map(is_running, games)) == [False] * 3 + [True] * 3
    env.close()
    assert not any(map(is_running, games))


def test_a_connected_batch_keeps_each_row_to_its_game(serve, build):
    servers = [serve(), serve()]
    env = build([functools.partial(Torcs, port=server.port) for server in servers])
    env.reset()
    env.step([[0.25, 0, 0], [0.5, 0, 0]])
    env.reset()
    env.step([[-0.25, 0, 0], [-0.5, 0, 0]])
    assert [server.races for server in servers] == [[[0.25], [-0.25]], [[0.5], [-0.5]]]


def test_two_instances_cannot_share_a_game_but_one_can_follow_another(race, torcs):
    env, server = race()
    with pytest.raises(ValueError, match="Another instance drives"):
        torcs(port=server.port)
    env.close()
    assert torcs(port=server.port).reset()[0]["distRaced"] == 0


@pytest.mark.slow
def test_a_killed_worker_takes_its_own_game_and_no_other(build, torcs, tmp_path):
    settings = install(tmp_path)
    bystander = torcs(**settings)
    bystander.reset()
    env = build("TORCS-v0", 2, backend="process", num_workers=2, env_kwargs=settings)
    games = games_in(env.reset())
    assert numpy(env.step([[0.25, 0, 0], [0.5, 0, 0]])[0]["speedY"]).tolist() == [0.25, 0.5]
    games[0].parent().kill()
    wait_until(lambda: not is_running(games[0]))
    assert is_running(games[1])
    with pytest.raises(EnvFailure):
        env.step([STRAIGHT] * 2)
    games += games_in(env.reset())
    env.close()
    assert not any(map(is_running, games))
    assert steer(bystander, 0.5) == [(1, 0.5)]


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_fork_can_neither_drive_nor_end_the_game(race):
    env, _ = race()
    if not (child := os.fork()):
        try:
            env.step(STRAIGHT)
        except ValueError:
            env.close()
            os._exit(0)
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0
    assert steer(env, 0.5) == [(1, 0.5)]


def test_a_port_in_use_is_passed_over_and_ten_are_all_there_are(torcs, tmp_path):
    settings = install(tmp_path)
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as stranger:
        stranger.bind(("127.0.0.1", settings["first_port"]))
        envs = [torcs(**settings) for _ in range(9)]
        with pytest.raises(ValueError, match="all are in use"):
            torcs(**settings)
        envs[0].reset()
        with pytest.raises(BlockingIOError):
            stranger.recv(1000, socket.MSG_DONTWAIT)


def test_a_stranger_that_takes_the_port_later_is_not_greeted(torcs, tmp_path):
    settings = install(tmp_path)
    env = torcs(**settings)
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as stranger:
        stranger.bind(("127.0.0.1", settings["first_port"]))
        with pytest.raises(EnvFailure, match="Address already in use"):
            env.reset()
        with pytest.raises(BlockingIOError):
            stranger.recv(1000, socket.MSG_DONTWAIT)


def test_a_dead_game_is_a_failure_of_its_instance_and_reset_starts_another(build, tmp_path):
    env = build("TORCS-v0", 2, env_kwargs=install(tmp_path, script=[(2, "die")]))
    game = games_in(env.reset())[1]
    game.kill()
    wait_until(lambda: not is_running(game))
    with pytest.raises(EnvFailure, match=f"signal {signal.SIGKILL:d}") as failure:
        env.step([STRAIGHT] * 2)
    assert failure.value.env_id == 1
    env.reset()
    env.step([STRAIGHT] * 2)
    with pytest.raises(EnvFailure, match=r"exited with status 0.*The engine blew up"):
        env.step([STRAIGHT] * 2)


@pytest.mark.parametrize(
    ("start", "timeout", "message"),
    [("crash", 10, r"status 1.*No such car"), ("hang", 0.1, "did not open port")],
)
def test_a_game_that_does_not_start(torcs, tmp_path, start, timeout, message):
    before = set(psutil.Process().children())
    with pytest.raises(EnvFailure, match=message):
        torcs(timeout=timeout, **install(tmp_path, start=start)).reset()
    assert set(psutil.Process().children()) <= before


def test_a_connected_game_that_has_gone(race):
    env, server = race()
    server.stop()
    with pytest.raises(EnvFailure, match="its port is closed"):
        env.step(STRAIGHT)


def test_a_game_left_in_a_race_is_silent_once_and_then_restarted(serve, torcs):
    server = serve()
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as last_driver:
        last_driver.sendto(b"SCR(init 0)", ("127.0.0.1", server.port))
        env = torcs(port=server.port, timeout=0.5)
        with pytest.raises(EnvFailure, match="did not answer a greeting"):
            env.reset()
        env.reset()
    assert steer(env, 0.5) == [(1, 0.5)]


@pytest.mark.parametrize(
    ("script", "taken"), [({1: "lose action"}, [0.25]), ({2: "lose sensors"}, [0.25, 0.5])]
)
def test_a_lost_packet_is_a_failure_and_no_action_is_sent_again(race, script, taken):
    env, server = race(script, timeout=0.5)
    steer(env, 0.25)
    with pytest.raises(EnvFailure, match="was silent"):
        steer(env, 0.5)
    with pytest.raises(gymnasium.error.ResetNeeded):
        steer(env, 0.75)
    env.reset()
    steer(env, 1)
    assert server.races == [taken, [1]]


def test_a_server_that_repeats_the_last_action_for_a_lost_one_is_caught(race):
    env, _ = race({1: "lose action"}, patience=0.6)
    steer(env, 0.25)
    with pytest.raises(EnvFailure, match="went on without an action"):
        steer(env, 0.5)


def test_a_server_that_does_not_wait_is_refused_at_reset(race):
    with pytest.raises(EnvFailure, match="went on without an action"):
        race(patience=0.01)


def test_a_tick_that_was_not_asked_for_is_a_failure(race):
    env, server = race({1: "hurry"})
    steer(env, 0.25)
    wait_until(lambda: server.delivered == 2)
    with pytest.raises(EnvFailure, match="went on without an action"):
        steer(env, 0.5)


def test_copied_and_slow_packets_shift_nothing(race):
    env, server = race({0: "double", 1: "double", 3: "old copy", 4: "slow"})
    angles = [0.125, 0.25, 0.5, 0.75, 1]
    assert steer(env, *angles) == list(enumerate(angles, 1))
    assert server.races == [angles]


@pytest.mark.parametrize("fault", ["lost", "late", "answer lost", "answer doubled"])
def test_trouble_with_the_greeting_shifts_nothing(race, fault):
    env, server = race(greeting=fault)
    assert steer(env, 0.25, 0.5) == [(1, 0.25), (2, 0.5)]
    assert server.races == [[0.25, 0.5]]


def test_a_wrong_packet_is_a_failure_and_reset_recovers(race):
    env, server = race()
    for event, message in [
        ("cut short", "not a list of sensors"),
        ({"track": "1 2 3"}, "track must be 19 finite"),
        ({"rpm": None}, "rpm must be 1 finite"),
        ({"angle": "-nan"}, "angle must be"),
        ({"angle": "1e39"}, "angle must be"),
        ({"fuel": "füll"}, "fuel must be"),
        ({"z": "1)(z 2"}, "names a sensor twice"),
        ({"curLapTime": 0.04}, r"moved by 0\.040 s"),
        ({"curLapTime": 0}, r"moved by 0\.000 s"),
    ]:
        server.script[1] = event
        env.reset()
        with pytest.raises(EnvFailure, match=message):
            env.step(STRAIGHT)


def test_a_tracks_name_is_only_ever_text(torcs, tmp_path):
    name = "a\"<b>&'$(c); é"
    assert torcs(track=name, **install(tmp_path, tracks=[name])).reset()[0]["distRaced"] == 0


@pytest.mark.parametrize(
    ("kwargs", "message"),
    [
        ({"track": "../road/g-track-1"}, r"Unknown track.*\['g-track-1'\]"),
        ({"lib_dir": "nowhere"}, "torcs-bin is missing"),
        ({"laps": 0}, "laps must be at least 1"),
        ({"timeout": 0}, "timeout must be positive"),
        ({"first_port": 65530}, "at most 65526"),
        ({"host": "127.0.0.1"}, "give its port too"),
        ({"port": 1}, "lib_dir cannot reach a game that is already running"),
    ],
)
def test_bad_settings_are_refused(build, tmp_path, kwargs, message):
    with pytest.raises(ValueError, match=message):
        build("TORCS-v0", env_kwargs=install(tmp_path) | kwargs)


def test_a_users_own_id_comes_first(monkeypatch):
    own = gymnasium.envs.registration.EnvSpec("TORCS-v0", "elsewhere:Torcs")
    monkeypatch.setitem(gymnasium.registry, own.id, own)
    assert find_spec(own.id) is own


@pytest.mark.slow
def test_the_example_drives_a_lap_in_a_compiled_loop(serve, monkeypatch, capsys):
    server = serve(script={5: {"angle": 0.25}})
    monkeypatch.setattr(sys, "argv", ["torcs_lap.py", "--port", str(server.port)])
    runpy.run_path(str(ROOT / "examples" / "torcs_lap.py"), run_name="__main__")
    assert capsys.readouterr().out == "lap time: 0.40 s\n20 steps, 20 m, damage 0, return 599\n"
    assert server.races == [[0] * 5 + [0.75] + [0] * 14]
