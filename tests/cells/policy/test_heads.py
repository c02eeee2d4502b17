"""Each head's frequencies and log-probabilities, beside SciPy's."""

import mindspore as ms
import numpy as np
import pytest
from gymnasium import spaces
from mindspore import Tensor, nn, ops
from scipy import special, stats

from mindspore_envs import Actor, Space, heads
from tests.scripted.networks import Through
from tests.support import assert_same, in_mode, numpy

DRAWS = 20_000
UNLIKELY = 1e-4
slow_to_compile = pytest.mark.slow_to_compile


def played(mode, space, inputs, head=None, mask=None):
    """Many draws for one row: actions, choices, log-probabilities, the entropy and the best."""
    actor = Actor(Through(), Space(space), head, seed=0)

    def play(observation):
        action, extras = actor(observation)
        return action, extras, actor.score(observation, extras["choice"]), actor.greedy(observation)

    observation = {"x": Tensor(np.tile(np.float32(inputs), (DRAWS, 1)))}
    if mask is not None:
        observation["action_mask"] = Tensor(np.tile(mask, (DRAWS, 1)))
    action, extras, (log_prob, entropy), best = in_mode(mode, play)(observation)
    assert_same(extras["log_prob"], log_prob, 1e-5)
    assert log_prob.shape == entropy.shape == (DRAWS,)
    assert Space(space, (DRAWS,)).contains(action)
    assert action.dtype == best.dtype == Space(space).np_dtype
    return action, extras["choice"], log_prob.astype(float), entropy[0], best[0]


def check_frequencies(values, chances):
    chances = np.asarray(chances, float)
    counts = np.bincount(values, minlength=len(chances))
    assert not counts[chances == 0].any()
    assert stats.chisquare(counts[chances > 0], DRAWS * chances[chances > 0]).pvalue > UNLIKELY


@slow_to_compile
def test_categorical_with_a_start_a_mask_and_an_infinite_logit(either_mode):
    space, logits = spaces.Discrete(5, start=-2), [0.5, 9, -1, -np.inf, 1.5]
    mask = np.int8([1, 0, 1, 1, 1])
    action, choice, log_prob, entropy, best = played(either_mode, space, logits, mask=mask)
    chances = special.softmax(np.where(mask, logits, -np.inf))
    check_frequencies(choice, chances)
    assert_same((action, best), (choice - 2, 2))
    assert_same((log_prob, float(entropy)), (np.log(chances[choice]), stats.entropy(chances)), 1e-5)


@slow_to_compile
@pytest.mark.parametrize("counts", [[2, 3], [[3], [3]]], ids=["unequal", "equal"])
def test_categorical_over_several_elements(either_mode, counts):
    first = np.ravel(counts)[0]
    logits = np.array([1, 0, 0.3, -1, 2, 0.5])[: np.sum(counts)]
    mask = np.arange(len(logits)) != first + 1
    action, _, log_prob, entropy, best = played(
        either_mode, spaces.MultiDiscrete(counts), logits, mask=mask
    )
    chances = [special.softmax(part) for part in np.split(np.where(mask, logits, -np.inf), [first])]
    joint, flat = np.outer(*chances).ravel(), action.reshape(-1, 2) @ [3, 1]
    check_frequencies(flat, joint)
    assert_same((log_prob, float(entropy)), (np.log(joint[flat]), stats.entropy(joint)), 1e-5)
    assert best.ravel().tolist() == [each.argmax() for each in chances]


@pytest.mark.parametrize("head", [heads.Categorical, heads.EpsilonGreedy])
def test_a_mask_that_allows_nothing_gives_the_first_value(head):
    action, _, log_prob, entropy, best = played(
        "eager", spaces.Discrete(3), [0, 1, 2], head, np.zeros(3, bool)
    )
    assert not action.any()
    assert_same((np.abs(log_prob).max(), float(entropy), best), (0, 0, 0), 1e-6)


@slow_to_compile
def test_bernoulli(either_mode):
    logits, mask = [-1, 2, 3], np.array([True, True, False])
    action, _, log_prob, entropy, best = played(
        either_mode, spaces.MultiBinary(3), logits, mask=mask
    )
    bits = stats.bernoulli(special.expit(logits) * mask)
    patterns = (np.arange(8)[:, None] >> np.arange(3)) & 1
    check_frequencies(action @ [1, 2, 4], bits.pmf(patterns).prod(1))
    assert_same(
        (log_prob, float(entropy)), (bits.logpmf(action).sum(1), bits.entropy().sum()), 1e-5
    )
    assert best.tolist() == [0, 1, 0]


def check_normal(choice, mean, std):
    standard = (choice.reshape(DRAWS, -1) - mean) / std
    assert stats.kstest(standard.ravel(), "norm").pvalue > UNLIKELY
    assert stats.pearsonr(*standard.T).pvalue > UNLIKELY
    assert stats.pearsonr(standard[1:, 0], standard[:-1, 1]).pvalue > UNLIKELY


@slow_to_compile
def test_gaussian_scales_onto_bounds_and_clips(either_mode):
    space, mean = spaces.Box(np.float32([[0], [-4]]), np.float32([[10], [4]])), [0.5, -0.25]
    action, choice, log_prob, entropy, best = played(either_mode, space, mean)
    normal = stats.norm(mean, np.exp(-0.5))
    check_normal(choice, mean, np.exp(-0.5))
    assert_same(action, np.float32(choice.clip(-1, 1) * [[5], [4]] + [[5], [0]]), 1e-5)
    expected = normal.logpdf(choice[..., 0]).sum(1), normal.entropy().sum()
    assert_same((log_prob, float(entropy)), expected, 1e-5)
    assert best.tolist() == [[7.5], [-1]]


def test_gaussian_on_other_boxes():
    half_open = spaces.Box(0, np.inf, (2,))
    action, choice, *_ = played("eager", half_open, [0, 3], heads.Gaussian(log_std=1))
    check_normal(choice, [0, 3], np.e)
    assert_same(action, choice.clip(0))
    action, choice, _, _, best = played("eager", spaces.Box(0, 10, (), np.int64), [0.33])
    assert_same((action, best), (np.rint(5 + 5 * choice.clip(-1, 1)).astype(np.int32), 7))


@slow_to_compile
def test_squashed_gaussian(either_mode):
    space, mean, std = spaces.Box(2, 6, (2,)), [0.5, -1], np.exp([-1, 2])
    action, choice, log_prob, _, best = played(
        either_mode, space, [*mean, -1, 5], heads.SquashedGaussian()
    )
    check_normal(choice, mean, std)
    assert_same(action, 4 + 2 * np.tanh(choice), 1e-5)
    expected = stats.norm(mean, std).logpdf(choice) + 2 * np.log(np.cosh(choice.astype(float)))
    assert_same(log_prob, expected.sum(1), 1e-4)
    assert_same(best, np.float32(4 + 2 * np.tanh(mean)), 1e-6)


class Pair(nn.Cell):
    def construct(self, x):
        return x[..., :1], x[..., 1:]


@slow_to_compile
def test_squashed_gaussian_is_differentiable_through_the_draw(either_mode):
    actor = Actor(Pair(), spaces.Box(-1, 1, (1,)), heads.SquashedGaussian, seed=0)

    def loss(x):
        action, extras = actor(x)
        return (3 * action[:, 0] + extras["log_prob"]).sum(), extras["choice"]

    x = np.float32([[0.3, -0.5], [-1, 0.2], [0.1, -15]])
    gradient, (choice,) = in_mode(either_mode, ms.grad(loss, has_aux=True))(Tensor(x))
    squashed = np.tanh(choice[:, 0])
    by_choice = 3 * (1 - squashed**2) + 2 * squashed
    assert_same(gradient, np.stack([by_choice, by_choice * (choice[:, 0] - x[:, 0]) - 1], 1), 1e-4)


@slow_to_compile
def test_epsilon_greedy(either_mode):
    head, mask = heads.EpsilonGreedy(0.3), np.array([1.0, 0, 1, 1])
    action, _, log_prob, entropy, best = played(
        either_mode, spaces.Discrete(4), [1, 9, 2, 0], head, mask
    )
    chances = np.array([0.1, 0, 0.8, 0.1])
    check_frequencies(action, chances)
    assert_same((log_prob, float(entropy)), (np.log(chances[action]), stats.entropy(chances)), 1e-5)
    assert best == 2


@pytest.mark.slow
def test_epsilon_changes_without_a_new_compilation():
    actor = Actor(Through(), spaces.Discrete(2), heads.EpsilonGreedy(0), seed=0)
    values = Tensor(np.tile(np.float32([1, 0]), (4000, 1)))
    act = in_mode("jit", actor)

    @ms.jit
    def halve():
        ops.assign(actor.head.epsilon, actor.head.epsilon / 2)

    def explored():
        action, extras = act(values)
        return action.mean(), np.exp(extras["log_prob"].min())

    assert explored() == (0, 1)
    actor.head.epsilon = 1
    assert explored() == pytest.approx((0.5, 0.5), abs=0.03)
    halve()
    assert explored() == pytest.approx((0.25, 0.25), abs=0.03)
    with pytest.raises(ValueError, match="between 0 and 1"):
        actor.head.epsilon = 2
    assert numpy(actor.head.epsilon) == 0.5
    assert not actor.trainable_params()


@pytest.mark.parametrize(
    ("space", "head", "message"),
    [
        (spaces.Discrete(2), heads.Gaussian, r"must be heads.Categorical\(\) or heads.EpsilonG"),
        (spaces.Box(0, 1), "gaussian", r"must be heads.Gaussian\(\) or .*got str"),
        (spaces.Box(0, np.inf), heads.SquashedGaussian, r"finite bounds.*Use heads.Gaussian"),
        (spaces.Dict(a=spaces.Discrete(2)), {"b": None}, r"names the parts \['b'\]"),
    ],
)
def test_a_head_that_does_not_fit(space, head, message):
    with pytest.raises((TypeError, ValueError), match=message):
        Actor(Through(), space, head)


@slow_to_compile
@pytest.mark.parametrize("forbidden", [-np.inf, np.finfo(np.float32).min])
def test_epsilon_greedy_never_explores_what_the_network_forbids(either_mode, forbidden):
    head = heads.EpsilonGreedy(0.5)
    _, choice, log_prob, _, _ = played(either_mode, spaces.Discrete(3), [1, forbidden, 0], head)
    chances = np.array([0.75, 0, 0.25])
    check_frequencies(choice, chances)
    assert_same(log_prob, np.log(chances[choice]), 1e-5)


@slow_to_compile
@pytest.mark.parametrize(
    ("space", "head", "choices"),
    [
        (spaces.Discrete(3, start=25), None, [2, 26, -1, 2**32 + 1]),
        (spaces.Discrete(3), heads.EpsilonGreedy, [1.0, 1.5, 3.0, np.nan]),
        (spaces.MultiDiscrete([2, 3]), None, [[1, 2], [2, 2], [0, 3], [-1, 0]]),
        (spaces.MultiBinary(2), None, [[0, 1], [2, 0], [0, -1], [0.5, 1]]),
    ],
    ids=["start", "epsilon", "several", "bits"],
)
def test_a_choice_out_of_range_scores_nan(either_mode, space, head, choices):
    actor = Actor(Through(), Space(space), head)
    inputs = ops.zeros((4, Space(space).num_values))
    log_prob, _ = in_mode(either_mode, actor.score)(inputs, Tensor(choices))
    assert np.isnan(log_prob).tolist() == [False, True, True, True]


@pytest.mark.parametrize(
    ("bound", "dtype"),
    [(np.finfo(kind).max, kind) for kind in (np.float16, np.float32, np.float64)]
    + [(1e30, np.float32), (2**31 - 1, np.int32)],
)
def test_a_huge_bound_is_no_bound(bound, dtype):
    space = Space(spaces.Box(-bound, bound, (1,), dtype), narrow=False)
    unbounded = Actor(Through(), Space(spaces.Box(-np.inf, np.inf, (1,))), seed=0)
    actor, means = Actor(Through(), space, seed=0), ops.full((50, 1), 3.0, dtype=ms.float32)
    assert_same(numpy(actor(means)[0]).tolist(), numpy(unbounded(means)[0]).tolist(), 0.5)
    assert numpy(actor.greedy(means)).tolist() == [[3]] * 50
    with pytest.raises(ValueError, match="not huge"):
        Actor(Through(), space, heads.SquashedGaussian())


@pytest.mark.parametrize(
    ("space", "head", "inputs", "mask"),
    [
        (spaces.Discrete(2), None, [np.inf, 0], None),
        (spaces.Discrete(2), None, [-np.inf, -np.inf], None),
        (spaces.Discrete(2), None, [-np.inf, 0], [1, 0]),
        (spaces.MultiDiscrete([1, 2]), None, [-np.inf, 0, 0], None),
        (spaces.Discrete(2), heads.EpsilonGreedy, [np.inf, 0], None),
        (spaces.MultiBinary(2), None, [np.inf, 0], None),
        (spaces.Box(-1, 1), None, [np.inf], None),
        (spaces.Box(-1, 1), None, [-np.inf], None),
        (spaces.Box(-1, 1), heads.Gaussian(log_std=99), [0], None),
        (spaces.Box(-1, 1), heads.SquashedGaussian, [np.inf, 0], None),
    ],
)
def test_an_infinite_output_is_an_error_and_draws_nothing(space, head, inputs, mask):
    actor = Actor(Through(), Space(space), head)
    observation = {"x": Tensor([inputs], ms.float32)}
    with pytest.raises(ValueError, match="NaN or infinite"):
        actor(observation | ({"action_mask": Tensor([mask])} if mask else {}))
    assert numpy(actor.stream)[1] == 0


@pytest.mark.parametrize(
    ("space", "head", "width"),
    [(spaces.MultiBinary(1), None, 1), (spaces.Box(-1, 1, (1,)), heads.SquashedGaussian(), 2)],
    ids=["Bernoulli", "SquashedGaussian"],
)
def test_a_score_does_not_depend_on_where_its_row_lies(space, head, width):
    """Or it would depend on the allocator, and a resumed run would drift."""
    actor = Actor(Through(), Space(space), head, seed=0)
    inputs = np.random.default_rng(0).normal(size=(1003, width)).astype(np.float32)
    choice = actor({"x": Tensor(inputs)})[1]["choice"].asnumpy()

    def scores(shift):
        x, chosen = (Tensor(np.roll(part, shift, 0)) for part in (inputs, choice))
        return np.roll(actor.score({"x": x}, chosen)[0].asnumpy(), -shift)

    for shift in range(1, 16):
        assert_same(scores(shift), scores(0))
