// Attributes and types as text.
//
// An entry's bytes are a code and then fields. Each code has a template, which is its text with a
// `$` and a letter for each field:
//
//   $a an attribute   $t a type   $A, $T a list of those   $D a dictionary's pairs   $s a string
//   $n a number   $i a signed one   $I a list of those   $b a bool   $B one in a byte   $f an f64
//   $x a shape   $e one of the words that follow, which `|` separates   $v a type and a value of it
//   $d a tensor's type and data   $E an affine expression   $- a field that changes no result
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "compiler/import/mlir/bytecode/reader.h"

// Larger constants stay in the file.
enum { LARGEST_WRITTEN_CONSTANT = 512 };

typedef struct {
  ey_mlir_bytecode_t *file;
  ey_cursor_t bytes;
  ey_text_t text;
  ey_mlir_decoded_t *decoded;
} decoder_t;

typedef struct {
  const char *template;
  void (*decode)(decoder_t *decoder);  // for an entry whose text has its fields in another order
} form_t;

#define WRITE(decoder, ...) ey_mlir_write((decoder)->file, &(decoder)->text, __VA_ARGS__)

static const ey_mlir_decoded_t *read_type(decoder_t *decoder) {
  return ey_mlir_type_at(decoder->file, ey_cursor_number(&decoder->bytes));
}

static const ey_mlir_decoded_t *read_attribute(decoder_t *decoder) {
  return ey_mlir_attribute_at(decoder->file, ey_cursor_number(&decoder->bytes));
}

// The application's locale may write numbers with a comma.
static const char *read_double(decoder_t *decoder) {
  double value;
  memcpy(&value, &(int64_t){ey_cursor_signed(&decoder->bytes)}, sizeof value);
  char *text = ey_arena_format(decoder->text.arena, "%.17e", value), *comma = strchr(text, ',');
  if (comma) *comma = '.';
  return text;
}

static void write_string(decoder_t *decoder) {
  ey_cursors_t strings = decoder->file->strings;
  ey_cursor_t string = strings.items[ey_cursor_index(&decoder->bytes, strings.count)];
  decoder->decoded->is_string = true;
  decoder->decoded->is_default = string.at == string.end;
  WRITE(decoder, "\"");
  for (const uint8_t *c = string.at; c < string.end; c++)
    WRITE(decoder, *c < ' ' || *c == '"' || *c == '\\' ? "\\%02X" : "%c", *c);
  WRITE(decoder, "\"");
}

static void write_list(decoder_t *decoder, char kind) {
  int count = ey_cursor_count(&decoder->bytes) * (kind == 'D' ? 2 : 1);
  decoder->decoded->is_default = !count;
  for (int i = 0; i < count; i++) {
    if (i) WRITE(decoder, kind == 'D' && i % 2 ? " = " : ", ");
    if (kind == 'I') {
      WRITE(decoder, "%" PRId64, ey_cursor_signed(&decoder->bytes));
      continue;
    }
    const ey_mlir_decoded_t *item = (kind == 'T' ? read_type : read_attribute)(decoder);
    EY_PUSH(decoder->text.arena, decoder->decoded->items, item);
    WRITE(decoder, "%s", item->text);
  }
}

static void write_shape(decoder_t *decoder) {
  for (int count = ey_cursor_count(&decoder->bytes); count--;) {
    int64_t size = ey_cursor_signed(&decoder->bytes);
    WRITE(decoder, size == INT64_MIN ? "?x" : "%" PRId64 "x", size);
  }
}

static void write_choice(decoder_t *decoder, const char **words) {
  const char *word = *words;
  uint64_t choice = ey_cursor_number(&decoder->bytes);
  decoder->decoded->is_default = !choice;
  for (; choice; choice--) {
    word += strcspn(word, "|>");
    ey_cursor_require(&decoder->bytes, *word++ == '|');
  }
  WRITE(decoder, "%.*s", (int)strcspn(word, "|>"), word);
  *words += strcspn(*words, ">");
}

// A float is written as its bits.
static void write_value(decoder_t *decoder) {
  const ey_mlir_decoded_t *type = read_type(decoder);
  if (!type->bits || type->bits > 64) {
    WRITE(decoder, "#builtin.unreadable_number");
    decoder->bytes.at = decoder->bytes.end;
    return;
  }
  uint64_t bits = type->bits <= 8 ? *ey_cursor_bytes(&decoder->bytes, 1).at
                                  : (uint64_t)ey_cursor_signed(&decoder->bytes);
  int unused = 64 - type->bits;
  decoder->decoded->is_default = !bits;
  if (type->bits == 1)
    WRITE(decoder, "%s", bits ? "true" : "false");
  else if (strchr(type->text, 'f'))
    WRITE(decoder, "0x%" PRIX64 " : %s", bits << unused >> unused, type->text);
  else if (type->is_unsigned)
    WRITE(decoder, "%" PRIu64 " : %s", bits << unused >> unused, type->text);
  else
    WRITE(decoder, "%" PRId64 " : %s", (int64_t)(bits << unused) >> unused, type->text);
}

static void write_constant(decoder_t *decoder, const char *type, ey_cursor_t data) {
  ey_arena_t *arena = decoder->text.arena;
  size_t size = (size_t)(data.end - data.at);
  if (size > LARGEST_WRITTEN_CONSTANT) {
    const char *name = ey_arena_format(arena, "at_%td", data.at - decoder->file->start);
    ey_mlir_item_t bytes = {EY_MLIR_BYTES, .text = (const char *)data.at, .length = size};
    ey_map_put_string(decoder->file->resources, name, EY_COPY(arena, &bytes));
    WRITE(decoder, "dense_resource<%s> : %s", name, type);
    return;
  }
  WRITE(decoder, "dense<%s", size ? "\"0x" : "");
  for (size_t i = 0; i < size; i++) WRITE(decoder, "%02X", data.at[i]);
  WRITE(decoder, "%s> : %s", size ? "\"" : "", type);
}

static void write_data(decoder_t *decoder, const char *type) {
  write_constant(decoder, type,
                 ey_cursor_bytes(&decoder->bytes, ey_cursor_number(&decoder->bytes)));
}

static void write_affine_expression(decoder_t *decoder);

static void write_field(decoder_t *decoder, const char **template) {
  char kind = *(*template)++;
  const ey_mlir_decoded_t *part;
  switch (kind) {
    case 'a':
    case 't':
      part = (kind == 't' ? read_type : read_attribute)(decoder);
      decoder->decoded->is_default = part->is_default;
      WRITE(decoder, "%s", part->text);
      break;
    case 'b':
      decoder->decoded->is_default = !ey_cursor_number(&decoder->bytes);
      WRITE(decoder, "%s", decoder->decoded->is_default ? "false" : "true");
      break;
    case 'B':
      WRITE(decoder, "%s", *ey_cursor_bytes(&decoder->bytes, 1).at ? "true" : "false");
      break;
    case 'n': WRITE(decoder, "%" PRIu64, ey_cursor_number(&decoder->bytes)); break;
    case 'i': WRITE(decoder, "%" PRId64, ey_cursor_signed(&decoder->bytes)); break;
    case 'f': WRITE(decoder, "%s", read_double(decoder)); break;
    case 's': write_string(decoder); break;
    case 'x': write_shape(decoder); break;
    case 'e': write_choice(decoder, template); break;
    case 'E': write_affine_expression(decoder); break;
    case 'v': write_value(decoder); break;
    case 'd': write_data(decoder, read_type(decoder)->text); break;
    case '-': ey_cursor_number(&decoder->bytes); break;
    default: write_list(decoder, kind);
  }
}

static void expand(decoder_t *decoder, const char *template) {
  while (*template) {
    size_t length = strcspn(template, "$");
    WRITE(decoder, "%.*s", (int)length, template);
    template += length;
    if (*template && template ++) write_field(decoder, &template);
  }
}

static void decode_dense_array(decoder_t *decoder) {
  const ey_mlir_decoded_t *type = read_type(decoder);
  uint64_t count = ey_cursor_number(&decoder->bytes);
  ey_cursor_t data = ey_cursor_bytes(&decoder->bytes, ey_cursor_number(&decoder->bytes));
  int width = EY_MAX(type->bits / 8, 1), unused = 64 - 8 * width;
  WRITE(decoder, "array<%s", type->text);
  for (uint64_t i = 0; i < count; i++) {
    uint64_t bits = 0;
    memcpy(&bits, ey_cursor_bytes(&data, (uint64_t)width).at, (size_t)width);
    WRITE(decoder, "%c ", i ? ',' : ':');
    if (strchr(type->text, 'f'))
      WRITE(decoder, "0x%" PRIX64, bits);
    else
      WRITE(decoder, "%" PRId64, (int64_t)(bits << unused) >> unused);
  }
  WRITE(decoder, ">");
}

static void write_affine_expression(decoder_t *decoder) {
  static const char *const forms[] = {"d$n",
                                      "s$n",
                                      "$i",
                                      "($E + $E)",
                                      "($E * $E)",
                                      "($E mod $E)",
                                      "($E floordiv $E)",
                                      "($E ceildiv $E)"};
  ey_mlir_nest(decoder->file, 1);
  expand(decoder, forms[ey_cursor_index(&decoder->bytes, EY_COUNT_OF(forms))]);
  ey_mlir_nest(decoder->file, -1);
}

static void write_numbered(decoder_t *decoder, char letter, uint64_t count) {
  for (uint64_t i = 0; i < count; i++) WRITE(decoder, "%s%c%" PRIu64, i ? ", " : "", letter, i);
}

// The common kinds of map have shorter forms.
static void decode_affine_map(decoder_t *decoder) {
  enum { IDENTITY, PERMUTATION, PROJECTION, GENERAL };
  uint64_t header = ey_cursor_number(&decoder->bytes), dimensions = header >> 2, kind = header & 3;
  WRITE(decoder, "affine_map<(");
  write_numbered(decoder, 'd', dimensions);
  WRITE(decoder, ")[");
  if (kind == GENERAL) write_numbered(decoder, 's', ey_cursor_number(&decoder->bytes));
  WRITE(decoder, "] -> (");
  uint64_t count = kind >= PROJECTION ? ey_cursor_number(&decoder->bytes) : dimensions;
  if (kind == IDENTITY) write_numbered(decoder, 'd', count);
  for (uint64_t i = 0; kind != IDENTITY && i < count; i++) {
    if (i) WRITE(decoder, ", ");
    expand(decoder, kind == GENERAL ? "$E" : "d$n");
  }
  WRITE(decoder, ")>");
}

static void decode_resource(decoder_t *decoder) {
  const char *type = read_type(decoder)->text;
  ey_cursors_t blobs = decoder->file->blobs;
  ey_cursor_t blob = blobs.items[ey_cursor_index(&decoder->bytes, blobs.count)];
  if (blob.at)
    write_constant(decoder, type, blob);
  else
    WRITE(decoder, "dense_resource<__elided__> : %s", type);
}

static void decode_integer_type(decoder_t *decoder) {
  static const char *const signs[] = {"", "s", "u", "?"};
  uint64_t packed = ey_cursor_number(&decoder->bytes);
  WRITE(decoder, "%si%" PRIu64, signs[packed & 3], packed >> 2);
}

// Writes up to the scales, given the bounds and the axis that the file has after the two types.
static void begin_quantised(decoder_t *decoder, const char *const types[2], const char *axis) {
  WRITE(decoder, "!quant.uniform<%s", types[0]);
  expand(decoder, "<$i:$i>");
  WRITE(decoder, ":%s%s, ", types[1], axis);
}

// A flag says whether the stored integers are signed.
static void read_quantised_types(decoder_t *decoder, const char *types[2]) {
  bool is_signed = ey_cursor_number(&decoder->bytes) & 1;
  types[0] =
      ey_arena_format(decoder->text.arena, "%c%d", is_signed ? 'i' : 'u', read_type(decoder)->bits);
  types[1] = read_type(decoder)->text;
}

static void decode_quantised(decoder_t *decoder) {
  const char *types[2];
  read_quantised_types(decoder, types);
  const char *scale = read_double(decoder);
  int64_t zero = ey_cursor_signed(&decoder->bytes);
  begin_quantised(decoder, types, "");
  WRITE(decoder, "%s:%" PRId64 ">", scale, zero);
}

static void decode_quantised_along_axis(decoder_t *decoder) {
  const char *types[2];
  read_quantised_types(decoder, types);
  begin_quantised(
      decoder, types,
      ey_arena_format(decoder->text.arena, ":%" PRIu64, ey_cursor_number(&decoder->bytes)));
  ey_strings_t scales = {0};
  for (int count = ey_cursor_count(&decoder->bytes); count--;)
    EY_PUSH(decoder->text.arena, scales, read_double(decoder));
  ey_cursor_require(&decoder->bytes, ey_cursor_count(&decoder->bytes) == scales.count);
  WRITE(decoder, "{");
  for (int i = 0; i < scales.count; i++)
    WRITE(decoder, "%s%s:%" PRId64, i ? ", " : "", scales.items[i],
          ey_cursor_signed(&decoder->bytes));
  WRITE(decoder, "}>");
}

static const form_t builtin_attributes[] = {
    [0] = {"[$A]"},
    [1] = {"{$D}"},
    [2] = {"$s"},
    [3] = {"$s$-"},
    [4] = {"@$a"},
    [6] = {"$t"},
    [7] = {"unit"},
    [8] = {"$v"},
    [9] = {"$v"},
    [16] = {.decode = decode_resource},
    [17] = {.decode = decode_dense_array},
    [18] = {"$d"},
    [23] = {.decode = decode_affine_map},
};

static const form_t builtin_types[] = {
    [0] = {.decode = decode_integer_type},
    [1] = {"index"},
    [2] = {"($T) -> ($T)"},
    [3] = {"bf16"},
    [4] = {"f16"},
    [5] = {"f32"},
    [6] = {"f64"},
    [9] = {"complex<$t>"},
    [12] = {"none"},
    [13] = {"tensor<$x$t>"},
    [15] = {"tuple<$T>"},
    [18] = {"tensor<*x$t>"},
    [19] = {"vector<$x$t>"},
    [21] = {"tf32"},
    [22] = {"f8E5M2"},
    [23] = {"f8E4M3"},
    [24] = {"f8E4M3FN"},
    [25] = {"f8E5M2FNUZ"},
    [26] = {"f8E4M3FNUZ"},
    [27] = {"f8E4M3B11FNUZ"},
    [28] = {"f8E3M4"},
    [29] = {"f4E2M1FN"},
    [30] = {"f6E2M3FN"},
    [31] = {"f6E3M2FN"},
    [32] = {"f8E8M0FNU"},
};

// What StableHLO, VHLO and CHLO have in common.
static const char
    direction[] = "#stablehlo<comparison_direction $eEQ|NE|GE|GT|LE|LT>",
    comparison[] = "#stablehlo<comparison_type $eNOTYPE|FLOAT|TOTALORDER|SIGNED|UNSIGNED>",
    transform[] = "#stablehlo<fft_type $eFFT|IFFT|RFFT|IRFFT>",
    alias[] =
        "#stablehlo.output_operand_alias<output_tuple_indices = [$I], operand_index = $i, "
        "operand_tuple_indices = [$I]>",
    precision[] = "#stablehlo<precision $eDEFAULT|HIGH|HIGHEST>",
    generator[] = "#stablehlo<rng_algorithm $eDEFAULT|THREE_FRY|PHILOX>",
    distribution[] = "#stablehlo<rng_distribution $eINVALID|UNIFORM|NORMAL>",
    transposition[] = "#stablehlo<transpose $eTRANSPOSE_INVALID|NO_TRANSPOSE|TRANSPOSE|ADJOINT>",
    accuracy_mode[] = "#stablehlo.result_accuracy_mode<$eDEFAULT|HIGHEST|TOLERANCE>",
    accuracy[] = "#stablehlo.result_accuracy<atol = $f, rtol = $f, ulps = $i, mode = $a>";

static const form_t vhlo_attributes[] = {
    [1] = {"[$A]"},        [2] = {"$b"},           [3] = {direction},  [4] = {comparison},
    [5] = {"$n : i32"},    [6] = {"{$D}"},         [7] = {transform},  [8] = {"$v"},
    [9] = {"$v"},          [10] = {alias},         [11] = {precision}, [12] = {generator},
    [13] = {distribution}, [14] = {"$s"},          [15] = {"$d"},      [16] = {transposition},
    [17] = {"$t"},         [19] = {accuracy_mode}, [20] = {accuracy},
};

static const form_t stablehlo_attributes[] = {
    [1] = {"{handle = $i, type = $i}"},
    [2] = {direction},
    [3] = {comparison},
    [4] = {"{input_batch_dimension = $i, input_feature_dimension = $i, input_spatial_dimensions = "
           "[$I], "
           "kernel_input_feature_dimension = $i, kernel_output_feature_dimension = $i, "
           "kernel_spatial_dimensions = [$I], "
           "output_batch_dimension = $i, output_feature_dimension = $i, output_spatial_dimensions "
           "= [$I]}"},
    [5] = {"{lhs_batching_dimensions = [$I], rhs_batching_dimensions = [$I], "
           "lhs_contracting_dimensions = [$I], rhs_contracting_dimensions = [$I]}"},
    [6] = {transform},
    [7] = {"{offset_dims = [$I], collapsed_slice_dims = [$I], operand_batching_dims = [$I], "
           "start_indices_batching_dims = [$I], start_index_map = [$I], index_vector_dim = $i}"},
    [8] = {precision},
    [9] = {generator},
    [10] = {distribution},
    [11] = {"{update_window_dims = [$I], inserted_window_dims = [$I], input_batching_dims = [$I], "
            "scatter_indices_batching_dims = [$I], scatter_dims_to_operand_dims = [$I], "
            "index_vector_dim = $i}"},
    [12] = {transposition},
    [14] = {alias},
    [15] = {"{lhs_precision_type = $t, rhs_precision_type = $t, accumulation_type = $t, "
            "lhs_component_count = $i, rhs_component_count = $i, num_primitive_operations = $i, "
            "allow_imprecise_accumulation = $B}"},
    [16] = {accuracy_mode},
    [17] = {accuracy},
};

static const form_t stablehlo_types[] = {{"!stablehlo.token"}};
static const form_t chlo_attributes[] = {{direction}, {comparison}};
static const form_t quant_types[] = {
    [4] = {.decode = decode_quantised}, [5] = {.decode = decode_quantised_along_axis}};

// clang-format off
static const form_t vhlo_types[] = {
    {"i1"}, {"complex<$t>"}, {"bf16"}, {"f16"}, {"f32"}, {"f64"}, {"f8E4M3FN"}, {"f8E5M2"},
    {"($T) -> ($T)"}, {"index"}, {"i4"}, {"i8"}, {"i16"}, {"i32"}, {"i64"}, {"ui4"}, {"ui8"},
    {"ui16"}, {"ui32"}, {"ui64"}, {"tensor<$x$t>"}, {"$-tensor<$x$t>"}, {"!stablehlo.token"},
    {"tuple<$T>"}, {.decode = decode_quantised}, {"tensor<*x$t>"}, {"!shape.witness"},
    {"f8E4M3FNUZ"}, {"f8E5M2FNUZ"}, {"f8E4M3B11FNUZ"}, {.decode = decode_quantised_along_axis},
    {"i2"}, {"ui2"}, {"none"}, {"tf32"}, {"f8E4M3"}, {"f8E3M4"}, {"f4E2M1FN"}, {"f6E2M3FN"},
    {"f6E3M2FN"}, {"f8E8M0FNU"},
};
// clang-format on

static form_t find_form(const char *dialect, bool is_type, uint64_t code) {
#define FORMS(dialect, is_type, forms) \
  { dialect, is_type, forms, EY_COUNT_OF(forms) }
  static const struct {
    const char *dialect;
    bool is_type;
    const form_t *forms;
    size_t count;
  } known[] = {
      FORMS("builtin", false, builtin_attributes),     FORMS("builtin", true, builtin_types),
      FORMS("vhlo", false, vhlo_attributes),           FORMS("vhlo", true, vhlo_types),
      FORMS("stablehlo", false, stablehlo_attributes), FORMS("stablehlo", true, stablehlo_types),
      FORMS("chlo", false, chlo_attributes),           FORMS("quant", true, quant_types),
  };
#undef FORMS
  for (size_t i = 0; i < EY_COUNT_OF(known); i++)
    if (!strcmp(dialect, known[i].dialect) && is_type == known[i].is_type && code < known[i].count)
      return known[i].forms[code];
  return (form_t){0};
}

// A scalar type's name is a few letters and then its width.
static void describe_type(ey_mlir_decoded_t *type) {
  size_t letters = strspn(type->text, "bfisu");
  long bits = letters ? strtol(type->text + letters, NULL, 10) : 0;
  type->bits = !strcmp(type->text, "index") ? 64 : bits > 0 && bits <= 64 ? (int)bits : 0;
  type->is_unsigned = *type->text == 'u';
  type->is_default = !strcmp(type->text, "none");
}

// What cannot be read gets a name that no rule accepts. That is harmless in a note that is dropped.
static const ey_mlir_decoded_t *decode(ey_mlir_bytecode_t *file, ey_mlir_entries_t entries,
                                       uint64_t index, bool is_type) {
  ey_cursor_require(&file->operations, index < (uint64_t)entries.count);
  ey_mlir_entry_t *entry = &entries.items[index];
  if (entry->decoded) return entry->decoded;
  ey_arena_t *arena = file->graph->arena;
  decoder_t decoder = {file, entry->bytes, {arena}, EY_NEW(arena, ey_mlir_decoded_t)};
  ey_mlir_nest(file, 1);
  uint64_t code = entry->is_encoded ? ey_cursor_number(&decoder.bytes) : 0;
  form_t form = find_form(entry->dialect, is_type, code);
  if (!entry->is_encoded)
    WRITE(&decoder, "%.*s", (int)EY_MIN(entry->bytes.end - entry->bytes.at, INT32_MAX),
          entry->bytes.at);
  else if (form.template)
    expand(&decoder, form.template);
  else if (form.decode)
    form.decode(&decoder);
  else
    WRITE(&decoder, "%c%s.unreadable_code_%" PRIu64, is_type ? '!' : '#', entry->dialect, code);
  // Bytes that are left over mean that the entry's form has changed.
  if (entry->is_encoded && form.template && decoder.bytes.at != decoder.bytes.end)
    ey_fail(file->graph, EY_UNIMPLEMENTED,
            "an entry of the %s dialect has fields that Eyrie does not know; print the file as "
            "text with `mlir-opt`",
            entry->dialect);
  ey_mlir_nest(file, -1);
  decoder.decoded->text = ey_text_string(&decoder.text);
  if (is_type) describe_type(decoder.decoded);
  return entry->decoded = decoder.decoded;
}

const ey_mlir_decoded_t *ey_mlir_attribute_at(ey_mlir_bytecode_t *file, uint64_t index) {
  return decode(file, file->attributes, index, false);
}

const ey_mlir_decoded_t *ey_mlir_type_at(ey_mlir_bytecode_t *file, uint64_t index) {
  return decode(file, file->types, index, true);
}
