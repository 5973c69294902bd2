// The one walker over kernel IR, which prints a kernel in any language of C's family.
//
// The printer knows scopes, loops, branches, definitions and masks. A dialect is a table that
// spells each kind of value, mostly as a template:
//
//   [EY_K_FMA] = {"fma($a, $b, $c)"}     gives     f32 v7 = fma(v4, v5, v6);
//
//   $a to $e  the operands                  $v  the value's name     $t  its variable's type
//   $A, $D    the addresses a + b, d + e    $n  its `bits`           $y  its dtype's name
//   $p        its parts, by commas          $o  its operation        $B  `bits` as a dtype's name
#pragma once

#include "base/embed.h"
#include "compiler/kernel/kernel.h"

typedef struct ey_printer ey_printer_t;

// A template, or a hook for what a template cannot say. Either gives an expression if the value has
// a result, and otherwise a statement without its semicolon. A hook that prints its own lines
// returns NULL. The template "" prints nothing.
typedef struct {
  const char *text;
  const char *(*hook)(ey_printer_t *printer, const ey_value_t *value);
} ey_spelling_t;

typedef struct {
  const char *language;
  const char *(*type)(ey_printer_t *printer, const ey_value_t *value);
  const char *(*constant)(ey_arena_t *arena, ey_dtype_t dtype, uint64_t bits);
  const char *(*address)(ey_printer_t *printer, const ey_value_t *base, const ey_value_t *offset);
  const char *zero;                // what a masked load gives
  bool converts_explicitly;        // a definition is written `T v = T(...)`
  bool declares_by_keyword;        // it is written `let v = ...`, or `var v = ...` for a variable
  ey_spelling_t loop, after_loop;  // whole lines; the first ends in a brace
  ey_spelling_t values[EY_K_COUNT];
  ey_spelling_t otherwise;  // for the kinds not in `values`, which are an error if this is unset
} ey_dialect_t;

struct ey_printer {
  ey_arena_t *arena;
  const ey_kernel_t *kernel;
  const ey_dialect_t *dialect;
  ey_text_t text;
  ey_map_t declared;  // values whose variables already exist
  int depth;
};

#define EY_FORMAT(printer, ...) ey_arena_format((printer)->arena, __VA_ARGS__)

ey_printer_t ey_printer(const ey_kernel_t *kernel, const ey_dialect_t *dialect);
// Prints one or more lines, indented to the printer's depth.
void ey_print_line(ey_printer_t *printer, const char *format, ...) EY_PRINTF(2, 3);
void ey_print_value(ey_printer_t *printer, const ey_value_t *value);
void ey_print_scope(ey_printer_t *printer, const ey_scope_t *scope);

// A value's variable or literal, or NULL for no value.
const char *ey_name(ey_printer_t *printer, const ey_value_t *value);
// Fills in a template.
const char *ey_spell(ey_printer_t *printer, const char *text, const ey_value_t *value);
// The value's parts by commas, each spelled by a template.
const char *ey_spell_parts(ey_printer_t *printer, const char *text, const ey_value_t *value);

// Kernel IR's own text form, for dumps.
const char *ey_kernel_text(const ey_kernel_t *kernel);
