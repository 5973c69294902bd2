// Building, checking and keeping one command, whether it is recorded or queued directly.
#pragma once

#include "runtime/hal/device.h"

// The slot of a range that a command has no use for.
#define EY_NO_SLOT UINT32_MAX

// A command that points at its maker's arguments. It must not be moved.
typedef struct ey_command_draft {
  ey_command_t command;
  ey_range_t pair[2];
  const ey_range_t *indirect;  // the last range, if that is not with the others
} ey_command_draft_t;

ey_status_t ey_draft_fill(ey_command_draft_t *draft, ey_range_t target, const void *pattern,
                          size_t pattern_size);
ey_status_t ey_draft_update(ey_command_draft_t *draft, const void *data, ey_range_t target);
ey_status_t ey_draft_copy(ey_command_draft_t *draft, ey_range_t source, ey_range_t target);
ey_status_t ey_draft_dispatch(ey_command_draft_t *draft, const ey_device_t *device,
                              const ey_dispatch_t *dispatch);
ey_status_t ey_draft_collective(ey_command_draft_t *draft, const ey_device_t *device,
                                const ey_collective_t *collective);

// Checks the ranges against their buffers, or against the number of slots.
ey_status_t ey_draft_check(const ey_command_draft_t *draft, const ey_device_t *device,
                           uint32_t slot_count);
// The bytes, a multiple of 8, that ey_draft_keep needs.
size_t ey_draft_storage_size(const ey_command_draft_t *draft);
// Makes a command that lives in `storage` and retains what it uses, until ey_command_release.
ey_command_t ey_draft_keep(const ey_command_draft_t *draft, void *storage);
void ey_command_release(const ey_command_t *command);

// Kernels do not say which bindings they write, so this is false for a dispatch.
bool ey_command_writes(const ey_command_t *command, size_t range);
// Checks a copy's ranges, which must have their buffers.
ey_status_t ey_copy_check_overlap(ey_range_t source, ey_range_t target);

// Whether no size among a dispatch's constants exceeds `bound` in magnitude. False if that is -1.
static inline bool ey_sizes_are_within(const ey_command_t *dispatch, int64_t bound) {
  const int64_t *sizes = dispatch->data;
  for (size_t i = 0; i < dispatch->data_size / sizeof *sizes; i++)
    if (sizes[i] > bound || sizes[i] < ~bound) return false;
  return bound >= 0;
}
