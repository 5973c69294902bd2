// Restates a GGUF file's metadata as the config.json that it was converted from. Its keys start
// with the architecture's name, and it keeps the factors of rotary scaling as tensors.
#include <math.h>
#include <string.h>

#include "base/text.h"
#include "compiler/fold/evaluate.h"
#include "compiler/import/llm/model.h"

static const struct {
  const char *gguf, *config;
  bool is_rotary;  // it belongs within "rope_parameters"
} keys[] = {
    {"context_length", "max_position_embeddings"},
    {"embedding_length", "hidden_size"},
    {"block_count", "num_hidden_layers"},
    {"feed_forward_length", "intermediate_size"},
    {"expert_feed_forward_length", "moe_intermediate_size"},
    {"expert_count", "num_local_experts"},
    {"expert_used_count", "num_experts_per_tok"},
    {"attn_logit_softcapping", "attn_logit_softcapping"},
    {"final_logit_softcapping", "final_logit_softcapping"},
    {"attention.head_count", "num_attention_heads"},
    {"attention.head_count_kv", "num_key_value_heads"},
    {"attention.key_length", "head_dim"},
    {"attention.layer_norm_epsilon", "rms_norm_eps"},
    {"attention.layer_norm_rms_epsilon", "rms_norm_eps"},
    {"attention.sliding_window", "sliding_window"},
    {"attention.sliding_window_pattern", "sliding_window_pattern"},
    {"rope.freq_base", "rope_theta"},
    {"rope.freq_base_swa", "rope_local_base_freq"},
    {"rope.scaling.original_context_length", "original_max_position_embeddings"},
    {"rope.scale_linear", "factor", true},
    {"rope.scaling.factor", "factor", true},
    {"rope.scaling.attn_factor", "attention_factor", true},
    {"rope.scaling.yarn_beta_fast", "beta_fast", true},
    {"rope.scaling.yarn_beta_slow", "beta_slow", true},
    {"rope.scaling.yarn_truncate", "truncate", true},
};

static const struct {
  const char *tensor, *key, *scaling;
} factor_lists[] = {
    {"rope_freqs.weight", "factors", "listed"},
    {"rope_factors_long.weight", "long_factor", "longrope"},
    {"rope_factors_short.weight", "short_factor", "longrope"},
};

typedef struct {
  ey_llm_t *model;
  const json_t *metadata;
  const char *prefix;  // such as "llama."
  ey_map_t used;
  json_t *config, *rotary;
} converter_t;

static const json_t *take(converter_t *converter, const char *key) {
  ey_map_put_string(&converter->used, key, key);
  return json_object_get(converter->metadata,
                         ey_arena_format(converter->used.arena, "%s%s", converter->prefix, key));
}

static _Noreturn void refuse(converter_t *converter, const char *key) {
  ey_llm_refuse(converter->model->graph,
                ey_arena_format(converter->used.arena, "%s%s", converter->prefix, key),
                take(converter, key));
}

static void check_memory(const converter_t *converter, int failure) {
  if (failure) ey_arena_throw(converter->used.arena, ey_out_of_memory("settings"));
}

// Takes over `value`.
static void set(const converter_t *converter, json_t *object, const char *key, json_t *value) {
  check_memory(converter, json_object_set_new(object, key, value));
}

static double number(converter_t *converter, const char *key) {
  return json_number_value(take(converter, key));
}

// GGUF leaves out a setting that is off, or states it as 0.
static void rename_keys(converter_t *converter) {
  static const char *const off_unless_stated[] = {"num_key_value_heads", "head_dim",
                                                  "original_max_position_embeddings"};
  for (size_t i = 0; i < EY_COUNT_OF(off_unless_stated); i++)
    set(converter, converter->config, off_unless_stated[i], json_null());
  for (size_t i = 0; i < EY_COUNT_OF(keys); i++) {
    const json_t *value = take(converter, keys[i].gguf);
    if (!value || (json_is_number(value) && json_number_value(value) == 0)) continue;
    set(converter, keys[i].is_rotary ? converter->rotary : converter->config, keys[i].config,
        json_deep_copy(value));
  }
}

static void add_factors(converter_t *converter, const ey_parameter_entry_t *tensor,
                        const char *key) {
  int64_t count = tensor->contents.rank ? tensor->contents.shape[0] : 1;
  count = EY_MIN(count, EY_LLM_MAX_HEAD_SIZE);
  const float *factors =
      ey_constant_data(converter->model->graph, ey_llm_vector(converter->model, tensor, count));
  set(converter, converter->rotary, key, json_array());
  json_t *list = json_object_get(converter->rotary, key);
  for (int64_t i = 0; i < count; i++)
    check_memory(converter,
                 json_array_append_new(list, json_real(isfinite(factors[i]) ? factors[i] : 0)));
}

static void convert_scaling(converter_t *converter) {
  const char *scaling = json_string_value(take(converter, "rope.scaling.type"));
  if (!scaling) scaling = json_object_get(converter->rotary, "factor") ? "linear" : "none";
  if (strcmp(scaling, "none") == 0) scaling = "default";
  for (size_t i = 0; i < EY_COUNT_OF(factor_lists); i++) {
    const ey_parameter_entry_t *tensor =
        ey_llm_find_tensor(converter->model, factor_lists[i].tensor);
    if (!tensor) continue;
    if (strcmp(scaling, "default") == 0) scaling = factor_lists[i].scaling;
    add_factors(converter, tensor, factor_lists[i].key);
  }
  set(converter, converter->rotary, "rope_type", json_string(scaling));
  set(converter, converter->config, "rope_parameters", json_incref(converter->rotary));
}

static void convert_heads(converter_t *converter) {
  double heads = fmax(number(converter, "attention.head_count"), 1);
  double share = floor(number(converter, "embedding_length") / heads);
  double size = number(converter, "attention.key_length");
  if (size == 0) size = fmax(share, 1);
  double value_size = number(converter, "attention.value_length");
  if (value_size != 0 && value_size != size) refuse(converter, "attention.value_length");
  double rotated = number(converter, "rope.dimension_count");
  // The extra half keeps the count from being rounded down.
  if (rotated != 0 && rotated != size)
    set(converter, converter->config, "partial_rotary_factor",
        json_real(fmin(fmax((rotated + 0.5) / size, 0), 2)));
  else
    set(converter, converter->config, "partial_rotary_factor", json_null());
  if (!converter->model->architecture->normalises_branches) return;
  // GGUF omits this setting of Gemma 2 and 3. Only their largest models, which llama.cpp too knows
  // by their depth, do not scale by the size of a head.
  bool is_largest =
      number(converter, "block_count") == (strcmp(converter->prefix, "gemma2.") ? 62 : 46);
  set(converter, converter->config, "query_pre_attn_scalar", json_real(is_largest ? share : size));
}

// What the tensors say, and what llama.cpp assumes.
static void add_implied_settings(converter_t *converter) {
  ey_llm_t *model = converter->model;
  const ey_parameter_entry_t *table = ey_llm_find_tensor(model, "token_embd.weight");
  if (!table || !table->contents.rank)
    ey_fail(model->graph, EY_NOT_FOUND,
            "this file has no table \"token_embd.weight\", so it is not a whole language model");
  take(converter, "vocab_size");
  set(converter, converter->config, "vocab_size", json_integer(table->contents.shape[0]));
  set(converter, converter->config, "tie_word_embeddings", json_true());
  if (number(converter, "expert_count") > 0)
    set(converter, converter->config, "norm_topk_prob", json_true());
  if (number(converter, "attention.sliding_window") == 0 &&
      strcmp(converter->prefix, "gemma2.") != 0)
    set(converter, converter->config, "sliding_window", json_null());
}

static void refuse_unused(converter_t *converter) {
  take(converter, "rope.scaling.finetuned");
  if (json_is_false(take(converter, "attention.causal"))) refuse(converter, "attention.causal");
  const char *key;
  json_t *value;
  json_object_foreach((json_t *)converter->metadata, key, value) {
    if (!ey_starts_with(key, converter->prefix)) continue;
    const char *own = key + strlen(converter->prefix);
    bool is_off = json_is_false(value) || (json_is_number(value) && json_number_value(value) == 0);
    if (!is_off && !ey_map_get_string(&converter->used, own)) refuse(converter, own);
  }
}

const json_t *ey_llm_config_of_gguf(ey_llm_t *model, const json_t *metadata) {
  ey_graph_t *graph = model->graph;
  const char *name = ey_llm_text(&(ey_llm_settings_t){graph, metadata, .used = {graph->arena}},
                                 "general.architecture", NULL);
  model->architecture = ey_llm_find_architecture(graph, name, true);
  converter_t converter = {
      model, metadata, ey_arena_format(graph->arena, "%s.", name), {graph->arena}};
  converter.config = ey_new_json_object(graph);
  converter.rotary = ey_new_json_object(graph);
  // Mistral and Mixtral go by Llama's name. The converter reorders the rows of their queries and
  // keys.
  model->rotates_neighbours = strcmp(name, "llama") == 0;
  if (model->rotates_neighbours)
    model->architecture = ey_llm_find_architecture(
        graph, number(&converter, "expert_count") > 0 ? "mixtral" : "mistral", false);
  rename_keys(&converter);
  convert_heads(&converter);
  if (!model->architecture->learns_positions) convert_scaling(&converter);
  add_implied_settings(&converter);
  refuse_unused(&converter);
  return converter.config;
}
