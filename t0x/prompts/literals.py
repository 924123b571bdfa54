"""Lists and dicts that were saved as the text of a cell, by JSON, pandas or NumPy. Reading them runs no code."""

import ast
import contextlib
import json
import re
import warnings
from typing import Any

_BRACKETS = ("[]", "{}", "()")
_STRING = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
_TOKEN = re.compile(rf"\s*+({_STRING}|[\w.+-]++|\S)", re.DOTALL)
_NAMES = {"nan": None, "NaN": None, "null": None, "true": True, "false": False}


def is_bracketed(text: str) -> bool:
    text = text.strip()
    return text[:1] + text[-1:] in _BRACKETS


def as_container(text: str) -> list[Any] | dict[Any, Any] | None:
    """None unless all of `text` is one list or dict."""
    if not is_bracketed(text):
        return None
    for parse in (json.loads, _parse_python):
        with contextlib.suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            if isinstance(value := parse(text), list | dict):
                return value
    return None


def _parse_python(text: str) -> Any:
    # NumPy writes no commas, and Python would read ['a' 'b'] as ['ab'].
    source, follows_value = [], False
    for token in _TOKEN.findall(text):
        is_value = len(token) > 1 or token.isalnum()
        source.append("," * (follows_value and (is_value or token in "[{")) + token)
        follows_value = is_value or token in ")]}"
    with warnings.catch_warnings(action="ignore"):  # Of escapes that Python does not know.
        return _value(ast.parse("".join(source), mode="eval").body)


def _value(node: ast.expr | None) -> Any:
    match node:
        case ast.List(items) | ast.Tuple(items):
            return [_value(item) for item in items]
        case ast.Dict(keys, values):
            return dict(zip(map(_value, keys), map(_value, values), strict=True))
        case ast.Call(ast.Name("array") | ast.Attribute(ast.Name("np")), [first]):  # Such as np.int64(3).
            return _value(first)
        case ast.Name(name) if name in _NAMES:
            return _NAMES[name]
        case ast.Attribute(ast.Name("np"), "True_" | "False_" as name):
            return name == "True_"
        case ast.Constant(str() | int() | float() | None as value):  # Not the ... with which NumPy leaves items out.
            return value
        case ast.UnaryOp(ast.USub(), ast.Constant(int() | float() as number)):
            return -number
    raise ValueError("not a literal")
