// Scalar operations for generated C and CUDA, as format/scalar_ops.def defines them.
// Integers narrower than 32 bits, and the encodings of narrow floats, are held in an i32.
#ifndef EY_INLINE
#define EY_INLINE static inline __attribute__((always_inline))
#endif

typedef signed char i8;
typedef unsigned char u8;
typedef short i16;
typedef unsigned short u16;
typedef int i32;
typedef unsigned u32;
typedef long long i64;
typedef unsigned long long u64;
typedef float f32;
typedef double f64;

// clang-format off
#define EY_BITCAST(from, to)                     \
  EY_INLINE to ey_##to##_from_##from(from x) {   \
    union { from source; to target; } both;      \
    both.source = x;                             \
    return both.target;                          \
  }
EY_BITCAST(u32, f32) EY_BITCAST(f32, u32) EY_BITCAST(u64, f64) EY_BITCAST(f64, u64)

#define EY_INTEGER_OPS(type, bits_type, is_signed)                                              \
  EY_INLINE type ey_min_##type(type x, type y) { return x < y ? x : y; }                        \
  EY_INLINE type ey_max_##type(type x, type y) { return x < y ? y : x; }                        \
  EY_INLINE type ey_abs_##type(type x) { return is_signed && x < 1 ? (type)(0 - (bits_type)x) : x; } \
  EY_INLINE type ey_div_##type(type x, type y) {                                                \
    return y == 0 ? (type)-1 : is_signed && y == (type)-1 ? (type)(0 - (bits_type)x) : x / y;   \
  }                                                                                             \
  EY_INLINE type ey_rem_##type(type x, type y) {                                                \
    return y == 0 ? x : is_signed && y == (type)-1 ? 0 : x % y;                                 \
  }                                                                                             \
  EY_INLINE type ey_shl_##type(type x, type y) {                                                \
    return (bits_type)y < 8 * sizeof x ? (type)((bits_type)x << y) : 0;                         \
  }                                                                                             \
  EY_INLINE type ey_shr_##type(type x, type y) {                                                \
    return (bits_type)y < 8 * sizeof x ? x >> y : is_signed ? x >> (8 * sizeof x - 1) : 0;      \
  }
EY_INTEGER_OPS(i32, u32, 1) EY_INTEGER_OPS(u32, u32, 0)
EY_INTEGER_OPS(i64, u64, 1) EY_INTEGER_OPS(u64, u64, 0)

#define EY_FLOAT_OPS(type, bits_type, whole_limit)                                              \
  EY_INLINE bits_type ey_sign_##type(type x) {                                                  \
    return ey_##bits_type##_from_##type(x) & ~((bits_type)-1 >> 1);                             \
  }                                                                                             \
  EY_INLINE type ey_abs_##type(type x) {                                                        \
    return ey_##type##_from_##bits_type(ey_##bits_type##_from_##type(x) ^ ey_sign_##type(x));   \
  }                                                                                             \
  EY_INLINE type ey_signed_like_##type(type x, type model) {                                    \
    return ey_sign_##type(model) ? -ey_abs_##type(x) : ey_abs_##type(x);                        \
  }                                                                                             \
  EY_INLINE type ey_min_##type(type x, type y) {                                                \
    return x != x || x < y || (x == y && ey_sign_##type(x)) ? x : y;                            \
  }                                                                                             \
  EY_INLINE type ey_max_##type(type x, type y) {                                                \
    return x != x || x > y || (x == y && ey_sign_##type(y)) ? x : y;                            \
  }                                                                                             \
  EY_INLINE type ey_round_even_##type(type x) {                                                 \
    type size = ey_abs_##type(x);                                                               \
    return size < whole_limit ? ey_signed_like_##type(size + whole_limit - whole_limit, x) : x; \
  }                                                                                             \
  EY_INLINE type ey_floor_##type(type x) {                                                      \
    type nearest = ey_round_even_##type(x);                                                     \
    return nearest > x ? nearest - 1 : nearest;                                                 \
  }                                                                                             \
  EY_INLINE type ey_ceil_##type(type x) { return -ey_floor_##type(-x); }                        \
  EY_INLINE type ey_trunc_##type(type x) {                                                      \
    return ey_signed_like_##type(ey_floor_##type(ey_abs_##type(x)), x);                         \
  }
EY_FLOAT_OPS(f32, u32, 8388608.0f) EY_FLOAT_OPS(f64, u64, 4503599627370496.0)

// These two take the value's own bits, moved to the top.
EY_INLINE i32 ey_popcount(u64 x) {
  // clang-format on
#if defined(__POPCNT__) || defined(__ARM_NEON)
  return __builtin_popcountll(x);
#else
  x -= x >> 1 & 0x5555555555555555ull;
  x = (x & 0x3333333333333333ull) + (x >> 2 & 0x3333333333333333ull);
  return (i32)(((x + (x >> 4)) & 0x0F0F0F0F0F0F0F0Full) * 0x0101010101010101ull >> 56);
#endif
}

EY_INLINE i32 ey_clz(u64 x, i32 width) {
  for (int shift = 1; shift < 64; shift *= 2) x |= x >> shift;
  return ey_min_i32(ey_popcount(~x), width);
}

EY_INLINE i32 ey_dot2_i32(i32 x, i32 y) {
  return (i32)((u32)((i16)x * (i16)y) + (u32)((x >> 16) * (y >> 16)));
}

EY_INLINE f32 ey_dot2_bf16_i32(i32 x, i32 y) {
  return ey_f32_from_u32((u32)x << 16) * ey_f32_from_u32((u32)y << 16) +
         ey_f32_from_u32(x & 0xFFFF0000) * ey_f32_from_u32(y & 0xFFFF0000);
}

#define ey_dot4_small_i32 ey_dot4_i32
EY_INLINE i32 ey_dot4_i32(i32 x, i32 y) {
  i32 sum = 0;
  for (int at = 0; at < 32; at += 8) sum += (u8)(x >> at) * (i8)(y >> at);
  return sum;
}

#define ey_dot4_signed_i32(x, y) (ey_dot4_i32((x) ^ 0x80808080, y) - ey_dot4_i32(0x80808080, y))

EY_INLINE i32 ey_dot8_i32(i32 x, i32 y, i32 z) {
  i32 sum = 0;
  for (int at = 0; at < 32; at += 8)
    sum += (x >> at & 15) * (i8)(y >> at) + (x >> (at + 4) & 15) * (i8)(z >> at);
  return sum;
}

EY_INLINE i64 ey_saturate_signed(f64 x, i32 width) {
  u64 limit = 1ull << (width - 1);
  return x != x             ? 0
         : x >= (f64)limit  ? (i64)(limit - 1)
         : x <= -(f64)limit ? (i64)(0 - limit)
                            : (i64)x;
}

EY_INLINE u64 ey_saturate_unsigned(f64 x, i32 width) {
  return !(x > 0) ? 0 : x >= 2 * (f64)(1ull << (width - 1)) ? ~0ull >> (64 - width) : (u64)x;
}

// A narrow float format is its fraction bits, its bias, its sign bit, its largest finite magnitude,
// its infinity and its NaN. Either is 0 if there is none. With no negative zero, NaN is the sign
// bit.
#define EY_FORMAT_f16 10, 15, 0x8000, 0x7BFF, 0x7C00, 0x7E00
#define EY_FORMAT_bf16 7, 127, 0x8000, 0x7F7F, 0x7F80, 0x7FC0
#define EY_FORMAT_f8E5M2 2, 15, 0x80, 0x7B, 0x7C, 0x7E
#define EY_FORMAT_f8E4M3FN 3, 7, 0x80, 0x7E, 0, 0x7F
#define EY_FORMAT_f8E5M2FNUZ 2, 16, 0x80, 0x7F, 0, 0x80
#define EY_FORMAT_f8E4M3FNUZ 3, 8, 0x80, 0x7F, 0, 0x80
#define EY_FORMAT_f8E4M3B11FNUZ 3, 11, 0x80, 0x7F, 0, 0x80
#define EY_FORMAT_f8E4M3 3, 7, 0x80, 0x77, 0x78, 0x7C
#define EY_FORMAT_f8E3M4 4, 3, 0x80, 0x6F, 0x70, 0x78
#define EY_FORMAT_f6E2M3FN 3, 1, 0x20, 0x1F, 0, 0
#define EY_FORMAT_f6E3M2FN 2, 3, 0x20, 0x1F, 0, 0
#define EY_FORMAT_f4E2M1FN 1, 1, 0x8, 0x7, 0, 0

EY_INLINE f32 ey_decode(i32 bits, i32 fraction, i32 bias, i32 sign, i32 largest, i32 infinity,
                        i32 nan) {
  i32 magnitude = bits & (sign - 1);
  f32 value =
      ey_f32_from_u32((u32)magnitude << (23 - fraction)) * ey_f32_from_u32((u32)(254 - bias) << 23);
  if (magnitude > largest || (nan && bits == nan))
    value = ey_f32_from_u32(infinity && magnitude == infinity ? 0x7F800000 : 0x7FC00000);
  return bits & sign ? -value : value;
}

EY_INLINE i32 ey_encode(f64 x, i32 fraction, i32 bias, i32 sign, i32 largest, i32 infinity,
                        i32 nan) {
  i32 own_sign = ey_sign_f64(x) ? sign : 0;
  if (x != x) return nan ? own_sign | nan : own_sign ^ sign;
  i32 exponent = ey_max_i32((i32)(ey_u64_from_f64(x) >> 52 & 0x7FF) - 1023 + bias, 1);
  i32 magnitude = largest + 1;
  if (exponent <= largest >> fraction) {
    f64 scale = ey_f64_from_u64((u64)(1023 + fraction + bias - exponent) << 52);
    magnitude = ((exponent - 1) << fraction) + (i32)ey_round_even_f64(ey_abs_f64(x) * scale);
  }
  if (magnitude > largest) return own_sign | (infinity ? infinity : nan ? nan : largest);
  return magnitude == 0 && nan == sign ? 0 : own_sign | magnitude;
}

// f8E8M0FNU holds a power of two and nothing else.
EY_INLINE f32 ey_decode_exponent(i32 bits) {
  return ey_f32_from_u32(bits == 0xFF ? 0x7FC00000 : bits ? (u32)bits << 23 : 0x400000);
}

EY_INLINE i32 ey_encode_exponent(f64 x) {
  if (!(x > 0)) return 0xFF;
  i32 exponent = (i32)((ey_u64_from_f64(x) + (1ull << 51)) >> 52) - 1023 + 127;
  return ey_min_i32(ey_max_i32(exponent, 0), 0xFF);
}

// Elements of `width` bits, 2 or 4, which share bytes. A load may give other bits above them.
EY_INLINE i32 ey_load_packed(const u8 *array, i64 offset, i32 width) {
  return array[offset >> (width == 4 ? 1 : 2)] >> ((i32)offset & (8 / width - 1)) * width;
}

EY_INLINE void ey_store_packed(u8 *array, i64 offset, i32 width, i32 value) {
  i32 shift = (i32)(offset * width & 7), mask = ((1 << width) - 1) << shift;
  u8 *byte = array + (offset * width >> 3);
  *byte = (u8)((*byte & ~mask) | (value & ((1 << width) - 1)) << shift);
}
