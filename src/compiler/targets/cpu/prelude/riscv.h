// Vector operations for RISC-V's V extension. Its instructions depend on a mode that the compiler
// tracks, so none is written out: these are forms that clang turns into whole-vector instructions.
// clang-format off
#if defined(__riscv_vector)
#define ey_fma_f32 __builtin_fmaf
EY_INLINE vf32 ey_fma_vf32(vf32 x, vf32 y, vf32 z) {
#pragma STDC FP_CONTRACT ON
  return x * y + z;
}
EY_BY_LANE_1(sqrt, f32)

#define EY_WITH_SIGN_OF(x, size) ((vf32)((vi32)(size) | ((vi32)(x) & (i32)0x80000000)))
#define EY_SIZE_OF(x) ((vf32)((vi32)(x) & 0x7FFFFFFF))
// From 2^23 on, a float has no fraction.
EY_INLINE vf32 ey_round_even_vf32(vf32 x) {
  vf32 size = EY_SIZE_OF(x);
  return EY_SELECT(vf32, size < 0x1p23f, EY_WITH_SIGN_OF(x, size + 0x1p23f - 0x1p23f), x);
}
EY_INLINE vf32 ey_floor_vf32(vf32 x) {
  vf32 nearest = ey_round_even_vf32(x);
  return EY_SELECT(vf32, x < nearest, nearest - 1.0f, nearest);
}
EY_INLINE vf32 ey_ceil_vf32(vf32 x) { return -ey_floor_vf32(-x); }
EY_INLINE vf32 ey_trunc_vf32(vf32 x) { return EY_WITH_SIGN_OF(x, ey_floor_vf32(EY_SIZE_OF(x))); }

#if defined(__clang__)
#define ey_any(mask) __builtin_reduce_or(mask)
#endif
#endif
// clang-format on
