// An open device: its driver, its allocators and its observers.
#pragma once

#include "base/os/fork.h"
#include "runtime/hal/object.h"
#include "runtime/hal/observer.h"

#define EY_MEMORY_KIND_COUNT 2
#define EY_MAX_DRIVERS 32

// One link of the chain that ends at the driver's memory.
typedef struct ey_memory_layer ey_memory_layer_t;
struct ey_memory_layer {
  ey_status_t (*allocate)(ey_memory_layer_t *layer, ey_memory_kind_t kind, uint64_t size,
                          ey_memory_t *out);
  void (*free)(ey_memory_layer_t *layer, ey_memory_kind_t kind, uint64_t size,
               const ey_memory_t *memory);
  void (*destroy)(ey_memory_layer_t *layer);
  ey_memory_layer_t *inner;
  ey_device_t *device;
};

struct ey_device {
  ey_references_t references;
  uint64_t id;
  ey_allocator_t heap;
  ey_driver_t driver;
  void *state;
  ey_memory_layer_t *allocator;  // the outermost
  ey_memory_layer_t driver_allocator;
  struct {
    atomic_uint_fast64_t allocated, freed, peak;
  } statistics[EY_MEMORY_KIND_COUNT];
  bool is_observed;
  ey_observer_t *observers[EY_OBSERVER_ROLE_COUNT];
  // Threads inside the driver's `submit`, whose operation may be over before they leave.
  atomic_uint submitters;
  atomic_bool is_trimmed;       // from ey_device_trim until the next allocation
  atomic_bool has_native_code;  // it has loaded an executable that is not interpreted
  ey_fork_guard_t fork_guard;
  char uri[];
};

ey_status_t ey_device_open(const ey_driver_t *driver, const char *uri,
                           const ey_device_request_t *request, ey_device_t **out);

// In a forked child, makes a GPU refuse all work. Its driver then opens no more devices either.
void ey_device_disown(ey_device_t *device);
ey_status_t ey_driver_check_not_inherited(const ey_driver_t *driver);

// Brackets code that may be running on a driver's thread, where that driver cannot be closed.
void ey_device_enter_callback(void);
void ey_device_leave_callback(void);

// Whether `user` can reach the buffers of `owner`.
static inline bool ey_device_shares_memory(const ey_device_t *user, const ey_device_t *owner) {
  return user == owner || (user->driver.flags & owner->driver.flags & EY_DRIVER_HOST_MEMORY);
}

// Immediate transfers of bytes that are known to be in range.
ey_status_t ey_memory_read(ey_device_t *device, const ey_memory_t *memory, uint64_t offset,
                           void *data, size_t size);
ey_status_t ey_memory_write(ey_device_t *device, const ey_memory_t *memory, uint64_t offset,
                            const void *data, size_t size);

void ey_device_notify(const ey_event_t *event);

#define EY_NOTIFY(owner, event_kind, ...)                                \
  do {                                                                   \
    if (__builtin_expect((owner)->is_observed, 0)) {                     \
      ey_device_notify(&(ey_event_t){event_kind, (owner), __VA_ARGS__}); \
    }                                                                    \
  } while (0)
