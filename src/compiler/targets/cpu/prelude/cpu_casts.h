// Casts of vectors to and from the types that few processors convert in one instruction. It follows
// cpu_wide.h. They are macros, so that a unit that has no such cast spends no time on them.
// clang-format off
#define EY_SPLAT_F64(x) EY_SPLAT_WIDE(vf64, (f64)(x))

// Whether each lane lies from `low` to just under 2^31.
#define ey_fits_vf32(x, low) ((x >= low) & (x < 0x1p31f))
#define ey_fits_vf64(x, low) (ey_le_vf64(EY_SPLAT_F64(low), x) & ey_lt_vf64(x, EY_SPLAT_F64(0x1p31)))

// To an integer of 32 or 64 bits. It goes by way of i32, unless a lane is too large or must saturate.
#define EY_SATURATE_BY_I32(to, from, value, low, saturate) ({          \
  v##from given = value;                                               \
  v##to result;                                                        \
  if (__builtin_expect(!ey_any(~ey_fits_v##from(given, low)), 1))      \
    result = EY_CONVERT(v##to, EY_CONVERT(vi32, given));               \
  else                                                                 \
    EY_FOR_LANES result[lane] = saturate(given[lane], 8 * sizeof(to)); \
  result; })
#define ey_saturate_to_signed(to, from, x) EY_SATURATE_BY_I32(to, from, x, -0x1p31f, ey_saturate_signed)
#define ey_saturate_to_unsigned(to, from, x) EY_SATURATE_BY_I32(to, from, x, 0.0f, ey_saturate_unsigned)
#define ey_saturate_vf64(x, low, high) \
  ey_min_vi32(ey_max_vi32(ey_saturate_to_signed(i32, f64, x), EY_SPLAT(vi32, low)), EY_SPLAT(vi32, high))

// An f32 that rounds to the f16 that the f64 would: its last bit says whether any were dropped.
#define ey_round_to_odd_vf64(x) ({                                                 \
  EY_HALVES(f64) odd = {x};                                                        \
  EY_BOTH_HALVES {                                                                 \
    const u64 dropped = (1 << 29) - 1;                                             \
    half_vu64 bits = (half_vu64)odd.halves[i];                                     \
    odd.halves[i] = (half_vf64)((bits | ((bits & dropped) + dropped)) & ~dropped); \
  }                                                                                \
  EY_CONVERT(vf32, odd.whole); })

#if defined(__AVX2__) && EY_LANES == 8
// Each word becomes the fraction of an f64, 2^84 or 2^52, which are then taken away exactly. Only
// the last addition rounds. `offset` makes a signed high word unsigned.
#define EY_INTEGERS_TO_F64(type, x, offset) ({                                \
  EY_HALVES(type) integers = {x};                                             \
  EY_HALVES(f64) result;                                                      \
  EY_BOTH_HALVES {                                                            \
    half_vu64 bits = (half_vu64)integers.halves[i];                           \
    half_vf64 high = (half_vf64)(bits >> 32 ^ (0x4530000000000000 | offset)); \
    half_vf64 low = (half_vf64)((bits & 0xFFFFFFFF) | 0x4330000000000000);    \
    result.halves[i] = high - (0x1p84 + 0x1p52 + offset * 0x1p32) + low;      \
  }                                                                           \
  result.whole; })
#define ey_vi64_to_vf64(x) EY_INTEGERS_TO_F64(i64, x, 0x80000000u)
#define ey_vu64_to_vf64(x) EY_INTEGERS_TO_F64(u64, x, 0)
#else
#define ey_vi64_to_vf64(x) EY_CONVERT(vf64, x)
#define ey_vu64_to_vf64(x) EY_CONVERT(vf64, x)
#endif
// clang-format on
