"""Real signals, to a process that runs graphs."""

import signal

import pytest

from tests.support import script

PROGRAM = """
    import itertools, os, signal, threading, time
    # A shell's background job inherits SIGINT as ignored, and Python then installs no handler.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    import mindspore as ms
    from mindspore_envs import make

    @ms.jit
    def double(x):
        return 2 * x

    double(ms.Tensor([1.0])).asnumpy()  # MindSpore has its own handler in place by now.
    env = make("CartPole-v1", 2, seed=0)

    @ms.jit
    def step(observation):
        return env.step((observation[:, 2] > 0).astype(ms.int32))[0]

    def loop():
        observation, deadline = env.reset(), time.monotonic() + 60
        while time.monotonic() < deadline:
            observation = step(observation)
            double(observation).asnumpy()

    def idle():
        time.sleep(60)

    double(step(env.reset())).asnumpy()
    for delay, work in itertools.product([0.001, 0.004, 0.02], [loop, idle]):
        try:
            threading.Timer(delay, os.kill, (os.getpid(), signal.SIGINT)).start()
            work()
        except KeyboardInterrupt:
            print(step(env.reset()).asnumpy().shape == (2, 4), flush=True)
    os.kill(os.getpid(), signal.SIGTERM)
    idle()
    """


@pytest.mark.slow
def test_sigint_is_a_keyboard_interrupt_and_sigterm_still_ends_the_process(tmp_path):
    done = script(PROGRAM, tmp_path, check=False)
    assert done.stdout.split() == ["True"] * 6, done.stderr
    assert done.returncode == -signal.SIGTERM
