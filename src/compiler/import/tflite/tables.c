#include "compiler/import/tflite/tables.h"

#include "compiler/fold/evaluate.h"

enum { STEPS = 512, STEP_BITS = 7 };

static int least_byte(ey_dtype_t dtype) { return dtype == EY_I8 ? INT8_MIN : 0; }

// Stored, so that a cheap formula does not take its place.
ey_node_t *ey_tflite_every_byte(ey_graph_t *graph, ey_dtype_t dtype) {
  uint8_t *bytes = EY_NEW_ARRAY(graph->arena, uint8_t, 256);
  for (int i = 0; i < 256; i++) bytes[i] = (uint8_t)(i + least_byte(dtype));
  return ey_constant(graph, dtype, EY_INDICES(ey_int(graph, 256)), bytes);
}

ey_expr_t ey_tflite_look_up(ey_graph_t *graph, ey_node_t *table, ey_expr_t key, int least) {
  ey_expr_t position = ey_plus(graph, ey_cast(graph, key, EY_I32), -least);
  ey_index_t last = ey_index_offset(graph, table->shape.at[0], -1);
  return ey_load(graph, table, EY_INDICES(ey_index_value(graph, position, ey_int(graph, 0), last)));
}

ey_node_t *ey_tflite_keys(ey_graph_t *graph, ey_node_t *x) {
  return x->is_constant ? x : ey_barrier(graph, x);
}

ey_node_t *ey_tflite_map_bytes(ey_graph_t *graph, ey_node_t *x, ey_node_t *table) {
  x = ey_tflite_keys(graph, x);
  ey_expr_t item = ey_tflite_look_up(graph, ey_convert(graph, table, EY_I32), ey_each(graph, x),
                                     least_byte(x->dtype));
  return ey_compute(graph, x->shape, ey_cast(graph, item, table->dtype));
}

static ey_expr_t grid_end(ey_graph_t *graph, ey_dtype_t precision, double scale, int32_t zero,
                          int end) {
  return ey_mul(graph, ey_float(graph, precision, scale), ey_float(graph, precision, end - zero));
}

// Each sample is moved by half of the error that interpolation makes in the middle of its step.
ey_node_t *ey_tflite_sample(ey_graph_t *graph, ey_tflite_function_t function, ey_dtype_t precision,
                            const double scales[2], const int32_t zeros[2]) {
  ey_expr_t first = grid_end(graph, precision, scales[0], zeros[0], INT16_MIN);
  ey_expr_t last = grid_end(graph, precision, scales[0], zeros[0], INT16_MAX);
  ey_expr_t span = ey_sub(graph, grid_end(graph, precision, scales[1], zeros[1], INT16_MAX),
                          grid_end(graph, precision, scales[1], zeros[1], INT16_MIN));
  ey_expr_t factor = ey_div(graph, ey_number(graph, span, 65536), span);
  ey_expr_t step = ey_times(graph, ey_sub(graph, last, first), 1.0 / STEPS);
  ey_indices_t shape = EY_INDICES(ey_int(graph, STEPS + 1));
  ey_index_t position = ey_axes(graph, shape).at[0];
  ey_expr_t number = ey_index_as(graph, position, precision);
  ey_expr_t start = ey_add(graph, first, ey_mul(graph, number, step));
  ey_expr_t points[] = {start, ey_add(graph, start, ey_times(graph, step, 0.5)),
                        ey_add(graph, first, ey_mul(graph, ey_plus(graph, number, 1), step)), last};
  for (size_t i = 0; i < EY_COUNT_OF(points); i++)
    points[i] = ey_mul(graph, function.apply(graph, points[i], function.parameter), factor);
  ey_expr_t sample = ey_round_away(graph, points[0]);
  ey_expr_t middle = ey_round_away(graph, ey_times(graph, ey_add(graph, points[2], sample), 0.5));
  ey_expr_t error = ey_sub(graph, middle, ey_round_away(graph, points[1]));
  sample = ey_sub(graph, sample, ey_round_away(graph, ey_times(graph, error, 0.5)));
  sample = ey_select(graph, ey_within(graph, position, ey_int(graph, STEPS)), sample,
                     ey_round_away(graph, points[3]));
  return ey_compute(graph, shape, ey_cast(graph, ey_cast(graph, sample, EY_I16), EY_I32));
}

ey_expr_t ey_tflite_interpolate(ey_graph_t *graph, ey_node_t *samples, ey_expr_t x) {
  ey_expr_t step = ey_fixed_shift(graph, x, -STEP_BITS);
  ey_expr_t base = ey_tflite_look_up(graph, samples, step, -STEPS / 2);
  ey_expr_t slope = ey_sub(graph, ey_tflite_look_up(graph, samples, step, -STEPS / 2 - 1), base);
  slope = ey_cast(graph, ey_cast(graph, slope, EY_I16), EY_I32);
  ey_expr_t rise = ey_mul(graph, slope, ey_and(graph, x, ey_fixed(graph, (1 << STEP_BITS) - 1)));
  rise = ey_fixed_shift(graph, ey_plus(graph, rise, 1 << (STEP_BITS - 1)), -STEP_BITS);
  return ey_add(graph, base, rise);
}

ey_node_t *ey_tflite_apply_table(const ey_tflite_call_t *call, ey_tflite_function_t function) {
  ey_graph_t *graph = call->graph;
  ey_node_t *x = ey_tflite_input(call, 0);
  ey_tflite_grid_t input = ey_tflite_input_grid(call, 0), output = ey_tflite_output_grid(call);
  if (x->dtype == EY_I16) {
    x = ey_tflite_keys(graph, x);
    ey_node_t *samples =
        ey_tflite_sample(graph, function, EY_F32, (double[]){input.scale, output.scale},
                         (int32_t[]){input.zero, output.zero});
    ey_expr_t y = ey_tflite_interpolate(graph, samples, ey_cast(graph, ey_each(graph, x), EY_I32));
    return ey_compute(graph, x->shape, ey_cast(graph, y, EY_I16));
  }
  if (ey_dtype_bits(x->dtype) != 8)
    ey_fail(graph, EY_UNIMPLEMENTED, "a quantised input must be INT8, UINT8 or INT16");
  ey_node_t *bytes = ey_tflite_every_byte(graph, x->dtype);
  ey_expr_t y = ey_cast(graph, ey_tflite_centre(graph, ey_each(graph, bytes), input), EY_F32);
  y = function.apply(graph, ey_times(graph, y, input.scale), function.parameter);
  y = ey_tflite_store_rounded(graph, ey_times(graph, y, 1 / output.scale), output,
                              EY_TFLITE_LINEAR);
  return ey_tflite_map_bytes(graph, x, ey_compute(graph, bytes->shape, y));
}

// Bytes that equal table[source].
typedef struct {
  ey_node_t *source, *table;
} derivation_t;

static bool is_byte(ey_dtype_t dtype) { return dtype == EY_I8 || dtype == EY_U8; }

// The same call on tables in place of tensors. Gives the one tensor that they all follow, or NULL.
static ey_node_t *call_on_tables(ey_tflite_call_t *call, bool *is_chain) {
  ey_graph_t *graph = call->graph;
  ey_tflite_values_t tables = {0};
  ey_node_t *source = NULL;
  int rank = 0;
  for (int i = 0; i < call->inputs.count; i++) {
    ey_node_t *x = ey_tflite_input(call, i);
    rank = EY_MAX(rank, ey_rank_of(x));
    if (!is_byte(x->dtype)) return NULL;
    if (x->is_constant && ey_is_single(x)) {
      EY_PUSH(graph->arena, tables, {ey_scalar(graph, ey_only_element(graph, x))});
      continue;
    }
    const derivation_t *known = ey_map_get(&call->importer->derivations, x);
    if (source && source != (known ? known->source : x)) return NULL;
    source = known ? known->source : x;
    *is_chain |= known != NULL;
    EY_PUSH(graph->arena, tables, {known ? known->table : ey_tflite_every_byte(graph, x->dtype)});
  }
  call->inputs = tables;
  return source && ey_rank_of(source) == rank ? source : NULL;
}

ey_node_t *ey_tflite_import_elementwise(ey_graph_t *graph, ey_tflite_call_t *call) {
  ey_node_t *result = call->row->import(graph, call);
  ey_tflite_call_t on_tables = *call;
  bool is_chain = false;
  ey_node_t *source = is_byte(result->dtype) ? call_on_tables(&on_tables, &is_chain) : NULL;
  if (!source || result == source) return result;
  ey_node_t *table = call->row->import(graph, &on_tables);
  if (!ey_can_evaluate(graph, table)) return result;
  table = ey_constant(graph, table->dtype, table->shape, ey_constant_data(graph, table));
  if (is_chain) result = ey_tflite_map_bytes(graph, source, table);
  ey_map_put(&call->importer->derivations, result,
             EY_MAKE(graph->arena, derivation_t, source, table));
  return result;
}
