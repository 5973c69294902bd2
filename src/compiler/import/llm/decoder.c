#include "compiler/import/llm/decoder.h"

#include <math.h>

#include "compiler/import/ports.h"
#include "compiler/ops/reductions.h"

static ey_index_t named_size(const ey_llm_t *model, const char *name) {
  int64_t pinned = ey_pinned_size(model->options, name);
  return pinned >= 0 ? ey_int(model->graph, pinned) : ey_symbol(model->graph, name, 1, EY_MAX_SIZE);
}

// The rows of a table that `numbers` [batch, steps] choose. Padding takes any row.
static ey_node_t *look_up(ey_graph_t *graph, const ey_weights_t *table, ey_node_t *numbers) {
  ey_indices_t sizes = table->values->shape;
  ey_indices_t shape = ey_indices_join(graph, numbers->shape, EY_INDICES(sizes.at[1]));
  ey_indices_t at = ey_axes(graph, shape);
  ey_index_t row =
      ey_position_within(graph, ey_load(graph, numbers, ey_indices_part(at, 0, 2)), sizes.at[0]);
  return ey_compute(graph, shape, ey_weight_at(graph, table, EY_INDICES(row, at.at[2])));
}

static ey_node_t *embed(const ey_llm_call_t *call, const ey_weights_t *embedding) {
  ey_llm_t *model = call->model;
  ey_graph_t *graph = model->graph;
  ey_node_t *x = look_up(graph, embedding, call->tokens);
  if (model->architecture->scales_embedding) x = ey_scaled(graph, x, sqrt((double)model->width));
  if (!model->architecture->learns_positions) return x;
  ey_weights_t table =
      ey_llm_weights(model, EY_LLM_POSITIONS, 0, model->trained_context, model->width);
  return ey_apply_binary(graph, EY_OP_add, x, look_up(graph, &table, call->positions));
}

// The last `wanted` steps of each row that are not padding.
static ey_node_t *last_steps(const ey_llm_call_t *call, ey_node_t *x, ey_index_t wanted) {
  ey_graph_t *graph = call->model->graph;
  ey_indices_t shape = ey_indices_with(x->shape, 1, wanted), at = ey_axes(graph, shape);
  ey_indices_t item = EY_INDICES(at.at[0]);
  ey_expr_t end =
      ey_sub(graph, ey_load(graph, call->lengths, item), ey_load(graph, call->starts, item));
  ey_expr_t step = ey_add(graph, end, ey_from_index(graph, ey_index_sub(graph, at.at[1], wanted)));
  at.at[1] = ey_position_within(graph, step, call->steps);
  return ey_compute(graph, shape, ey_load(graph, x, at));
}

static ey_node_t *compute_logits(ey_llm_t *model, ey_node_t *x, ey_weights_t *embedding) {
  ey_graph_t *graph = model->graph;
  x = ey_llm_normalise(model, x, EY_LLM_OUTPUT_NORM, 0);
  bool is_tied = ey_llm_is_output_tied(model);
  if (is_tied) ey_share_weights(embedding);
  ey_weights_t weights =
      is_tied ? *embedding
              : ey_llm_weights(model, EY_LLM_OUTPUT, 0, model->vocabulary, model->width);
  graph->origin = "logits";
  x = ey_apply_onto(graph, EY_OP_add, ey_llm_multiply(graph, x, &weights),
                    ey_llm_bias(model, EY_LLM_OUTPUT, 0, model->vocabulary));
  if (model->logit_cap == 0) return x;
  x = ey_apply_unary(graph, EY_OP_tanh, ey_scaled(graph, x, 1 / model->logit_cap));
  return ey_scaled(graph, x, model->logit_cap);
}

static void end_main(const ey_llm_call_t *call, ey_node_t *logits) {
  ey_graph_t *graph = call->model->graph;
  ey_region_t *body = graph->region;
  int count = 2 + call->caches.count;
  ey_node_t **results = EY_NEW_ARRAY(graph->arena, ey_node_t *, count);
  ey_port_info_t *inputs = EY_NEW_ARRAY(graph->arena, ey_port_info_t, count);
  ey_port_info_t *outputs = EY_NEW_ARRAY(graph->arena, ey_port_info_t, count);
  results[0] =
      ey_squeeze(graph, ey_find_extreme(graph, EY_OP_max, logits, 2, false), ey_axis_bit(2));
  results[1] = logits;
  outputs[0].name = "next_tokens";
  outputs[1].name = "logits";
  for (int i = 0; i < call->caches.count; i++) {
    results[2 + i] = call->caches.items[i];
    outputs[2 + i].name = ey_arena_format(graph->arena, "present.%d", i);
  }
  for (int i = 0; i < count; i++) inputs[i].name = body->arguments.items[i]->name;
  ey_region_end(graph, results, count);
  EY_PUSH(graph->arena, graph->functions,
          {"main", .flags = EY_FUNCTION_HAS_ASYNCHRONOUS_TWIN, .body = body, .inputs = inputs,
           .outputs = outputs});
}

static void add_main(ey_llm_t *model) {
  ey_graph_t *graph = model->graph;
  ey_llm_call_t call = {model, .batch = named_size(model, "batch"),
                        .steps = named_size(model, "steps")};
  ey_region_begin(graph);
  call.tokens =
      ey_argument(graph, (ey_type_t){EY_I64, EY_INDICES(call.batch, call.steps)}, "tokens");
  ey_node_t *count = ey_argument(graph, (ey_type_t){EY_I64}, "wanted");
  ey_llm_declare_caches(&call);
  ey_index_t wanted = ey_read_size(graph, count, 0, EY_MAX_SIZE);
  ey_require_at_most(graph, wanted, call.steps, "more results are wanted than there are steps");
  ey_llm_place_tokens(&call);

  ey_weights_t embedding =
      ey_llm_weights(model, EY_LLM_EMBEDDING, 0, model->vocabulary, model->width);
  ey_node_t *x = embed(&call, &embedding);
  for (int i = 0; i < model->layers.count; i++) {
    ey_progress(model->options, "reading layers", (size_t)i, (size_t)model->layers.count);
    x = ey_llm_add_layer(&call, x, i);
  }
  end_main(&call, compute_logits(model, last_steps(&call, x, wanted), &embedding));
}

static void add_context(const ey_llm_t *model) {
  static const ey_port_info_t output = {"context"};
  ey_graph_t *graph = model->graph;
  ey_region_t *body = ey_region_begin(graph);
  ey_node_t *context = ey_scalar(graph, ey_integer(graph, EY_I64, model->context));
  ey_region_end(graph, &context, 1);
  EY_PUSH(graph->arena, graph->functions, {"context", .body = body, .outputs = &output});
}

void ey_llm_add_functions(ey_llm_t *model) {
  add_main(model);
  ey_llm_add_sampling(model);
  model->graph->origin = NULL;
  add_context(model);
}
