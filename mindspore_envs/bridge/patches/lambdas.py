"""Giving the compiler a nested `def` in place of each lambda that it would get wrong.

When its parser ends a lambda, it also ends every unfinished block of the function that holds an
unused result, with `return None`. The body of a `for` loop is always such a block. The function
then returns `None` early, or has its side effects in another order.
"""

import ast
import functools
import itertools
from collections.abc import Callable
from typing import Any

from mindspore_envs.bridge.patches.internals import parser_class

_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_numbers = itertools.count()


def compile_as_functions() -> None:
    """From now on, rewrite the lambdas in the syntax tree of each function that is compiled."""
    parser = parser_class()
    parser.parse = _with_rewriting(parser.parse)


def _with_rewriting(parse: Callable[[Any], Any]) -> Callable[[Any], Any]:
    @functools.wraps(parse)
    def parse_and_rewrite(parser: Any) -> Any:
        tokens, tree = parse(parser)
        if tree and not parser.function_module.startswith("mindspore.") and _is_at_risk(tree):
            _Hoister().visit(tree.body[0])
        return tokens, tree

    return parse_and_rewrite


def _is_at_risk(tree: ast.Module) -> bool:
    function = tree.body[0]
    if not isinstance(function, ast.FunctionDef):
        return False
    nodes = [node for statement in function.body for node in ast.walk(statement)]
    return any(isinstance(node, ast.Lambda) for node in nodes) and any(
        isinstance(node, ast.For)
        or (isinstance(node, ast.Expr) and not isinstance(node.value, ast.Constant))
        for node in nodes
    )


class _Hoister(ast.NodeTransformer):
    """Replaces each lambda with a function that it defines just before the lambda's statement."""

    def __init__(self) -> None:
        self._definitions: list[ast.stmt] = []
        # The names that get their values only after that statement has begun.
        self._late: set[str] = set()

    def visit(self, node: ast.AST) -> Any:
        definitions, late = self._definitions, self._late
        if isinstance(node, ast.stmt):
            self._definitions = []
            self._late = _names(node, ast.Store) if isinstance(node, ast.While) else set()
            self.generic_visit(node)
            statements = [*self._definitions, node]
            self._definitions, self._late = definitions, late
            return statements
        if isinstance(node, _COMPREHENSIONS):
            self._late = late | _names(node, ast.Store)
        replacement = (
            self._hoist(node) if isinstance(node, ast.Lambda) else self.generic_visit(node)
        )
        self._late = late
        return replacement

    def _hoist(self, function: ast.Lambda) -> ast.expr:
        """Define a function for a lambda, and return the expression that takes the lambda's place.

        One that reads names which are bound late is built in that place, from their values.
        """
        own = {node.arg for node in ast.walk(function.args) if isinstance(node, ast.arg)}
        late = ", ".join(sorted(_names(function, ast.Load) & self._late - own))
        name = f"lambda_{next(_numbers)}_"
        definition = _written(f"def {name}(): return 0", function)
        definition.args, definition.body[0].value = function.args, function.body
        if late:
            builder = _written(f"def build_{name}({late}): return {name}", function)
            builder.body.insert(0, definition)
            definition, name = builder, f"build_{name}({late})"
        self._definitions += self.visit(definition)
        return _written(name, function).value


def _names(tree: ast.AST, context: type) -> set[str]:
    names = [node for node in ast.walk(tree) if isinstance(node, ast.Name)]
    return {name.id for name in names if isinstance(name.ctx, context)}


def _written(source: str, origin: Any) -> Any:
    """Parse a new statement, which errors will show at the location of `origin`."""
    statement = ast.parse(source).body[0]
    for node in ast.walk(statement):
        if isinstance(node, ast.stmt | ast.expr | ast.arg):
            ast.copy_location(node, origin)
            vars(node).update(first_token=origin.first_token, last_token=origin.last_token)
    return statement
