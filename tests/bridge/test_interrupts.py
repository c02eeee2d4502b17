"""Real signals, to a process that runs graphs."""

import signal
import textwrap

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


PRELUDE = """
    import faulthandler, os, signal, sys, threading, time
    faulthandler.dump_traceback_later(240, exit=True)  # A fault here is a hang.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    import mindspore as ms
    from mindspore import Parameter, Tensor, nn, ops
    from mindspore_envs import Actor, Rollout, jit, make
    from tests.scripted.pressing import HANG, PRESS, PRESS_TWICE, Pressing, press

    def pressing(backend="serial"):
        env = make(Pressing, 1, backend=backend, env_kwargs={"pid": os.getpid()})
        env.reset()
        return env

    class Holder(nn.Cell):
        def __init__(self, function):
            super().__init__()
            self.function = function

        def construct(self, x):
            return self.function(x)

    def in_graph_mode(function):
        ms.set_context(mode=ms.GRAPH_MODE)
        return Holder(function)

    def rollout_of(env, compiler, inference="graph"):
        # The result repeats an action for a whole rollout, and returns the steps counted.
        network = nn.Dense(3, 4, weight_init="zeros")
        rollout = Rollout(env, Actor(network, env.action_space), 40, inference=inference)
        compiled = compiler(rollout)

        def play(action):
            ops.assign(network.bias, Tensor([99.0 * (each == action) for each in range(4)]))
            return compiled(env.reset())[0].asnumpy()[0, 0]

        return play

    def is_interrupted(function, *arguments):
        try:
            try:
                function(*arguments)
            finally:
                time.sleep(0.1)  # Each of two presses may raise.
        except KeyboardInterrupt:
            return True
        return False
"""


def run(text, folder, check=True):
    return script(textwrap.dedent(PRELUDE) + textwrap.dedent(text), folder, check)


@pytest.mark.slow
def test_the_first_waits_for_the_graph_and_then_goes_to_the_programs_own_handler(tmp_path):
    text = """
        def check(compiler):
            env, (a, b) = pressing(), (Parameter(Tensor([0]), name) for name in "ab")

            def count(action):
                ops.assign_add(a, Tensor([1]))
                env.step(action)
                seen = env.step(action * 0)[0]
                ops.assign_add(b, (seen[:, 0] > 0).astype(ms.int64))
                return seen

            compiled, heard = compiler(count), []

            def play():
                compiled(Tensor([PRESS])).asnumpy()

            def check_rounds(rounds):
                assert (a.asnumpy(), b.asnumpy()) == (rounds, rounds)
                assert env.get_attr("steps") == [2 * rounds]

            assert is_interrupted(play)
            check_rounds(1)
            signal.signal(signal.SIGINT, lambda *_: heard.append(env.get_attr("steps")))
            assert not is_interrupted(play)
            assert heard == [[4]]
            signal.signal(signal.SIGINT, signal.SIG_IGN)
            assert not is_interrupted(play)
            assert signal.getsignal(signal.SIGINT) == signal.SIG_IGN
            signal.signal(signal.SIGINT, signal.default_int_handler)  # As a notebook does.
            assert is_interrupted(play)
            check_rounds(4)

        check(jit)
        check(ms.jit)
        os.environ["MS_DEV_JIT_PIPELINE"] = "0"
        check(ms.jit)
        check(in_graph_mode)
        """
    run(text, tmp_path)


@pytest.mark.slow
def test_a_handler_may_call_the_one_that_it_replaced(tmp_path):
    text = """
        env, heard = pressing(), []
        step = jit(env.step)
        step(Tensor([0]))
        earlier = signal.signal(signal.SIGINT, lambda *x: (heard.append(1), earlier(*x)))
        assert is_interrupted(step, Tensor([PRESS]))
        assert heard == env.get_attr("resets") == [1] and env.get_attr("steps") == [2]
        """
    run(text, tmp_path)


@pytest.mark.slow
def test_the_second_ends_a_graph_that_can_be_ended_and_the_process_lives_on(tmp_path):
    text = """
        env = pressing()
        play = rollout_of(env, jit)
        assert is_interrupted(play, PRESS_TWICE)
        assert env.get_attr("steps") == [1]
        assert play(0) == 40

        for inference in ("graph", "host"):
            play = rollout_of(pressing("process"), jit, inference)
            assert is_interrupted(play, HANG)
            assert play(0) == 40
        """
    run(text, tmp_path)


@pytest.mark.slow
@pytest.mark.extended_with("ms.jit", "GRAPH_MODE", "async", "thread")
@pytest.mark.parametrize(
    "text",
    [
        pytest.param("rollout_of(pressing(), jit)(HANG)", id="jit"),
        pytest.param("rollout_of(pressing(), ms.jit)(HANG)", id="ms.jit"),
        pytest.param("rollout_of(pressing(), jit, 'host')(HANG)", id="host"),
        pytest.param("rollout_of(pressing(), in_graph_mode)(HANG)", id="GRAPH_MODE"),
        # The call returns at once, so the first Ctrl-C raises, and the exit waits for the graph.
        pytest.param(
            "env = pressing(); ms.jit(Holder(env.step))(Tensor([HANG])); time.sleep(99)", id="async"
        ),
        pytest.param(
            "play = lambda: jit(pressing().step)(Tensor([HANG]))\n"
            "thread = threading.Thread(target=play); thread.start(); thread.join()",
            id="thread",
        ),
    ],
)
def test_the_second_ends_the_process_if_a_simulator_hangs_in_it(tmp_path, text):
    done = run(text, tmp_path, check=False)
    assert done.returncode == 130, done.stderr
    assert 'backend="process"' in done.stderr


@pytest.mark.slow
def test_the_first_environment_may_be_built_in_a_thread(tmp_path):
    text = """
        def double(x):
            return 2 * x

        ms.jit(double)(Tensor([1.0])).asnumpy()  # MindSpore has its own handler in place by now.
        built = []
        thread = threading.Thread(target=lambda: built.append(pressing()))
        thread.start()
        thread.join()
        assert is_interrupted(press)
        assert is_interrupted(jit(built[0].step), Tensor([PRESS]))
        assert built[0].get_attr("steps") == [1]
        """
    run(text, tmp_path)


@pytest.mark.slow
@pytest.mark.extended
def test_a_forked_childs_signal_is_not_counted_and_an_event_loop_keeps_its_own(tmp_path):
    text = """
        import asyncio

        def policy(observation):
            return (observation[:, 0] == 0).astype(ms.int32) * PRESS

        env = pressing()
        play = jit(Rollout(env, policy, 40))
        jit(env.step)(Tensor([0]))
        if not (child := os.fork()):
            while not is_interrupted(time.sleep, 99):
                pass
            os._exit(0)
        time.sleep(0.5)
        original = Pressing.step

        def step(self, action):
            if action:
                press(child)
            return original(self, action)

        Pressing.step = step
        assert is_interrupted(play, env.reset())
        assert env.get_attr("steps") == [41]
        os.waitpid(child, 0)
        Pressing.step = original

        async def main():
            heard = asyncio.Event()
            asyncio.get_running_loop().add_signal_handler(signal.SIGINT, heard.set)
            play(env.reset())
            await asyncio.wait_for(heard.wait(), 30)

        asyncio.run(main())
        """
    run(text, tmp_path)
