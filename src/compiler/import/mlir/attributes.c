// Refuses an attribute that its operation's rule did not read, unless it cannot change a result.
//
// The lookups in call.c record what a rule asks for. Once the rule has run, every other item with a
// key, and every bare word, must be in the table below or be discardable.
#include "compiler/import/mlir/importer.h"

typedef struct {
  const char *prefix;  // of the operations' names
  const char *names;   // attributes that may have any value, and keywords of the custom form
  const char *values;  // words that ask for what the rule does anyway
} harmless_t;

static const harmless_t harmless[] = {
    // Keywords, and the way that the generic form divides its operands.
    {"", "attributes operandSegmentSizes operand_segment_sizes resultSegmentSizes"},
    // Permissions that Eyrie need not use, and hints to other compilers.
    {"",
     "fastmath overflow overflowFlags exact isExact nneg nonNeg nofold no_inline inlining_policy "
     "arg_attrs res_attrs tied_operands indices_are_sorted unique_indices lowering_config "
     "compilation_info translation_info root_op xla_shape result_layout source_layout"},
    {"stablehlo.", "precision precision_config channel_handle",
     "DEFAULT HIGHEST FLOAT SIGNED UNSIGNED NOTYPE NO_TRANSPOSE PHILOX"},
    {"chlo.", "is_associative is_stable precision_config", "FLOAT SIGNED UNSIGNED NOTYPE"},
    {"stablehlo.dot_general", "x"},
    {"stablehlo.convolution", "x"},
    {"stablehlo.reduce", "init across"},
    {"stablehlo.while", "cond do"},
    {"stablehlo.sort", "is_stable"},  // every sort is
    {"stablehlo.composite", "name version composite_attributes"},
    {"stablehlo.dynamic_broadcast_in_dim",
     "known_expanding_dimensions known_nonexpanding_dimensions"},
    // A host function is given tensors, whatever their layout would be in XLA, and always runs.
    {"stablehlo.custom_call",
     "api_version has_side_effect backend_config operand_layouts result_layouts "
     "output_operand_aliases custom_call_schedule indices_of_shape_operands"},
    {"scf.", "else do step mapping"},
    {"tosa.", "else do"},
    {"torch.", "else init overwrites min_val max_val symbol_name shape_expressions"},
    {"tensor.", "unique"},
    {"iree_encoding.", "encoding_dims"},
    {"iree_linalg_ext.topk_v2", "is_sorted"},
    {"iree_linalg_ext.custom_op", "iterator_types"},
    {"util.global.", "immutable is_immutable"},
    {"check.", "atol rtol"},
    {"linalg.", "doc library_call", "cast_signed cast_unsigned"},
    {"iree_linalg_ext.", "decomposition_config"},
    // Sums are at least as wide as any `acc_type`, and rounding is exact where it may be inexact.
    {"tosa.", "acc_type local_bound", "PROPAGATE SINGLE_ROUND INEXACT_ROUND"},
    // These repeat what the types and the indexing maps say.
    {"stablehlo.map", "dimensions"},
    {"stablehlo.all_to_all", "split_count"},
    {"chlo.scan", "scan_dim_size"},
    {"linalg.", "iterator_types inner_tiles static_inner_tiles"},
    {"tensor.", "inner_tiles static_inner_tiles static_output_shape reassociation"},
    {"iree_linalg_ext.exp_reduction", "iterator_types"},
    {"iree_linalg_ext.im2col",
     "kernel_size static_kernel_size input_pad_high static_input_pad_high"},
    {"tosa.rescale", "scale32 per_channel"},
    {"tosa.transpose_conv2d", "out_shape"},
};

// Attributes whose fields are read one by one.
static const char records[] =
    "ragged_dot_dimension_numbers dimension_numbers dot_dimension_numbers "
    "scatter_dimension_numbers window attrs "
    "quantization_info";

// Attributes whose value is one of a few words. The custom forms write most of these words bare.
static const char enumerations[] =
    "comparison_direction compare_type predicate fft_type type transpose_a rng_algorithm algorithm "
    "nan_mode rounding_mode roundingmode cast";

// Whether `item` is one of `words`, or an enumeration with such a value.
static bool chooses(const ey_mlir_item_t *item, const char *words) {
  return (!item->key || ey_mlir_is_one_of(item->key, enumerations)) &&
         ey_mlir_mentions(item, words);
}

static bool is_harmless(const char *operation, const ey_mlir_item_t *item, const char *name) {
  if (ey_mlir_is_discardable(name)) return true;
  for (size_t i = 0; i < EY_COUNT_OF(harmless); i++) {
    const harmless_t *row = &harmless[i];
    if (ey_starts_with(operation, row->prefix) &&
        (ey_mlir_is_one_of(name, row->names) || (row->values && chooses(item, row->values))))
      return true;
  }
  return false;
}

static bool was_read(const ey_mlir_reads_t *reads, const ey_mlir_item_t *item) {
  for (int i = 0; i < reads->items.count; i++)
    if (reads->items.items[i] == item) return true;
  for (int i = 0; i < reads->words.count; i++)
    if (chooses(item, reads->words.items[i])) return true;
  return false;
}

// As `ins(%a, %b : f32, f32)` does.
static bool lists_operands(const ey_mlir_item_t *item) {
  if (item->kind != EY_MLIR_GROUP || item->key != item->text) return false;
  for (const ey_mlir_item_t *inner = item->first; inner; inner = inner->next)
    if (inner->kind != EY_MLIR_VALUE && inner->kind != EY_MLIR_TYPE) return false;
  return true;
}

static void check_group(const ey_mlir_call_t *call, const ey_mlir_item_t *group) {
  const char *operation = call->operation->name;
  for (const ey_mlir_item_t *item = group->first; item; item = item->next) {
    if (item->separator == ':' || item->separator == '>') continue;  // types and layouts
    const char *name = item->key ? item->key : item->kind == EY_MLIR_WORD ? item->text : NULL;
    if (name &&
        (lists_operands(item) || was_read(call->reads, item) || is_harmless(operation, item, name)))
      continue;
    if (item->kind == EY_MLIR_GROUP && (!name || ey_mlir_is_one_of(name, records)))
      check_group(call, item);
    else if (name)
      ey_fail(call->graph, EY_UNIMPLEMENTED,
              "the attribute '%s' of %s is not supported, and could change the result", name,
              operation);
  }
}

void ey_mlir_refuse_unread(const ey_mlir_call_t *call) {
  // Shardy's attributes only place data. sharding.c reads those of a manual computation whole.
  if (!ey_starts_with(call->operation->name, "sdy.")) check_group(call, &call->operation->items);
}
