// POSIX's calls on files, with paths in UTF-8 and no translation of line ends.
#pragma once

#include <stdint.h>

#define O_CLOEXEC 0  // no descriptor is ever inherited
#define F_DUPFD_CLOEXEC 0
#define LOCK_EX 0

int ey_windows_open(const char *path, int flags, ...);
int ey_windows_duplicate(int descriptor);
// A negative offset means the descriptor's own position.
ssize_t ey_windows_read(int descriptor, void *bytes, size_t size, int64_t offset);
ssize_t ey_windows_write(int descriptor, const void *bytes, size_t size, int64_t offset);
int ey_windows_sync(int descriptor);
int ey_windows_lock(int descriptor);
int ey_windows_rename(const char *from, const char *to);
int ey_windows_unlink(const char *path);
int ey_windows_mkdir(const char *path);
int ey_windows_rmdir(const char *path);

#undef ftruncate
#define open ey_windows_open
#define fcntl(descriptor, duplicate, least) ey_windows_duplicate(descriptor)
#define read(descriptor, bytes, size) ey_windows_read(descriptor, bytes, size, -1)
#define write(descriptor, bytes, size) ey_windows_write(descriptor, bytes, size, -1)
#define pread ey_windows_read
#define pwrite ey_windows_write
#define fsync ey_windows_sync
#define flock(descriptor, exclusive) ey_windows_lock(descriptor)
#define ftruncate(descriptor, size) (_chsize_s(descriptor, size) ? -1 : 0)
#define fchmod(descriptor, mode) ((void)0)  // a new file takes its folder's permissions
#define rename ey_windows_rename
#define unlink ey_windows_unlink
#define mkdir(path, mode) ey_windows_mkdir(path)
#define rmdir ey_windows_rmdir
