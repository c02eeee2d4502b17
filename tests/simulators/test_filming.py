"""`evaluate(video=...)`. A `Counter`'s frame is a grey whose value is its episode's step."""

import sys
from functools import partial
from pathlib import Path

import gymnasium
import imageio_ffmpeg
import mindspore as ms
import numpy as np
import pytest

from mindspore_envs import ObsNormEnv, evaluate
from tests.scripted import Counter


class Bright(Counter):
    """Its greys are far enough apart to outlast compression, and its frames have odd sides."""

    def __init__(self, limit=3):
        super().__init__(limit, "rgb_array")

    def render(self):
        return 40 * super().render()[:15, :13]


def always_one(observation):
    return (observation[..., 0] * 0 + 1).astype(ms.int32)


def read(path):
    """The frames of a film, and how many it shows in a second."""
    reader = imageio_ffmpeg.read_frames(str(path))
    facts = next(reader)
    frames = np.array([np.frombuffer(frame, np.uint8) for frame in reader])
    return frames.reshape(-1, *facts["size"][::-1], 3), facts["fps"]


def steps_in(path):
    return np.round(read(path)[0][:, 4, 4, 0] / 40).tolist()


@pytest.mark.parametrize("inference", ["graph", pytest.param("host", marks=pytest.mark.slow)])
def test_it_shows_the_first_instances_scored_episodes(python_env, inference):
    env = ObsNormEnv(python_env([partial(Bright, 3), partial(Bright, 20)]))
    env.reset()
    result = evaluate(env, always_one, 3, max_steps=9, inference=inference, video="new/film.mp4")
    assert result.lengths.tolist() == [3, 3, 9]
    assert steps_in("new/film.mp4") == [0, 1, 2, 0, 1, 2] and read("new/film.mp4")[1] == 10


def test_one_instance_that_is_cut_short_makes_a_gif(build):
    evaluate(build(partial(Bright, 9)), always_one, 2, max_steps=2, video=Path("film.GIF"))
    assert steps_in("film.GIF") == [0, 1, 0, 1] and read("film.GIF")[0].shape == (4, 15, 13, 3)


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["compiled", "vector"])
def test_a_backend_that_batches_itself_is_filmed(build, backend):
    if backend == "compiled":
        env = build("CartPole-v1", 2, backend=backend, env_kwargs={"jit": False})
    else:
        env = build(gymnasium.make_vec("CartPole-v1", 2, render_mode="rgb_array"))
    length = evaluate(env, always_one, 2, seed=0, video="film.mp4").lengths[0]
    frames, fps = read("film.mp4")
    env.seed(0)
    env.reset()
    differences = np.abs(frames.astype(int) - env.render([0])[0]).mean((1, 2, 3))
    assert len(frames) == length and fps == 50 and differences[0] < differences[-1]


class Growing(Bright):
    def render(self):
        return np.zeros((2 + 2 * self.steps, 2, 3), np.uint8)


class Faint(Bright):
    def render(self):
        return super().render() / 255


@pytest.mark.parametrize(
    ("source", "video", "message"),
    [
        (Bright, "film.avi", "path of an .mp4 or a .gif"),
        (Bright, True, "path of an .mp4 or a .gif"),
        (Counter, "film.mp4", "render_mode"),
        (Faint, "film.mp4", "needs frames of uint8.*float64"),
        (Growing, "film.mp4", "must have one size"),
    ],
)
def test_a_film_that_fails_leaves_the_last_one_whole(build, source, video, message):
    Path("film.mp4").write_text("the last one")
    with pytest.raises(ValueError, match=message):
        evaluate(build(source, 2), always_one, 2, video=video)
    assert [path.read_text() for path in Path().iterdir()] == ["the last one"]


def test_a_failure_of_ffmpeg_is_passed_on(build):
    class Backwards(Bright):
        metadata = Bright.metadata | {"render_fps": -1}

    with pytest.raises(OSError, match=r"(?s)FFmpeg could not write the video.*-1"):
        evaluate(build(Backwards), always_one, 1, video="film.mp4")
    assert not list(Path().iterdir())


def test_a_missing_package_names_its_extra(build, monkeypatch):
    monkeypatch.setitem(sys.modules, "imageio_ffmpeg", None)
    with pytest.raises(ImportError, match=r"\[render\]"):
        evaluate(build(Bright), always_one, 1, video="film.mp4")
