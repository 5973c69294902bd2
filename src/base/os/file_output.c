// Replaces a file only once its new contents are whole and on the disk.
#include <stdatomic.h>
#include <string.h>

#include "base/os/posix.h"
#include "base/status.h"

// How much of a file's name its temporary keeps, since a name may have only 255 bytes.
enum { MAX_STEM = 200 };
enum { LARGE_WRITE = 1 << 20 };
#if defined(_WIN32)
enum { SYNC_ACCESS = O_WRONLY };  // what a descriptor needs, to be synced
#else
enum { SYNC_ACCESS = O_RDONLY };
#endif

// Calls `create` with a new name beside the file's path, until that name is not taken.
static int create_beside(ey_output_file_t *file, int (*create)(const ey_output_file_t *file)) {
  static atomic_uint serial;
  int folder_length = (int)(basename(file->path) - file->path), result;
  size_t size = (size_t)folder_length + MAX_STEM + 40;
  char *path = file->temporary_path = malloc(size);
  if (!path) return -1;
  do {
    snprintf(path, size, "%.*s.%ld-%u.tmp", folder_length + MAX_STEM, file->path, (long)getpid(),
             serial++);
    result = create(file);
  } while (result < 0 && errno == EEXIST);
  if (result >= 0) return result;
  free(path);
  file->temporary_path = NULL;
  return result;
}

static int create_empty(const ey_output_file_t *file) {
  return open(file->temporary_path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
}

#if defined(O_TMPFILE)
static int create_link(const ey_output_file_t *file) {
  char source[32];
  snprintf(source, sizeof source, "/proc/self/fd/%d", file->descriptor);
  return linkat(AT_FDCWD, source, AT_FDCWD, file->temporary_path, AT_SYMLINK_FOLLOW);
}

// A file with no name leaves nothing behind if the process is killed. Not every system has them.
static int open_nameless(ey_output_file_t *file) {
  if (access("/proc/self/fd", X_OK) != 0) return -1;
  int descriptor = ey_open_folder_of(file->path, O_WRONLY | O_TMPFILE);
  file->is_nameless = descriptor >= 0;
  return descriptor;
}

#else
static int create_link(const ey_output_file_t *file) { return (void)file, -1; }
static int open_nameless(ey_output_file_t *file) { return (void)file, -1; }
#endif

// A pipe, a device or a file that is in no folder can only be written where it is.
static bool is_replaceable(const ey_file_info_t *info) {
  return info->is_regular && info->has_name;
}

static int open_descriptor(ey_output_file_t *file, const ey_file_info_t *old, bool is_log) {
  if (strcmp(file->path, "-") == 0) return fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 0);
  if (old && !is_replaceable(old)) return open(file->path, O_WRONLY | O_TRUNC | O_CLOEXEC);
  file->has_new_name = true;
  if (is_log && !old) return open(file->path, O_WRONLY | O_CREAT | O_CLOEXEC, 0666);
  int descriptor = is_log ? -1 : open_nameless(file);
  if (descriptor < 0) descriptor = create_beside(file, create_empty);
  if (descriptor >= 0 && old) fchmod(descriptor, old->permissions);
  return descriptor;
}

static ey_status_t open_output(const char *path, bool is_log, ey_output_file_t *out) {
  *out = (ey_output_file_t){0};
  ey_file_info_t facts;
  char real[EY_MAX_PATH];
  bool exists = strcmp(path, "-") != 0 && ey_file_stat(path, &facts);
  if (!exists || !is_replaceable(&facts))
    out->path = strdup(path);
  else if (ey_path_resolve(path, real))
    out->path = strdup(real);
  if (out->path) out->descriptor = open_descriptor(out, exists ? &facts : NULL, is_log);
  out->is_open = out->path && out->descriptor >= 0;
  if (out->is_open) return NULL;
  ey_status_t status = ey_status_from_errno(errno, "cannot write '%s'", path);
  ey_output_discard(out);
  return status;
}

ey_status_t ey_output_open(const char *path, ey_output_file_t *out) {
  return open_output(path, false, out);
}

ey_status_t ey_output_open_log(const char *path, ey_output_file_t *out) {
  return open_output(path, true, out);
}

ey_status_t ey_output_open_at_end(const char *path, ey_output_file_t *out, ey_file_info_t *info) {
  *out = (ey_output_file_t){.path = strdup(path)};
  if (out->path) out->descriptor = open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
  out->is_open = out->path && out->descriptor >= 0;
  if (out->is_open) flock(out->descriptor, LOCK_EX);
  if (out->is_open && ey_descriptor_stat(out->descriptor, info)) return NULL;
  ey_status_t status = ey_status_from_errno(errno, "cannot write '%s'", path);
  ey_output_discard(out);
  return status;
}

static ey_status_t write_all(int descriptor, const char *path, const void *data, size_t size) {
  for (const char *bytes = data; size > 0;) {
    ssize_t count = write(descriptor, bytes, size);
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) return ey_status_from_errno(errno, "cannot write '%s'", path);
    bytes += count;
    size -= (size_t)count;
  }
  return NULL;
}

ey_status_t ey_output_write(ey_output_file_t *file, const void *data, size_t size) {
  EY_TRY(write_all(file->descriptor, file->path, data, size));
#if defined(SYNC_FILE_RANGE_WRITE)
  // The disk then works while the caller makes the next piece, and the last sync is short.
  if (size >= LARGE_WRITE) sync_file_range(file->descriptor, 0, 0, SYNC_FILE_RANGE_WRITE);
#endif
  return NULL;
}

ey_status_t ey_output_overwrite(ey_output_file_t *file, uint64_t offset, const void *data,
                                size_t size) {
  if (pwrite(file->descriptor, data, size, (off_t)offset) == (ssize_t)size || errno == ESPIPE)
    return NULL;
  return ey_status_from_errno(errno, "cannot write '%s'", file->path);
}

bool ey_output_truncate(ey_output_file_t *file, uint64_t size) {
  return ftruncate(file->descriptor, (off_t)size) == 0;
}

ey_status_t ey_output_sync(ey_output_file_t *file) {
  return ey_descriptor_sync(file->descriptor, file->path);
}

static ey_status_t put_in_place(ey_output_file_t *file) {
  EY_TRY(ey_output_sync(file));
  if (file->is_nameless && create_beside(file, create_link) != 0)
    return ey_status_from_errno(errno, "cannot write '%s'", file->path);
  file->is_open = false;
  if (close(file->descriptor) == 0 &&
      (!file->temporary_path || rename(file->temporary_path, file->path) == 0))
    return file->has_new_name ? ey_file_sync_name(file->path) : NULL;
  ey_status_t status = ey_status_from_errno(errno, "cannot write '%s'", file->path);
  if (file->temporary_path) unlink(file->temporary_path);
  return status;
}

ey_status_t ey_output_commit(ey_output_file_t *file) {
  ey_status_t status = put_in_place(file);
  ey_output_discard(file);
  return status;
}

void ey_output_discard(ey_output_file_t *file) {
  if (file->is_open) close(file->descriptor);
  if (file->is_open && file->temporary_path) unlink(file->temporary_path);
  free(file->path);
  free(file->temporary_path);
  *file = (ey_output_file_t){0};
}

ey_status_t ey_file_replace(const char *path, const void *data, size_t size) {
  ey_output_file_t file;
  EY_TRY(ey_output_open(path, &file));
  ey_status_t status = ey_output_write(&file, data, size);
  if (!status) return ey_output_commit(&file);
  ey_output_discard(&file);
  return status;
}

ey_status_t ey_file_move(const char *from, const char *to) {
  int descriptor = open(from, SYNC_ACCESS | O_CLOEXEC);
  if (descriptor < 0) return ey_status_from_errno(errno, "cannot open '%s'", from);
  ey_status_t status = ey_descriptor_sync(descriptor, from);
  close(descriptor);
  EY_TRY(status);
  if (rename(from, to) == 0) return ey_file_sync_name(to);
  return ey_status_from_errno(errno, "cannot move '%s' to '%s'", from, to);
}

ey_status_t ey_file_write_temporary(const char *path, const void *data, size_t size) {
  int descriptor = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
  if (descriptor < 0) return ey_status_from_errno(errno, "cannot write '%s'", path);
  ey_status_t status = write_all(descriptor, path, data, size);
  if (close(descriptor) == 0 || status) return status;
  return ey_status_from_errno(errno, "cannot write '%s'", path);
}

static ey_status_t create_one_directory(const char *path) {
  if (mkdir(path, 0777) == 0) return ey_file_sync_name(path);
  if (errno == EEXIST) return NULL;
  return ey_status_from_errno(errno, "cannot create the folder '%s'", path);
}

ey_status_t ey_directory_create(const char *path) {
  char *prefix = strdup(path);
  if (!prefix) return ey_out_of_memory("a path");
  for (char *slash = prefix; (slash = strpbrk(slash, EY_PATH_SEPARATORS)); slash++) {
    *slash = '\0';
    ey_status_free(create_one_directory(prefix));  // a failure here fails the last step too
    *slash = '/';
  }
  free(prefix);
  return create_one_directory(path);
}
