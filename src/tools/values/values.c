// A value's first character tells its form: `@`, `+` and `*` read a file, a number is a scalar, and
// anything else is a type with optional elements, such as `2x2xf32=1,2,3,4`.
#include "tools/values/values.h"

#include <stdlib.h>
#include <string.h>

#include "base/dtype.h"
#include "base/map.h"
#include "base/status.h"
#include "io/parameter_file.h"
#include "tools/values/array_text.h"
#include "tools/values/npz.h"

typedef struct {
  const char *path;
  const uint8_t *data;
  size_t size;
  size_t position;  // where the last read ended
} source_file_t;

typedef struct {
  ey_cli_t *cli;
  const ey_port_t *const *ports;
  size_t port_count;
  ey_map_t files;
  const char *text;
  ey_values_t values;
} parser_t;

bool ey_path_is_npy(const char *path) { return ey_path_has_extension(path, ".npy"); }

const char *ey_port_type_text(ey_arena_t *arena, const ey_port_t *port) {
  ey_text_t text = {arena};
  for (size_t i = 0; i < port->rank; i++)
    ey_size_append(&text, port->shape[i], port->size_names[i]);
  ey_text_printf(&text, "%s", ey_dtype_name(port->dtype));
  return text.data;
}

// `reference` is a path after `@`, which reads from the start, or after `+` or `*`, which read on.
static source_file_t *open_file(parser_t *parser, const char *reference) {
  source_file_t *file = ey_map_get_string(&parser->files, reference + 1);
  if (!file) {
    file = EY_MAKE(parser->cli->arena, source_file_t, reference + 1);
    file->data = ey_cli_read_file(parser->cli, file->path, &file->size);
    ey_map_put_string(&parser->files, file->path, file);
  }
  if (*reference == '@') file->position = 0;
  return file;
}

static const ey_port_t *next_port(const parser_t *parser) {
  size_t index = (size_t)parser->values.count;
  return index < parser->port_count ? parser->ports[index] : NULL;
}

static void add_array(parser_t *parser, ey_array_t array) {
  const ey_port_t *port = next_port(parser);
  if (port && ey_dtype_bits(port->dtype) == ey_dtype_bits(array.dtype) &&
      (array.is_opaque || (ey_dtype_is_integer(array.dtype) && ey_dtype_is_integer(port->dtype)))) {
    array.dtype = port->dtype;
    array.is_opaque = false;
  }
  EY_PUSH(parser->cli->arena, parser->values, (ey_value_t){array});
}

static const ey_zip_member_t *member_for_next_port(const parser_t *parser,
                                                   const ey_zip_t *archive) {
  return next_port(parser) ? ey_zip_find(archive, next_port(parser)->name) : NULL;
}

// Going by position would hand an array that is named for one port to another.
static void check_names_no_port(const parser_t *parser, const ey_zip_t *archive) {
  for (size_t i = 0; next_port(parser) && i < parser->port_count; i++)
    if (ey_zip_find(archive, parser->ports[i]->name))
      ey_cli_fail(
          parser->cli, EY_NOT_FOUND,
          "'%s' has an array for '%s', but none for '%s', which comes next; add it, or give "
          "it in a flag before this one",
          archive->path, parser->ports[i]->name, next_port(parser)->name);
}

static void add_npz_arrays(parser_t *parser, const source_file_t *file) {
  ey_zip_t archive = ey_npz_open(parser->cli->arena, file->path, file->data, file->size);
  if (member_for_next_port(parser, &archive)) {
    for (const ey_zip_member_t *member; (member = member_for_next_port(parser, &archive));)
      add_array(parser, ey_npz_read(&archive, member));
    return;
  }
  check_names_no_port(parser, &archive);
  for (int i = 0; i < archive.members.count; i++)
    add_array(parser, ey_npz_read(&archive, &archive.members.items[i]));
}

static void add_npy_arrays(parser_t *parser, const char *reference) {
  source_file_t *file = open_file(parser, reference);
  if (ey_is_zip(file->data, file->size)) {
    add_npz_arrays(parser, file);
    return;
  }
  if (!ey_path_is_npy(reference) && !ey_path_has_extension(reference, ".npz"))
    ey_cli_fail(
        parser->cli, EY_UNIMPLEMENTED,
        "only an .npy or .npz file carries its own type; give raw bytes one, as in 2x3xf32=@%s",
        reference + 1);
  for (int count = 0; *reference == '*' ? file->position < file->size : count == 0; count++)
    add_array(parser,
              ey_npy_read(parser->cli->arena, file->path, file->data, file->size, &file->position));
}

static void read_raw_elements(parser_t *parser, const char *reference, ey_array_t *array) {
  source_file_t *file = open_file(parser, reference);
  size_t size = ey_array_bytes(array);
  if (file->position == 0 && file->size >= 6 && memcmp(file->data, "\223NUMPY", 6) == 0)
    ey_cli_refuse(parser->cli,
                  "'%s' is an npy file, not raw bytes; write @%s with no type before it",
                  file->path, file->path);
  if (size > file->size - file->position)
    ey_cli_fail(parser->cli, EY_OUT_OF_RANGE, "%s takes %zu bytes, and '%s' has %zu left",
                ey_array_type_text(parser->cli->arena, array), size, file->path,
                file->size - file->position);
  array->data = file->data + file->position;
  file->position += size;
}

// Tells `=+file` from `=+1.5`.
static bool starts_with_number(const char *text) {
  char *end;
  (void)strtod(text, &end);
  return end != text && strchr(" \t\r\n,]", *end);
}

static void add_typed_array(parser_t *parser, const char *text) {
  ey_cli_t *cli = parser->cli;
  size_t type_length = strcspn(text, "=");
  ey_array_t array = ey_array_parse_type(cli, ey_arena_string(cli->arena, text, type_length));
  const char *elements = text[type_length] ? text + type_length + 1 : "";
  if (*elements == '@' || (*elements == '+' && !starts_with_number(elements)))
    read_raw_elements(parser, elements, &array);
  else
    ey_array_parse_elements(cli, elements, &array);
  add_array(parser, array);
}

static void add_bare_scalar(parser_t *parser, const char *text) {
  const ey_port_t *port = next_port(parser);
  if (port && port->rank > 0)
    ey_cli_refuse(parser->cli, "a bare number cannot stand for a tensor of %s",
                  ey_port_type_text(parser->cli->arena, port));
  ey_array_t array = {port ? port->dtype : EY_F64};
  ey_array_parse_elements(parser->cli, text, &array);
  add_array(parser, array);
}

static bool is_bare_scalar(const char *text) {
  return strcmp(text, "true") == 0 || strcmp(text, "false") == 0 || starts_with_number(text);
}

static void parse_text(void *context) {
  parser_t *parser = context;
  const char *text = parser->text + (*parser->text == '&');
  bool is_opaque_type = *text == '*' && strchr("=", text[1 + strspn(text + 1, "0123456789")]);
  if (strcmp(text, "(null)") == 0 || strcmp(text, "(ignored)") == 0)
    EY_PUSH(parser->cli->arena, parser->values, (ey_value_t){.is_null = true});
  else if (is_bare_scalar(text))
    add_bare_scalar(parser, text);
  else if (*text && strchr("@+*", *text) && !is_opaque_type)
    add_npy_arrays(parser, text);
  else
    add_typed_array(parser, text);
}

ey_values_t ey_values_parse(ey_cli_t *cli, const char *flag, ey_strings_t texts,
                            const ey_port_t *const *ports, size_t port_count) {
  parser_t parser = {cli, ports, port_count, {cli->arena}};
  for (int i = 0; i < texts.count; i++) {
    parser.text = texts.items[i];
    ey_status_t status = ey_arena_run(cli->arena, parse_text, &parser);
    ey_cli_check(cli, ey_status_annotate(status, "in --%s=%.80s", flag, parser.text));
  }
  return parser.values;
}
