// Parses types.
#include <string.h>

#include "compiler/import/mlir/syntax/scanner.h"

static ey_dtype_t dtype_named(const char *name) {
  if (!strcmp(name, "index")) return EY_I64;
  ey_dtype_t dtype = ey_dtype_named(strncmp(name, "si", 2) ? name : name + 1);
  return ey_dtype_is_complex(dtype) ? EY_DTYPE_NONE : dtype;
}

static ey_dtype_t after_flags(const ey_options_t *options, ey_dtype_t dtype) {
  if (dtype == EY_F64 && options->demote_f64) dtype = EY_F32;
  if (dtype == EY_F32 && options->demote_f32) return EY_F16;
  if ((dtype == EY_F16 && options->promote_f16) || (dtype == EY_BF16 && options->promote_bf16))
    return EY_F32;
  if (dtype == EY_I64 && options->demote_i64) return EY_I32;
  return dtype == EY_U64 && options->demote_i64 ? EY_U32 : dtype;
}

static bool names_scalar_type(const char *word) {
  static const char *const prefixes[] = {"i", "si", "ui", "f", "bf", "tf"};
  for (size_t i = 0; i < EY_COUNT_OF(prefixes); i++) {
    size_t length = strlen(prefixes[i]);
    if (!strncmp(word, prefixes[i], length) && ey_mlir_is_digit(word[length])) return true;
  }
  return !strcmp(word, "index");
}

static void parse_scale(ey_mlir_scanner_t *scanner, ey_mlir_quantisation_t *quantisation) {
  ey_arena_t *arena = scanner->graph->arena;
  EY_PUSH(arena, quantisation->scales, ey_mlir_number(scanner).real);
  EY_PUSH(arena, quantisation->zero_points,
          ey_mlir_accept(scanner, ":") ? ey_mlir_number(scanner).integer : 0);
}

static void parse_storage(ey_mlir_scanner_t *scanner, ey_mlir_type_t *type,
                          ey_mlir_quantisation_t *quantisation) {
  const char *name = ey_mlir_word(scanner);
  if (name && name[0] == 'u' && name[1] != 'i')
    name = ey_arena_format(scanner->graph->arena, "ui%s", name + 1);
  type->dtype = type->written = name ? dtype_named(name) : EY_DTYPE_NONE;
  int bits = ey_dtype_bits(type->dtype);
  if (!ey_dtype_is_integer(type->dtype) || bits > 32)
    ey_mlir_syntax_error(scanner, "a quantised type must be stored in 4, 8, 16 or 32 bits");
  quantisation->low = ey_dtype_is_signed(type->dtype) ? -(INT64_C(1) << (bits - 1)) : 0;
  quantisation->high = quantisation->low + (INT64_C(1) << bits) - 1;
  if (!ey_mlir_accept(scanner, "<")) return;
  quantisation->low = ey_mlir_number(scanner).integer;
  ey_mlir_expect(scanner, ":");
  quantisation->high = ey_mlir_number(scanner).integer;
  ey_mlir_expect(scanner, ">");
}

// <i8<-127:127>:f32, 0.5:-3> or <i8:f32:AXIS, {0.5:-3, 0.25}>
static void parse_quantised(ey_mlir_scanner_t *scanner, ey_mlir_type_t *type) {
  ey_mlir_quantisation_t *quantisation = EY_NEW(scanner->graph->arena, ey_mlir_quantisation_t);
  type->kind = EY_MLIR_SCALAR_TYPE;
  type->quantisation = quantisation;
  ey_mlir_expect(scanner, "<");
  parse_storage(scanner, type, quantisation);
  ey_mlir_expect(scanner, ":");
  quantisation->expressed = ey_mlir_parse_type(scanner)->dtype;
  quantisation->axis = ey_mlir_accept(scanner, ":") ? (int)ey_mlir_decimal(scanner) : -1;
  ey_mlir_expect(scanner, ",");
  bool is_list = ey_mlir_accept(scanner, "{");
  do parse_scale(scanner, quantisation);
  while (is_list && ey_mlir_accept(scanner, ","));
  if (is_list) ey_mlir_expect(scanner, "}");
  ey_mlir_expect(scanner, ">");
}

static void add_size(ey_mlir_scanner_t *scanner, ey_mlir_type_t *shape) {
  if (shape->rank == EY_MAX_RANK)
    ey_mlir_syntax_error(scanner, "a tensor can have at most %d dimensions", EY_MAX_RANK);
  shape->sizes[shape->rank++] =
      ey_mlir_accept(scanner, "?") ? EY_MLIR_DYNAMIC : ey_mlir_decimal(scanner);
}

static void parse_element_type(ey_mlir_scanner_t *scanner, ey_mlir_type_t *type,
                               const ey_mlir_type_t *shape) {
  *type = *ey_mlir_parse_type(scanner);
  if (type->kind != EY_MLIR_SCALAR_TYPE) type->dtype = EY_DTYPE_NONE;
  type->kind = EY_MLIR_TENSOR_TYPE;
  type->rank = shape->rank;
  memcpy(type->sizes, shape->sizes, sizeof shape->sizes);
}

// <[2,?],f32> or <*,f32>
static void parse_torch_tensor(ey_mlir_scanner_t *scanner, ey_mlir_type_t *type) {
  static const char untyped[] =
      "a tensor of the torch dialect needs an element type; export the model with torch.export";
  ey_mlir_type_t shape = {0};
  if (!ey_mlir_accept(scanner, "<")) ey_mlir_syntax_error(scanner, untyped);
  if (ey_mlir_accept(scanner, "*")) shape.rank = -1;
  if (!shape.rank) ey_mlir_expect(scanner, "[");
  while (shape.rank >= 0 && !ey_mlir_accept(scanner, "]")) {
    if (shape.rank) ey_mlir_expect(scanner, ",");
    add_size(scanner, &shape);
  }
  ey_mlir_expect(scanner, ",");
  if (ey_mlir_sees(scanner, "unk")) ey_mlir_syntax_error(scanner, untyped);
  parse_element_type(scanner, type, &shape);
  ey_mlir_expect(scanner, ">");
}

static void parse_dialect_type(ey_mlir_scanner_t *scanner, ey_mlir_type_t *type) {
  const char *start = scanner->at;
  type->name = ey_mlir_name(scanner);
  const ey_mlir_item_t *alias = ey_map_get_string(&scanner->aliases, type->name);
  if (alias && alias->type) {
    *type = *alias->type;
  } else if (!strcmp(type->name, "!quant.uniform")) {
    parse_quantised(scanner, type);
  } else if (ey_mlir_is_one_of(type->name, "!torch.vtensor !torch.tensor")) {
    parse_torch_tensor(scanner, type);
  } else if (ey_mlir_is_one_of(type->name, "!torch.int !torch.float !torch.bool")) {
    type->kind = EY_MLIR_SCALAR_TYPE;
    type->dtype = type->written = strstr(type->name, "int")     ? EY_I64
                                  : strstr(type->name, "float") ? EY_F64
                                                                : EY_BOOL;
  } else if (ey_mlir_peek(scanner) == '<') {
    ey_mlir_skip_brackets(scanner);
  } else if (!strchr(type->name, '.')) {
    scanner->at = start;
    ey_mlir_syntax_error(scanner, "the alias %s is not defined", type->name);
  }
}

// Bounds only promise that a size is small, and IREE's encodings only choose a layout, which no
// operation can see. Others, such as a sparse tensor's, change what operations mean.
static void skip_encoding(ey_mlir_scanner_t *scanner) {
  const char *name = ey_mlir_peek(scanner) == '#' ? ey_mlir_name(scanner) : "";
  const ey_mlir_item_t *alias = ey_map_get_string(&scanner->aliases, name);
  if (alias)
    name = alias->kind == EY_MLIR_GROUP || alias->kind == EY_MLIR_WORD ? alias->text : NULL;
  if (!name || !ey_mlir_is_one_of(
                   name, "#stablehlo.bounds #iree_encoding.encoding #iree_encoding.packed_storage"))
    ey_mlir_syntax_error(scanner, "tensors with this encoding are not supported");
  if (ey_mlir_sees(scanner, "<")) ey_mlir_skip_brackets(scanner);
}

static void parse_tensor(ey_mlir_scanner_t *scanner, ey_mlir_type_t *type) {
  ey_mlir_type_t shape = {0};
  ey_mlir_expect(scanner, "<");
  if (ey_mlir_accept(scanner, "*x")) shape.rank = -1;
  while (shape.rank >= 0 &&
         (ey_mlir_is_digit(ey_mlir_peek(scanner)) || ey_mlir_sees(scanner, "?"))) {
    add_size(scanner, &shape);
    ey_mlir_expect(scanner, "x");
  }
  parse_element_type(scanner, type, &shape);
  if (ey_mlir_accept(scanner, ",")) skip_encoding(scanner);
  ey_mlir_expect(scanner, ">");
}

static void parse_complex(ey_mlir_scanner_t *scanner, ey_mlir_type_t *type) {
  ey_mlir_expect(scanner, "<");
  *type = *ey_mlir_parse_type(scanner);
  if (type->kind != EY_MLIR_SCALAR_TYPE || (type->written != EY_F32 && type->written != EY_F64))
    ey_mlir_syntax_error(scanner, "the parts of a complex number must be f32 or f64");
  if (type->dtype == EY_F16) type->dtype = EY_F32;
  type->is_complex = true;
  ey_mlir_expect(scanner, ">");
}

static bool parse_builtin(ey_mlir_scanner_t *scanner, ey_mlir_type_t *type) {
  const char *word = type->name = ey_mlir_word(scanner);
  if (!word) return false;
  if (ey_mlir_is_one_of(word, "tensor vector")) {
    parse_tensor(scanner, type);
  } else if (!strcmp(word, "complex")) {
    parse_complex(scanner, type);
  } else if (ey_mlir_is_one_of(word, "tuple memref") && ey_mlir_peek(scanner) == '<') {
    ey_mlir_skip_brackets(scanner);
  } else if (names_scalar_type(word)) {
    type->kind = EY_MLIR_SCALAR_TYPE;
    type->written = dtype_named(word);
    type->dtype = strcmp(word, "index") ? after_flags(scanner->options, type->written) : EY_I64;
  } else {
    return false;
  }
  return true;
}

const ey_mlir_type_t *ey_mlir_try_type(ey_mlir_scanner_t *scanner) {
  ey_mlir_type_t type = {EY_MLIR_OTHER_TYPE};
  bool is_type = ey_mlir_peek(scanner) == '!';
  const char *start = scanner->at;
  ey_mlir_descend(scanner);
  if (is_type)
    parse_dialect_type(scanner, &type);
  else
    is_type = parse_builtin(scanner, &type);
  scanner->depth--;
  if (is_type) return EY_COPY(scanner->graph->arena, &type);
  scanner->at = start;
  return NULL;
}

const ey_mlir_type_t *ey_mlir_parse_type(ey_mlir_scanner_t *scanner) {
  const ey_mlir_type_t *type = ey_mlir_try_type(scanner);
  if (!type) ey_mlir_syntax_error(scanner, "expected a type");
  return type;
}

ey_dtype_t ey_mlir_dtype(ey_graph_t *graph, const ey_mlir_type_t *type) {
  if (type->dtype == EY_DTYPE_NONE)
    ey_fail(graph, EY_UNIMPLEMENTED, "the type %s is not supported", type->name);
  return type->dtype;
}

ey_indices_t ey_mlir_static_shape(ey_graph_t *graph, const ey_mlir_type_t *type) {
  bool is_static = type->rank >= 0;
  for (int i = 0; i < type->rank; i++) is_static &= type->sizes[i] != EY_MLIR_DYNAMIC;
  if (!is_static) ey_fail(graph, EY_INVALID_ARGUMENT, "the type here must have a static shape");
  return ey_static_shape(graph, type->sizes, type->rank);
}
