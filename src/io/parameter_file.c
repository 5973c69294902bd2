#include "io/parameter_file.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <strings.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/impostors.h"
#include "base/status.h"

enum { HUGE_PAGE = 2 << 20, PADDING = 64 };

static int read_whole(int descriptor, uint8_t *data, size_t size) {
  for (size_t done = 0; done < size;) {
    ssize_t count = read(descriptor, data + done, size - done);
    if (count == 0) return EIO;
    if (count < 0 && errno != EINTR) return errno;
    if (count > 0) done += (size_t)count;
  }
  return 0;
}

// Kernels read a little past the end of a weight, so the file is placed inside a larger anonymous
// mapping. Returns 0, or the error number.
static int map_padded(int descriptor, ey_parameter_file_t *file, ey_mapped_file_t *region) {
  struct stat facts;
  if (fstat(descriptor, &facts) != 0) return errno;
  if (!S_ISREG(facts.st_mode)) return S_ISDIR(facts.st_mode) ? EISDIR : EINVAL;
  size_t size = (size_t)facts.st_size, reserved = size + PADDING + HUGE_PAGE;
  bool preloads = file->flags & EY_PARAMETERS_PRELOAD;
  int protection = preloads ? PROT_READ | PROT_WRITE : PROT_READ;
  uint8_t *start = mmap(NULL, reserved, protection, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED) return errno;
  *region = (ey_mapped_file_t){start, reserved, reserved};
  start += -(uintptr_t)start % HUGE_PAGE;
  file->data = start;
  file->size = size;
  if (!preloads && size &&
      mmap(start, size, PROT_READ, MAP_PRIVATE | MAP_FIXED, descriptor, 0) == MAP_FAILED) {
    return errno;
  }
  madvise(start, size, MADV_HUGEPAGE);
  return preloads ? read_whole(descriptor, start, size) : 0;
}

static void unmap(void *region) { ey_file_unmap(region); }

ey_parameter_file_t ey_parameter_file_open(ey_parameters_t *owner, const char *path,
                                           uint32_t flags) {
  ey_arena_t *arena = &owner->arena;
  ey_parameter_file_t file = {owner, arena, ey_arena_string(arena, path, strlen(path)), flags};
  ey_mapped_file_t *region = EY_NEW(arena, ey_mapped_file_t);
  ey_arena_defer(arena, unmap, region);
  int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  int error = descriptor < 0 ? errno : map_padded(descriptor, &file, region);
  if (descriptor >= 0) close(descriptor);
  if (error) ey_arena_throw(arena, ey_status_from_errno(error, "cannot read '%s'", path));
  const char *mishap = file.size ? ey_explain_failed_download(file.data, file.size) : NULL;
  if (mishap) ey_parameter_file_fail(&file, EY_INVALID_ARGUMENT, "the file %s", mishap);
  EY_PUSH(arena, owner->files, file);
  return file;
}

ey_parameter_file_t ey_parameter_file_open_sibling(const ey_parameter_file_t *file,
                                                   const char *name) {
  if (*name == '/' || strstr(ey_arena_format(file->arena, "/%s/", name), "/../")) {
    ey_parameter_file_fail(file, EY_PERMISSION_DENIED, "it refers to '%s', outside its own folder",
                           name);
  }
  const char *slash = strrchr(file->path, '/');
  int folder_length = slash ? (int)(slash + 1 - file->path) : 0;
  const char *path = ey_arena_format(file->arena, "%.*s%s", folder_length, file->path, name);
  return ey_parameter_file_open(file->owner, path, file->flags);
}

void ey_parameter_file_fail(const ey_parameter_file_t *file, ey_status_code_t code,
                            const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  ey_status_t status = ey_status_make_va(code, format, arguments);
  va_end(arguments);
  ey_arena_throw(file->arena, ey_status_annotate(status, "reading '%s'", file->path));
}

const uint8_t *ey_parameter_file_bytes(const ey_parameter_file_t *file, uint64_t offset,
                                       uint64_t length, const char *what) {
  if (offset <= file->size && length <= file->size - offset) return file->data + offset;
  ey_parameter_file_fail(file, EY_OUT_OF_RANGE,
                         "the file has %" PRIu64 " bytes, but %s takes %" PRIu64
                         " from offset %" PRIu64
                         ", so it is truncated or damaged; download it again",
                         file->size, what, length, offset);
}

const char *ey_parameter_file_text(const ey_parameter_file_t *file, uint64_t offset,
                                   uint64_t length) {
  const char *text = (const char *)ey_parameter_file_bytes(file, offset, length, "a name");
  if (memchr(text, '\0', length)) {
    ey_parameter_file_fail(file, EY_INVALID_ARGUMENT, "a name contains a NUL byte");
  }
  return ey_arena_string(file->arena, text, length);
}

ey_parameter_entry_t ey_parameter_file_entry(const ey_parameter_file_t *file, const char *key,
                                             uint64_t offset, uint64_t length) {
  const char *what = ey_arena_format(file->arena, "parameter '%s'", key);
  const uint8_t *data = ey_parameter_file_bytes(file, offset, length, what);
  return (ey_parameter_entry_t){key, {data, length}, offset};
}

bool ey_path_has_extension(const char *path, const char *extension) {
  const char *dot = strrchr(path, '.');
  return dot && strcasecmp(dot, extension) == 0;
}
