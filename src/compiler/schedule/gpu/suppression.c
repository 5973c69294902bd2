// Non-maximum suppression with a workgroup to a row, which takes its candidates 32 at a time. A set
// of those is a word, with a bit for each:
//
//   for each block of candidates, until they or the room run out:
//     each thread finds those that overlap the kept boxes that it holds: every `threads`th
//     the threads find, for each candidate, the later ones that overlap it
//     go through the block in order: a candidate that is still there removes those later ones
//     the threads that hold the next slots keep what is left
//
// One workgroup would take long over a few rows that may keep many boxes. Those are cut into
// chunks, and before each, the whole device tests its candidates against the boxes of the earlier
// ones. Memory is linear in the number of boxes, which a matrix of all their overlaps would not be.
#include "compiler/ops/suppression.h"

#include "compiler/schedule/gpu/algorithms.h"

#define BLOCK 32
#define MIN_WORKGROUP 128
#define MAX_CHUNKS 8
#define MIN_CHUNK 1024

// In place of a candidate's number.
enum { PAST_THE_END = -1, BEATEN = -2 };
// A row's progress: how many boxes are kept, and how many chunks are done.
enum { KEPT, DONE, FIGURES };

typedef struct {
  ey_graph_t *graph;
  const ey_node_t *composite;
  ey_workgroup_t *group;
  ey_index_t room;
  ey_index_t member;         // of the block, for each of the first threads
  ey_expr_t has_member;      // whether the thread is one of those
  ey_index_t chunk;          // its length
  ey_node_t *kept, *rivals;  // the kept boxes' numbers, and their measures
  ey_node_t *progress;       // [images, classes, FIGURES]
  ey_node_t *candidates;     // the chunk's, as the earlier ones leave them; NULL for the first
  // The rest are shared.
  ey_node_t *numbers, *boxes;  // of the block
  ey_node_t *beaten, *beats;   // a word from each thread: by kept boxes, and by one candidate
  ey_node_t *merged;           // [2, BLOCK]: those two, combined over the threads of each member
  ey_node_t *chosen;           // the members that are left, in order, and then their count
  ey_node_t *count, *goes_on;
  ey_node_t *start;  // the progress before the chunk
} suppressor_t;

static ey_expr_t load_at(const suppressor_t *work, ey_node_t *vector, ey_index_t position) {
  return ey_load(work->graph, vector, EY_INDICES(position));
}

static ey_expr_t as_word(ey_graph_t *graph, ey_expr_t flag, ey_index_t bit) {
  return ey_binary(graph, EY_OP_shl, ey_cast(graph, flag, EY_I32), ey_index_as(graph, bit, EY_I32));
}

static ey_index_t kept_count(const suppressor_t *work) {
  return ey_index_value(work->graph, ey_each(work->graph, work->count), ey_int(work->graph, 0),
                        work->room);
}

static ey_box_t box_in_block(const suppressor_t *work, ey_index_t member) {
  ey_box_t box;
  for (int i = 0; i < EY_BOX_MEASURES; i++)
    box.at[i] = ey_load(work->graph, work->boxes, EY_INDICES(ey_int(work->graph, i), member));
  return box;
}

static ey_indices_t rival_at(ey_graph_t *graph, ey_indices_t row, int measure, ey_index_t slot) {
  return ey_indices_join(graph, row, EY_INDICES(ey_int(graph, measure), slot));
}

static ey_box_t load_rival(const suppressor_t *work, ey_indices_t row, ey_index_t slot,
                           ey_expr_t is_filled) {
  ey_box_t rival;
  for (int i = 0; i < EY_BOX_MEASURES; i++)
    rival.at[i] =
        ey_load_if(work->graph, work->rivals, rival_at(work->graph, row, i, slot), is_filled);
  return rival;
}

// The position among a row's candidates of one in a chunk, which may pass their end.
static ey_index_t in_chunk(const suppressor_t *work, ey_expr_t chunks_done, ey_index_t position) {
  ey_graph_t *graph = work->graph;
  ey_index_t done = ey_position_within(graph, chunks_done, ey_int(graph, MAX_CHUNKS));
  return ey_index_add(graph, ey_index_mul(graph, done, work->chunk), position);
}

static ey_expr_t load_candidate(const suppressor_t *work, int operand, ey_indices_t row,
                                ey_index_t position) {
  ey_graph_t *graph = work->graph;
  ey_node_t *values = ey_operand(work->composite, operand);
  ey_expr_t exists = ey_within(graph, position, values->shape.at[2]);
  ey_expr_t value = ey_load_if(graph, values, ey_indices_insert(graph, row, 2, position), exists);
  return operand ? value : ey_select(graph, exists, value, ey_number(graph, value, PAST_THE_END));
}

static ey_expr_t overlap(const suppressor_t *work, const ey_box_t *box, const ey_box_t *rival) {
  return ey_boxes_overlap(work->graph, ey_each(work->graph, ey_operand(work->composite, 1)), box,
                          rival, true);
}

// Which of `count` members of the block, from `first` on, overlap a box.
static ey_expr_t overlapping(const suppressor_t *work, const ey_box_t *rival, ey_index_t first,
                             int count) {
  ey_graph_t *graph = work->graph;
  ey_index_t axis = ey_axis(graph, ey_int(graph, count)), member = ey_index_add(graph, first, axis);
  ey_box_t box = box_in_block(work, member);
  return ey_reduce(graph, EY_OP_or, EY_INDICES(axis),
                   as_word(graph, overlap(work, &box, rival), member));
}

static void load_block(const suppressor_t *work, ey_index_t block) {
  ey_graph_t *graph = work->graph;
  ey_indices_t row = work->group->position;
  ey_index_t within = ey_index_step(graph, block, BLOCK, work->member);
  ey_index_t position = in_chunk(work, load_at(work, work->start, ey_int(graph, DONE)), within);
  ey_expr_t number =
      work->candidates ? ey_load(graph, work->candidates, ey_indices_insert(graph, row, 2, within))
                       : load_candidate(work, 0, row, position);
  ey_put(work->group, work->numbers, EY_INDICES(work->member), number, work->has_member);
  for (int i = 0; i < EY_BOX_MEASURES; i++)
    ey_put(work->group, work->boxes, EY_INDICES(ey_int(graph, i), work->member),
           load_candidate(work, 2 + i, row, position), work->has_member);
  ey_end_step(work->group);
}

// Thread t tests a few members against member t % BLOCK. One that is no candidate counts as beaten.
static void compare_within_block(const suppressor_t *work) {
  ey_graph_t *graph = work->graph;
  ey_index_t thread = work->group->thread;
  int count = BLOCK * BLOCK / work->group->size;
  ey_box_t rival = box_in_block(work, work->member);
  ey_index_t first =
      ey_index_scale(graph, ey_index_div(graph, thread, ey_int(graph, BLOCK)), count);
  ey_expr_t later = ey_binary(graph, EY_OP_shl, ey_integer(graph, EY_I32, -2),
                              ey_index_as(graph, work->member, EY_I32));
  ey_put(work->group, work->beats, EY_INDICES(thread),
         ey_and(graph, overlapping(work, &rival, first, count), later), NULL);
  ey_expr_t is_absent = ey_is_negative(graph, load_at(work, work->numbers, work->member));
  ey_put(work->group, work->beaten, EY_INDICES(thread), as_word(graph, is_absent, work->member),
         NULL);
}

// From a slot to the next that the thread holds.
static ey_index_t distance_to_own(const suppressor_t *work, ey_index_t slot) {
  ey_graph_t *graph = work->graph;
  return ey_index_mod(graph, ey_index_sub(graph, work->group->thread, slot),
                      ey_int(graph, work->group->size));
}

// Only with those that this chunk has kept.
static void compare_with_kept(const suppressor_t *work) {
  ey_graph_t *graph = work->graph;
  ey_workgroup_t *group = work->group;
  ey_index_t first = ey_index_value(graph, load_at(work, work->start, ey_int(graph, KEPT)),
                                    ey_int(graph, 0), work->room);
  ey_index_t round = ey_begin_steps(
      group, ey_count_runs(graph, work->room, group->size),
      ey_count_runs(graph, ey_index_sub(graph, kept_count(work), first), group->size));
  ey_index_t slot = ey_index_step(graph, round, group->size,
                                  ey_index_add(graph, first, distance_to_own(work, first)));
  ey_expr_t is_filled = ey_within(graph, slot, kept_count(work));
  ey_box_t rival = load_rival(work, group->position, slot, is_filled);
  ey_expr_t beaten = ey_or(graph, load_at(work, work->beaten, group->thread),
                           overlapping(work, &rival, ey_int(graph, 0), BLOCK));
  ey_put(group, work->beaten, EY_INDICES(group->thread), beaten, is_filled);
  ey_end_steps(group);
}

static void merge_words(const suppressor_t *work) {
  ey_graph_t *graph = work->graph;
  ey_index_t part = ey_axis(graph, ey_int(graph, work->group->size / BLOCK));
  for (int i = 0; i < 2; i++) {
    ey_expr_t word = load_at(work, i ? work->beats : work->beaten,
                             ey_index_step(graph, part, BLOCK, work->member));
    ey_put(work->group, work->merged, EY_INDICES(ey_int(graph, i), work->member),
           ey_reduce(graph, EY_OP_or, EY_INDICES(part), word), work->has_member);
  }
  ey_end_step(work->group);
}

static ey_expr_t has_bit(ey_graph_t *graph, ey_expr_t word, ey_index_t bit) {
  return ey_cast(graph, ey_and(graph, word, as_word(graph, ey_bits(graph, EY_BOOL, true), bit)),
                 EY_BOOL);
}

// The members that are kept, if there is room for them.
static ey_expr_t find_survivors(const suppressor_t *work) {
  ey_graph_t *graph = work->graph;
  ey_expr_t removed = ey_integer(graph, EY_I32, 0);
  for (int i = 0; i < BLOCK; i++)
    removed = ey_or(graph, removed,
                    ey_load(graph, work->merged, EY_INDICES(ey_int(graph, 0), ey_int(graph, i))));
  for (int i = 0; i < BLOCK; i++) {
    ey_expr_t beats = ey_load(graph, work->merged, EY_INDICES(ey_int(graph, 1), ey_int(graph, i)));
    removed = ey_select(graph, has_bit(graph, removed, ey_int(graph, i)), removed,
                        ey_or(graph, removed, beats));
  }
  return ey_not(graph, removed);
}

// The members that are removed go after the others, so that each thread has a place to write to.
static void list_survivors(const suppressor_t *work) {
  ey_graph_t *graph = work->graph;
  ey_expr_t left = find_survivors(work), member = ey_index_as(graph, work->member, EY_I32);
  ey_expr_t earlier =
      ey_not(graph, ey_binary(graph, EY_OP_shl, ey_integer(graph, EY_I32, -1), member));
  ey_expr_t rank = ey_unary(graph, EY_OP_popcount, ey_and(graph, left, earlier));
  ey_expr_t from_end = ey_sub(graph, ey_plus(graph, rank, BLOCK - 1), member);
  rank = ey_select(graph, has_bit(graph, left, work->member), rank, from_end);
  ey_put(work->group, work->chosen,
         EY_INDICES(ey_position_within(graph, rank, ey_int(graph, BLOCK))), member,
         work->has_member);
  ey_put(work->group, work->chosen, EY_INDICES(ey_index_offset(graph, work->member, BLOCK)),
         ey_unary(graph, EY_OP_popcount, left), work->has_member);
  ey_end_step(work->group);
}

static void keep_survivors(const suppressor_t *work) {
  ey_graph_t *graph = work->graph;
  ey_workgroup_t *group = work->group;
  ey_index_t count = kept_count(work), block = ey_int(graph, BLOCK), zero = ey_int(graph, 0);
  ey_index_t rank = distance_to_own(work, count);
  ey_index_t added = ey_index_value(graph, load_at(work, work->chosen, block), zero, block);
  ey_index_t slot = ey_index_add(graph, count, rank), total = ey_index_add(graph, count, added);
  ey_expr_t keeps =
      ey_and(graph, ey_within(graph, rank, added), ey_within(graph, slot, work->room));
  ey_index_t member = ey_position_within(
      graph, load_at(work, work->chosen, ey_index_min(graph, rank, block)), block);
  ey_put(group, work->kept, ey_indices_insert(graph, group->position, 2, slot),
         load_at(work, work->numbers, member), keeps);
  ey_box_t box = box_in_block(work, member);
  for (int i = 0; i < EY_BOX_MEASURES; i++)
    ey_put(group, work->rivals, rival_at(graph, group->position, i, slot), box.at[i], keeps);
  ey_expr_t is_first = ey_at_most(graph, group->thread, zero);
  ey_expr_t last = load_at(work, work->numbers, ey_int(graph, BLOCK - 1));
  ey_expr_t is_last_block = ey_eq(graph, last, ey_number(graph, last, PAST_THE_END));
  ey_put(group, work->count, EY_NO_INDICES, ey_from_index(graph, total), is_first);
  ey_put(group, work->goes_on, EY_NO_INDICES,
         ey_and(graph, ey_within(graph, total, work->room), ey_not(graph, is_last_block)),
         is_first);
}

static void make_shared_tensors(suppressor_t *work) {
  ey_graph_t *graph = work->graph;
  ey_indices_t threads = EY_INDICES(ey_int(graph, work->group->size));
  ey_index_t block = ey_int(graph, BLOCK);
  work->numbers = ey_new_shared(graph, EY_I64, EY_INDICES(block));
  work->boxes =
      ey_new_shared(graph, work->rivals->dtype, EY_INDICES(ey_int(graph, EY_BOX_MEASURES), block));
  work->beaten = ey_new_shared(graph, EY_I32, threads);
  work->beats = ey_new_shared(graph, EY_I32, threads);
  work->merged = ey_new_shared(graph, EY_I32, EY_INDICES(ey_int(graph, 2), block));
  work->chosen = ey_new_shared(graph, EY_I32, EY_INDICES(ey_int(graph, 2 * BLOCK)));
  work->count = ey_new_shared(graph, work->progress->dtype, EY_NO_INDICES);
  work->goes_on = ey_new_shared(graph, EY_I32, EY_NO_INDICES);
  work->start = ey_new_shared(graph, work->progress->dtype, EY_INDICES(ey_int(graph, FIGURES)));
}

static ey_indices_t figure_at(ey_graph_t *graph, ey_indices_t row, int figure) {
  return ey_indices_insert(graph, row, 2, ey_int(graph, figure));
}

// The first thread reads the row's progress, and at the end writes it.
static void suppress_in_blocks(const suppressor_t *work) {
  ey_graph_t *graph = work->graph;
  ey_workgroup_t *group = work->group;
  ey_index_t zero = ey_int(graph, 0), one = ey_int(graph, 1);
  ey_expr_t is_first = ey_at_most(graph, group->thread, zero), figures[FIGURES];
  for (int i = 0; i < FIGURES; i++) {
    figures[i] = work->candidates
                     ? ey_load(graph, work->progress, figure_at(graph, group->position, i))
                     : ey_integer(graph, work->progress->dtype, 0);
    ey_put(group, work->start, EY_INDICES(ey_int(graph, i)), figures[i], is_first);
  }
  ey_put(group, work->count, EY_NO_INDICES, figures[KEPT], is_first);
  ey_put(group, work->goes_on, EY_NO_INDICES,
         ey_lt(graph, figures[KEPT], ey_index_as(graph, work->room, figures[KEPT]->dtype)),
         is_first);
  ey_index_t block = ey_begin_steps(group, ey_count_runs(graph, work->chunk, BLOCK), NULL);
  ey_begin_steps(group, one, ey_index_value(graph, ey_each(graph, work->goes_on), zero, one));
  load_block(work, block);
  compare_within_block(work);
  compare_with_kept(work);
  merge_words(work);
  list_survivors(work);
  keep_survivors(work);
  ey_end_steps(group);
  ey_end_steps(group);
  ey_put(group, work->progress, figure_at(graph, group->position, KEPT),
         ey_each(graph, work->count), is_first);
  ey_put(group, work->progress, figure_at(graph, group->position, DONE),
         ey_plus(graph, figures[DONE], 1), is_first);
}

// The next chunk's candidates, less those that overlap a box that is kept.
static ey_node_t *sift_chunk(const suppressor_t *work, ey_indices_t rows) {
  ey_graph_t *graph = work->graph;
  ey_indices_t shape = ey_indices_insert(graph, rows, 2, work->chunk), at = ey_axes(graph, shape);
  ey_indices_t row = ey_indices_part(at, 0, 2);
  ey_index_t position =
      in_chunk(work, ey_load(graph, work->progress, figure_at(graph, row, DONE)), at.at[2]);
  // Rounding tells the schedule that an unknown room is large, so that many threads share it.
  ey_index_t slot = ey_axis(graph, ey_index_round_up(graph, work->room, MIN_CHUNK));
  ey_expr_t count = ey_load(graph, work->progress, figure_at(graph, row, KEPT));
  ey_expr_t is_filled = ey_lt(graph, ey_index_as(graph, slot, count->dtype), count);
  ey_box_t box, rival = load_rival(work, row, slot, is_filled);
  for (int i = 0; i < EY_BOX_MEASURES; i++) box.at[i] = load_candidate(work, 2 + i, row, position);
  ey_expr_t is_beaten = ey_reduce(graph, EY_OP_or, EY_INDICES(slot),
                                  ey_and(graph, is_filled, overlap(work, &box, &rival)));
  ey_expr_t number = load_candidate(work, 0, row, position);
  return ey_compute(
      graph, shape,
      ey_select(graph, ey_and(graph, is_beaten, ey_not(graph, ey_is_negative(graph, number))),
                ey_number(graph, number, BEATEN), number));
}

// A chunk that the candidates do not reach has no rows, and so no work.
static void suppress_chunk(suppressor_t *work, int number, int size) {
  ey_graph_t *graph = work->graph;
  ey_index_t total = ey_operand(work->composite, 0)->shape.at[2];
  ey_index_t is_reached = ey_flag_at_most(
      graph, ey_index_sub(graph, ey_index_scale(graph, work->chunk, number), total), -1);
  ey_indices_t rows = ey_indices_part(work->composite->shape, 0, 2);
  if (number) rows.at[0] = ey_index_mul(graph, rows.at[0], is_reached);
  if (ey_is_int(rows.at[0], 0)) return;
  work->candidates = number ? sift_chunk(work, rows) : NULL;
  ey_node_t **states[] = {&work->kept, &work->rivals, &work->progress};
  for (size_t i = 0; i < EY_COUNT_OF(states); i++)
    if ((*states[i])->kind != EY_NODE_STATE) *states[i] = ey_state(graph, *states[i]);
  work->group = ey_begin_workgroups(graph, rows, size);
  work->member = ey_index_mod(graph, work->group->thread, ey_int(graph, BLOCK));
  work->has_member = ey_within(graph, work->group->thread, ey_int(graph, BLOCK));
  make_shared_tensors(work);
  suppress_in_blocks(work);
  ey_node_t *update = ey_end_workgroups(work->group);
  for (size_t i = 0; i < EY_COUNT_OF(states); i++)
    *states[i] = ey_updated(graph, update, *states[i]);
}

ey_node_t *ey_spread_suppression(ey_graph_t *graph, const ey_gpu_t *gpu,
                                 const ey_node_t *composite) {
  ey_indices_t shape = composite->shape;
  ey_index_t room = shape.at[2], total = ey_operand(composite, 0)->shape.at[2];
  bool has_few_rows =
      EY_MAX(shape.at[0]->low, 1) * ey_estimate(shape.at[1]) <= gpu->compute_units / MAX_CHUNKS;
  int chunks = has_few_rows && room->high > MIN_CHUNK ? MAX_CHUNKS : 1;
  ey_index_t chunk = ey_count_runs(graph, total, chunks);
  if (chunks > 1) chunk = ey_index_max(graph, chunk, ey_int(graph, MIN_CHUNK));
  suppressor_t work = {graph, composite, .room = room,
                       .chunk = ey_index_round_up(graph, chunk, BLOCK)};
  work.kept = ey_compute(graph, shape, ey_integer(graph, EY_I64, -1));
  work.rivals = ey_blank_state(graph, ey_operand(composite, 2)->dtype,
                               ey_indices_insert(graph, shape, 2, ey_int(graph, EY_BOX_MEASURES)));
  work.progress = ey_blank_state(graph, ey_position_dtype(ey_index_offset(graph, room, BLOCK)),
                                 ey_indices_with(shape, 2, ey_int(graph, FIGURES)));
  int size = ey_power_of_two(EY_MAX((double)room->high, MIN_WORKGROUP),
                             EY_MIN(gpu->max_threads, BLOCK * BLOCK));
  for (int i = 0; i < chunks; i++) suppress_chunk(&work, i, size);
  return work.kept;
}
