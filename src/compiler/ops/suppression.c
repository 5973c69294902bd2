// Each class of each image is one row of the work:
//
//   for each box that passes the score threshold, the best first:
//     keep it, unless the row is full or it overlaps a box that is already kept
//
// The kept boxes are stored a measure at a time, so that a vector tests several at once.
#include "compiler/ops/suppression.h"

#include <math.h>

#include "compiler/ops/compaction.h"
#include "compiler/ops/selection.h"

// A box's measures. Each bound has one for each of the two axes.
enum { LOW = 0, HIGH = 2, AREA = 4 };

// Unlike min and max, these cost one instruction, since they need not pass on a NaN.
static ey_expr_t lesser(ey_graph_t *graph, ey_expr_t x, ey_expr_t y) {
  return ey_select(graph, ey_lt(graph, x, y), x, y);
}

static ey_expr_t greater(ey_graph_t *graph, ey_expr_t x, ey_expr_t y) {
  return ey_select(graph, ey_lt(graph, y, x), x, y);
}

static ey_expr_t area_of(ey_graph_t *graph, const ey_box_t *box) {
  ey_expr_t lengths[2], zero = ey_number(graph, box->at[LOW], 0);
  for (int i = 0; i < 2; i++)
    lengths[i] = greater(graph, ey_sub(graph, box->at[HIGH + i], box->at[LOW + i]), zero);
  return ey_mul(graph, lengths[0], lengths[1]);
}

static ey_box_t read_box(ey_graph_t *graph, const ey_suppression_t *task, ey_index_t image,
                         ey_expr_t number) {
  ey_node_t *boxes = ey_widened(graph, task->boxes);
  ey_index_t position = ey_position_within(graph, number, boxes->shape.at[1]);
  ey_box_t box;
  for (int i = 0; i < 2; i++) {
    ey_expr_t first = ey_load(graph, boxes, EY_INDICES(image, position, ey_int(graph, i)));
    ey_expr_t second = ey_load(graph, boxes, EY_INDICES(image, position, ey_int(graph, i + 2)));
    ey_expr_t half = ey_times(graph, second, 0.5);
    bool is_centred = task->form == EY_BOX_CENTRE_AND_SIZE,
         is_ordered = task->form == EY_BOX_LOW_AND_HIGH;
    box.at[LOW + i] = is_centred   ? ey_sub(graph, first, half)
                      : is_ordered ? first
                                   : ey_min(graph, first, second);
    box.at[HIGH + i] = is_centred   ? ey_add(graph, first, half)
                       : is_ordered ? second
                                    : ey_max(graph, first, second);
  }
  box.at[AREA] = area_of(graph, &box);
  return box;
}

ey_expr_t ey_boxes_overlap(ey_graph_t *graph, ey_expr_t most_overlap, const ey_box_t *x,
                           const ey_box_t *y, bool spares_zero) {
  ey_box_t common;
  for (int i = 0; i < 2; i++) {
    common.at[LOW + i] = greater(graph, x->at[LOW + i], y->at[LOW + i]);
    common.at[HIGH + i] = lesser(graph, x->at[HIGH + i], y->at[HIGH + i]);
  }
  ey_expr_t both = area_of(graph, &common);
  ey_expr_t either = ey_sub(graph, ey_add(graph, x->at[AREA], y->at[AREA]), both);
  ey_expr_t most = ey_cast(graph, most_overlap, either->dtype), zero = ey_number(graph, both, 0);
  if (!spares_zero) return ey_lt(graph, most, ey_div(graph, both, either));
  ey_expr_t are_apart = ey_eq(graph, both, zero);
  ey_expr_t ratio =
      ey_div(graph, ey_select(graph, are_apart, ey_number(graph, both, 1), both), either);
  ey_expr_t has_ratio = ey_lt(graph, zero, either);
  return ey_select(graph, are_apart, ey_and(graph, ey_lt(graph, most, zero), has_ratio),
                   ey_lt(graph, most, ratio));
}

// The boxes that pass the score threshold, best first, as [images, classes, most]. The rest are -1.
static ey_node_t *ranked_candidates(ey_graph_t *graph, const ey_suppression_t *task,
                                    ey_node_t *scores) {
  ey_node_t *rows = ey_merge_axes(graph, scores, 0, 2);
  ey_node_t *threshold = ey_scalar(
      graph, task->least_score ? task->least_score : ey_float(graph, scores->dtype, -INFINITY));
  ey_op_t test = task->least_score ? EY_OP_lt : EY_OP_le;
  ey_node_t *order = ey_sort_chosen(graph, rows, ey_apply_binary(graph, test, threshold, rows));
  return ey_reshape(graph, order, ey_indices_with(scores->shape, 2, order->shape.at[1]));
}

static ey_indices_t measure_at(ey_graph_t *graph, ey_indices_t row, int measure, ey_index_t slot) {
  return ey_indices_join(graph, row, EY_INDICES(ey_int(graph, measure), slot));
}

// Whether `box` overlaps any of the row's first `count` boxes.
static ey_expr_t overlaps_any(ey_graph_t *graph, const ey_suppression_t *task, const ey_box_t *box,
                              ey_node_t *measures, ey_indices_t row, ey_expr_t count) {
  ey_index_t room = measures->shape.at[3], slot = ey_axis(graph, room);
  ey_box_t rival;
  for (int i = 0; i < EY_BOX_MEASURES; i++)
    rival.at[i] = ey_load(graph, measures, measure_at(graph, row, i, slot));
  ey_expr_t is_filled =
      ey_within(graph, slot, ey_index_value(graph, count, ey_int(graph, 0), room));
  return ey_reduce(
      graph, EY_OP_or, EY_INDICES(slot),
      ey_and(graph, is_filled, ey_boxes_overlap(graph, task->most_overlap, box, &rival, false)));
}

// The boxes that are kept, as [images, classes, room]. The rest are -1.
static ey_node_t *select_boxes(ey_graph_t *graph, const ey_suppression_t *task,
                               ey_node_t *candidates, ey_index_t room) {
  ey_indices_t rows = ey_indices_part(candidates->shape, 0, 2), row = ey_new_axes(graph, rows);
  // With no room there is no step, so that nothing is stored.
  ey_index_t step = ey_axis(graph, ey_index_mul(graph, candidates->shape.at[2],
                                                ey_index_min(graph, room, ey_int(graph, 1))));
  ey_expr_t candidate = ey_load(graph, candidates, ey_indices_insert(graph, row, 2, step));
  ey_box_t box = read_box(graph, task, row.at[0], candidate);
  ey_node_t *kept = ey_state(graph, ey_compute(graph, ey_indices_insert(graph, rows, 2, room),
                                               ey_integer(graph, EY_I64, -1)));
  ey_node_t *counts = ey_state(graph, ey_zeros(graph, EY_I64, rows));
  ey_node_t *measures = ey_state(
      graph, ey_zeros(graph, box.at[AREA]->dtype, measure_at(graph, rows, EY_BOX_MEASURES, room)));

  ey_expr_t count = ey_load(graph, counts, row);
  ey_expr_t may_be_kept = ey_and(graph, ey_not(graph, ey_is_negative(graph, candidate)),
                                 ey_lt(graph, count, ey_from_index(graph, room)));
  ey_expr_t rivals = ey_select(graph, may_be_kept, count, ey_number(graph, count, 0));
  ey_expr_t is_kept = ey_and(graph, may_be_kept,
                             ey_not(graph, overlaps_any(graph, task, &box, measures, row, rivals)));
  ey_index_t slot = ey_position_within(graph, count, room);
  ey_expr_t stores[2 + EY_BOX_MEASURES] = {
      ey_store(graph, kept, ey_indices_insert(graph, row, 2, slot), candidate, is_kept),
      ey_store(graph, counts, row, ey_plus(graph, count, 1), is_kept)};
  for (int i = 0; i < EY_BOX_MEASURES; i++)
    stores[2 + i] = ey_store(graph, measures, measure_at(graph, row, i, slot), box.at[i], is_kept);
  return ey_updated(graph, ey_update(graph, row, EY_INDICES(step), stores, 2 + EY_BOX_MEASURES),
                    kept);
}

// The operands are the candidates, the greatest overlap, and each measure of the candidates.
static ey_node_t *as_composite(ey_graph_t *graph, const ey_suppression_t *task,
                               ey_node_t *candidates, ey_node_t *kept) {
  ey_node_t *operands[2 + EY_BOX_MEASURES] = {candidates, ey_scalar(graph, task->most_overlap)};
  ey_box_t box =
      read_box(graph, task, ey_axes(graph, candidates->shape).at[0], ey_each(graph, candidates));
  for (int i = 0; i < EY_BOX_MEASURES; i++)
    operands[2 + i] = ey_compute(graph, candidates->shape, box.at[i]);
  return ey_composite(graph, EY_ALGORITHM_SUPPRESSION, kept, operands, 2 + EY_BOX_MEASURES);
}

// The image, the class and the number of each box that is kept.
static ey_node_t *list_kept(ey_graph_t *graph, ey_node_t *kept) {
  ey_node_t *boxes = ey_merge_axes(graph, kept, 0, 3);
  ey_node_t *slots = ey_true_positions(
      graph,
      ey_compute(graph, boxes->shape, ey_not(graph, ey_is_negative(graph, ey_each(graph, boxes)))));
  ey_node_t *room = ey_scalar(graph, ey_from_index(graph, kept->shape.at[2]));
  ey_node_t *classes = ey_scalar(graph, ey_from_index(graph, kept->shape.at[1]));
  ey_node_t *rows = ey_barrier(graph, ey_apply_onto(graph, EY_OP_div, slots, room));
  ey_node_t *columns[] = {ey_apply_onto(graph, EY_OP_div, rows, classes),
                          ey_apply_onto(graph, EY_OP_rem, rows, classes),
                          ey_gather(graph, boxes, slots, 0)};
  return ey_stack(graph, columns, 3, 1);
}

ey_node_t *ey_suppress_overlaps(ey_graph_t *graph, const ey_suppression_t *task) {
  ey_node_t *scores = task->scores;
  ey_require_shape(graph, task->boxes,
                   EY_INDICES(scores->shape.at[0], scores->shape.at[2], ey_int(graph, 4)),
                   "the boxes");
  ey_node_t *candidates = ranked_candidates(graph, task, scores);
  ey_expr_t limit = ey_clamp_between(graph, task->most_boxes, 0, EY_MAX_SIZE);
  ey_index_t room =
      ey_index_min(graph, ey_size_from(graph, limit, 0, EY_MAX_SIZE), candidates->shape.at[2]);
  ey_node_t *kept =
      as_composite(graph, task, candidates, select_boxes(graph, task, candidates, room));
  return list_kept(graph, kept);
}
