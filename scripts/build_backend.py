"""setuptools' build backend, which also asks for the compilers that this system lacks."""

import sys
from typing import Any

import build_libraries
import cuda_compiler
from setuptools import build_meta
from setuptools.build_meta import *  # noqa: F403 (the other hooks)


def _tools() -> list[str]:
    needs_nvcc = sys.platform == "linux" and cuda_compiler.choose().fetch
    return build_libraries.requirements() + [cuda_compiler.WHEELS] * needs_nvcc


def get_requires_for_build_wheel(config_settings: Any = None) -> list[str]:
    return [*build_meta.get_requires_for_build_wheel(config_settings), *_tools()]


def get_requires_for_build_editable(config_settings: Any = None) -> list[str]:
    return [*build_meta.get_requires_for_build_editable(config_settings), *_tools()]
