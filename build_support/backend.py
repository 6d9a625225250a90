"""setuptools' build backend, which also has pip fetch a CUDA compiler where one is needed."""

from typing import Any

from setuptools import build_meta
from setuptools.build_meta import (
    build_editable,
    build_sdist,
    build_wheel,
    get_requires_for_build_sdist,
    prepare_metadata_for_build_editable,
    prepare_metadata_for_build_wheel,
)

from build_support import compiler, driver, toolkit, user_python

__all__ = [
    "build_editable",
    "build_sdist",
    "build_wheel",
    "get_requires_for_build_editable",
    "get_requires_for_build_sdist",
    "get_requires_for_build_wheel",
    "prepare_metadata_for_build_editable",
    "prepare_metadata_for_build_wheel",
]


def toolkit_requirements() -> list[str]:
    torch = user_python.find_torch()
    if torch and not torch.cuda:
        return []
    return toolkit.requirements(torch.cuda if torch else None, driver.cuda_version())


def get_requires_for_build_wheel(config_settings: Any = None) -> list[str]:
    compiler.check()  # Before anything large is downloaded.
    return [*build_meta.get_requires_for_build_wheel(config_settings), *toolkit_requirements()]


get_requires_for_build_editable = get_requires_for_build_wheel
