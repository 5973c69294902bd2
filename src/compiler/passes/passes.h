// The passes over the graph, and the runner of a list of them.
//
// A pass builds computed nodes anew, and changes the others in place (graph/retarget.h). compile.c
// lists the passes that run once, and each target lists those that run on its copy of the graph.
#pragma once

#include "compiler/analysis/constant_pool.h"
#include "compiler/graph/retarget.h"
#include "compiler/kernel/cpu.h"
#include "compiler/options/options.h"

typedef struct {
  ey_graph_t *graph;
  const ey_options_t *options;
  const char *target_name;    // NULL before the graph is copied
  const ey_cpu_t *cpu;        // NULL unless the target is a CPU
  const struct ey_gpu *gpu;   // NULL unless it is a GPU
  bool has_integer_products;  // set by the int8 pass, for those after it
  // All targets share these, so that a weight is quantised only once.
  ey_constant_pool_t *pool;
  ey_map_t *quantised_weights;
} ey_pass_context_t;

typedef struct {
  const char *name;  // NULL ends a list
  void (*run)(ey_pass_context_t *context);
  bool is_required;  // it gives the model its meaning, so it runs even with --no-optimize
} ey_pass_t;

// After each pass, this verifies, times and dumps the graph as the options ask.
void ey_run_passes(ey_pass_context_t *context, const ey_pass_t *passes);

// Each of these does nothing unless the options or the graph call for it.

// ---- Before the graph is copied, since they change the module's functions ----

// Places each value that --cut names on its device.
void ey_pass_cuts(ey_pass_context_t *context);
// Ties the inputs and outputs that --state names, and adds `reset`, `rewind` and `length`.
void ey_pass_state(ey_pass_context_t *context);
// Replaces each export `f` by `f_benchmark`, which takes nothing and works on zeros.
void ey_pass_entry_benchmarks(ey_pass_context_t *context);
// Moves the work that is placed on other devices into parts, and adds the transfers between them.
void ey_pass_devices(ey_pass_context_t *context);
// Imports parameters, or marks them as constant. It adds the last function, if any are left.
void ey_pass_parameters(ey_pass_context_t *context);

// ---- For any target ----

// Puts each composite's own value in its place.
void ey_pass_decompose(ey_pass_context_t *context);
// Has the f16 nodes of a graph that `has_wide_halves` pass f32 values to one another. The second
// form still rounds the operands of matmuls to f16, as matrix units need.
void ey_pass_widen_halves(ey_pass_context_t *context);
void ey_pass_widen_halves_but_operands(ey_pass_context_t *context);
// Hides from fusion each node that reads a small part of a tensor that may be overwritten.
void ey_pass_isolate_reads(ey_pass_context_t *context);
// Substitutes nodes into their users, so that each node left is worth a place in memory.
void ey_pass_fuse(ey_pass_context_t *context);
// Permutes the axes of intermediate tensors, so that the one to vectorise comes last.
void ey_pass_layout(ey_pass_context_t *context);
// Stores the weights of matmuls as --quantize-weights asks.
void ey_pass_quantise_weights(ey_pass_context_t *context);
// Stores widened values as f16 again, except for sums and attention scores.
void ey_pass_narrow_halves(ey_pass_context_t *context);
// Rounds the operands of f32 matmuls, and the tensors around them, as --precision asks.
void ey_pass_precision(ey_pass_context_t *context);

// ---- For CPUs ----

// Rounds the activations of matmuls whose weights are quantised in blocks, and multiplies in
// integers. It does so for the graph's `int8_sums`, or with --quantize-activations for all.
void ey_pass_block_matmul(ey_pass_context_t *context);
// Lays out each shared table as its matmul wants, and has its gathers read that layout too.
void ey_pass_share_tables(ey_pass_context_t *context);
// Multiplies in integers where the model has quantised both sides of a contraction.
void ey_pass_int8_contraction(ey_pass_context_t *context);
// Quantises to bytes, and dequantises those again, in fewer operations and with the same results.
void ey_pass_requantise(ey_pass_context_t *context);
// For --precision=bf16, rounds both operands of each f32 contraction with constant weights.
void ey_pass_round_to_bf16(ey_pass_context_t *context);
// The same for --precision=f16, if the CPU can multiply f16 values into an f32 sum.
void ey_pass_round_to_f16(ey_pass_context_t *context);
// Rewrites the 3x3 convolutions that gain from it. Those of integers stay exact. Those of floats do
// not, and are rewritten only with --direct-products=false.
void ey_pass_winograd(ey_pass_context_t *context);
// Multiplies u8, i16 and bf16 operands with dot-product instructions, a 32-bit word at a time.
void ey_pass_word_products(ey_pass_context_t *context);
// Whether `weights` loads constant signed bytes that all suit dot4_small.
bool ey_are_small_bytes(ey_graph_t *graph, ey_expr_t weights);
// Converts and transposes the operands of matmuls beforehand, where they are reused enough.
void ey_pass_prepare_operands(ey_pass_context_t *context);
// Takes gathers along the columns out of the epilogues of run-time matmuls.
void ey_pass_split_gathers(ey_pass_context_t *context);
// Has group normalisation work on whole pixels, if its groups do not fill vectors.
void ey_pass_channel_groups(ey_pass_context_t *context);
// Has a convolution with too few filters to fill a vector run along its image.
void ey_pass_few_filters(ey_pass_context_t *context);
// Sums very deep products, and those of a few rows and a run-time matrix, in chunks along K.
void ey_pass_split_k(ey_pass_context_t *context);
// Has a search for the extreme of a long row find the chunk that holds it first.
void ey_pass_chunk_extremes(ey_pass_context_t *context);
// Has a scan read a function's argument where it is, in place of a copy.
void ey_pass_scan_sources(ey_pass_context_t *context);
