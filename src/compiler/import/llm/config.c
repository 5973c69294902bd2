// Works out a model's sizes and layers from its config.json, as transformers would.
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "compiler/import/llm/model.h"
#include "compiler/import/ports.h"

// The settings that every architecture has.
static const char common_defaults[] =
    "{\"vocab_size\": null, \"hidden_size\": null, \"intermediate_size\": null,"
    " \"num_hidden_layers\": null, \"num_attention_heads\": null, \"num_key_value_heads\": null,"
    " \"head_dim\": null, \"hidden_act\": \"silu\", \"rms_norm_eps\": 1e-6,"
    " \"tie_word_embeddings\": false, \"rope_theta\": 1e4, \"rope_parameters\": null,"
    " \"original_max_position_embeddings\": null}";

static const struct {
  const char *name;
  ey_expr_t (*activate)(ey_graph_t *graph, ey_expr_t x);
} activations[] = {
    {"silu", ey_silu},
    {"swish", ey_silu},
    {"relu", ey_relu},
    {"gelu", ey_gelu},
    {"gelu_new", ey_gelu_by_tanh},
    {"gelu_fast", ey_gelu_by_tanh},
    {"gelu_pytorch_tanh", ey_gelu_by_tanh},
};

static void read_activation(ey_llm_t *model, ey_llm_settings_t *config) {
  const char *name = ey_llm_text(config, "hidden_act", NULL);
  // The first Gemmas were published with this name for the approximation.
  if (!strcmp(model->architecture->name, "gemma") && !strcmp(name, "gelu")) name = "gelu_new";
  for (size_t i = 0; i < EY_COUNT_OF(activations); i++)
    if (strcmp(name, activations[i].name) == 0) model->activate = activations[i].activate;
  if (!model->activate)
    ey_llm_refuse(model->graph, "hidden_act", ey_llm_setting(config, "hidden_act"));
}

static void read_heads(ey_llm_t *model, ey_llm_settings_t *config) {
  model->heads = ey_llm_count(config, "num_attention_heads", -1, EY_LLM_MAX_SIZE);
  model->key_heads = ey_llm_count(config, "num_key_value_heads", model->heads, EY_LLM_MAX_SIZE);
  model->head_size =
      ey_llm_count(config, "head_dim", model->width / model->heads, EY_LLM_MAX_HEAD_SIZE);
  if (model->heads % model->key_heads)
    ey_fail(model->graph, EY_INVALID_ARGUMENT,
            "%" PRId64 " attention heads do not divide among %" PRId64 " key-value heads",
            model->heads, model->key_heads);
  if (model->head_size < 1 || model->head_size > EY_LLM_MAX_HEAD_SIZE)
    ey_fail(model->graph, EY_INVALID_ARGUMENT,
            "an attention head has %" PRId64 " elements, and must have from 1 to %d",
            model->head_size, EY_LLM_MAX_HEAD_SIZE);
}

static void read_mlp(ey_llm_t *model, ey_llm_settings_t *config) {
  model->mlp_width = ey_llm_count(config, "intermediate_size", 4 * model->width, EY_LLM_MAX_SIZE);
  model->mlp_width =
      ey_llm_count(config, "moe_intermediate_size", model->mlp_width, EY_LLM_MAX_SIZE);
  model->experts = ey_llm_count(config, "num_local_experts", 0, EY_LLM_MAX_EXPERTS);
  if (model->experts)
    model->chosen_experts = ey_llm_count(config, "num_experts_per_tok", -1, model->experts);
  model->renormalises_experts = ey_llm_flag(config, "norm_topk_prob", false);
  read_activation(model, config);
}

// `--dim=context=N`, or 0.
static int64_t chosen_context(const ey_llm_t *model) {
  int64_t context = ey_pinned_size(model->options, "context");
  if (context == 0 || context > model->trained_context)
    ey_fail(model->graph, EY_INVALID_ARGUMENT,
            "--dim makes the context %" PRId64 " tokens, and this model takes from 1 to %" PRId64,
            context, model->trained_context);
  return EY_MAX(context, 0);
}

static bool has_window(ey_llm_settings_t *config, int layer) {
  const json_t *types = ey_llm_setting(config, "layer_types");
  int64_t period = ey_llm_count(config, "sliding_window_pattern", 0, EY_LLM_MAX_LAYERS);
  if (!types && period) return (layer + 1) % period != 0;
  if (!types) return layer >= json_integer_value(ey_llm_setting(config, "max_window_layers"));
  const char *type = json_string_value(json_array_get(types, (size_t)layer));
  if (type && strcmp(type, "sliding_attention") == 0) return true;
  if (type && strcmp(type, "full_attention") == 0) return false;
  ey_llm_refuse(config->graph, "layer_types", type ? json_array_get(types, (size_t)layer) : types);
}

static int64_t read_window(ey_llm_settings_t *config) {
  // Files that use no window state any size for it, even 0.
  if (!ey_llm_setting(config, "sliding_window") || !ey_llm_flag(config, "use_sliding_window", true))
    return 0;
  return ey_llm_count(config, "sliding_window", 0, EY_MAX_SIZE);
}

static void read_layers(ey_llm_t *model, ey_llm_settings_t *config) {
  ey_llm_rotary_t rotaries[2] = {0};
  for (int i = 0; i < 2 && !model->architecture->learns_positions; i++)
    rotaries[i] = ey_llm_read_rotary(model, config, i);
  int64_t window = read_window(config);
  double scale = 1 / sqrt(ey_llm_number(config, "query_pre_attn_scalar", (double)model->head_size));
  if (!ey_llm_flag(config, "scale_attn_weights", true)) scale = 1;
  bool divides_by_depth = ey_llm_flag(config, "scale_attn_by_inverse_layer_idx", false);
  int64_t count = ey_llm_count(config, "num_hidden_layers", -1, EY_LLM_MAX_LAYERS);
  for (int i = 0; i < count; i++) {
    bool is_local = has_window(config, i);
    EY_PUSH(
        model->graph->arena, model->layers,
        {is_local ? window : 0, divides_by_depth ? scale / (i + 1) : scale, rotaries[is_local]});
  }
}

void ey_llm_read_config(ey_llm_t *model, const json_t *values) {
  ey_graph_t *graph = model->graph;
  const char *own = model->architecture->defaults;
  json_t *defaults = ey_parse_json(graph, common_defaults, strlen(common_defaults));
  if (json_object_update(defaults, ey_parse_json(graph, own, strlen(own))))
    ey_arena_throw(graph->arena, ey_out_of_memory("settings"));
  ey_llm_settings_t *config = &(ey_llm_settings_t){graph, values, defaults, {graph->arena}};

  model->vocabulary = ey_llm_count(config, "vocab_size", -1, EY_LLM_MAX_SIZE);
  model->width = ey_llm_count(config, "hidden_size", -1, EY_LLM_MAX_SIZE);
  model->trained_context = ey_llm_count(config, "max_position_embeddings", -1, EY_LLM_MAX_SIZE);
  model->context = chosen_context(model);
  model->ties_output = ey_llm_flag(config, "tie_word_embeddings", false);
  model->epsilon = ey_llm_number(config, "rms_norm_eps", -1);
  model->score_cap = ey_llm_number(config, "attn_logit_softcapping", 0);
  model->logit_cap = ey_llm_number(config, "final_logit_softcapping", 0);
  read_heads(model, config);
  read_mlp(model, config);
  read_layers(model, config);
  if (!model->context) model->context = model->trained_context;
  ey_llm_refuse_unused(config);
}
