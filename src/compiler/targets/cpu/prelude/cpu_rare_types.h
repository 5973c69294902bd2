// Magnitudes, extremes and rounding for vectors of the types that cpu.h and cpu_wide.h leave out.
// It follows those. Most are macros, which cost a unit nothing unless it uses them.
// clang-format off
#define ey_abs_vi32(x) (((x) ^ (x) >> 31) - ((x) >> 31))
#define ey_min_vu32(x, y) EY_SELECT(vu32, (x) < (y), x, y)
#define ey_max_vu32(x, y) EY_SELECT(vu32, (y) < (x), x, y)

// Evaluates `expression` for each half, in which the operands are `first` and `second`.
#define EY_BY_HALVES(type, x, y, expression) ({                                       \
  EY_HALVES(type) xs = {x}, ys = {y};                                                 \
  EY_BOTH_HALVES {                                                                    \
    half_v##type first = xs.halves[i], second __attribute__((unused)) = ys.halves[i]; \
    xs.halves[i] = (half_v##type)(expression);                                        \
  }                                                                                   \
  xs.whole; })
#define EY_HALF_BITS(x) ((half_vi64)(x))

#define ey_abs_vi64(x) EY_BY_HALVES(i64, x, x, (first ^ (first < 0)) - (first < 0))

// A NaN on either side passes, as an OR keeps it one. Of two zeros, the lesser has the sign.
#define EY_LEAST(x, y) ((EY_HALF_BITS(x) & ~((y) < (x))) | (EY_HALF_BITS(y) & ~((x) < (y))))
#define ey_min_vf64(x, y) EY_BY_HALVES(f64, x, y, EY_LEAST(first, second))
#define ey_max_vf64(x, y) EY_BY_HALVES(f64, x, y, -(half_vf64)EY_LEAST(-first, -second))
#define ey_abs_vf64(x) EY_BY_HALVES(f64, x, x, EY_HALF_BITS(first) & 0x7FFFFFFFFFFFFFFF)

#if defined(__AVX2__)
#define EY_F64_INSTRUCTION(x, instruction) \
  EY_BY_HALVES(f64, x, x, ({ __asm__(instruction " %0, %0" : "+v"(first)); first; }))
#if EY_LANES == 16
#define EY_ROUND_F64 "vrndscalepd"
#else
#define EY_ROUND_F64 "vroundpd"
#endif
#define ey_sqrt_vf64(x) EY_F64_INSTRUCTION(x, "vsqrtpd")
#define ey_round_even_vf64(x) EY_F64_INSTRUCTION(x, EY_ROUND_F64 " $8,")
#define ey_floor_vf64(x) EY_F64_INSTRUCTION(x, EY_ROUND_F64 " $9,")
#define ey_ceil_vf64(x) EY_F64_INSTRUCTION(x, EY_ROUND_F64 " $10,")
#define ey_trunc_vf64(x) EY_F64_INSTRUCTION(x, EY_ROUND_F64 " $11,")
#else
EY_BY_LANE_1(sqrt, f64) EY_BY_LANE_1(round_even, f64) EY_BY_LANE_1(floor, f64)
EY_BY_LANE_1(ceil, f64) EY_BY_LANE_1(trunc, f64)
#endif
// clang-format on
