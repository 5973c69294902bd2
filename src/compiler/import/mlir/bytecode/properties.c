// The file gives only the values of an operation's properties, mostly sorted by their names.
//
// A version of a VHLO operation never changes. Other dialects make no such promise, so an operation
// may have a row for each of its ages. The first that has as many values as the file is taken.
#include <inttypes.h>
#include <string.h>

#include "compiler/import/mlir/bytecode/reader.h"

// A `*` ends a prefix of operations. A `?` marks an optional property, and `#` stands for how many
// operands each group has.
typedef struct {
  const char *dialect, *operations, *names;
} row_t;

static const row_t rows[] = {
    {"vhlo", "all_gather_v1 all_gather_v2",
     "all_gather_dim channel_id replica_groups use_global_device_ids"},
    {"vhlo", "all_reduce_v1 all_reduce_v2", "channel_id replica_groups use_global_device_ids"},
    {"vhlo", "all_to_all_v1 all_to_all_v2",
     "channel_id concat_dimension replica_groups split_count split_dimension"},
    {"vhlo", "batch_norm_grad_v1 batch_norm_inference_v1 batch_norm_training_v1",
     "epsilon feature_index"},
    {"vhlo", "broadcast_in_dim_v1", "broadcast_dimensions"},
    {"vhlo", "broadcast_v1", "broadcast_sizes"},
    {"vhlo", "call_v1", "callee"},
    {"vhlo",
     "cbrt_v2 cosine_v2 exponential_minus_one_v2 exponential_v2 log_plus_one_v2 logistic_v2 log_v2 "
     "rsqrt_v2 sine_v2 sqrt_v2 tan_v2 tanh_v2",
     "result_accuracy"},
    {"vhlo", "cholesky_v1", "lower"},
    {"vhlo", "collective_broadcast_v1", "channel_id replica_groups"},
    {"vhlo", "collective_broadcast_v2", "channel_id has_dynamic_root replica_groups"},
    {"vhlo", "collective_reduce_v1",
     "channel_id has_dynamic_root replica_groups use_global_device_ids"},
    {"vhlo", "collective_permute_v1", "channel_id source_target_pairs"},
    {"vhlo", "compare_v1", "compare_type comparison_direction"},
    {"vhlo", "composite_v1 composite_v2", "composite_attributes decomposition name version"},
    {"vhlo", "concatenate_v1 get_dimension_size_v1 set_dimension_size_v1", "dimension"},
    {"vhlo", "constant_v1", "value"},
    {"vhlo", "convolution_v1 dynamic_conv_v1",
     "batch_group_count feature_group_count input_batch_dimension input_feature_dimension "
     "input_spatial_dimensions kernel_input_feature_dimension kernel_output_feature_dimension "
     "kernel_spatial_dimensions lhs_dilation output_batch_dimension output_feature_dimension "
     "output_spatial_dimensions padding precision_config rhs_dilation window_reversal "
     "window_strides"},
    {"vhlo", "cross-replica-sum_v1", "replica_groups"},
    {"vhlo", "custom_call_v1",
     "api_version backend_config call_target_name called_computations has_side_effect "
     "operand_layouts output_operand_aliases result_layouts"},
    {"vhlo", "custom_call_v2",
     "api_version backend_config call_target_name called_computations has_side_effect "
     "operand_layouts output_operand_aliases result_layouts result_tilings"},
    {"vhlo", "dot_general_v1",
     "lhs_batching_dimensions lhs_contracting_dimensions precision_config rhs_batching_dimensions "
     "rhs_contracting_dimensions"},
    {"vhlo", "dot_general_v2",
     "accumulation_type allow_imprecise_accumulation lhs_batching_dimensions lhs_component_count "
     "lhs_contracting_dimensions lhs_precision_type num_primitive_operations precision_config "
     "rhs_batching_dimensions rhs_component_count rhs_contracting_dimensions rhs_precision_type"},
    {"vhlo", "dot_v1", "precision_config"},
    {"vhlo", "dynamic_broadcast_in_dim_v1",
     "broadcast_dimensions known_expanding_dimensions known_nonexpanding_dimensions"},
    {"vhlo", "dynamic_conv_v2",
     "batch_group_count feature_group_count input_batch_dimension input_feature_dimension "
     "input_spatial_dimensions kernel_input_feature_dimension kernel_output_feature_dimension "
     "kernel_spatial_dimensions lhs_dilation output_batch_dimension output_feature_dimension "
     "output_spatial_dimensions precision_config rhs_dilation window_reversal window_strides"},
    {"vhlo", "dynamic_gather_v1",
     "collapsed_slice_dims index_vector_dim indices_are_sorted offset_dims start_index_map"},
    {"vhlo", "dynamic_gather_v2",
     "collapsed_slice_dims index_vector_dim indices_are_sorted offset_dims operand_batching_dims "
     "start_index_map start_indices_batching_dims"},
    {"vhlo", "dynamic_iota_v1 iota_v1", "iota_dimension"},
    {"vhlo", "dynamic_slice_v1", "slice_sizes"},
    {"vhlo", "einsum_v1 unary_einsum_v1", "einsum_config"},
    {"vhlo", "fft_v1", "fft_length fft_type"},
    {"vhlo", "func_v1", "arg_attrs function_type res_attrs sym_name sym_visibility"},
    {"vhlo", "gather_v1",
     "collapsed_slice_dims index_vector_dim indices_are_sorted offset_dims slice_sizes "
     "start_index_map"},
    {"vhlo", "gather_v2",
     "collapsed_slice_dims index_vector_dim indices_are_sorted offset_dims operand_batching_dims "
     "slice_sizes start_index_map start_indices_batching_dims"},
    {"vhlo", "get_tuple_element_v1", "index"},
    {"vhlo", "infeed_v1", "infeed_config layout"},
    {"vhlo", "map_v1 reduce_v1 reverse_v1", "dimensions"},
    {"vhlo", "outfeed_v1", "outfeed_config"},
    {"vhlo", "pad_v1", "edge_padding_high edge_padding_low interior_padding"},
    {"vhlo", "recv_v1 send_v1", "channel_id channel_type is_host_transfer"},
    {"vhlo", "recv_v2 send_v2", "channel_id channel_type is_host_transfer source_target_pairs"},
    {"vhlo", "reduce_precision_v1", "exponent_bits mantissa_bits"},
    {"vhlo", "reduce_scatter_v1",
     "channel_id replica_groups scatter_dimension use_global_device_ids"},
    {"vhlo", "reduce_window_v1",
     "base_dilations padding window_dilations window_dimensions window_strides"},
    {"vhlo", "rng_bit_generator_v1", "rng_algorithm"},
    {"vhlo", "rng_v1", "rng_distribution"},
    {"vhlo", "scatter_v1",
     "index_vector_dim indices_are_sorted inserted_window_dims scatter_dims_to_operand_dims "
     "unique_indices update_window_dims"},
    {"vhlo", "scatter_v2",
     "index_vector_dim indices_are_sorted input_batching_dims inserted_window_dims "
     "scatter_dims_to_operand_dims scatter_indices_batching_dims unique_indices "
     "update_window_dims"},
    {"vhlo", "select_and_scatter_v1", "padding window_dimensions window_strides"},
    {"vhlo", "slice_v1", "limit_indices start_indices strides"},
    {"vhlo", "sort_v1", "dimension is_stable"},
    {"vhlo", "torch_index_select_v1", "batch_dims dim"},
    {"vhlo", "transpose_v1", "permutation"},
    {"vhlo", "triangular_solve_v1", "left_side lower transpose_a unit_diagonal"},
    {"builtin", "module", "?sym_name ?sym_visibility"},
    {"builtin", "module", "?sym_name ?sym_visibility ?dlti"},
    {"sdy", "mesh", "mesh sym_name"},
    {"sdy", "reshard sharding_constraint", "sharding"},
    {"func", "call", "callee"},
    {"func", "call", "?arg_attrs callee ?res_attrs"},
    {"func", "call", "?arg_attrs callee ?no_inline ?res_attrs"},
    {"func", "func", "?arg_attrs function_type ?res_attrs sym_name ?sym_visibility"},
    {"func", "func", "?arg_attrs function_type ?no_inline ?res_attrs sym_name ?sym_visibility"},
    {"func", "func",
     "?arg_attrs function_type ?no_inline ?res_attrs sym_name ?sym_visibility ?dlti"},
    {"arith", "addf convertf divf mulf scaling_truncf subf truncf", "?fastmath ?roundingmode"},
    {"arith", "addi muli shli subi trunci", "?overflowFlags"},
    {"arith", "cmpf", "?fastmath predicate"},
    {"arith", "cmpi", "predicate"},
    {"arith", "constant", "value"},
    {"arith", "divsi divui shrsi shrui", "?isExact"},
    {"arith", "extf maxnumf maximumf minnumf minimumf negf remf scaling_extf", "?fastmath"},
    {"arith", "extui index_castui uitofp", "?nonNeg"},
    {"arith", "addf divf mulf subf", "?fastmath"},
    {"math", "*", "?fastmath"},
    {"math", "fma", "?fastmath ?roundingmode"},
    {"complex", "constant", "value"},
    {"complex", "*", "?fastmath"},
    {"affine", "apply max min", "map"},
    {"affine", "delinearize_index", "static_basis"},

    {"tensor", "collapse_shape", "reassociation"},
    {"tensor", "concat", "dim"},
    {"tensor", "expand_shape", "reassociation static_output_shape"},
    {"tensor", "extract_slice insert_slice", "static_offsets static_sizes static_strides #"},
    {"tensor", "pad", "?nofold static_high static_low #"},
    {"scf", "execute_region", "?no_inline"},
    {"scf", "for", "?unsignedCmp"},
    {"cf", "assert", "msg"},
    {"linalg", "broadcast reduce", "dimensions"},
    {"linalg", "copy", "?cast #"},
    {"linalg", "generic", "?doc indexing_maps iterator_types ?library_call #"},
    {"linalg", "index", "dim"},
    {"linalg", "pack", "inner_dims_pos ?outer_dims_perm static_inner_tiles #"},
    {"linalg", "softmax", "dimension"},
    {"linalg", "unpack", "inner_dims_pos ?outer_dims_perm static_inner_tiles"},
    {"linalg", "transpose", "permutation"},
    {"tosa", "argmax reduce_max reduce_min", "axis ?nan_mode"},
    {"tosa", "arithmetic_right_shift", "round"},
    {"tosa", "avg_pool2d", "acc_type kernel pad stride"},
    {"tosa", "cast", "?input_unsigned"},
    {"tosa", "clamp", "max_val min_val ?nan_mode"},
    {"tosa", "concat reduce_all reduce_any reduce_product reduce_sum reverse", "axis"},
    {"tosa", "const const_shape", "values"},
    {"tosa", "conv2d conv3d depthwise_conv2d", "acc_type dilation ?local_bound pad stride"},
    {"tosa", "max_pool2d", "kernel ?nan_mode pad stride"},
    {"tosa", "maximum minimum", "?nan_mode"},
    {"tosa", "rescale", "input_unsigned output_unsigned per_channel rounding_mode scale32"},
    {"tosa", "transpose_conv2d", "acc_type ?local_bound out_pad stride"},
    {"tosa", "transpose", "perms"},
    {"linalg", "matmul* batch_matmul* batch_reduce_matmul", "?cast ?indexing_maps #"},
    {"linalg", "contract", "?cast indexing_maps #"},
    {"linalg", "elementwise", "?indexing_maps kind #"},
    {"linalg", "conv_* depthwise_* pooling_*", "?dilations ?strides #"},
    {"linalg", "*", "#"},
    {"check", "expect_eq_const", "value"},
    {"check", "expect_almost_eq", "?atol ?rtol"},
    {"check", "expect_almost_eq_const", "?atol ?rtol value"},
    {"flow", "tensor.dynamic_constant", "value"},
    {"flow", "tensor.reshape", "#"},
    {"stablehlo", "custom_call",
     "?api_version ?backend_config call_target_name ?called_computations ?has_side_effect "
     "?operand_layouts ?output_operand_aliases ?result_layouts ?result_tilings"},
    {"util", "call", "?arg_attrs callee ?res_attrs ?tied_operands"},
    {"util", "func",
     "?arg_attrs function_type ?inlining_policy ?res_attrs sym_name ?sym_visibility "
     "?tied_operands"},
    {"util", "global.address global.load", "global ?is_immutable"},
    {"util", "global.load.indirect", "?is_immutable"},
    {"util", "global", "?initial_value ?inlining_policy ?is_mutable sym_name ?sym_visibility type"},
    {"util", "global.store", "global"},
    {"util", "initializer", "?arg_attrs function_type ?res_attrs ?sym_name ?sym_visibility"},
    {"util", "unfoldable_constant", "value"},
    {"flow", "tensor.bitcast tensor.load tensor.reshape", "#"},
    {"flow", "tensor.constant tensor.dynamic_constant", "value"},
    {"stablehlo", "all_gather",
     "all_gather_dim ?channel_handle replica_groups ?use_global_device_ids"},
    {"stablehlo", "all_reduce", "?channel_handle replica_groups ?use_global_device_ids"},
    {"stablehlo", "all_to_all",
     "?channel_handle concat_dimension replica_groups split_count split_dimension"},
    {"stablehlo", "batch_norm_inference batch_norm_training", "epsilon feature_index"},
    {"stablehlo", "broadcast_in_dim", "broadcast_dimensions"},
    {"stablehlo", "broadcast", "broadcast_sizes"},
    {"stablehlo",
     "cbrt cosine exponential exponential_minus_one log_plus_one log logistic rsqrt sine sqrt tan "
     "tanh",
     "?result_accuracy"},
    {"stablehlo", "cholesky", "?lower"},
    {"stablehlo", "collective_broadcast", "?channel_handle replica_groups"},
    {"stablehlo", "collective_permute", "?channel_handle source_target_pairs"},
    {"stablehlo", "compare", "?compare_type comparison_direction"},
    {"stablehlo", "composite", "?composite_attributes decomposition name ?version"},
    {"stablehlo", "concatenate get_dimension_size", "dimension"},
    {"stablehlo", "constant", "value"},
    {"stablehlo", "convolution",
     "batch_group_count dimension_numbers feature_group_count ?lhs_dilation ?padding "
     "?precision_config ?rhs_dilation ?window_reversal ?window_strides"},
    {"stablehlo", "custom_call",
     "?api_version ?backend_config call_target_name ?called_computations ?has_side_effect "
     "?operand_layouts ?output_operand_aliases ?result_layouts"},
    {"stablehlo", "dot_general", "?algorithm dot_dimension_numbers ?precision_config"},
    {"stablehlo", "dot", "?precision_config"},
    {"stablehlo", "dynamic_broadcast_in_dim",
     "broadcast_dimensions ?known_expanding_dimensions ?known_nonexpanding_dimensions"},
    {"stablehlo", "dynamic_conv",
     "batch_group_count dimension_numbers feature_group_count ?lhs_dilation ?precision_config "
     "?rhs_dilation ?window_reversal ?window_strides"},
    {"stablehlo", "dynamic_gather", "dimension_numbers ?indices_are_sorted"},
    {"stablehlo", "dynamic_iota iota", "iota_dimension"},
    {"stablehlo", "dynamic_slice", "slice_sizes"},
    {"stablehlo", "fft", "fft_length fft_type"},
    {"stablehlo", "gather", "dimension_numbers ?indices_are_sorted slice_sizes"},
    {"stablehlo", "get_tuple_element", "index"},
    {"stablehlo", "map reduce reverse", "dimensions"},
    {"stablehlo", "pad", "edge_padding_high edge_padding_low interior_padding"},
    {"stablehlo", "reduce_precision", "exponent_bits mantissa_bits"},
    {"stablehlo", "reduce_scatter",
     "?channel_handle replica_groups scatter_dimension ?use_global_device_ids"},
    {"stablehlo", "reduce_window",
     "?base_dilations ?padding ?window_dilations window_dimensions ?window_strides"},
    {"stablehlo", "rng_bit_generator", "rng_algorithm"},
    {"stablehlo", "rng", "rng_distribution"},
    {"stablehlo", "scatter", "?indices_are_sorted scatter_dimension_numbers ?unique_indices"},
    {"stablehlo", "select_and_scatter", "?padding ?window_dimensions ?window_strides"},
    {"stablehlo", "slice", "limit_indices start_indices strides"},
    {"stablehlo", "sort", "?dimension ?is_stable"},
    {"stablehlo", "torch_index_select", "batch_dims dim"},
    {"stablehlo", "transpose", "permutation"},
    {"stablehlo", "triangular_solve", "left_side lower transpose_a unit_diagonal"},
    {"chlo", "broadcast_*", "?broadcast_dimensions"},
    {"chlo", "broadcast_compare", "?broadcast_dimensions ?compare_type comparison_direction"},
    {"chlo", "constant_like constant", "value"},
    {"chlo", "top_k", "k"},
    {"torch", "constant.* vtensor.literal", "value"},
    {"torch", "operator", "name"},
    {"torch", "symbolic_int", "max_val min_val symbol_name"},
    {"torch", "bind_symbolic_shape", "shape_expressions"},
};

typedef EY_LIST(uint64_t) numbers_t;

// Moves past the next word of a list, and gives its length.
static size_t take_word(const char **words) {
  size_t length = strcspn(*words, " ");
  *words += length + ((*words)[length] == ' ');
  return length;
}

static bool covers(const row_t *row, const char *operation) {
  size_t dot = strlen(row->dialect);
  if (strncmp(operation, row->dialect, dot) != 0 || operation[dot] != '.') return false;
  operation += dot + 1;
  for (const char *rest = row->operations; *rest;) {
    const char *word = rest;
    size_t length = take_word(&rest), fixed = length - (word[length - 1] == '*');
    if (!strncmp(operation, word, fixed) && (fixed < length || !operation[fixed])) return true;
  }
  return false;
}

// The sizes of the groups begin with their count. If that is flagged, it counts only those that are
// not 0, and the width of their positions follows.
static bool fits(const row_t *row, numbers_t numbers) {
  uint64_t count = 0;
  for (const char *rest = row->names; *rest; take_word(&rest), count++)
    if (*rest == '#' && count < (uint64_t)numbers.count) {
      uint64_t header = numbers.items[count];
      count += (header >> 1) + (header & 1 && header > 1);
    }
  return count == (uint64_t)numbers.count;
}

static const ey_mlir_decoded_t *group_sizes(ey_arena_t *arena, const uint64_t *numbers) {
  enum { MOST_GROUPS = 8 };
  uint64_t sizes[MOST_GROUPS] = {0}, count = numbers[0] >> 1;
  bool is_sparse = numbers[0] & 1;
  for (uint64_t i = 0; i < count; i++) {
    int width = is_sparse ? (int)(numbers[1] % MOST_GROUPS) : 0;
    uint64_t packed = numbers[1 + is_sparse + i];
    sizes[(is_sparse ? packed & ((1u << width) - 1) : i) % MOST_GROUPS] = packed >> width;
  }
  ey_text_t text = {arena};
  for (int i = 0; i < MOST_GROUPS; i++)
    ey_text_printf(&text, "%s%" PRIu64, i ? ", " : "[", sizes[i]);
  ey_text_printf(&text, "]");
  return EY_MAKE(arena, ey_mlir_decoded_t, text.data);
}

static void add_pair(ey_arena_t *arena, ey_mlir_decoded_t *dictionary, const char *name,
                     size_t length, const ey_mlir_decoded_t *value) {
  ey_mlir_decoded_t key = {ey_arena_format(arena, "\"%.*s\"", (int)length, name),
                           .is_string = true};
  EY_PUSH(arena, dictionary->items, EY_COPY(arena, &key));
  EY_PUSH(arena, dictionary->items, value);
}

bool ey_mlir_read_properties(ey_mlir_bytecode_t *file, const char *operation, ey_cursor_t values,
                             ey_mlir_decoded_t *dictionary) {
  enum { MOST_NUMBERS = 32 };
  static const char groups[] = "operandSegmentSizes";
  ey_arena_t *arena = file->graph->arena;
  numbers_t numbers = {(uint64_t[MOST_NUMBERS]){0}};
  while (values.at < values.end && numbers.count < MOST_NUMBERS)
    numbers.items[numbers.count++] = ey_cursor_number(&values);
  const row_t *row = rows, *end = rows + EY_COUNT_OF(rows);
  while (row < end && !(covers(row, operation) && fits(row, numbers))) row++;
  if (row == end || values.at < values.end) return false;
  const uint64_t *number = numbers.items;
  for (const char *rest = row->names; *rest; number++) {
    bool is_optional = *rest == '?';
    const char *name = rest += is_optional;
    size_t length = take_word(&rest);
    if (*name == '#')
      add_pair(arena, dictionary, groups, strlen(groups), group_sizes(arena, number));
    else if (!is_optional || *number & 1)
      add_pair(arena, dictionary, name, length, ey_mlir_attribute_at(file, *number >> is_optional));
    else if (*number)
      return false;
  }
  return true;
}
