// Attention, softmax(Q K^T) V, as one kernel whose scores never reach memory. match.c finds it in
// the graph, and flash.h builds the kernel. key_range.c lets it skip hidden keys.
#pragma once

#include "compiler/analysis/masks.h"
#include "compiler/schedule/gpu/matmul/matmul.h"

// Which rows of probabilities the model replaces by zeros.
typedef enum { EY_ZEROES_NO_ROWS, EY_ZEROES_MASKED_ROWS, EY_ZEROES_NAN_ROWS } ey_zeroed_rows_t;

// result = softmax(scores) x values. Both matmuls have the same batch and rows.
typedef struct {
  ey_matmul_t scores;  // its `store` is the score, with its scale and mask
  ey_matmul_t result;  // its LHS stands for the probabilities, and its K is the keys
  ey_key_test_t mask;  // written with the batch and the rows
  ey_zeroed_rows_t zeroed_rows;
  ey_nodes_t stages;  // the nodes that it stands for, the result last
} ey_attention_nest_t;

// ---- match.c ----

// Whether `node` is the end of an attention, however that is spelled.
bool ey_match_attention(ey_threads_t *threads, ey_node_t *node, ey_attention_nest_t *attention);

// ---- key_range.c ----

// Whether it is worth looking for hidden tiles of this many keys.
bool ey_skips_keys(const ey_attention_nest_t *nest, int keys);
// Gives the workgroup another block of the result. Under a causal mask the last queries have the
// most work, so they must not be the last to start.
void ey_take_last_queries_first(const ey_attention_nest_t *nest, ey_block_t *block);
// One of the mask's tests of a tile of keys, for a row of the block of scores.
ey_expr_t ey_test_tile(const ey_attention_nest_t *nest, const ey_block_t *block, ey_expr_t test,
                       ey_index_t row, ey_index_t tile);
// The first tile that a block of the scores may see and the end of the last, as i32. If it sees
// none, they are the number of tiles and 0.
void ey_find_key_range(const ey_attention_nest_t *nest, const ey_block_t *block,
                       ey_value_t *bounds[2]);

// ---- plan.c ----

// The nodes that one kernel would stand for; none if `node` is no attention that the device holds.
ey_nodes_t ey_attention_stages(ey_graph_t *graph, const ey_gpu_t *gpu, ey_node_t *node);
// The kernel for a node that has such stages.
void ey_schedule_attention(ey_threads_t *threads, ey_node_t *node);
