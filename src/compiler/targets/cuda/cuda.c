// The target `cuda`: CUDA source, which NVRTC builds into cubins and PTX for NVIDIA GPUs.
#include "compiler/targets/cuda/cuda.h"

#include <stdlib.h>
#include <string.h>

#include "compiler/options/dump.h"
#include "compiler/targets/targets.h"
#include "compiler/targets/toolchain/units.h"
#include "format/cuda_executable.h"

#define BYTES_PER_UNIT 60000

static const ey_kernel_pass_t kernel_passes[] = {
    {"prune", ey_prune_kernel},
    {"narrow-indices", ey_narrow_indices},
    {0},
};

// Such as 86, for sm_86.
static int capability_of(const ey_target_t *target) { return *(const int *)target->details; }

static int64_t encode_size(ey_kernel_t *kernel, ey_index_t size) {
  return ey_is_static(size) ? size->constant : -1 - (int64_t)ey_k_size(kernel, size)->bits;
}

static ey_cuda_view_t encode_tensor_map(ey_kernel_t *kernel, const ey_tensor_map_t *tensor_map) {
  return (ey_cuda_view_t){(uint32_t)ey_k_binding(kernel, tensor_map->node)->bits,
                          (uint16_t)ey_dtype_bytes(tensor_map->node->dtype, 1),
                          (uint16_t)tensor_map->tile_lines,
                          encode_size(kernel, tensor_map->length),
                          encode_size(kernel, tensor_map->lines),
                          encode_size(kernel, tensor_map->pitch)};
}

static void mark_written(ey_kernel_t *kernel, ey_value_t *value, void *bindings) {
  (void)kernel;
  if (ey_k_is_store(value) && value->operands[0]->kind == EY_K_BINDING)
    *(uint64_t *)bindings |= UINT64_C(1) << EY_MIN(value->operands[0]->bits, 63);
}

static uint32_t overlap_flags(ey_kernel_t *kernel) {
  uint64_t written = 0;
  ey_k_visit(kernel, mark_written, &written);
  if (written > UINT32_MAX >> EY_CUDA_FIRST_WRITTEN_BIT) return EY_CUDA_MAY_OVERLAP;
  return EY_CUDA_MAY_OVERLAP | (uint32_t)written << EY_CUDA_FIRST_WRITTEN_BIT;
}

// The kernel's record, and then its source.
static ey_text_t encode(ey_target_t *target, ey_kernel_t *kernel) {
  ey_text_t source = ey_print_cuda(kernel), encoded = {source.arena};
  ey_cuda_kernel_t record = {0, (uint32_t)kernel->threads, (uint32_t)kernel->shared_bytes};
  for (int i = 0; i < kernel->tensor_maps.count; i++)
    record.views[i] = encode_tensor_map(kernel, &kernel->tensor_maps.items[i]);
  if (ey_k_find(kernel, EY_K_FAULT)) record.flags |= EY_CUDA_MAY_FAULT;
  if (capability_of(target) >= EY_HOPPER) record.flags |= overlap_flags(kernel);
  ey_text_append(&encoded, &record, sizeof record);
  ey_text_append(&encoded, source.data, source.length);
  return encoded;
}

static uint64_t append_aligned(ey_text_t *executable, ey_text_t code) {
  ey_text_append(executable, (char[8]){0}, ey_align_up(executable->length, 8) - executable->length);
  uint64_t offset = executable->length;
  ey_text_append(executable, code.data, code.length);
  return offset;
}

static void append_units(const ey_target_t *target, ey_text_t *executable, const ey_text_t *units,
                         int count) {
  const ey_options_t *options = target->options;
  ey_cuda_code_t *codes = ey_compile_cuda(options, target->features, units, count);
  ey_cuda_unit_t records[EY_MAX_UNITS] = {{0}};
  size_t table = executable->length, table_size = (size_t)count * sizeof *records;
  ey_text_append(executable, records, table_size);
  for (int i = 0; i < count; i++) {
    const char *name = ey_arena_format(options->arena, "%s_%d", target->name, i);
    ey_dump(options, options->dump_intermediates, ey_arena_format(options->arena, "%s.ptx", name),
            (ey_text_t){options->arena, codes[i].ptx.data, strlen(codes[i].ptx.data)});
    records[i].cubin_offset = append_aligned(executable, codes[i].cubin);
    records[i].cubin_size = codes[i].cubin.length;
    if (capability_of(target) == EY_HOPPER) continue;  // no other device could use its PTX
    records[i].ptx_offset = append_aligned(executable, codes[i].ptx);
    records[i].ptx_size = codes[i].ptx.length;
  }
  memcpy(executable->data + table, records, table_size);
}

static void append_function(ey_text_t *unit, int ordinal, ey_text_t encoded) {
  ey_print_cuda_function(unit, ordinal, encoded.data + sizeof(ey_cuda_kernel_t));
}

static ey_text_t link_units(const ey_target_t *target, const ey_text_t *kernels, int count) {
  ey_text_t executable = {target->options->arena};
  ey_unit_format_t format = {"cu", BYTES_PER_UNIT, {executable.arena}, append_function};
  ey_print_cuda_prelude(&format.prelude);
  ey_units_t units = ey_make_units(target, format, kernels, count);
  ey_cuda_header_t header = {(uint32_t)count, (uint32_t)units.count,
                             (uint64_t)capability_of(target)};
  ey_text_append(&executable, &header, sizeof header);
  for (int i = 0; i < count; i++) {
    ey_cuda_kernel_t record;
    memcpy(&record, kernels[i].data, sizeof record);
    record.unit = (uint32_t)units.unit_of_kernel[i];
    ey_text_append(&executable, &record, sizeof record);
  }
  append_units(target, &executable, units.sources, units.count);
  return executable;
}

static int parse_capability(const ey_options_t *options, const char *name) {
  static const struct {
    const char *name;
    int capability;
  } aliases[] = {{"turing", 75},  {"ampere", 80}, {"a100", 80},   {"rtx3090", 86}, {"ada", 89},
                 {"rtx4090", 89}, {"hopper", 90}, {"sm_90a", 90}, {"h100", 90},    {"h200", 90}};
  for (size_t i = 0; i < EY_COUNT_OF(aliases); i++)
    if (!strcmp(name, aliases[i].name)) return aliases[i].capability;
  char *end = NULL;
  long capability = strncmp(name, "sm_", 3) ? 0 : strtol(name + 3, &end, 10);
  if (capability >= 50 && capability < 1000 && !*end) return (int)capability;
  ey_arena_fail(options->arena, EY_INVALID_ARGUMENT,
                "'%s' is no CUDA target; give one such as sm_80 or hopper", name);
}

static void add_target(const ey_options_t *options, int capability, ey_targets_t *targets) {
  ey_arena_t *arena = options->arena;
  const char *name =
      ey_arena_format(arena, "sm_%d%s", capability, capability == EY_HOPPER ? "a" : "");
  ey_gpu_t gpu = ey_describe_cuda(capability, ey_has_precision(options, "tf32"));
  EY_PUSH(
      arena, *targets,
      {name, EY_CUDA_FORMAT, name, options, ey_gpu_passes, kernel_passes,
       .gpu = EY_COPY_ARRAY(arena, ey_gpu_t, &gpu, 1),
       .details = EY_COPY_ARRAY(arena, int, &capability, 1), .encode = encode, .link = link_units});
}

void ey_add_cuda_targets(const ey_options_t *options, ey_targets_t *targets) {
  int capability =
      options->cuda_target ? parse_capability(options, options->cuda_target) : EY_AMPERE;
  add_target(options, capability, targets);
  // Hopper's own instructions run nowhere else, so portable code goes with them.
  if (capability == EY_HOPPER) add_target(options, EY_AMPERE, targets);
}
