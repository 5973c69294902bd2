#include "compiler/print/resumable.h"

#include "compiler/kernel/ranges.h"

// ---- Counting iterations ----

static int64_t hidden_iterations_in(const ey_scope_t *scope, ey_hidden_iterations_t hidden) {
  int64_t total = 0;
  for (int i = 0; scope && i < scope->values.count; i++) {
    const ey_value_t *value = scope->values.items[i];
    total += hidden(value) + hidden_iterations_in(value->bodies[0], hidden) +
             hidden_iterations_in(value->bodies[1], hidden);
  }
  return total;
}

uint32_t ey_iteration_cost(const ey_kernel_t *kernel, ey_hidden_iterations_t hidden) {
  return (uint32_t)EY_MIN(1 + hidden_iterations_in(kernel->root, hidden), UINT32_MAX);
}

int64_t ey_find_safe_size(const ey_kernel_t *kernel, int64_t limit, ey_hidden_iterations_t hidden) {
  if (ey_most_iterations(kernel, INT64_MAX, hidden) <= (double)limit) return INT64_MAX;
  int safe = -1, unsafe = 63;
  while (unsafe - safe > 1) {
    int middle = (safe + unsafe) / 2;
    bool is_safe = ey_most_iterations(kernel, INT64_C(1) << middle, hidden) <= (double)limit;
    *(is_safe ? &safe : &unsafe) = middle;
  }
  return safe < 0 ? -1 : INT64_C(1) << safe;
}

// ---- Finding what outlives its block ----

// The blocks that a value begins. The first block of all is number 0.
typedef enum { AFTER = 1, TEST, FIRST_BODY, SECOND_BODY, BLOCKS_PER_VALUE = SECOND_BODY } role_t;

typedef struct {
  ey_resumable_t *resumable;
  int block;
  ey_map_t homes;  // the block that computes each value
} splitter_t;

static int block_of(const ey_value_t *value, role_t role) {
  return value->number * BLOCKS_PER_VALUE + (int)role;
}

static bool ends_block(const ey_value_t *value) {
  if (value->kind == EY_K_LOOP || value->kind == EY_K_BARRIER) return true;
  for (int i = 0; i < 2 && value->bodies[i]; i++)
    for (int j = 0; j < value->bodies[i]->values.count; j++)
      if (ends_block(value->bodies[i]->values.items[j])) return true;
  return false;
}

static void save(splitter_t *splitter, const ey_value_t *value) {
  ey_printer_t *printer = &splitter->resumable->printer;
  if (value->kind == EY_K_CONSTANT || ey_map_get(&printer->declared, value)) return;
  ey_map_put(&printer->declared, value, value);
  EY_PUSH(printer->arena, splitter->resumable->saved, value);
}

static void note_use(splitter_t *splitter, const ey_value_t *value) {
  const int *home = value ? ey_map_get(&splitter->homes, value) : NULL;
  if (home && *home != splitter->block) save(splitter, value);
}

static void find_saved(splitter_t *splitter, const ey_scope_t *scope) {
  for (int i = 0; i < scope->values.count; i++) {
    const ey_value_t *value = scope->values.items[i];
    bool is_cut = ends_block(value);
    if (value->kind == EY_K_LOOP) {
      save(splitter, value);
      splitter->block = block_of(value, TEST);
    }
    for (size_t j = 0; j < EY_COUNT_OF(value->operands); j++)
      note_use(splitter, value->operands[j]);
    for (int j = 0; j < value->part_count; j++) note_use(splitter, value->parts[j]);
    ey_map_put(&splitter->homes, value, EY_COPY(splitter->homes.arena, &splitter->block));
    for (int j = 0; j < 2 && value->bodies[j]; j++) {
      if (is_cut) splitter->block = block_of(value, j ? SECOND_BODY : FIRST_BODY);
      find_saved(splitter, value->bodies[j]);
    }
    if (is_cut) splitter->block = block_of(value, AFTER);
  }
}

ey_resumable_t ey_make_resumable(const ey_kernel_t *kernel, const ey_dialect_t *dialect,
                                 ey_counting_t (*counting)(const ey_value_t *loop)) {
  ey_resumable_t resumable = {ey_printer(kernel, dialect), counting,
                              ey_k_find(kernel, EY_K_BARRIER) != NULL};
  find_saved(&(splitter_t){&resumable, .homes = {kernel->graph->arena}}, kernel->root);
  resumable.printer.depth++;
  return resumable;
}

// ---- Printing ----

static void begin_block(ey_printer_t *printer, int block) {
  ey_print_line(printer, "if (ey_at == %d) {", block);
  printer->depth++;
}

static void end_block(ey_printer_t *printer, const char *last_statement) {
  ey_print_line(printer, "%s", last_statement);
  printer->depth--;
  ey_print_line(printer, "}");
}

static void branch(ey_printer_t *printer, const char *condition, int then, int otherwise) {
  end_block(printer, EY_FORMAT(printer, "if (%s) { ey_at = %d; } else { ey_at = %d; }", condition,
                               then, otherwise));
}

static void jump(ey_printer_t *printer, int block) {
  end_block(printer, EY_FORMAT(printer, "ey_at = %d;", block));
}

static void wait_for(ey_printer_t *printer, int block) {
  end_block(printer, EY_FORMAT(printer, "ey_at = ey_wait_for(%d);", block));
}

static void print_scope(ey_resumable_t *resumable, const ey_scope_t *scope);

static void print_loop(ey_resumable_t *resumable, const ey_value_t *loop) {
  ey_printer_t *printer = &resumable->printer;
  ey_counting_t counting = resumable->counting(loop);
  ey_print_line(printer, "%s;", ey_spell(printer, counting.start, loop));
  jump(printer, block_of(loop, TEST));
  begin_block(printer, block_of(loop, TEST));
  branch(printer, ey_spell(printer, counting.test, loop), block_of(loop, FIRST_BODY),
         block_of(loop, AFTER));
  begin_block(printer, block_of(loop, FIRST_BODY));
  print_scope(resumable, loop->bodies[0]);
  ey_print_line(printer, "%s;", ey_spell(printer, counting.step, loop));
  jump(printer, block_of(loop, TEST));
}

static void print_if(ey_resumable_t *resumable, const ey_value_t *value) {
  ey_printer_t *printer = &resumable->printer;
  branch(printer, ey_name(printer, value->operands[0]), block_of(value, FIRST_BODY),
         block_of(value, value->bodies[1] ? SECOND_BODY : AFTER));
  for (int i = 0; i < 2 && value->bodies[i]; i++) {
    begin_block(printer, block_of(value, i ? SECOND_BODY : FIRST_BODY));
    print_scope(resumable, value->bodies[i]);
    jump(printer, block_of(value, AFTER));
  }
}

static void print_scope(ey_resumable_t *resumable, const ey_scope_t *scope) {
  ey_printer_t *printer = &resumable->printer;
  for (int i = 0; i < scope->values.count; i++) {
    const ey_value_t *value = scope->values.items[i];
    if (!ends_block(value)) {
      ey_print_value(printer, value);
      continue;
    }
    if (value->kind == EY_K_LOOP)
      print_loop(resumable, value);
    else if (value->kind == EY_K_IF)
      print_if(resumable, value);
    else
      wait_for(printer, block_of(value, AFTER));
    begin_block(printer, block_of(value, AFTER));
  }
}

void ey_print_blocks(ey_resumable_t *resumable) {
  ey_printer_t *printer = &resumable->printer;
  printer->depth++;
  begin_block(printer, 0);
  print_scope(resumable, printer->kernel->root);
  (resumable->has_barriers ? wait_for : jump)(printer, EY_LAST_BLOCK);
  if (resumable->has_barriers) ey_print_line(printer, "ey_at = ey_meet(ey_at);");
  printer->depth--;
}
