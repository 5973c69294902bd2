// An append happens in place, so a kill can leave part of an array at the end of the file. Nothing
// that followed could be read, so the next append looks for such a part and refuses to go on.
//
// npy arrays state their lengths. Raw bytes do not, so while they are being appended, the file
// NAME.appending beside them says where they start and end.
#include <stdio.h>
#include <string.h>

#include "base/os/file.h"
#include "base/status.h"
#include "tools/values/results.h"

typedef struct {
  ey_arena_t *arena;
  const char *path;
  ey_output_file_t file;
  size_t old_size;
  size_t whole_size;  // up to the end of the last whole array
} append_t;

typedef struct {
  uint64_t inode, start, end;
} pending_t;

static _Noreturn void refuse(const append_t *append, ey_status_t cause) {
  ey_arena_throw(append->arena,
                 ey_status_annotate(cause,
                                    "nothing appended after that could be read; to keep the whole "
                                    "arrays before it, truncate the file to %zu bytes",
                                    append->whole_size));
}

static void skip_whole_arrays(void *context) {
  append_t *append = context;
  ey_mapped_file_t *old = ey_file_map_in(append->arena, append->path);
  while (append->whole_size < old->size) {
    size_t position = append->whole_size;
    ey_npy_read(append->arena, append->path, old->data, old->size, &position);
    append->whole_size = position;
  }
  ey_file_unmap(old);
}

static void check_npy_end(append_t *append) {
  ey_status_t status = ey_arena_run(append->arena, skip_whole_arrays, append);
  if (status) refuse(append, status);
}

static void check_raw_end(append_t *append, const char *note_path, uint64_t inode) {
  if (!ey_file_exists(note_path)) return;
  const ey_mapped_file_t *note = ey_file_map_in(append->arena, note_path);
  pending_t pending = {0};
  if (note->size == sizeof pending) memcpy(&pending, note->data, sizeof pending);
  if (pending.inode != inode || append->old_size <= pending.start ||
      append->old_size >= pending.end)
    return;
  append->whole_size = pending.start;
  refuse(append, ey_status_make(EY_DATA_LOSS, "'%s' ends in part of an array", append->path));
}

static ey_status_t write_array(append_t *append, ey_text_t header, const ey_array_t *array) {
  EY_TRY(ey_output_write(&append->file, header.data, header.length));
  EY_TRY(ey_output_write(&append->file, array->data, ey_array_bytes(array)));
  return ey_output_sync(&append->file);
}

static void append_to_regular_file(append_t *append, uint64_t inode, ey_text_t header,
                                   const ey_array_t *array) {
  char real[EY_MAX_PATH];
  const char *path = ey_path_resolve(append->path, real) ? real : append->path;
  const char *note_path = ey_arena_format(append->arena, "%s.appending", path);
  if (header.length) {
    check_npy_end(append);
  } else {
    check_raw_end(append, note_path, inode);
    pending_t pending = {inode, append->old_size, append->old_size + ey_array_bytes(array)};
    // A file may be writable in a folder that is not.
    ey_status_free(ey_file_replace(note_path, &pending, sizeof pending));
  }
  ey_status_t status = write_array(append, header, array);
  if (status && !ey_output_truncate(&append->file, append->old_size))
    ey_arena_throw(append->arena, ey_status_annotate(status, "it now ends in part of an array"));
  if (!header.length) remove(note_path);
  ey_arena_check(append->arena, status);
  if (append->old_size == 0) ey_arena_check(append->arena, ey_file_sync_name(path));
}

static void close_file(void *file) { ey_output_discard(file); }

void ey_append_array(ey_arena_t *arena, const char *path, ey_text_t header,
                     const ey_array_t *array) {
  append_t *append = EY_MAKE(arena, append_t, arena, path);
  ey_arena_defer(arena, close_file, &append->file);
  ey_file_info_t info;
  ey_arena_check(arena, ey_output_open_at_end(path, &append->file, &info));
  append->old_size = info.size;
  if (info.is_regular)
    append_to_regular_file(append, info.inode, header, array);
  else
    ey_arena_check(arena, write_array(append, header, array));
  ey_output_discard(&append->file);
}
