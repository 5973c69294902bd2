// Facts about paths, from Win32.
#include "base/os/folder.h"
#include "base/os/windows/win32.h"

static bool describe(HANDLE handle, ey_file_info_t *out) {
  static const uint64_t ticks_before_1970 = 116444736000000000;  // of 100 ns
  *out = (ey_file_info_t){0};
  if (handle == INVALID_HANDLE_VALUE) return ey_windows_fail() == 0;
  if (GetFileType(handle) != FILE_TYPE_DISK) return true;
  BY_HANDLE_FILE_INFORMATION facts;
  FILE_BASIC_INFO times;
  if (!GetFileInformationByHandle(handle, &facts) ||
      !GetFileInformationByHandleEx(handle, FileBasicInfo, &times, sizeof times))
    return ey_windows_fail() == 0;
  bool is_folder = facts.dwFileAttributes & FILE_ATTRIBUTE_DIRECTORY;
  *out = (ey_file_info_t){!is_folder,
                          is_folder,
                          facts.dwVolumeSerialNumber,
                          (uint64_t)facts.nFileIndexHigh << 32 | facts.nFileIndexLow,
                          (uint64_t)facts.nFileSizeHigh << 32 | facts.nFileSizeLow,
                          ((uint64_t)times.LastWriteTime.QuadPart - ticks_before_1970) * 100,
                          ((uint64_t)times.ChangeTime.QuadPart - ticks_before_1970) * 100,
                          .has_name = true};
  return true;
}

static HANDLE open_to_ask(const char *path) {
  return ey_open_handle(path, FILE_READ_ATTRIBUTES, OPEN_EXISTING, FILE_FLAG_BACKUP_SEMANTICS);
}

bool ey_file_stat(const char *path, ey_file_info_t *out) {
  HANDLE handle = open_to_ask(path);
  bool exists = describe(handle, out);
  if (handle != INVALID_HANDLE_VALUE) CloseHandle(handle);
  return exists;
}

bool ey_descriptor_stat(int descriptor, ey_file_info_t *out) {
  return describe(ey_handle_of(descriptor), out);
}

// The result has forward slashes, and no prefix such as `\\?\`.
bool ey_path_resolve(const char *path, char absolute[EY_MAX_PATH]) {
  HANDLE handle = open_to_ask(path);
  if (handle == INVALID_HANDLE_VALUE) return ey_windows_fail() == 0;
  wchar_t wide[EY_MAX_PATH], *start = wide + wcslen(L"\\\\?\\");
  DWORD length = GetFinalPathNameByHandleW(handle, wide, EY_MAX_PATH, VOLUME_NAME_DOS);
  CloseHandle(handle);
  errno = ENAMETOOLONG;
  if (!length || length >= EY_MAX_PATH) return false;
  if (wcsncmp(start, L"UNC\\", 4) == 0) *(start += 2) = '\\';
  for (wchar_t *at = start; (at = wcschr(at, '\\'));) *at = '/';
  return WideCharToMultiByte(CP_UTF8, 0, start, -1, absolute, EY_MAX_PATH, NULL, NULL) != 0;
}

// A rename is written through, and a new file's name is synced with the file.
ey_status_t ey_file_sync_name(const char *path) {
  (void)path;
  return NULL;
}

void ey_file_touch(const char *path) {
  HANDLE handle = ey_open_handle(path, FILE_WRITE_ATTRIBUTES, OPEN_EXISTING, 0);
  if (handle == INVALID_HANDLE_VALUE) return;
  FILETIME now;
  GetSystemTimeAsFileTime(&now);
  SetFileTime(handle, NULL, &now, &now);
  CloseHandle(handle);
}
