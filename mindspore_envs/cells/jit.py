"""Compiling a function of nests of tensors."""

import collections
import functools
import inspect
import warnings
from collections.abc import Callable, Hashable
from typing import Any

import mindspore as ms
from mindspore import Tensor, nn

from mindspore_envs.bridge.graphs import noting_modes, turn
from mindspore_envs.bridge.inline import current
from mindspore_envs.bridge.outline import compiling
from mindspore_envs.bridge.patches import before_compiling
from mindspore_envs.bridge.patches.loading import keep_memory_of_weights, reshapings
from mindspore_envs.bridge.runtime import check_caller, wait_for_graphs
from mindspore_envs.cells.jit_arguments import Arguments, value_of
from mindspore_envs.cells.jit_results import Results, packed
from mindspore_envs.core.interrupts import running_a_graph

# More graphs than this for the same data come from a counter, and hardly from a choice.
_FEW_GRAPHS = 4


def jit(function: Any = None, *, enabled: bool = True) -> Any:
    """Compile a function, method or Cell whose arguments are nests of tensors, as `ms.jit` does.

    Unlike `ms.jit`, it does not compile again for each new dict, tuple or list, and it raises an
    error in the call that caused it, after which the next call works. It sees weights that you load
    later, follows `set_train`, and can be called from several threads. It also keeps MindSpore from
    spinning on one core while the graph runs, unless you set `MS_DEV_JIT_PIPELINE=1`.

    NumPy values and floats arrive as tensors, and lists as tuples. Any other argument is a constant
    of the graph, so each new one compiles the function again. A Cell, a function, an instance of an
    `ms.jit_class` and a method's `self` are new if they are another object. Anything else, such as
    an int or a dataclass, is new if its value or one of its attributes differs.

    MindSpore compiles from source code, so define the function in a file or a notebook's cell.

    Args:
        function: What to compile. Without it, the result is a decorator.
        enabled: With `False`, the function runs eagerly on the same arguments, for debugging.

    Returns:
        A function with the same arguments and results, which compiles at its first call.

    Raises:
        TypeError: `function` is not callable. At a call, an argument is a named tuple, or an object
            that holds tensors, arrays or something that cannot be compared.

    Example:
        >>> env = make("CartPole-v1", 2, seed=0)
        >>> @jit
        ... def push(observation):
        ...     return env.step((observation[:, 2] > 0).astype(ms.int32))
        >>> observation, reward, done = push(env.reset())
        >>> reward.tolist()
        [1.0, 1.0]
    """
    if function is None:
        return functools.partial(jit, enabled=enabled)
    if not callable(function):
        raise TypeError(f"jit takes a function, a method or a Cell, got {function!r}.")
    names = inspect.signature(function).parameters if inspect.isfunction(function) else ()
    has_self = next(iter(names), None) == "self"
    run = _Graphs(function).run if enabled else functools.partial(_run_eagerly, function)

    def call(*args: Any, **kwargs: Any) -> Any:
        if compiling():
            return function(*args, **kwargs)
        if current.values:  # An instance of a batch calls it, perhaps while a graph waits.
            return _run_eagerly(function, Arguments(args, kwargs, has_self))
        return run(Arguments(args, kwargs, has_self))

    # With `__wrapped__`, the compiler would look for the source of a Cell as of a function.
    del functools.update_wrapper(call, function, ("__name__", "__doc__"), ()).__wrapped__
    return call


def _run_eagerly(function: Callable[..., Any], arguments: Arguments) -> Any:
    args, kwargs = arguments.rebuilt()
    return function(*args, **kwargs)


class _Graph:
    """A function that is compiled for one set of shapes, constants and training modes."""

    def __init__(self, function: Callable[..., Any], arguments: Arguments) -> None:
        flat = arguments.as_function_of_tensors(function, packed)
        keep_memory_of_weights(flat)
        self._compiled = ms.jit(flat, backend="ms_backend")
        self._results = Results()
        self._constants = arguments.constants
        self._reshapings = len(reshapings)
        self._modes: dict[nn.Cell, bool] = {}

    def run_first(self, tensors: list[Tensor]) -> Any:
        """Compile and run it, and learn which Cells' training modes it holds."""
        with noting_modes() as self._modes:
            return self.run(tensors)

    def run(self, tensors: list[Tensor]) -> Any:
        result = self._compiled(*tensors)
        wait_for_graphs()
        return self._results.unpacked(result)

    def has_present_modes(self) -> bool:
        return not self._modes or all(cell.training == mode for cell, mode in self._modes.items())

    def can_stand_for(self, arguments: Arguments) -> bool:
        """Whether the graph still suits these arguments.

        It does if its weights have kept their shapes, and the objects that it holds still equal
        these. MindSpore reads those objects again if it compiles the function for a gradient.
        """
        if self._reshapings != len(reshapings):
            return False
        try:
            for at, held in enumerate(self._constants):
                if held is not arguments.constants[at] and value_of(held) != arguments.values[at]:
                    return False
        except TypeError:
            return False
        return True


class _Graphs:
    """The graphs of one function."""

    def __init__(self, function: Callable[..., Any]) -> None:
        before_compiling()
        self._function = function
        self._graphs: dict[Hashable, list[_Graph]] = {}
        self._counts: collections.Counter[Hashable] = collections.Counter()

    @running_a_graph
    def run(self, arguments: Arguments) -> Any:
        check_caller()
        with turn:
            key = (*arguments.form, arguments.layouts, *arguments.values, *arguments.parameters)
            graphs = self._graphs.get(key)
            if graphs is None:
                self._warn_of_many(arguments)
                graphs = self._graphs[key] = []
            # MindSpore disables a graph that an error has passed through, so only success keeps it.
            graph = self._take(graphs, arguments)
            if graph:
                result = graph.run(arguments.tensors)
            else:
                graph = _Graph(self._function, arguments)
                result = graph.run_first(arguments.tensors)
            graphs.append(graph)
            return result

    def _take(self, graphs: list[_Graph], arguments: Arguments) -> _Graph | None:
        for graph in graphs:
            if graph.has_present_modes():
                graphs.remove(graph)
                return graph if graph.can_stand_for(arguments) else None
        return None

    def _warn_of_many(self, arguments: Arguments) -> None:
        form = (*arguments.form, arguments.layouts)
        self._counts[form] += 1
        if self._counts[form] == _FEW_GRAPHS + 1:
            warnings.warn(
                "This function is being compiled again for each new value of an int, or of another "
                "argument that is not data. Pass a number that changes, such as a step count, as "
                "an argument of its own: np.int32(number) or a float. Build a Cell or a function "
                "once, and pass the same one each time.",
                RuntimeWarning,
                stacklevel=5,
            )
