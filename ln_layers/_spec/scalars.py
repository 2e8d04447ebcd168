"""Checks of the options that are plain Python values."""

import numbers
from typing import Any

import numpy as np

_SMALLEST, _LARGEST = float(np.finfo(np.float32).tiny), float(np.finfo(np.float32).max)


def _number(name: str, value: Any) -> float:
    if type(value) is float:
        return value
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a Python number, got {value!r}")
    return float(value)


def check_epsilon(value: Any, name: str = "epsilon") -> float:
    if not 0 <= (epsilon := _number(name, value)) <= _LARGEST:
        raise ValueError(f"{name} must be finite and >= 0, got {value!r}")
    return epsilon


def check_positive(name: str, value: Any) -> float:
    if not _SMALLEST <= (number := _number(name, value)) <= _LARGEST:
        raise ValueError(f"{name} must be None, or finite and above 0, got {value!r}")
    return number


def check_size(name: str, value: Any) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < 1:
        raise ValueError(f"{name} must be a positive int, got {value!r}")
    return int(value)


def check_rate(name: str, value: Any) -> float:
    if not 0 <= (rate := _number(name, value)) < 1:
        raise ValueError(f"{name} must be at least 0 and below 1, got {value!r}")
    return rate


def check_offset(name: str, value: Any) -> bool | str:
    if value is None or (isinstance(value, str) and value == "fixed"):
        return "fixed"
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{name} must be 'fixed', True or False, got {value!r}")
    return bool(value)


def check_growth(name: str, value: Any) -> float | str | None:
    if value is None or (isinstance(value, str) and value == "auto"):
        return value
    if isinstance(value, str) or not 1 <= _number(name, value) <= _LARGEST:
        raise ValueError(f"{name} must be 'auto', None, or finite and >= 1, got {value!r}")
    return float(value)
