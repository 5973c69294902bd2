// Reading and writing at any offset of an open file.
#include "base/os/file.h"

#include <inttypes.h>

#include "base/os/posix.h"
#include "base/status.h"

bool ey_file_is_unchanged(const ey_file_info_t *before, const ey_file_info_t *after) {
  return before->device == after->device && before->inode == after->inode &&
         before->size == after->size && before->modified_ns == after->modified_ns;
}

ey_status_t ey_descriptor_open(const char *path, bool is_writable, int *out) {
  *out = open(path, O_CLOEXEC | (is_writable ? O_RDWR | O_CREAT : O_RDONLY), 0666);
  if (*out < 0) return ey_status_from_errno(errno, "cannot open '%s'", path);
  ey_status_t status = is_writable ? ey_file_sync_name(path) : NULL;
  if (status) close(*out);
  return status;
}

void ey_descriptor_close(int descriptor) { close(descriptor); }

ey_status_t ey_descriptor_transfer(int descriptor, const char *path, bool is_read, uint64_t offset,
                                   char *bytes, size_t size) {
  while (size > 0) {
    ssize_t count = is_read ? pread(descriptor, bytes, size, (off_t)offset)
                            : pwrite(descriptor, bytes, size, (off_t)offset);
    if (count < 0 && errno == EINTR) continue;
    if (count < 0)
      return ey_status_from_errno(errno, "cannot %s '%s'", is_read ? "read" : "write", path);
    if (count == 0)
      return ey_status_make(EY_OUT_OF_RANGE, "'%s' ends before byte %" PRIu64, path, offset);
    bytes += count;
    offset += (uint64_t)count;
    size -= (size_t)count;
  }
  return NULL;
}

// Pipes, terminals and some file systems' folders have nothing to sync, and say so with EINVAL.
ey_status_t ey_descriptor_sync(int descriptor, const char *path) {
#if defined(__APPLE__)
  if (fcntl(descriptor, F_FULLFSYNC) == 0) return NULL;  // fsync stops at the drive's cache
#endif
  if (fsync(descriptor) == 0 || errno == EINVAL || errno == EROFS) return NULL;
  return ey_status_from_errno(errno, "cannot write '%s'", path);
}
