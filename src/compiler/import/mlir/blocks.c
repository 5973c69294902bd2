// Branches between blocks, of any pattern, as a state machine:
//
//   run the first block, which sets `next`
//   while next is not the exit:
//     run block number `next`, which sets `next` and the arguments of the block that it names
//
// The state has a slot for each block argument, for each value that another block reads, and for
// each result. Their types are found first, by importing every block once and dropping the nodes.
#include <stdlib.h>

#include "compiler/import/mlir/importer.h"

enum { MAX_BLOCKS = 256, MAX_SLOTS = 4096 };

typedef struct {
  const ey_mlir_region_t *source;  // NULL for the exit, whose arguments are the results
  ey_mlir_definitions_t slots;     // its arguments, and then its values that other blocks read
  int argument_count;
  bool is_reached;
} block_t;

typedef struct {
  ey_mlir_importer_t *importer;
  EY_LIST(block_t) blocks;  // the exit is the last
  EY_LIST(int) reached;
  ey_mlir_definitions_t slots;  // of the blocks that are reached, but for the first
} machine_t;

static int exit_of(const machine_t *machine) { return machine->blocks.count - 1; }

static const ey_mlir_operation_t *terminator_of(const machine_t *machine, int block) {
  const ey_mlir_region_t *source = machine->blocks.items[block].source;
  if (!source->operations.count)
    ey_fail(machine->importer->graph, EY_INVALID_ARGUMENT, "a block has no operations");
  return source->operations.items[source->operations.count - 1];
}

static void add_block(machine_t *machine, const ey_mlir_region_t *source) {
  ey_graph_t *graph = machine->importer->graph;
  block_t block = {source, .argument_count = source->arguments.count};
  for (int i = 0; i < block.argument_count; i++)
    EY_PUSH(graph->arena, block.slots, source->arguments.items[i]);
  for (int i = 0; i < source->operations.count; i++) {
    const ey_mlir_definitions_t *results = &source->operations.items[i]->results;
    for (int j = 0; j < results->count; j++)
      if (results->items[j]->is_used_in_other_blocks)
        EY_PUSH(graph->arena, block.slots, results->items[j]);
  }
  for (int i = 0; machine->blocks.count && i < block.slots.count; i++)
    block.slots.items[i]->value = NULL;
  EY_PUSH(graph->arena, machine->blocks, block);
  if (machine->blocks.count > MAX_BLOCKS)
    ey_fail(graph, EY_UNIMPLEMENTED, "a region can have at most %d blocks", MAX_BLOCKS);
}

// ---- Where a terminator goes ----

typedef struct {
  int target;
  ey_mlir_values_t arguments;
  ey_expr_t condition;  // on which it is taken. NULL for the last edge, which takes what is left.
} edge_t;

typedef EY_LIST(edge_t) edges_t;

static int find_block(const machine_t *machine, const char *label) {
  for (int i = 1; i < exit_of(machine); i++)
    if (!strcmp(machine->blocks.items[i].source->label, label)) return i;
  ey_fail(machine->importer->graph, EY_INVALID_ARGUMENT,
          "no block that can be branched to is called %s", label);
}

// The custom form of cf.switch lists `number: ^label`, and the generic one has an attribute.
static int64_t case_value(ey_graph_t *graph, const ey_mlir_operation_t *operation, int position) {
  const ey_mlir_item_t *dense = ey_mlir_find_in(&operation->items, "case_values");
  if (dense && dense->kind == EY_MLIR_DENSE) {
    ey_strings_t numbers =
        ey_split(graph->arena, ey_arena_string(graph->arena, dense->text, dense->length), ',');
    if (position < numbers.count)
      return strtoll(numbers.items[position] + strspn(numbers.items[position], "[ "), NULL, 10);
  }
  const ey_mlir_item_t *cases = ey_mlir_nth(&operation->items, EY_MLIR_GROUP, 0);
  const ey_mlir_item_t *number = cases ? ey_mlir_nth(cases, EY_MLIR_INTEGER, position) : NULL;
  if (!number) ey_fail(graph, EY_INVALID_ARGUMENT, "case %d has no value", position);
  return number->integer;
}

// The operands are any condition, and then the arguments of each successor in turn.
static edges_t edges_of(const machine_t *machine, int block, ey_mlir_values_t operands) {
  ey_graph_t *graph = machine->importer->graph;
  const ey_mlir_operation_t *operation = terminator_of(machine, block);
  ey_mlir_blame(machine->importer, operation);
  edges_t edges = {0};
  int count = operation->successors.count, next = strcmp(operation->name, "cf.br") != 0;
  if (!count) EY_PUSH(graph->arena, edges, {exit_of(machine), operands});
  if (!count) return edges;
  for (int i = 0; i < count; i++) {
    int target = find_block(machine, operation->successors.items[i]);
    int taken = machine->blocks.items[target].argument_count;
    if (next + taken <= operands.count)
      EY_PUSH(graph->arena, edges, {target, {operands.items + next, taken}});
    next += taken;
  }
  ey_require_count(graph, operands.count, next, "operands");
  if (!strcmp(operation->name, "cf.switch")) {
    ey_expr_t flag = ey_mlir_only(graph, operands.items[0]).real;
    edge_t otherwise = edges.items[0];
    for (int i = 0; i + 1 < count; i++) {
      edges.items[i] = edges.items[i + 1];
      edges.items[i].condition =
          ey_eq(graph, flag, ey_integer(graph, flag->dtype, case_value(graph, operation, i)));
    }
    edges.items[count - 1] = otherwise;
    return edges;
  }
  ey_require_count(graph, count, strcmp(operation->name, "cf.br") ? 2 : 1, "successors");
  if (count == 2) edges.items[0].condition = ey_mlir_only(graph, operands.items[0]).real;
  return edges;
}

static edges_t run_block(const machine_t *machine, int number) {
  const block_t *block = &machine->blocks.items[number];
  ey_mlir_values_t arguments = {0};
  for (int i = 0; i < block->argument_count; i++)
    EY_PUSH(machine->importer->graph->arena, arguments, block->slots.items[i]->value);
  return edges_of(machine, number, ey_mlir_run_block(machine->importer, block->source, arguments));
}

// ---- Finding the slots ----

static void note_targets(machine_t *machine, edges_t edges) {
  ey_arena_t *arena = machine->importer->graph->arena;
  for (const edge_t *edge = edges.items; edge < edges.items + edges.count; edge++) {
    block_t *block = &machine->blocks.items[edge->target];
    if (block->is_reached) continue;
    block->is_reached = true;
    if (block->source) EY_PUSH(arena, machine->reached, edge->target);
    for (; block->argument_count < edge->arguments.count; block->argument_count++)
      EY_PUSH(arena, block->slots, EY_NEW(arena, ey_mlir_definition_t));
    for (int i = 0; i < edge->arguments.count; i++)
      block->slots.items[i]->value = edge->arguments.items[i];
    EY_PUSH_ALL(arena, machine->slots, block->slots);
  }
}

static ey_mlir_values_t slot_values(const machine_t *machine) {
  ey_graph_t *graph = machine->importer->graph;
  ey_mlir_values_t values = {0};
  for (int i = 0; i < machine->slots.count; i++) {
    if (!machine->slots.items[i]->value)
      ey_fail(graph, EY_INVALID_ARGUMENT, "a terminator has results");
    EY_PUSH(graph->arena, values, machine->slots.items[i]->value);
  }
  return values;
}

static void set_slots(const machine_t *machine, ey_mlir_values_t models, ey_node_t **nodes) {
  ey_mlir_values_t values = ey_mlir_unflatten(machine->importer->graph, models, &nodes);
  for (int i = 0; i < values.count; i++) machine->slots.items[i]->value = values.items[i];
}

// Lists the slots, and fills them with zeros of their types.
static void find_slots(machine_t *machine, edges_t first) {
  ey_graph_t *graph = machine->importer->graph;
  const ey_region_t *dropped = ey_region_begin(graph);
  note_targets(machine, first);
  for (int i = 0; i < machine->reached.count; i++)
    note_targets(machine, run_block(machine, machine->reached.items[i]));
  ey_nodes_t nodes = {0};
  ey_mlir_values_t models = slot_values(machine);
  ey_mlir_flatten(graph, models, &nodes);
  ey_region_end(graph, NULL, 0);
  if (!machine->blocks.items[exit_of(machine)].is_reached)
    ey_fail(graph, EY_INVALID_ARGUMENT, "the region never returns");
  if (nodes.count > MAX_SLOTS)
    ey_fail(graph, EY_UNIMPLEMENTED, "at most %d values can pass between blocks", MAX_SLOTS);
  for (int i = 0; i < nodes.count; i++) {
    ey_indices_t shape = nodes.items[i]->shape;
    for (int axis = 0; axis < shape.count; axis++)
      if (!ey_is_static(shape.at[axis]) && shape.at[axis]->id >= dropped->first_id)
        ey_fail(graph, EY_UNIMPLEMENTED,
                "the sizes of a value that passes between blocks must be known in the first");
    nodes.items[i] = ey_zeros(graph, nodes.items[i]->dtype, shape);
  }
  set_slots(machine, models, nodes.items);
}

// ---- Running ----

// The state is whether to go on, the next block's number, and then the slots.
enum { GOES_ON, NEXT, FIRST_SLOT };

static ey_nodes_t state_after(const machine_t *machine, const edge_t *edge) {
  ey_graph_t *graph = machine->importer->graph;
  const block_t *target = &machine->blocks.items[edge->target];
  ey_require_count(graph, edge->arguments.count, target->argument_count, "results");
  ey_mlir_values_t values = slot_values(machine);
  for (int i = 0; i < values.count; i++)
    for (int j = 0; j < target->argument_count; j++)
      if (machine->slots.items[i] == target->slots.items[j])
        values.items[i] = edge->arguments.items[j];
  ey_nodes_t state = {0};
  EY_PUSH(graph->arena, state, ey_scalar(graph, ey_bits(graph, EY_BOOL, target->source != NULL)));
  EY_PUSH(graph->arena, state, ey_scalar(graph, ey_integer(graph, EY_I32, edge->target)));
  ey_mlir_flatten(graph, values, &state);
  return state;
}

static ey_nodes_t results_of(ey_graph_t *graph, ey_node_t *node) {
  ey_nodes_t results = {0};
  for (int i = 0; i < node->result_types.count; i++)
    EY_PUSH(graph->arena, results, ey_result(graph, node, i));
  return results;
}

static ey_nodes_t take_an_edge(const machine_t *machine, const edge_t *edges, int count) {
  ey_graph_t *graph = machine->importer->graph;
  if (count == 1) return state_after(machine, edges);
  int half = count / 2;
  ey_expr_t is_in_first = edges[0].condition;
  for (int i = 1; i < half; i++) is_in_first = ey_or(graph, is_in_first, edges[i].condition);
  ey_region_t *regions[2];
  for (int i = 0; i < 2; i++) {
    regions[i] = ey_region_begin(graph);
    ey_nodes_t state = take_an_edge(machine, edges + (i ? half : 0), i ? count - half : half);
    ey_region_end(graph, state.items, state.count);
  }
  return results_of(graph, ey_if(graph, ey_scalar(graph, is_in_first), regions[0], regions[1]));
}

// Runs whichever of these blocks `state` names.
static ey_nodes_t run_a_block(const machine_t *machine, ey_mlir_values_t models, ey_nodes_t state,
                              const int *blocks, int count) {
  ey_graph_t *graph = machine->importer->graph;
  if (count == 1) {
    set_slots(machine, models, state.items + FIRST_SLOT);
    edges_t edges = run_block(machine, *blocks);
    return take_an_edge(machine, edges.items, edges.count);
  }
  int half = count / 2;
  ey_expr_t next = ey_each(graph, state.items[NEXT]), is_in_first = ey_bits(graph, EY_BOOL, false);
  for (int i = 0; i < half; i++)
    is_in_first = ey_or(graph, is_in_first, ey_eq(graph, next, ey_number(graph, next, blocks[i])));
  ey_region_t *regions[2];
  for (int i = 0; i < 2; i++) {
    regions[i] = ey_region_begin(graph);
    ey_nodes_t after =
        run_a_block(machine, models, state, blocks + (i ? half : 0), i ? count - half : half);
    ey_region_end(graph, after.items, after.count);
  }
  return results_of(graph, ey_if(graph, ey_scalar(graph, is_in_first), regions[0], regions[1]));
}

static ey_nodes_t run_until_exit(const machine_t *machine, ey_mlir_values_t models,
                                 ey_nodes_t initial) {
  ey_graph_t *graph = machine->importer->graph;
  ey_region_t *body = ey_loop_body_begin(graph);
  ey_nodes_t state = {0};
  for (int i = 0; i < initial.count; i++)
    EY_PUSH(graph->arena, state, ey_argument(graph, ey_type_of(initial.items[i]), NULL));
  state = run_a_block(machine, models, state, machine->reached.items, machine->reached.count);
  ey_region_end(graph, state.items, state.count);
  return results_of(graph, ey_while(graph, initial.items, body));
}

ey_mlir_values_t ey_mlir_run_blocks(ey_mlir_importer_t *importer, const ey_mlir_region_t *region,
                                    ey_mlir_values_t arguments) {
  ey_graph_t *graph = importer->graph;
  if (importer->body)
    ey_fail(graph, EY_UNIMPLEMENTED, "a scalar body must be one block; use scf.if");
  machine_t machine = {importer};
  for (const ey_mlir_region_t *block = region; block; block = block->next)
    add_block(&machine, block);
  EY_PUSH(graph->arena, machine.blocks, {0});
  edges_t first = edges_of(&machine, 0, ey_mlir_run_block(importer, region, arguments));
  if (first.items[0].target == exit_of(&machine)) return first.items[0].arguments;
  find_slots(&machine, first);
  ey_mlir_values_t models = slot_values(&machine);
  ey_nodes_t initial = take_an_edge(&machine, first.items, first.count), zeros = {0};
  ey_mlir_flatten(graph, models, &zeros);
  ey_require_count(graph, initial.count - FIRST_SLOT, zeros.count,
                   "tensors that pass between blocks");
  set_slots(&machine, models, run_until_exit(&machine, models, initial).items + FIRST_SLOT);
  const block_t *last = &machine.blocks.items[exit_of(&machine)];
  ey_mlir_values_t results = {0};
  for (int i = 0; i < last->slots.count; i++)
    EY_PUSH(graph->arena, results, last->slots.items[i]->value);
  return results;
}
