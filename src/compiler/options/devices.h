// The flags that name targets and devices.
#pragma once

#include "compiler/options/options.h"

// Each takes the options as its context, and a list by commas of `[name=]kind[[ordinal]]`.
void ey_apply_target(void *context, const char *value);
void ey_apply_target_device(void *context, const char *value);
void ey_apply_local_targets(void *context, const char *value);
// Settles the targets and the devices, once all flags are read.
void ey_resolve_devices(ey_options_t *options);

// The position of a named device, or -1.
int ey_find_device(const ey_options_t *options, const char *name);
// For an error about a device that is not there: those that are, and how to name another.
const char *ey_device_advice(const ey_options_t *options, const char *missing);
