// The tensor cores' shapes and layouts, and what each generation adds.
#include "compiler/targets/cuda/cuda.h"

// clang-format off
static const ey_tile_shape_t tiles[] = {
    {128, 256, 256, EY_LINE_BYTES}, {128, 192, 256, EY_LINE_BYTES},  // only for wgmma
    {128, 128, 256, EY_LINE_BYTES}, {128, 64, 256, EY_LINE_BYTES},
    {64, 128, 128, EY_LINE_BYTES}, {64, 64, 128, EY_LINE_BYTES}, {0}};
static const ey_tile_shape_t persistent_tiles[] = {
    {128, 256, 256, EY_LINE_BYTES}, {128, 128, 128, EY_LINE_BYTES}, {256, 64, 128, EY_LINE_BYTES},
    {128, 64, 128, EY_LINE_BYTES}, {128, 32, 128, EY_LINE_BYTES}, {128, 16, 128, EY_LINE_BYTES}, {0}};

// wgmma's accumulators lie as those of four warps of `mma`, one below the other.
#define MMA(unit_kind, type, w, shapes, rate)                                                      \
  {.kind = (unit_kind), .operand_type = (type), .accumulator_type = (w) == 4 ? EY_I32 : EY_F32,    \
   EY_MMA_LAYOUTS(w), .has_ldmatrix = true, .tiles = (shapes), .multiply_adds = (rate),            \
   .persistent_tiles = (unit_kind) == EY_UNIT_WGMMA ? persistent_tiles : NULL}

// TF32 comes last, so that it can be left off.
static const ey_matrix_unit_t ampere_units[] = {
    MMA(EY_UNIT_SUBGROUP, EY_F16, 2, tiles + 2, 1100),
    MMA(EY_UNIT_SUBGROUP, EY_BF16, 2, tiles + 2, 1100),
    MMA(EY_UNIT_SUBGROUP, EY_I8, 4, tiles + 2, 2200),
    MMA(EY_UNIT_SUBGROUP, EY_F32, 1, tiles + 2, 550)};
static const ey_matrix_unit_t hopper_units[] = {
    // `mma.m16n8k16` for f64. A sum's order is free, so here each lane has neighbours along K.
    {EY_UNIT_SUBGROUP, EY_F64, EY_F64, .m = 16, .n = 8, .k = 16, .lanes = 32,
     .a = {.lane = {{4, .column_step = 4}, {8, .row_step = 1}},
           .element = {{2, .row_step = 8}, {4, .column_step = 1}}},
     .b = {.lane = {{4, .column_step = 4}, {8, .row_step = 1}}, .element = {{4, .column_step = 1}}},
     .c = {.lane = {{4, .column_step = 2}, {8, .row_step = 1}},
           .element = {{2, .column_step = 1}, {2, .row_step = 8}}},
     .tiles = tiles + 2, .multiply_adds = 110},
    MMA(EY_UNIT_WGMMA, EY_F16, 2, tiles, 1900),
    MMA(EY_UNIT_WGMMA, EY_BF16, 2, tiles, 1900),
    MMA(EY_UNIT_WGMMA, EY_I8, 4, tiles, 3800),
    MMA(EY_UNIT_WGMMA, EY_F32, 1, tiles, 950)};

// The rates here and above are fitted to the kernels of BERT and ResNet on an H200.
static const ey_gpu_tuning_t tuning = {
    .coalescing_threads = 32, .busy_threads = 512, .accumulators = 32768, .prefetch_words = 80,
    .max_stages = 6, .crowded_stages = 4, .start_cycles = 2000, .band_cycles = 600,
    .multiply_adds = 100, .operations = 100, .bytes_loaded = 60, .bytes_loaded_alone = 40,
    .elements_dequantised = 32, .results_stored = 12, .results_exchanged = 3.3};
// clang-format on

// Code for an architecture also runs on later ones, so it keeps to the least of their memories.
ey_gpu_t ey_describe_cuda(int capability, bool allows_tf32) {
  ey_gpu_t gpu = {.compute_units = 108,
                  .max_threads = 1024,
                  .subgroup_size = 32,
                  .shared_bytes = 48 << 10,
                  .tuning = tuning};
  if (capability < EY_AMPERE) return gpu;
  gpu.shared_bytes = 99 << 10;
  gpu.has_asynchronous_copies = true;
  gpu.matrix_units = ampere_units;
  gpu.matrix_unit_count = (int)EY_COUNT_OF(ampere_units) - !allows_tf32;
  if (capability != EY_HOPPER) return gpu;
  gpu.compute_units = 132;
  gpu.shared_bytes = 227 << 10;
  gpu.max_cluster_size = 8;
  gpu.units_in_clusters = 120;
  gpu.has_tma = true;
  gpu.overlaps_kernels = true;
  gpu.matrix_units = hopper_units;
  gpu.matrix_unit_count = (int)EY_COUNT_OF(hopper_units) - !allows_tf32;
  return gpu;
}
