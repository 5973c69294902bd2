// The module file (.eyr). All numbers are little-endian.
//
// The file is a header, the sections, and last the section table and a footer, so that it can be
// written in one pass to a pipe. Most sections are an array of one of the records below. A string
// is an offset into EY_SECTION_STRINGS of NUL-terminated text; offset 0 is the empty string.
// Checksums are those of ey_checksum, in base/hash.h.
#pragma once

#include <stddef.h>
#include <stdint.h>

#define EY_MODULE_MAGIC "\211EYRIE\r\n"
#define EY_MODULE_VERSION 1
// Every section, executable and stored constant starts at a multiple of this.
#define EY_MODULE_ALIGNMENT 64

typedef struct {
  char magic[8];
  uint32_t version;
  uint32_t reserved;
} ey_module_header_t;

typedef struct {
  uint64_t table_offset;
  uint64_t section_count;
  uint64_t table_checksum;
  char magic[8];
} ey_module_footer_t;

typedef enum {
  EY_SECTION_STRINGS = 1,
  EY_SECTION_SUMMARY = 2,         // one ey_summary_record_t
  EY_SECTION_FUNCTIONS = 3,       // ey_function_record_t
  EY_SECTION_PORTS = 4,           // ey_port_record_t
  EY_SECTION_SIZES = 5,           // ey_size_record_t
  EY_SECTION_VARIANTS = 6,        // ey_variant_record_t, the most preferred first
  EY_SECTION_BODIES = 7,          // ey_body_record_t: for each variant, one for each function
  EY_SECTION_CODE = 8,            // the uint32_t words of format/bytecode.h
  EY_SECTION_KERNELS = 9,         // ey_kernel_record_t
  EY_SECTION_EXECUTABLES = 10,    // bytes that variants point into
  EY_SECTION_CONSTANTS = 11,      // ey_constant_record_t
  EY_SECTION_CONSTANT_DATA = 12,  // bytes that constants point into
  EY_SECTION_ARCHIVE = 13,        // optional: the uint64_t checksum of the archive exported with it
  // Empty. Native kernels may use the call's `is_cancelled`, so a runtime without it must refuse.
  EY_SECTION_POLLING = 14,
  EY_SECTION_DEVICES = 15,  // ey_device_record_t; absent if the module runs on one device
} ey_section_kind_t;

// A reader that does not know a section's kind skips it if it has this flag, and else refuses.
#define EY_SECTION_OPTIONAL 1u

typedef struct {
  uint32_t kind;
  uint32_t flags;
  uint64_t offset;
  uint64_t size;
  uint64_t checksum;
} ey_section_record_t;

// Identifies a module by all but its optional sections. Never 0.
uint64_t ey_module_fingerprint(const ey_section_record_t *sections, size_t count);

typedef struct {
  uint32_t name;      // string: the module's name
  uint32_t producer;  // string: the compiler and its version
  uint32_t global_count;
  uint32_t reserved;
} ey_summary_record_t;

typedef enum {
  EY_FUNCTION_PLAIN = 0,
  EY_FUNCTION_INITIALIZER = 1,         // run in order when a session is created; not exported
  EY_FUNCTION_ENTRY_BENCHMARK = 2,     // no inputs or outputs
  EY_FUNCTION_DISPATCH_BENCHMARK = 3,  // one i32 input: how many times to dispatch
  // Sets the derived constants. It runs once for each device and set of parameters, before the
  // initializers, and is not exported.
  EY_FUNCTION_PREPARER = 4,
  // Work for a device other than the first, which EY_VM_CALL_PART starts. It has no ports.
  EY_FUNCTION_PART = 5,
} ey_function_kind_t;

static inline int ey_function_kind_is_exported(uint32_t kind) {
  return kind != EY_FUNCTION_INITIALIZER && kind < EY_FUNCTION_PREPARER;
}

// The function is declared with the coarse-fences ABI, so the tools call it asynchronously.
#define EY_FUNCTION_ASYNCHRONOUS 1u
// The tools also know the function as `name$async`, which has the coarse-fences ABI.
#define EY_FUNCTION_HAS_ASYNCHRONOUS_TWIN 2u

typedef struct {
  uint32_t name;   // string
  uint32_t alias;  // string: a second name, or empty
  uint32_t kind;
  uint32_t flags;
  uint32_t first_port;  // the inputs, then the outputs
  uint32_t input_count;
  uint32_t output_count;
  uint32_t repeat_count;  // how many times each dispatch is issued; normally 1
} ey_function_record_t;

// The source has a bare scalar here. It is passed as a tensor of rank 0.
#define EY_PORT_SCALAR 1u

typedef struct {
  uint32_t name;  // string
  uint32_t dtype;
  uint32_t flags;
  uint32_t rank;
  uint32_t first_size;
  uint32_t reserved;
} ey_port_record_t;

// Before a call, the VM checks each input's element type, rank and fixed sizes against its port.
// The function's own code checks how the dynamic sizes relate.
typedef struct {
  int64_t size;   // -1 if dynamic
  uint32_t name;  // string
  uint32_t reserved;
} ey_size_record_t;

// The code for one target. Targets choose their own layouts, so each has its own host program.
typedef struct {
  uint32_t format;    // string: "elf-x86_64", "elf-aarch64", "elf-riscv64", "vmvx", ...
  uint32_t features;  // string: what the device must have, by commas, such as "avx2,fma,f16c"
  uint32_t first_kernel;
  uint32_t kernel_count;
  uint64_t executable_offset;  // in EY_SECTION_EXECUTABLES
  uint64_t executable_size;    // 0 if there are no kernels
} ey_variant_record_t;

// One of a module's several devices. Its variants are empty in the functions of the others.
typedef struct {
  uint32_t name;    // string
  int32_t ordinal;  // which of the session's devices that can run it; -1 for any
  uint32_t first_variant;
  uint32_t variant_count;  // 0 if it has no work
} ey_device_record_t;

typedef struct {
  uint32_t first_word;  // in EY_SECTION_CODE
  uint32_t word_count;
  uint32_t integer_count;  // registers
  uint32_t buffer_count;
  uint32_t block_count;
  uint32_t reserved;
} ey_body_record_t;

typedef struct {
  uint32_t name;  // string, such as "contraction_128x768x768"
  uint32_t binding_count;
  uint32_t size_count;
  uint32_t reserved;
} ey_kernel_record_t;

typedef enum {
  EY_CONSTANT_STORED = 0,     // in EY_SECTION_CONSTANT_DATA
  EY_CONSTANT_PARAMETER = 1,  // in a parameter file, under `scope` and `key`
  EY_CONSTANT_DERIVED = 2,    // computed from parameters, by a preparer
} ey_constant_kind_t;

typedef struct {
  uint32_t kind;
  uint32_t scope;  // string
  uint32_t key;    // string
  uint32_t port;   // for a parameter: its type and shape, as an index into EY_SECTION_PORTS
  uint64_t offset;
  uint64_t size;
} ey_constant_record_t;
