// Thread numbers, shared memory, and reductions across the threads of a workgroup.
#include "compiler/schedule/gpu/threads.h"

#include "compiler/ops/sizes.h"

// So little shared memory keeps no workgroup off a compute unit.
#define SPARE_SHARED_BYTES 4096
#define ROUND_BITS 4  // a round through shared memory combines up to 16 threads
#define SHARED_ALIGNMENT 16
#define LONGEST_RUN 8
// Reductions that one thread runs alone are unrolled this far.
#define UNROLL_BUDGET 16

ey_threads_t *ey_threads_create(ey_graph_t *graph, const ey_gpu_t *gpu) {
  ey_lowering_t *lowering = EY_NEW(graph->arena, ey_lowering_t);
  *lowering = ey_lowering_create(graph, 1);
  lowering->has_fma = true;
  lowering->unroll_budget = UNROLL_BUDGET;
  lowering->kernel->cluster_size = 1;
  return EY_MAKE(graph->arena, ey_threads_t, graph, gpu, lowering, lowering->kernel,
                 .places = {graph->arena});
}

ey_threads_t *ey_add_alternative(ey_threads_t *first, ey_index_t is_chosen) {
  if (is_chosen->high <= 0) return NULL;
  ey_threads_t *last = first;
  while (last->alternative) last = last->alternative;
  if (last->is_chosen) last = last->alternative = ey_threads_create(first->graph, first->gpu);
  last->is_chosen = is_chosen;
  return last;
}

ey_kernel_t *ey_threads_finish(ey_threads_t *threads) {
  ey_kernel_t *kernel = threads->kernel;
  if (threads->is_chosen)
    kernel->workgroups = ey_index_mul(threads->graph, kernel->workgroups, threads->is_chosen);
  if (threads->alternative) kernel->alternative = ey_threads_finish(threads->alternative);
  return kernel;
}

void ey_set_thread_count(ey_threads_t *threads, int count) {
  threads->kernel->threads = count;
  threads->thread = ey_axis(threads->graph, ey_int(threads->graph, count));
  ey_lower_bind(threads->lowering, threads->thread,
                ey_k_emit(threads->kernel, (ey_value_t){EY_K_THREAD, .dtype = EY_I64}));
}

ey_index_t ey_name_index(ey_threads_t *threads, ey_index_t index, ey_index_t extent) {
  if (extent->high <= 1) return ey_int(threads->graph, 0);
  ey_index_t axis = ey_axis(threads->graph, extent);
  ey_lower_bind(threads->lowering, axis, ey_lower_index(threads->lowering, index));
  return axis;
}

ey_index_t ey_clamp_index(ey_threads_t *threads, ey_index_t index, ey_index_t extent) {
  ey_graph_t *graph = threads->graph;
  return ey_name_index(threads, ey_index_min(graph, index, ey_index_offset(graph, extent, -1)),
                       extent);
}

ey_index_t ey_wrap_index(ey_threads_t *threads, ey_index_t index, int64_t count) {
  ey_index_t extent = ey_int(threads->graph, count);
  return ey_name_index(threads, ey_index_mod(threads->graph, index, extent), extent);
}

ey_index_t ey_thread_digit(ey_threads_t *threads, int64_t stride, int64_t count) {
  ey_graph_t *graph = threads->graph;
  return ey_wrap_index(threads, ey_index_div(graph, threads->thread, ey_int(graph, stride)), count);
}

ey_index_t ey_warpgroup(ey_threads_t *threads) {
  ey_kernel_t *kernel = threads->kernel;
  int count = (kernel->threads + kernel->producer_threads) / EY_WARPGROUP_THREADS;
  if (count == 1) return ey_int(threads->graph, 0);
  ey_index_t axis = ey_axis(threads->graph, ey_int(threads->graph, count));
  ey_lower_bind(threads->lowering, axis,
                ey_k_emit(kernel, (ey_value_t){EY_K_WARPGROUP, .dtype = EY_I64}));
  return axis;
}

ey_expr_t *ey_exprs_at(ey_graph_t *graph, ey_exprs_t exprs, ey_index_t axis, ey_index_t value) {
  ey_expr_t *copies = EY_NEW_ARRAY(graph->arena, ey_expr_t, exprs.count);
  for (int i = 0; i < exprs.count; i++)
    copies[i] = ey_substitute_one(graph, exprs.items[i], axis, value);
  return copies;
}

ey_expr_t ey_within_in_runs(ey_graph_t *graph, ey_index_t index, ey_index_t size) {
  int run = LONGEST_RUN;
  while (!ey_is_multiple(graph, size, run)) run /= 2;
  return ey_within(graph, ey_index_div(graph, index, ey_int(graph, run)),
                   ey_index_div(graph, size, ey_int(graph, run)));
}

ey_expr_t ey_stand_in(ey_threads_t *threads, ey_value_t *value) {
  ey_expr_t stand_in = ey_accumulator(threads->graph, value->dtype);
  ey_lower_bind(threads->lowering, stand_in, value);
  return stand_in;
}

ey_node_t *ey_shared_tensor(ey_threads_t *threads, ey_dtype_t dtype, int64_t count) {
  ey_graph_t *graph = threads->graph;
  ey_node_t *node = ey_node_add(
      graph, &(ey_node_t){EY_NODE_STATE, .dtype = dtype, .shape = {1, {ey_int(graph, count)}}});
  ey_lower_bind(threads->lowering, node,
                ey_k_emit(threads->kernel, (ey_value_t){EY_K_SHARED, .dtype = dtype,
                                                        .bits = (uint64_t)threads->shared_used}));
  threads->shared_used +=
      (int64_t)ey_align_up(ey_dtype_bytes(dtype, (uint64_t)count), SHARED_ALIGNMENT);
  threads->kernel->shared_bytes = EY_MAX(threads->kernel->shared_bytes, threads->shared_used);
  if (threads->shared_used > threads->gpu->shared_bytes)
    ey_fail(graph, EY_INTERNAL, "a kernel needs more shared memory than the target has");
  return node;
}

ey_node_t *ey_tensor_of_peer(ey_threads_t *threads, ey_node_t *shared, int peer) {
  ey_node_t *node = ey_node_add(threads->graph, shared);
  ey_value_t model = {EY_K_PEER, .dtype = node->dtype, .bits = (uint64_t)peer,
                      .operands = {ey_lower_lookup(threads->lowering, shared)}};
  ey_lower_bind(threads->lowering, node, ey_k_emit(threads->kernel, model));
  return node;
}

void ey_emit_if(ey_threads_t *threads, ey_expr_t condition) {
  ey_k_if(threads->kernel, ey_lower(threads->lowering, condition));
}

void ey_if_first_thread(ey_threads_t *threads) {
  ey_emit_if(threads, ey_at_most(threads->graph, threads->thread, ey_int(threads->graph, 0)));
}

void ey_emit_marker(ey_threads_t *threads, ey_value_kind_t kind, uint64_t bits) {
  ey_k_emit(threads->kernel, (ey_value_t){kind, .bits = bits});
}

static ey_node_t *share_value(ey_threads_t *threads, ey_value_t *value) {
  ey_kernel_t *kernel = threads->kernel;
  ey_dtype_t dtype = ey_shared_dtype(value->dtype);
  ey_node_t *slots = ey_shared_tensor(threads, dtype, kernel->threads);
  ey_k_emit(kernel, (ey_value_t){EY_K_STORE, .dtype = dtype,
                                 .operands = {ey_lower_lookup(threads->lowering, slots),
                                              ey_lower_index(threads->lowering, threads->thread),
                                              [4] = ey_k_cast(kernel, value, dtype)}});
  return slots;
}

// Combines the slots of the thread's set, in the same order for all its members.
static ey_value_t *combine_slots(ey_threads_t *threads, ey_op_t op, ey_node_t *slots,
                                 ey_dtype_t dtype, int stride, int count) {
  ey_graph_t *graph = threads->graph;
  ey_index_t first =
      ey_index_step(graph, ey_thread_digit(threads, stride, count), -stride, threads->thread);
  ey_value_t *total = NULL;
  for (int i = 0; i < count; i++) {
    ey_index_t offset = ey_index_offset(graph, first, (int64_t)i * stride);
    ey_expr_t slot = ey_flat_access(graph, EY_EXPR_LOAD, slots, offset, NULL, 0);
    ey_value_t *value = ey_lower(threads->lowering, ey_cast(graph, slot, dtype));
    total = total ? ey_k_binary(threads->kernel, op, total, value) : value;
  }
  return total;
}

static bool fits_below(const ey_threads_t *threads, const ey_value_t *value, int64_t end) {
  int64_t bytes =
      (int64_t)threads->kernel->threads * ey_dtype_bits(ey_shared_dtype(value->dtype)) / 8;
  return threads->shared_used + bytes <= EY_MIN(end, threads->gpu->shared_bytes);
}

// Each thread writes its values to shared memory, and then reduces those of its set. As many values
// as there is room for go between two barriers. Gives how many that was.
static int combine_in_memory(ey_threads_t *threads, ey_op_t op, ey_value_t **values,
                             int value_count, int stride, int count) {
  int64_t used = threads->shared_used;
  ey_nodes_t slots = {0};
  for (int i = 0;
       i < value_count && (!i || fits_below(threads, values[i], used + SPARE_SHARED_BYTES)); i++)
    EY_PUSH(threads->graph->arena, slots, share_value(threads, values[i]));
  ey_emit_marker(threads, EY_K_BARRIER, EY_BARRIER_WORKGROUP);
  for (int i = 0; i < slots.count; i++)
    values[i] = combine_slots(threads, op, slots.items[i], values[i]->dtype, stride, count);
  ey_emit_marker(threads, EY_K_BARRIER, EY_BARRIER_WORKGROUP);
  threads->shared_used = used;
  return slots.count;
}

// How many threads the first of the fewest even rounds combines.
static int choose_radix(int count) {
  int bits = __builtin_ctz((unsigned)count);
  return 1 << ey_ceil_div(bits, ey_ceil_div(bits, ROUND_BITS));
}

// A butterfly of shuffles within a subgroup, and then shared memory for what lies beyond it.
void ey_combine_threads(ey_threads_t *threads, ey_op_t op, ey_value_t **values, int value_count,
                        int stride, int count) {
  ey_kernel_t *kernel = threads->kernel;
  for (; count > 1 && stride < threads->gpu->subgroup_size; stride *= 2, count /= 2)
    for (int i = 0; i < value_count; i++) {
      ey_value_t *other =
          ey_k_emit(kernel, (ey_value_t){EY_K_SHUFFLE, .dtype = values[i]->dtype,
                                         .bits = (uint64_t)stride, .operands = {values[i]}});
      values[i] = ey_k_binary(kernel, op, values[i], other);
    }
  for (int radix; count > 1; stride *= radix, count /= radix) {
    radix = choose_radix(count);
    for (int i = 0; i < value_count;)
      i += combine_in_memory(threads, op, values + i, value_count - i, stride, radix);
  }
}
