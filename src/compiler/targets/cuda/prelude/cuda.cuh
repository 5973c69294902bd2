// What generated CUDA needs beyond scalar.h. NVRTC supplies the math functions, for f32 and f64.
#define EY_MATH_1(name, position, x) name(x)
#define EY_MATH_2(name, position, x, y) name(x, y)

EY_INLINE f32 ey_sqrt_f32(f32 x) { return sqrtf(x); }
EY_INLINE f64 ey_sqrt_f64(f64 x) { return sqrt(x); }

// One instruction each, with the meaning that scalar.h spells out.
EY_INLINE f32 ey_native_min(f32 x, f32 y) {
#if __CUDA_ARCH__ >= 800
  asm("min.NaN.f32 %0, %0, %1;" : "+f"(x) : "f"(y));
  return x;
#else
  return ey_min_f32(x, y);
#endif
}

EY_INLINE f32 ey_native_max(f32 x, f32 y) {
#if __CUDA_ARCH__ >= 800
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(x) : "f"(y));
  return x;
#else
  return ey_max_f32(x, y);
#endif
}

// The conversion instruction has an eighth of the rate of these two.
EY_INLINE f32 ey_f32_from_byte(i32 x) { return __int_as_float(0x4B400000 + x) - 12582912.0f; }

EY_INLINE f32 ey_f32_from_f16(i32 bits) {
  f32 value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"((u16)bits));
  return value;
}

EY_INLINE f32 ey_f32_from_bf16(i32 bits) { return __uint_as_float((u32)bits << 16); }

EY_INLINE i32 ey_f16_from_f32(f32 x) {
  u16 bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x));
  return bits;
}

EY_INLINE i32 ey_bf16_from_f32(f32 x) {
#if __CUDA_ARCH__ >= 800
  u16 bits;
  asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(x));
  return bits;
#else
  return ey_encode(x, EY_FORMAT_bf16);
#endif
}

extern __shared__ __align__(1024) u8 ey_shared[];

EY_INLINE void ey_barrier() { asm volatile("bar.sync 0;" ::: "memory"); }

EY_INLINE u32 ey_shared_address(const void *pointer) {
  return (u32)__cvta_generic_to_shared(pointer);
}

EY_INLINE uint4 ey_load_streamed(const void *source) {
  uint4 words;
  asm volatile("ld.global.nc.L1::no_allocate.v4.u32 {%0, %1, %2, %3}, [%4];"
               : "=r"(words.x), "=r"(words.y), "=r"(words.z), "=r"(words.w)
               : "l"(source));
  return words;
}

// Written as two operators with constants, this often stays two instructions.
EY_INLINE u32 ey_mask_xor(u32 x, u32 mask, u32 pattern) {
  asm("lop3.b32 %0, %0, %1, %2, 0x6A;" : "+r"(x) : "r"(mask), "r"(pattern));
  return x;
}

EY_INLINE f32 ey_fast_exp2(f32 x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

EY_INLINE f32 ey_fast_reciprocal(f32 x) {
  asm("rcp.approx.f32 %0, %0;" : "+f"(x));
  return x;
}

EY_INLINE void ey_fault(u32 *const *slot, u32 code) {
  volatile u32 *report = *slot;
  if (!*report) *report = code;
}

// The bits of a kernel's order: see format/cuda_executable.h.
enum { EY_IS_INDEPENDENT = 1 };

// The next kernel usually starts once this one has stopped waiting, so that at most one waits. An
// independent kernel's fence drops whatever its SM has cached of earlier kernels' results.
EY_INLINE void ey_await_previous_kernel(u32 order) {
#if __CUDA_ARCH__ >= 900
  if (order & EY_IS_INDEPENDENT)
    asm volatile("fence.acq_rel.gpu;" ::: "memory");
  else
    asm volatile("griddepcontrol.wait;" ::: "memory");
  asm volatile("griddepcontrol.launch_dependents;" ::: "memory");
#endif
}

// Kernels must end in order, since each waits only for the one before it.
EY_INLINE void ey_outlast_previous_kernel(u32 order) {
#if __CUDA_ARCH__ >= 900
  if (order & EY_IS_INDEPENDENT && (blockIdx.x | threadIdx.x) == 0)
    asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

#if __CUDA_ARCH__ >= 800
// clang-format off
#define EY_PAIR_OPS(type, minus_one)                                                               \
  EY_INLINE u32 ey_pair_##type(f32 low, f32 high) {                                                \
    u32 pair;                                                                                      \
    asm("cvt.rn." #type "x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));                  \
    return pair;                                                                                   \
  }                                                                                                \
  EY_INLINE u32 ey_pair_fma_##type(u32 x, u32 y, u32 z) {                                          \
    asm("fma.rn." #type "x2 %0, %0, %1, %2;" : "+r"(x) : "r"(y), "r"(z));                          \
    return x;                                                                                      \
  }                                                                                                \
  EY_INLINE u32 ey_pair_sub_##type(u32 x, u32 y) { return ey_pair_fma_##type(y, minus_one, x); }   \
  EY_INLINE u32 ey_pair_mul_##type(u32 x, u32 y) { return ey_pair_fma_##type(x, y, 0x80008000); }
EY_PAIR_OPS(f16, 0xBC00BC00) EY_PAIR_OPS(bf16, 0xBF80BF80)

#define EY_MMA(type, shape, types, sum, kind)                                                      \
  EY_INLINE void ey_mma_##type(sum &c0, sum &c1, sum &c2, sum &c3, u32 a0, u32 a1, u32 a2,         \
                               u32 a3, u32 b0, u32 b1) {                                           \
    asm("mma.sync.aligned." shape ".row.col." types                                                \
        " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"                         \
        : kind(c0), kind(c1), kind(c2), kind(c3)                                                   \
        : "r"(a0), "r"(a1), "r"(a2), "r"(a3), "r"(b0), "r"(b1));                                   \
  }
EY_MMA(f16, "m16n8k16", "f32.f16.f16.f32", f32, "+f")
EY_MMA(bf16, "m16n8k16", "f32.bf16.bf16.f32", f32, "+f")
EY_MMA(f32, "m16n8k8", "f32.tf32.tf32.f32", f32, "+f")
EY_MMA(ui8, "m16n8k32", "s32.u8.s8.s32", i32, "+r")
EY_MMA(i8, "m16n8k32", "s32.s8.u8.s32", i32, "+r")

#define EY_LOAD_MATRICES(name, option)                                                             \
  EY_INLINE uint4 name(const void *line) {                                                         \
    uint4 words;                                                                                   \
    asm volatile("ldmatrix.sync.aligned.m8n8.x4" option ".shared.b16 {%0, %1, %2, %3}, [%4];"      \
                 : "=r"(words.x), "=r"(words.y), "=r"(words.z), "=r"(words.w)                      \
                 : "r"(ey_shared_address(line)) : "memory");                                       \
    return words;                                                                                  \
  }
EY_LOAD_MATRICES(ey_load_matrices, "")
EY_LOAD_MATRICES(ey_load_transposed, ".trans")

EY_INLINE void ey_copy(void *target, const void *source, bool exists) {
  // clang-format on
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(ey_shared_address(target)),
               "l"(source), "r"(exists ? 16 : 0)
               : "memory");
}
#endif

#if __CUDA_ARCH__ >= 900
EY_INLINE void *ey_peer(void *pointer, u32 workgroup) {
  asm("mapa.u64 %0, %0, %1;" : "+l"(pointer) : "r"(workgroup));
  return pointer;
}

EY_INLINE void ey_mma_f64(f64 &c0, f64 &c1, f64 &c2, f64 &c3, f64 a0, f64 a1, f64 a2, f64 a3,
                          f64 a4, f64 a5, f64 a6, f64 a7, f64 b0, f64 b1, f64 b2, f64 b3) {
  asm("mma.sync.aligned.m16n8k16.row.col.f64.f64.f64.f64 {%0, %1, %2, %3}, "
      "{%4, %5, %6, %7, %8, %9, %10, %11}, {%12, %13, %14, %15}, {%0, %1, %2, %3};"
      : "+d"(c0), "+d"(c1), "+d"(c2), "+d"(c3)
      : "d"(a0), "d"(a1), "d"(a2), "d"(a3), "d"(a4), "d"(a5), "d"(a6), "d"(a7), "d"(b0), "d"(b1),
        "d"(b2), "d"(b3));
}

// A tensor map, which the driver fills in.
struct __align__(64) ey_tensor_map_t {
  u64 opaque[16];
};

EY_INLINE void ey_prefetch_tensor_map(const ey_tensor_map_t *tensor_map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(tensor_map) : "memory");
}

EY_INLINE void ey_init_mbarrier(u64 *mbarrier, u32 count) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(ey_shared_address(mbarrier)),
               "r"(count)
               : "memory");
}

EY_INLINE void ey_await_mbarrier(u64 *mbarrier, u32 parity) {
  asm volatile(
      "{\n.reg .pred done;\nagain:\nmbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;\n"
      "@!done bra again;\n}" ::"r"(ey_shared_address(mbarrier)),
      "r"(parity)
      : "memory");
}

EY_INLINE void ey_arrive(u64 *mbarrier) {
  asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(ey_shared_address(mbarrier))
               : "memory");
}

EY_INLINE void ey_arrive_at_peer(u64 *mbarrier, u32 workgroup) {
  u32 address = ey_shared_address(mbarrier);
  asm("mapa.shared::cluster.u32 %0, %0, %1;" : "+r"(address) : "r"(workgroup));
  asm volatile("mbarrier.arrive.shared::cluster.b64 _, [%0];" ::"r"(address) : "memory");
}

EY_INLINE void ey_arrive_after_copies(u64 *mbarrier) {
  u32 address = ey_shared_address(mbarrier);
  asm volatile("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];" ::"r"(address) : "memory");
}

// clang-format off
#define EY_TMA_COPY(name, option, receivers)                                                       \
  EY_INLINE void name(void *tile, const ey_tensor_map_t *map, u64 *mbarrier, u32 bytes,            \
                      i32 element, i32 line, i32 start) {                                          \
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%2], %3;\n"                        \
                 "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes"     \
                 option " [%0], [%1, {%4, %5, %6}], [%2]" receivers ";"                            \
                 :: "r"(ey_shared_address(tile)), "l"(map), "r"(ey_shared_address(mbarrier)),      \
                    "r"(bytes), "r"(element), "r"(line), "r"(start), "h"((u16)3) : "memory");      \
  }
EY_TMA_COPY(ey_tma_copy, "", "")
EY_TMA_COPY(ey_tma_multicast, ".multicast::cluster", ", %7")
// clang-format on

// wgmma's descriptor of a tile of 128-byte lines, swizzled in groups of eight. A transposed tile
// has 64 lines for each 64 of its rows.
EY_INLINE u64 ey_describe_tile(const void *tile) {
  return (ey_shared_address(tile) & 0x3FFFF) >> 4 | (8192ull >> 4) << 16 | (1024ull >> 4) << 32 |
         1ull << 62;
}
#endif
