// Loads and runs CPU kernels. A native kernel is found by its symbol in the ELF image, and an
// interpreted one is verified first.
#include "runtime/loaders/cpu_code.h"

#include <fenv.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/os/counters.h"
#include "base/os/cpu_features.h"
#include "runtime/hal/object.h"

#define KERNEL_PREFIX "ey_kernel_"

static bool is_native(const char *format) { return strcmp(format, EY_HOST_ELF_FORMAT) == 0; }

ey_status_t ey_cpu_code_check_format(void *state, const char *format, const char *features) {
  (void)state;
  if (strcmp(format, "vmvx") == 0) return NULL;
  if (strncmp(format, "elf-", strlen("elf-")) && strcmp(format, EY_WASM_FORMAT))
    return ey_status_make(EY_INCOMPATIBLE, "a CPU cannot run %s code; choose the device '%s'",
                          format, format);
  if (!is_native(format))
    return ey_status_make(EY_INCOMPATIBLE,
                          "this " EY_HOST_ARCHITECTURE EY_HOST_SYSTEM " CPU cannot run %s code",
                          format);
  char name[64];
  for (size_t length; *features; features += length + (features[length] == ',')) {
    length = strcspn(features, ",");
    snprintf(name, sizeof name, "%.*s", (int)EY_MIN(length, sizeof name - 1), features);
    if (length == 0 || ey_cpu_has_feature(name)) continue;
    return ey_status_make(EY_INCOMPATIBLE, "this CPU lacks the feature '%s'", name);
  }
  return NULL;
}

// The kernel that a symbol stands for, or SIZE_MAX.
static size_t ordinal_of(const char *name) {
  if (strncmp(name, KERNEL_PREFIX, strlen(KERNEL_PREFIX)) != 0) return SIZE_MAX;
  const char *digits = name + strlen(KERNEL_PREFIX);
  char *end;
  size_t ordinal = strtoul(digits, &end, 10);
  return end != digits && *end == '\0' ? ordinal : SIZE_MAX;
}

static ey_status_t load_native(ey_cpu_code_t *code, const ey_executable_info_t *info) {
  EY_TRY(ey_elf_load(info->data, info->data_size, &code->image));
  const char *setting = getenv("EYRIE_PERF_MAP");
  FILE *perf_map = setting && strcmp(setting, "1") == 0 ? ey_perf_map_open() : NULL;
  for (size_t i = 0; i < code->image.symbol_count; i++) {
    ey_elf_symbol_t symbol = ey_elf_symbol(&code->image, i);
    if (!symbol.address) continue;
    size_t ordinal = ordinal_of(symbol.name);
    if (ordinal < info->kernel_count) {
      code->kernels[ordinal].function = (ey_kernel_function_t)symbol.address;
      symbol.name = info->kernels[ordinal].name;
    }
    if (!perf_map) continue;
    fprintf(perf_map, "%" PRIxPTR " %zx %s\n", (uintptr_t)symbol.address, symbol.size, symbol.name);
  }
  if (perf_map) fclose(perf_map);
  for (size_t i = 0; i < info->kernel_count; i++) {
    if (code->kernels[i].function) continue;
    return ey_status_make(EY_NOT_FOUND, "the ELF object does not export " KERNEL_PREFIX "%zu", i);
  }
  return NULL;
}

static ey_status_t load_interpreted(ey_cpu_code_t *code, const ey_executable_info_t *info) {
  for (size_t i = 0; i < info->kernel_count; i++) {
    ey_interpreted_kernel_t *kernel = &code->kernels[i].interpreted;
    EY_TRY(ey_interpreter_load(info->data, info->data_size, (uint32_t)i, kernel));
    if (kernel->binding_count != info->kernels[i].binding_count ||
        (uint64_t)kernel->size_count * 2 != info->kernels[i].constant_count) {
      return ey_status_make(EY_INVALID_ARGUMENT, "kernel '%s' takes other operands than declared",
                            info->kernels[i].name);
    }
  }
  return NULL;
}

ey_status_t ey_cpu_code_load(ey_allocator_t heap, const ey_executable_info_t *info, void **out) {
  *out = NULL;
  ey_cpu_code_t *code =
      ey_allocate(heap, 1, sizeof *code + info->kernel_count * sizeof *code->kernels);
  if (!code) return ey_out_of_memory("an executable");
  code->heap = heap;
  ey_status_t status = (is_native(info->format) ? load_native : load_interpreted)(code, info);
  if (status)
    ey_cpu_code_unload(NULL, code);
  else
    *out = code;
  return status;
}

void ey_cpu_code_unload(void *state, void *native) {
  (void)state;
  ey_cpu_code_t *code = native;
  ey_elf_unload(&code->image);
  ey_free(code->heap, code);
}

#define UNARY(name) \
  static EY_KERNEL_ABI double call_##name(double x) { return name(x); }
#define BINARY(name) \
  static EY_KERNEL_ABI double call_##name(double x, double y) { return name(x, y); }
EY_UNARY_MATH(UNARY)
EY_BINARY_MATH(BINARY)

ey_kernel_call_t ey_cpu_call_make(void *const *bindings, const uint64_t *lengths,
                                  const int64_t *sizes) {
#define ENTRY(name) call_##name,
  static double(EY_KERNEL_ABI *const unary[])(double) = {EY_UNARY_MATH(ENTRY)};
  static double(EY_KERNEL_ABI *const binary[])(double, double) = {EY_BINARY_MATH(ENTRY)};
#undef ENTRY
  return (ey_kernel_call_t){bindings, lengths, sizes, unary, binary};
}

ey_interpreter_result_t ey_cpu_kernel_run(const ey_cpu_kernel_t *kernel,
                                          const ey_kernel_call_t *call, uint64_t first,
                                          uint64_t end, void *scratch) {
  ey_kernel_function_t function = kernel->function;
  // The interpreter's registers. A crafted kernel can read one that it never wrote.
  if (!function && kernel->interpreted.scratch_size)
    memset(scratch, 0, kernel->interpreted.scratch_size);
  ey_interpreter_result_t result = EY_INTERPRETER_DONE;
  for (uint64_t workgroup = first; workgroup < end && result == EY_INTERPRETER_DONE; workgroup++) {
    if (call->is_cancelled && call->is_cancelled(call->context)) return EY_INTERPRETER_FAULT;
    if (!function)
      result = ey_interpreter_run(&kernel->interpreted, call, workgroup, scratch);
    else if (function(call, workgroup, scratch))
      result = EY_INTERPRETER_FAULT;
  }
  return result;
}

// The control register's bits, apart from sticky flags, and what kernels need them to be.
#if defined(__x86_64__)
enum { MODE_BITS = 0xFFC0, KERNEL_MODE = 0x1F80 };
static uint64_t read_float_mode(void) { return __builtin_ia32_stmxcsr(); }
static void write_float_mode(uint64_t mode) { __builtin_ia32_ldmxcsr((unsigned)mode); }
#elif defined(__aarch64__)
enum { MODE_BITS = 0x7FFFFFFF, KERNEL_MODE = 0 };
static uint64_t read_float_mode(void) {
  uint64_t mode;
  __asm__ volatile("mrs %0, fpcr" : "=r"(mode));
  return mode;
}
static void write_float_mode(uint64_t mode) { __asm__ volatile("msr fpcr, %0" : : "r"(mode)); }
#else
enum { MODE_BITS = 0x7FFFFFFF, KERNEL_MODE = FE_TONEAREST };
static uint64_t read_float_mode(void) { return (uint64_t)fegetround(); }
static void write_float_mode(uint64_t mode) { fesetround((int)mode); }
#endif

// Writing the register is slow, and few programs change it.
uint64_t ey_float_mode_enter(void) {
  uint64_t previous = read_float_mode();
  if ((previous & MODE_BITS) != KERNEL_MODE) write_float_mode(KERNEL_MODE);
  return previous;
}

void ey_float_mode_leave(uint64_t previous) {
  if ((previous & MODE_BITS) != KERNEL_MODE) write_float_mode(previous);
}
