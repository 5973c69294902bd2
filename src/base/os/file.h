// Files: reading one into memory, writing one safely, and finding out about paths.
//
// Writing never changes a file in place unless it says so. New contents go to a temporary file,
// which is synced to the disk and then renamed over the old one, so a crash leaves one or the
// other.
#pragma once

#include "base/arena.h"

// ---- Paths ----

#define EY_MAX_PATH 4096
// Paths are in UTF-8 on Windows.
#if defined(_WIN32)
#define EY_PATH_SEPARATORS "/\\"
#else
#define EY_PATH_SEPARATORS "/"
#endif

typedef struct {
  bool is_regular, is_folder;
  uint64_t device, inode;  // together they identify the file
  uint64_t size;
  uint64_t modified_ns;  // when its contents last changed
  uint64_t changed_ns;   // when anything about it did
  unsigned permissions;
  bool has_name;  // in some folder; a file that is open may have lost its last
} ey_file_info_t;

// These two follow links, and return false with errno set.
bool ey_file_stat(const char *path, ey_file_info_t *out);
bool ey_path_resolve(const char *path, char absolute[EY_MAX_PATH]);

static inline bool ey_file_exists(const char *path) {
  return ey_file_stat(path, &(ey_file_info_t){0});
}

// Whether both describe the same file, with no write in between.
bool ey_file_is_unchanged(const ey_file_info_t *before, const ey_file_info_t *after);
// Creates `path` and any missing parents.
ey_status_t ey_directory_create(const char *path);

// ---- Reading a whole file ----

// Read-only, and followed by 64 readable bytes. A zeroed value is empty, and may be unmapped.
typedef struct ey_mapped_file {
  const uint8_t *data;  // page-aligned; not NULL once mapped, even if the file is empty
  size_t size;
  size_t mapped_size;
} ey_mapped_file_t;

typedef enum {
  EY_FILE_COPY,  // private memory, which nothing that later happens to the file can change
  EY_FILE_MAP,   // the file's own pages, read on demand and shared between processes
} ey_file_mode_t;

// A pipe, or standard input for "-", is read to its end in either mode.
ey_status_t ey_file_load(const char *path, ey_file_mode_t mode, ey_mapped_file_t *out);
// Loads with EY_FILE_MAP.
ey_status_t ey_file_map(const char *path, ey_mapped_file_t *out);
void ey_file_unmap(ey_mapped_file_t *file);

// ---- Writing ----

// A zeroed value is closed, and may be discarded.
typedef struct ey_output_file {
  bool is_open;
  bool is_nameless;   // until it is committed
  bool has_new_name;  // so its folder must be synced too
  int descriptor;
  char *path;
  char *temporary_path;  // NULL if it is nameless, or is written where it will stay
} ey_output_file_t;

// Starts a replacement for `path`, or for the file it links to. "-" is standard output.
ey_status_t ey_output_open(const char *path, ey_output_file_t *out);
// The same for a file that is of use even when cut short, so that what was written outlives a
// crash. It grows at `path` if nothing is there to lose, and otherwise at `path`.PID-N.tmp.
ey_status_t ey_output_open_log(const char *path, ey_output_file_t *out);
// Adds to the file in place, so discarding undoes nothing. It first waits for any other process
// that has the file open in this way, and then describes it in `info`.
ey_status_t ey_output_open_at_end(const char *path, ey_output_file_t *out, ey_file_info_t *info);
ey_status_t ey_output_write(ey_output_file_t *file, const void *data, size_t size);
// Replaces bytes that were already written. Does nothing to a pipe, which cannot go back.
ey_status_t ey_output_overwrite(ey_output_file_t *file, uint64_t offset, const void *data,
                                size_t size);
bool ey_output_truncate(ey_output_file_t *file, uint64_t size);
// Waits for the disk. Of files that belong together, sync all before committing any.
ey_status_t ey_output_sync(ey_output_file_t *file);
// Syncs the new contents and puts them in place. Closes the file whether or not that works.
ey_status_t ey_output_commit(ey_output_file_t *file);
// Closes the file and leaves what was at its path untouched.
void ey_output_discard(ey_output_file_t *file);
// Opens, writes and commits.
ey_status_t ey_file_replace(const char *path, const void *data, size_t size);
// Syncs a file that other code wrote, and renames it.
ey_status_t ey_file_move(const char *from, const char *to);
// Writes in place and does not wait for the disk, for a file that the caller will soon delete.
ey_status_t ey_file_write_temporary(const char *path, const void *data, size_t size);

// Makes the name `path` in its folder outlast a power cut.
ey_status_t ey_file_sync_name(const char *path);

// ---- Random access, in place. `path` is for messages. ----

// A writable file is created if it does not exist.
ey_status_t ey_descriptor_open(const char *path, bool is_writable, int *out);
void ey_descriptor_close(int descriptor);
bool ey_descriptor_stat(int descriptor, ey_file_info_t *out);
// Reads or writes all `size` bytes. OUT_OF_RANGE if a read meets the end of the file.
ey_status_t ey_descriptor_transfer(int descriptor, const char *path, bool is_read, uint64_t offset,
                                   char *bytes, size_t size);
// Waits until the contents are on the disk.
ey_status_t ey_descriptor_sync(int descriptor, const char *path);

// ---- In an arena ----

// As ey_file_map and ey_output_open, but a failure unwinds the arena, and freeing the arena unmaps
// the file or discards what has not been committed.
ey_mapped_file_t *ey_file_map_in(ey_arena_t *arena, const char *path);
ey_output_file_t *ey_output_open_in(ey_arena_t *arena, const char *path);
// An empty value for the caller to load into. Freeing the arena unmaps it.
ey_mapped_file_t *ey_mapped_file_in(ey_arena_t *arena);
// A new folder, which is removed with its files when the arena is freed.
const char *ey_temporary_folder(ey_arena_t *arena);
// The path of an empty file that goes when the arena is freed, or on Linux if the process is
// killed.
const char *ey_temporary_file(ey_arena_t *arena);
// The path of an executable, looked for in PATH unless it has a slash; NULL if there is none.
const char *ey_find_program(ey_arena_t *arena, const char *name);
