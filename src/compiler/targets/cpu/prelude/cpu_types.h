// Vectors of EY_LANES elements for generated C, and the kernel calling convention. A vector bool is
// a vi32 whose lanes are 0 or -1. It follows scalar.h.
typedef struct {
  void *const *bindings;
  const u64 *lengths;
  const i64 *sizes;
  f64 (*const *unary_math)(f64);
  f64 (*const *binary_math)(f64, f64);
  int (*is_cancelled)(void *context);
  void *context;
} ey_call_t;

// A long kernel keeps a `budget` of steps, and asks whether to stop each time that it is spent.
#define EY_POLL_STEPS (1 << 20)
#define EY_POLL(steps)                                                     \
  if (__builtin_expect((budget -= (steps)) < 0, 0)) {                      \
    if (call->is_cancelled && call->is_cancelled(call->context)) return 1; \
    budget = EY_POLL_STEPS;                                                \
  }

// RISC-V loads a vector as bytes, in another mode, unless it knows that the elements are aligned.
#if defined(__riscv)
#define EY_ALIGNMENT(type) sizeof(type)
#else
#define EY_ALIGNMENT(type) 1
#endif

// clang-format off
#define EY_VECTOR_TYPES(type)                                                 \
  typedef type v##type __attribute__((vector_size(EY_LANES * sizeof(type)))); \
  typedef v##type __attribute__((aligned(EY_ALIGNMENT(type)), may_alias)) unaligned_##type;
EY_VECTOR_TYPES(i8) EY_VECTOR_TYPES(u8) EY_VECTOR_TYPES(i16) EY_VECTOR_TYPES(u16)
EY_VECTOR_TYPES(i32) EY_VECTOR_TYPES(u32) EY_VECTOR_TYPES(i64) EY_VECTOR_TYPES(u64)
EY_VECTOR_TYPES(f32) EY_VECTOR_TYPES(f64)

#define EY_4(f, x, y, i) f(x, y, i), f(x, y, (i + 1)), f(x, y, (i + 2)), f(x, y, (i + 3))
#if EY_LANES == 4
#define EY_HALF_EACH(f, x, y) {f(x, y, 0), f(x, y, 1)}
#define EY_EACH(f, x, y) {EY_4(f, x, y, 0)}
#elif EY_LANES == 8
#define EY_HALF_EACH(f, x, y) {EY_4(f, x, y, 0)}
#define EY_EACH(f, x, y) {EY_4(f, x, y, 0), EY_4(f, x, y, 4)}
#else
#define EY_HALF_EACH(f, x, y) {EY_4(f, x, y, 0), EY_4(f, x, y, 4)}
#define EY_EACH(f, x, y) {EY_4(f, x, y, 0), EY_4(f, x, y, 4), EY_4(f, x, y, 8), EY_4(f, x, y, 12)}
#endif
// clang-format on
#define EY_SAME(x, y, i) x
#define EY_NUMBER(x, y, i) i
#define EY_STRIDED(pointer, step, i) (pointer)[i * (step)]
#define EY_SPLAT(type, x) ((type)EY_EACH(EY_SAME, x, 0))
#define EY_COUNTING(type) ((type)EY_EACH(EY_NUMBER, 0, 0))
#define EY_GATHER(type, pointer, step) ((type)EY_EACH(EY_STRIDED, pointer, step))
#define EY_INDEXED(pointer, offsets, i) (pointer)[(offsets)[i]]
#define EY_GATHER_AT(type, pointer, offsets) ((type)EY_EACH(EY_INDEXED, pointer, offsets))
#if defined(__AVX2__)
// Two offsets of 32 bits leave their vector in one move.
#define EY_PAIRED(pointer, pairs, i) (pointer)[i % 2 ? pairs[i / 2] >> 32 : (i32)pairs[i / 2]]
#define EY_GATHER_NEAR(type, pointer, offsets)                                           \
  ({                                                                                     \
    i64 __attribute__((vector_size(EY_LANES * 4))) pairs = (__typeof__(pairs))(offsets); \
    __asm__("" : "+v"(pairs));                                                           \
    (type) EY_EACH(EY_PAIRED, pointer, pairs);                                           \
  })
#else
#define EY_GATHER_NEAR EY_GATHER_AT
#endif
#define EY_FOR_LANES for (int lane = 0; lane < EY_LANES; lane++)
#define EY_SELECT(type, mask, x, y) ((type)(((vi32)(x) & (mask)) | ((vi32)(y) & ~(mask))))
#define EY_AT(type, pointer) (*(unaligned_##type *)(pointer))
// AMD's processors take far longer over a masked store than over two or three small ones.
#define EY_STORE_FIRST(count, pointer, x)                         \
  ({                                                              \
    __typeof__(x) stored = x;                                     \
    __builtin_memcpy(pointer, &stored, count * sizeof stored[0]); \
  })
#define EY_WIDEN(type, pointer) __builtin_convertvector(EY_AT(type, pointer), vi32)
#define EY_CONVERT(type, x) __builtin_convertvector(x, type)
#define EY_PREFETCH(pointer) __builtin_prefetch(pointer, 0, 2)
#define ey_sqrt_f32 __builtin_sqrtf
#define ey_sqrt_f64 __builtin_sqrt

    // Every unit declares it; the linker keeps one.
    __attribute__((weak, visibility("hidden"), aligned(64))) u64 ey_zeros[EY_ZERO_ELEMENTS];

// Arithmetic rather than a choice, which compilers would turn into a branch for every row.
EY_INLINE void *ey_or_zeros(const void *pointer, i32 is_valid) {
  void *chosen = (void *)((u64)ey_zeros + (((u64)pointer - (u64)ey_zeros) & -(u64)is_valid));
  // If gcc saw that the rows share a base, it would add that again at every step.
  __asm__("" : "+r"(chosen));
  return chosen;
}

// Indices seldom count from the end, and a branch past that work halves the time of a gather.
EY_INLINE i64 ey_position(i64 index, i64 last) {
  if (__builtin_expect((u64)index < (u64)last + 1, 1)) return index;
  __asm__ volatile("");  // or the branch would become conditional moves
  index += index < 0 ? last + 1 : 0;
  return index < 0 || last < 0 ? 0 : index < last ? index : last;
}

EY_INLINE void ey_copy_bytes(u8 *target, const u8 *source, i64 count) {
  typedef vi32 __attribute__((aligned(1), may_alias)) run_t;
  i64 at = 0;
  for (; at + 4 * EY_LANES <= count; at += 4 * EY_LANES)
    *(run_t *)(target + at) = *(const run_t *)(source + at);
  for (; at + 8 <= count; at += 8) __builtin_memcpy(target + at, source + at, 8);
  if (count & 4) __builtin_memcpy(target + at, source + at, 4);
  for (at += count & 4; at < count; at++) target[at] = source[at];
}

#ifndef EY_STATIC_LIBRARY
// Compilers may call these for large copies, and kernels link to nothing.
__attribute__((weak, visibility("hidden"))) void *memcpy(void *target, const void *source,
                                                         __SIZE_TYPE__ size) {
  for (__SIZE_TYPE__ i = 0; i < size; i++) ((volatile u8 *)target)[i] = ((const u8 *)source)[i];
  return target;
}

__attribute__((weak, visibility("hidden"))) void *memset(void *target, int byte,
                                                         __SIZE_TYPE__ size) {
  for (__SIZE_TYPE__ i = 0; i < size; i++) ((volatile u8 *)target)[i] = (u8)byte;
  return target;
}
#endif

typedef f32 __attribute__((may_alias)) any_float_t;

// clang-format off
#define EY_BY_LANE_1(name, type)                              \
  EY_INLINE v##type ey_##name##_v##type(v##type x) {          \
    EY_FOR_LANES x[lane] = ey_##name##_##type(x[lane]);       \
    return x;                                                 \
  }

// clang-format on
