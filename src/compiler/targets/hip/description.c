// AMD's matrix instructions and their layouts, for each generation.
#include "compiler/targets/hip/hip.h"

// clang-format off
static const ey_tile_shape_t cdna_tiles[] = {
    {128, 128, 256, EY_LINE_BYTES}, {128, 64, 256, EY_LINE_BYTES},
    {64, 128, 256, EY_LINE_BYTES}, {64, 64, 256, EY_LINE_BYTES}, {0}};
static const ey_tile_shape_t rdna_tiles[] = {
    {128, 128, 256, EY_LINE_BYTES}, {128, 64, 256, EY_LINE_BYTES},
    {64, 128, 256, EY_LINE_BYTES}, {64, 64, 128, EY_LINE_BYTES}, {0}};

// Each instruction is 16 by 16 by 16. The hardware gives each lane a column of its result, so the
// prelude swaps the operands, and the lane gets a row of C. Except on RDNA 3, C then lies as A
// does, and attention passes its probabilities from one product to the next in registers.
#define UNIT(type, wave, shapes, rate, operands, result)                                           \
  {.kind = EY_UNIT_SUBGROUP, .operand_type = (type), .m = 16, .n = 16, .k = 16, .lanes = (wave),   \
   .accumulator_type = (type) == EY_I8 ? EY_I32 : EY_F32, .tiles = (shapes),                       \
   .multiply_adds = (rate), .a = {operands}, .b = {operands}, .c = {result}}

// Sixteen lanes lie down the rows, and each holds a run of `run` elements.
#define RUNS(run)                                                                                  \
  .lane = {{16, .row_step = 1}, {16 / (run), .column_step = (run)}},                               \
  .element = {{run, .column_step = 1}}
#define CDNA(type, rate) UNIT(type, 64, cdna_tiles, rate, RUNS(4), RUNS(4))
#define RDNA4(type, rate) UNIT(type, 32, rdna_tiles, rate, RUNS(8), RUNS(8))

// Both halves of the wave hold whole rows of the operands, and they take the columns of C in turn.
#define WHOLE_ROWS .lane = {{16, .row_step = 1}, {2}}, .element = {{16, .column_step = 1}}
#define IN_TURN                                                                                    \
  .lane = {{16, .row_step = 1}, {2, .column_step = 1}}, .element = {{8, .column_step = 2}}
#define RDNA3(type, rate) UNIT(type, 32, rdna_tiles, rate, WHOLE_ROWS, IN_TURN)

// CDNA's instruction for bytes takes only signed ones, so it cannot multiply an LHS of u8.
static const ey_matrix_unit_t cdna2_units[] = {CDNA(EY_F16, 256), CDNA(EY_BF16, 256)};
static const ey_matrix_unit_t cdna3_units[] = {CDNA(EY_F16, 512), CDNA(EY_BF16, 512)};
static const ey_matrix_unit_t rdna3_units[] = {
    RDNA3(EY_F16, 128), RDNA3(EY_BF16, 128), RDNA3(EY_I8, 128)};
static const ey_matrix_unit_t rdna4_units[] = {
    RDNA4(EY_F16, 256), RDNA4(EY_BF16, 256), RDNA4(EY_I8, 512)};

// None of this is fitted to a device. The rates above are half of a compute unit's peak, and these
// are guesses, scaled down from CUDA's.
static const ey_gpu_tuning_t tuning = {
    .coalescing_threads = 32, .busy_threads = 512, .accumulators = 32768, .prefetch_words = 64,
    .start_cycles = 2000, .multiply_adds = 64, .operations = 64, .bytes_loaded = 32,
    .bytes_loaded_alone = 16, .elements_dequantised = 16, .results_stored = 8};

// The compute units are those of an MI210, an MI300X, an RX 7900 XTX and an RX 9070 XT.
#define GPU(units, count, wave)                                                                    \
  (ey_gpu_t){.compute_units = (count), .max_threads = 1024, .subgroup_size = (wave),               \
             .shared_bytes = 64 << 10, .matrix_units = (units),                                    \
             .matrix_unit_count = EY_COUNT_OF(units), .tuning = tuning}
// clang-format on

ey_gpu_t ey_describe_amd(ey_amd_generation_t generation) {
  switch (generation) {
    case EY_CDNA2: return GPU(cdna2_units, 104, 64);
    case EY_CDNA3: return GPU(cdna3_units, 304, 64);
    case EY_RDNA3: return GPU(rdna3_units, 96, 32);
    default: return GPU(rdna4_units, 64, 32);
  }
}
