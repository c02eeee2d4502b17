"""The example notebook, and a user's own cells, in one real Jupyter kernel."""

import base64
import contextlib
import io
import os
import subprocess
import tempfile
import textwrap

import nbformat
import numpy as np
import psutil
import pytest
from jupyter_client import KernelManager
from jupyter_client.session import Session
from nbclient import NotebookClient
from PIL import Image, ImageSequence

from tests.support import ROOT

pytestmark = pytest.mark.slow
# One pytest worker takes all of these, so one kernel is started.
shares_the_kernel = pytest.mark.xdist_group("notebook")
IMPORTS = """
    import gc, time
    import gymnasium, numpy as np, mindspore as ms
    from gymnasium import spaces
    from mindspore import nn, ops
    from mindspore_envs import Actor, CompiledEnv, EnvConfig, EnvState, Rollout, jit, make
    gc.freeze()  # Each collection would walk all that was imported.
    """


class Kernel:
    def __init__(self, manager):
        # Replies go by the session's id, and the notebook's runner uses the manager's session.
        session = Session(key=manager.session.key)
        self.manager, self.client = manager, manager.client(session=session)
        self.client.start_channels()
        self.client.wait_for_ready(120)

    def run(self, source, raises=None):
        """What the cell printed. The stop button is pressed when it prints STOP."""
        printed, self.complaints = [], ""

        def listen(message):
            if message["content"].get("name") == "stdout":
                printed.append(message["content"]["text"])
                if "STOP" in printed[-1]:
                    self.manager.interrupt_kernel()
            elif message["content"].get("name") == "stderr":
                self.complaints += message["content"]["text"]

        options = {"output_hook": listen, "timeout": 60, "stop_on_error": False}
        reply = self.client.execute_interactive(textwrap.dedent(source), **options)["content"]
        assert reply.get("ename") == raises, reply.get("evalue")
        return "".join(printed).strip()

    def workers(self):
        return {child.pid for child in psutil.Process(self.manager.provisioner.pid).children()}


@contextlib.contextmanager
def started_kernel():
    # The path of a socket must be short.
    with tempfile.TemporaryDirectory() as folder:
        manager = KernelManager(transport="ipc", connection_file=f"{folder}/kernel.json")
        manager.ip = f"{folder}/socket"
        variables = {"PYTHONPATH": str(ROOT), "IPYTHONDIR": folder}
        variables = os.environ | variables
        # With this one, the kernel would not show what C++ logs in its cells.
        del variables["PYTEST_CURRENT_TEST"]
        # Importing EnvPool sets this one, with which no plot would be shown.
        variables.pop("MPLBACKEND", None)
        manager.start_kernel(cwd=folder, env=variables, stderr=subprocess.DEVNULL)
        try:
            kernel = Kernel(manager)
            kernel.run(IMPORTS)
            yield kernel
            kernel.client.stop_channels()
        finally:
            manager.shutdown_kernel(now=True)


@pytest.fixture(scope="module")
def kernel():
    with started_kernel() as kernel:
        yield kernel


def picture(output, kind):
    return Image.open(io.BytesIO(base64.b64decode(output["data"][kind])))


@shares_the_kernel
def test_the_example_learns_plots_and_plays(kernel):
    notebook = nbformat.read(ROOT / "examples" / "notebook.ipynb", 4)
    nbformat.validate(notebook)
    assert not any(cell.get("outputs") for cell in notebook.cells)
    runner = NotebookClient(notebook, km=kernel.manager)
    runner.execute()
    runner.kc.stop_channels()
    progress, plot, score, film = [
        cell.outputs[-1] for cell in notebook.cells if cell.get("outputs")
    ]
    assert "Round 40" in progress.text
    assert float(score.text.split()[-1]) > 300
    assert np.asarray(picture(plot, "image/png")).std() > 0
    frames = [
        np.asarray(x.convert("L")) for x in ImageSequence.Iterator(picture(film, "image/gif"))
    ]
    assert len(frames) > 20 and (frames[0] != frames[-1]).any()


PYTHON_CLASSES = """
    class Paying(gymnasium.Env):
        observation_space, action_space = spaces.Box(-9, 9, (2,)), spaces.Discrete(2)

        def reset(self, *, seed=None, options=None):
            return np.zeros(2, np.float32), {{}}

        def step(self, action):
            time.sleep(pause)
            return np.zeros(2, np.float32), {pay} + float(action), False, False, {{}}

    class Scaled(gymnasium.RewardWrapper):
        def reward(self, reward):
            return {scale} * reward

    pause = 0
    """
COMPILED_CLASSES = """
    class State(EnvState):
        count: int

    def scaled(reward):
        return {scale} * reward

    class Paying(CompiledEnv[EnvConfig, State]):
        observation_space, action_space = spaces.Box(-9, 9, (2,)), spaces.Discrete(2)

        def reset(self, state, rng):
            state.count = 0

        def step(self, state, action, rng):
            return scaled({pay} + action), False

        def observe(self, state):
            return 0.0, 0.0
    """
NETWORK = """
    class Decided(nn.Cell):
        def __init__(self):
            super().__init__()
            self.layer = nn.Dense(2, 2)

        def construct(self, observation):
            return self.layer(observation) + ms.Tensor({logits})
    """
PLAY = """
    env = make(Paying, 2, {options})
    actor = Actor(Decided(), env.action_space)
    rollout = Rollout(env, actor, 2, inference="host")

    @ms.jit
    def play(observation):
        return env.step(actor(observation)[0])[1], rollout(observation)[1]["reward"]

    stepped, collected = play(env.reset())
    print(*np.unique([*stepped.asnumpy(), *collected.asnumpy().flat]))
    """


def check_old_and_new_code(kernel, classes, options):
    for pay, scale, action in [(1.0, 2, 0), (5.0, 3, 1)]:
        kernel.run(classes.format(pay=pay, scale=scale))
        kernel.run(NETWORK.format(logits=(99.0 * np.eye(2)[action]).tolist()))
        assert float(kernel.run(PLAY.format(options=options))) == scale * (pay + action)
        assert "[ERROR]" not in kernel.complaints and "CORE" not in kernel.complaints


@pytest.mark.parametrize("backend", ["serial", "process", "compiled"])
@shares_the_kernel
@pytest.mark.extended_with("serial", "compiled")
def test_classes_of_cells_work_and_can_be_defined_again(kernel, backend):
    if backend == "compiled":
        check_old_and_new_code(kernel, COMPILED_CLASSES, "")
    else:
        check_old_and_new_code(kernel, PYTHON_CLASSES, f"backend={backend!r}, wrappers=[Scaled]")


@pytest.mark.extended
@pytest.mark.xdist_group("ray")
def test_classes_of_cells_reach_ray(ray_cluster):
    with started_kernel() as kernel:  # It inherits the variables that keep Ray to loopback.
        kernel.run(f"import ray; ray.init({ray_cluster.address!r}, log_to_driver=False);")
        check_old_and_new_code(kernel, PYTHON_CLASSES, "backend='ray', wrappers=[Scaled]")
        kernel.run("env.close(); ray.shutdown()")


BUILD = 'env = make("CartPole-v1", 1, backend="process")\nobservation = env.reset()\n'
IN_A_CLOSURE = """
def train(env):
    @ms.jit
    def play(action):
        return env.step(action)[0]{}
    play(ms.Tensor([action])).asnumpy()
train(env)
"""
# Each with the error that it raises while `action` is 7.
USES = {
    "eager": ("env.step([action]);", "Misfit"),
    "closure": (IN_A_CLOSURE.format(""), "Misfit"),
    "uncompilable": (IN_A_CLOSURE.format(" @ ops.ones((size, 1))"), "RuntimeError"),
    "trainer": (
        """
class Trainer(nn.Cell):
    def __init__(self, env):
        super().__init__(auto_prefix=False)
        self.actor = Actor(nn.Dense(4, 2), env.action_space)
        self.rollout = Rollout(env, self.actor, 2, inference="host")
        self.optimizer = nn.Adam(self.actor.trainable_params())
        self.gradients = ms.grad(self.loss, None, self.optimizer.parameters)

    def loss(self, observation, choice):
        return self.actor.score(observation, choice)[0].mean()

    def construct(self, observation):
        observation, steps = self.rollout(observation)
        self.optimizer(self.gradients(steps["observation"], steps["extras"]["choice"]))
        return observation

trainer = Trainer(env)
jit(trainer)(observation)
trainer.rollout.env.step([action]);
""",
        "Misfit",
    ),
}


@pytest.mark.extended_with("uncompilable")
@pytest.mark.parametrize("use", USES)
@shares_the_kernel
def test_running_a_cell_again_leaks_no_workers(kernel, use):
    source, error = USES[use]
    before = kernel.workers()
    for action in (7, 7, 0, 0):
        kernel.run(
            f"action, size = {action}, {4 + action}\n{BUILD}{source}",
            raises=error if action else None,
        )
        assert len(kernel.workers() - before) == 1
        assert kernel.run("import sys; print(hasattr(sys, 'last_traceback'))") == str(action == 7)


SLOW = """
    pause = 0.05
    env = make(Paying, 2, backend={backend!r})
    rollout = Rollout(env, Actor(Decided(), env.action_space), 2, inference="host")
    start = env.reset()

    def eager():
        env.step([0, 0])

    @ms.jit
    def compiled():
        return rollout(start)[0]

    compiled().asnumpy();
    """


@pytest.mark.extended_with("serial")
@pytest.mark.parametrize("backend", ["serial", "process"])
@shares_the_kernel
def test_the_stop_button_leaves_the_kernel_and_the_environment_usable(kernel, backend):
    kernel.run(PYTHON_CLASSES.format(pay=1.0, scale=1))
    kernel.run(NETWORK.format(logits=[0.0, 99.0]))
    kernel.run(SLOW.format(backend=backend))
    workers = kernel.workers()
    for name in ("eager", "compiled"):
        loop = f"print('STOP', flush=True)\nwhile True: {name}()"
        kernel.run(loop, raises="KeyboardInterrupt")
        again = "env.reset(); compiled(); print(env.step([0, 1])[1].asnumpy().tolist())"
        assert kernel.run(again) == "[1.0, 2.0]"
    assert len(kernel.workers()) == len(workers)


@pytest.mark.extended
@shares_the_kernel
def test_the_stop_button_while_compiling(kernel):
    source = """
        env = make("CartPole-v1", 2, seed=0)

        @ops.constexpr
        def wait():
            print("STOP" * (not has_stopped), flush=True)
            time.sleep(30 * (not has_stopped))

        @jit
        def play():
            wait()
            return env.reset()

        has_stopped = False
        play()
        """
    kernel.run(source, raises="KeyboardInterrupt")
    assert kernel.run("has_stopped = True; print(play().shape)") == "(2, 4)"
