// The report on executable-traces: each traced kernel as a listing of its instructions
// (format/interpreted.h), with their counts summed over its dispatches.
#include <inttypes.h>

#include "base/dtype.h"
#include "format/interpreted.h"
#include "format/scalar_ops.h"
#include "tools/profile/profile.h"

enum { DEEPEST_INDENT = 16 };

typedef struct {
  const ey_record_t *code;
  size_t length;  // in instructions
  uint64_t dispatches, total, *counts;
} listing_t;

static const char *operation_of(const ey_instruction_t *instruction) {
  static const char *const names[] = {"constant", "size", "workgroup", "lane", "splat",
                                      NULL,       "copy", "assign",    "load", "store",
                                      "loop",     "next", "fault"};
  if (instruction->opcode == EY_INSTRUCTION_OP)
    return instruction->op < EY_OP_COUNT ? ey_ops[instruction->op].name : "unknown";
  return instruction->opcode < EY_COUNT_OF(names) ? names[instruction->opcode] : "unknown";
}

static void print_immediate(ey_text_t *text, const ey_instruction_t *instruction) {
  uint8_t opcode = instruction->opcode;
  if (opcode == EY_INSTRUCTION_CONSTANT)
    ey_text_printf(text, ey_dtype_is_float(instruction->dtype) ? " 0x%" PRIx64 : " %" PRId64,
                   instruction->immediate);
  if (opcode == EY_INSTRUCTION_SIZE || opcode == EY_INSTRUCTION_LOAD ||
      opcode == EY_INSTRUCTION_STORE)
    ey_text_printf(text, " #%" PRIu64, instruction->immediate);
}

// Such as `f32x8 r9 = load #1 r7, _, r2`, where r9 is the register of instruction 9.
static const char *text_of(ey_arena_t *arena, const ey_instruction_t *instruction, size_t position,
                           uint64_t lanes, int depth) {
  uint8_t opcode = instruction->opcode;
  ey_text_t text = {arena};
  ey_text_printf(&text, "%*s", 2 * EY_MIN(depth, DEEPEST_INDENT), "");
  if (opcode <= EY_INSTRUCTION_COPY || opcode == EY_INSTRUCTION_LOAD ||
      opcode == EY_INSTRUCTION_LOOP) {
    ey_text_printf(&text, "%s", ey_dtype_name(instruction->dtype));
    if (instruction->is_wide) ey_text_printf(&text, "x%" PRIu64, lanes);
    ey_text_printf(&text, " r%zu = ", position);
  }
  ey_text_printf(&text, "%s", operation_of(instruction));
  print_immediate(&text, instruction);
  int count = EY_COUNT_OF(instruction->operands);
  while (count && instruction->operands[count - 1] == EY_NO_REGISTER) count--;
  for (int i = 0; i < count; i++) {
    uint32_t operand = instruction->operands[i];
    ey_text_printf(&text, operand == EY_NO_REGISTER ? "%s _" : "%s r%u", i ? "," : "", operand);
  }
  return text.data;
}

static void add_rows(const ey_profile_t *profile, const ey_profile_group_t *group,
                     const listing_t *listing, json_t *rows) {
  const ey_instruction_t *instructions = (const void *)listing->code->data;
  uint64_t lanes = ((const ey_profile_kernel_code_t *)listing->code->fields)->lane_count;
  EY_JSON_ADD(rows, "{ss si so sI sI sO}", "type", "traced_kernel", "id", group->id, "key",
              ey_json_string(group->name), "dispatches", (json_int_t)listing->dispatches,
              "instructions", (json_int_t)listing->total, "nodes", group->nodes);
  int depth = 0;
  for (size_t i = 0; i < listing->length; i++) {
    depth -= depth && instructions[i].opcode == EY_INSTRUCTION_NEXT;
    EY_JSON_ADD(rows, "{ss si sI so so}", "type", "instruction", "id", group->id, "count",
                (json_int_t)listing->counts[i], "share",
                ey_json_number((double)listing->counts[i] / (double)listing->total), "text",
                ey_json_string(text_of(profile->cli->arena, &instructions[i], i, lanes, depth)));
    depth += instructions[i].opcode == EY_INSTRUCTION_LOOP;
  }
}

// A trace that does not fit its kernel's code is left out.
static void add_trace(ey_arena_t *arena, listing_t *listing, const ey_record_t *code,
                      const ey_record_t *trace) {
  size_t length = trace->data_size / sizeof(uint64_t);
  if (!code || code->data_size != length * sizeof(ey_instruction_t)) return;
  if (!listing->code)
    *listing = (listing_t){code, length, .counts = EY_NEW_ARRAY(arena, uint64_t, length)};
  if (listing->length != length) return;
  const uint64_t *counts = (const void *)trace->data;
  for (size_t i = 0; i < length; i++) {
    listing->counts[i] += counts[i];
    listing->total += counts[i];
  }
  listing->dispatches++;
}

void ey_report_trace(const ey_profile_t *profile, const ey_profile_query_t *query, json_t *rows) {
  ey_arena_t *arena = profile->cli->arena;
  ey_map_t codes = {arena};
  EY_PROFILE_EACH(profile, kernel_code, code) {
    uint64_t key[] = {code->executable, code->kernel};
    ey_map_put_bytes(&codes, key, sizeof key, code_record);
  }
  listing_t *listings = EY_NEW_ARRAY(arena, listing_t, profile->groups.count);
  EY_PROFILE_EACH(profile, instruction_trace, trace) {
    const ey_profile_site_t *site =
        ey_profile_site(profile, trace->operation, trace->command_buffer, trace->index);
    if (!site || !ey_query_selects(query, site->group)) continue;
    uint64_t key[] = {site->command->executable, site->command->kernel};
    add_trace(arena, &listings[site->group->id], ey_map_get_bytes(&codes, key, sizeof key),
              trace_record);
  }
  for (int i = 0; i < profile->groups.count; i++) {
    const ey_profile_group_t *group = profile->groups.items[i];
    if (listings[group->id].code) add_rows(profile, group, &listings[group->id], rows);
  }
}
