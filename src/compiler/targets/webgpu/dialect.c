// Kernel IR as a WGSL compute shader. Pointers print as nothing, since each access names its
// memory.
#include "compiler/targets/webgpu/dialect.h"

#include <string.h>

EY_EMBED(ey_prelude_webgpu, "targets/webgpu/prelude/workgroup.wgsl");
EY_EMBED(ey_prelude_webgpu_integers, "targets/webgpu/prelude/integers.wgsl");
EY_EMBED(ey_prelude_webgpu_floats, "targets/webgpu/prelude/floats.wgsl");
EY_EMBED(ey_prelude_webgpu_doubles, "targets/webgpu/prelude/doubles.wgsl");
EY_EMBED(ey_prelude_webgpu_double_functions, "targets/webgpu/prelude/double_functions.wgsl");

static const char *type_of(ey_printer_t *printer, const ey_value_t *value) {
  (void)printer;
  if (value->kind != EY_K_LOAD_WORDS) return ey_wgsl_type(value->dtype);
  return value->bits == 1 ? "u32" : value->bits == 2 ? "vec2u" : "vec4u";
}

const char *ey_wgsl_argument(ey_arena_t *arena, int number) {
  return ey_arena_format(arena, "ey_arguments[%d][%d]", number / 4, number % 4);
}

static const char *size(ey_printer_t *printer, const ey_value_t *value) {
  int first = EY_WEBGPU_FIRST_CONSTANT + 2 * (int)value->bits;
  const char *words = EY_FORMAT(printer, "vec2u(%s, %s)", ey_wgsl_argument(printer->arena, first),
                                ey_wgsl_argument(printer->arena, first + 1));
  return ey_wgsl_cast(printer->arena, value->dtype, EY_I64, words);
}

static const char *position(ey_printer_t *printer, const ey_value_t *value) {
  return ey_wgsl_cast(printer->arena, value->dtype, EY_U32,
                      value->kind == EY_K_THREAD ? "ey_thread" : "ey_workgroup");
}

static const char *word(ey_printer_t *printer, const ey_value_t *value) {
  return ey_spell(printer, value->operands[0]->bits == 1 ? "$a" : "$a[$n]", value);
}

static const char *shuffle(ey_printer_t *printer, const ey_value_t *value) {
  const char *bits = ey_wgsl_to_bits(printer->arena, value->dtype, "$a");
  const char *shuffled = EY_FORMAT(printer, "subgroupShuffleXor(%s, $nu)", bits);
  return ey_spell(printer, ey_wgsl_from_bits(printer->arena, value->dtype, shuffled), value);
}

ey_counting_t ey_wgsl_counting(const ey_value_t *loop) {
  if (!ey_wgsl_is_wide(loop->dtype)) return (ey_counting_t){"$v = 0i", "$v < $a", "$v++"};
  return (ey_counting_t){"$v = vec2u()", "ey_lt_i64($v, $a)", "$v = ey_add_64($v, vec2u(1u, 0u))"};
}

static const char *loop_head(ey_printer_t *printer, const ey_value_t *loop) {
  ey_counting_t counting = ey_wgsl_counting(loop);
  return ey_spell(
      printer,
      EY_FORMAT(printer, "for (var %s; %s; %s) {", counting.start, counting.test, counting.step),
      loop);
}

static const char *uniform(ey_printer_t *printer, const ey_value_t *value) {
  const char *bits = ey_wgsl_to_bits(printer->arena, value->dtype, "$a");
  const char *agreed = EY_FORMAT(
      printer, ey_wgsl_is_wide(value->dtype) ? "ey_uniform_64(%s)" : "ey_uniform(%s)", bits);
  return ey_spell(printer, ey_wgsl_from_bits(printer->arena, value->dtype, agreed), value);
}

const ey_dialect_t ey_wgsl = {
    .language = "WGSL",
    .type = type_of,
    .constant = ey_wgsl_constant,
    .declares_by_keyword = true,
    .loop = {.hook = loop_head},
    .values =
        {
            [EY_K_SIZE] = {.hook = size},
            [EY_K_WORKGROUP] = {.hook = position},
            [EY_K_THREAD] = {.hook = position},
            [EY_K_OP] = {.hook = ey_wgsl_operation},
            [EY_K_FMA] = {.hook = ey_wgsl_multiply_add},
            [EY_K_WORD] = {.hook = word},
            [EY_K_SPLAT] = {.hook = uniform},
            [EY_K_BINDING] = {""},
            [EY_K_SHARED] = {""},
            [EY_K_LOAD] = {.hook = ey_wgsl_load},
            [EY_K_STORE] = {.hook = ey_wgsl_store},
            [EY_K_FAULT] = {"ey_fault_if($a)"},
            [EY_K_LOAD_WORDS] = {.hook = ey_wgsl_load},
            [EY_K_STORE_WORDS] = {.hook = ey_wgsl_store},
            [EY_K_BARRIER] = {"workgroupBarrier()"},
            [EY_K_SHUFFLE] = {.hook = shuffle},
            [EY_K_AWAIT_PREVIOUS_KERNEL] = {""},
        },
};

// ---- The preludes ----
//
// A page downloads each shader and its browser parses all of it, so a shader gets only the
// definitions that it uses.

#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_"

// A definition runs up to the next line that is not indented, and has the first name in it.
static void list_definitions(ey_map_t *definitions, const char *prelude) {
  for (const char *end; *prelude; prelude = end) {
    end = strchr(prelude, '\n') + 1;
    while (*end == ' ' || *end == '}') end = strchr(end, '\n') + 1;
    if (*prelude == '\n' || *prelude == '/') continue;
    const char *name = strstr(prelude, "ey_");
    ey_map_put_bytes(definitions, name, strspn(name, NAME_CHARACTERS),
                     ey_arena_string(definitions->arena, prelude, (size_t)(end - prelude)));
  }
}

static void add_definitions(ey_text_t *shader, ey_map_t *unused, const char *user) {
  for (size_t length; (user = strstr(user, "ey_")); user += length) {
    length = strspn(user, NAME_CHARACTERS);
    const char *definition = ey_map_get_bytes(unused, user, length);
    if (!definition || !*definition) continue;
    ey_map_put_bytes(unused, user, length, "");
    add_definitions(shader, unused, definition);
    ey_text_printf(shader, "%s", definition);
  }
}

ey_text_t ey_wgsl_finish(const ey_printer_t *printer) {
  const char *main = EY_FORMAT(printer,
                               "@compute @workgroup_size(%d)\n"
                               "fn main(@builtin(workgroup_id) group: vec3u, "
                               "@builtin(local_invocation_index) thread: u32) {\n"
                               "  ey_mention_windows();\n"
                               "  let ey_place = ey_place_in_grid(group);\n"
                               "  if (ey_place >= ey_workgroup_count()) { return; }\n"
                               "  let ey_workgroup = ey_first_workgroup() + ey_place;\n"
                               "  ey_thread = thread;\n"
                               "%s}\n",
                               printer->kernel->threads, ey_text_string(&printer->text));
  ey_map_t definitions = {printer->arena};
  list_definitions(&definitions, ey_prelude_webgpu);
  list_definitions(&definitions, ey_prelude_webgpu_integers);
  list_definitions(&definitions, ey_prelude_webgpu_floats);
  list_definitions(&definitions, ey_prelude_webgpu_doubles);
  list_definitions(&definitions, ey_prelude_webgpu_double_functions);
  ey_text_t shader = {printer->arena};
  add_definitions(&shader, &definitions, main);
  ey_text_printf(&shader, "%s", main);
  return shader;
}

ey_text_t ey_print_wgsl(const ey_kernel_t *kernel) {
  ey_printer_t printer = ey_printer(kernel, &ey_wgsl);
  ey_print_scope(&printer, kernel->root);
  return ey_wgsl_finish(&printer);
}
