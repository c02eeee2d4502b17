"""What the engines assume of simulators' internals. A failure here means that they changed."""

import envpool
import gymnasium
import numpy as np
import pytest

from mindspore_envs.engines.native.envpool_control import PoolControl
from mindspore_envs.engines.native.simulators import reset_cartpoles


@pytest.mark.filterwarnings("ignore:.*precision lowered")
def test_envpool_starts_resets_without_receiving():
    pool, twin = (envpool.make_gymnasium("CartPole-v1", num_envs=3, seed=1) for _ in range(2))
    control, rows, push = PoolControl(pool), np.arange(3), np.array([1, 0, 1])
    control.start_resets(rows)
    np.testing.assert_array_equal(control.receive()[0], twin.reset()[0])
    control.send(push, rows)
    assert len(control.owed) == 1
    np.testing.assert_equal(tuple(control.receive()), twin.step(push))
    assert not control.owed


def test_numpy_cartpole_still_needs_its_state_written_and_goes_on_from_it():
    source = gymnasium.make_vec("CartPole-v1", 2, "vector_entry_point", max_episode_steps=3)
    mask, push = np.array([True, False]), np.ones(2, int)
    first = source.reset(seed=0)[0]
    assert (source.reset(options={"reset_mask": mask})[0][1] != first[1]).all()
    for _ in range(3):
        source.step(push)
    start = reset_cartpoles(source, mask)[0]
    single = gymnasium.make("CartPole-v1").unwrapped
    single.reset()
    single.state = source.state[:, 0].copy()
    np.testing.assert_array_equal(start, np.float32(single.state))
    observation, reward, _, truncated, _ = source.step(push)
    np.testing.assert_allclose(observation[0], single.step(1)[0], rtol=1e-6)
    assert (reward.tolist(), truncated[0]) == ([1, 0], False)
