// Zip archives, which hold NumPy's .npz files and PyTorch's programs. Failures unwind the arena.
#pragma once

#include "base/arena.h"

typedef struct {
  const char *name;
  uint64_t method, flags, checksum, stored_size, size, header_offset;
} ey_zip_member_t;

typedef struct {
  ey_arena_t *arena;
  const char *path;
  const uint8_t *data;
  size_t size;
  EY_LIST(ey_zip_member_t) members;  // in the archive's order
} ey_zip_t;

bool ey_is_zip(const uint8_t *data, size_t size);
// Reads the list of members. The bytes and the path must outlive the result.
ey_zip_t ey_zip_open(ey_arena_t *arena, const char *path, const uint8_t *data, size_t size);
// NULL if there is none of that name.
const ey_zip_member_t *ey_zip_find(const ey_zip_t *archive, const char *name);
// The member's `size` bytes, once their checksum is verified. Only a deflated one is copied.
const uint8_t *ey_zip_read(const ey_zip_t *archive, const ey_zip_member_t *member);
