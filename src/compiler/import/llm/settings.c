// Reads settings from JSON. One that the importer never asks for might change the model's results,
// so it is refused, unless it is switched off or is listed here as harmless.
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "base/os/patterns.h"
#include "compiler/import/llm/model.h"

#define MOST_SHOWN_BYTES 120

// Other spellings of a setting. The last one that a file has is taken.
static const struct {
  const char *key, *alias;
} aliases[] = {
    {"hidden_size", "n_embd"},
    {"intermediate_size", "n_inner"},
    {"num_hidden_layers", "n_layer"},
    {"num_attention_heads", "n_head"},
    {"max_position_embeddings", "n_positions"},
    {"rms_norm_eps", "layer_norm_eps"},
    {"rms_norm_eps", "layer_norm_epsilon"},
    {"hidden_act", "activation_function"},
    {"hidden_act", "hidden_activation"},
    {"num_local_experts", "num_experts"},
    {"sliding_window_pattern", "_sliding_window_pattern"},
    {"rope_parameters", "rope_scaling"},
    {"rope_type", "type"},
};

// Patterns, as in a shell.
// clang-format off
static const char *const harmless[] = {
    // Where the model came from, and how some library runs it.
    "_*", "*_version", "*name_or_path", "architectures", "auto_map", "model_type", "model_name",
    "*dtype", "is_llama_config", "transformers*", "unsloth*", "tokenizer_class", "use_cache",
    "cache_implementation", "*attn_implementation", "use_flash_attn", "return_dict*",
    "output_attentions", "output_hidden_states", "output_past", "output_router_logits",
    "torchscript", "use_bfloat16", "chunk_size_feed_forward", "pretraining_tp", "is_decoder",
    "reorder_and_upcast_attn", "finetuned",
    // Training, and heads for other tasks.
    "*dropout*", "*pdrop", "initializer_*", "gradient_checkpointing", "router_aux_loss_coef",
    "router_jitter_noise", "summary_*", "id2label", "label2id", "num_labels", "problem_type",
    "finetuning_task", "n_special", "predict_special_tokens",
    // Choosing tokens, which is the caller's job.
    "*_token_id", "*_token_ids", "task_specific_params", "m??_length", "max_new_tokens",
    "do_sample", "temperature", "top_?", "typical_p", "*_penalty", "num_beam*",
    "num_return_sequences", "*no_repeat_ngram_size",
    // What the tensors or other settings already say.
    "attention_bias", "mlp_bias", "n_ctx", "max_seq*_len*", "sliding_window_size",
    "max_window_layers",
};
// These do nothing when they are 1.
static const char *const factors[] = {
    "decoder_sparse_step", "partial_rotary_factor", "full_attn_mod", "interpolate_factor",
};
// clang-format on

static const char *value_text(ey_graph_t *graph, const json_t *value) {
  char *text = EY_NEW_ARRAY(graph->arena, char, MOST_SHOWN_BYTES + 1);
  size_t flags = JSON_ENCODE_ANY | JSON_REAL_PRECISION(8);
  if (json_dumpb(value, text, MOST_SHOWN_BYTES, flags) <= MOST_SHOWN_BYTES) return text;
  return ey_arena_format(graph->arena, "%s...", text);
}

void ey_llm_refuse(ey_graph_t *graph, const char *key, const json_t *value) {
  ey_fail(
      graph, EY_UNIMPLEMENTED,
      "the setting \"%s\" is %s, which Eyrie does not apply, and which could change the results",
      key, value_text(graph, value));
}

static _Noreturn void fail_setting(const ey_llm_settings_t *settings, const char *key,
                                   const json_t *value, const char *wanted) {
  ey_fail(settings->graph, EY_INVALID_ARGUMENT, "the setting \"%s\" is %s, and must be %s", key,
          value ? value_text(settings->graph, value) : "missing", wanted);
}

static const json_t *take(ey_llm_settings_t *settings, const char *key) {
  ey_map_put_string(&settings->used, key, key);
  return json_object_get(settings->values, key);
}

const json_t *ey_llm_setting(ey_llm_settings_t *settings, const char *key) {
  const json_t *fallback = json_object_get(settings->defaults, key);
  if (settings->defaults && !fallback) return NULL;
  const json_t *value = take(settings, key);
  for (size_t i = 0; i < EY_COUNT_OF(aliases); i++) {
    const json_t *other = strcmp(aliases[i].key, key) ? NULL : take(settings, aliases[i].alias);
    if (other && !json_is_null(other)) value = other;
  }
  if (!value) value = fallback;
  return json_is_null(value) ? NULL : value;
}

double ey_llm_number(ey_llm_settings_t *settings, const char *key, double fallback) {
  const json_t *value = ey_llm_setting(settings, key);
  if (!value && fallback >= 0) return fallback;
  if (json_number_value(value) <= 0) fail_setting(settings, key, value, "a positive number");
  return json_number_value(value);
}

int64_t ey_llm_count(ey_llm_settings_t *settings, const char *key, int64_t fallback, int64_t most) {
  const json_t *value = ey_llm_setting(settings, key);
  if (!value && fallback >= 0) return fallback;
  double count = json_number_value(value);
  if (count >= 1 && count <= (double)most && count == floor(count)) return (int64_t)count;
  fail_setting(settings, key, value,
               ey_arena_format(settings->graph->arena, "a whole number from 1 to %" PRId64, most));
}

const char *ey_llm_text(ey_llm_settings_t *settings, const char *key, const char *fallback) {
  const json_t *value = ey_llm_setting(settings, key);
  if (!value && fallback) return fallback;
  if (!json_is_string(value)) fail_setting(settings, key, value, "text");
  return json_string_value(value);
}

bool ey_llm_flag(ey_llm_settings_t *settings, const char *key, bool fallback) {
  const json_t *value = ey_llm_setting(settings, key);
  if (value && !json_is_boolean(value)) fail_setting(settings, key, value, "true or false");
  return value ? json_is_true(value) : fallback;
}

static bool is_harmless(const char *key, const json_t *value) {
  if (json_is_null(value) || json_is_false(value)) return true;
  if (json_is_array(value) && !json_array_size(value)) return true;
  if (json_is_object(value) && !json_object_size(value)) return true;
  for (size_t i = 0; i < EY_COUNT_OF(factors); i++)
    if (strcmp(factors[i], key) == 0) return json_number_value(value) == 1;
  for (size_t i = 0; i < EY_COUNT_OF(harmless); i++)
    if (ey_glob_matches(harmless[i], key)) return true;
  return false;
}

void ey_llm_refuse_unused(const ey_llm_settings_t *settings) {
  const char *key;
  json_t *value;
  json_object_foreach((json_t *)settings->values, key, value) {
    if (!ey_map_get_string(&settings->used, key) && !is_harmless(key, value))
      ey_llm_refuse(settings->graph, key, value);
  }
}
