#include "base/file.h"

#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/memory.h"
#include "base/status.h"

// How much of a file's name its temporary keeps, since a name may have only 255 bytes.
enum { MAX_STEM = 200 };

// Returns 0, or the error number. `out` holds whatever was mapped either way.
static int read_stream(int descriptor, ey_mapped_file_t *out) {
  size_t capacity = 1 << 16;
  uint8_t *data = mmap(NULL, capacity, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  for (size_t size = 0; data != MAP_FAILED;) {
    *out = (ey_mapped_file_t){data, size, capacity};
    ssize_t count = read(descriptor, data + size, capacity - size);
    if (count == 0) return 0;
    if (count < 0 && errno != EINTR) break;
    if (count > 0) size += (size_t)count;
    if (size < capacity) continue;
    data = mremap(data, capacity, capacity * 2, MREMAP_MAYMOVE);
    capacity *= 2;
  }
  return errno;
}

static int map_descriptor(int descriptor, ey_mapped_file_t *out) {
  struct stat facts;
  if (fstat(descriptor, &facts) != 0) return errno;
  if (!S_ISREG(facts.st_mode) || facts.st_size == 0) return read_stream(descriptor, out);
  size_t size = (size_t)facts.st_size;
  void *data = mmap(NULL, size, PROT_READ, MAP_PRIVATE, descriptor, 0);
  if (data == MAP_FAILED) return errno;
  *out = (ey_mapped_file_t){data, size, size};
  return 0;
}

ey_status_t ey_file_map(const char *path, ey_mapped_file_t *out) {
  *out = (ey_mapped_file_t){0};
  bool is_stdin = strcmp(path, "-") == 0;
  int descriptor = is_stdin ? STDIN_FILENO : open(path, O_RDONLY | O_CLOEXEC);
  if (descriptor < 0) return ey_status_from_errno(errno, "cannot open '%s'", path);
  int error = map_descriptor(descriptor, out);
  if (!is_stdin) close(descriptor);
  if (!error) return NULL;
  ey_file_unmap(out);
  return ey_status_from_errno(error, "cannot read '%s'", path);
}

void ey_file_unmap(ey_mapped_file_t *file) {
  if (file->data) munmap((void *)file->data, file->mapped_size);
  *file = (ey_mapped_file_t){0};
}

// Calls `create` with a new name beside the file's path, until that name is not taken.
static int create_beside(ey_output_file_t *file, int (*create)(const ey_output_file_t *file)) {
  static atomic_uint serial;
  const char *slash = strrchr(file->path, '/');
  int folder_length = slash ? (int)(slash + 1 - file->path) : 0, result;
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

static int create_link(const ey_output_file_t *file) {
  char source[32];
  snprintf(source, sizeof source, "/proc/self/fd/%d", file->descriptor);
  return linkat(AT_FDCWD, source, AT_FDCWD, file->temporary_path, AT_SYMLINK_FOLLOW);
}

// A file with no name leaves nothing behind if the process is killed. Not every system has them.
static int open_nameless(ey_output_file_t *file) {
  if (access("/proc/self/fd", X_OK) != 0) return -1;
  const char *slash = strrchr(file->path, '/');
  char *folder = slash ? strndup(file->path, (size_t)(slash + 1 - file->path)) : strdup(".");
  int descriptor = folder ? open(folder, O_WRONLY | O_TMPFILE | O_CLOEXEC, 0666) : -1;
  free(folder);
  file->is_nameless = descriptor >= 0;
  return descriptor;
}

// A pipe, a device or a file that is in no folder can only be written where it is.
static bool is_replaceable(const struct stat *facts) {
  return S_ISREG(facts->st_mode) && facts->st_nlink > 0;
}

static int open_descriptor(ey_output_file_t *file, const struct stat *old, bool is_log) {
  if (strcmp(file->path, "-") == 0) return fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 0);
  if (old && !is_replaceable(old)) return open(file->path, O_WRONLY | O_TRUNC | O_CLOEXEC);
  if (is_log && !old) return open(file->path, O_WRONLY | O_CREAT | O_CLOEXEC, 0666);
  int descriptor = is_log ? -1 : open_nameless(file);
  if (descriptor < 0) descriptor = create_beside(file, create_empty);
  if (descriptor >= 0 && old) fchmod(descriptor, old->st_mode & 0777);
  return descriptor;
}

static ey_status_t open_output(const char *path, bool is_log, ey_output_file_t *out) {
  *out = (ey_output_file_t){0};
  struct stat facts;
  bool exists = strcmp(path, "-") != 0 && stat(path, &facts) == 0;
  out->path = exists && is_replaceable(&facts) ? realpath(path, NULL) : strdup(path);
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

ey_status_t ey_output_write(ey_output_file_t *file, const void *data, size_t size) {
  for (const char *bytes = data; size > 0;) {
    ssize_t count = write(file->descriptor, bytes, size);
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) return ey_status_from_errno(errno, "cannot write '%s'", file->path);
    bytes += count;
    size -= (size_t)count;
  }
  return NULL;
}

ey_status_t ey_output_commit(ey_output_file_t *file) {
  ey_status_t status = NULL;
  if (file->is_nameless && create_beside(file, create_link) != 0) {
    status = ey_status_from_errno(errno, "cannot write '%s'", file->path);
    ey_output_discard(file);
    return status;
  }
  file->is_open = false;
  if (close(file->descriptor) != 0 ||
      (file->temporary_path && rename(file->temporary_path, file->path) != 0)) {
    status = ey_status_from_errno(errno, "cannot write '%s'", file->path);
    if (file->temporary_path) unlink(file->temporary_path);
  }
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

ey_status_t ey_directory_create(const char *path) {
  char *prefix = strdup(path);
  if (!prefix) return ey_out_of_memory("a path");
  for (char *slash = strchr(prefix, '/'); slash; slash = strchr(slash + 1, '/')) {
    *slash = '\0';
    mkdir(prefix, 0777);  // a parent that cannot be made fails the last step too
    *slash = '/';
  }
  free(prefix);
  if (mkdir(path, 0777) == 0 || errno == EEXIST) return NULL;
  return ey_status_from_errno(errno, "cannot create the folder '%s'", path);
}
