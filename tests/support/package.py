"""The Python package, as built into the build folder."""

import os
import sys

import onnx
import pytest

from support.command import BUILD
from support.models import onnx_text

FOLDER = BUILD / "python"
if not (FOLDER / "eyrie" / "_native.abi3.so").exists() and not os.environ.get("CI"):
    pytest.skip("configure with -DEYRIE_PYTHON=ON, as `make test` does", allow_module_level=True)
sys.path.insert(0, str(FOLDER))

import eyrie as ey  # noqa: E402


def proto(graph, *imports):
    return onnx.parser.parse_model(onnx_text(graph, *imports))


def compiled(graph, *imports, **options):
    return ey.compile(proto(graph, *imports), **options)
