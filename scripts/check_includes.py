"""Checks that includes point down the list of layers, and that only base/os sees the system.

usage: python scripts/check_includes.py [ROOT]
"""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

# From the top down. A file belongs to the longest folder here that holds it, and may include only
# files of its own layer and of those below. A new folder needs a row, in its place.
LAYERS = """
    python/native
    src/tools  src/tools/verbs  src/tools/replay  src/tools/profile  src/tools/measure
    src/tools/values  src/tools/cli

    src/compiler  src/compiler/targets  src/compiler/module  src/compiler/host  src/compiler/print
    src/compiler/schedule  src/compiler/passes  src/compiler/import  src/compiler/ops
    src/compiler/fold  src/compiler/kernel  src/compiler/analysis  src/compiler/graph
    src/compiler/options

    src/runtime/replay  src/runtime/profile  src/runtime/records  src/runtime/vm
    src/runtime/drivers  src/runtime/loaders  src/runtime/allocators  src/runtime/hal
    src/runtime/collectives

    src/interpreter  src/io  src/format  src/base  include
""".split()

STANDARD_HEADERS = """
    assert complex ctype errno fenv float inttypes iso646 limits locale math setjmp signal stdalign
    stdarg stdatomic stdbool stddef stdint stdio stdlib stdnoreturn string tgmath threads time uchar
    wchar wctype
""".split()

# Every other header in angle brackets: how its name starts, and the folders that may include it.
OTHER_HEADERS = {
    "": ("src/base/os/",),
    "sanitizer/": ("src/base/",),
    "vulkan/": ("src/runtime/drivers/vulkan/",),
    "jansson.h": ("src/io/", "src/tools/", "src/compiler/import/"),
    "zlib.h": ("src/io/",),
    "Python.h": ("python/native/",),
}

INCLUDE = re.compile(r'\s*#\s*include\s*([<"])([^>"]+)')


def layer_of(path: str) -> str | None:
    return max((name for name in LAYERS if path.startswith(f"{name}/")), key=len, default=None)


def check_system_header(source: str, header: str) -> str | None:
    if header.removesuffix(".h") in STANDARD_HEADERS:
        return None
    for start, folders in OTHER_HEADERS.items():
        if header.startswith(start) and source.startswith(folders):
            return None
    return f"<{header}> is no header of C17; put what needs it behind src/base/os"


def check_direction(root: Path, source: str, header: str) -> str | None:
    places = (root / source).parent, root / "src", root / "include"
    found = next((place / header for place in places if (place / header).is_file()), None)
    if found is None:
        return f'"{header}" is no file of the project'
    own, other = layer_of(source), layer_of(found.resolve().relative_to(root).as_posix())
    if own is None or other is None:
        return f'this file or "{header}" is in a folder that the list of layers lacks'
    if LAYERS.index(other) < LAYERS.index(own):
        return f'"{header}" is in {other}, which lies above {own}'
    return None


def find_problems(root: Path) -> Iterator[str]:
    for folder in ("include", "python/native", "src"):
        for path in sorted((root / folder).rglob("*.[ch]")):
            source = path.relative_to(root).as_posix()
            for number, line in enumerate(path.read_text().splitlines(), 1):
                if not (include := INCLUDE.match(line)):
                    continue
                if include[1] == "<":
                    problem = check_system_header(source, include[2])
                else:
                    problem = check_direction(root, source, include[2])
                if problem:
                    yield f"{source}:{number}: {problem}"


if __name__ == "__main__":
    problems = list(find_problems(Path(sys.argv[1] if len(sys.argv) > 1 else ".").resolve()))
    sys.exit("\n".join(problems) or 0)
