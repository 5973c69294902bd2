// One layer of a decoder: attention, and then an MLP or a mixture of experts (see architectures.h).
#include "compiler/import/llm/decoder.h"
#include "compiler/ops/attention.h"
#include "compiler/ops/contraction.h"
#include "compiler/ops/indexing.h"
#include "compiler/ops/selection.h"

static int64_t last_size(const ey_node_t *x) { return x->shape.at[ey_rank_of(x) - 1]->constant; }

ey_node_t *ey_llm_normalise(ey_llm_t *model, ey_node_t *x, ey_llm_role_t role, int layer) {
  ey_graph_t *graph = model->graph;
  ey_node_t *gains = ey_llm_gains(model, role, layer, last_size(x));
  ey_axis_mask_t last = ey_axis_bit(ey_rank_of(x) - 1);
  x = model->architecture->centres_norms
          ? ey_standardise(graph, x, last, model->epsilon).result
          : ey_normalise_by_rms(graph, x, last, model->epsilon).result;
  x = ey_apply_onto(graph, EY_OP_mul, x, gains);
  return ey_apply_onto(graph, EY_OP_add, x, ey_llm_bias(model, role, layer, last_size(x)));
}

// The sum of x[at, k] * weights[row, k].
static ey_expr_t row_product(ey_graph_t *graph, ey_node_t *x, ey_indices_t at,
                             const ey_weights_t *weights, ey_index_t row) {
  ey_index_t k = ey_axis(graph, ey_int(graph, last_size(x)));
  ey_expr_t input = ey_load(graph, x, ey_indices_join(graph, at, EY_INDICES(k)));
  return ey_sum_of_products(graph, EY_INDICES(k), input,
                            ey_weight_at(graph, weights, EY_INDICES(row, k)), EY_F32);
}

ey_node_t *ey_llm_multiply(ey_graph_t *graph, ey_node_t *x, const ey_weights_t *weights) {
  ey_indices_t shape = ey_indices_with(x->shape, 2, weights->values->shape.at[0]);
  ey_indices_t at = ey_axes(graph, shape);
  return ey_compute(graph, shape,
                    row_product(graph, x, ey_indices_part(at, 0, 2), weights, at.at[2]));
}

static ey_node_t *project(ey_llm_t *model, ey_node_t *x, ey_llm_role_t role, int layer,
                          int64_t outputs) {
  ey_weights_t weights = ey_llm_weights(model, role, layer, outputs, last_size(x));
  x = ey_llm_multiply(model->graph, x, &weights);
  return ey_apply_onto(model->graph, EY_OP_add, x, ey_llm_bias(model, role, layer, outputs));
}

static ey_node_t *columns(ey_graph_t *graph, ey_node_t *x, int64_t first, int64_t count) {
  return ey_slice(graph, x, 2, ey_int(graph, first), ey_int(graph, count));
}

// ---- Attention ----

enum { QUERY, KEY, VALUE };

// Gives [batch, heads, steps, size].
static void project_heads(ey_llm_t *model, ey_node_t *x, int layer, ey_node_t *parts[3]) {
  ey_graph_t *graph = model->graph;
  int64_t heads[] = {model->heads, model->key_heads, model->key_heads}, start = 0;
  ey_node_t *all = NULL;
  if (ey_llm_has_weights(model, EY_LLM_QUERY_KEY_VALUE, layer))
    all = project(model, x, EY_LLM_QUERY_KEY_VALUE, layer,
                  (model->heads + 2 * model->key_heads) * model->head_size);
  for (int i = QUERY; i <= VALUE; i++) {
    int64_t size = heads[i] * model->head_size;
    parts[i] =
        all ? columns(graph, all, start, size) : project(model, x, EY_LLM_QUERY + i, layer, size);
    parts[i] = ey_split_heads(graph, parts[i], ey_int(graph, heads[i]));
    if (model->architecture->normalises_heads && i != VALUE)
      parts[i] = ey_llm_normalise(model, parts[i], EY_LLM_QUERY_NORM + i, layer);
    start += size;
  }
}

// Nodes are interned, so all the layers that rotate alike share their cosines and sines. A score
// does not depend on the order of a head's elements, so pairs always come out half a head apart.
static ey_node_t *rotate(const ey_llm_call_t *call, ey_node_t *x, const ey_llm_rotary_t *rotary) {
  ey_graph_t *graph = call->model->graph;
  ey_node_t *positions = ey_unsqueeze(graph, call->positions, ey_axis_bit(1) | ey_axis_range(3, 5));
  ey_node_t *angles =
      ey_apply_binary(graph, EY_OP_mul, ey_convert(graph, positions, EY_F32), rotary->frequencies);
  ey_node_t *cosines =
      ey_scaled(graph, ey_apply_unary(graph, EY_OP_cos, angles), rotary->magnitude);
  ey_node_t *sines = ey_scaled(graph, ey_apply_unary(graph, EY_OP_sin, angles), rotary->magnitude);
  ey_index_t pairs = rotary->frequencies->shape.at[0], size = ey_index_scale(graph, pairs, 2);
  ey_node_t *members = ey_slice(graph, x, 3, ey_int(graph, 0), size);
  members = call->model->rotates_neighbours
                ? ey_transpose(graph, ey_split_axis(graph, members, 3, pairs))
                : ey_split_axis(graph, members, 3, ey_int(graph, 2));
  ey_indices_t shape = members->shape;
  ey_index_t sign =
      ey_index_offset(graph, ey_index_scale(graph, ey_axes(graph, shape).at[3], 2), -1);
  ey_expr_t other = ey_mul(graph, ey_each(graph, ey_reverse(graph, members, ey_axis_bit(3))),
                           ey_index_as(graph, sign, EY_F32));
  ey_expr_t turned =
      ey_add(graph, ey_mul(graph, ey_each(graph, members), ey_each_in(graph, cosines, shape)),
             ey_mul(graph, other, ey_each_in(graph, sines, shape)));
  ey_node_t *parts[] = {ey_merge_axes(graph, ey_compute(graph, shape, turned), 3, 5),
                        ey_slice(graph, x, 3, size, ey_index_sub(graph, x->shape.at[3], size))};
  return ey_concatenate(graph, parts, 2, 3);
}

static ey_node_t *attend(ey_llm_call_t *call, ey_node_t *x, int layer) {
  ey_llm_t *model = call->model;
  ey_graph_t *graph = model->graph;
  const ey_llm_layer_t *own = &model->layers.items[layer];
  ey_node_t *parts[3];
  project_heads(model, x, layer, parts);
  graph->origin = ey_arena_format(graph->arena, "attention of layer %d", layer);
  for (int i = QUERY; i <= KEY && own->rotary.frequencies; i++)
    parts[i] = rotate(call, parts[i], &own->rotary);
  for (int i = KEY; i <= VALUE; i++)
    parts[i] = ey_llm_append_to_cache(call, 2 * layer + i - KEY, parts[i]);
  ey_attention_t attention = {parts[QUERY],
                              parts[KEY],
                              parts[VALUE],
                              .key_counts = call->lengths,
                              .scale = own->score_scale,
                              .softcap = model->score_cap};
  attention.is_seen = ey_window_mask(graph, call->positions, call->reach, own->window - 1, 0);
  x = ey_join_heads(graph, ey_attend(graph, &attention).result);
  return project(model, x, EY_LLM_ATTENTION_OUTPUT, layer, model->width);
}

// ---- The MLP ----

// `values` may be NULL.
static ey_node_t *activate(const ey_llm_t *model, ey_node_t *gates, ey_node_t *values) {
  ey_graph_t *graph = model->graph;
  gates = ey_compute(graph, gates->shape, model->activate(graph, ey_each(graph, gates)));
  return ey_apply_onto(graph, EY_OP_mul, gates, values);
}

static ey_node_t *apply_mlp(ey_llm_t *model, ey_node_t *x, int layer) {
  int64_t size = model->mlp_width;
  ey_llm_gating_t gating = model->architecture->gating;
  ey_node_t *gates = gating == EY_LLM_GATED ? project(model, x, EY_LLM_GATE, layer, size) : NULL;
  x = project(model, x, EY_LLM_UP, layer, gating == EY_LLM_GATE_WITHIN_UP ? 2 * size : size);
  if (gating == EY_LLM_GATE_WITHIN_UP) {
    gates = columns(model->graph, x, 0, size);
    x = columns(model->graph, x, size, size);
  }
  x = gates ? activate(model, gates, x) : activate(model, x, NULL);
  return project(model, x, EY_LLM_DOWN, layer, model->width);
}

// Gives [batch, steps, choices, outputs]. `x` has a row for each step, or for each of its choices.
static ey_node_t *project_by_experts(ey_llm_t *model, ey_node_t *x, ey_node_t *chosen,
                                     ey_llm_role_t role, int layer) {
  ey_graph_t *graph = model->graph;
  int64_t outputs = role == EY_LLM_EXPERT_DOWN ? model->width : model->mlp_width;
  ey_weights_t weights = ey_llm_weights(model, role, layer, outputs, last_size(x));
  ey_indices_t shape = ey_indices_join(graph, chosen->shape, EY_INDICES(ey_int(graph, outputs)));
  ey_indices_t at = ey_axes(graph, shape);
  ey_index_t expert = ey_position_within(graph, ey_load(graph, chosen, ey_indices_part(at, 0, 3)),
                                         ey_int(graph, model->experts));
  ey_index_t row = ey_index_add(graph, ey_index_scale(graph, expert, outputs), at.at[3]);
  return ey_compute(
      graph, shape,
      row_product(graph, x, ey_indices_part(at, 0, ey_rank_of(x) - 1), &weights, row));
}

// Each token goes through the few experts that the router scores highest.
static ey_node_t *apply_experts(ey_llm_t *model, ey_node_t *x, int layer) {
  ey_graph_t *graph = model->graph;
  ey_node_t *scores = project(model, x, EY_LLM_ROUTER, layer, model->experts);
  ey_node_t *chosen =
      ey_top_positions(graph, scores, 2, ey_int(graph, model->chosen_experts), true);
  ey_node_t *probabilities =
      model->renormalises_experts
          ? ey_softmax(graph, ey_gather_elements(graph, scores, chosen, 2), ey_axis_bit(2))
          : ey_gather_elements(graph, ey_softmax(graph, scores, ey_axis_bit(2)), chosen, 2);
  ey_node_t *gates = project_by_experts(model, x, chosen, EY_LLM_EXPERT_GATE, layer);
  x = activate(model, gates, project_by_experts(model, x, chosen, EY_LLM_EXPERT_UP, layer));
  x = project_by_experts(model, x, chosen, EY_LLM_EXPERT_DOWN, layer);
  x = ey_apply_onto(graph, EY_OP_mul, x, ey_unsqueeze(graph, probabilities, ey_axis_bit(3)));
  return ey_squeeze(graph, ey_reduce_along(graph, EY_OP_add, x, ey_axis_bit(2)), ey_axis_bit(2));
}

static ey_node_t *add_branch(ey_llm_t *model, ey_node_t *x, ey_node_t *branch, ey_llm_role_t norm,
                             int layer) {
  if (model->architecture->normalises_branches)
    branch = ey_llm_normalise(model, branch, norm, layer);
  return ey_apply_binary(model->graph, EY_OP_add, x, branch);
}

ey_node_t *ey_llm_add_layer(ey_llm_call_t *call, ey_node_t *x, int layer) {
  ey_llm_t *model = call->model;
  ey_node_t *input = ey_llm_normalise(model, x, EY_LLM_ATTENTION_NORM, layer);
  x = add_branch(model, x, attend(call, input, layer), EY_LLM_AFTER_ATTENTION_NORM, layer);
  if (!model->architecture->is_parallel) input = ey_llm_normalise(model, x, EY_LLM_MLP_NORM, layer);
  ey_node_t *branch =
      model->experts ? apply_experts(model, input, layer) : apply_mlp(model, input, layer);
  return add_branch(model, x, branch, EY_LLM_AFTER_MLP_NORM, layer);
}
