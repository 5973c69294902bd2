#include "compiler/print/printer.h"

#include <inttypes.h>
#include <string.h>

ey_printer_t ey_printer(const ey_kernel_t *kernel, const ey_dialect_t *dialect) {
  ey_arena_t *arena = kernel->graph->arena;
  return (ey_printer_t){arena, kernel, dialect, {arena}, {arena}};
}

static void print_lines(ey_printer_t *printer, const char *text) {
  for (size_t length; text && *text; text += length + (text[length] == '\n')) {
    length = strcspn(text, "\n");
    for (int i = 0; i < printer->depth; i++) ey_text_append(&printer->text, "  ", 2);
    ey_text_append(&printer->text, text, length);
    ey_text_append(&printer->text, "\n", 1);
  }
}

void ey_print_line(ey_printer_t *printer, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  const char *text = ey_arena_format_va(printer->arena, format, arguments);
  va_end(arguments);
  print_lines(printer, text);
}

const char *ey_name(ey_printer_t *printer, const ey_value_t *value) {
  if (!value) return NULL;
  if (value->kind != EY_K_CONSTANT) return EY_FORMAT(printer, "v%d", value->number);
  return printer->dialect->constant(printer->arena, value->dtype, value->bits);
}

const char *ey_spell_parts(ey_printer_t *printer, const char *text, const ey_value_t *value) {
  ey_text_t list = {printer->arena};
  for (int i = 0; i < value->part_count; i++)
    ey_text_printf(&list, "%s%s", i ? ", " : "", ey_spell(printer, text, value->parts[i]));
  return ey_text_string(&list);
}

static const char *field(ey_printer_t *printer, char letter, const ey_value_t *value) {
  ey_value_t *const *operands = value->operands;
  switch (letter) {
    case 'A': return printer->dialect->address(printer, operands[0], operands[1]);
    case 'D': return printer->dialect->address(printer, operands[3], operands[4]);
    case 'B': return ey_dtype_name((ey_dtype_t)value->bits);
    case 'n': return EY_FORMAT(printer, "%" PRIu64, value->bits);
    case 'o': return ey_ops[value->op].name;
    case 'p': return ey_spell_parts(printer, "$v", value);
    case 't': return printer->dialect->type(printer, value);
    case 'v': return ey_name(printer, value);
    case 'y': return ey_dtype_name(value->dtype);
    default: return ey_name(printer, operands[letter - 'a']);
  }
}

const char *ey_spell(ey_printer_t *printer, const char *text, const ey_value_t *value) {
  ey_text_t spelled = {printer->arena};
  for (const char *mark; (mark = strchr(text, '$')); text = mark + 2) {
    const char *filling = field(printer, mark[1], value);
    ey_text_append(&spelled, text, (size_t)(mark - text));
    ey_text_append(&spelled, filling, strlen(filling));
  }
  ey_text_append(&spelled, text, strlen(text));
  return ey_text_string(&spelled);
}

static const char *apply(ey_printer_t *printer, ey_spelling_t spelling, const ey_value_t *value) {
  if (spelling.hook) return spelling.hook(printer, value);
  return spelling.text ? ey_spell(printer, spelling.text, value) : NULL;
}

static ey_spelling_t spelling_of(const ey_printer_t *printer, const ey_value_t *value) {
  const ey_dialect_t *dialect = printer->dialect;
  ey_spelling_t spelling = dialect->values[value->kind];
  if (spelling.text || spelling.hook) return spelling;
  if (dialect->otherwise.hook) return dialect->otherwise;
  if (value->kind == EY_K_VARIABLE || value->kind == EY_K_READ) return (ey_spelling_t){"$a"};
  if (value->kind == EY_K_ASSIGN) return (ey_spelling_t){"$a = $b"};
  ey_fail(printer->kernel->graph, EY_INTERNAL, "%s has no value of kind %d", dialect->language,
          value->kind);
}

// A vector's mask is left to the dialect.
static const char *masked(ey_printer_t *printer, const ey_value_t *value, const char *text) {
  if (!value->operands[2] || value->is_vector || !printer->dialect->zero) return text;
  const char *mask = ey_name(printer, value->operands[2]);
  if (ey_k_is_store(value)) return EY_FORMAT(printer, "if (%s) %s", mask, text);
  if (!ey_k_is_load(value)) return text;
  return EY_FORMAT(printer, "%s ? %s : %s", mask, text,
                   ey_spell(printer, printer->dialect->zero, value));
}

static void print_definition(ey_printer_t *printer, const ey_value_t *value, const char *text) {
  const char *type = printer->dialect->type(printer, value);
  if (printer->dialect->converts_explicitly) text = EY_FORMAT(printer, "%s(%s)", type, text);
  if (printer->dialect->declares_by_keyword) type = value->kind == EY_K_VARIABLE ? "var" : "let";
  if (ey_map_get(&printer->declared, value))
    ey_print_line(printer, "v%d = %s;", value->number, text);
  else
    ey_print_line(printer, "%s%sv%d = %s;", type, strchr(type, '*') ? "" : " ", value->number,
                  text);
}

static void print_control(ey_printer_t *printer, const ey_value_t *value) {
  bool is_loop = value->kind == EY_K_LOOP;
  print_lines(
      printer,
      apply(printer, is_loop ? printer->dialect->loop : (ey_spelling_t){"if ($a) {"}, value));
  ey_print_scope(printer, value->bodies[0]);
  if (value->bodies[1]) {
    print_lines(printer, "} else {");
    ey_print_scope(printer, value->bodies[1]);
  }
  print_lines(printer, "}");
  if (is_loop) print_lines(printer, apply(printer, printer->dialect->after_loop, value));
}

void ey_print_value(ey_printer_t *printer, const ey_value_t *value) {
  if (value->bodies[0]) print_control(printer, value);
  if (value->bodies[0] || value->kind == EY_K_CONSTANT) return;
  const char *text = apply(printer, spelling_of(printer, value), value);
  if (!text || !*text) return;
  if (ey_k_has_result(value))
    print_definition(printer, value, masked(printer, value, text));
  else
    ey_print_line(printer, "%s;", masked(printer, value, text));
}

void ey_print_scope(ey_printer_t *printer, const ey_scope_t *scope) {
  printer->depth++;
  for (int i = 0; i < scope->values.count; i++) ey_print_value(printer, scope->values.items[i]);
  printer->depth--;
}
