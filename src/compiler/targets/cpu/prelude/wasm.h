// Vector operations in WebAssembly's SIMD128, and its relaxed extension.
// clang-format off
#if defined(__wasm_simd128__)
#if !defined(__wasm_relaxed_simd__)
#define ey_fma_vf32 ey_fma_f32
#elif __clang_major__ >= 16
#define ey_fma_vf32 __builtin_wasm_relaxed_madd_f32x4
#else
#error "relaxed SIMD needs clang 16 or later, which EYRIE_CC can name"
#endif
#define ey_fma_f32(x, y, z) ((x) * (y) + (z))

#define ey_lesser(x, y) __builtin_wasm_pmin_f32x4(y, x)
#define ey_greater(x, y) __builtin_wasm_pmax_f32x4(y, x)
#define ey_sqrt_vf32 __builtin_wasm_sqrt_f32x4
#define ey_round_even_vf32 __builtin_wasm_nearest_f32x4
#define ey_floor_vf32 __builtin_wasm_floor_f32x4
#define ey_ceil_vf32 __builtin_wasm_ceil_f32x4
#define ey_trunc_vf32 __builtin_wasm_trunc_f32x4

typedef i8 ey_bytes_t __attribute__((vector_size(16)));
typedef i16 ey_halves_t __attribute__((vector_size(16)));
#define ey_any(mask) __builtin_wasm_any_true_v128((ey_bytes_t)(mask))
#define ey_dot2_vi32(x, y) __builtin_wasm_dot_s_i32x4_i16x8((ey_halves_t)(x), (ey_halves_t)(y))
#define ey_accumulate_dot2(x, y, sum) (ey_dot2_vi32(x, y) + (sum))
#endif
// clang-format on
