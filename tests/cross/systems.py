"""Builds Eyrie for each other system, and runs it there."""

import contextlib
import fcntl
import functools
import os
from dataclasses import dataclass

import numpy as np

from cross import libraries
from support.command import BUILD, ROOT, Eyrie, require, run_program

FOLDER = BUILD / "ports"
WINE_SETTINGS = {
    "WINEPREFIX": str(FOLDER / "wine"),
    "WINEDEBUG": "-all",
    "WINEDLLOVERRIDES": "mscoree=;mshtml=",
    "LC_ALL": "C.UTF-8",
}


@dataclass(frozen=True)
class System:
    triple: str  # of the cross compiler
    emulator: str
    packages: tuple[str, ...]
    settings: tuple[str, ...] = ()

    @property
    def folder(self):
        return FOLDER / self.triple

    def program(self, name):
        return self.folder / (name + ".exe" * (self.emulator == "wine"))


ARM = System("aarch64-linux-gnu", "qemu-aarch64", ("cmocka", "jansson", "zlib"))
RISCV = System("riscv64-linux-gnu", "qemu-riscv64", ("cmocka",), ("-DEYRIE_RUNTIME_ONLY=ON",))
WINDOWS = System("x86_64-w64-mingw32", "wine", ("cmocka", "jansson", "zlib", "tre"))


@contextlib.contextmanager
def locked(name):
    """Tests run in several processes."""
    FOLDER.mkdir(parents=True, exist_ok=True)
    with (FOLDER / f"{name}.lock").open("w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield


def configure(system):
    """-O1 is half as long to build as a release."""
    prefix, is_windows = system.folder / "libraries", system is WINDOWS
    compiler = require(f"{system.triple}-gcc")
    with locked("sources"):
        for package in system.packages:
            libraries.install(package, system.triple, prefix)
    settings = {
        "SYSTEM_NAME": "Windows" if is_windows else "Linux",
        "SYSTEM_PROCESSOR": system.triple.split("-")[0],
        "C_COMPILER": compiler,
        "C_FLAGS": f"-O1 -isystem {prefix}/include" + " -DUNDER_QEMU" * (not is_windows),
        "BUILD_TYPE": "None",
        "EXE_LINKER_FLAGS": "-static",
        "FIND_ROOT_PATH": prefix,
        "PREFIX_PATH": prefix,
        "CROSSCOMPILING_EMULATOR": require(system.emulator),
    }
    flags = [f"-DCMAKE_{name}={value}" for name, value in settings.items()]
    flags += ["-DEYRIE_BUILD_TESTS=ON", "-DEYRIE_WERROR=ON", "-DEYRIE_GPU_DRIVERS=OFF"]
    run_program("cmake", "-S", ROOT, "-B", system.folder, "-GNinja", *flags, *system.settings)


@functools.cache
def build(system, target):
    os.environ.update(WINE_SETTINGS)
    with locked(system.triple):
        if not (system.folder / "build.ninja").exists():
            configure(system)
        run_program("cmake", "--build", system.folder, "--target", target)
        if system is WINDOWS and not (FOLDER / "wine").exists():
            run_program("wine", "cmd", "/c", "exit")  # its first start must have no rival
    return system.program(target)


class Emulated(Eyrie):
    """Compiles here, with some more flags, and runs on another system's runtime.

    `processor` is qemu's name for one.
    """

    def __init__(self, folder, system, *flags, processor=None):
        super().__init__(folder)
        self.system, self.flags = system, flags
        self.emulator = [system.emulator, *(["-cpu", processor] if processor else [])]

    def __call__(self, verb, *arguments, **options):
        flags = self.flags if verb == "compile" else ()
        return super().__call__(verb, *arguments, *flags, **options)

    def run(self, module, inputs, *flags, output_count=1):
        """The runtime's default device takes the place of any that `flags` name."""
        assert all(flag.startswith("--device=") for flag in flags)
        paths = [self.path(".npy") for _ in range(len(inputs) + output_count)]
        for path, array in zip(paths, inputs, strict=False):
            np.save(path, array)
        run_program(*self.emulator, build(self.system, "call"), module, *paths, timeout=300)
        return [np.load(path) for path in paths[len(inputs) :]]
