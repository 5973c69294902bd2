// Reading a file by mapping it, and replacing a file only once its new contents are whole.
#ifndef EY_BASE_FILE_H
#define EY_BASE_FILE_H

#include "eyrie/base.h"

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
  int descriptor;
  char *path;
  char *temporary_path;  // NULL when writing straight to a pipe or device
} ey_output_file_t;

// Starts a replacement for `path`, or for the file it links to. "-" is standard output.
ey_status_t ey_output_open(const char *path, ey_output_file_t *out);
ey_status_t ey_output_write(ey_output_file_t *file, const void *data, size_t size);
// Puts the new contents in place, and closes the file whether or not that works.
ey_status_t ey_output_commit(ey_output_file_t *file);
// Closes the file and leaves what was at its path untouched.
void ey_output_discard(ey_output_file_t *file);
// Opens, writes and commits.
ey_status_t ey_file_replace(const char *path, const void *data, size_t size);

// Creates `path` and any missing parents.
ey_status_t ey_directory_create(const char *path);

#endif  // EY_BASE_FILE_H
