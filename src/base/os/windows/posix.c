// Files are opened through Win32, so that they can be renamed and deleted while open, and are then
// handed to the C library for a descriptor.
#include "base/os/windows/win32.h"
// It must follow, as it renames functions that the headers above declare.
#include "base/os/posix.h"

enum { LARGEST_TRANSFER = 1 << 30 };

ey_wide_path_t ey_widen_path(const char *path) {
  ey_wide_path_t wide, full;
  if (!MultiByteToWideChar(CP_UTF8, MB_ERR_INVALID_CHARS, path, -1, wide.text, EY_MAX_PATH))
    *wide.text = 0;
  // Only a full path with this prefix may be longer than MAX_PATH.
  wcscpy(full.text, L"\\\\?\\");
  DWORD length = GetFullPathNameW(wide.text, EY_MAX_PATH - 4, full.text + 4, NULL);
  bool is_long = length >= MAX_PATH - 12 && length < EY_MAX_PATH - 4;
  return is_long && full.text[5] == ':' ? full : wide;
}

static int errno_of(DWORD error) {
  switch (error) {
    case ERROR_FILE_NOT_FOUND:
    case ERROR_PATH_NOT_FOUND:
    case ERROR_INVALID_NAME:
    case ERROR_INVALID_DRIVE: return ENOENT;
    case ERROR_FILE_EXISTS:
    case ERROR_ALREADY_EXISTS: return EEXIST;
    case ERROR_ACCESS_DENIED:
    case ERROR_WRITE_PROTECT: return EACCES;
    case ERROR_SHARING_VIOLATION:
    case ERROR_LOCK_VIOLATION:
    case ERROR_USER_MAPPED_FILE: return EBUSY;
    case ERROR_NOT_ENOUGH_MEMORY:
    case ERROR_OUTOFMEMORY:
    case ERROR_COMMITMENT_LIMIT: return ENOMEM;
    case ERROR_DISK_FULL:
    case ERROR_HANDLE_DISK_FULL: return ENOSPC;
    case ERROR_BROKEN_PIPE:
    case ERROR_NO_DATA: return EPIPE;
    case ERROR_NOT_SAME_DEVICE: return EXDEV;
    case ERROR_INVALID_PARAMETER: return EINVAL;
    default: return EIO;
  }
}

int ey_windows_fail(void) {
  errno = errno_of(GetLastError());
  return -1;
}

static int descriptor_of(HANDLE handle, int flags) {
  if (handle == INVALID_HANDLE_VALUE) return ey_windows_fail();
  int descriptor = _open_osfhandle((intptr_t)handle, _O_BINARY | _O_NOINHERIT | (flags & O_APPEND));
  if (descriptor < 0) CloseHandle(handle);
  return descriptor;
}

HANDLE ey_open_handle(const char *path, DWORD access, DWORD creation, DWORD flags) {
  return CreateFileW(ey_widen_path(path).text, access,
                     FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE, NULL, creation, flags,
                     NULL);
}

int ey_windows_open(const char *path, int flags, ...) {
  DWORD access = (flags & O_WRONLY ? 0 : GENERIC_READ) |
                 (flags & (O_WRONLY | O_RDWR) ? GENERIC_WRITE | FILE_READ_ATTRIBUTES : 0);
  DWORD creation = !(flags & O_CREAT) ? OPEN_EXISTING
                   : flags & O_EXCL   ? CREATE_NEW
                   : flags & O_TRUNC  ? CREATE_ALWAYS
                                      : OPEN_ALWAYS;
  return descriptor_of(ey_open_handle(path, access, creation, FILE_ATTRIBUTE_NORMAL), flags);
}

int ey_windows_duplicate(int descriptor) {
  HANDLE self = GetCurrentProcess(), copy;
  if (!DuplicateHandle(self, ey_handle_of(descriptor), self, &copy, 0, FALSE,
                       DUPLICATE_SAME_ACCESS))
    return ey_windows_fail();
  return descriptor_of(copy, 0);
}

static OVERLAPPED at_offset(int64_t offset) {
  return (OVERLAPPED){.Offset = (DWORD)offset, .OffsetHigh = (DWORD)(offset >> 32)};
}

ssize_t ey_windows_read(int descriptor, void *bytes, size_t size, int64_t offset) {
  OVERLAPPED place = at_offset(offset);
  DWORD count;
  if (ReadFile(ey_handle_of(descriptor), bytes, (DWORD)EY_MIN(size, LARGEST_TRANSFER), &count,
               offset < 0 ? NULL : &place))
    return count;
  bool has_ended = GetLastError() == ERROR_HANDLE_EOF || GetLastError() == ERROR_BROKEN_PIPE;
  return has_ended ? 0 : ey_windows_fail();
}

// A write at an offset moves the file's position too, so that is put back.
ssize_t ey_windows_write(int descriptor, const void *bytes, size_t size, int64_t offset) {
  DWORD wanted = (DWORD)EY_MIN(size, LARGEST_TRANSFER), count;
  if (offset < 0) return _write(descriptor, bytes, wanted);  // it knows of O_APPEND
  HANDLE handle = ey_handle_of(descriptor);
  LARGE_INTEGER position;
  if (GetFileType(handle) != FILE_TYPE_DISK ||
      !SetFilePointerEx(handle, (LARGE_INTEGER){0}, &position, FILE_CURRENT)) {
    errno = ESPIPE;
    return -1;
  }
  OVERLAPPED place = at_offset(offset);
  if (!WriteFile(handle, bytes, wanted, &count, &place)) return ey_windows_fail();
  SetFilePointerEx(handle, position, NULL, FILE_BEGIN);
  return count;
}

int ey_windows_sync(int descriptor) {
  HANDLE handle = ey_handle_of(descriptor);
  return GetFileType(handle) != FILE_TYPE_DISK || FlushFileBuffers(handle) ? 0 : ey_windows_fail();
}

// A lock keeps out readers too, so it is on a byte that no file has.
int ey_windows_lock(int descriptor) {
  OVERLAPPED place = at_offset(INT64_MAX - 1);
  return LockFileEx(ey_handle_of(descriptor), LOCKFILE_EXCLUSIVE_LOCK, 0, 1, 0, &place)
             ? 0
             : ey_windows_fail();
}

static int outcome(BOOL has_succeeded) { return has_succeeded ? 0 : ey_windows_fail(); }

int ey_windows_rename(const char *from, const char *to) {
  return outcome(MoveFileExW(ey_widen_path(from).text, ey_widen_path(to).text,
                             MOVEFILE_REPLACE_EXISTING | MOVEFILE_WRITE_THROUGH));
}

int ey_windows_unlink(const char *path) { return outcome(DeleteFileW(ey_widen_path(path).text)); }
int ey_windows_rmdir(const char *path) {
  return outcome(RemoveDirectoryW(ey_widen_path(path).text));
}
int ey_windows_mkdir(const char *path) {
  return outcome(CreateDirectoryW(ey_widen_path(path).text, NULL));
}
