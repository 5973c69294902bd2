// Writes a module in one pass, so that it can go to a pipe.
#include <string.h>

#include "base/hash.h"
#include "base/os/file.h"
#include "compiler/fold/evaluate.h"
#include "compiler/module/module.h"

// Constants that start on a huge page, and are written in large pieces, can be mapped with them.
#define HUGE_PAGE (1 << 21)
#define FIRST_PIECE (1 << 15)

typedef struct {
  ey_module_builder_t *module;
  ey_output_file_t *file;
  char *piece;  // of the current section
  bool has_whole_piece;
  size_t filled;
  uint64_t offset, checksum;
  EY_LIST(ey_section_record_t) table;
} writer_t;

static void flush(writer_t *writer) {
  if (!writer->filled) return;
  writer->checksum = ey_hash_bytes(writer->checksum, writer->piece, writer->filled);
  ey_arena_check(writer->module->graph->arena,
                 ey_output_write(writer->file, writer->piece, writer->filled));
  writer->filled = 0;
}

// A small module is spared the memory for a whole piece.
static void make_room(writer_t *writer, size_t size) {
  if (writer->filled + size <= FIRST_PIECE || writer->has_whole_piece) return;
  char *whole = EY_NEW_ARRAY(writer->module->graph->arena, char, EY_CHECKSUM_PIECE);
  writer->piece = memcpy(whole, writer->piece, writer->filled);
  writer->has_whole_piece = true;
}

// Writes zeros if `bytes` is NULL.
static void write_bytes(void *context, const void *bytes, size_t size) {
  writer_t *writer = context;
  make_room(writer, size);
  writer->offset += size;
  for (size_t done = 0, count; done < size; done += count) {
    count = EY_MIN(size - done, EY_CHECKSUM_PIECE - writer->filled);
    if (bytes)
      memcpy(writer->piece + writer->filled, (const char *)bytes + done, count);
    else
      memset(writer->piece + writer->filled, 0, count);
    writer->filled += count;
    if (writer->filled == EY_CHECKSUM_PIECE) flush(writer);
  }
}

static void pad_to(writer_t *writer, uint64_t alignment) {
  write_bytes(writer, NULL, ey_align_up(writer->offset, alignment) - writer->offset);
}

static ey_section_record_t begin_section(writer_t *writer, uint32_t kind, uint64_t alignment) {
  pad_to(writer, alignment);
  flush(writer);
  writer->checksum = 0;
  return (ey_section_record_t){kind, .offset = writer->offset};
}

static void end_section(writer_t *writer, ey_section_record_t section) {
  flush(writer);
  section.size = writer->offset - section.offset;
  section.checksum = writer->checksum;
  EY_PUSH(writer->module->graph->arena, writer->table, section);
}

static void write_section(writer_t *writer, ey_section_kind_t kind, const void *bytes,
                          size_t size) {
  ey_section_record_t section = begin_section(writer, kind, EY_MODULE_ALIGNMENT);
  write_bytes(writer, bytes, size);
  end_section(writer, section);
}

#define WRITE_LIST(writer, kind, list) \
  write_section(writer, kind, (list).items, (size_t)(list).count * sizeof *(list).items)

static void write_constants(writer_t *writer) {
  ey_module_builder_t *module = writer->module;
  ey_section_record_t section =
      begin_section(writer, EY_SECTION_CONSTANT_DATA,
                    module->constant_bytes >= 4 * HUGE_PAGE ? HUGE_PAGE : EY_MODULE_ALIGNMENT);
  for (int i = 0; i < module->constants.count; i++) {
    if (module->constants.items[i].kind != EY_CONSTANT_STORED) continue;
    ey_progress(module->options, "packing weights", writer->offset - section.offset,
                module->constant_bytes);
    ey_constant_source_t source = module->constant_sources.items[i];
    ey_stream_constant(source.graph, source.node, write_bytes, writer);
    pad_to(writer, EY_MODULE_ALIGNMENT);
  }
  end_section(writer, section);
}

static void write_archive_checksum(writer_t *writer, uint64_t checksum) {
  ey_section_record_t section = begin_section(writer, EY_SECTION_ARCHIVE, EY_MODULE_ALIGNMENT);
  section.flags = EY_SECTION_OPTIONAL;
  write_bytes(writer, &checksum, sizeof checksum);
  end_section(writer, section);
}

static bool has_native_code(const ey_module_builder_t *module) {
  for (int i = 0; i < module->variants.count; i++)
    if (!strncmp(module->strings.data + module->variants.items[i].format, "elf-", 4)) return true;
  return false;
}

static void write_footer(writer_t *writer) {
  ey_section_record_t table = begin_section(writer, 0, EY_MODULE_ALIGNMENT);
  write_bytes(writer, writer->table.items, (size_t)writer->table.count * sizeof table);
  flush(writer);
  ey_module_footer_t footer = {table.offset, (uint64_t)writer->table.count, writer->checksum};
  memcpy(footer.magic, EY_MODULE_MAGIC, sizeof footer.magic);
  write_bytes(writer, &footer, sizeof footer);
  flush(writer);
}

uint64_t ey_module_write(ey_module_builder_t *module, ey_output_file_t *file) {
  ey_arena_t *arena = module->graph->arena;
  writer_t writer = {module, file, EY_NEW_ARRAY(arena, char, FIRST_PIECE)};
  ey_summary_record_t summary = {.name = ey_module_string(module, module->graph->name),
                                 .global_count = (uint32_t)module->graph->global_count};
  summary.producer = ey_module_string(module, "eyrie " EY_VERSION);

  ey_module_header_t header = {.version = EY_MODULE_VERSION};
  memcpy(header.magic, EY_MODULE_MAGIC, sizeof header.magic);
  write_bytes(&writer, &header, sizeof header);
  write_section(&writer, EY_SECTION_STRINGS, module->strings.data, module->strings.length);
  write_section(&writer, EY_SECTION_SUMMARY, &summary, sizeof summary);
  WRITE_LIST(&writer, EY_SECTION_FUNCTIONS, module->functions);
  WRITE_LIST(&writer, EY_SECTION_PORTS, module->ports);
  WRITE_LIST(&writer, EY_SECTION_SIZES, module->sizes);
  WRITE_LIST(&writer, EY_SECTION_VARIANTS, module->variants);
  if (module->devices.count) WRITE_LIST(&writer, EY_SECTION_DEVICES, module->devices);
  WRITE_LIST(&writer, EY_SECTION_BODIES, module->bodies);
  WRITE_LIST(&writer, EY_SECTION_CODE, module->code);
  WRITE_LIST(&writer, EY_SECTION_KERNELS, module->kernels);
  write_section(&writer, EY_SECTION_EXECUTABLES, module->executables.data,
                module->executables.length);
  if (has_native_code(module)) write_section(&writer, EY_SECTION_POLLING, "", 0);
  WRITE_LIST(&writer, EY_SECTION_CONSTANTS, module->constants);
  if (module->archive_checksum) write_archive_checksum(&writer, module->archive_checksum);
  write_constants(&writer);
  write_footer(&writer);
  ey_arena_check(arena, ey_output_sync(file));
  return ey_module_fingerprint(writer.table.items, (size_t)writer.table.count);
}
