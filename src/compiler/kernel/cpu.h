// What the passes and the schedule know of a CPU. targets/cpu/levels.c has one for each class.
#pragma once

#include "eyrie/base.h"

// Figures that steer the schedule's choices. They affect only speed.
typedef struct {
  // A workgroup should outlast the cost of handing it out, and yet leave some for every core.
  double least_workgroup_cycles, most_workgroup_cycles;
  int wanted_workgroups;
  int stage_bytes;        // the part of the L1 cache that a row group's stages may fill
  int busy_accumulators;  // enough independent ones to hide the latency of the FMA units
  int most_tile_rows;     // each row of a convolution's tile needs a register for its pointer
  int prefetch_distance;  // in elements, for weights that are read only once
} ey_cpu_tuning_t;

typedef struct {
  int lanes;      // 32-bit elements in a vector
  int registers;  // for vectors
  bool has_fma;
  int64_t cache_bytes;  // the largest cache that a core has to itself
  const ey_cpu_tuning_t *tuning;
  bool has_byte_dots;         // one instruction sums four products of bytes, exactly
  bool has_byte_pairs;        // one sums two products of bytes, but saturates at 16 bits
  bool has_only_signed_dots;  // the first of those needs both operands to be signed
  bool has_half_products;     // one multiplies two f16 values and adds to an f32
  bool has_widening_sums;     // one multiplies two i16 values and adds to an i32
  bool widens_halves;         // one turns a vector of f16 into f32
  bool loads_come_first;      // a loop body is reordered so, and would spill if it were unrolled
} ey_cpu_t;
