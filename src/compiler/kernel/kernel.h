// Kernel IR: what one workgroup does, as typed values in nested scopes.
//
// A value is a scalar or a vector of the kernel's `lanes`. The builder shares equal pure values,
// and places integer and pointer arithmetic in the outermost scope where its operands exist.
//
// A GPU kernel has no vectors. It says what each of its workgroup's `threads` does, and may use the
// kinds marked "GPU". A word is a u32, and a pair is a word of two 16-bit floats, the first low.
#pragma once

#include "compiler/graph/graph.h"

// How many elements of any type may be read through an EY_K_ZEROS pointer.
#define EY_ZERO_ELEMENTS 4096

// Four subgroups, which run a wgmma together.
#define EY_WARPGROUP_THREADS 128

// Operands are called a to e.
typedef enum {
  EY_K_CONSTANT,  // bits
  EY_K_SIZE,      // the dispatch's size number `bits`
  EY_K_WORKGROUP,
  EY_K_THREAD,     // GPU: the thread's number within its workgroup
  EY_K_WARPGROUP,  // GPU, with wgmma: that over EY_WARPGROUP_THREADS
  // GPU, with producers: how many workgroups were started. A kernel that asks is persistent. It may
  // get fewer than its `workgroups`, and each then does the work of several.
  EY_K_STARTED_WORKGROUPS,
  EY_K_LANE,        // each lane's number
  EY_K_SPLAT,       // with `bits` set, the load a stays in memory, as the b of a dot product
  EY_K_OP,          // op(a, b, c), all vectors or all scalars; `bits` is set for the addition
                    // that is a step of a register tile
  EY_K_FMA,         // a * b + c, rounded once or twice, or op(a, b) + c for a dot product; `bits`
                    // is set for a step of a register tile
  EY_K_HORIZONTAL,  // the lanes of a, combined by op
  EY_K_EXCHANGE,    // runs of `bits` / 2 lanes from a and b in turn: their even runs, or if `bits`
                    // is odd, their odd ones
  EY_K_SPLIT,       // the f64 vector a as two registers, as a sum of products holds it; or the
                    // f16 vector a in half of one
  EY_K_JOIN,        // the reverse
  EY_K_ONE_PLUS_EXP,  // CPU: of a vector of f32, as in a sigmoid
  EY_K_SMALL_EXP,     // CPU: exp of a vector of f32, of which no lane that is used lies above 0
  EY_K_POSITION,      // CPU: the scalar a, from the end if it is negative, clamped from 0 to b
  EY_K_WORD,          // GPU: word number `bits` of the several that a loaded
  EY_K_PAIR,          // GPU: the f32 values a and b, rounded to a pair of the type `bits`
  EY_K_PAIR_OP,       // GPU: sub or mul on pairs of the type `bits`
  EY_K_MASK_XOR,      // GPU: (a & b) ^ c on words
  EY_K_PICK_BYTES,  // GPU, with pairs: each nibble of `bits` names a byte of a, or from 4 on, of b
  EY_K_FAST_EXP2,   // GPU: 2 to the a, to a few units in the last place, or 0 for a subnormal
  EY_K_UNBIAS,      // GPU: the f32 whose bits are the word a, minus b, and never regrouped
  EY_K_FAST_RECIPROCAL,  // GPU: 1 / a for an a of at least 1, to about the last place
  // Pointers, whose dtype is that of the elements.
  EY_K_BINDING,  // number `bits`
  EY_K_SCRATCH,  // a bytes into the worker's scratch
  EY_K_SHARED,   // GPU: `bits` bytes into the workgroup's shared memory
  EY_K_PEER,     // GPU: the shared pointer a, in workgroup number `bits` of the cluster
  EY_K_ADVANCE,  // a + b
  EY_K_EITHER,   // CPU: a if c is true, and otherwise b
  EY_K_ZEROS,    // a if b is true, and otherwise a pointer to zeros
  // a[b], or zero where the mask c, if any, is false. For a vector, either b is a vector or d is
  // the step from lane to lane. `bits` is set if b is known to be even.
  EY_K_LOAD,
  EY_K_STORE,     // as a load, storing e
  EY_K_PREFETCH,  // CPU: a[b], which may be out of bounds
  EY_K_VARIABLE,  // starts as a
  EY_K_READ,      // the variable a as it is now
  EY_K_ASSIGN,    // a = b
  EY_K_LOOP,      // counts from 0 to a - 1
  EY_K_IF,
  EY_K_FAULT,           // ends the workgroup with a fault if a is true in any lane
  EY_K_RETURN,          // CPU: ends the workgroup if a is true
  EY_K_COPY_BYTES,      // CPU: c bytes from the pointer b to the pointer a
  EY_K_FREE_REGISTERS,  // a hint that what follows needs all the vector registers

  // GPU: 1, 2 or 4 words (`bits`) at a[b], which is aligned to their size; zeros where the mask c,
  // if any, is false. A store takes its words from `parts`.
  EY_K_LOAD_WORDS,
  EY_K_STORE_WORDS,
  EY_K_BARRIER,  // GPU: `bits` is an ey_barrier_kind_t
  EY_K_SHUFFLE,  // GPU: a, from the thread whose number is this one's xor `bits`
  // GPU: before this, only tensors for which ey_is_invariant holds are touched. A device that does
  // not overlap dispatches ignores it.
  EY_K_AWAIT_PREVIOUS_KERNEL,

  // GPU, with asynchronous copies: four words from a[b], or zeros if c is false, to shared d[e].
  EY_K_COPY,
  EY_K_COMMIT_COPIES,  // ends a batch of copies
  EY_K_AWAIT_COPIES,   // until at most `bits` batches are unfinished

  // GPU, with TMA. An mbarrier is a shared u64, which counts arrivals and so completes phases.
  EY_K_TENSOR_MAP,           // the kernel's tensor map number `bits`
  EY_K_PREFETCH_TENSOR_MAP,  // a
  EY_K_INIT_MBARRIER,        // the mbarrier a[b] is to expect `bits` arrivals in each phase
  // Copies a tile of the tensor map c to the swizzled a[b], as one arrival at the mbarrier d[e].
  // `parts` are its first element, its first line, and the matrix's start in units of 16 bytes. If
  // `bits` is 2, both workgroups of the cluster do this, and both copies are multicast to both.
  EY_K_TMA_COPY,
  EY_K_AWAIT_MBARRIER,       // until phase number c of the mbarrier a[b] is complete
  EY_K_ARRIVE,               // at the mbarrier a[b]; given c, at that of workgroup c of the cluster
  EY_K_ARRIVE_AFTER_COPIES,  // at the mbarrier a[b], once the thread's EY_K_COPY values so far end
  EY_K_TAKE_REGISTERS,  // each thread of a warpgroup comes to have `bits` registers, which is more
  EY_K_GIVE_REGISTERS,  // or fewer

  // GPU, with matrix units: see schedule/gpu/matrix_unit.h. `dtype` is that of A. So it is of B,
  // except that where one is i8 the other is u8.
  // C += A B^T in a subgroup. `parts` are the lane's variables of C, then its words of A and of B,
  // or for f64 its elements.
  EY_K_MMA,
  // `ldmatrix`: a subgroup loads four matrices of 8 lines by 16 bytes, and each thread names one
  // line a[b]. In a tile with padded lines they all name the first. `bits` transposes them.
  EY_K_LOAD_MATRICES,
  // Four subgroups begin to multiply 64 rows over one line (128 bytes) of K, of the swizzled shared
  // tiles at a[b] and d[e]. `bits` holds ey_wgmma_flags_t. `parts` are the thread's accumulators,
  // one for every two columns. Without a, the LHS is in registers, and the parts end with the
  // thread's 16 words of it.
  EY_K_WGMMA,
  EY_K_WGMMA_FENCE,  // before a barrier: lets wgmma and TMA see the writes to shared memory so far
  EY_K_AWAIT_WGMMA,  // until at most `bits` are unfinished; `parts` are their accumulators
  // With an opaque unit, the workgroup has one matrix of accumulators, which starts as zeros.
  // `bits` packs an ey_matrix_sizes_t. The first adds the product of the shared tiles at a[b] and
  // d[e], whose lines are `k` elements and 16 bytes of padding. The second writes `rows` rows, from
  // row b on, to the shared a, `columns` apart.
  EY_K_COOPERATIVE_MULTIPLY,
  EY_K_COOPERATIVE_STORE,
  EY_K_COUNT
} ey_value_kind_t;

typedef enum {
  EY_BARRIER_WORKGROUP,  // orders shared memory, but leaves out the producers
  EY_BARRIER_WITH_PRODUCERS,
  EY_BARRIER_CLUSTER,
} ey_barrier_kind_t;

typedef enum {
  EY_WGMMA_TRANSPOSED_LHS = 1,
  EY_WGMMA_TRANSPOSED_RHS = 2,
  EY_WGMMA_OVERWRITES = 4,  // the accumulators count as zeros
} ey_wgmma_flags_t;

// A matrix within a binding, from which TMA copies tiles of 128 bytes by `tile_lines`. Beyond its
// edges they hold zeros.
typedef struct {
  ey_node_t *node;
  ey_index_t length, lines, pitch;  // in elements
  int tile_lines;
} ey_tensor_map_t;

typedef struct ey_value ey_value_t;

typedef struct ey_scope {
  struct ey_scope *parent;
  ey_value_t *owner;
  int depth;
  bool is_closed;
  EY_LIST(ey_value_t *) values;
} ey_scope_t;

struct ey_value {
  ey_value_kind_t kind;
  ey_op_t op;
  ey_dtype_t dtype;
  bool is_vector;
  uint64_t bits;
  ey_value_t *operands[5];
  ey_value_t **parts;
  int part_count;
  bool is_split;     // the result of an EY_K_SPLIT, or a variable or an FMA of such values
  bool is_narrowed;  // an index in 32 bits, or its conversion: nothing overflows or is lost
  bool is_streamed;  // a load of something that no other thread reads soon
  ey_scope_t *scope;
  ey_scope_t *bodies[2];  // of a loop; of an if and its else
  int number;             // in order of creation, until a printer has its own use for it
};

typedef struct ey_kernel {
  ey_graph_t *graph;
  const char *name;
  int lanes;
  ey_scope_t *root, *current;
  ey_nodes_t bindings;
  EY_LIST(ey_index_t) sizes;
  EY_LIST(ey_tensor_map_t) tensor_maps;
  ey_index_t workgroups, scratch_bytes;
  int threads, cluster_size;  // GPU: consecutive workgroups form a cluster
  int producer_threads;       // GPU: further threads, which only load: see producers.h
  int resident_workgroups;    // GPU: how many workgroups should fit on a compute unit, or 0
  int64_t shared_bytes;
  // GPU: the same work, scheduled for other sizes. At any sizes, all but one have no workgroups.
  struct ey_kernel *alternative;
  int value_count;
  ey_map_t shared;
} ey_kernel_t;

ey_kernel_t *ey_kernel_create(ey_graph_t *graph, int lanes);
// Adds a value. If any operand of an op or FMA is a vector, the rest are made so.
ey_value_t *ey_k_emit(ey_kernel_t *kernel, ey_value_t model);

ey_value_t *ey_k_constant(ey_kernel_t *kernel, ey_dtype_t dtype, uint64_t bits);
ey_value_t *ey_k_integer(ey_kernel_t *kernel, int64_t value);
ey_value_t *ey_k_size(ey_kernel_t *kernel, ey_index_t symbol);
ey_value_t *ey_k_binding(ey_kernel_t *kernel, ey_node_t *node);
// The map's tensor joins the bindings, and what is unknown of its shape joins the sizes.
ey_value_t *ey_k_tensor_map(ey_kernel_t *kernel, ey_tensor_map_t tensor_map);
// `value` itself if it is already a vector.
ey_value_t *ey_k_splat(ey_kernel_t *kernel, ey_value_t *value);
ey_value_t *ey_k_binary(ey_kernel_t *kernel, ey_op_t op, ey_value_t *x, ey_value_t *y);
ey_value_t *ey_k_cast(ey_kernel_t *kernel, ey_value_t *x, ey_dtype_t dtype);
ey_value_t *ey_k_split(ey_kernel_t *kernel, ey_value_t *value);
// `value` itself if it is not split.
ey_value_t *ey_k_join(ey_kernel_t *kernel, ey_value_t *value);

ey_value_t *ey_k_variable(ey_kernel_t *kernel, ey_value_t *initial);
ey_value_t *ey_k_read(ey_kernel_t *kernel, ey_value_t *variable);
void ey_k_assign(ey_kernel_t *kernel, ey_value_t *variable, ey_value_t *value);

// These open a scope, which ey_k_end closes. A loop gives its counter.
ey_value_t *ey_k_loop(ey_kernel_t *kernel, ey_value_t *count);
void ey_k_if(ey_kernel_t *kernel, ey_value_t *condition);
void ey_k_else(ey_kernel_t *kernel);
void ey_k_end(ey_kernel_t *kernel);

// The kernel's first value of this kind, or NULL.
const ey_value_t *ey_k_find(const ey_kernel_t *kernel, ey_value_kind_t kind);
// Calls `visit` on each value in order, with a loop or an if before its bodies. What `visit` makes
// with ey_k_insert comes just before that value, and is neither shared nor hoisted.
void ey_k_visit(ey_kernel_t *kernel, void (*visit)(ey_kernel_t *, ey_value_t *, void *context),
                void *context);
ey_value_t *ey_k_insert(ey_kernel_t *kernel, ey_value_t model);

// GPU: from `first_bit` on, a bit for each binding that the kernel writes; 0 if they do not fit.
uint32_t ey_k_written_bindings(ey_kernel_t *kernel, int first_bit);
// Whether a binding is sure to be filled when its module is loaded, and never by a nearby dispatch.
bool ey_is_invariant(ey_graph_t *graph, const ey_node_t *node);

typedef struct {
  uint16_t rows, columns, k;
  uint16_t flags;  // the first two of ey_wgmma_flags_t
} ey_matrix_sizes_t;

static inline uint64_t ey_pack_matrix_sizes(int rows, int columns, int k, int flags) {
  return (uint64_t)rows | (uint64_t)columns << 16 | (uint64_t)k << 32 | (uint64_t)flags << 48;
}
static inline ey_matrix_sizes_t ey_unpack_matrix_sizes(uint64_t bits) {
  return (ey_matrix_sizes_t){(uint16_t)bits, (uint16_t)(bits >> 16), (uint16_t)(bits >> 32),
                             (uint16_t)(bits >> 48)};
}

// Whether other values can use this one, as opposed to a statement such as a store.
static inline bool ey_k_has_result(const ey_value_t *value) {
  ey_value_kind_t kind = value->kind;
  return kind <= EY_K_LOAD || kind == EY_K_VARIABLE || kind == EY_K_READ ||
         kind == EY_K_LOAD_WORDS || kind == EY_K_SHUFFLE || kind == EY_K_TENSOR_MAP ||
         kind == EY_K_LOAD_MATRICES;
}
static inline bool ey_k_is_load(const ey_value_t *value) {
  return value->kind == EY_K_LOAD || value->kind == EY_K_LOAD_WORDS;
}
static inline bool ey_k_is_store(const ey_value_t *value) {
  return value->kind == EY_K_STORE || value->kind == EY_K_STORE_WORDS;
}
static inline bool ey_k_is_pointer(const ey_value_t *value) {
  return value->kind >= EY_K_BINDING && value->kind <= EY_K_ZEROS;
}
static inline bool ey_k_stays_in_memory(const ey_value_t *value) {
  return value->kind == EY_K_SPLAT && value->bits;
}
static inline bool ey_k_is_op(const ey_value_t *value, ey_op_t op) {
  return value->kind == EY_K_OP && value->op == op;
}
static inline bool ey_k_is_constant(const ey_value_t *value, uint64_t bits) {
  return value && value->kind == EY_K_CONSTANT && value->bits == bits;
}
