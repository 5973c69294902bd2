// Simplified indices keep their values, and what is proved about them is true.
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "base/hash.h"
#include "compiler/graph/rewrite.h"

enum { LEAVES = 5, POINTS = 40, FORMULAS = 4000 };

// An index beside its value at each point, worked out with no simplification.
typedef struct {
  ey_index_t index;
  int64_t values[POINTS];
} sample_t;

typedef struct {
  ey_arena_t arena;
  ey_graph_t *graph;
  uint64_t random;
  sample_t leaves[LEAVES];  // two symbols, then three axes
} fixture_t;

static int64_t below(fixture_t *fixture, int64_t limit) {
  fixture->random = ey_hash_word(fixture->random, 1);
  return (int64_t)(fixture->random % (uint64_t)limit);
}

static int set_up(void **state) {
  static fixture_t fixture;
  fixture = (fixture_t){0};
  ey_graph_t *graph = fixture.graph = ey_graph_create(&fixture.arena);
  sample_t *leaves = fixture.leaves;
  leaves[0].index = ey_symbol(graph, "m", 0, EY_MAX_SIZE);
  leaves[1].index = ey_symbol(graph, "n", 0, EY_MAX_SIZE);
  leaves[2].index = ey_axis(graph, leaves[0].index);
  leaves[3].index = ey_axis(graph, ey_int(graph, 4));
  leaves[4].index = ey_axis(graph, ey_int(graph, 12));
  for (int i = 0; i < POINTS; i++) {
    leaves[0].values[i] = 1 + below(&fixture, 9);
    leaves[1].values[i] = 1 + below(&fixture, 9);
    leaves[2].values[i] = below(&fixture, leaves[0].values[i]);
    leaves[3].values[i] = below(&fixture, 4);
    leaves[4].values[i] = below(&fixture, 12);
  }
  *state = &fixture;
  return 0;
}

static int tear_down(void **state) {
  ey_arena_free(&((fixture_t *)*state)->arena);
  return 0;
}

static sample_t number(fixture_t *fixture, int64_t value) {
  sample_t sample = {ey_int(fixture->graph, value)};
  for (int i = 0; i < POINTS; i++) sample.values[i] = value;
  return sample;
}

static int64_t apply(int64_t operation, int64_t x, int64_t y) {
  const int64_t results[] = {
      x + y, x - y, EY_MIN(x, y), EY_MAX(x, y), x * y, ey_floor_div(x, y), ey_floor_mod(x, y)};
  return results[operation];
}

static sample_t random_formula(fixture_t *fixture, int depth) {
  static ey_index_t (*const builders[])(ey_graph_t *, ey_index_t, ey_index_t) = {
      ey_index_add, ey_index_sub, ey_index_min, ey_index_max,
      ey_index_mul, ey_index_div, ey_index_mod};
  static const int64_t factors[] = {2, 3, 4, 6, 8, 12};
  if (depth == 0)
    return below(fixture, 4) ? fixture->leaves[below(fixture, LEAVES)]
                             : number(fixture, below(fixture, 20) - 6);
  int64_t operation = below(fixture, 3) ? below(fixture, 7) : 0;
  sample_t x = random_formula(fixture, depth - 1);
  sample_t y = operation < 4       ? random_formula(fixture, (int)below(fixture, depth))
               : below(fixture, 3) ? number(fixture, factors[below(fixture, 6)])
                                   : fixture->leaves[below(fixture, 2)];
  x.index = builders[operation](fixture->graph, x.index, y.index);
  for (int i = 0; i < POINTS; i++) x.values[i] = apply(operation, x.values[i], y.values[i]);
  return x;
}

static int64_t evaluate(const fixture_t *fixture, ey_index_t index, int point);

static int64_t evaluate_atom(const fixture_t *fixture, const ey_atom_t *atom, int point) {
  static const int operations[] = {
      [EY_ATOM_MIN] = 2, [EY_ATOM_MAX] = 3, [EY_ATOM_DIV] = 5, [EY_ATOM_MOD] = 6};
  for (int i = 0; i < LEAVES; i++)
    if (fixture->leaves[i].index == atom->index) return fixture->leaves[i].values[point];
  return apply(operations[atom->kind], evaluate(fixture, atom->x, point),
               evaluate(fixture, atom->y, point));
}

static int64_t evaluate(const fixture_t *fixture, ey_index_t index, int point) {
  int64_t sum = index->constant;
  for (int i = 0; i < index->term_count; i++) {
    int64_t product = index->terms[i].coefficient;
    for (int j = 0; j < index->terms[i].count; j++)
      product *= evaluate_atom(fixture, index->terms[i].factors[j], point);
    sum += product;
  }
  return sum;
}

static void simplifying_keeps_values_within_their_ranges(void **state) {
  fixture_t *fixture = *state;
  for (int i = 0; i < FORMULAS; i++) {
    sample_t sample = random_formula(fixture, 1 + i % 6);
    for (int point = 0; point < POINTS; point++) {
      assert_int_equal(evaluate(fixture, sample.index, point), sample.values[point]);
      assert_true(sample.index->low <= sample.values[point] &&
                  sample.values[point] <= sample.index->high);
    }
  }
}

static void what_is_proved_holds(void **state) {
  fixture_t *fixture = *state;
  int proved = 0;
  for (int i = 0; i < FORMULAS; i++) {
    sample_t x = random_formula(fixture, i % 4), y = random_formula(fixture, i % 3);
    if (!ey_proves_at_most(fixture->graph, x.index, y.index)) continue;
    proved++;
    for (int point = 0; point < POINTS; point++) assert_true(x.values[point] <= y.values[point]);
  }
  assert_true(proved > FORMULAS / 20);
}

static void a_reshape_and_its_inverse_cancel(void **state) {
  fixture_t *fixture = *state;
  ey_graph_t *graph = fixture->graph;
  ey_index_t m = fixture->leaves[0].index, n = fixture->leaves[1].index;
  ey_indices_t shape = {4, {m, ey_int(graph, 12), ey_index_add(graph, m, n), ey_int(graph, 64)}};
  ey_indices_t axes = ey_axes(graph, shape);
  assert_true(ey_same_indices(ey_unravel(graph, ey_ravel(graph, axes, shape), shape), axes));
  ey_index_t offset = ey_axis(graph, ey_product(graph, shape));
  assert_ptr_equal(ey_ravel(graph, ey_unravel(graph, offset, shape), shape), offset);
}

static void a_slice_to_the_largest_integer_ends_at_the_size(void **state) {
  fixture_t *fixture = *state;
  ey_graph_t *graph = fixture->graph;
  ey_index_t size = ey_index_mul(graph, fixture->leaves[0].index, fixture->leaves[1].index);
  assert_ptr_equal(ey_index_min(graph, ey_int(graph, INT64_MAX), size), size);
}

static void overflow(void *graph) { ey_index_scale(graph, ey_int(graph, INT64_MAX), 2); }

static void an_overflowing_size_is_an_error(void **state) {
  fixture_t *fixture = *state;
  ey_status_t status = ey_arena_run(&fixture->arena, overflow, fixture->graph);
  assert_int_equal(ey_status_code(status), EY_OUT_OF_RANGE);
  ey_status_free(status);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void) {
  const struct CMUnitTest tests[] = {
      TEST(simplifying_keeps_values_within_their_ranges),
      TEST(what_is_proved_holds),
      TEST(a_reshape_and_its_inverse_cancel),
      TEST(a_slice_to_the_largest_integer_ends_at_the_size),
      TEST(an_overflowing_size_is_an_error),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
