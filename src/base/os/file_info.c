// Facts about paths, and their names and times.
#include <limits.h>
#include <string.h>

#include "base/os/folder.h"
#include "base/os/posix.h"
#include "base/status.h"

#if defined(__APPLE__)
#define st_mtim st_mtimespec
#define st_ctim st_ctimespec
#endif

_Static_assert(EY_MAX_PATH >= PATH_MAX, "realpath fills PATH_MAX bytes");

static uint64_t as_nanoseconds(struct timespec time) {
  return (uint64_t)time.tv_sec * 1000000000u + (uint64_t)time.tv_nsec;
}

static ey_file_info_t describe(const struct stat *facts) {
  return (ey_file_info_t){S_ISREG(facts->st_mode),
                          S_ISDIR(facts->st_mode),
                          facts->st_dev,
                          facts->st_ino,
                          (uint64_t)facts->st_size,
                          as_nanoseconds(facts->st_mtim),
                          as_nanoseconds(facts->st_ctim),
                          facts->st_mode & 0777,
                          facts->st_nlink > 0};
}

bool ey_file_stat(const char *path, ey_file_info_t *out) {
  struct stat facts = {0};
  bool exists = stat(path, &facts) == 0;
  *out = describe(&facts);
  return exists;
}

bool ey_descriptor_stat(int descriptor, ey_file_info_t *out) {
  struct stat facts = {0};
  bool is_open = fstat(descriptor, &facts) == 0;
  *out = describe(&facts);
  return is_open;
}

bool ey_path_resolve(const char *path, char absolute[EY_MAX_PATH]) {
  return realpath(path, absolute) != NULL;
}

int ey_open_folder_of(const char *path, int flags) {
  const char *slash = strrchr(path, '/');
  char *folder = slash ? strndup(path, (size_t)(slash + 1 - path)) : strdup(".");
  int descriptor = folder ? open(folder, flags | O_CLOEXEC, 0666) : -1;
  free(folder);
  return descriptor;
}

ey_status_t ey_file_sync_name(const char *path) {
  int folder = ey_open_folder_of(path, O_RDONLY | O_DIRECTORY);
  if (folder < 0 && errno == EACCES) {
    sync();  // the only way to reach a folder that may be written but not read
    return NULL;
  }
  if (folder < 0) return ey_status_from_errno(errno, "cannot sync the folder of '%s'", path);
  ey_status_t status = ey_descriptor_sync(folder, path);
  close(folder);
  return status;
}

void ey_file_touch(const char *path) { utimensat(AT_FDCWD, path, NULL, 0); }
