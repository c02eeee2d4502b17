import pytest
from mindspore import Tensor, nn

from mindspore_envs import Environment, Rollout, evaluate
from tests.scripted.cells import OpsCounter, always
from tests.support import assert_same, in_mode


@pytest.mark.slow_to_compile
def test_step_with_info_is_derived_from_step(mode):
    env = OpsCounter(2)

    def play(action):
        env.reset()
        env(action)
        return env.step_with_info(action)[3], env.step_with_info(action)[3]

    second, third = in_mode(mode, play)(Tensor([1, 2]))
    assert (second["terminated"].tolist(), second["truncated"].any()) == ([False, True], False)
    assert (second["episode_return"].tolist(), third["episode_return"].tolist()) == ([2, 4], [3, 2])
    assert third["episode_length"].tolist() == [3, 1]
    assert env.info_space.contains(third)


def test_step_is_derived_from_step_with_info(either_mode):
    class Constant(Environment):
        def step_with_info(self, action):
            return action, action * 2, action > 0, {}

    env = Constant()
    assert_same(in_mode(either_mode, env)(Tensor(1.0)), (1, 2, True))
    with pytest.raises(NotImplementedError, match="must define reset"):
        env.reset()


@pytest.mark.slow_to_compile
@pytest.mark.extended_with("graph")
def test_a_subclass_works_in_rollout_and_evaluate(mode):
    env, action = OpsCounter(2), Tensor([1, 2])
    rollout = Rollout(env, always(action), 9)
    trajectory = in_mode(mode, rollout)(env.reset())[1]
    assert trajectory["observation"][:, 0, 0].tolist() == [0, 1, 2] * 3
    assert trajectory["info"]["episode_return"][:4, 1].tolist() == [2, 4, 2, 4]
    assert evaluate(env, lambda observation: action, 4).returns.tolist() == [3, 3, 4, 4]


def test_library_cells_leave_parameter_names_alone():
    policy = nn.Dense(1, 4)
    rollout = Rollout(OpsCounter(2), policy, 2)
    assert [parameter.name for parameter in rollout.trainable_params()] == ["weight", "bias"]
