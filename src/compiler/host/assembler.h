// Writes the instructions of one function (format/bytecode.h), and works out indices in registers.
#pragma once

#include "compiler/host/sections.h"

typedef struct {
  ey_module_builder_t *module;
  ey_graph_t *graph;
  ey_words_t code;
  int instruction;  // where the open one starts
  uint32_t integer_count, buffer_count, block_count;
  ey_map_t symbols, known;  // the registers of symbols, and of other indices
  bool is_in_block;
  EY_LIST(ey_index_t) keys;  // of that block
  ey_words_t key_registers;
} ey_assembler_t;

ey_assembler_t ey_assembler_create(ey_module_builder_t *module);
// Adds the function's code and its body record to the module.
void ey_assembler_finish(ey_assembler_t *assembler);

// Starts an instruction. ey_word adds to it, up to the next one.
void ey_instruction(ey_assembler_t *assembler, ey_vm_opcode_t opcode, const uint32_t *words,
                    int count);
#define EY_ASSEMBLE(assembler, opcode, ...)                                            \
  do {                                                                                 \
    uint32_t operand_words[] = {__VA_ARGS__};                                          \
    ey_instruction(assembler, opcode, operand_words, (int)EY_COUNT_OF(operand_words)); \
  } while (0)
void ey_word(ey_assembler_t *assembler, uint32_t word);
void ey_words(ey_assembler_t *assembler, ey_words_t words);

// The register that holds an index, emitting whatever is needed to work it out.
uint32_t ey_register(ey_assembler_t *assembler, ey_index_t index);
ey_words_t ey_registers(ey_assembler_t *assembler, ey_indices_t indices);
// Makes later indices start again from the symbols, as they must wherever control flow joins.
void ey_forget_indices(ey_assembler_t *assembler);
// A block's commands may read only its keys, and are recorded again when one changes. The keys are
// the symbols and the quotients that the commands between these two calls use. So a size that is
// rounded up keeps its recording while it creeps. The second call emits what works the keys out,
// which must run before the block, and gives their registers.
void ey_begin_keys(ey_assembler_t *assembler);
ey_words_t ey_end_keys(ey_assembler_t *assembler);
// Makes the next instruction the target that is stored at `target_word`.
void ey_land_here(ey_assembler_t *assembler, int target_word);

// Whether `index` is a symbol that has no register yet.
bool ey_is_undefined(const ey_assembler_t *assembler, ey_index_t index);
void ey_define_symbol(ey_assembler_t *assembler, ey_index_t symbol, uint32_t integer);
void ey_assemble_require(ey_assembler_t *assembler, ey_vm_opcode_t opcode, uint32_t x, uint32_t y,
                         const char *message);
// Defines a symbol from a value that has yet to be checked against the symbol's range.
void ey_define_checked(ey_assembler_t *assembler, ey_index_t symbol, uint32_t integer,
                       const char *message);
