"""Getting a seed and options to a `reset` whose signature is of any age."""

import contextlib
import inspect
from collections.abc import Callable, Iterator
from typing import Any

from mindspore_envs.adapters.chain import layers_of

_ANY_KEYWORD = "**"


def keywords_of(function: Callable[..., Any]) -> set[str]:
    """Return the names of a function's parameters, with `"**"` if it takes any keyword."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:  # An extension's method may have no signature.
        return {_ANY_KEYWORD}
    return {_ANY_KEYWORD if each.kind is each.VAR_KEYWORD else each.name for each in parameters}


def takes(keywords: set[str], name: str) -> bool:
    return name in keywords or _ANY_KEYWORD in keywords


def seed_method(source: Any) -> Callable[[int], Any] | None:
    """Return a simulator's method `seed`, if that sets the seed. Some only report it."""
    method = getattr(source, "seed", None)
    return method if callable(method) and keywords_of(method) else None


class Resetter:
    """Resets a simulator from outside its wrappers, whichever of them take which arguments."""

    def __init__(self, source: Any) -> None:
        self._source = source
        self._layers = [(layer, keywords_of(layer.reset)) for layer in layers_of(source)]
        self.own_keywords = self._layers[0][1]

    def names(self, name: str) -> bool:
        """Whether some layer's `reset` has a parameter of this name."""
        return any(name in keywords for _, keywords in self._layers)

    def reaches(self, name: str) -> bool:
        """Whether this keyword, given to the outermost `reset`, is refused by no layer."""
        for _, keywords in self._layers:
            if name in keywords or _ANY_KEYWORD not in keywords:
                return name in keywords
        return True

    def __call__(self, **arguments: Any) -> Any:
        """Reset the simulator. An argument that a wrapper would drop goes straight to its layer."""
        with contextlib.ExitStack() as stack:
            for name in [name for name in arguments if self.names(name) and not self.reaches(name)]:
                layer = next(layer for layer, keywords in self._layers if name in keywords)
                stack.enter_context(_next_reset_given(layer, name, arguments.pop(name)))
            return self._source.reset(**arguments)

    def seeded(self, seed: int | None, **arguments: Any) -> Any:
        """Reset the simulator, and pass it the seed if there is any way in for that."""
        if "seed" in self.own_keywords or (seed is not None and self.names("seed")):
            return self(seed=seed, **arguments)
        if seed is not None and self.reaches("seed") and not seed_method(self._source):
            try:
                return self(seed=seed, **arguments)
            except TypeError as error:  # `**kwargs` led to something that we cannot see.
                if "keyword argument 'seed'" not in str(error):
                    raise
                name = type(self._source).__name__
                raise TypeError(
                    f"{name}.reset passes the seed to something that takes none. Give it a seed "
                    "method, or declare that it has no seed with "
                    f"`{name}.seed = lambda self, seed: None`."
                ) from error
        return self(**arguments)


@contextlib.contextmanager
def _next_reset_given(layer: Any, name: str, value: Any) -> Iterator[None]:
    """Add a keyword argument to the next call of an inner layer's `reset`.

    A reset of our own beforehand would use up the seed's first episode.
    """
    original, was_own, waiting = layer.reset, "reset" in vars(layer), [value]

    def reset(*args: Any, **kwargs: Any) -> Any:
        if waiting and not args and kwargs.get(name) is None:
            kwargs[name] = waiting.pop()
        return original(*args, **kwargs)

    layer.reset = reset
    try:
        yield
    finally:
        if was_own:
            layer.reset = original
        else:
            del layer.reset
