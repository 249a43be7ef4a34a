"""The door through which Python calls a command: it converts and checks every argument."""

import functools
import inspect
import math
import os
import types
import typing
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from typing import Any, Literal

import numpy as np

from rscount.api.sources import SCENES, convert_sources, wrong_argument
from rscount.errors import SettingError
from rscount.support.flags import reworded_for_python

_PLACEMENT = {
    "transform": "For an array: its `Affine` from pixels to map coordinates.",
    "crs": "For an array: the CRS of `transform`.",
}
"""Arguments that every function gains if it takes imagery."""
_WORDS = {
    bool: "True or False",
    int: "a whole number",
    float: "a number",
    str: "text",
    os.PathLike: "a path",
}
_ABOVE_ZERO = ("gsd", "scale", "threads", "tile_size")
_WITH_UNITS = ("radius", "plot_size", "time", "object_size")
_SEEDS = range(2**32)


def for_python(command: Callable[..., Any]) -> Callable[..., Any]:
    """`command`, taking what a notebook holds, and speaking of arguments instead of flags."""
    own = inspect.signature(command)
    signature = _with_placement(own) if own.parameters.keys() & SCENES else own
    hints = typing.get_type_hints(command)
    hints.pop("settings", None)  # A recipe checks its own.

    @functools.wraps(command)
    def function(*positional: Any, **named: Any) -> Any:
        arguments = _bind(command.__name__, signature, positional, named)
        transform, crs = (arguments.pop(name, None) for name in _PLACEMENT)
        with ExitStack() as stack:
            convert_sources(arguments, transform, crs, stack)
            for name, value in arguments.items():
                arguments[name] = _checked(name, value, hints.get(name, Any))
            with reworded_for_python(command.__name__):
                return command(**arguments)

    function.__module__ = "rscount"  # Where pickle finds it.
    function.__signature__ = signature  # type: ignore[attr-defined]
    if signature is not own and command.__doc__:
        function.__doc__ = _with_placement_documented(inspect.cleandoc(command.__doc__))
    return function


def _with_placement(signature: inspect.Signature) -> inspect.Signature:
    keyword = inspect.Parameter.KEYWORD_ONLY
    added = [inspect.Parameter(name, keyword, default=None) for name in _PLACEMENT]
    in_order = sorted([*signature.parameters.values(), *added], key=lambda each: each.kind)
    return signature.replace(parameters=in_order)


def _with_placement_documented(docstring: str) -> str:
    before, heading, rest = docstring.partition("Args:\n")
    if not heading:
        return docstring
    arguments, gap, after = rest.partition("\n\n")
    added = "".join(f"\n    {name}: {meaning}" for name, meaning in _PLACEMENT.items())
    return before + heading + arguments + added + gap + after


def _bind(
    function: str, signature: inspect.Signature, positional: Sequence[Any], named: dict[str, Any]
) -> dict[str, Any]:
    """Every argument by its name, with the defaults."""
    try:
        bound = signature.bind(*positional, **named)
    except TypeError as error:
        names = ", ".join(signature.parameters)
        raise SettingError(f"rscount.{function}: {error}. It takes {names}.") from None
    bound.apply_defaults()
    arguments = dict(bound.arguments)
    for parameter in signature.parameters.values():
        if parameter.kind is parameter.VAR_KEYWORD:
            arguments |= arguments.pop(parameter.name)
    return arguments


def _checked(name: str, value: Any, hint: Any) -> Any:
    """`value` in Python's own types, if it is what the annotation `hint` allows."""
    plain = _plain(value)
    if name in _WITH_UNITS and isinstance(plain, int | float):
        raise wrong_argument(name, 'text with a unit, such as "6m"', plain)
    if not _fits(plain, hint):
        raise wrong_argument(name, _describe(hint), plain)
    if name in _ABOVE_ZERO and plain is not None and not 0 < plain < math.inf:
        raise wrong_argument(name, "above 0", plain)
    if name == "seed" and isinstance(plain, int) and plain not in _SEEDS:
        raise wrong_argument(name, f"from 0 to {_SEEDS[-1]}", plain)
    return plain


def _plain(value: Any) -> Any:
    if isinstance(value, np.generic) or (isinstance(value, np.ndarray) and value.ndim <= 1):
        return value.tolist()
    if isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping):
        return value if hasattr(value, "shape") else [_plain(each) for each in value]
    return value


def _choices(hint: Any) -> tuple[Any, ...]:
    is_union = typing.get_origin(hint) in (typing.Union, types.UnionType)
    return typing.get_args(hint) if is_union else (hint,)


def _fits(value: Any, hint: Any) -> bool:
    return any(_fits_one(value, choice) for choice in _choices(hint))


def _fits_one(value: Any, hint: Any) -> bool:
    kind, inner = typing.get_origin(hint) or hint, typing.get_args(hint)
    if kind is Literal:
        return isinstance(value, str | int) and value in inner
    if kind in (Sequence, Iterable, list, tuple):
        if isinstance(value, str):  # One name stands for a list of one.
            return inner[0] is str
        return isinstance(value, list) and all(_fits(each, inner[0]) for each in value)
    if kind in (int, float):
        return isinstance(value, int | kind) and not isinstance(value, bool)
    if kind is bool:
        return isinstance(value, int)
    if kind is str and isinstance(value, str):
        return "\0" not in value  # No path can hold one.
    return kind is Any or isinstance(value, kind)


def _describe(hint: Any) -> str:
    words: list[str] = []
    for choice in _choices(hint):
        kind, inner = typing.get_origin(choice) or choice, typing.get_args(choice)
        if kind is Literal:
            words += map(repr, inner)
        elif kind in (Sequence, Iterable, list, tuple):
            words.append(f"a list, each of them {_describe(inner[0])}")
        elif kind is not types.NoneType:
            words.append(_WORDS.get(kind, f"a {kind.__name__}"))
    if "a path" in words:
        words.remove("text")
    return " or ".join(words)
