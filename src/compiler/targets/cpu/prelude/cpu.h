// Operations on the vectors of cpu_types.h.
//
// Compilers disagree on builtins and on how well they lower generic vectors, so the operations that
// matter are spelled out for each instruction set: here for x86, and in arm.h, riscv.h and wasm.h.
// Those come first, and what they do not define gets a portable form.
// clang-format off
// The same instructions have a second encoding, for processors without AVX-512.
#if defined(__AVX512VNNI__)
#define EY_VNNI ""
#elif defined(__AVXVNNI__) && EY_LANES == 8
#define EY_VNNI "%{vex%} "
#endif

#if defined(__AVX2__) && defined(__FMA__)
#define EY_ASM_1(name, result_type, type, instruction)        \
  EY_INLINE result_type name(type x) {                        \
    result_type result;                                       \
    __asm__(instruction " %1, %0" : "=v"(result) : "v"(x));   \
    return result;                                            \
  }
#define EY_ASM_2(name, type, instruction)                                 \
  EY_INLINE type name(type x, type y) {                                   \
    type result;                                                          \
    __asm__(instruction " %2, %1, %0" : "=v"(result) : "v"(x), "v"(y));   \
    return result;                                                        \
  }
#define EY_ASM_LOAD(name, result_type, type, instruction)                       \
  EY_INLINE result_type name(const type *pointer) {                             \
    result_type result;                                                         \
    __asm__(instruction " %1, %0" : "=v"(result) : "m"(EY_AT(type, pointer)));  \
    return result;                                                              \
  }
#if EY_LANES == 16
#define EY_ROUND "vrndscaleps"
#define EY_FMA_BUILTIN(x, y, z) __builtin_ia32_vfmaddps512_mask(x, y, z, (u16)-1, 4)
#define EY_BITS(mask) __builtin_ia32_cvtd2mask512(mask)
#define ey_load_masked(pointer, mask) __builtin_ia32_loadups512_mask((const f32 *)(pointer), (vf32){0}, EY_BITS(mask))
#define ey_store_masked(pointer, mask, x) __builtin_ia32_storeups512_mask((f32 *)(pointer), (vf32)(x), EY_BITS(mask))
// `y` is one word in memory, which the instruction itself broadcasts.
EY_INLINE vi32 ey_dot4_broadcast(vi32 x, const void *y, vi32 sum) {
  __asm__ volatile("vpdpbusd %2%{1to16%}, %1, %0" : "+v"(sum) : "v"(x), "m"(*(const any_float_t *)y));
  return sum;
}
#else
#define EY_ROUND "vroundps"
#define EY_FMA_BUILTIN __builtin_ia32_vfmaddps256
#define ey_load_masked(pointer, mask) __builtin_ia32_maskloadps256((const vf32 *)(pointer), mask)
#define ey_store_masked(pointer, mask, x) __builtin_ia32_maskstoreps256((vf32 *)(pointer), mask, (vf32)(x))
#endif
// Newer versions of clang have dropped some of x86's own builtins in favour of this one.
#if __clang_major__ >= 18
#define ey_fma_vf32 __builtin_elementwise_fma
#else
#define ey_fma_vf32 EY_FMA_BUILTIN
#endif
#define ey_fma_f32 __builtin_fmaf
// A full register tile has no room for the copies and reordering that compilers would add to these.
// They are macros because they are most of a kernel's calls, and inlining is slow.
#define ey_accumulate(x, y, sum) ({                                         \
  vf32 result = sum;                                                        \
  __asm__ volatile("vfmadd231ps %2, %1, %0" : "+v"(result) : "v"(x), "v"(y)); \
  result; })
#define ey_broadcast(pointer) ({                                                                \
  vf32 result;                                                                                  \
  __asm__ volatile("vbroadcastss %1, %0" : "=v"(result) : "m"(*(const any_float_t *)(pointer))); \
  result; })
#define ey_accumulate_vi32(x, sum) ({                            \
  vi32 result = sum;                                             \
  __asm__ volatile("vpaddd %1, %0, %0" : "+v"(result) : "v"(x)); \
  result; })
EY_ASM_2(ey_lesser, vf32, "vminps") EY_ASM_2(ey_greater, vf32, "vmaxps")
EY_ASM_2(ey_min_vi32, vi32, "vpminsd") EY_ASM_2(ey_max_vi32, vi32, "vpmaxsd")
EY_ASM_1(ey_sqrt_vf32, vf32, vf32, "vsqrtps")
EY_ASM_1(ey_round_even_vf32, vf32, vf32, EY_ROUND " $8,") EY_ASM_1(ey_floor_vf32, vf32, vf32, EY_ROUND " $9,")
EY_ASM_1(ey_ceil_vf32, vf32, vf32, EY_ROUND " $10,") EY_ASM_1(ey_trunc_vf32, vf32, vf32, EY_ROUND " $11,")
EY_ASM_1(ey_narrow_halves, vu16, vf32, "vcvtps2ph $0,") EY_ASM_1(ey_widen_halves, vi32, vu16, "vpmovzxwd")
EY_ASM_LOAD(ey_load_vi8, vi32, i8, "vpmovsxbd") EY_ASM_LOAD(ey_load_vu8, vi32, u8, "vpmovzxbd")
EY_ASM_LOAD(ey_load_vi16, vi32, i16, "vpmovsxwd") EY_ASM_LOAD(ey_load_vu16, vi32, u16, "vpmovzxwd")
EY_ASM_LOAD(ey_load_f16_as_vf32, vf32, u16, "vcvtph2ps")
#define ey_encode_vf16(x) ey_widen_halves(ey_narrow_halves(x))
EY_ASM_2(ey_dot2_vi32, vi32, "vpmaddwd") EY_ASM_2(ey_dot_bytes, vi32, "vpmaddubsw") EY_ASM_2(ey_add_halves, vi32, "vpaddw")
EY_INLINE vi32 ey_accumulate_dot2(vi32 x, vi32 y, vi32 sum) {
#if defined(EY_VNNI)
  __asm__ volatile(EY_VNNI "vpdpwssd %2, %1, %0" : "+v"(sum) : "v"(x), "v"(y));
#else
  vi32 product;
  __asm__ volatile("vpmaddwd %3, %2, %1\n\tvpaddd %1, %0, %0" : "+v"(sum), "=&v"(product) : "v"(x), "v"(y));
#endif
  return sum;
}
EY_INLINE vi32 ey_accumulate_dot4_small(vi32 x, vi32 y, vi32 sum) {
  vi32 product;
  __asm__ volatile("vpmaddubsw %3, %2, %1\n\tvpmaddwd %4, %1, %1\n\tvpaddd %1, %0, %0"
                   : "+v"(sum), "=&v"(product) : "v"(x), "v"(y), "v"(EY_SPLAT(vi32, 0x10001)));
  return sum;
}
#define ey_dot4_small_vi32(x, y) ey_accumulate_dot4_small(x, y, (vi32){0})
// Four products of a nibble and a byte fit in 16 bits.
EY_INLINE vi32 ey_dot8_vi32(vi32 x, vi32 y, vi32 z) {
  vi32 halves = ey_add_halves(ey_dot_bytes(x & 0x0F0F0F0F, y), ey_dot_bytes(x >> 4 & 0x0F0F0F0F, z));
  return ey_dot2_vi32(halves, EY_SPLAT(vi32, 0x10001));
}

#else
#if !defined(ey_fma_f32)
EY_BY_LANE_1(sqrt, f32) EY_BY_LANE_1(round_even, f32) EY_BY_LANE_1(floor, f32)
EY_BY_LANE_1(ceil, f32) EY_BY_LANE_1(trunc, f32)
#define ey_fma_f32(x, y, z) ((x) * (y) + (z))
#define ey_fma_vf32 ey_fma_f32
#endif
#if !defined(ey_accumulate)
#define ey_accumulate ey_fma_vf32
#endif
#define ey_accumulate_vi32(x, sum) ((x) + (sum))
#define ey_broadcast(pointer) EY_SPLAT(vf32, *(const any_float_t *)(pointer))
#if !defined(ey_accumulate_dot2)
EY_INLINE vi32 ey_dot2_vi32(vi32 x, vi32 y) { return (x << 16 >> 16) * (y << 16 >> 16) + (x >> 16) * (y >> 16); }
#define ey_accumulate_dot2(x, y, sum) (ey_dot2_vi32(x, y) + (sum))
#endif
EY_INLINE vi32 ey_dot8_vi32(vi32 x, vi32 y, vi32 z) {
  vi32 sum = {0};
  for (int at = 0; at < 32; at += 8)
    sum += (x >> at & 15) * (y << (24 - at) >> 24) + (x >> (at + 4) & 15) * (z << (24 - at) >> 24);
  return sum;
}
// x < y ? x : y and y < x ? x : y, so a NaN on either side gives y.
#if !defined(ey_lesser)
EY_INLINE vf32 ey_lesser(vf32 x, vf32 y) { return EY_SELECT(vf32, x < y, x, y); }
EY_INLINE vf32 ey_greater(vf32 x, vf32 y) { return EY_SELECT(vf32, y < x, x, y); }
#endif
#if !defined(EY_NEON)
EY_INLINE vi32 ey_min_vi32(vi32 x, vi32 y) { return EY_SELECT(vi32, x < y, x, y); }
EY_INLINE vi32 ey_max_vi32(vi32 x, vi32 y) { return EY_SELECT(vi32, y < x, x, y); }
#define ey_load_vi8(pointer) EY_WIDEN(i8, pointer)
#define ey_load_vu8(pointer) EY_WIDEN(u8, pointer)
#define ey_load_vi16(pointer) EY_WIDEN(i16, pointer)
#define ey_load_vu16(pointer) EY_WIDEN(u16, pointer)
#define ey_load_f16_as_vf32(pointer) ey_decode_vf16(EY_WIDEN(u16, pointer))
EY_INLINE vi32 ey_encode_vf16(vf32 x) {
  vi32 result;
  EY_FOR_LANES result[lane] = ey_encode(x[lane], EY_FORMAT_f16);
  return result;
}
#endif
// clang-format on
typedef u32 __attribute__((may_alias)) any_word_t;

EY_INLINE vf32 ey_load_masked(const void *pointer, vi32 mask) {
  vu32 result = {0};
  EY_FOR_LANES if (mask[lane]) result[lane] = ((const any_word_t *)pointer)[lane];
  return (vf32)result;
}

#define ey_store_masked(pointer, mask, x) \
  EY_FOR_LANES if ((mask)[lane])((any_word_t *)(pointer))[lane] = ((vu32)(x))[lane]
#endif

// Stores the lanes up to number `last`, which are those of the mask. AMD's processors take longer
// over a masked store than over its pieces, and the branches go the same way for every row.
#if defined(__AVX2__) && EY_LANES == 8
#define ey_store_up_to(last, pointer, mask, x)                            \
  ({                                                                      \
    vf32 rest = (vf32)(x);                                                \
    f32 *first = (f32 *)(pointer), *at = first;                           \
    i32 count = last;                                                     \
    __asm__(                                                              \
        "cmp $7, %2\n\tjl 1f\n\tvmovups %0, (%1)\n\tjmp 4f\n"             \
        "1:\tinc %2\n\tjle 4f\n\ttest $4, %2\n\tjz 2f\n\t"                \
        "vmovups %x0, (%1)\n\tvextractf128 $1, %0, %x0\n\tadd $16, %1\n"  \
        "2:\ttest $2, %2\n\tjz 3f\n\t"                                    \
        "vmovlps %x0, (%1)\n\tvmovhlps %x0, %x0, %x0\n\tadd $8, %1\n"     \
        "3:\ttest $1, %2\n\tjz 4f\n\tvmovss %x0, (%1)\n4:"                \
        : "+&x"(rest), "+&r"(at), "+&r"(count), "+m"(EY_AT(f32, first))); \
  })
#else
#define ey_store_up_to(last, pointer, mask, x) ey_store_masked(pointer, mask, x)
#endif

// Trying both orders lets a NaN or a zero's sign through from either side.
EY_INLINE vf32 ey_min_vf32(vf32 x, vf32 y) {
#if defined(EY_NEON)
  return ey_neon_min(x, y);
#else
  return (vf32)((vi32)ey_lesser(x, y) | (vi32)ey_lesser(y, x));
#endif
}

// x86's codes for comparisons.
enum { EY_UNORDERED = 3, EY_NOT_LESS = 5 };

#if defined(__AVX2__) && EY_LANES == 8
#define ey_either_is_nan(x, y) ((vi32)__builtin_ia32_cmpps256(x, y, EY_UNORDERED))
#else
#define ey_either_is_nan(x, y) (((x) != (x)) | ((y) != (y)))
#endif

#if EY_LANES == 16
#define ey_any(mask) EY_BITS(mask)
#elif defined(__AVX2__)
#define ey_any(mask) __builtin_ia32_movmskps256((vf32)(mask))
#elif !defined(ey_any)
EY_INLINE i32 ey_any(vi32 mask) {
  i32 any = mask[0] | mask[1] | mask[2] | mask[3];
  for (int lane = 4; lane < EY_LANES; lane++) any |= mask[lane];
  return any;
}
#endif

// Runs the statement that follows for each lane of `x` that is NaN, which should be rare.
#define EY_FOR_NAN_LANES(x) \
  if (__builtin_expect(ey_any((x) != (x)) != 0, 0)) EY_FOR_LANES if ((x)[lane] != (x)[lane])

EY_INLINE vf32 ey_max_vf32(vf32 x, vf32 y) {
#if EY_LANES == 16
  // This form of the range instruction orders the zeros, but passes over a NaN.
  u16 is_nan = __builtin_ia32_cmpps512_mask(x, y, EY_UNORDERED, (u16)-1, 4);
  vf32 result = __builtin_ia32_rangeps512_mask(x, y, 5, x, (u16)-1, 4);
  __asm__("vaddps %2, %1, %0%{%3%}" : "+v"(result) : "v"(x), "v"(y), "Yk"(is_nan));
  return result;
#elif defined(EY_NEON)
  return ey_neon_max(x, y);
#else
  return (vf32)(((vi32)ey_greater(x, y) & (vi32)ey_greater(y, x)) | ey_either_is_nan(x, y));
#endif
}

EY_INLINE vi32 ey_accumulate_dot4(vi32 x, vi32 y, vi32 sum) {
#if defined(EY_VNNI)
  __asm__ volatile(EY_VNNI "vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(x), "v"(y));
  return sum;
#elif defined(__ARM_FEATURE_MATMUL_INT8)
  return EY_NEON_STEP("usdot %0.4s, %1.16b, %2.16b", x, y, sum);
#else
  // Each half takes its low byte and then its high one, since multiplying bytes would saturate.
  typedef i16 halves_t __attribute__((vector_size(sizeof y)));
  sum = ey_accumulate_dot2(x & 0x00FF00FF, (vi32)((halves_t)y << 8 >> 8), sum);
  return ey_accumulate_dot2(x >> 8 & 0x00FF00FF, (vi32)((halves_t)y >> 8), sum);
#endif
}

#define ey_dot4_vi32(x, y) ey_accumulate_dot4(x, y, (vi32){0})

#if !defined(ey_accumulate_dot4_signed)
#define ey_accumulate_dot4_signed(x, y, sum) \
  (ey_accumulate_dot4((x) ^ (i32)0x80808080, y, sum) - ey_dot4_vi32(EY_SPLAT(vi32, 0x80808080), y))
#endif
#define ey_dot4_signed_vi32(x, y) ey_accumulate_dot4_signed(x, y, (vi32){0})

// `y` is one word in memory.
#if !defined(ey_dot4_signed_broadcast)
#define ey_dot4_signed_broadcast(x, y, sum) ey_accumulate_dot4_signed(x, (vi32)ey_broadcast(y), sum)
#endif
#if !defined(ey_dot4_broadcast) && !(defined(__AVX2__) && EY_LANES == 16)
#define ey_dot4_broadcast(x, y, sum) ey_accumulate_dot4(x, (vi32)ey_broadcast(y), sum)
#endif

#if !defined(ey_accumulate_halves)
#define ey_accumulate_halves(x, y, sum) \
  ey_accumulate(ey_decode_vf16(EY_CONVERT(vi32, x)), ey_decode_vf16(EY_CONVERT(vi32, y)), sum)
#endif

EY_INLINE vf32 ey_accumulate_dot2_bf16(vi32 x, vi32 y, vf32 sum) {
#if defined(__AVX512BF16__)
  __asm__ volatile("vdpbf16ps %2, %1, %0" : "+v"(sum) : "v"(x), "v"(y));
  return sum;
#elif defined(__ARM_FEATURE_BF16_VECTOR_ARITHMETIC)
  return EY_NEON_STEP("bfdot %0.4s, %1.8h, %2.8h", x, y, sum);
#else
  return ey_fma_vf32((vf32)(x << 16), (vf32)(y << 16),
                     ey_fma_vf32((vf32)(x & -65536), (vf32)(y & -65536), sum));
#endif
}

#define ey_dot2_bf16_vi32(x, y) ey_accumulate_dot2_bf16(x, y, (vf32){0})

// gcc would otherwise hold an epilogue's constants in registers, and spill a tile's accumulators.
// clang-format off
#define EY_REGISTERS_0_TO_15 "xmm0", "xmm1", "xmm2", "xmm3", "xmm4", "xmm5", "xmm6", "xmm7", \
  "xmm8", "xmm9", "xmm10", "xmm11", "xmm12", "xmm13", "xmm14", "xmm15"
#if defined(__AVX512F__)
#define EY_FREE_REGISTERS() __asm__ volatile("" ::: EY_REGISTERS_0_TO_15,  \
  "xmm16", "xmm17", "xmm18", "xmm19", "xmm20", "xmm21", "xmm22", "xmm23", \
  "xmm24", "xmm25", "xmm26", "xmm27", "xmm28", "xmm29", "xmm30", "xmm31")
#elif defined(__AVX2__)
#define EY_FREE_REGISTERS() __asm__ volatile("" ::: EY_REGISTERS_0_TO_15)
#else
#define EY_FREE_REGISTERS()
#endif
// clang-format on

// A vf64 as the two registers that it fills.
typedef f64 ey_register_f64 __attribute__((vector_size(sizeof(vf32))));
typedef ey_register_f64 __attribute__((aligned(1), may_alias)) unaligned_register_f64;
typedef struct {
  ey_register_f64 low, high;
} ey_split_t;

EY_INLINE ey_split_t ey_split_at(const void *pointer) {
  const unaligned_register_f64 *registers = pointer;
  return (ey_split_t){registers[0], registers[1]};
}

// Subtracting zeros broadcasts, and keeps a zero's sign.
EY_INLINE ey_split_t ey_split_splat(f64 x) {
  ey_register_f64 splat = x - (ey_register_f64){0};
  return (ey_split_t){splat, splat};
}

#define ey_join(x)     \
  (((union {           \
     ey_split_t split; \
     vf64 whole;       \
   }){x})              \
       .whole)

EY_INLINE ey_split_t ey_accumulate_split(ey_split_t x, ey_split_t y, ey_split_t sum) {
#if defined(__AVX2__) && defined(__FMA__)
  __asm__ volatile("vfmadd231pd %2, %1, %0" : "+v"(sum.low) : "v"(x.low), "v"(y.low));
  __asm__ volatile("vfmadd231pd %2, %1, %0" : "+v"(sum.high) : "v"(x.high), "v"(y.high));
  return sum;
#else
  return (ey_split_t){x.low * y.low + sum.low, x.high * y.high + sum.high};
#endif
}

// Keeps the low bits of each lane. gcc's own conversion is slow without AVX-512.
#if defined(__AVX2__) && EY_LANES == 8
EY_INLINE vu16 ey_low_halves(vi32 x) {
  const vi32 low_halves = {0x05040100, 0x0D0C0908, 0, 0, 0x05040100, 0x0D0C0908};
  vu16 result;
  __asm__("vpshufb %2, %1, %t0\n\tvpermq $8, %t0, %t0" : "=x"(result) : "x"(x), "xm"(low_halves));
  return result;
}
EY_INLINE vu8 ey_low_bytes(vi32 x) {
  vu16 halves = ey_low_halves(x & 0xFF);
  __asm__("vpackuswb %0, %0, %0" : "+x"(halves));
  return (vu8)((u64 __attribute__((vector_size(16))))halves)[0];
}
#elif !defined(EY_NEON)
#define ey_low_halves(x) EY_CONVERT(vu16, x)
#define ey_low_bytes(x) EY_CONVERT(vu8, x)
#endif

// The f16 nearest to each lane, as they lie in memory.
#if defined(__AVX2__) && defined(__FMA__)
#define ey_packed_halves ey_narrow_halves
#else
#define ey_packed_halves(x) ((vu16)ey_low_halves(ey_encode_vf16(x)))
#endif

EY_INLINE vf32 ey_abs_vf32(vf32 x) { return (vf32)((vi32)x & 0x7FFFFFFF); }

EY_INLINE vf32 ey_decode_vf16(vi32 bits) {
  vi32 magnitude = bits & 0x7FFF;
  vi32 finite = (vi32)((vf32)(magnitude << 13) * 0x1p112f);
  return (vf32)(finite | ((magnitude > 0x7BFF) & 0x7F800000) | (bits ^ magnitude) << 16);
}

EY_INLINE vf32 ey_decode_vbf16(vi32 bits) { return (vf32)(bits << 16); }

EY_INLINE vi32 ey_encode_vbf16(vf32 x) {
  vu32 bits = (vu32)x;
  return EY_SELECT(vi32, x != x, bits >> 16 | 0x40, (bits + 0x7FFF + (bits >> 16 & 1)) >> 16);
}

// A NaN becomes `low`.
EY_INLINE vf32 ey_confine_vf32(vf32 x, f32 low, f32 high) {
  return ey_lesser(ey_greater(x, EY_SPLAT(vf32, low)), EY_SPLAT(vf32, high));
}

// `high` is the greatest float that fits; only for an i32 is the greatest integer above it.
EY_INLINE vi32 ey_saturate_vf32(vf32 x, f32 low, f32 high) {
  vi32 result = EY_CONVERT(vi32, ey_confine_vf32(x, low, high));
  if (low < 0) result &= x == x;
  return high > 65536 ? result | ((x > high) & 0x7FFFFFFF) : result;
}

#define EY_WORD_OF(words, y, i) words[i / 8]

// Each lane's four bits, at the top of the lane.
EY_INLINE vu32 ey_spread_nibbles(const u8 *bytes) {
  u32 words[2] = {0};
  __builtin_memcpy(words, bytes, EY_LANES / 2);
  return (vu32)EY_EACH(EY_WORD_OF, words, 0) << (28 - (EY_COUNTING(vu32) & 7) * 4);
}

#define ey_load_vi4(bytes) ((vi32)ey_spread_nibbles(bytes) >> 28)
#define ey_load_vu4(bytes) ((vi32)(ey_spread_nibbles(bytes) >> 28))

#define EY_PARTNER(distance, y, i) (i ^ distance) % EY_LANES
#define EY_IN_TURN(run, is_odd, i) (i & run ? EY_LANES : 0) + (i & ~run) + (is_odd ? run : 0)
#if defined(__clang__)
#define EY_LIST_4(f, x, y) EY_4(f, x, y, 0)
#define EY_LIST_8(f, x, y) EY_LIST_4(f, x, y), EY_4(f, x, y, 4)
#define EY_LIST_16(f, x, y) EY_LIST_8(f, x, y), EY_4(f, x, y, 8), EY_4(f, x, y, 12)
#define EY_LIST_OF(count, f, x, y) EY_LIST_##count(f, x, y)
#define EY_LIST(count, f, x, y) EY_LIST_OF(count, f, x, y)
#define EY_SHUFFLE(a, b, f, x, y) __builtin_shufflevector(a, b, EY_LIST(EY_LANES, f, x, y))
#else
#define EY_SHUFFLE(a, b, f, x, y) __builtin_shuffle(a, b, (vi32)EY_EACH(f, x, y))
#endif
#define EY_SWAP(x, distance) EY_SHUFFLE(x, x, EY_PARTNER, distance, 0)
// Even lanes from x, and then even or odd ones from y.
#if defined(__AVX2__) && EY_LANES == 8
#define EY_ALTERNATE(x, y, is_odd)                                        \
  ({                                                                      \
    vf32 picked;                                                          \
    __asm__("vshufps %3, %2, %1, %0\n\tvpermpd $0xD8, %0, %0"             \
            : "=x"(picked)                                                \
            : "x"((vf32)(x)), "x"((vf32)(y)), "i"(is_odd ? 0xD8 : 0x88)); \
    picked;                                                               \
  })
#else
#define EY_EVEN_THEN(is_odd, y, i) 2 * i + (is_odd && 2 * i >= EY_LANES)
#define EY_ALTERNATE(x, y, is_odd) EY_SHUFFLE((vf32)(x), (vf32)(y), EY_EVEN_THEN, is_odd, 0)
#endif
// Strided loads. The second vector starts one element early, so as to end at the last one wanted.
#define EY_EVERY_OTHER(type, pointer) \
  (v##type) EY_ALTERNATE(EY_AT(f32, pointer), EY_AT(f32, pointer + EY_LANES - 1), 1)
#define EY_BACKWARDS(type, pointer) \
  EY_SWAP((v##type)EY_AT(type, pointer - (EY_LANES - 1)), (EY_LANES - 1))
#define EY_EXCHANGE(x, y, run, is_odd) EY_SHUFFLE(x, y, EY_IN_TURN, run, is_odd)

// clang-format off
#define EY_PLUS(x, y) ((x) + (y))
#define EY_OR(x, y) ((x) | (y))
#define EY_HORIZONTAL(name, type, combine)                    \
  EY_INLINE type ey_horizontal_##name##_##type(v##type x) {   \
    if (EY_LANES > 8) x = combine(x, EY_SWAP(x, 8));          \
    if (EY_LANES > 4) x = combine(x, EY_SWAP(x, 4));          \
    x = combine(x, EY_SWAP(x, 2));                            \
    return combine(x, EY_SWAP(x, 1))[0];                      \
  }
EY_HORIZONTAL(add, f32, EY_PLUS) EY_HORIZONTAL(min, f32, ey_min_vf32) EY_HORIZONTAL(max, f32, ey_max_vf32)
EY_HORIZONTAL(add, i32, EY_PLUS) EY_HORIZONTAL(min, i32, ey_min_vi32) EY_HORIZONTAL(max, i32, ey_max_vi32)
EY_HORIZONTAL(or, i32, EY_OR)

// A negative or over-wide count shifts every bit out.
#define ey_shl_vi32(x, count) ((x) << ((count) & 31) & (((count) & ~31) == 0))
#define ey_shr_vi32(x, count) ((x) >> (((count) | (((count) & ~31) != 0)) & 31))
#define ey_shl_vu32(x, count) (vu32)ey_shl_vi32((vi32)(x), (vi32)(count))
#define ey_shr_vu32(x, count) ((x) >> ((count) & 31) & (vu32)(((count) & ~31u) == 0))
// clang-format on

#define EY_MATH_1(name, position, x) call->unary_math[position](x)
#define EY_MATH_2(name, position, x, y) call->binary_math[position](x, y)
