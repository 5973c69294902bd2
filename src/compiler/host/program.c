// The parts of a host program that lie between blocks: inputs, outputs, control flow and effects.
#include "compiler/host/program.h"

#include "compiler/graph/print.h"
#include "compiler/host/loop_kernel.h"
#include "compiler/host/preparer.h"

static void assemble_sequence(ey_program_t *program, const ey_region_t *region);

static uint32_t new_buffer(ey_program_t *program, ey_storage_t *storage) {
  storage->has_buffer = true;
  return storage->buffer = program->assembler->buffer_count++;
}

static uint32_t buffer_of(ey_program_t *program, ey_node_t *node) {
  ey_assembler_t *assembler = program->assembler;
  const ey_storage_t *storage = ey_storage_of(program->plan, node);
  if (!storage->is_constant) return storage->buffer;
  EY_ASSEMBLE(assembler, EY_VM_CONSTANT, assembler->buffer_count,
              ey_module_constant(assembler->module, storage->node));
  return assembler->buffer_count++;
}

static uint32_t allocate(ey_program_t *program, ey_storage_t *storage) {
  ey_assembler_t *assembler = program->assembler;
  uint32_t bytes = ey_register(assembler, ey_byte_size(assembler->graph, storage->node));
  EY_ASSEMBLE(assembler, EY_VM_ALLOCATE, new_buffer(program, storage), bytes);
  return storage->buffer;
}

static uint32_t read_first_element(ey_program_t *program, ey_node_t *node) {
  ey_assembler_t *assembler = program->assembler;
  EY_ASSEMBLE(assembler, EY_VM_READ, assembler->integer_count, buffer_of(program, node),
              node->dtype);
  assembler->module->statistics.waits++;
  return assembler->integer_count++;
}

// Defines `size` if it is a new symbol, and otherwise checks it.
static void bind_size(ey_assembler_t *assembler, ey_index_t size, uint32_t integer,
                      const char *message) {
  if (ey_is_undefined(assembler, size))
    ey_define_checked(assembler, size, integer, message);
  else
    ey_assemble_require(assembler, EY_VM_REQUIRE_EQUAL, integer, ey_register(assembler, size),
                        message);
}

static void bind_input_size(ey_program_t *program, const ey_node_t *argument, int input, int axis) {
  ey_assembler_t *assembler = program->assembler;
  ey_index_t size = argument->shape.at[axis];
  uint32_t integer = assembler->integer_count++;
  EY_ASSEMBLE(assembler, EY_VM_INPUT_SIZE, integer, (uint32_t)input, (uint32_t)axis);
  const char *message = ey_arena_format(
      assembler->graph->arena, "dimension %d of input %d \"%s\" %s %s", axis, input, argument->name,
      ey_is_undefined(assembler, size) ? "is out of range for" : "must match the other inputs'",
      ey_index_text(assembler->graph, size));
  bind_size(assembler, size, integer, message);
}

static void assemble_inputs(ey_program_t *program, ey_nodes_t arguments) {
  for (int i = 0; i < arguments.count; i++)
    EY_ASSEMBLE(program->assembler, EY_VM_INPUT,
                new_buffer(program, ey_storage_of(program->plan, arguments.items[i])), (uint32_t)i);
  // Plain symbols go first, since other sizes are formulas in them.
  for (int round = 0; round < 2; round++)
    for (int i = 0; i < arguments.count; i++)
      for (int axis = 0; axis < arguments.items[i]->shape.count; axis++) {
        ey_index_t size = arguments.items[i]->shape.at[axis];
        bool is_symbol = ey_as_atom(size) && ey_as_atom(size)->kind == EY_ATOM_SYMBOL;
        if (!ey_is_static(size) && is_symbol == (round == 0))
          bind_input_size(program, arguments.items[i], i, axis);
      }
}

static void assemble_outputs(ey_program_t *program, const ey_graph_function_t *function) {
  for (int i = 0; i < function->body->results.count; i++) {
    ey_node_t *result = function->body->results.items[i];
    ey_indices_t shape = result->shape;
    shape.count -= function->outputs[i].complex_dtype != EY_DTYPE_NONE;
    ey_words_t sizes = ey_registers(program->assembler, shape);
    EY_ASSEMBLE(program->assembler, EY_VM_OUTPUT, (uint32_t)i, buffer_of(program, result));
    ey_words(program->assembler, sizes);
  }
}

static void release(ey_program_t *program, const ey_storage_t *storage) {
  if (storage->has_buffer) EY_ASSEMBLE(program->assembler, EY_VM_RELEASE, storage->buffer);
}

// Gives registers to the symbols that an if or a while defines, and marks them in the map.
static ey_map_t define_result_sizes(ey_program_t *program, const ey_step_t *step) {
  ey_assembler_t *assembler = program->assembler;
  ey_map_t varying = {assembler->graph->arena};
  for (int i = 0; i < step->results.count; i++) {
    ey_indices_t shape = step->results.items[i]->node->shape;
    new_buffer(program, step->results.items[i]);
    for (int axis = 0; axis < shape.count; axis++) {
      if (!ey_is_undefined(assembler, shape.at[axis])) continue;
      ey_define_symbol(assembler, shape.at[axis], assembler->integer_count++);
      ey_map_put(&varying, shape.at[axis], shape.at[axis]);
    }
  }
  return varying;
}

// Every new size is worked out before any is assigned, since each may depend on the old ones.
static void pass_sizes(ey_program_t *program, const ey_step_t *step, const ey_map_t *varying,
                       ey_nodes_t values) {
  ey_assembler_t *assembler = program->assembler;
  ey_map_t assigned = {assembler->graph->arena};
  ey_words_t moves = {0};
  for (int i = 0; i < values.count; i++)
    for (int axis = 0; axis < values.items[i]->shape.count; axis++) {
      ey_index_t target = step->results.items[i]->node->shape.at[axis];
      ey_index_t size = values.items[i]->shape.at[axis];
      ey_index_t expected = ey_map_get(varying, target) ? ey_map_get(&assigned, target) : target;
      if (size == expected) continue;
      uint32_t integer = ey_register(assembler, size);
      if (expected) {
        ey_assemble_require(assembler, EY_VM_REQUIRE_EQUAL, integer,
                            ey_register(assembler, expected), step->node->name);
        continue;
      }
      ey_map_put(&assigned, target, size);
      EY_ASSEMBLE(assembler, EY_VM_MOVE, assembler->integer_count, integer);
      EY_PUSH(assembler->graph->arena, moves, assembler->integer_count++);
      EY_PUSH(assembler->graph->arena, moves, ey_register(assembler, target));
    }
  for (int i = 0; i < moves.count; i += 2)
    EY_ASSEMBLE(assembler, EY_VM_MOVE, moves.items[i + 1], moves.items[i]);
  ey_forget_indices(assembler);
}

// Moves values into a step's results, dropping the references that `from` held, so that a loop can
// update what it carries in place.
static void pass_values(ey_program_t *program, const ey_step_t *step, const ey_map_t *varying,
                        ey_nodes_t values, const ey_sequence_t *from) {
  ey_assembler_t *assembler = program->assembler;
  pass_sizes(program, step, varying, values);
  for (int i = 0; i < values.count; i++)
    EY_ASSEMBLE(assembler, EY_VM_ALIAS, step->results.items[i]->buffer,
                buffer_of(program, values.items[i]));
  for (int i = 0; i < values.count; i++) {
    ey_storage_t *storage = ey_storage_of(program->plan, values.items[i]);
    if (from && storage->home == from) release(program, storage);
  }
}

static int jump_if_zero(ey_assembler_t *assembler, uint32_t integer) {
  EY_ASSEMBLE(assembler, EY_VM_JUMP_IF_ZERO, integer, 0);
  return assembler->code.count - 1;
}

static void assemble_if(ey_program_t *program, const ey_step_t *step) {
  ey_assembler_t *assembler = program->assembler;
  ey_map_t varying = define_result_sizes(program, step);
  uint32_t condition = step->size_test ? ey_register(assembler, step->size_test)
                                       : read_first_element(program, step->node->inputs.items[0]);
  int skip = jump_if_zero(assembler, condition);
  for (int i = 0; i < 2; i++) {
    const ey_region_t *branch = step->node->regions[i];
    assemble_sequence(program, branch);
    pass_values(program, step, &varying, branch->results, ey_sequence_of(program->plan, branch));
    if (i == 0) EY_ASSEMBLE(assembler, EY_VM_JUMP, 0);
    ey_land_here(assembler, skip);
    skip = assembler->code.count - 1;
  }
}

// A second reference would make the first update in the loop work on a copy.
static void let_go_of_initial_values(ey_program_t *program, const ey_step_t *loop) {
  for (int i = 0; i < loop->node->inputs.count; i++) {
    ey_storage_t *initial = ey_storage_of(program->plan, loop->node->inputs.items[i]);
    if (ey_loop_consumes(program->plan, loop, initial))
      EY_ASSEMBLE(program->assembler, EY_VM_RELEASE, initial->buffer);
  }
}

// A size that changes between iterations stays in the register of the loop's result.
static void define_argument_sizes(ey_assembler_t *assembler, const ey_node_t *argument,
                                  const ey_node_t *result) {
  for (int axis = 0; axis < argument->shape.count; axis++)
    if (argument->shape.at[axis] != result->shape.at[axis])
      ey_define_symbol(assembler, argument->shape.at[axis],
                       ey_register(assembler, result->shape.at[axis]));
}

// The kernel overwrites what the body changes, so nothing else may share those buffers.
static void dispatch_loop(ey_program_t *program, const ey_step_t *step, ey_step_t *dispatch) {
  const ey_region_t *body = step->node->regions[0];
  for (int i = 0; i < body->arguments.count; i++) {
    ey_storage_t *argument = ey_storage_of(program->plan, body->arguments.items[i]);
    argument->buffer = step->results.items[i]->buffer;
    if (ey_storage_of(program->plan, body->results.items[i]) != argument)
      EY_ASSEMBLE(program->assembler, EY_VM_TAKE, argument->buffer, argument->buffer);
  }
  ey_assemble_block(program, &(ey_sequence_t){.steps = {&dispatch, 1}}, 0, 1);
}

// Runs the loop as one kernel at the sizes that suit that, and says whether those are all sizes.
// The host's own loop may follow, and then finds the condition false.
static bool try_loop_kernel(ey_program_t *program, const ey_step_t *step) {
  ey_assembler_t *assembler = program->assembler;
  ey_graph_t *graph = assembler->graph;
  ey_loop_kernel_t loop = ey_make_loop_kernel(program->plan, program->kernels->target, step);
  if (!loop.step) return false;
  if (ey_is_int(loop.excess, 0)) {
    dispatch_loop(program, step, loop.step);
    return true;
  }
  ey_index_t one = ey_int(graph, 1);
  ey_index_t is_small = ey_index_sub(graph, one, ey_index_min(graph, loop.excess, one));
  int skip = jump_if_zero(assembler, ey_register(assembler, is_small));
  dispatch_loop(program, step, loop.step);
  ey_land_here(assembler, skip);
  return false;
}

// Between iterations, the carried values are in the registers of the loop's results.
static void assemble_while(ey_program_t *program, const ey_step_t *step) {
  ey_assembler_t *assembler = program->assembler;
  const ey_region_t *body = step->node->regions[0];
  ey_map_t varying = define_result_sizes(program, step);
  pass_values(program, step, &varying, step->node->inputs, NULL);
  let_go_of_initial_values(program, step);
  if (try_loop_kernel(program, step)) return;
  uint32_t start = (uint32_t)assembler->code.count, condition = assembler->integer_count++;
  EY_ASSEMBLE(assembler, EY_VM_READ, condition, step->results.items[0]->buffer, EY_BOOL);
  assembler->module->statistics.waits++;
  int exit = jump_if_zero(assembler, condition);
  for (int i = 0; i < body->arguments.count; i++) {
    uint32_t carried = step->results.items[i]->buffer;
    define_argument_sizes(assembler, body->arguments.items[i], step->results.items[i]->node);
    EY_ASSEMBLE(assembler, EY_VM_ALIAS,
                new_buffer(program, ey_storage_of(program->plan, body->arguments.items[i])),
                carried);
    EY_ASSEMBLE(assembler, EY_VM_RELEASE, carried);
  }
  assemble_sequence(program, body);
  pass_values(program, step, &varying, body->results, ey_sequence_of(program->plan, body));
  EY_ASSEMBLE(assembler, EY_VM_JUMP, start);
  ey_land_here(assembler, exit);
}

static void assemble_global_load(ey_program_t *program, const ey_step_t *step) {
  ey_assembler_t *assembler = program->assembler;
  const ey_node_t *node = step->node;
  uint32_t first = assembler->integer_count;
  EY_ASSEMBLE(assembler, EY_VM_GLOBAL_LOAD, (uint32_t)node->number,
              new_buffer(program, step->storage));
  for (int i = 0; i < node->shape.count; i++) ey_word(assembler, assembler->integer_count++);
  for (int i = 0; i < node->shape.count; i++)
    bind_size(assembler, node->shape.at[i], first + (uint32_t)i, node->name);
}

static void assemble_global_store(ey_program_t *program, const ey_node_t *node) {
  ey_node_t *value = node->inputs.items[0];
  ey_words_t sizes = ey_registers(program->assembler, value->shape);
  EY_ASSEMBLE(program->assembler, EY_VM_GLOBAL_STORE, (uint32_t)node->number,
              buffer_of(program, value));
  ey_words(program->assembler, sizes);
}

static void add_tensor(ey_assembler_t *assembler, ey_words_t *words, uint32_t buffer,
                       const ey_node_t *node) {
  ey_arena_t *arena = assembler->graph->arena;
  EY_PUSH(arena, *words, buffer);
  EY_PUSH(arena, *words, node->dtype);
  EY_PUSH(arena, *words, (uint32_t)node->shape.count);
  for (int i = 0; i < node->shape.count; i++)
    EY_PUSH(arena, *words, ey_register(assembler, node->shape.at[i]));
}

static void assemble_host_call(ey_program_t *program, const ey_step_t *step) {
  ey_assembler_t *assembler = program->assembler;
  const ey_node_t *node = step->node;
  ey_words_t tensors = {0};
  for (int i = 0; i < node->inputs.count; i++)
    add_tensor(assembler, &tensors, buffer_of(program, node->inputs.items[i]),
               node->inputs.items[i]);
  for (int i = 0; i < step->results.count; i++)
    add_tensor(assembler, &tensors, allocate(program, step->results.items[i]),
               step->results.items[i]->node);
  uint32_t name = ey_module_string(assembler->module, node->name);
  EY_ASSEMBLE(assembler, EY_VM_HOST_CALL, name, ey_module_string(assembler->module, node->detail),
              (uint32_t)node->inputs.count, (uint32_t)step->results.count);
  ey_words(assembler, tensors);
  assembler->module->statistics.host_calls++;
}

static void assemble_collective(ey_program_t *program, const ey_step_t *step) {
  ey_assembler_t *assembler = program->assembler;
  const ey_collective_t *collective = &step->node->collective;
  ey_node_t *value = step->node->inputs.items[0];
  uint32_t send = buffer_of(program, value), receive = allocate(program, step->storage);
  uint32_t count = ey_register(assembler, ey_product(assembler->graph, value->shape));
  EY_ASSEMBLE(assembler, EY_VM_COLLECTIVE, collective->kind, collective->reduction, value->dtype,
              send, receive, count, (uint32_t)collective->group_count,
              (uint32_t)collective->group_size);
  for (int i = 0; i < collective->group_count * collective->group_size; i++)
    ey_word(assembler, collective->ranks[i]);
}

static void assemble_transfer(ey_program_t *program, const ey_step_t *step) {
  ey_assembler_t *assembler = program->assembler;
  const ey_node_t *node = step->node;
  uint32_t source = buffer_of(program, node->inputs.items[0]);
  uint32_t bytes = ey_register(assembler, ey_byte_size(assembler->graph, node));
  EY_ASSEMBLE(assembler, EY_VM_TRANSFER, new_buffer(program, step->storage), source, bytes,
              (uint32_t)node->number, (uint32_t)node->device);
}

static void assemble_part_call(ey_program_t *program, const ey_step_t *step) {
  ey_assembler_t *assembler = program->assembler;
  ey_arena_t *arena = assembler->graph->arena;
  const ey_node_t *node = step->node;
  const ey_graph_function_t *part = &assembler->graph->functions.items[node->number];
  ey_words_t words = {0};
  for (int i = 0; i < part->given_sizes.count; i++)
    EY_PUSH(arena, words, ey_register(assembler, part->given_sizes.items[i]));
  for (int i = 0; i < node->inputs.count; i++)
    EY_PUSH(arena, words, buffer_of(program, node->inputs.items[i]));
  for (int i = 0; i < step->results.count; i++)
    EY_PUSH(arena, words, new_buffer(program, step->results.items[i]));
  EY_ASSEMBLE(assembler, EY_VM_CALL_PART, (uint32_t)node->device, (uint32_t)node->number,
              (uint32_t)part->given_sizes.count, (uint32_t)node->inputs.count);
  ey_words(assembler, words);
}

static void assemble_requirement(ey_assembler_t *assembler, const ey_node_t *node) {
  uint32_t x = ey_register(assembler, node->sizes[0]), y = ey_register(assembler, node->sizes[1]);
  ey_assemble_require(assembler, node->number ? EY_VM_REQUIRE_EQUAL : EY_VM_REQUIRE_AT_MOST, x, y,
                      node->name);
}

static void assemble_rank(ey_assembler_t *assembler, const ey_node_t *node) {
  EY_ASSEMBLE(assembler, EY_VM_RANK, assembler->integer_count, assembler->integer_count + 1);
  for (int i = 0; i < 2; i++)
    ey_define_symbol(assembler, node->sizes[i], assembler->integer_count++);
}

static void assemble_effect(ey_program_t *program, const ey_step_t *step) {
  const ey_node_t *node = step->node;
  switch (node->kind) {
    case EY_NODE_REQUIRE: assemble_requirement(program->assembler, node); break;
    case EY_NODE_READ_SIZE:
      ey_define_checked(program->assembler, node->sizes[0],
                        read_first_element(program, node->inputs.items[0]), node->name);
      break;
    case EY_NODE_IF: assemble_if(program, step); break;
    case EY_NODE_WHILE: assemble_while(program, step); break;
    case EY_NODE_GLOBAL_LOAD: assemble_global_load(program, step); break;
    case EY_NODE_GLOBAL_STORE: assemble_global_store(program, node); break;
    case EY_NODE_HOST_CALL: assemble_host_call(program, step); break;
    case EY_NODE_TRANSFER: assemble_transfer(program, step); break;
    case EY_NODE_CALL_PART: assemble_part_call(program, step); break;
    case EY_NODE_RANK: assemble_rank(program->assembler, node); break;
    default: assemble_collective(program, step);
  }
}

static bool needs_host(const ey_step_t *step) { return !step->kernel && ey_is_effect(step->node); }

static void assemble_sequence(ey_program_t *program, const ey_region_t *region) {
  const ey_sequence_t *sequence = ey_sequence_of(program->plan, region);
  ey_step_t *const *steps = sequence->steps.items;
  for (int first = 0, end; first < sequence->steps.count; first = end) {
    end = first + 1;
    if (needs_host(steps[first])) {
      assemble_effect(program, steps[first]);
    } else if (steps[first]->kernel) {
      while (end < sequence->steps.count && !needs_host(steps[end])) end++;
      ey_assemble_block(program, sequence, first, end);
    }
    for (int i = first; i < end; i++)
      for (int j = 0; j < steps[i]->dying.count; j++) release(program, steps[i]->dying.items[j]);
  }
}

static void assemble_part(ey_program_t *program, const ey_graph_function_t *part) {
  ey_assembler_t *assembler = program->assembler;
  const ey_region_t *body = part->body;
  EY_ASSEMBLE(assembler, EY_VM_ENTER_PART, (uint32_t)part->given_sizes.count);
  for (int i = 0; i < part->given_sizes.count; i++) {
    ey_define_symbol(assembler, part->given_sizes.items[i], assembler->integer_count);
    ey_word(assembler, assembler->integer_count++);
  }
  for (int i = 0; i < body->arguments.count; i++)
    ey_word(assembler, new_buffer(program, ey_storage_of(program->plan, body->arguments.items[i])));
  assemble_sequence(program, body);
  ey_words_t results = {0};
  for (int i = 0; i < body->results.count; i++)
    EY_PUSH(assembler->graph->arena, results, buffer_of(program, body->results.items[i]));
  ey_instruction(assembler, EY_VM_LEAVE_PART, results.items, results.count);
}

void ey_assemble_function(ey_module_builder_t *module, ey_kernel_table_t *kernels,
                          const ey_graph_function_t *function) {
  ey_assembler_t assembler = ey_assembler_create(module);
  ey_program_t program = {
      &assembler, ey_plan_function(module->graph, kernels->target, function->body), kernels};
  if (function->kind == EY_FUNCTION_PART) {
    assemble_part(&program, function);
  } else {
    assemble_inputs(&program, function->body->arguments);
    assemble_sequence(&program, function->body);
    assemble_outputs(&program, function);
  }
  ey_assembler_finish(&assembler);
}

// It comes after the other functions, which have by then asked for all that it must make.
void ey_assemble_preparer(ey_module_builder_t *module, ey_kernel_table_t *kernels) {
  ey_nodes_t derived = module->derived_nodes;
  ey_region_t *body = ey_preparer_body(module->graph, derived);
  ey_assembler_t assembler = ey_assembler_create(module);
  ey_program_t program = {&assembler, ey_plan_function(module->graph, kernels->target, body),
                          kernels};
  assemble_sequence(&program, body);
  for (int i = 0; i < derived.count; i++) {
    uint32_t buffer = buffer_of(&program, body->results.items[i]);
    EY_ASSEMBLE(&assembler, EY_VM_SET_CONSTANT, ey_module_constant(module, derived.items[i]),
                buffer);
  }
  ey_assembler_finish(&assembler);
  module->derived_nodes = (ey_nodes_t){0};
}
