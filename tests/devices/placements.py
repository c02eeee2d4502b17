"""Programs that put a call before, inside and after control flow, beside an optimiser's updates.

Each takes the call and the `Learner`, and returns one round: a function of a tensor `turns`, which
is 1 or 2 and decides the loops and branches when the graph runs. Nothing that follows a helper
takes a result of it.
"""

import mindspore as ms
from mindspore import Tensor


def in_a_row(call, learner):
    def one_round(turns):
        first = call()
        learner.learn()
        return first, call()

    return one_round


def among_helpers(call, learner):
    """The call comes before a loop of updates, in a branch after it, and after that branch."""

    def train(turns):
        turn = Tensor(0, ms.int32)
        while turn < turns:
            learner.learn()
            turn = turn + 1

    def play(turns):
        if turns > 1:
            call()
            learner.learn()

    def one_round(turns):
        before = call()
        train(turns)
        play(turns)
        return before, call()

    return one_round


def in_a_helpers_loop(call, learner):
    def train(turns):
        turn = Tensor(0, ms.int32)
        while turn < turns:
            call()
            learner.learn()
            turn = turn + 1

    def one_round(turns):
        train(turns)
        return call()

    return one_round
