// Vectors of 64-bit lanes, which follow cpu.h. Each is two registers, and gcc would compare, select
// and convert it lane by lane, so these work on its halves.
typedef i64 half_vi64 __attribute__((vector_size(EY_LANES * 4)));
typedef u64 half_vu64 __attribute__((vector_size(EY_LANES * 4)));
typedef f64 half_vf64 __attribute__((vector_size(EY_LANES * 4)));

// clang-format off
#define EY_HALVES(type) union { v##type whole; half_v##type halves[2]; }
#define EY_BOTH_HALVES _Pragma("GCC unroll 2") for (int i = 0; i < 2; i++)
// The same bits as another type. gcc 12 may crash on taking half of a vector that was cast whole.
#define EY_REINTERPRET(to, from, x) ({                                \
  EY_HALVES(from) source = {x};                                       \
  EY_HALVES(to) result;                                               \
  EY_BOTH_HALVES result.halves[i] = (half_v##to)source.halves[i];     \
  result.whole; })
#define EY_SPLAT_WIDE(type, x) ({                                       \
  half_##type half = EY_HALF_EACH(EY_SAME, x, 0);                       \
  (union { half_##type halves[2]; type whole; }){{half, half}}.whole; })
#define EY_GATHER_WIDE(type, pointer, step) ({                                                    \
  EY_HALVES(type) result;                                                                         \
  EY_BOTH_HALVES result.halves[i] = (half_v##type)EY_HALF_EACH(EY_STRIDED, pointer + i * (EY_LANES / 2) * (step), step); \
  result.whole; })
#define EY_TWICE(half, y, i) (half * EY_LANES + i) / 2

// The low words of two halves; and a mask for one half.
#define ey_join_words(x, y) ((vi32)EY_ALTERNATE(x, y, 0))
#define ey_half_mask(mask, half) \
  ((half_vi64)(half ? EY_SHUFFLE(mask, mask, EY_TWICE, 1, 0) : EY_SHUFFLE(mask, mask, EY_TWICE, 0, 0)))

#define EY_WIDE_COMPARISON(name, type, operator)                                                  \
  EY_INLINE vi32 ey_##name##_v##type(v##type x, v##type y) {                                      \
    EY_HALVES(type) xs = {x}, ys = {y};                                                           \
    return ey_join_words(xs.halves[0] operator ys.halves[0], xs.halves[1] operator ys.halves[1]); \
  }
EY_WIDE_COMPARISON(eq, i64, ==) EY_WIDE_COMPARISON(lt, i64, <) EY_WIDE_COMPARISON(le, i64, <=)
EY_WIDE_COMPARISON(eq, u64, ==) EY_WIDE_COMPARISON(lt, u64, <) EY_WIDE_COMPARISON(le, u64, <=)
EY_WIDE_COMPARISON(eq, f64, ==) EY_WIDE_COMPARISON(lt, f64, <) EY_WIDE_COMPARISON(le, f64, <=)

#define EY_WIDE_CHOICE(type, signature, takes_x)                                      \
  EY_INLINE v##type signature {                                                       \
    EY_HALVES(type) xs = {x}, ys = {y};                                               \
    EY_BOTH_HALVES {                                                                  \
      half_vi64 first = (half_vi64)xs.halves[i], second = (half_vi64)ys.halves[i];    \
      xs.halves[i] = (half_v##type)(second ^ ((first ^ second) & (takes_x)));         \
    }                                                                                 \
    return xs.whole;                                                                  \
  }
#define EY_WIDE_SELECT(type) \
  EY_WIDE_CHOICE(type, ey_select_v##type(vi32 mask, v##type x, v##type y), ey_half_mask(mask, i))
EY_WIDE_CHOICE(i64, ey_min_vi64(vi64 x, vi64 y), first < second)
EY_WIDE_CHOICE(i64, ey_max_vi64(vi64 x, vi64 y), first > second)
EY_WIDE_CHOICE(u64, ey_min_vu64(vu64 x, vu64 y), (half_vu64)first < (half_vu64)second)
EY_WIDE_CHOICE(u64, ey_max_vu64(vu64 x, vu64 y), (half_vu64)first > (half_vu64)second)
EY_WIDE_SELECT(i64) EY_WIDE_SELECT(u64) EY_WIDE_SELECT(f64)

EY_INLINE vi32 ey_low_words(vi64 x) {
  EY_HALVES(i64) xs = {x};
  return ey_join_words(xs.halves[0], xs.halves[1]);
}

// No processor divides vectors of integers. Below 2^51 the quotient of f64s has the same whole part.
#define EY_WIDE_DIVISION(type)                                                               \
  EY_INLINE v##type ey_div_v##type(v##type x, v##type y) {                                   \
    EY_HALVES(type) xs = {x}, ys = {y};                                                      \
    half_vu64 all = (half_vu64)(xs.halves[0] | xs.halves[1] | (ys.halves[0] - 1) | (ys.halves[1] - 1)); \
    if (__builtin_expect(ey_any((vi32)(all >> 51 != 0)) != 0, 0)) {                          \
      EY_FOR_LANES x[lane] = ey_div_##type(x[lane], y[lane]);                                \
      return x;                                                                              \
    }                                                                                        \
    const type bias = 0x4330000000000000; /* the bits of 2^52 */                             \
    EY_BOTH_HALVES {                                                                         \
      half_vf64 ratio = ((half_vf64)(xs.halves[i] | bias) - 0x1p52) / ((half_vf64)(ys.halves[i] | bias) - 0x1p52); \
      half_vf64 nearest = ratio + 0x1p52;                                                    \
      xs.halves[i] = (half_v##type)nearest - bias + (half_v##type)(nearest - 0x1p52 > ratio); \
    }                                                                                        \
    return xs.whole;                                                                         \
  }
EY_WIDE_DIVISION(i64) EY_WIDE_DIVISION(u64)

// Idle lanes read element 0, which exists if any lane is not idle.
EY_INLINE vi32 ey_gather_if(const void *pointer, vi32 offsets, vi32 mask) {
  if (!ey_any(mask)) return mask;
  offsets &= mask;
  return (vi32)EY_GATHER_NEAR(vf32, (const any_float_t *)pointer, offsets) & mask;
}

EY_INLINE vi32 ey_gather_far_if(const void *pointer, vi64 offsets, vi32 mask) {
  if (!ey_any(mask)) return mask;
  offsets = ey_select_vi64(mask, offsets, (vi64){0});
  return (vi32)EY_GATHER_AT(vf32, (const any_float_t *)pointer, offsets) & mask;
}
// clang-format on

// Every other word from `pointer` on, where the mask is true.
EY_INLINE vi32 ey_every_other_if(const void *pointer, vi32 mask) {
  if (!ey_any(~mask)) return EY_EVERY_OTHER(i32, (const i32 *)pointer);
  vi32 is_even = (EY_COUNTING(vi32) & 1) == 0;
  vf32 low = ey_load_masked(pointer, (vi32)ey_half_mask(mask, 0) & is_even);
  vf32 high =
      ey_load_masked((const i32 *)pointer + EY_LANES, (vi32)ey_half_mask(mask, 1) & is_even);
  return ey_join_words(low, high);
}
