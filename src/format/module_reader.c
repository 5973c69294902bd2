// Reads a module in place. It checks the header, then the section table at the end of the file,
// then each section's checksum, and last that every index in every record is in bounds.
#include "format/module_reader.h"

#include <string.h>

#include "base/hash.h"
#include "base/memory.h"
#include "base/status.h"
#include "base/wrong_files.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "records are read in place");

uint64_t ey_module_fingerprint(const ey_section_record_t *sections, size_t count) {
  uint64_t fingerprint = 0;
  for (size_t i = 0; i < count; i++) {
    if (sections[i].flags & EY_SECTION_OPTIONAL) continue;
    fingerprint = ey_hash_word(ey_hash_word(fingerprint, sections[i].kind), sections[i].checksum);
  }
  return fingerprint | 1;
}

static ey_status_t damaged(const char *part, size_t index) {
  return ey_status_make(EY_DATA_LOSS, "the module is damaged: %s %zu is invalid", part, index);
}

// IREE wraps its FlatBuffer in a zip archive, or leaves it bare after a 4-byte length.
static bool looks_like_vmfb(const uint8_t *data, size_t size) {
  return size >= 12 && memmem(data, EY_MIN(size, (size_t)256), "IREE", 4) != NULL;
}

static ey_status_t read_header(ey_module_view_t *view) {
  ey_module_header_t header = {0};
  if (view->size >= sizeof header) memcpy(&header, view->data, sizeof header);
  if (memcmp(header.magic, EY_MODULE_MAGIC, sizeof header.magic) != 0) {
    const char *explanation = ey_explain_failed_download(view->data, view->size);
    if (explanation) return ey_status_make(EY_INVALID_ARGUMENT, "the module %s", explanation);
    if (looks_like_vmfb(view->data, view->size)) {
      return ey_status_make(EY_INVALID_ARGUMENT,
                            "this is an IREE .vmfb module, which only IREE can run; recompile the "
                            "source model with `eyrie compile`");
    }
    return ey_status_make(EY_INVALID_ARGUMENT,
                          "this is not an Eyrie module; `eyrie compile` makes one from a model");
  }
  if (header.version != EY_MODULE_VERSION)
    return ey_status_make(EY_INCOMPATIBLE,
                          "the module has format version %u, but this runtime reads version %d",
                          header.version, EY_MODULE_VERSION);
  view->version = header.version;
  if ((uintptr_t)view->data % EY_MODULE_ALIGNMENT == 0) return NULL;
  return ey_status_make(EY_INVALID_ARGUMENT, "a module in memory must be aligned to %d bytes",
                        EY_MODULE_ALIGNMENT);
}

static ey_status_t read_table(ey_module_view_t *view) {
  ey_module_footer_t footer = {0};
  if (view->size >= sizeof(ey_module_header_t) + sizeof footer)
    memcpy(&footer, view->data + view->size - sizeof footer, sizeof footer);
  if (memcmp(footer.magic, EY_MODULE_MAGIC, sizeof footer.magic) != 0)
    return ey_status_make(EY_DATA_LOSS,
                          "the module is cut short after %zu bytes; copy or compile it again",
                          view->size);
  uint64_t table_size;
  if (__builtin_mul_overflow(footer.section_count, sizeof(ey_section_record_t), &table_size) ||
      footer.table_offset % 8 != 0 ||
      !ey_span_fits(footer.table_offset, table_size, view->size - sizeof footer) ||
      ey_checksum(view->data + footer.table_offset, 0, table_size) != footer.table_checksum)
    return ey_status_make(EY_DATA_LOSS, "the module is damaged: its section table is invalid");
  view->sections.items = (const void *)(view->data + footer.table_offset);
  view->sections.count = footer.section_count;
  return NULL;
}

static ey_status_t check_checksum(const ey_module_view_t *view,
                                  const ey_section_record_t *section) {
  if (ey_checksum(view->data + section->offset, 0, section->size) == section->checksum) return NULL;
  if (section->kind == EY_SECTION_CONSTANT_DATA)
    return ey_status_make(EY_DATA_LOSS,
                          "the module is damaged: its weights fail their checksum; copy or compile "
                          "it again");
  return ey_status_make(EY_DATA_LOSS, "the module is damaged: section kind %u fails its checksum",
                        section->kind);
}

#define ADOPT(kind, field)                                                           \
  case kind:                                                                         \
    is_valid = !view->field.items && section->size % sizeof *view->field.items == 0; \
    view->field.items = bytes;                                                       \
    view->field.count = section->size / sizeof *view->field.items;                   \
    break

static ey_status_t read_section(ey_module_view_t *view, size_t index) {
  const ey_section_record_t *section = &view->sections.items[index];
  size_t table_offset = (size_t)((const uint8_t *)view->sections.items - view->data);
  bool is_valid = section->offset % EY_MODULE_ALIGNMENT == 0 &&
                  ey_span_fits(section->offset, section->size, table_offset);
  if (!is_valid) return damaged("section", index);
  const void *bytes = view->data + section->offset;
  switch (section->kind) {
    ADOPT(EY_SECTION_STRINGS, strings);
    ADOPT(EY_SECTION_FUNCTIONS, functions);
    ADOPT(EY_SECTION_PORTS, ports);
    ADOPT(EY_SECTION_SIZES, sizes);
    ADOPT(EY_SECTION_VARIANTS, variants);
    ADOPT(EY_SECTION_BODIES, bodies);
    ADOPT(EY_SECTION_CODE, code);
    ADOPT(EY_SECTION_KERNELS, kernels);
    ADOPT(EY_SECTION_EXECUTABLES, executables);
    ADOPT(EY_SECTION_CONSTANTS, constants);
    ADOPT(EY_SECTION_CONSTANT_DATA, constant_data);
    ADOPT(EY_SECTION_ARCHIVE, archive);
    ADOPT(EY_SECTION_DEVICES, devices);
    case EY_SECTION_POLLING: return NULL;
    case EY_SECTION_SUMMARY:
      is_valid = !view->summary && section->size == sizeof *view->summary;
      view->summary = bytes;
      break;
    default:
      if (section->flags & EY_SECTION_OPTIONAL) return NULL;
      return ey_status_make(EY_INCOMPATIBLE, "the module needs a newer runtime (section kind %u)",
                            section->kind);
  }
  if (!is_valid) return damaged("section", index);
  return section->kind == EY_SECTION_CONSTANT_DATA ? NULL : check_checksum(view, section);
}

static bool is_string(const ey_module_view_t *view, uint32_t string) {
  return string < view->strings.count;
}

static bool is_valid_summary(const ey_module_view_t *view) {
  const ey_summary_record_t *summary = view->summary;
  return summary && is_string(view, summary->name) && is_string(view, summary->producer) &&
         summary->global_count <= EY_MAX_GLOBALS && view->strings.items[0] == '\0' &&
         view->strings.items[view->strings.count - 1] == '\0' &&
         view->bodies.count == view->variants.count * view->functions.count;
}

static bool is_valid_function(const ey_module_view_t *view, const ey_function_record_t *function) {
  uint64_t port_count = (uint64_t)function->input_count + function->output_count;
  return is_string(view, function->name) && is_string(view, function->alias) &&
         function->kind <= EY_FUNCTION_PART &&
         (ey_function_kind_is_exported(function->kind) || port_count == 0) &&
         ey_span_fits(function->first_port, port_count, view->ports.count);
}

static bool is_valid_port(const ey_module_view_t *view, const ey_port_record_t *port) {
  return is_string(view, port->name) && ey_dtype_bits((ey_dtype_t)port->dtype) != 0 &&
         port->rank <= EY_MAX_RANK && ey_span_fits(port->first_size, port->rank, view->sizes.count);
}

static bool is_valid_size(const ey_module_view_t *view, const ey_size_record_t *size) {
  return is_string(view, size->name) && size->size >= -1;
}

static bool is_valid_variant(const ey_module_view_t *view, const ey_variant_record_t *variant) {
  return is_string(view, variant->format) && is_string(view, variant->features) &&
         ey_span_fits(variant->first_kernel, variant->kernel_count, view->kernels.count) &&
         variant->executable_offset % EY_MODULE_ALIGNMENT == 0 &&
         ey_span_fits(variant->executable_offset, variant->executable_size,
                      view->executables.count);
}

static bool is_valid_body(const ey_module_view_t *view, const ey_body_record_t *body) {
  return ey_span_fits(body->first_word, body->word_count, view->code.count) &&
         body->integer_count <= EY_MAX_REGISTERS && body->buffer_count <= EY_MAX_REGISTERS &&
         body->block_count <= body->word_count;
}

static bool is_valid_kernel(const ey_module_view_t *view, const ey_kernel_record_t *kernel) {
  return is_string(view, kernel->name) && kernel->binding_count <= EY_MAX_REGISTERS &&
         kernel->size_count <= EY_MAX_REGISTERS;
}

static bool is_valid_constant(const ey_module_view_t *view, const ey_constant_record_t *constant) {
  if (!is_string(view, constant->scope) || !is_string(view, constant->key)) return false;
  if (constant->kind == EY_CONSTANT_DERIVED) return true;
  if (constant->kind == EY_CONSTANT_PARAMETER) return constant->port < view->ports.count;
  return constant->kind == EY_CONSTANT_STORED && constant->offset % EY_MODULE_ALIGNMENT == 0 &&
         ey_span_fits(constant->offset, constant->size, view->constant_data.count);
}

static bool is_valid_device(const ey_module_view_t *view, const ey_device_record_t *device) {
  return view->devices.count <= EY_MAX_DEVICES && is_string(view, device->name) &&
         ey_span_fits(device->first_variant, device->variant_count, view->variants.count);
}

#define CHECK_EACH(field, record)                                                    \
  for (size_t i = 0; i < view->field.count; i++) {                                   \
    if (!is_valid_##record(view, &view->field.items[i])) return damaged(#record, i); \
  }

static ey_status_t check_records(const ey_module_view_t *view) {
  if (!is_valid_summary(view)) return damaged("summary", 0);
  CHECK_EACH(functions, function)
  CHECK_EACH(ports, port)
  CHECK_EACH(sizes, size)
  CHECK_EACH(variants, variant)
  CHECK_EACH(devices, device)
  CHECK_EACH(bodies, body)
  CHECK_EACH(kernels, kernel)
  CHECK_EACH(constants, constant)
  return NULL;
}

ey_status_t ey_module_read(const void *data, size_t size, ey_module_view_t *out) {
  *out = (ey_module_view_t){.data = data, .size = size};
  EY_TRY(read_header(out));
  EY_TRY(read_table(out));
  for (size_t i = 0; i < out->sections.count; i++) EY_TRY(read_section(out, i));
  // Empty ranges in an absent section still get an address inside the file.
  if (!out->executables.items) out->executables.items = data;
  if (!out->constant_data.items) out->constant_data.items = data;
  return check_records(out);
}

ey_status_t ey_module_check_constants(const ey_module_view_t *view) {
  for (size_t i = 0; i < view->sections.count; i++) {
    const ey_section_record_t *section = &view->sections.items[i];
    if (section->kind == EY_SECTION_CONSTANT_DATA) return check_checksum(view, section);
  }
  return NULL;
}
