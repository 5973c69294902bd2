#include "compiler/host/assembler.h"

#include "compiler/graph/print.h"

ey_assembler_t ey_assembler_create(ey_module_builder_t *module) {
  ey_arena_t *arena = module->graph->arena;
  return (ey_assembler_t){module, module->graph, .symbols = {arena}, .known = {arena}};
}

void ey_assembler_finish(ey_assembler_t *assembler) {
  ey_module_builder_t *module = assembler->module;
  ey_arena_t *arena = assembler->graph->arena;
  ey_instruction(assembler, EY_VM_RETURN, NULL, 0);
  ey_body_record_t body = {(uint32_t)module->code.count, (uint32_t)assembler->code.count,
                           assembler->integer_count, assembler->buffer_count,
                           assembler->block_count};
  EY_PUSH(arena, module->bodies, body);
  EY_PUSH_ALL(arena, module->code, assembler->code);
}

void ey_word(ey_assembler_t *assembler, uint32_t word) {
  EY_PUSH(assembler->graph->arena, assembler->code, word);
  assembler->code.items[assembler->instruction] += EY_BYTECODE_HEAD(0, 1);
}

void ey_words(ey_assembler_t *assembler, ey_words_t words) {
  for (int i = 0; i < words.count; i++) ey_word(assembler, words.items[i]);
}

void ey_instruction(ey_assembler_t *assembler, ey_vm_opcode_t opcode, const uint32_t *words,
                    int count) {
  assembler->instruction = assembler->code.count;
  ey_word(assembler, opcode);
  for (int i = 0; i < count; i++) ey_word(assembler, words[i]);
}

static void remember(ey_map_t *map, ey_index_t index, uint32_t integer) {
  ey_map_put(map, index, EY_COPY(map->arena, &integer));
}

static uint32_t combine(ey_assembler_t *assembler, ey_vm_opcode_t opcode, ey_index_t x,
                        ey_index_t y) {
  uint32_t first = ey_register(assembler, x), second = ey_register(assembler, y);
  EY_ASSEMBLE(assembler, opcode, assembler->integer_count, first, second);
  return assembler->integer_count++;
}

static uint32_t read_symbol(ey_assembler_t *assembler, ey_index_t symbol) {
  const uint32_t *integer = ey_map_get(&assembler->symbols, symbol);
  if (!integer)
    ey_fail(assembler->graph, EY_INVALID_ARGUMENT, "nothing says what the size %s is",
            ey_index_text(assembler->graph, symbol));
  return *integer;
}

static uint32_t add_key(ey_assembler_t *assembler, const ey_atom_t *atom) {
  uint32_t integer = atom->kind == EY_ATOM_SYMBOL ? read_symbol(assembler, atom->index)
                                                  : assembler->integer_count++;
  EY_PUSH(assembler->graph->arena, assembler->keys, atom->index);
  EY_PUSH(assembler->graph->arena, assembler->key_registers, integer);
  return integer;
}

static uint32_t assemble_atom(ey_assembler_t *assembler, const ey_atom_t *atom) {
  static const ey_vm_opcode_t opcodes[] = {[EY_ATOM_DIV] = EY_VM_DIV,
                                           [EY_ATOM_MOD] = EY_VM_MOD,
                                           [EY_ATOM_MIN] = EY_VM_MIN,
                                           [EY_ATOM_MAX] = EY_VM_MAX};
  if (assembler->is_in_block && (atom->kind == EY_ATOM_SYMBOL || ey_is_coarse_size(atom)))
    return add_key(assembler, atom);
  if (atom->kind == EY_ATOM_SYMBOL) return read_symbol(assembler, atom->index);
  if (atom->kind == EY_ATOM_AXIS || atom->kind == EY_ATOM_VALUE)
    ey_fail(assembler->graph, EY_INTERNAL, "a size depends on a position in a tensor");
  return combine(assembler, opcodes[atom->kind], atom->x, atom->y);
}

static uint32_t assemble_term(ey_assembler_t *assembler, const ey_term_t *term) {
  uint32_t product = ey_register(assembler, term->factors[0]->index);
  for (int i = 1; i < term->count + (term->coefficient != 1); i++) {
    uint32_t factor =
        ey_register(assembler, i < term->count ? term->factors[i]->index
                                               : ey_int(assembler->graph, term->coefficient));
    EY_ASSEMBLE(assembler, EY_VM_MUL, assembler->integer_count, product, factor);
    product = assembler->integer_count++;
  }
  return product;
}

static uint32_t assemble_index(ey_assembler_t *assembler, ey_index_t index) {
  ey_graph_t *graph = assembler->graph;
  if (ey_is_static(index)) {
    uint64_t bits = (uint64_t)index->constant;
    EY_ASSEMBLE(assembler, EY_VM_INTEGER, assembler->integer_count, (uint32_t)bits,
                (uint32_t)(bits >> 32));
    return assembler->integer_count++;
  }
  if (ey_as_atom(index)) return assemble_atom(assembler, ey_as_atom(index));
  if (index->term_count == 1 && !index->constant) return assemble_term(assembler, index->terms);
  ey_index_t last = index->constant ? ey_int(graph, index->constant)
                                    : ey_index_of_term(graph, &index->terms[index->term_count - 1]);
  return combine(assembler, EY_VM_ADD, ey_index_sub(graph, index, last), last);
}

uint32_t ey_register(ey_assembler_t *assembler, ey_index_t index) {
  const uint32_t *known = ey_map_get(&assembler->known, index);
  if (known) return *known;
  uint32_t integer = assemble_index(assembler, index);
  remember(&assembler->known, index, integer);
  return integer;
}

ey_words_t ey_registers(ey_assembler_t *assembler, ey_indices_t indices) {
  ey_words_t registers = {0};
  for (int i = 0; i < indices.count; i++)
    EY_PUSH(assembler->graph->arena, registers, ey_register(assembler, indices.at[i]));
  return registers;
}

void ey_forget_indices(ey_assembler_t *assembler) {
  assembler->known = (ey_map_t){assembler->graph->arena};
}

void ey_begin_keys(ey_assembler_t *assembler) {
  ey_forget_indices(assembler);
  assembler->is_in_block = true;
  assembler->keys.count = 0;
  assembler->key_registers = (ey_words_t){0};
}

ey_words_t ey_end_keys(ey_assembler_t *assembler) {
  ey_forget_indices(assembler);
  assembler->is_in_block = false;
  for (int i = 0; i < assembler->keys.count; i++) {
    uint32_t key = assembler->key_registers.items[i],
             value = ey_register(assembler, assembler->keys.items[i]);
    if (value != key) EY_ASSEMBLE(assembler, EY_VM_MOVE, key, value);
  }
  return assembler->key_registers;
}

bool ey_is_undefined(const ey_assembler_t *assembler, ey_index_t index) {
  const ey_atom_t *atom = ey_as_atom(index);
  return atom && atom->kind == EY_ATOM_SYMBOL && !ey_map_get(&assembler->symbols, index);
}

void ey_define_symbol(ey_assembler_t *assembler, ey_index_t symbol, uint32_t integer) {
  remember(&assembler->symbols, symbol, integer);
}

void ey_assemble_require(ey_assembler_t *assembler, ey_vm_opcode_t opcode, uint32_t x, uint32_t y,
                         const char *message) {
  EY_ASSEMBLE(assembler, opcode, x, y, ey_module_string(assembler->module, message));
}

void ey_define_checked(ey_assembler_t *assembler, ey_index_t symbol, uint32_t integer,
                       const char *message) {
  ey_define_symbol(assembler, symbol, integer);
  uint32_t low = ey_register(assembler, ey_int(assembler->graph, symbol->low));
  uint32_t high = ey_register(assembler, ey_int(assembler->graph, symbol->high));
  ey_assemble_require(assembler, EY_VM_REQUIRE_AT_MOST, low, integer, message);
  ey_assemble_require(assembler, EY_VM_REQUIRE_AT_MOST, integer, high, message);
}

void ey_land_here(ey_assembler_t *assembler, int target_word) {
  assembler->code.items[target_word] = (uint32_t)assembler->code.count;
  ey_forget_indices(assembler);
}
