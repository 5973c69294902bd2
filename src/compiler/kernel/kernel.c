#include "compiler/kernel/kernel.h"

static ey_scope_t *open_scope(ey_kernel_t *kernel, ey_value_t *owner) {
  ey_scope_t *scope = EY_MAKE(kernel->graph->arena, ey_scope_t, kernel->current, owner,
                              kernel->current ? kernel->current->depth + 1 : 0);
  return kernel->current = scope;
}

ey_kernel_t *ey_kernel_create(ey_graph_t *graph, int lanes) {
  ey_kernel_t *kernel = EY_MAKE(graph->arena, ey_kernel_t, .graph = graph, .name = "",
                                .lanes = lanes, .shared = {graph->arena});
  kernel->root = open_scope(kernel, NULL);
  kernel->workgroups = ey_int(graph, 1);
  kernel->scratch_bytes = ey_int(graph, 0);
  return kernel;
}

static ey_value_t *new_value(ey_kernel_t *kernel, const ey_value_t *model) {
  ey_value_t *value = EY_COPY(kernel->graph->arena, model);
  value->number = kernel->value_count++;
  return value;
}

// The scope that a new value goes in. Address arithmetic is hoisted to the outermost scope that has
// its operands. Floats and vectors stay in the current one, since hoisting would use up registers.
static ey_scope_t *place_of(const ey_kernel_t *kernel, const ey_value_t *value) {
  bool is_address_work = ey_k_is_pointer(value) || value->kind <= EY_K_LANE ||
                         (!value->is_vector && !ey_dtype_is_float(value->dtype));
  if (value->kind > EY_K_ZEROS || !is_address_work) return kernel->current;
  ey_scope_t *scope = kernel->root;
  for (int i = 0; i < 3 && value->operands[i]; i++)
    if (value->operands[i]->scope->depth > scope->depth) scope = value->operands[i]->scope;
  return scope;
}

static void match_widths(ey_kernel_t *kernel, ey_value_t *value) {
  for (int i = 0; i < 3 && value->operands[i]; i++)
    value->is_vector |= value->operands[i]->is_vector;
  for (int i = 0; i < 3 && value->operands[i] && value->is_vector; i++)
    value->operands[i] = ey_k_splat(kernel, value->operands[i]);
}

ey_value_t *ey_k_emit(ey_kernel_t *kernel, ey_value_t model) {
  if (model.kind == EY_K_OP || model.kind == EY_K_FMA) match_widths(kernel, &model);
  bool is_pure = model.kind <= EY_K_ZEROS;
  uint64_t key[] = {model.kind | model.op << 8 | model.dtype << 16, model.bits,
                    (uintptr_t)model.operands[0], (uintptr_t)model.operands[1],
                    (uintptr_t)model.operands[2]};
  ey_value_t *value = is_pure ? ey_map_get_bytes(&kernel->shared, key, sizeof key) : NULL;
  if (value && !value->scope->is_closed) return value;
  value = new_value(kernel, &model);
  value->scope = place_of(kernel, value);
  EY_PUSH(kernel->graph->arena, value->scope->values, value);
  if (is_pure) ey_map_put_bytes(&kernel->shared, key, sizeof key, value);
  return value;
}

ey_value_t *ey_k_constant(ey_kernel_t *kernel, ey_dtype_t dtype, uint64_t bits) {
  return ey_k_emit(kernel, (ey_value_t){EY_K_CONSTANT, .dtype = dtype, .bits = bits});
}

ey_value_t *ey_k_integer(ey_kernel_t *kernel, int64_t value) {
  return ey_k_constant(kernel, EY_I64, (uint64_t)value);
}

ey_value_t *ey_k_size(ey_kernel_t *kernel, ey_index_t symbol) {
  int number = 0;
  while (number < kernel->sizes.count && kernel->sizes.items[number] != symbol) number++;
  if (number == kernel->sizes.count) EY_PUSH(kernel->graph->arena, kernel->sizes, symbol);
  return ey_k_emit(kernel, (ey_value_t){EY_K_SIZE, .dtype = EY_I64, .bits = (uint64_t)number});
}

ey_value_t *ey_k_binding(ey_kernel_t *kernel, ey_node_t *node) {
  int number = 0;
  while (number < kernel->bindings.count && kernel->bindings.items[number] != node) number++;
  if (number == kernel->bindings.count) EY_PUSH(kernel->graph->arena, kernel->bindings, node);
  return ey_k_emit(kernel,
                   (ey_value_t){EY_K_BINDING, .dtype = node->dtype, .bits = (uint64_t)number});
}

static bool is_same_tensor_map(const ey_tensor_map_t *x, const ey_tensor_map_t *y) {
  return x->node == y->node && x->length == y->length && x->lines == y->lines &&
         x->pitch == y->pitch && x->tile_lines == y->tile_lines;
}

ey_value_t *ey_k_tensor_map(ey_kernel_t *kernel, ey_tensor_map_t tensor_map) {
  int number = 0;
  while (number < kernel->tensor_maps.count &&
         !is_same_tensor_map(&kernel->tensor_maps.items[number], &tensor_map))
    number++;
  if (number == kernel->tensor_maps.count)
    EY_PUSH(kernel->graph->arena, kernel->tensor_maps, tensor_map);
  ey_k_binding(kernel, tensor_map.node);
  ey_index_t sizes[] = {tensor_map.length, tensor_map.lines, tensor_map.pitch};
  for (size_t i = 0; i < EY_COUNT_OF(sizes); i++)
    if (!ey_is_static(sizes[i])) ey_k_size(kernel, sizes[i]);
  return ey_k_emit(kernel, (ey_value_t){EY_K_TENSOR_MAP, .bits = (uint64_t)number});
}

ey_value_t *ey_k_splat(ey_kernel_t *kernel, ey_value_t *value) {
  if (value->is_vector) return value;
  return ey_k_emit(kernel, (ey_value_t){EY_K_SPLAT, .dtype = value->dtype, .is_vector = true,
                                        .operands = {value}});
}

ey_value_t *ey_k_binary(ey_kernel_t *kernel, ey_op_t op, ey_value_t *x, ey_value_t *y) {
  if (x->dtype == EY_I64 && (op == EY_OP_add || op == EY_OP_mul)) {
    if (ey_k_is_constant(y, op == EY_OP_mul)) return x;
    if (ey_k_is_constant(x, op == EY_OP_mul)) return y;
  }
  ey_dtype_t dtype = ey_op_is_comparison(op) ? EY_BOOL : x->dtype;
  return ey_k_emit(kernel, (ey_value_t){EY_K_OP, op, dtype, .operands = {x, y}});
}

ey_value_t *ey_k_cast(ey_kernel_t *kernel, ey_value_t *x, ey_dtype_t dtype) {
  if (x->dtype == dtype) return x;
  return ey_k_emit(kernel, (ey_value_t){EY_K_OP, EY_OP_cast, dtype, .operands = {x}});
}

ey_value_t *ey_k_split(ey_kernel_t *kernel, ey_value_t *value) {
  return ey_k_emit(kernel, (ey_value_t){EY_K_SPLIT, .dtype = value->dtype, .is_vector = true,
                                        .operands = {ey_k_splat(kernel, value)}, .is_split = true});
}

ey_value_t *ey_k_join(ey_kernel_t *kernel, ey_value_t *value) {
  if (!value->is_split) return value;
  return ey_k_emit(kernel, (ey_value_t){EY_K_JOIN, .dtype = value->dtype, .is_vector = true,
                                        .operands = {value}});
}

static ey_value_t *same_type(ey_kernel_t *kernel, ey_value_kind_t kind, ey_value_t *first,
                             ey_value_t *second) {
  return ey_k_emit(kernel, (ey_value_t){kind, .dtype = first->dtype, .is_vector = first->is_vector,
                                        .operands = {first, second}, .is_split = first->is_split});
}

ey_value_t *ey_k_variable(ey_kernel_t *kernel, ey_value_t *initial) {
  return same_type(kernel, EY_K_VARIABLE, initial, NULL);
}

ey_value_t *ey_k_read(ey_kernel_t *kernel, ey_value_t *variable) {
  return same_type(kernel, EY_K_READ, variable, NULL);
}

void ey_k_assign(ey_kernel_t *kernel, ey_value_t *variable, ey_value_t *value) {
  same_type(kernel, EY_K_ASSIGN, variable, variable->is_vector ? ey_k_splat(kernel, value) : value);
}

// Opens a loop or a branch. It is appended to the enclosing scope only when it is closed, so that
// values hoisted out of its body come before it.
static ey_value_t *begin(ey_kernel_t *kernel, ey_value_kind_t kind, ey_value_t *operand) {
  ey_value_t *value =
      new_value(kernel, &(ey_value_t){kind, .dtype = EY_I64, .operands = {operand}});
  value->scope = value->bodies[0] = open_scope(kernel, value);
  return value;
}

ey_value_t *ey_k_loop(ey_kernel_t *kernel, ey_value_t *count) {
  return begin(kernel, EY_K_LOOP, count);
}

void ey_k_if(ey_kernel_t *kernel, ey_value_t *condition) { begin(kernel, EY_K_IF, condition); }

static ey_value_t *close_scope(ey_kernel_t *kernel) {
  ey_scope_t *scope = kernel->current;
  scope->is_closed = true;
  kernel->current = scope->parent;
  return scope->owner;
}

void ey_k_else(ey_kernel_t *kernel) {
  ey_value_t *owner = close_scope(kernel);
  owner->bodies[1] = open_scope(kernel, owner);
}

void ey_k_end(ey_kernel_t *kernel) {
  ey_value_t *owner = close_scope(kernel);
  EY_PUSH(kernel->graph->arena, kernel->current->values, owner);
}

static const ey_value_t *find_in(const ey_scope_t *scope, ey_value_kind_t kind) {
  const ey_value_t *found = NULL;
  for (int i = 0; scope && i < scope->values.count && !found; i++) {
    const ey_value_t *value = scope->values.items[i];
    found = value->kind == kind ? value : find_in(value->bodies[0], kind);
    if (!found) found = find_in(value->bodies[1], kind);
  }
  return found;
}

const ey_value_t *ey_k_find(const ey_kernel_t *kernel, ey_value_kind_t kind) {
  return find_in(kernel->root, kind);
}

ey_value_t *ey_k_insert(ey_kernel_t *kernel, ey_value_t model) {
  ey_value_t *value = new_value(kernel, &model);
  value->scope = kernel->current;
  EY_PUSH(kernel->graph->arena, value->scope->values, value);
  return value;
}

void ey_k_visit(ey_kernel_t *kernel, void (*visit)(ey_kernel_t *, ey_value_t *, void *context),
                void *context) {
  ey_scope_t *scope = kernel->current, before = *scope;
  scope->values.items = NULL;
  scope->values.count = scope->values.capacity = 0;
  for (int i = 0; i < before.values.count; i++) {
    ey_value_t *value = before.values.items[i];
    visit(kernel, value, context);
    EY_PUSH(kernel->graph->arena, scope->values, value);
    for (int j = 0; j < 2 && value->bodies[j]; j++) {
      kernel->current = value->bodies[j];
      ey_k_visit(kernel, visit, context);
    }
    kernel->current = scope;
  }
}

bool ey_is_invariant(ey_graph_t *graph, const ey_node_t *node) {
  return node->is_constant && ey_byte_size(graph, node)->constant <= node->source_bytes;
}

static void mark_written(ey_kernel_t *kernel, ey_value_t *value, void *bindings) {
  (void)kernel;
  if (ey_k_is_store(value) && value->operands[0]->kind == EY_K_BINDING)
    *(uint64_t *)bindings |= UINT64_C(1) << EY_MIN(value->operands[0]->bits, 63);
}

uint32_t ey_k_written_bindings(ey_kernel_t *kernel, int first_bit) {
  uint64_t written = 0;
  ey_k_visit(kernel, mark_written, &written);
  return written > UINT32_MAX >> first_bit ? 0 : (uint32_t)written << first_bit;
}
