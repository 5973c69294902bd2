// Windows' own interface, and what it takes to call it with UTF-8 and errno.
#pragma once

#define WIN32_LEAN_AND_MEAN
#include <io.h>
#include <windows.h>

#include "base/os/file.h"

typedef struct {
  wchar_t text[EY_MAX_PATH];
} ey_wide_path_t;

// A path that is too long or is not UTF-8 gives the empty one, which names no file.
ey_wide_path_t ey_widen_path(const char *path);
// Sets errno from the thread's last error, and returns -1.
int ey_windows_fail(void);
// CreateFileW, which leaves others free to read, write, rename and delete the file.
HANDLE ey_open_handle(const char *path, DWORD access, DWORD creation, DWORD flags);

static inline HANDLE ey_handle_of(int descriptor) { return (HANDLE)_get_osfhandle(descriptor); }
