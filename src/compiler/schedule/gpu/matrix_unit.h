// A matrix unit, described as data: the instruction C += A B^T that a subgroup runs together.
//
// A is m by k, B is n by k, and C is m by n. Each lane holds a fragment of each: a few elements,
// in its own registers. A layout says which, by writing the lane's number and the element's number
// as digits, each of which moves along the rows or the columns. This is C of `mma.m16n8k16`:
//
//   .lane = {{4, .column_step = 2}, {8, .row_step = 1}},     row    = lane / 4 + element / 2 * 8
//   .element = {{2, .column_step = 1}, {2, .row_step = 8}}   column = lane % 4 * 2 + element % 2
//
// A digit with neither step means that several lanes hold the same elements. The schedules work
// out all their addresses from these layouts, so a new instruction needs only a description, and a
// spelling of EY_K_MMA in its target's dialect.
#pragma once

#include <stdbool.h>

#include "base/dtype.h"

#define EY_LAYOUT_DIGITS 3

typedef struct {
  int count;  // of its values; 0 for a digit that is not used
  int row_step, column_step;
} ey_layout_digit_t;

// The least significant digit comes first. In A and B the columns are K. Their digits must split K
// in the same way, and the lanes must take neighbouring rows.
typedef struct {
  ey_layout_digit_t lane[EY_LAYOUT_DIGITS], element[EY_LAYOUT_DIGITS];
} ey_lane_layout_t;

typedef enum {
  EY_UNIT_THREADS,   // no special hardware: each lane multiplies its own elements, with FMAs
  EY_UNIT_SUBGROUP,  // EY_K_MMA, on fragments in registers
  EY_UNIT_WGMMA,     // the same, but tiles in shared memory are multiplied by EY_K_WGMMA
  // EY_K_COOPERATIVE_MULTIPLY. Only the driver knows the shape, the lanes and the layouts.
  EY_UNIT_OPAQUE,
} ey_unit_kind_t;

// A block of the result that a workgroup may compute, and how much of K it loads at a time.
typedef struct {
  int rows, columns, threads;
  int k_bytes;  // EY_LINE_BYTES, unless the unit is opaque
} ey_tile_shape_t;

// A row of a tile in shared memory is one line: eight chunks, each of one 16-byte access.
#define EY_LINE_CHUNKS 8
#define EY_LINE_BYTES 128

typedef struct {
  ey_unit_kind_t kind;
  // An operand of f32 is rounded to TF32. Weights of i8 are multiplied by an LHS of u8.
  ey_dtype_t operand_type, accumulator_type;
  int m, n, k, lanes;
  ey_lane_layout_t a, b, c;
  bool has_ldmatrix;             // EY_K_LOAD_MATRICES loads A and B
  bool pads_lines;               // it loads only plain matrices, so tiles are not swizzled
  const ey_tile_shape_t *tiles;  // to choose from, ending with zeros; NULL beside an opaque unit
  double multiply_adds;          // that a compute unit does in a cycle
  // For wgmma, likewise. With the threads of one warpgroup, two take turns at such blocks.
  const ey_tile_shape_t *persistent_tiles;
} ey_matrix_unit_t;

// The shape and layouts of NVIDIA's `mma.m16n8k16` for 16-bit types, where `w` = 2 elements fill a
// register, `mma.m16n8k32` for bytes and `mma.m16n8k8` for TF32. In each matrix, four lanes lie
// along a row and eight down the rows.
// clang-format off
#define EY_MMA_LAYOUTS(w)                                                                          \
  .m = 16, .n = 8, .k = 8 * (w), .lanes = 32,                                                      \
  .a = {.lane = {{4, .column_step = (w)}, {8, .row_step = 1}},                                     \
        .element = {{w, .column_step = 1}, {2, .row_step = 8}, {2, .column_step = 4 * (w)}}},      \
  .b = {.lane = {{4, .column_step = (w)}, {8, .row_step = 1}},                                     \
        .element = {{w, .column_step = 1}, {2, .column_step = 4 * (w)}}},                          \
  .c = {.lane = {{4, .column_step = 2}, {8, .row_step = 1}},                                       \
        .element = {{2, .column_step = 1}, {2, .row_step = 8}}}
// clang-format on

// What runs a matmul that no matrix unit takes: 16 by 16 threads, on operands of any 32-bit type.
extern const ey_matrix_unit_t ey_plain_threads;

typedef struct {
  int row, column;
} ey_position_t;

// Where a lane's first element lies, or where an element lies from its lane's first.
ey_position_t ey_layout_position(const ey_layout_digit_t digits[EY_LAYOUT_DIGITS], int number);
// How many different rows and columns the digits reach.
ey_position_t ey_layout_spread(const ey_layout_digit_t digits[EY_LAYOUT_DIGITS]);
// How many elements a lane holds, and how many of those in turn are neighbours in a row.
int ey_fragment_size(const ey_lane_layout_t *layout);
int ey_fragment_run(const ey_lane_layout_t *layout);
