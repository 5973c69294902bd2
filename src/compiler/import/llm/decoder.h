// Builds a language model's functions:
//
//   main(tokens i64[batch, steps], wanted i64) -> next_tokens i64[batch, wanted],
//                                                 logits f32[batch, wanted, vocabulary]
//   context() -> i64
//
// `main` appends each row of tokens to its sequence. A shorter row ends in -1. The results are for
// the last `wanted` tokens of each row. The state pass keeps the cache, and adds its own functions.
#pragma once

#include "compiler/import/llm/model.h"

// One call of `main`. The tensors are i64.
typedef struct {
  ey_llm_t *model;
  ey_node_t *tokens;
  ey_index_t batch, steps;
  ey_index_t past, total;  // no sequence is longer than these, before and after the call
  ey_index_t reach;        // how many positions attention covers: `total`, rounded up
  ey_node_t *starts;       // [batch]: each sequence's length before the call
  ey_node_t *lengths;      // [batch]: and after it
  ey_node_t *positions;    // [batch, steps]
  ey_nodes_t caches;       // each layer's keys and values, [batch, heads, positions, size]
} ey_llm_call_t;

void ey_llm_add_functions(ey_llm_t *model);

// ---- sampling.c ----

// Adds `keep_top_k`, `keep_top_p` and `draw`.
void ey_llm_add_sampling(const ey_llm_t *model);

// ---- cache.c ----

// Adds the caches as arguments, which the state pass then takes away.
void ey_llm_declare_caches(ey_llm_call_t *call);
// Checks the tokens, and works out where they go.
void ey_llm_place_tokens(ey_llm_call_t *call);
// Writes this call's keys or values to one of the caches, and gives that up to its reach.
ey_node_t *ey_llm_append_to_cache(ey_llm_call_t *call, int number, ey_node_t *current);

// ---- layers.c. Activations are f32 [batch, steps, size]. ----

// Along the last axis.
ey_node_t *ey_llm_normalise(ey_llm_t *model, ey_node_t *x, ey_llm_role_t role, int layer);
ey_node_t *ey_llm_multiply(ey_graph_t *graph, ey_node_t *x, const ey_weights_t *weights);
ey_node_t *ey_llm_add_layer(ey_llm_call_t *call, ey_node_t *x, int layer);
