#include "compiler/emit/glsl.h"

#include <inttypes.h>

#include "compiler/emit/preludes.h"
#include "compiler/kernel/analysis.h"
#include "format/vulkan_executable.h"

// A loop known to be this short is not worth checking for having been cut short.
#define SHORT_LOOP 16

typedef struct {
  ey_arena_t *arena;
  const ey_kernel_t *kernel;
  ey_map_t narrow;
  ey_text_t text;
  int depth;
  bool uses_f64;
} printer_t;

#define FORMAT(...) ey_arena_format(printer->arena, __VA_ARGS__)
#define LINE(...) \
  ey_text_printf(&printer->text, "%*s%s\n", 2 * printer->depth, "", FORMAT(__VA_ARGS__))

static ey_dtype_t narrowed(ey_dtype_t dtype) { return dtype == EY_U64 ? EY_U32 : EY_I32; }

static ey_dtype_t held_type(const printer_t *printer, const ey_value_t *value) {
  return ey_map_get(&printer->narrow, value) ? narrowed(value->dtype) : value->dtype;
}

// A value in the given type, which differs from its own only in the width of an integer.
static const char *as_type(printer_t *printer, const ey_value_t *value, ey_dtype_t dtype) {
  printer->uses_f64 |= dtype == EY_F64;
  if (value->kind == EY_K_CONSTANT) return ey_glsl_constant(printer->arena, dtype, value->bits);
  return held_type(printer, value) == dtype ? FORMAT("v%d", value->number)
                                            : FORMAT("%s(v%d)", ey_glsl_type(dtype), value->number);
}

static const char *operand(printer_t *printer, const ey_value_t *value, int position) {
  return as_type(printer, value->operands[position], value->operands[position]->dtype);
}

// An operation works in 32 bits if everything that it touches fits in them.
static const char *operation(printer_t *printer, const ey_value_t *value) {
  int arity = ey_ops[value->op].arity, first = value->op == EY_OP_select;
  ey_dtype_t type = value->operands[arity - 1]->dtype, result = held_type(printer, value);
  bool is_narrow = value->op != EY_OP_bitcast && (value->op == EY_OP_cast || result != type);
  for (int i = first; i < arity; i++) is_narrow &= held_type(printer, value->operands[i]) != type;
  is_narrow &= value->op < EY_OP_shl || value->op == EY_OP_shr;
  if (is_narrow) type = narrowed(type);
  const char *operands[3] = {operand(printer, value, 0)};
  for (int i = first; i < arity; i++) operands[i] = as_type(printer, value->operands[i], type);
  const char *text = ey_glsl_op(printer->kernel->graph, value->op, value->dtype, type, operands);
  return FORMAT("%s(%s)", ey_glsl_type(result), text);
}

// Shared memory is addressed by a uint and the rest by a u64, and the prelude overloads on that.
static const char *address(printer_t *printer, const ey_value_t *access) {
  const ey_value_t *pointer = access->operands[0];
  bool is_shared = pointer->kind == EY_K_SHARED;
  int bits = ey_dtype_bits(pointer->dtype);
  const char *offset = as_type(printer, access->operands[1], is_shared ? EY_I32 : EY_I64);
  offset = bits == 4 ? FORMAT("%s >> 1", offset) : FORMAT("%s * %d", offset, bits / 8);
  return FORMAT("v%d + %s(%s)", pointer->number, is_shared ? "u32" : "u64", offset);
}

static const char *nibble_shift(printer_t *printer, const ey_value_t *access) {
  return FORMAT("(%s & 1) * 4", as_type(printer, access->operands[1], EY_I32));
}

static const char *words_type(int count) {
  return count == 1 ? "u32" : count == 2 ? "uvec2" : "uvec4";
}

static const char *masked(printer_t *printer, const ey_value_t *load, const char *text,
                          const char *type) {
  return load->operands[2] ? FORMAT("%s ? %s : %s(0)", operand(printer, load, 2), text, type)
                           : text;
}

static const char *load_form(printer_t *printer, const ey_value_t *load) {
  int bits = ey_dtype_bits(load->dtype);
  const char *text = FORMAT("ey_get%d(%s)", EY_MAX(bits, 8), address(printer, load));
  if (bits == 4) text = FORMAT("%s >> %s", text, nibble_shift(printer, load));
  return masked(printer, load, ey_glsl_from_bits(printer->arena, load->dtype, text),
                ey_glsl_type(load->dtype));
}

static void print_store(printer_t *printer, const ey_value_t *store) {
  int bits = store->kind == EY_K_STORE ? ey_dtype_bits(store->dtype) : 32 * store->part_count;
  const char *value = store->kind == EY_K_STORE ? ey_glsl_to_bits(printer->arena, store->dtype,
                                                                  operand(printer, store, 4))
                                                : "";
  for (int i = 0; i < store->part_count; i++)
    value = FORMAT("%s%s%s", value, i ? ", " : "",
                   as_type(printer, store->parts[i], store->parts[i]->dtype));
  if (store->part_count) value = FORMAT("%s(%s)", words_type(store->part_count), value);
  if (bits == 4) value = FORMAT("%s, %s", nibble_shift(printer, store), value);
  const char *condition = store->operands[2] ? FORMAT("if (%s) ", operand(printer, store, 2)) : "";
  LINE("%sey_put%d(%s, %s);", condition, bits, address(printer, store), value);
}

static const char *expression(printer_t *printer, const ey_value_t *value) {
  switch (value->kind) {
    case EY_K_SIZE:
      return FORMAT("arguments.words[%d]",
                    EY_VULKAN_FIRST_BINDING + printer->kernel->bindings.count + (int)value->bits);
    case EY_K_WORKGROUP: return "gl_WorkGroupID.x + first_workgroup";
    case EY_K_THREAD: return "gl_LocalInvocationID.x";
    case EY_K_OP: return operation(printer, value);
    case EY_K_FMA:
      return FORMAT("fma(%s, %s, %s)", operand(printer, value, 0), operand(printer, value, 1),
                    operand(printer, value, 2));
    case EY_K_WORD: return FORMAT("v%d.%c", value->operands[0]->number, "xyzw"[value->bits]);
    case EY_K_LOAD: return load_form(printer, value);
    case EY_K_VARIABLE:
    case EY_K_READ: return operand(printer, value, 0);
    default:
      ey_fail(printer->kernel->graph, EY_INTERNAL, "GLSL has no value of kind %d", value->kind);
  }
}

static void print_scope(printer_t *printer, const ey_scope_t *scope);

static void print_loop(printer_t *printer, const ey_value_t *loop) {
  ey_dtype_t type = held_type(printer, loop);
  const char *count = as_type(printer, loop->operands[0], type);
  int number = loop->number;
  LINE("%s v%d;", ey_glsl_type(type), number);
  LINE("for (v%d = 0; v%d < %s; v%d++) {", number, number, count, number);
  print_scope(printer, loop->bodies[0]);
  LINE("}");
  if (loop->operands[0]->kind != EY_K_CONSTANT || loop->operands[0]->bits > SHORT_LOOP)
    LINE("if (v%d < %s) ey_fault(0x%Xu);", number, count, EY_VULKAN_LOOP_CUT_SHORT);
}

static void print_if(printer_t *printer, const ey_value_t *value) {
  LINE("if (%s) {", operand(printer, value, 0));
  print_scope(printer, value->bodies[0]);
  if (value->bodies[1]) {
    LINE("} else {");
    print_scope(printer, value->bodies[1]);
  }
  LINE("}");
}

static void print_wide_load(printer_t *printer, const ey_value_t *load) {
  const char *type = words_type((int)load->bits);
  const char *text = FORMAT("ey_get%d(%s)", 32 * (int)load->bits, address(printer, load));
  LINE("%s v%d = %s;", type, load->number, masked(printer, load, text, type));
}

static void print_value(printer_t *printer, const ey_value_t *value) {
  const char *type = ey_glsl_type(held_type(printer, value));
  printer->uses_f64 |= value->dtype == EY_F64;
  switch (value->kind) {
    case EY_K_CONSTANT:
    case EY_K_AWAIT_EARLIER: break;
    case EY_K_BINDING:
      LINE("u64 v%d = arguments.words[%d];", value->number,
           EY_VULKAN_FIRST_BINDING + (int)value->bits);
      break;
    case EY_K_SHARED: LINE("const u32 v%d = %" PRIu64 "u;", value->number, value->bits); break;
    case EY_K_LOAD_WORDS: print_wide_load(printer, value); break;
    case EY_K_STORE:
    case EY_K_STORE_WORDS: print_store(printer, value); break;
    case EY_K_LOOP: print_loop(printer, value); break;
    case EY_K_IF: print_if(printer, value); break;
    case EY_K_BARRIER: LINE("barrier();"); break;
    case EY_K_FAULT: LINE("if (%s) ey_fault(0u);", operand(printer, value, 0)); break;
    case EY_K_ASSIGN:
      LINE("v%d = %s;", value->operands[0]->number,
           as_type(printer, value->operands[1], held_type(printer, value->operands[0])));
      break;
    default: LINE("%s v%d = %s(%s);", type, value->number, type, expression(printer, value));
  }
}

static void print_scope(printer_t *printer, const ey_scope_t *scope) {
  printer->depth++;
  for (int i = 0; i < scope->values.count; i++) print_value(printer, scope->values.items[i]);
  printer->depth--;
}

ey_text_t ey_print_glsl(ey_kernel_t *kernel, bool *uses_f64) {
  ey_arena_t *arena = kernel->graph->arena;
  ey_prune_kernel(kernel);
  printer_t printer = {arena, kernel, ey_find_narrow_values(kernel), {arena}};
  print_scope(&printer, kernel->root);
  *uses_f64 |= printer.uses_f64;
  ey_text_t shader = {arena};
  ey_text_printf(&shader,
                 "#version 460\n#define EY_SHARED_WORDS %" PRId64 "\n#define EY_HAS_F64 %d\n%s%s\n",
                 ey_ceil_div(kernel->shared_bytes, 4), printer.uses_f64, ey_prelude_vulkan,
                 ey_prelude_vulkan_scalar);
  ey_text_printf(&shader, "layout(local_size_x = %d) in;\nEY_PRESERVE(%d);\nvoid main() {\n%s}\n",
                 kernel->threads, printer.uses_f64 ? 64 : 32, ey_text_string(&printer.text));
  return shader;
}
