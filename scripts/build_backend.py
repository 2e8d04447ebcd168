"""setuptools' build backend, which also asks for NVIDIA's nvcc where there is none that works."""

from typing import Any

import cuda_compiler
from setuptools import build_meta
from setuptools.build_meta import *  # noqa: F403 (the other hooks)


def _compiler() -> list[str]:
    return [cuda_compiler.WHEELS] if cuda_compiler.choose().fetch else []


def get_requires_for_build_wheel(config_settings: Any = None) -> list[str]:
    return [*build_meta.get_requires_for_build_wheel(config_settings), *_compiler()]


def get_requires_for_build_editable(config_settings: Any = None) -> list[str]:
    return [*build_meta.get_requires_for_build_editable(config_settings), *_compiler()]
