// Vector operations in Arm's NEON, and its extensions for dot products.
// clang-format off
#if defined(__aarch64__) && EY_LANES == 4
#define EY_NEON
#define EY_NEON_1(name, result_type, type, instruction)  \
  EY_INLINE result_type name(type x) {                   \
    result_type result;                                  \
    __asm__(instruction : "=w"(result) : "w"(x));        \
    return result;                                       \
  }
#define EY_NEON_2(name, type, instruction)                                       \
  EY_INLINE type name(type x, type y) {                                          \
    type result;                                                                 \
    __asm__(instruction " %0.4s, %1.4s, %2.4s" : "=w"(result) : "w"(x), "w"(y)); \
    return result;                                                               \
  }
#define EY_NEON_FLOAT(name, instruction) EY_NEON_1(name, vf32, vf32, instruction " %0.4s, %1.4s")
EY_NEON_FLOAT(ey_sqrt_vf32, "fsqrt") EY_NEON_FLOAT(ey_round_even_vf32, "frintn")
EY_NEON_FLOAT(ey_floor_vf32, "frintm") EY_NEON_FLOAT(ey_ceil_vf32, "frintp") EY_NEON_FLOAT(ey_trunc_vf32, "frintz")
EY_NEON_2(ey_neon_min, vf32, "fmin") EY_NEON_2(ey_neon_max, vf32, "fmax")
EY_NEON_2(ey_min_vi32, vi32, "smin") EY_NEON_2(ey_max_vi32, vi32, "smax")
EY_NEON_1(ey_neon_any, f32, vi32, "umaxv %s0, %1.4s")
#define ey_any(mask) ((i32)ey_u32_from_f32(ey_neon_any(mask)))

#define ey_fma_f32 __builtin_fmaf
EY_INLINE vf32 ey_fma_vf32(vf32 x, vf32 y, vf32 z) {
  __asm__("fmla %0.4s, %1.4s, %2.4s" : "+w"(z) : "w"(x), "w"(y));
  return z;
}

// Four bytes travel in a float, since no register holds a vector of so few.
EY_NEON_1(ey_widen_unsigned, vi32, vu16, "uxtl %0.4s, %1.4h") EY_NEON_1(ey_widen_signed, vi32, vi16, "sxtl %0.4s, %1.4h")
EY_NEON_1(ey_widen_u8, vu16, f32, "uxtl %0.8h, %1.8b") EY_NEON_1(ey_widen_i8, vi16, f32, "sxtl %0.8h, %1.8b")
EY_NEON_1(ey_widen_f16, vf32, vu16, "fcvtl %0.4s, %1.4h") EY_NEON_1(ey_narrow_to_f16, vu16, vf32, "fcvtn %0.4h, %1.4s")
EY_NEON_1(ey_low_halves_of, vu16, vi32, "xtn %0.4h, %1.4s") EY_NEON_1(ey_low_bytes_of, f32, vu16, "xtn %0.8b, %1.8h")
typedef f32 __attribute__((aligned(1), may_alias)) four_bytes_t;
#define ey_load_vi8(pointer) ey_widen_signed(ey_widen_i8(*(const four_bytes_t *)(pointer)))
#define ey_load_vu8(pointer) ey_widen_unsigned(ey_widen_u8(*(const four_bytes_t *)(pointer)))
#define ey_load_vi16(pointer) ey_widen_signed(EY_AT(i16, pointer))
#define ey_load_vu16(pointer) ey_widen_unsigned(EY_AT(u16, pointer))
#define ey_load_f16_as_vf32(pointer) ey_widen_f16(EY_AT(u16, pointer))
#define ey_encode_vf16(x) ey_widen_unsigned(ey_narrow_to_f16(x))
#define ey_low_halves(x) ey_low_halves_of((vi32)(x))
#define ey_low_bytes(x) ((vu8)ey_u32_from_f32(ey_low_bytes_of(ey_low_halves(x))))

// A step of a register tile. It is volatile so that steps keep their order, and nothing spills.
#define EY_NEON_STEP(instruction, x, y, sum) ({                 \
  __auto_type result = sum;                                     \
  __asm__ volatile(instruction : "+w"(result) : "w"(x), "w"(y)); \
  result; })
#define ey_accumulate(x, y, sum) EY_NEON_STEP("fmla %0.4s, %1.4s, %2.4s", x, y, sum)

// The low halves of the four words, and then the high ones. A tile's steps share these.
EY_INLINE vi32 ey_sort_halves(vi32 x) {
  vi32 order = {0x05040100, 0x0D0C0908, 0x07060302, 0x0F0E0B0A}, result;
  __asm__("tbl %0.16b, {%1.16b}, %2.16b" : "=w"(result) : "w"(x), "w"(order));
  return result;
}
EY_INLINE vi32 ey_neon_dot2(vi32 x, vi32 y, vi32 sum) {
  x = ey_sort_halves(x), y = ey_sort_halves(y);
  sum = EY_NEON_STEP("smlal %0.4s, %1.4h, %2.4h", x, y, sum);
  return EY_NEON_STEP("smlal2 %0.4s, %1.8h, %2.8h", x, y, sum);
}
#define ey_accumulate_dot2 ey_neon_dot2
#define ey_dot2_vi32(x, y) ey_neon_dot2(x, y, (vi32){0})

#if defined(__ARM_FEATURE_DOTPROD)
#define ey_accumulate_dot4_signed(x, y, sum) EY_NEON_STEP("sdot %0.4s, %1.16b, %2.16b", x, y, sum)
#define ey_dot4_signed_broadcast(x, y, sum) EY_NEON_STEP("sdot %0.4s, %1.16b, %2.4b[0]", x, *(const any_float_t *)(y), sum)
#endif
#if defined(__ARM_FEATURE_MATMUL_INT8)
#define ey_dot4_broadcast(x, y, sum) EY_NEON_STEP("usdot %0.4s, %1.16b, %2.4b[0]", x, *(const any_float_t *)(y), sum)
#endif
#if defined(__ARM_FEATURE_FP16_FML)
#define ey_accumulate_halves(x, y, sum) EY_NEON_STEP("fmlal %0.4s, %1.4h, %2.4h", x, y, sum)
#endif
#endif
// clang-format on
