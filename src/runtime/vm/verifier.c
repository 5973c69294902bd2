// One pass checks each instruction's operands against its signature. A second checks that every
// jump lands on an instruction outside any block.
#include "runtime/vm/verifier.h"

#include "base/dtype.h"
#include "format/bytecode.h"
#include "runtime/hal/object.h"

// An instruction's leading operands, a letter each:
//   I an integer result   i an integer     b a buffer     t a target    s a string
//   g a global            c a constant     d a type       r a range     n any number
//   D a device
static const char signatures[][9] = {
    [EY_VM_RETURN] = "",
    [EY_VM_JUMP] = "t",
    [EY_VM_JUMP_IF_ZERO] = "it",
    [EY_VM_INTEGER] = "Inn",
    [EY_VM_MOVE] = "Ii",
    [EY_VM_ADD] = "Iii",
    [EY_VM_MUL] = "Iii",
    [EY_VM_DIV] = "Iii",
    [EY_VM_MOD] = "Iii",
    [EY_VM_MIN] = "Iii",
    [EY_VM_MAX] = "Iii",
    [EY_VM_REQUIRE_EQUAL] = "iis",
    [EY_VM_REQUIRE_AT_MOST] = "iis",
    [EY_VM_INPUT] = "bn",
    [EY_VM_INPUT_SIZE] = "Inn",
    [EY_VM_OUTPUT] = "nb",
    [EY_VM_CONSTANT] = "bc",
    [EY_VM_ALLOCATE] = "bi",
    [EY_VM_SLAB] = "bi",
    [EY_VM_ALIAS] = "bb",
    [EY_VM_RELEASE] = "b",
    [EY_VM_TAKE] = "bb",
    [EY_VM_READ] = "Ibd",
    [EY_VM_GLOBAL_LOAD] = "gb",
    [EY_VM_GLOBAL_STORE] = "gb",
    [EY_VM_BLOCK] = "ntn",
    [EY_VM_END_BLOCK] = "",
    [EY_VM_DISPATCH] = "niissi",
    [EY_VM_COPY] = "rr",
    [EY_VM_HOST_CALL] = "ssnn",
    [EY_VM_RANK] = "II",
    [EY_VM_COLLECTIVE] = "nndbbinn",
    [EY_VM_SET_CONSTANT] = "cb",
    [EY_VM_TRANSFER] = "bbiDD",
    [EY_VM_CALL_PART] = "Dnnn",
    [EY_VM_ENTER_PART] = "n",
    [EY_VM_LEAVE_PART] = "",
};

// Flags for each word of a function: a jump may land on it, a jump does land on it, and its
// position is already in use as a block's number.
enum { IS_TARGETABLE = 1, IS_TARGETED = 2, NUMBERS_A_BLOCK = 4 };

typedef struct {
  const ey_module_view_t *view;
  const ey_variant_record_t *variant;
  const ey_function_record_t *function;
  const ey_body_record_t *body;
  const uint32_t *code;
  ey_code_needs_t *needs;
  uint8_t *marks;
  // A block's commands are cached by the values of its key registers, so it may read only those and
  // the ones that it computes. For each integer register: the latest `block` that may read it.
  uint32_t *known_in_block;

  uint32_t next, end;  // the operands of the instruction at hand
  uint32_t block;      // 1 + the position of the open block, or 0
  uint32_t block_buffers;
  uint32_t result;  // 1 + the integer register that the instruction writes, or 0
  const char *problem;
} verifier_t;

static bool require(verifier_t *verifier, bool condition, const char *problem) {
  if (!condition && !verifier->problem) verifier->problem = problem;
  return !verifier->problem;
}

static uint32_t take(verifier_t *verifier) {
  if (!require(verifier, verifier->next < verifier->end, "too few operands")) return 0;
  return verifier->code[verifier->next++];
}

static void check_operands(verifier_t *verifier, const char *letters);

static void check_constant(verifier_t *verifier, uint32_t constant) {
  if (!require(verifier, constant < verifier->view->constants.count, "no such constant")) return;
  verifier->needs->uses_constant[constant] = true;
}

static void check_integer(verifier_t *verifier, uint32_t number, bool is_result) {
  if (!require(verifier, number < verifier->body->integer_count, "no such integer register"))
    return;
  if (is_result) {
    verifier->result = number + 1;
  } else if (verifier->block) {
    require(verifier, verifier->known_in_block[number] == verifier->block,
            "a block reads an integer that is neither one of its keys nor computed in it");
  }
}

static void check_range(verifier_t *verifier, uint32_t source) {
  if (source & EY_RANGE_CONSTANT)
    check_constant(verifier, source & ~EY_RANGE_CONSTANT);
  else
    require(verifier, source < verifier->block_buffers, "no such buffer in the block");
  check_operands(verifier, "ii");
}

static void check_operand(verifier_t *verifier, char letter) {
  const ey_module_view_t *view = verifier->view;
  uint32_t word = take(verifier);
  switch (letter) {
    case 'I':
    case 'i': check_integer(verifier, word, letter == 'I'); break;
    case 'b':
      require(verifier, word < verifier->body->buffer_count, "no such buffer register");
      break;
    case 's': require(verifier, word < view->strings.count, "no such string"); break;
    case 'g': require(verifier, word < view->summary->global_count, "no such global"); break;
    case 'c': check_constant(verifier, word); break;
    case 'd': require(verifier, ey_dtype_bits((ey_dtype_t)word) != 0, "no such type"); break;
    case 'D':
      require(verifier, word < view->devices.count && view->devices.items[word].variant_count,
              "no such device");
      break;
    case 'r': check_range(verifier, word); break;
    case 't':
      if (require(verifier, word < verifier->body->word_count, "a target is out of bounds"))
        verifier->marks[word] |= IS_TARGETED;
      break;
    default: break;
  }
}

static void check_operands(verifier_t *verifier, const char *letters) {
  while (*letters) check_operand(verifier, *letters++);
}

static void check_repeated(verifier_t *verifier, char letter, uint64_t count) {
  for (uint64_t i = 0; i < count && !verifier->problem; i++) check_operand(verifier, letter);
}

static uint32_t rank_of_port(const verifier_t *verifier, uint32_t port) {
  return verifier->view->ports.items[verifier->function->first_port + port].rank;
}

static void open_block(verifier_t *verifier, const uint32_t *operands) {
  if (!require(verifier, operands[0] < verifier->body->block_count, "no such block")) return;
  require(verifier, !(verifier->marks[operands[0]] & NUMBERS_A_BLOCK),
          "two blocks have one number");
  verifier->marks[operands[0]] |= NUMBERS_A_BLOCK;
  check_repeated(verifier, 'i', operands[2]);
  verifier->block_buffers = verifier->end - verifier->next;
  check_repeated(verifier, 'b', verifier->block_buffers);
  if (verifier->problem) return;
  verifier->block = (uint32_t)(operands - verifier->code);
  for (uint32_t i = 0; i < operands[2]; i++)
    verifier->known_in_block[operands[3 + i]] = verifier->block;
}

static void close_block(verifier_t *verifier) {
  require(verifier, verifier->code[verifier->block + 1] == verifier->end,
          "a block's `after` is not just past its end");
  verifier->block = 0;
}

static void check_dispatch(verifier_t *verifier, uint32_t ordinal) {
  if (!require(verifier, ordinal < verifier->variant->kernel_count, "no such kernel")) return;
  const ey_kernel_record_t *kernel =
      &verifier->view->kernels.items[verifier->variant->first_kernel + ordinal];
  check_repeated(verifier, 'i', kernel->size_count);
  check_repeated(verifier, 'r', kernel->binding_count);
}

static void check_tensors(verifier_t *verifier, uint64_t count) {
  for (uint64_t i = 0; i < count && !verifier->problem; i++) {
    check_operands(verifier, "bd");
    uint32_t rank = take(verifier);
    require(verifier, rank <= EY_MAX_RANK, "too many dimensions");
    check_repeated(verifier, 'i', rank);
  }
}

static void check_collective(verifier_t *verifier, const uint32_t *operands) {
  uint32_t kind = operands[0], group_count = operands[6], group_size = operands[7];
  require(verifier,
          kind <= EY_COLLECTIVE_SEND_RECEIVE && kind != EY_COLLECTIVE_SEND &&
              kind != EY_COLLECTIVE_RECEIVE && operands[1] <= EY_REDUCTION_AVERAGE,
          "no such collective or reduction");
  require(verifier,
          group_count == 0 || (kind == EY_COLLECTIVE_SEND_RECEIVE ? group_size == 2 : group_size),
          "groups have the wrong size");
  check_repeated(verifier, 'n', (uint64_t)group_count * group_size);
  verifier->needs->uses_ranks = true;
}

static void check_sizes_and_buffers(verifier_t *verifier, uint32_t size_count) {
  check_repeated(verifier, 'i', size_count);
  check_repeated(verifier, 'b', verifier->end - verifier->next);
}

static void check_part_call(verifier_t *verifier, const uint32_t *operands) {
  const ey_module_view_t *view = verifier->view;
  require(verifier,
          operands[0] != 0 && operands[1] < view->functions.count &&
              view->functions.items[operands[1]].kind == EY_FUNCTION_PART,
          "only a part can be called, and on another device");
  require(verifier, (uint64_t)operands[2] + operands[3] <= verifier->end - verifier->next,
          "too few operands");
  check_sizes_and_buffers(verifier, operands[2]);
}

// The rules of each opcode that its signature cannot express, such as lists of varying length. The
// leading operands have been checked.
static void check_particulars(verifier_t *verifier, uint32_t opcode, const uint32_t *operands) {
  const ey_function_record_t *function = verifier->function;
  uint32_t remaining = verifier->end - verifier->next;
  switch (opcode) {
    case EY_VM_INPUT:
    case EY_VM_INPUT_SIZE:
      if (!require(verifier, operands[1] < function->input_count, "no such input")) break;
      require(verifier, opcode == EY_VM_INPUT || operands[2] < rank_of_port(verifier, operands[1]),
              "no such dimension");
      break;
    case EY_VM_OUTPUT:
      if (!require(verifier, operands[0] < function->output_count, "no such output")) break;
      check_repeated(verifier, 'i', rank_of_port(verifier, function->input_count + operands[0]));
      break;
    case EY_VM_READ:
      require(verifier, operands[2] == EY_BOOL || ey_dtype_is_integer((ey_dtype_t)operands[2]),
              "only an integer or a bool can be read");
      break;
    case EY_VM_GLOBAL_LOAD:
    case EY_VM_GLOBAL_STORE:
      require(verifier, remaining <= EY_MAX_GLOBAL_SIZES, "too many sizes for a global");
      check_repeated(verifier, 'i', remaining);
      break;
    case EY_VM_BLOCK: open_block(verifier, operands); break;
    case EY_VM_END_BLOCK: close_block(verifier); break;
    case EY_VM_DISPATCH: check_dispatch(verifier, operands[0]); break;
    case EY_VM_HOST_CALL: check_tensors(verifier, (uint64_t)operands[2] + operands[3]); break;
    case EY_VM_SET_CONSTANT:
      require(verifier,
              function->kind == EY_FUNCTION_PREPARER &&
                  verifier->view->constants.items[operands[0]].kind == EY_CONSTANT_DERIVED,
              "only a preparer can set a constant, and only a derived one");
      break;
    case EY_VM_CALL_PART: check_part_call(verifier, operands); break;
    case EY_VM_ENTER_PART: check_sizes_and_buffers(verifier, operands[0]); break;
    case EY_VM_LEAVE_PART: check_sizes_and_buffers(verifier, 0); break;
    case EY_VM_RANK: verifier->needs->uses_ranks = true; break;
    case EY_VM_COLLECTIVE: check_collective(verifier, operands); break;
    default: break;
  }
}

static void check_placement(verifier_t *verifier, uint32_t opcode) {
  bool is_arithmetic = opcode >= EY_VM_INTEGER && opcode <= EY_VM_MAX;
  bool needs_block = opcode == EY_VM_END_BLOCK || opcode == EY_VM_DISPATCH || opcode == EY_VM_COPY;
  if (is_arithmetic) return;
  require(verifier, needs_block == (verifier->block != 0),
          needs_block ? "it belongs in a block" : "it cannot be in a block");
}

static void check_instruction(verifier_t *verifier, uint32_t position) {
  uint32_t opcode = EY_BYTECODE_OPCODE(verifier->code[position]);
  uint32_t length = EY_BYTECODE_LENGTH(verifier->code[position]);
  require(verifier, opcode < EY_COUNT_OF(signatures), "no such opcode");
  if (!require(verifier, length != 0 && length <= verifier->body->word_count - position,
               "its length is out of bounds"))
    return;
  verifier->next = position + 1;
  verifier->end = position + length;
  verifier->result = 0;
  verifier->needs->longest_instruction = EY_MAX(verifier->needs->longest_instruction, length);
  if (!verifier->block) verifier->marks[position] |= IS_TARGETABLE;
  check_placement(verifier, opcode);
  for (size_t i = 0; i < sizeof *signatures && signatures[opcode][i]; i++)
    check_operand(verifier, signatures[opcode][i]);
  if (!verifier->problem) check_particulars(verifier, opcode, &verifier->code[position + 1]);
  require(verifier, verifier->next == verifier->end, "too many operands");
  if (verifier->result) verifier->known_in_block[verifier->result - 1] = verifier->block;
  require(
      verifier,
      verifier->end < verifier->body->word_count || opcode == EY_VM_RETURN || opcode == EY_VM_JUMP,
      "the function runs off its end");
}

// Returns the position of the first problem, if there is one.
static uint32_t check_body(verifier_t *verifier) {
  uint32_t word_count = verifier->body->word_count;
  require(verifier, word_count != 0, "the function is empty");
  for (uint32_t position = 0; position < word_count; position = verifier->end) {
    check_instruction(verifier, position);
    if (verifier->problem) return position;
  }
  for (uint32_t position = 0; position < word_count; position++)
    if (!require(verifier, (verifier->marks[position] & ~NUMBERS_A_BLOCK) != IS_TARGETED,
                 "a jump lands inside an instruction or a block"))
      return position;
  return 0;
}

static ey_status_t verify_function(const ey_module_view_t *view, size_t variant, size_t function,
                                   ey_allocator_t heap, ey_code_needs_t *needs) {
  const ey_body_record_t *body = ey_module_body(view, variant, function);
  uint32_t *memory = ey_allocate(heap, (size_t)body->integer_count + body->word_count / 4 + 1, 4);
  if (!memory) return ey_out_of_memory("verifying a function");
  verifier_t verifier = {view,
                         &view->variants.items[variant],
                         &view->functions.items[function],
                         body,
                         body->word_count ? view->code.items + body->first_word : NULL,
                         needs,
                         .marks = (uint8_t *)(memory + body->integer_count),
                         .known_in_block = memory};
  uint32_t position = check_body(&verifier);
  ey_free(heap, memory);
  needs->integer_count = EY_MAX(needs->integer_count, body->integer_count);
  needs->buffer_count = EY_MAX(needs->buffer_count, body->buffer_count);
  if (!verifier.problem) return NULL;
  return ey_status_make(EY_DATA_LOSS, "function '%s' is invalid at word %u (opcode %u): %s",
                        ey_module_string(view, verifier.function->name), position,
                        verifier.code ? EY_BYTECODE_OPCODE(verifier.code[position]) : 0,
                        verifier.problem);
}

ey_status_t ey_verify_variant(const ey_module_view_t *view, size_t variant, ey_allocator_t heap,
                              ey_code_needs_t *needs) {
  for (size_t function = 0; function < view->functions.count; function++)
    EY_TRY(verify_function(view, variant, function, heap, needs));
  return NULL;
}
