#include "base/os/folder.h"

#include "base/os/posix.h"

bool ey_file_remove(const char *path) { return unlink(path) == 0 || errno == ENOENT; }

uint64_t ey_tally_add(const char *path, uint64_t amount, bool creates) {
  static const char zeros[4096];
  int descriptor = open(path, O_WRONLY | O_APPEND | O_CLOEXEC | (creates ? O_CREAT : 0), 0666);
  if (descriptor < 0) return 0;
  for (ssize_t count = 1; amount > 0 && count > 0; amount -= (uint64_t)count)
    count = write(descriptor, zeros, EY_MIN(amount, sizeof zeros));
  off_t length = lseek(descriptor, 0, SEEK_END);
  close(descriptor);
  return length < 0 ? 0 : (uint64_t)length;
}
