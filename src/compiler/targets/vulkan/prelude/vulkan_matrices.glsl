// A workgroup's matrix of EY_ROWS by EY_COLUMNS accumulators, on cooperative matrices.
// The driver gives their shape and the size of a subgroup, so one shader suits every maker's.
layout(constant_id = 0) const uint EY_SUBGROUP = 32u;
layout(constant_id = 1) const uint EY_M = 16u;
layout(constant_id = 2) const uint EY_N = 16u;
layout(constant_id = 3) const uint EY_K = 16u;

// The subgroups form a grid, and each has a rectangle. The grid is four across where it can be,
// but two down in a tall block, whose rectangles are then nearer to squares. Those that a small
// block has no room for form further layers, which split K.
const uint EY_SUBGROUPS = EY_THREADS / EY_SUBGROUP;
const uint EY_WANTED_DOWN = EY_ROWS > 64 && EY_SUBGROUPS == 4u ? 2u : (EY_SUBGROUPS + 3u) / 4u;
const uint EY_MOST_DOWN = EY_ROWS / EY_M & ~(EY_ROWS / EY_M - 1u);  // a power of two that divides
const uint EY_DOWN = EY_WANTED_DOWN < EY_MOST_DOWN ? EY_WANTED_DOWN : EY_MOST_DOWN;
// Only narrow blocks have the code for layers. With a form of it, wide ones ran six times as slowly
// on NVIDIA's driver, most likely because their accumulators left the registers.
#if EY_COLUMNS < 64
const uint EY_ACROSS = EY_SUBGROUPS / EY_DOWN < EY_COLUMNS / EY_N ? EY_SUBGROUPS / EY_DOWN : EY_COLUMNS / EY_N;
const uint EY_LAYERS = EY_SUBGROUPS / EY_DOWN / EY_ACROSS;
#define EY_LAYER (gl_SubgroupID / EY_DOWN / EY_ACROSS)
#define EY_PLACE_ACROSS (gl_SubgroupID / EY_DOWN % EY_ACROSS)
#else
const uint EY_ACROSS = EY_SUBGROUPS / EY_DOWN;
#define EY_LAYERS 1u
#define EY_LAYER 0u
#define EY_PLACE_ACROSS (gl_SubgroupID / EY_DOWN)
#endif
const uint EY_STEP = EY_LAYERS * EY_K;
const uint EY_TALL = EY_ROWS / EY_M / EY_DOWN;
const uint EY_WIDE = EY_COLUMNS / EY_N / EY_ACROSS;

#define EY_LHS coopmat<float16_t, gl_ScopeSubgroup, EY_M, EY_K, gl_MatrixUseA>
#define EY_RHS coopmat<float16_t, gl_ScopeSubgroup, EY_K, EY_N, gl_MatrixUseB>
#define EY_ACCUMULATOR coopmat<float, gl_ScopeSubgroup, EY_M, EY_N, gl_MatrixUseAccumulator>
EY_ACCUMULATOR ey_accumulators[EY_TALL * EY_WIDE];

uint ey_row(uint down) { return (gl_SubgroupID % EY_DOWN * EY_TALL + down) * EY_M; }
uint ey_column(uint across) { return (EY_PLACE_ACROSS * EY_WIDE + across) * EY_N; }

void ey_clear_accumulators() {
  [[unroll]] for (uint i = 0u; i < EY_TALL * EY_WIDE; i++) ey_accumulators[i] = EY_ACCUMULATOR(0.0);
}

// Where a tile's row starts at `k`. A transposed tile has a line for each k of each 64 rows.
// Addresses are in bytes, and ey_shared is in chunks of 16.
const uint EY_PITCH = EY_TILE_K / 8u + 1u;
uint ey_chunk(uint tile, uint row, uint k, bool is_transposed) {
  return tile / 16u + (is_transposed ? (row / 64u * 64u + k) * EY_PITCH + row % 64u / 8u : row * EY_PITCH + k / 8u);
}

void ey_multiply_tiles(uint lhs_tile, uint rhs_tile) {
  [[unroll]] for (uint first = 0u; first < EY_TILE_K; first += EY_STEP) {
    uint k = first + EY_LAYER * EY_K;
    EY_RHS rhs[EY_WIDE];
    [[unroll]] for (uint j = 0u; j < EY_WIDE; j++)
      coopMatLoad(rhs[j], ey_shared, ey_chunk(rhs_tile, ey_column(j), k, EY_TRANSPOSES_RHS != 0), EY_PITCH,
                  EY_TRANSPOSES_RHS != 0 ? gl_CooperativeMatrixLayoutRowMajor : gl_CooperativeMatrixLayoutColumnMajor);
    [[unroll]] for (uint i = 0u; i < EY_TALL; i++) {
      EY_LHS lhs;
      coopMatLoad(lhs, ey_shared, ey_chunk(lhs_tile, ey_row(i), k, EY_TRANSPOSES_LHS != 0), EY_PITCH,
                  EY_TRANSPOSES_LHS != 0 ? gl_CooperativeMatrixLayoutColumnMajor : gl_CooperativeMatrixLayoutRowMajor);
      [[unroll]] for (uint j = 0u; j < EY_WIDE; j++)
        ey_accumulators[i * EY_WIDE + j] = coopMatMulAdd(lhs, rhs[j], ey_accumulators[i * EY_WIDE + j]);
    }
  }
}

// `pitch` is in floats. The first layer stores its part, and the others, which are one matrix wide,
// add theirs in turn.
void ey_store_accumulators(uint target, uint pitch, uint first_row, uint rows) {
  [[unroll]] for (uint i = 0u; i < EY_TALL; i++) {
    uint row = ey_row(i) - first_row;
    if (row >= rows || EY_LAYER != 0u) continue;
    [[unroll]] for (uint j = 0u; j < EY_WIDE; j++)
      coopMatStore(ey_accumulators[i * EY_WIDE + j], ey_shared, target / 16u + (row * pitch + ey_column(j)) / 4u,
                   pitch / 4u, gl_CooperativeMatrixLayoutRowMajor);
  }
#if EY_COLUMNS < 64
  for (uint layer = 1u; layer < EY_LAYERS; layer++) {
    barrier();
    [[unroll]] for (uint i = 0u; i < EY_TALL; i++) {
      uint at = target / 16u + (ey_row(i) * pitch + ey_column(0u)) / 4u;
      if (layer != EY_LAYER) continue;
      EY_ACCUMULATOR earlier;
      coopMatLoad(earlier, ey_shared, at, pitch / 4u, gl_CooperativeMatrixLayoutRowMajor);
      coopMatStore(earlier + ey_accumulators[i], ey_shared, at, pitch / 4u, gl_CooperativeMatrixLayoutRowMajor);
    }
  }
#endif
}
