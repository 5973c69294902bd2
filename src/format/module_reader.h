// Validates a module file and gives typed access to its sections.
#pragma once

#include "eyrie/base.h"
#include "format/module.h"

// Limits that keep a damaged file from asking for absurd amounts of memory.
#define EY_MAX_REGISTERS (1u << 24)
#define EY_MAX_GLOBALS (1u << 24)
#define EY_MAX_DEVICES 64

#define EY_SECTION_OF(type) \
  struct {                  \
    const type *items;      \
    size_t count;           \
  }

// Points into the file's bytes, and owns nothing. An absent section is empty.
//
// Every string, index and byte range in the records is in bounds, and at least 64 bytes of the file
// follow each stored constant. The words of the code and the executables' contents are checksummed
// but not verified: that is the job of the VM and of the loaders.
typedef struct ey_module_view {
  const uint8_t *data;
  size_t size;
  uint32_t version;
  EY_SECTION_OF(ey_section_record_t) sections;
  const ey_summary_record_t *summary;
  EY_SECTION_OF(char) strings;
  EY_SECTION_OF(ey_function_record_t) functions;
  EY_SECTION_OF(ey_port_record_t) ports;
  EY_SECTION_OF(ey_size_record_t) sizes;
  EY_SECTION_OF(ey_variant_record_t) variants;
  EY_SECTION_OF(ey_body_record_t) bodies;
  EY_SECTION_OF(uint32_t) code;
  EY_SECTION_OF(ey_kernel_record_t) kernels;
  EY_SECTION_OF(uint8_t) executables;
  EY_SECTION_OF(ey_constant_record_t) constants;
  EY_SECTION_OF(uint8_t) constant_data;
  EY_SECTION_OF(uint64_t) archive;
  EY_SECTION_OF(ey_device_record_t) devices;
} ey_module_view_t;

// Validates the module in `data`, which is 64-byte aligned. Reads none of the constants' bytes.
ey_status_t ey_module_read(const void *data, size_t size, ey_module_view_t *out);
// Checks the one checksum that ey_module_read leaves alone, which takes reading every constant.
ey_status_t ey_module_check_constants(const ey_module_view_t *view);

static inline const char *ey_module_string(const ey_module_view_t *view, uint32_t string) {
  return view->strings.items + string;
}

// A module with no list of devices has one, to which all its variants belong.
static inline ey_device_record_t ey_module_device(const ey_module_view_t *view, size_t device) {
  return view->devices.count ? view->devices.items[device]
                             : (ey_device_record_t){0, -1, 0, (uint32_t)view->variants.count};
}

static inline const ey_body_record_t *ey_module_body(const ey_module_view_t *view, size_t variant,
                                                     size_t function) {
  return &view->bodies.items[variant * view->functions.count + function];
}
