// Reading a file by mapping it, and replacing a file only once its new contents are whole.
#ifndef EY_BASE_FILE_H
#define EY_BASE_FILE_H

#include "base/arena.h"

// A zeroed value is empty, and may be unmapped.
typedef struct ey_mapped_file {
  const uint8_t *data;  // page-aligned; not NULL once mapped, even if the file is empty
  size_t size;
  size_t mapped_size;
} ey_mapped_file_t;

// Maps `path` read-only. A pipe, or standard input for "-", is read to its end instead.
ey_status_t ey_file_map(const char *path, ey_mapped_file_t *out);
void ey_file_unmap(ey_mapped_file_t *file);

// A zeroed value is closed, and may be discarded.
typedef struct ey_output_file {
  bool is_open;
  bool is_nameless;  // until it is committed
  int descriptor;
  char *path;
  char *temporary_path;  // NULL if it is nameless, or is written where it will stay
} ey_output_file_t;

// Starts a replacement for `path`, or for the file it links to. "-" is standard output.
ey_status_t ey_output_open(const char *path, ey_output_file_t *out);
// The same for a file that is of use even when cut short, so that what was written outlives a
// crash. It grows at `path` if nothing is there to lose, and otherwise at `path`.PID-N.tmp.
ey_status_t ey_output_open_log(const char *path, ey_output_file_t *out);
ey_status_t ey_output_write(ey_output_file_t *file, const void *data, size_t size);
// Puts the new contents in place, and closes the file whether or not that works.
ey_status_t ey_output_commit(ey_output_file_t *file);
// Closes the file and leaves what was at its path untouched.
void ey_output_discard(ey_output_file_t *file);
// Opens, writes and commits.
ey_status_t ey_file_replace(const char *path, const void *data, size_t size);

// As ey_file_map and ey_output_open, but a failure unwinds the arena, and freeing the arena unmaps
// the file or discards what has not been committed.
ey_mapped_file_t *ey_file_map_in(ey_arena_t *arena, const char *path);
ey_output_file_t *ey_output_open_in(ey_arena_t *arena, const char *path);

// Creates `path` and any missing parents.
ey_status_t ey_directory_create(const char *path);

#endif  // EY_BASE_FILE_H
