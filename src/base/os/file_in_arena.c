// Files that an arena cleans up. These are apart from the other file functions so that the runtime
// can use those without linking to arenas.
#include "base/os/file.h"

static void unmap(void *file) { ey_file_unmap(file); }

ey_mapped_file_t *ey_mapped_file_in(ey_arena_t *arena) {
  ey_mapped_file_t *file = EY_NEW(arena, ey_mapped_file_t);
  ey_arena_defer(arena, unmap, file);
  return file;
}

ey_mapped_file_t *ey_file_map_in(ey_arena_t *arena, const char *path) {
  ey_mapped_file_t *file = ey_mapped_file_in(arena);
  ey_arena_check(arena, ey_file_map(path, file));
  return file;
}

static void discard(void *file) { ey_output_discard(file); }

ey_output_file_t *ey_output_open_in(ey_arena_t *arena, const char *path) {
  ey_output_file_t *file = EY_NEW(arena, ey_output_file_t);
  ey_arena_defer(arena, discard, file);
  ey_arena_check(arena, ey_output_open(path, file));
  return file;
}
