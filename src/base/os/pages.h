// Memory that comes from the system in whole pages, and not from the C heap.
#pragma once

#include "eyrie/base.h"

#define EY_HUGE_PAGE ((size_t)2 << 20)

// Pages can always be read. These bits allow more.
enum { EY_PAGES_WRITABLE = 1, EY_PAGES_EXECUTABLE = 2 };

size_t ey_page_size(void);
// Zeroed pages, or NULL with errno set. With `suits_huge_pages` they start on a huge page,
// except on Windows.
void *ey_pages_allocate(size_t size, int access, bool suits_huge_pages);
// Moves writable pages to a larger range. If that fails, it gives NULL and they stay as they were.
void *ey_pages_grow(void *start, size_t size, size_t new_size);
// The `size` bytes of a file, and zeros up to `padded_size`, which is in whole pages. NULL with
// errno set; that is ENOTSUP on Windows if the zeros would need a page of their own.
const void *ey_pages_map_file(int descriptor, size_t size, size_t padded_size);
void ey_pages_free(const void *start, size_t size);
// Returns false with errno set.
bool ey_pages_protect(void *start, size_t size, int access);
// Pages that are not yet in memory then arrive as huge pages, where the system allows it.
void ey_pages_prefer_huge(const void *start, size_t size);
// Gives the system back the free pages of the C heap.
void ey_heap_trim(void);
