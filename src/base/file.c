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

static int open_temporary(ey_output_file_t *file) {
  static atomic_uint serial;
  size_t size = strlen(file->path) + 40;
  if (!(file->temporary_path = malloc(size))) return -1;
  int descriptor;
  do {
    snprintf(file->temporary_path, size, "%s.%ld-%u.tmp", file->path, (long)getpid(), serial++);
    descriptor = open(file->temporary_path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
  } while (descriptor < 0 && errno == EEXIST);
  return descriptor;
}

ey_status_t ey_output_open(const char *path, ey_output_file_t *out) {
  *out = (ey_output_file_t){0};
  struct stat facts;
  bool is_stdout = strcmp(path, "-") == 0;
  bool exists = !is_stdout && stat(path, &facts) == 0;
  bool is_regular = exists && S_ISREG(facts.st_mode);
  out->path = is_regular ? realpath(path, NULL) : strdup(path);
  if (!out->path) return ey_status_from_errno(errno, "cannot write '%s'", path);
  if (is_stdout) {
    out->descriptor = fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 0);
  } else {
    out->descriptor =
        exists && !is_regular ? open(path, O_WRONLY | O_CLOEXEC) : open_temporary(out);
  }
  out->is_open = out->descriptor >= 0;
  if (out->is_open) {
    if (is_regular) fchmod(out->descriptor, facts.st_mode & 0777);
    return NULL;
  }
  ey_status_t status = ey_status_from_errno(errno, "cannot write '%s'", path);
  ey_output_discard(out);
  return status;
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
