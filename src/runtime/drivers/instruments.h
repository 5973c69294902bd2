// What some built-in drivers offer to tools, beside the work of a driver. Only programs that
// profile link this.
#ifndef EY_RUNTIME_DRIVERS_INSTRUMENTS_H
#define EY_RUNTIME_DRIVERS_INSTRUMENTS_H

#include "eyrie/hal.h"

// Receives one reading. The name is a literal that ends with the unit, such as "power_mw".
typedef void (*ey_metric_visitor_t)(void *user, const char *name, uint64_t value);

// Each function takes the driver's state, and may be NULL.
typedef struct {
  const char *driver;
  // Visits the readings that this device has. Any thread may call it, at any time.
  ey_status_t (*sample_metrics)(void *state, ey_metric_visitor_t visit, void *user);
} ey_instruments_t;

// Never NULL.
const ey_instruments_t *ey_instruments_of(const ey_device_t *device);

extern const ey_instruments_t ey_cuda_instruments;

#endif  // EY_RUNTIME_DRIVERS_INSTRUMENTS_H
