// Brings a file into memory, by mapping it or as a private copy.
//
// Most of a copy's time goes on the kernel's clearing and filling of fresh pages. So the memory is
// in huge pages, and a large file is read by several threads, each taking a page at a time.
#include "base/os/file.h"

#include <stdatomic.h>
#include <string.h>

#include "base/os/pages.h"
#include "base/os/posix.h"
#include "base/os/thread.h"
#include "base/os/topology.h"
#include "base/status.h"

enum { PADDING = 64, BYTES_PER_THREAD = 16 << 20, MAX_THREADS = 8 };
// The functions here return 0, an error number or this. `out` holds whatever was mapped either way.
enum { FILE_CHANGED = -1 };

typedef struct {
  int descriptor;
  uint8_t *data;
  size_t size;
  atomic_size_t next_offset;
  atomic_int error;
} copy_t;

static size_t padded_size(size_t size) { return ey_align_up(size + PADDING, ey_page_size()); }

static int read_range(const copy_t *copy, size_t offset, size_t end) {
  while (offset < end) {
    ssize_t count = pread(copy->descriptor, copy->data + offset, end - offset, (off_t)offset);
    if (count == 0) return FILE_CHANGED;
    if (count < 0 && errno != EINTR) return errno;
    if (count > 0) offset += (size_t)count;
  }
  return 0;
}

static void *read_pages(void *argument) {
  copy_t *copy = argument;
  while (!atomic_load(&copy->error)) {
    size_t offset = atomic_fetch_add(&copy->next_offset, EY_HUGE_PAGE);
    if (offset >= copy->size) break;
    int error = read_range(copy, offset, EY_MIN(offset + EY_HUGE_PAGE, copy->size));
    if (error) atomic_store(&copy->error, error);
  }
  return NULL;
}

static int copy_open(int descriptor, const ey_file_info_t *info, ey_mapped_file_t *out) {
  size_t padded = padded_size(info->size);
  copy_t copy = {descriptor, ey_pages_allocate(padded, EY_PAGES_WRITABLE, true), info->size};
  if (!copy.data) return errno;
  *out = (ey_mapped_file_t){copy.data, info->size, padded};
  ey_pages_prefer_huge(out->data, out->mapped_size);
  size_t threads = EY_MIN(copy.size / BYTES_PER_THREAD, MAX_THREADS);
  ey_run_in_parallel(EY_MIN(threads, (size_t)ey_allowed_cpu_count()), read_pages, &copy);
  if (copy.error) return copy.error;
  ey_file_info_t after;
  if (!ey_descriptor_stat(descriptor, &after)) return errno;
  if (!ey_file_is_unchanged(info, &after)) return FILE_CHANGED;
  return ey_pages_protect(copy.data, out->mapped_size, 0) ? 0 : errno;
}

static int read_stream(int descriptor, ey_mapped_file_t *out) {
  size_t capacity = 1 << 16;
  uint8_t *data = ey_pages_allocate(capacity, EY_PAGES_WRITABLE, false);
  for (size_t size = 0; data;) {
    *out = (ey_mapped_file_t){data, size, capacity};
    ssize_t count = read(descriptor, data + size, capacity - size);
    if (count == 0) return 0;
    if (count < 0 && errno != EINTR) break;
    if (count > 0) size += (size_t)count;
    if (size + PADDING < capacity) continue;
    data = ey_pages_grow(data, capacity, capacity * 2);
    capacity *= 2;
  }
  return errno;
}

static int load_open(int descriptor, ey_file_mode_t mode, ey_mapped_file_t *out) {
  ey_file_info_t info;
  if (!ey_descriptor_stat(descriptor, &info)) return errno;
  if (!info.is_regular || info.size == 0) return read_stream(descriptor, out);
  if (mode == EY_FILE_COPY) return copy_open(descriptor, &info, out);
  size_t padded = padded_size(info.size);
  const uint8_t *start = ey_pages_map_file(descriptor, info.size, padded);
  if (!start) return errno == ENOTSUP ? copy_open(descriptor, &info, out) : errno;
  *out = (ey_mapped_file_t){start, info.size, padded};
  return 0;
}

ey_status_t ey_file_load(const char *path, ey_file_mode_t mode, ey_mapped_file_t *out) {
  *out = (ey_mapped_file_t){0};
  bool is_stdin = strcmp(path, "-") == 0;
  int descriptor = is_stdin ? STDIN_FILENO : open(path, O_RDONLY | O_CLOEXEC);
  if (descriptor < 0) return ey_status_from_errno(errno, "cannot open '%s'", path);
  int error = load_open(descriptor, mode, out);
  if (!is_stdin) close(descriptor);
  if (!error) return NULL;
  ey_file_unmap(out);
  if (error == FILE_CHANGED)
    return ey_status_make(EY_ABORTED, "'%s' changed while it was being read; try again", path);
  return ey_status_from_errno(error, "cannot read '%s'", path);
}

ey_status_t ey_file_map(const char *path, ey_mapped_file_t *out) {
  return ey_file_load(path, EY_FILE_MAP, out);
}

void ey_file_unmap(ey_mapped_file_t *file) {
  if (file->data) ey_pages_free(file->data, file->mapped_size);
  *file = (ey_mapped_file_t){0};
}
