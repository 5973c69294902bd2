// NumPy's .npz files, which are zip archives of .npy arrays. Failures unwind the arena.
#pragma once

#include "io/npy.h"
#include "io/zip.h"

// The archive with only its arrays as members, each named without ".npy".
ey_zip_t ey_npz_open(ey_arena_t *arena, const char *path, const uint8_t *data, size_t size);
ey_array_t ey_npz_read(const ey_zip_t *archive, const ey_zip_member_t *member);
