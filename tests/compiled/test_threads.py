"""A kernel's threads: when they are used, and what an interrupt or a fork leaves of them."""

import itertools
import multiprocessing
import threading

import numpy as np
import pytest

from mindspore_envs.compiled.compiler import kernel
from tests.interrupting import interrupted_at
from tests.scripted.compiled import CompiledCounter, driven

pytestmark = pytest.mark.slow
SIZE = 8
# About a tenth of a millisecond for each instance, and next to nothing.
SLOW, QUICK = np.ones(SIZE, int), np.zeros(SIZE, int)


class Toils(CompiledCounter):
    def step(self, state, action, rng):
        for _ in range(action * 30_000):
            state.draw = 3.9 * state.draw * (1 - state.draw)
        state.time += 1
        return state.draw, False


def episode(batch):
    batch.seed(0)
    return [batch.reset().tolist(), *(batch.step(SLOW).observation.tolist() for _ in range(2))]


@pytest.fixture(scope="module")
def expected():
    with driven(Toils, SIZE, num_workers=1) as batch:
        return episode(batch)


def test_a_small_batch_uses_threads_while_its_steps_are_slow(expected, monkeypatch):
    monkeypatch.setattr("os.sched_getaffinity", lambda process: {0, 1})
    with driven(Toils, SIZE) as batch:
        runner, callers = batch.engine._run, set()
        function = runner.function
        runner.function = lambda *args: callers.add(threading.current_thread()) or function(*args)

        def threads_after(action, seconds):
            clock = itertools.count(step=seconds)
            monkeypatch.setattr(kernel, "perf_counter", lambda: next(clock))
            for _ in range(4):
                runner.wait()
                callers.clear()
                batch.step(action)
            runner.wait()
            return set(callers)

        batch.reset()
        assert len(threads_after(QUICK, 10e-6)) == 1
        (helper,) = threads_after(SLOW, 300e-6) - {threading.current_thread()}
        assert episode(batch) == expected
        assert len(threads_after(QUICK, 10e-6)) == 1
    helper.join(10)
    assert not helper.is_alive()


@pytest.mark.parametrize("threads", [1, 3])
def test_reset_recovers_from_an_interrupt_at_any_line(expected, threads):
    with driven(Toils, SIZE, num_workers=threads) as batch:
        # The first resets are cut short as they start the threads.
        for call in (batch.reset, lambda: batch.step(SLOW * 3)):
            for lines in itertools.count():
                if not interrupted_at(lines, call):
                    break
                interrupted_at(lines % 40, batch.reset)  # Recovery may be interrupted too.
                assert episode(batch) == expected, lines
            assert lines > 30


def test_an_interrupt_while_threads_start_loses_none_of_them(expected):
    before = set(threading.enumerate())
    for lines in itertools.count():
        with driven(Toils, SIZE, num_workers=3) as batch:
            if not interrupted_at(lines, batch.reset):
                break
            assert episode(batch) == expected, lines
    for thread in set(threading.enumerate()) - before:
        thread.join(10)
        assert not thread.is_alive()


@pytest.mark.parametrize("is_mid_step", [False, True])
def test_a_forked_child_has_a_batch_of_its_own(expected, is_mid_step, monkeypatch):
    def in_child():
        monkeypatch.undo()
        assert episode(batch) == expected
        assert threading.active_count() == 2

    def interrupt(job, patience):
        if patience:
            raise KeyboardInterrupt
        release.wait(60)

    release = threading.Event()
    with driven(Toils, SIZE, num_workers=2, seed=0) as batch:
        batch.reset()
        if is_mid_step:  # A helper is still at work, and the child has no such thread.
            monkeypatch.setattr(batch.engine._run, "_work", interrupt)
            with pytest.raises(KeyboardInterrupt):
                batch.step(SLOW)
        child = multiprocessing.get_context("fork").Process(target=in_child)
        child.start()
        child.join(30)
        child.kill()
        release.set()
        monkeypatch.undo()
        assert child.exitcode == 0
        if is_mid_step:
            assert episode(batch) == expected
        else:
            assert batch.step(SLOW).observation.tolist() == expected[1]
