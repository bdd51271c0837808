"""Checks on a recipe's own arguments."""

import os

from shardwriter.errors import UsageError, require_integer


def spelled(recipe: object, name: str) -> str:
    """An argument as one would pass it, such as "seconds=(1, None)"."""
    value = getattr(recipe, name)
    if isinstance(value, tuple):
        value = f"({', '.join('None' if bound == float('inf') else f'{bound:g}' for bound in value)})"
    return f"{name}={value}"


def require_flags(recipe: object, *names: str) -> None:
    for name in names:
        if not isinstance(getattr(recipe, name), bool):
            raise UsageError(f"{name} must be true or false, not {getattr(recipe, name)!r}.")


def require_one_of(recipe: object, name: str, *choices: object) -> None:
    if getattr(recipe, name) not in choices:
        raise UsageError(f"{name} must be {' or '.join(map(repr, choices))}, not {getattr(recipe, name)!r}.")


def path_or_name(name: str, given: object) -> str:
    if not isinstance(given, str | os.PathLike) or not os.fspath(given):
        raise UsageError(f"{name} takes a path or a name as text, not {given!r}.")
    return str(os.fspath(given))


def refuse_without(recipe: object, flag: str, *names: str) -> None:
    """Refuse arguments that would be ignored."""
    for name in () if getattr(recipe, flag) else names:
        if getattr(recipe, name) != getattr(type(recipe), name):
            raise UsageError(f"{name} has no effect without {flag}=True. Add that, or leave {name} out.")


def require_integers_or_none(recipe: object, least: int, *names: str) -> None:
    for name in names:
        if getattr(recipe, name) is not None:
            require_integer(name, getattr(recipe, name), least)
