#include "compiler/host/levels.h"

#include <stdlib.h>

#define MOST_LEVELS_MOVED 3

typedef struct {
  ey_step_t *step;
  int level, position;
  int last_read;  // the greatest level that reads it so far
} entry_t;

static int compare(const void *first, const void *second) {
  const entry_t *x = first, *y = second;
  return x->level != y->level ? x->level - y->level : x->position - y->position;
}

// The entries of what a step reads, with NULL for what has none.
static entry_t **find_inputs(ey_plan_t *plan, const ey_map_t *entries, const ey_step_t *step,
                             int *count) {
  ey_nodes_t nodes = step->kernel ? step->bindings : step->node->inputs;
  entry_t **inputs = EY_NEW_ARRAY(plan->graph->arena, entry_t *, *count = nodes.count);
  for (int i = 0; i < nodes.count; i++) inputs[i] = ey_map_get(entries, nodes.items[i]);
  return inputs;
}

// An update that went before a reader of its tensor would need a copy. Those of a cache are known
// to be read only directly.
static int least_for_update(const ey_map_t *entries, const ey_node_t *update, int highest) {
  int least = 0;
  for (int i = 0; i < ey_state_count(update); i++) {
    if (!update->inputs.items[i]->inputs.count) continue;
    const ey_node_t *state = update->inputs.items[i], *initial = state->inputs.items[0];
    const entry_t *own = ey_map_get(entries, state), *source = ey_map_get(entries, initial);
    if (!initial->is_exclusive || !source || !own) return highest;
    least = EY_MAX(least, EY_MAX(source->last_read, own->level));
  }
  return least;
}

void ey_order_by_levels(ey_plan_t *plan, ey_step_t **steps, int count) {
  entry_t *all = EY_NEW_ARRAY(plan->graph->arena, entry_t, count);
  ey_map_t entries = {plan->graph->arena};
  for (int i = 0, highest = 0, floor = 0; i < count; i++) {
    ey_step_t *step = steps[i];
    if (ey_is_effect(step->node) || (i && step->home != steps[i - 1]->home)) floor = ++highest;
    int level = EY_MAX(floor, highest - MOST_LEVELS_MOVED), input_count;
    entry_t **inputs = find_inputs(plan, &entries, step, &input_count);
    for (int j = 0; j < input_count; j++)
      if (inputs[j]) level = EY_MAX(level, inputs[j]->level + (step->kernel != NULL));
    level = EY_MAX(level, least_for_update(&entries, step->node, highest));
    for (int j = 0; j < input_count; j++)
      if (inputs[j]) inputs[j]->last_read = EY_MAX(inputs[j]->last_read, level);
    all[i] = (entry_t){step, level, i};
    ey_map_put(&entries, step->node, &all[i]);
    highest = EY_MAX(highest, level);
    if (ey_is_effect(step->node)) floor = level;
  }
  qsort(all, (size_t)count, sizeof *all, compare);
  for (int i = 0; i < count; i++) steps[i] = all[i].step;
}
