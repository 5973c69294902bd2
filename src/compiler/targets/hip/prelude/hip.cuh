// What prelude/cuda.cuh and CUDA itself give to generated kernels, from clang's AMD builtins.

// ---- The language ----

#define __global__ __attribute__((global))
#define __launch_bounds__(threads, resident) \
  __attribute__((amdgpu_flat_work_group_size(threads, threads)))

template <typename type, int count>
using ey_vector_t = type __attribute__((ext_vector_type(count)));

typedef ey_vector_t<u32, 1> uint1;
typedef ey_vector_t<u32, 2> uint2;
typedef ey_vector_t<u32, 4> uint4;

#define threadIdx (uint1{__builtin_amdgcn_workitem_id_x()})
#define blockIdx (uint1{__builtin_amdgcn_workgroup_id_x()})

extern __attribute__((shared, aligned(16))) u8 ey_shared[];

EY_INLINE void ey_barrier() {
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
  __builtin_amdgcn_s_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");
}

// The instruction names a lane by its number times four, and ignores what lies beyond the wave.
template <typename type>
EY_INLINE type __shfl_xor_sync(u32 lanes, type x, u32 distance) {
  auto words = __builtin_bit_cast(ey_vector_t<i32, sizeof x / 4>, x);
  for (u32 i = 0; i < sizeof x / 4; i++)
    words[i] = __builtin_amdgcn_ds_bpermute((threadIdx.x ^ distance) * 4, words[i]);
  return __builtin_bit_cast(type, words);
}

EY_INLINE uint4 ey_load_streamed(const void *source) {
  return __builtin_nontemporal_load((const uint4 *)source);
}

EY_INLINE void ey_fault(u32 *const *slot, u32 code) {
  volatile u32 *report = *slot;
  if (!*report) *report = code;
}

// Kernels never overlap, so there is nothing to wait for, and no time in which to fetch ahead.
EY_INLINE void ey_await_previous_kernel(u32 order) {}
EY_INLINE void ey_outlast_previous_kernel(u32 order) {}
EY_INLINE void ey_prefetch(const void *address) {}

// ---- Arithmetic ----

// hipRTC links OCML, ROCm's library of math functions. dialect.c lists those that are used.
// clang-format off
#define EY_OCML_1(name, type)                                                      \
  extern "C" __attribute__((device)) type __ocml_##name##_##type(type);                            \
  EY_INLINE type ey_ocml_##name(type x) { return __ocml_##name##_##type(x); }
#define EY_OCML_2(name, type)                                                      \
  extern "C" __attribute__((device)) type __ocml_##name##_##type(type, type);                      \
  EY_INLINE type ey_ocml_##name(type x, type y) { return __ocml_##name##_##type(x, y); }
#define EY_DECLARE_1(name) EY_OCML_1(name, f32) EY_OCML_1(name, f64)
#define EY_DECLARE_2(name) EY_OCML_2(name, f32) EY_OCML_2(name, f64)
EY_UNARY_MATH(EY_DECLARE_1) EY_BINARY_MATH(EY_DECLARE_2)

#define EY_MATH_1(name, position, x) ey_ocml_##name(x)
#define EY_MATH_2(name, position, x, y) ey_ocml_##name(x, y)

EY_INLINE f32 ey_sqrt_f32(f32 x) { return __builtin_sqrtf(x); }
// clang-format on
EY_INLINE f64 ey_sqrt_f64(f64 x) { return __builtin_sqrt(x); }
EY_INLINE f32 fma(f32 x, f32 y, f32 z) { return __builtin_fmaf(x, y, z); }
EY_INLINE f64 fma(f64 x, f64 y, f64 z) { return __builtin_fma(x, y, z); }

// The instructions put -0 below +0, as scalar.h does, but would let a number win over a NaN.
EY_INLINE f32 ey_native_min(f32 x, f32 y) {
  return __builtin_isunordered(x, y) ? __builtin_nanf("") : __builtin_fminf(x, y);
}

EY_INLINE f32 ey_native_max(f32 x, f32 y) {
  return __builtin_isunordered(x, y) ? __builtin_nanf("") : __builtin_fmaxf(x, y);
}

EY_INLINE f32 ey_fast_exp2(f32 x) { return __builtin_amdgcn_exp2f(x); }
EY_INLINE f32 ey_fast_reciprocal(f32 x) { return 1 / x; }

EY_INLINE u32 ey_mask_xor(u32 x, u32 mask, u32 pattern) { return (x & mask) ^ pattern; }

// CUDA names the bytes by nibbles, and the instruction by bytes, counting from its second operand.
EY_INLINE u32 __byte_perm(u32 x, u32 y, u32 nibbles) {
  u32 bytes =
      (nibbles & 7) | (nibbles & 0x70) << 4 | (nibbles & 0x700) << 8 | (nibbles & 0x7000) << 12;
  return __builtin_amdgcn_perm(y, x, bytes);
}

// ---- Narrow floats ----

EY_INLINE f32 ey_f32_from_byte(i32 x) { return (f32)x; }
EY_INLINE f32 ey_f32_from_f16(i32 bits) { return __builtin_bit_cast(_Float16, (u16)bits); }
EY_INLINE f32 ey_f32_from_bf16(i32 bits) { return ey_f32_from_u32((u32)bits << 16); }
EY_INLINE i32 ey_f16_from_f32(f32 x) { return __builtin_bit_cast(u16, (_Float16)x); }

// None of these GPUs has an instruction for it. The sum rounds to the nearest, and ties to even.
EY_INLINE i32 ey_bf16_from_f32(f32 x) {
  u32 bits = ey_u32_from_f32(x);
  return x != x ? 0x7FC0 : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
}

typedef ey_vector_t<_Float16, 2> ey_halves_t;

EY_INLINE u32 ey_pair_f16(f32 low, f32 high) {
  return __builtin_bit_cast(u32, ey_halves_t{(_Float16)low, (_Float16)high});
}

EY_INLINE u32 ey_pair_bf16(f32 low, f32 high) {
  return ey_bf16_from_f32(low) | (u32)ey_bf16_from_f32(high) << 16;
}

// clang-format off
#define EY_PAIR_OP(name, op)                                                                       \
  EY_INLINE u32 ey_pair_##name##_f16(u32 x, u32 y) {                                               \
    auto halves = __builtin_bit_cast(ey_halves_t, x) op __builtin_bit_cast(ey_halves_t, y);        \
    return __builtin_bit_cast(u32, halves);                                                        \
  }                                                                                                \
  EY_INLINE u32 ey_pair_##name##_bf16(u32 x, u32 y) {                                              \
    return ey_pair_bf16(ey_f32_from_bf16(x) op ey_f32_from_bf16(y),                                \
                        ey_f32_from_bf16(x >> 16) op ey_f32_from_bf16(y >> 16));                   \
  }
EY_PAIR_OP(sub, -) EY_PAIR_OP(mul, *)

// ---- Matrix instructions ----

// RDNA 3's operands take twice the registers, and spill if the compiler loads them far ahead.
EY_INLINE void ey_end_multiply() {
#if defined(__GFX11__)
  __builtin_amdgcn_sched_barrier(0);
#endif
}

// A lane's accumulators come first, and then its words of A and of B. `call` gives the instruction
// b before a, for the reason in description.c.
#if defined(__GFX9__)
#define EY_EACH_SUM(X) X(0) X(1) X(2) X(3)
#define EY_SUMS 4
#else
#define EY_EACH_SUM(X) X(0) X(1) X(2) X(3) X(4) X(5) X(6) X(7)
#define EY_SUMS 8
#endif
#define EY_SUM_PARAMETER(i) sum &c##i,
#define EY_SUM_ELEMENT(i) c##i,
#define EY_SUM_RESULT(i) c##i = c[i];

#define EY_MMA(type, element, count, call)                                                         \
  template <typename sum, typename... word>                                                        \
  EY_INLINE void ey_mma_##type(EY_EACH_SUM(EY_SUM_PARAMETER) word... words) {                      \
    struct both { ey_vector_t<element, count> a, b; };                                             \
    struct all { u32 words[sizeof...(word)]; };                                                    \
    auto [a, b] = __builtin_bit_cast(both, all{{(u32)words...}});                                  \
    ey_vector_t<sum, EY_SUMS> c = {EY_EACH_SUM(EY_SUM_ELEMENT)};                                   \
    c = __builtin_amdgcn_##call;                                                                   \
    ey_end_multiply();                                                                             \
    EY_EACH_SUM(EY_SUM_RESULT)                                                                     \
  }

// For bytes, each operand follows a flag that says whether it is signed.
#if defined(__GFX9__)
EY_MMA(f16, _Float16, 4, mfma_f32_16x16x16f16(b, a, c, 0, 0, 0))
EY_MMA(bf16, i16, 4, mfma_f32_16x16x16bf16_1k(b, a, c, 0, 0, 0))
#elif defined(__GFX12__)
EY_MMA(f16, _Float16, 8, wmma_f32_16x16x16_f16_w32_gfx12(b, a, c))
EY_MMA(bf16, i16, 8, wmma_f32_16x16x16_bf16_w32_gfx12(b, a, c))
EY_MMA(ui8, i32, 2, wmma_i32_16x16x16_iu8_w32_gfx12(true, b, false, a, c, false))
EY_MMA(i8, i32, 2, wmma_i32_16x16x16_iu8_w32_gfx12(false, b, true, a, c, false))
#else
EY_MMA(f16, _Float16, 16, wmma_f32_16x16x16_f16_w32(b, a, c))
EY_MMA(bf16, i16, 16, wmma_f32_16x16x16_bf16_w32(b, a, c))
EY_MMA(ui8, i32, 4, wmma_i32_16x16x16_iu8_w32(true, b, false, a, c, false))
EY_MMA(i8, i32, 4, wmma_i32_16x16x16_iu8_w32(false, b, true, a, c, false))
#endif
