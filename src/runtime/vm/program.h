// A module made ready for one device: a verified variant, its kernels and its constants.
#pragma once

#include "runtime/vm/module.h"
#include "runtime/vm/verifier.h"

// Immutable once prepared. Sessions with the same module, device and parameters share one.
typedef struct ey_program {
  struct ey_program *next;
  size_t users;  // under the module's lock
  ey_module_t *module;
  ey_device_t *device;
  ey_parameter_source_t parameters;
  size_t role;  // which of the module's devices that one is
  ey_mutex_t preparation;
  ey_fork_guard_t fork_guard;
  bool is_prepared;
  size_t variant;
  bool is_untrusted;  // the variant is interpreted, and must see no memory but its own
  ey_code_needs_t needs;
  ey_executable_t *executable;  // NULL if there are no kernels
  ey_buffer_t *constants[];     // NULL for those that the variant does not use
} ey_program_t;

ey_status_t ey_program_acquire(ey_module_t *module, ey_device_t *device, size_t role,
                               const ey_parameter_source_t *parameters, ey_program_t **out);
void ey_program_release(ey_program_t *program);

// Puts one of the module's constants, stored or named, where the program's device can read it.
// A derived one is left for the preparer.
ey_status_t ey_constant_load(const ey_program_t *program, size_t index, ey_buffer_t **out);
