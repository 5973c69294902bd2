#include "compiler/targets/cpu/c_compiler.h"

#include <stdlib.h>
#include <string.h>

#include "base/os/cpu_features.h"
#include "base/os/file.h"
#include "base/text.h"
#include "compiler/options/dump.h"
#include "compiler/targets/cpu/dialect.h"
#include "compiler/targets/cpu/triples.h"
#include "compiler/targets/cpu/units.h"
#include "compiler/targets/toolchain/cache.h"
#include "compiler/targets/toolchain/process.h"
#include "compiler/targets/toolchain/wheels.h"

// The schedule has already unrolled and vectorised, so the compiler is spared trying. gcc's choice
// of induction variables is quadratic in a loop's addresses unless it is bounded.
#define COMPILE_FLAGS                                                                            \
  "-std=gnu11 -O2 -w -Wno-psabi -fPIC -ffreestanding -fwrapv -ffp-contract=off -fno-math-errno " \
  "-fno-tree-vectorize -fno-unroll-loops -fno-stack-protector -fno-asynchronous-unwind-tables "  \
  "-fno-tree-ter -fno-ident -pipe --param iv-consider-all-candidates-bound=4 "                   \
  "--param iv-always-prune-cand-set-bound=2"
#define LINK_FLAGS "-shared -nostdlib -s -Wl,-z,defs -Wl,--hash-style=sysv -Wl,--build-id=none"
// The same, for a linker that is run directly.
#define LLD_FLAGS "-shared -s -z defs --hash-style=sysv --build-id=none"
// A library that a page links into the runtime's memory, which has a maximum in case it is shared.
// Only with Emscripten's triple does an older clang make position-independent code.
#define WASM_TARGET "--target=wasm32-unknown-emscripten -fvisibility=default"
#define WASM_LINK_FLAGS(next) \
  "-shared" next "--experimental-pic" next "-Bsymbolic" next "--max-memory=4294967296" next "-s"

typedef struct {
  const char *path;  // NULL if there is no such compiler
  const char *flags, *link_flags;
} compiler_t;

static compiler_t plain_compiler(const char *path) { return (compiler_t){path, "", LINK_FLAGS}; }

// One clang builds for every architecture.
static compiler_t cross_clang(ey_arena_t *arena, const char *path, const char *architecture) {
  if (ey_is_wasm(architecture))
    return (compiler_t){path, WASM_TARGET, "--target=wasm32 -nostdlib -Wl," WASM_LINK_FLAGS(",")};
  const char *target = ey_arena_format(arena, "--target=%s-linux-gnu", architecture);
  return (compiler_t){path, target, ey_arena_format(arena, "%s -fuse-ld=lld " LINK_FLAGS, target)};
}

// zig holds clang and lld. Unlike `zig cc`, they take the usual flags and write no cache.
static compiler_t zig(ey_arena_t *arena, const char *path, const char *architecture) {
  if (ey_is_wasm(architecture))
    return (compiler_t){path, "clang " WASM_TARGET, "wasm-ld " WASM_LINK_FLAGS(" ")};
  return (compiler_t){path, ey_arena_format(arena, "clang --target=%s-linux-gnu", architecture),
                      "ld.lld " LLD_FLAGS};
}

static compiler_t find_cross_compiler(ey_arena_t *arena, const char *architecture) {
  const char *clang = ey_find_program(arena, "clang");
  if (clang && ey_find_program(arena, "ld.lld")) return cross_clang(arena, clang, architecture);
  return plain_compiler(
      ey_find_program(arena, ey_arena_format(arena, "%s-linux-gnu-gcc", architecture)));
}

static compiler_t find_native_compiler(ey_arena_t *arena) {
  static const char *const names[] = {"cc", "gcc", "clang"};
  const char *path = NULL;
  for (size_t i = 0; i < EY_COUNT_OF(names) && !path; i++) path = ey_find_program(arena, names[i]);
  return plain_compiler(path);
}

// On Windows and macOS, the system's own compiler does not make ELF objects.
static bool is_foreign(const char *architecture) {
  return strcmp(architecture, EY_HOST_ARCHITECTURE) != 0 || *EY_HOST_SYSTEM;
}

static compiler_t chosen_compiler(ey_arena_t *arena, const char *name, const char *architecture) {
  const char *path = ey_find_program(arena, name);
  if (!path)
    ey_arena_fail(arena, EY_NOT_FOUND, "EYRIE_CC names the C compiler '%s', which was not found",
                  name);
  if (!strcmp(basename(name), "zig")) return zig(arena, path, architecture);
  if (is_foreign(architecture) && ey_starts_with(basename(name), "clang"))
    return cross_clang(arena, path, architecture);
  return plain_compiler(path);
}

static compiler_t find_compiler(const ey_options_t *options, const char *architecture) {
  ey_arena_t *arena = options->arena;
  const char *chosen = getenv("EYRIE_CC");
  if (chosen && *chosen) return chosen_compiler(arena, chosen, architecture);
  compiler_t found = is_foreign(architecture) ? find_cross_compiler(arena, architecture)
                                              : find_native_compiler(arena);
  if (!found.path) found = zig(arena, ey_find_in_wheels(options, "ziglang/zig"), architecture);
  if (found.path) return found;
  ey_arena_fail(arena, EY_NOT_FOUND,
                "no C compiler for %s was found; run `pip install 'eyrie-ml[cc]'`, install %s, "
                "name one in EYRIE_CC, or use --target=vmvx, which needs none",
                architecture, is_foreign(architecture) ? "clang and lld" : "gcc or clang");
}

// Before version 16, clang uses RISC-V's vector registers only if it is told their least length.
static const char *vector_length_flags(compiler_t compiler, const char *processor_flags) {
  if (!strstr(compiler.flags, "--target=") || !strstr(processor_flags, "rv64gcv")) return "";
  return strstr(processor_flags, "zvl256b") ? " -mllvm -riscv-v-vector-bits-min=256"
                                            : " -mllvm -riscv-v-vector-bits-min=128";
}

static ey_strings_t begin_command(ey_arena_t *arena, compiler_t compiler, const char *flags,
                                  const char *output) {
  ey_strings_t command = {0};
  EY_PUSH(arena, command, compiler.path);
  ey_add_words(arena, &command, flags);
  EY_PUSH(arena, command, "-o");
  EY_PUSH(arena, command, output);
  return command;
}

typedef struct {
  const ey_options_t *options;
  compiler_t compiler;
  const char *flags;
  ey_cache_key_t key;  // of the above
  ey_c_units_t units;
  const char *folder;
} build_t;

static const char *unit_path(const build_t *build, int unit, const char *extension) {
  return ey_arena_format(build->options->arena, "%s/%d.%s", build->folder, unit, extension);
}

static ey_cache_key_t object_key(const build_t *build, int unit) {
  ey_cache_key_t key = build->key;
  ey_cache_key_add(&key, build->units.items[unit].source.data,
                   build->units.items[unit].source.length);
  return key;
}

// Each unit's object file, from the cache where it is there. A lone unit is cached only as linked.
static ey_text_t *compile_units(const build_t *build) {
  ey_arena_t *arena = build->options->arena;
  ey_text_t *objects = EY_NEW_ARRAY(arena, ey_text_t, build->units.count);
  EY_LIST(ey_strings_t) commands = {0};
  for (int i = 0; i < build->units.count; i++) {
    objects[i] = ey_cache_get(arena, object_key(build, i));
    if (objects[i].length) continue;
    ey_text_t source = build->units.items[i].source;
    ey_arena_check(arena,
                   ey_file_write_temporary(unit_path(build, i, "c"), source.data, source.length));
    ey_strings_t command =
        begin_command(arena, build->compiler, build->flags, unit_path(build, i, "built"));
    EY_PUSH(arena, command, unit_path(build, i, "c"));
    EY_PUSH(arena, commands, command);
  }
  ey_run_commands(build->options, "building kernels", build->folder, commands.items,
                  commands.count);
  for (int i = 0; i < build->units.count; i++) {
    if (objects[i].length) continue;
    objects[i] = ey_read_file(arena, unit_path(build, i, "built"));
    if (build->units.count > 1) ey_cache_put(arena, object_key(build, i), objects[i]);
  }
  return objects;
}

static ey_text_t link_objects(const build_t *build, const ey_text_t *objects) {
  const ey_options_t *options = build->options;
  ey_arena_t *arena = options->arena;
  const char *library = ey_arena_format(arena, "%s/kernels.so", build->folder);
  ey_strings_t link = begin_command(arena, build->compiler, build->compiler.link_flags, library);
  for (int i = 0; i < build->units.count; i++) {
    ey_name_kernels(&build->units.items[i], objects[i]);
    ey_dump(options, options->dump_intermediates, ey_arena_format(arena, "kernels_%d.o", i),
            objects[i]);
    ey_arena_check(arena, ey_file_write_temporary(unit_path(build, i, "o"), objects[i].data,
                                                  objects[i].length));
    EY_PUSH(arena, link, unit_path(build, i, "o"));
  }
  ey_run_commands(options, "linking kernels", build->folder, &link, 1);
  return ey_read_file(arena, library);
}

ey_text_t ey_compile_c(const ey_options_t *options, const char *architecture,
                       const char *processor_flags, int lanes, const ey_text_t *kernels,
                       int count) {
  ey_arena_t *arena = options->arena;
  build_t build = {options, find_compiler(options, architecture)};
  build.flags =
      ey_arena_format(arena, "%s -c " COMPILE_FLAGS " %s%s", build.compiler.flags, processor_flags,
                      vector_length_flags(build.compiler, processor_flags));
  ey_cache_key_add_file(&build.key, build.compiler.path);
  ey_cache_key_add(&build.key, build.flags, strlen(build.flags));
  ey_cache_key_t key = build.key;
  ey_cache_key_add(&key, build.compiler.link_flags, strlen(build.compiler.link_flags));
  ey_text_t prelude = {arena};
  ey_print_c_prelude(&prelude, lanes, kernels, count);
  ey_cache_key_add(&key, prelude.data, prelude.length);
  for (int i = 0; i < count; i++) ey_cache_key_add(&key, kernels[i].data, kernels[i].length);
  ey_text_t library = ey_cache_get(arena, key);
  if (library.length && !options->dump_intermediates) return library;
  build.units = ey_make_c_units(arena, lanes, kernels, count);
  build.folder = ey_temporary_folder(arena);
  library = link_objects(&build, compile_units(&build));
  ey_cache_put(arena, key, library);
  return library;
}
