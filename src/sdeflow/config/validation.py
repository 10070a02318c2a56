"""The validator of every settings dataclass. Standard library only: Snakemake imports it on its host."""

from collections.abc import Collection
from numbers import Integral
from typing import Literal, get_args, get_origin, get_type_hints

from sdeflow.errors import SdeflowError


def validate_value(name: str, value: object, is_valid: bool, expected: str) -> None:
    """Raise `SdeflowError` unless `is_valid`. `expected` describes the accepted values."""
    if not is_valid:
        raise SdeflowError(f"{name}={value!r} is invalid. Use {expected}.")


def validate_choice(name: str, value: object, choices: Collection[object], alternative: str = "") -> None:
    """Raise `SdeflowError` unless `value` is in `choices`. `alternative` is a second remedy for the message."""
    expected = f"one of {', '.join(map(repr, choices))}" + (f", or {alternative}" if alternative else "")
    validate_value(name, value, value in list(choices), expected)  # a list also accepts an unhashable value


def validate_fields(settings: object, **minimums: int) -> None:
    """Validate each `Literal` field of a dataclass, and each field in `minimums` as an integer with that minimum."""
    for name, annotation in get_type_hints(type(settings)).items():
        if get_origin(annotation) is Literal:
            validate_choice(name, getattr(settings, name), get_args(annotation))
    for name, minimum in minimums.items():
        value = getattr(settings, name)
        is_valid = isinstance(value, Integral) and int(value) >= minimum
        validate_value(name, value, is_valid, f"an integer of at least {minimum}")
