// linalg.generic, and the named operations, each of which is a generic with fixed maps and body.
#include <ctype.h>

#include "compiler/graph/rewrite.h"
#include "compiler/import/mlir/dialects/dialects.h"
#include "compiler/ops/reductions.h"

int ey_mlir_input_count(ey_mlir_call_t *call) {
  const ey_mlir_item_t *outputs = ey_mlir_find(call, "outs"),
                       *segments = ey_mlir_find(call, "operandSegmentSizes");
  int64_t count = outputs && outputs->first ? outputs->first->integer
                  : segments                ? ey_mlir_ints_of(call, segments).at[0]
                                            : call->operands.count - call->operation->results.count;
  if (count < 0 || count >= call->operands.count)
    ey_fail(call->graph, EY_INVALID_ARGUMENT, "the operation has no output");
  return (int)count;
}

// Each loop runs as far as the operands that it indexes directly.
static ey_mlir_domain_t make_domain(ey_mlir_call_t *call, const ey_mlir_item_t **maps) {
  ey_graph_t *graph = call->graph;
  ey_indices_t extents = {(int)maps[0]->integer};
  for (int i = 0; i < call->operands.count; i++) {
    ey_indices_t shape = ey_mlir_operand_shape(call, i);
    ey_require_count(graph, (int)maps[i]->integer, extents.count, "a map's dimensions");
    int axis = 0;
    for (const ey_mlir_item_t *result = maps[i]->first; result; result = result->next, axis++) {
      if (result->kind != EY_MLIR_DIMENSION || axis >= shape.count) continue;
      ey_index_t *extent = &extents.at[result->integer];
      *extent =
          *extent ? ey_require_equal(graph, *extent, shape.at[axis], "the operands differ in size")
                  : shape.at[axis];
    }
    ey_require_count(graph, axis, shape.count, "a map's results");
  }
  if (ey_find(&extents, NULL) >= 0)
    ey_fail(graph, EY_INVALID_ARGUMENT, "no operand gives the length of a loop");
  return (ey_mlir_domain_t){ey_new_axes(graph, extents), maps};
}

static const ey_mlir_item_t **new_maps(ey_mlir_call_t *call) {
  ey_mlir_input_count(call);
  return EY_NEW_ARRAY(call->graph->arena, const ey_mlir_item_t *, call->operands.count);
}

ey_mlir_domain_t ey_mlir_domain(ey_mlir_call_t *call) {
  const ey_mlir_item_t *list = ey_mlir_require(call, "indexing_maps"), **maps = new_maps(call);
  for (int i = 0; i < call->operands.count; i++)
    if (!(maps[i] = ey_mlir_nth(list, EY_MLIR_MAP, i)))
      ey_fail(call->graph, EY_INVALID_ARGUMENT, "operand %d has no indexing map", i);
  return make_domain(call, maps);
}

static ey_indices_t mapped_position(ey_graph_t *graph, const ey_mlir_domain_t *domain,
                                    int operand) {
  ey_indices_t position = {0};
  for (const ey_mlir_item_t *result = domain->maps[operand]->first; result; result = result->next)
    ey_append(graph, &position, ey_mlir_affine(graph, result, domain->axes));
  return position;
}

// A loop's own position is known to be in bounds, even where its size has another symbol.
ey_number_t ey_mlir_load_mapped(ey_mlir_call_t *call, const ey_mlir_domain_t *domain, int operand) {
  ey_graph_t *graph = call->graph;
  ey_indices_t position = mapped_position(graph, domain, operand),
               shape = ey_mlir_operand_shape(call, operand);
  ey_expr_t is_inside = ey_bits(graph, EY_BOOL, true);
  for (int i = 0; i < position.count; i++)
    if (ey_find(&domain->axes, position.at[i]) < 0)
      is_inside = ey_and(graph, is_inside, ey_within(graph, position.at[i], shape.at[i]));
  return ey_mlir_load_all_if(graph, ey_mlir_operand_range(call, operand, 1), position,
                             ey_is_bits(is_inside, true) ? NULL : is_inside)
      .items[0];
}

ey_axis_mask_t ey_mlir_mapped_axes(const ey_mlir_domain_t *domain, int operand) {
  ey_axis_mask_t mask = 0;
  for (const ey_mlir_item_t *result = domain->maps[operand]->first; result; result = result->next)
    if (result->kind == EY_MLIR_DIMENSION) mask |= ey_axis_bit(result->integer);
  return mask;
}

void ey_mlir_give_mapped(ey_mlir_call_t *call, const ey_mlir_domain_t *domain, int operand,
                         ey_number_t body) {
  ey_graph_t *graph = call->graph;
  ey_indices_t position = mapped_position(graph, domain, operand),
               shape = ey_mlir_operand_shape(call, operand);
  ey_axis_mask_t loops = 0;
  for (int i = 0; i < position.count; i++) {
    if (ey_find(&domain->axes, position.at[i]) >= 0 && ey_find(&position, position.at[i]) == i) {
      loops |= ey_axis_bit(i);
      shape.at[i] = ey_extent(position.at[i]);
    } else if (!ey_is_int(shape.at[i], 1)) {
      ey_fail(graph, EY_UNIMPLEMENTED, "an output's map must only permute and drop loops");
    }
  }
  ey_indices_t from = ey_indices_pick(position, loops),
               to = ey_indices_pick(ey_axes(graph, shape), loops);
  body.real = ey_substitute(graph, body.real, from, to);
  if (body.imaginary) body.imaginary = ey_substitute(graph, body.imaginary, from, to);
  ey_mlir_give_numbers(call, shape, body);
}

// Takes an element of each operand, and gives the outputs' next elements.
typedef ey_numbers_t (*body_t)(ey_mlir_call_t *call, ey_numbers_t elements);

static void import_structured(ey_mlir_call_t *call, ey_mlir_domain_t domain, body_t body) {
  ey_graph_t *graph = call->graph;
  int first = ey_mlir_input_count(call);
  ey_axis_mask_t kept = ey_mlir_mapped_axes(&domain, first);
  ey_numbers_t inputs = {0}, initial = {0};
  for (int i = 0; i < call->operands.count; i++) {
    EY_PUSH(graph->arena, *(i < first ? &inputs : &initial), ey_mlir_load_mapped(call, &domain, i));
    if (i > first && ey_mlir_mapped_axes(&domain, i) != kept)
      ey_fail(graph, EY_UNIMPLEMENTED, "the outputs must all reduce over the same loops");
  }
  ey_indices_t reduced = ey_indices_pick(domain.axes, ~kept),
               outer_position = call->importer->loop_position;
  ey_numbers_t running = reduced.count ? ey_mlir_accumulators(graph, initial) : initial;
  call->importer->loop_position = domain.axes;
  ey_numbers_t next = body(call, ey_mlir_join(graph, inputs, running));
  call->importer->loop_position = outer_position;
  ey_require_count(graph, next.count, initial.count, "results of the body");
  if (reduced.count)
    next = ey_mlir_fold_body(call, ey_indices_pick(domain.axes, kept), reduced, running, initial,
                             next);
  else
    ey_mlir_check_body(call, domain.axes);
  for (int i = 0; i < next.count; i++) ey_mlir_give_mapped(call, &domain, first + i, next.items[i]);
}

// The body of linalg.map may leave out the output.
static ey_numbers_t run_body(ey_mlir_call_t *call, ey_numbers_t elements) {
  if (call->operation->regions.count &&
      call->operation->regions.items[0]->arguments.count == ey_mlir_input_count(call))
    elements.count = ey_mlir_input_count(call);
  return ey_mlir_run_scalars(call, 0, elements);
}

static void import_generic(ey_graph_t *graph, ey_mlir_call_t *call) {
  (void)graph;
  import_structured(call, ey_mlir_domain(call), run_body);
}

static void import_index(ey_graph_t *graph, ey_mlir_call_t *call) {
  ey_indices_t position = call->importer->loop_position;
  int64_t axis = ey_mlir_positional(call, "dim", EY_MLIR_INTEGER, 0)->integer;
  ey_axis_mask(graph, EY_INTS(axis), position.count);
  ey_mlir_give_scalar(call, ey_from_index(graph, position.at[axis]));
}

static ey_mlir_item_t *new_item(ey_graph_t *graph, ey_mlir_item_kind_t kind, int64_t integer,
                                const ey_mlir_item_t *first, const ey_mlir_item_t *next) {
  ey_mlir_item_t item = {kind, .integer = integer, .first = first, .next = next};
  return EY_COPY(graph->arena, &item);
}

static const ey_mlir_item_t *projection(ey_graph_t *graph, int loop_count, ey_ints_t loops) {
  const ey_mlir_item_t *results = NULL;
  for (int i = loops.count - 1; i >= 0; i--)
    results = new_item(graph, EY_MLIR_DIMENSION, loops.at[i], NULL, results);
  return new_item(graph, EY_MLIR_MAP, loop_count, results, NULL);
}

// Every operand has all the loops, but a scalar has none, and a smaller one lacks `dimensions`.
static ey_mlir_domain_t plain_domain(ey_mlir_call_t *call) {
  ey_graph_t *graph = call->graph;
  const ey_mlir_item_t **maps = new_maps(call);
  int rank = 0;
  for (int i = 0; i < call->operands.count; i++)
    rank = EY_MAX(rank, ey_mlir_operand_shape(call, i).count);
  ey_axis_mask_t lacking = ey_axis_mask(graph, ey_mlir_ints(call, "dimensions"), rank);
  for (int i = 0; i < call->operands.count; i++) {
    int own = ey_mlir_operand_shape(call, i).count;
    ey_ints_t loops = {0};
    for (int loop = 0; own && loop < rank; loop++)
      if (own == rank || !ey_mask_has(lacking, loop)) ey_ints_append(graph, &loops, loop);
    maps[i] = projection(graph, rank, loops);
  }
  return make_domain(call, maps);
}

static ey_number_t cast_like(ey_mlir_call_t *call, ey_number_t x, ey_number_t model) {
  if (x.real->dtype != model.real->dtype && x.real->dtype != EY_BOOL &&
      ey_mlir_has_word(call, "cast_unsigned")) {
    x.real = ey_mlir_with_sign(call->graph, x.real, false);
    x.real = ey_cast(call->graph, x.real, ey_mlir_with_sign(call->graph, model.real, false)->dtype);
  }
  return ey_number_as(call->graph, x, model.real->dtype, model.imaginary);
}

static ey_numbers_t copy_input(ey_mlir_call_t *call, ey_numbers_t elements) {
  ey_require_count(call->graph, elements.count, 2, "operands");
  elements.items[0] = cast_like(call, elements.items[0], elements.items[1]);
  return (ey_numbers_t){elements.items, 1};
}

static void import_copy(ey_graph_t *graph, ey_mlir_call_t *call) {
  (void)graph;
  import_structured(call, plain_domain(call), copy_input);
}
static void import_with_body(ey_graph_t *graph, ey_mlir_call_t *call) {
  (void)graph;
  import_structured(call, plain_domain(call), run_body);
}

static void import_softmax(ey_graph_t *graph, ey_mlir_call_t *call) {
  ey_node_t *x = ey_mlir_tensor(call, 0);
  ey_axis_mask_t axis = ey_axis_bit(ey_mlir_axis(call, "dimension", ey_rank_of(x)));
  ey_mlir_give(call, ey_convert(graph, ey_softmax(graph, x, axis), x->dtype));
}

static const ey_mlir_item_t *scaled_loop(ey_graph_t *graph, int64_t loop, int64_t factor,
                                         const ey_mlir_item_t *next) {
  const ey_mlir_item_t *constant = new_item(graph, EY_MLIR_INTEGER, factor, NULL, NULL);
  return new_item(graph, EY_MLIR_ARITHMETIC, '*',
                  new_item(graph, EY_MLIR_DIMENSION, loop, NULL, constant), next);
}

// Layouts name each operand's loops by letters, with commas between operands. In the first, a
// capital is that loop by its stride plus the loop of the small letter by its dilation.
static ey_mlir_domain_t lettered_domain(ey_mlir_call_t *call, const char *layouts) {
  ey_graph_t *graph = call->graph;
  ey_ints_t letters = {0};
  int windows = 0, commas = 0;
  for (const char *at = layouts; *at; at++) {
    commas += *at == ',';
    windows += !commas && isupper((uint8_t)*at);
    if (*at != ',' && ey_ints_find(&letters, *at) < 0) ey_ints_append(graph, &letters, *at);
  }
  ey_require_count(graph, call->operands.count, commas + 1, "operands");
  ey_ints_t strides = ey_mlir_ints_for(call, "strides", windows, 1, 1),
            dilations = ey_mlir_ints_for(call, "dilations", windows, 1, 1);
  const ey_mlir_item_t **maps = new_maps(call), *results = NULL;
  for (int at = (int)strlen(layouts) - 1; at >= -1; at--) {
    if (at < 0 || layouts[at] == ',') {
      maps[commas--] = new_item(graph, EY_MLIR_MAP, letters.count, results, NULL);
      results = NULL;
    } else if (!commas && isupper((uint8_t)layouts[at])) {
      windows--;
      const ey_mlir_item_t *tap = scaled_loop(graph, ey_ints_find(&letters, layouts[at] | 0x20),
                                              dilations.at[windows], NULL);
      results = new_item(
          graph, EY_MLIR_ARITHMETIC, '+',
          scaled_loop(graph, ey_ints_find(&letters, layouts[at]), strides.at[windows], tap),
          results);
    } else {
      results =
          new_item(graph, EY_MLIR_DIMENSION, ey_ints_find(&letters, layouts[at]), NULL, results);
    }
  }
  return make_domain(call, maps);
}

// With five operands, the third and fourth are zero points. Narrow floats multiply in f32.
static ey_numbers_t combine(ey_mlir_call_t *call, ey_numbers_t elements) {
  ey_graph_t *graph = call->graph;
  if (elements.count != 5) ey_require_count(graph, elements.count, 3, "operands");
  ey_number_t *x = elements.items, total = x[elements.count - 1],
              wide = {ey_widen(graph, total.real), total.imaginary};
  for (int i = 0; i < elements.count - 1; i++) x[i] = cast_like(call, x[i], wide);
  for (int i = 0; elements.count == 5 && i < 2; i++)
    x[i] = ey_number_binary(graph, EY_OP_sub, x[i], x[i + 2]);
  ey_op_t op = (ey_op_t)call->rule->variant;
  bool is_bool = total.real->dtype == EY_BOOL;
  if (op == EY_OP_mul) x[0] = ey_number_binary(graph, is_bool ? EY_OP_and : op, x[0], x[1]);
  if (op == EY_OP_mul) op = is_bool ? EY_OP_or : EY_OP_add;
  x[0] = cast_like(call, ey_number_binary(graph, op, wide, x[0]), total);
  return (ey_numbers_t){x, 1};
}

static void import_named(ey_graph_t *graph, ey_mlir_call_t *call) {
  (void)graph;
  const char *layouts = call->rule->layouts;
  bool has_maps = !layouts || ey_mlir_find(call, "indexing_maps");
  import_structured(call, has_maps ? ey_mlir_domain(call) : lettered_domain(call, layouts),
                    combine);
}

static void import_transpose(ey_graph_t *graph, ey_mlir_call_t *call) {
  ey_mlir_give(call, ey_permute(graph, ey_mlir_tensor(call, 0), ey_mlir_ints(call, "permutation")));
}

#define NAMED(name, op, letters) \
  { "linalg." name, import_named, 0, EY_OP_##op, .layouts = (letters) }

const ey_mlir_rule_t ey_mlir_linalg_rules[] = {
    {"linalg.generic", import_generic},
    {"linalg.index", import_index},
    {"linalg.fill linalg.copy linalg.broadcast", import_copy},
    {"linalg.map linalg.reduce", import_with_body},
    {"linalg.transpose", import_transpose, EY_MLIR_PARTWISE},
    {"linalg.softmax", import_softmax},
    NAMED("contract", mul, NULL),
    NAMED("dot", mul, "k,k,"),
    NAMED("matvec", mul, "mk,k,m"),
    NAMED("vecmat", mul, "k,kn,n"),
    NAMED("matmul", mul, "mk,kn,mn"),
    NAMED("matmul_transpose_a", mul, "km,kn,mn"),
    NAMED("matmul_transpose_b", mul, "mk,nk,mn"),
    NAMED("batch_matvec", mul, "bmk,bk,bm"),
    NAMED("batch_vecmat", mul, "bk,bkn,bn"),
    NAMED("batch_matmul", mul, "bmk,bkn,bmn"),
    NAMED("batch_matmul_transpose_a", mul, "bkm,bkn,bmn"),
    NAMED("batch_matmul_transpose_b", mul, "bmk,bnk,bmn"),
    NAMED("batch_reduce_matmul", mul, "bmk,bkn,mn"),
    NAMED("mmt4d", mul, "mkac,nkbc,mnab"),
    NAMED("quantized_matmul", mul, "mk,kn,,,mn"),
    NAMED("quantized_batch_matmul", mul, "bmk,bkn,,,bmn"),
    NAMED("conv_1d", mul, "W,w,W"),
    NAMED("conv_2d", mul, "HW,hw,HW"),
    NAMED("conv_3d", mul, "DHW,dhw,DHW"),
    NAMED("conv_1d_nwc_wcf", mul, "nWc,wcf,nWf"),
    NAMED("conv_1d_ncw_fcw", mul, "ncW,fcw,nfW"),
    NAMED("conv_2d_nhwc_hwcf", mul, "nHWc,hwcf,nHWf"),
    NAMED("conv_2d_nhwc_fhwc", mul, "nHWc,fhwc,nHWf"),
    NAMED("conv_2d_nchw_fchw", mul, "ncHW,fchw,nfHW"),
    NAMED("conv_2d_ngchw_fgchw", mul, "ngcHW,fgchw,ngfHW"),
    NAMED("conv_2d_ngchw_gfchw", mul, "ngcHW,gfchw,ngfHW"),
    NAMED("conv_2d_nhwc_hwcf_q", mul, "nHWc,hwcf,,,nHWf"),
    NAMED("conv_2d_nhwc_fhwc_q", mul, "nHWc,fhwc,,,nHWf"),
    NAMED("conv_3d_ndhwc_dhwcf", mul, "nDHWc,dhwcf,nDHWf"),
    NAMED("conv_3d_ncdhw_fcdhw", mul, "ncDHW,fcdhw,nfDHW"),
    NAMED("depthwise_conv_1d_nwc_wc", mul, "nWc,wc,nWc"),
    NAMED("depthwise_conv_2d_nhwc_hwc", mul, "nHWc,hwc,nHWc"),
    NAMED("depthwise_conv_2d_nchw_chw", mul, "ncHW,chw,ncHW"),
    NAMED("depthwise_conv_2d_nhwc_hwcm", mul, "nHWc,hwcm,nHWcm"),
    NAMED("pooling_nhwc_sum", add, "nHWc,hw,nHWc"),
    NAMED("pooling_nhwc_max", max, "nHWc,hw,nHWc"),
    NAMED("pooling_nhwc_min", min, "nHWc,hw,nHWc"),
    NAMED("pooling_nchw_sum", add, "ncHW,hw,ncHW"),
    NAMED("pooling_nchw_max", max, "ncHW,hw,ncHW"),
    {0},
};
