// Memory from VirtualAlloc. Windows gives huge pages only to privileged accounts, so none are used.
#include "base/os/pages.h"

#include <malloc.h>

#include "base/os/windows/win32.h"

size_t ey_page_size(void) { return 4096; }

static DWORD protection_of(int access) {
  if (access & EY_PAGES_EXECUTABLE)
    return access & EY_PAGES_WRITABLE ? PAGE_EXECUTE_READWRITE : PAGE_EXECUTE_READ;
  return access & EY_PAGES_WRITABLE ? PAGE_READWRITE : PAGE_READONLY;
}

void *ey_pages_allocate(size_t size, int access, bool suits_huge_pages) {
  (void)suits_huge_pages;
  void *start = VirtualAlloc(NULL, size, MEM_RESERVE | MEM_COMMIT, protection_of(access));
  if (!start) errno = ENOMEM;
  return start;
}

void *ey_pages_grow(void *start, size_t size, size_t new_size) {
  void *grown = ey_pages_allocate(new_size, EY_PAGES_WRITABLE, false);
  if (!grown) return NULL;
  memcpy(grown, start, size);
  ey_pages_free(start, size);
  return grown;
}

const void *ey_pages_map_file(int descriptor, size_t size, size_t padded_size) {
  errno = ENOTSUP;
  if (padded_size > ey_align_up(size, ey_page_size())) return NULL;
  HANDLE mapping = CreateFileMappingW(ey_handle_of(descriptor), NULL, PAGE_READONLY, 0, 0, NULL);
  const void *start = mapping ? MapViewOfFile(mapping, FILE_MAP_READ, 0, 0, size) : NULL;
  if (!start) ey_windows_fail();
  if (mapping) CloseHandle(mapping);
  return start;
}

void ey_pages_free(const void *start, size_t size) {
  (void)size;
  if (!VirtualFree((void *)start, 0, MEM_RELEASE)) UnmapViewOfFile(start);
}

bool ey_pages_protect(void *start, size_t size, int access) {
  DWORD previous;
  if (!VirtualProtect(start, size, protection_of(access), &previous)) return ey_windows_fail() == 0;
  if (access & EY_PAGES_EXECUTABLE) FlushInstructionCache(GetCurrentProcess(), start, size);
  return true;
}

void ey_pages_prefer_huge(const void *start, size_t size) { (void)start, (void)size; }
void ey_heap_trim(void) { _heapmin(); }
