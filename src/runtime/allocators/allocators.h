// The layers that can wrap a device's allocator. The caller links each into the device's chain.
#ifndef EY_RUNTIME_ALLOCATORS_ALLOCATORS_H
#define EY_RUNTIME_ALLOCATORS_ALLOCATORS_H

#include "runtime/hal/device.h"

// `pools` is what follows "caching:", or "" for the defaults.
ey_status_t ey_caching_layer_create(ey_allocator_t heap, const char *pools,
                                    ey_memory_layer_t **out);

#endif  // EY_RUNTIME_ALLOCATORS_ALLOCATORS_H
