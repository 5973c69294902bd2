// Writes the executables of format/cuda_executable.h, for CUDA and for HIP.
#include <string.h>

#include "compiler/targets/cuda/cuda.h"
#include "format/cuda_executable.h"

#define BYTES_PER_UNIT 60000

const ey_kernel_pass_t ey_cuda_kernel_passes[] = {
    {"shorten-activations", ey_shorten_activations},
    {"prune", ey_prune_kernel},
    {"narrow-indices", ey_narrow_indices},
    {0},
};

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

ey_text_t ey_encode_cuda_kernel(ey_target_t *target, ey_kernel_t *kernel) {
  ey_text_t source = ey_print_cuda(kernel), encoded = {source.arena};
  ey_cuda_kernel_t record = {0, (uint32_t)(kernel->threads + kernel->producer_threads),
                             (uint32_t)kernel->shared_bytes};
  for (int i = 0; i < kernel->tensor_maps.count; i++)
    record.views[i] = encode_tensor_map(kernel, &kernel->tensor_maps.items[i]);
  if (ey_k_find(kernel, EY_K_FAULT)) record.flags |= EY_CUDA_MAY_FAULT;
  if (ey_k_find(kernel, EY_K_STARTED_WORKGROUPS)) record.flags |= EY_CUDA_IS_PERSISTENT;
  const ey_value_t *first_load = ey_k_find(kernel, EY_K_LOAD_WORDS);
  if (first_load && first_load->is_streamed) record.flags |= EY_CUDA_STREAMS_WEIGHTS;
  if (target->gpu->overlaps_kernels)
    record.flags |= EY_CUDA_MAY_OVERLAP | ey_k_written_bindings(kernel, EY_CUDA_FIRST_WRITTEN_BIT);
  ey_text_append(&encoded, &record, sizeof record);
  ey_text_append(&encoded, source.data, source.length);
  return encoded;
}

static void append_function(ey_text_t *unit, int ordinal, ey_text_t encoded) {
  ey_print_cuda_function(unit, ordinal, encoded.data + sizeof(ey_cuda_kernel_t));
}

ey_units_t ey_make_cuda_units(const ey_target_t *target, const char *extension, ey_text_t prelude,
                              const ey_text_t *kernels, int count) {
  ey_unit_format_t format = {extension, BYTES_PER_UNIT, prelude, append_function};
  return ey_make_units(target, format, kernels, count);
}

static uint64_t append_aligned(ey_text_t *executable, ey_text_t code) {
  if (!code.length) return 0;
  ey_text_append(executable, (char[8]){0}, ey_align_up(executable->length, 8) - executable->length);
  uint64_t offset = executable->length;
  ey_text_append(executable, code.data, code.length);
  return offset;
}

static void append_units(ey_text_t *executable, const ey_cuda_code_t *codes, int count) {
  ey_cuda_unit_t records[EY_MAX_UNITS] = {{0}};
  size_t table = executable->length, table_size = (size_t)count * sizeof *records;
  ey_text_append(executable, records, table_size);
  for (int i = 0; i < count; i++) {
    records[i].cubin_offset = append_aligned(executable, codes[i].cubin);
    records[i].cubin_size = codes[i].cubin.length;
    records[i].ptx_offset = append_aligned(executable, codes[i].ptx);
    records[i].ptx_size = codes[i].ptx.length;
  }
  memcpy(executable->data + table, records, table_size);
}

ey_text_t ey_write_cuda_executable(ey_arena_t *arena, int capability, const ey_text_t *kernels,
                                   int count, const ey_units_t *units,
                                   const ey_cuda_code_t *codes) {
  ey_text_t executable = {arena};
  ey_cuda_header_t header = {(uint32_t)count, (uint32_t)units->count, (uint64_t)capability};
  ey_text_append(&executable, &header, sizeof header);
  for (int i = 0; i < count; i++) {
    ey_cuda_kernel_t record;
    memcpy(&record, kernels[i].data, sizeof record);
    record.unit = (uint32_t)units->unit_of_kernel[i];
    ey_text_append(&executable, &record, sizeof record);
  }
  append_units(&executable, codes, units->count);
  return executable;
}
