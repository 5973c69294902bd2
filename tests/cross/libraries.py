"""Builds the libraries that Debian has no cross-compiled packages of, from its source packages."""

import shutil
from pathlib import Path

from support.command import BUILD, run_program

FOLDER = BUILD / "ports" / "sources"
# By source package: the library's name, its C files, its headers and what it is compiled with.
RECIPES = {
    "cmocka": ("cmocka", "src/cmocka.c", "include/cmocka.h", "-Iinclude -DHAVE_SIGNAL_H"),
    "jansson": ("jansson", "src/*.c", "src/jansson.h", "-Isrc -DHAVE_STDINT_H -DHAVE_UNISTD_H"),
    "zlib": ("z", "[acidtz]*.c", "z[lc]*.h", ""),
    "tre": ("tre", "lib/*.c", "*/[rt]*.h", "-Iwin32 -Ilib -DHAVE_CONFIG_H"),
}


def source_of(package):
    """apt works in a private folder, so the system's own lists stay as they are."""
    places = {"Etc::SourceList": FOLDER / "sources.list", "Etc::SourceParts": "-"}
    places |= {"State::Lists": FOLDER / "lists", "Cache": FOLDER}
    apt = ["apt-get", *(f"-oDir::{name}={place}" for name, place in places.items())]
    if not any(FOLDER.glob("lists/*Sources*")):
        (FOLDER / "lists" / "partial").mkdir(parents=True, exist_ok=True)
        line = "deb-src $(REPO_URI) $(RELEASE) main"
        archives = run_program("apt-get", "indextargets", "--format", line).splitlines()
        archives = [line for line in archives if "-security" not in line]  # mirrors may lack it
        (FOLDER / "sources.list").write_text("\n".join(sorted(set(archives))))
        run_program(*apt, "update")
    if not any(FOLDER.glob(f"{package}-*/")):
        run_program(*apt, "source", package, cwd=FOLDER)
    return next(FOLDER.glob(f"{package}-*/"))


def install(package, triple, prefix):
    name, sources, headers, flags = RECIPES[package]
    library = prefix / "lib" / f"lib{name}.a"
    if library.exists():
        return
    source, objects = source_of(package), prefix / f"{package}.o"
    include = prefix / "include" / ("tre" if package == "tre" else "")
    for folder in (include, library.parent):
        folder.mkdir(parents=True, exist_ok=True)
    for header in source.glob(headers):
        shutil.copy(header, include)
    if package == "jansson":  # its settings are the same for every processor
        (include / "jansson_private_config.h").write_text("#define INITIAL_HASHTABLE_ORDER 3\n")
        shutil.copy(Path("/usr/include/jansson_config.h"), include)
    flags = ["-O1", "-w", "-r", "-nostdlib", f"-I{include}", *flags.split()]
    run_program(f"{triple}-gcc", *flags, *source.glob(sources), "-o", objects, cwd=source)
    run_program(f"{triple}-ar", "rcs", library, objects)
