// Anonymous memory from mmap.
#include "base/os/pages.h"

#include <errno.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>
#ifdef __GLIBC__
#include <malloc.h>
#endif

size_t ey_page_size(void) { return (size_t)sysconf(_SC_PAGESIZE); }

static int protection_of(int access) {
  return PROT_READ | (access & EY_PAGES_WRITABLE ? PROT_WRITE : 0) |
         (access & EY_PAGES_EXECUTABLE ? PROT_EXEC : 0);
}

// mmap has no way to ask for an alignment, so this maps too much and unmaps both ends.
void *ey_pages_allocate(size_t size, int access, bool suits_huge_pages) {
  size_t slack = suits_huge_pages ? EY_HUGE_PAGE : 0;
  char *start = mmap(NULL, size + slack, protection_of(access), MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED) return NULL;
  if (!suits_huge_pages) return start;
  size_t skipped = -(uintptr_t)start % EY_HUGE_PAGE;
  if (skipped) munmap(start, skipped);
  munmap(start + skipped + size, slack - skipped);
  return start + skipped;
}

void *ey_pages_grow(void *start, size_t size, size_t new_size) {
#ifdef MREMAP_MAYMOVE
  void *grown = mremap(start, size, new_size, MREMAP_MAYMOVE);
  return grown == MAP_FAILED ? NULL : grown;
#else
  void *grown = ey_pages_allocate(new_size, EY_PAGES_WRITABLE, false);
  if (grown) memcpy(grown, start, size);
  if (grown) ey_pages_free(start, size);
  return grown;
#endif
}

// The file is laid over the start of a larger mapping, which supplies the padding.
const void *ey_pages_map_file(int descriptor, size_t size, size_t padded_size) {
  void *start = ey_pages_allocate(padded_size, 0, true);
  if (!start || mmap(start, size, PROT_READ, MAP_PRIVATE | MAP_FIXED, descriptor, 0) != MAP_FAILED)
    return start;
  int error = errno;
  ey_pages_free(start, padded_size);
  errno = error;
  return NULL;
}

void ey_pages_free(const void *start, size_t size) { munmap((void *)start, size); }

bool ey_pages_protect(void *start, size_t size, int access) {
  return mprotect(start, size, protection_of(access)) == 0;
}

void ey_pages_prefer_huge(const void *start, size_t size) {
#ifdef MADV_HUGEPAGE
  madvise((void *)start, size, MADV_HUGEPAGE);
#else
  (void)start, (void)size;
#endif
}

// By itself, glibc returns only the top of its heap.
void ey_heap_trim(void) {
#ifdef __GLIBC__
  malloc_trim(0);
#endif
}
