"""Lists of numbers that a config computes, as the model zoo does for RetinaNet's anchors.

The text is parsed and never run. Only numbers, lists, + - * / ** and one loop over a list count.
"""

import ast
import math
import operator
from collections.abc import Callable
from typing import Any

_OPERATORS: dict[type, Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Pow: math.pow,
}
_LONGEST = 1000


def computed(text: str) -> Any:
    """The value of ``text``. Anything but such arithmetic raises ValueError."""
    if len(text) > _LONGEST:
        raise ValueError("too long")
    try:
        return _value(ast.parse(text.strip(), mode="eval").body, {})
    except (SyntaxError, ArithmeticError, RecursionError) as error:
        raise ValueError(str(error)) from None


def _value(node: ast.expr, names: dict[str, float]) -> Any:
    match node:
        case ast.Constant(value=int() | float() as number):
            return number
        case ast.Name(id=name) if name in names:
            return names[name]
        case ast.UnaryOp(op=ast.USub(), operand=operand):
            return -_number(operand, names)
        case ast.BinOp(left=left, op=op, right=right) if type(op) in _OPERATORS:
            return _OPERATORS[type(op)](_number(left, names), _number(right, names))
        case ast.List(elts=items) | ast.Tuple(elts=items):
            return [_value(item, names) for item in items]
        case ast.ListComp(
            elt=item,
            generators=[
                ast.comprehension(target=ast.Name(id=name), iter=ast.List(elts=values), ifs=[])
            ],
        ) if not names:
            return [_value(item, {name: _number(value, {})}) for value in values]
    raise ValueError("not arithmetic")


def _number(node: ast.expr, names: dict[str, float]) -> float:
    if isinstance(value := _value(node, names), list):
        raise ValueError("not a number")
    return value
