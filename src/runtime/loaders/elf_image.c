// The loader copies the segments into fresh pages, applies the relocations, and then sets each
// page's protection. It needs no file, unlike dlopen, and refuses an object that imports anything.
#include "runtime/loaders/elf_image.h"

#include <errno.h>
#include <string.h>

#include "base/memory.h"
#include "base/os/pages.h"
#include "base/status.h"
#include "runtime/loaders/elf_format.h"

// The machine, and its relocations: base + addend, and three spellings of symbol + addend.
#if defined(__x86_64__)
enum { MACHINE = EM_X86_64, RELATIVE = R_X86_64_RELATIVE, ABSOLUTE = R_X86_64_64 };
enum { GLOBAL_DATA = R_X86_64_GLOB_DAT, JUMP_SLOT = R_X86_64_JUMP_SLOT };
#elif defined(__aarch64__)
enum { MACHINE = EM_AARCH64, RELATIVE = R_AARCH64_RELATIVE, ABSOLUTE = R_AARCH64_ABS64 };
enum { GLOBAL_DATA = R_AARCH64_GLOB_DAT, JUMP_SLOT = R_AARCH64_JUMP_SLOT };
#elif defined(__riscv)
enum { MACHINE = EM_RISCV, RELATIVE = R_RISCV_RELATIVE, ABSOLUTE = R_RISCV_64 };
enum { GLOBAL_DATA = R_RISCV_64, JUMP_SLOT = R_RISCV_JUMP_SLOT };
#else
enum { MACHINE = EM_NONE, RELATIVE = 0, ABSOLUTE = 0, GLOBAL_DATA = 0, JUMP_SLOT = 0 };
#endif

enum { MAX_IMAGE_SIZE = 1 << 30, PACKED_RELOCATIONS = 36, TAG_COUNT };

typedef struct {
  const uint8_t *data;
  size_t size;
  const Elf64_Phdr *segments;
  size_t segment_count;
  uint64_t page_size;
  uint64_t tags[TAG_COUNT];  // the dynamic section's values
  ey_elf_image_t *image;
} loader_t;

static ey_status_t refuse(const char *reason) {
  return ey_status_make(EY_INVALID_ARGUMENT, "the ELF object %s", reason);
}

static ey_status_t read_header(loader_t *loader) {
  const Elf64_Ehdr *header = (const void *)loader->data;
  if (loader->size < sizeof *header || (uintptr_t)header % 8 != 0 ||
      memcmp(header->e_ident, ELFMAG, SELFMAG) != 0)
    return refuse("has no valid header");
  if (header->e_ident[EI_CLASS] != ELFCLASS64 || header->e_ident[EI_DATA] != ELFDATA2LSB ||
      header->e_machine != MACHINE)
    return refuse("is for another kind of processor");
  if (header->e_type != ET_DYN) return refuse("is not a shared object");
  if (header->e_phentsize != sizeof(Elf64_Phdr) || header->e_phoff % 8 != 0 ||
      !ey_span_fits(header->e_phoff, header->e_phnum * sizeof(Elf64_Phdr), loader->size))
    return refuse("has a damaged segment table");
  loader->segments = (const void *)(loader->data + header->e_phoff);
  loader->segment_count = header->e_phnum;
  return NULL;
}

static ey_status_t copy_segments(loader_t *loader) {
  uint64_t end = 1;
  for (size_t i = 0; i < loader->segment_count; i++) {
    const Elf64_Phdr *segment = &loader->segments[i];
    if (segment->p_type == PT_TLS) return refuse("has thread-local data");
    if (segment->p_type != PT_LOAD) continue;
    if (segment->p_filesz > segment->p_memsz ||
        !ey_span_fits(segment->p_offset, segment->p_filesz, loader->size) ||
        !ey_span_fits(segment->p_vaddr, segment->p_memsz, MAX_IMAGE_SIZE))
      return refuse("has a segment out of bounds");
    end = EY_MAX(end, segment->p_vaddr + segment->p_memsz);
  }
  size_t size = ey_align_up(end, loader->page_size);
  uint8_t *base = ey_pages_allocate(size, EY_PAGES_WRITABLE, false);
  if (!base) return ey_status_from_errno(errno, "cannot map memory for code");
  *loader->image = (ey_elf_image_t){base, size};
  for (size_t i = 0; i < loader->segment_count; i++) {
    const Elf64_Phdr *segment = &loader->segments[i];
    if (segment->p_type != PT_LOAD) continue;
    memcpy(base + segment->p_vaddr, loader->data + segment->p_offset, segment->p_filesz);
  }
  return NULL;
}

// A table in the loaded image, or NULL if it is misaligned or not all there.
static void *locate(const loader_t *loader, uint64_t address, uint64_t size, uint64_t alignment) {
  bool is_valid = address % alignment == 0 && ey_span_fits(address, size, loader->image->size);
  return is_valid ? loader->image->base + address : NULL;
}

static ey_status_t read_dynamic_section(loader_t *loader) {
  for (size_t i = 0; i < loader->segment_count; i++) {
    const Elf64_Phdr *segment = &loader->segments[i];
    if (segment->p_type != PT_DYNAMIC) continue;
    const Elf64_Dyn *entries = locate(loader, segment->p_vaddr, segment->p_memsz, 8);
    size_t count = entries ? segment->p_memsz / sizeof *entries : 0;
    for (size_t j = 0; j < count && entries[j].d_tag != DT_NULL; j++) {
      if ((uint64_t)entries[j].d_tag >= TAG_COUNT) continue;
      loader->tags[entries[j].d_tag] = entries[j].d_val;
    }
  }
  const uint64_t *tags = loader->tags;
  if (tags[DT_NEEDED]) return refuse("needs another library");
  if (tags[DT_INIT] || tags[DT_INIT_ARRAYSZ]) return refuse("has constructors");
  if (tags[DT_REL] || tags[PACKED_RELOCATIONS]) return refuse("has relocations other than RELA");
  return NULL;
}

static ey_status_t find_symbols(loader_t *loader) {
  ey_elf_image_t *image = loader->image;
  // The second word of the hash table is the only record of how many symbols there are.
  const uint32_t *hash = locate(loader, loader->tags[DT_HASH], 8, 4);
  if (!loader->tags[DT_HASH] || !hash) return refuse("was not linked with --hash-style=sysv");
  image->symbol_count = hash[1];
  image->symbols = locate(loader, loader->tags[DT_SYMTAB], hash[1] * sizeof(Elf64_Sym), 8);
  image->strings_size = loader->tags[DT_STRSZ];
  image->strings = locate(loader, loader->tags[DT_STRTAB], image->strings_size, 1);
  bool is_valid = image->symbols && image->strings && image->strings_size != 0 &&
                  image->strings[image->strings_size - 1] == '\0';
  return is_valid ? NULL : refuse("has a damaged symbol table");
}

static ey_status_t relocate_one(loader_t *loader, const Elf64_Rela *relocation) {
  const ey_elf_image_t *image = loader->image;
  uint64_t type = ELF64_R_TYPE(relocation->r_info), index = ELF64_R_SYM(relocation->r_info);
  if (type == 0) return NULL;
  void *place = locate(loader, relocation->r_offset, sizeof(uint64_t), 1);
  if (!place || index >= image->symbol_count) return refuse("has a relocation out of bounds");
  uint64_t value = (uintptr_t)image->base + (uint64_t)relocation->r_addend;
  if (type != RELATIVE) {
    if (type != ABSOLUTE && type != GLOBAL_DATA && type != JUMP_SLOT)
      return ey_status_make(EY_UNIMPLEMENTED, "the ELF object has relocation type %d", (int)type);
    const Elf64_Sym *symbol = (const Elf64_Sym *)image->symbols + index;
    if (symbol->st_shndx == SHN_UNDEF) {
      return ey_status_make(EY_INVALID_ARGUMENT, "the ELF object imports '%s'",
                            ey_elf_symbol(image, index).name);
    }
    value += symbol->st_value;
  }
  memcpy(place, &value, sizeof value);
  return NULL;
}

static ey_status_t relocate(loader_t *loader, int table_tag, int size_tag) {
  const Elf64_Rela *table = locate(loader, loader->tags[table_tag], loader->tags[size_tag], 8);
  if (!table) return refuse("has a damaged relocation table");
  for (size_t i = 0; i < loader->tags[size_tag] / sizeof *table; i++)
    EY_TRY(relocate_one(loader, &table[i]));
  return NULL;
}

// Segments share a page if the object was linked for smaller pages than this system has.
static int protection_of_page(const loader_t *loader, uint64_t page) {
  int protection = 0;
  for (size_t i = 0; i < loader->segment_count; i++) {
    const Elf64_Phdr *segment = &loader->segments[i];
    if (segment->p_type != PT_LOAD || segment->p_vaddr >= page + loader->page_size ||
        segment->p_vaddr + segment->p_memsz <= page)
      continue;
    if (segment->p_flags & PF_W) protection |= EY_PAGES_WRITABLE;
    if (segment->p_flags & PF_X) protection |= EY_PAGES_EXECUTABLE;
  }
  return protection;
}

static ey_status_t protect(const loader_t *loader) {
  const ey_elf_image_t *image = loader->image;
  __builtin___clear_cache((char *)image->base, (char *)image->base + image->size);
  for (uint64_t start = 0, end = 0; start < image->size; start = end) {
    int protection = protection_of_page(loader, start);
    while (end < image->size && protection_of_page(loader, end) == protection)
      end += loader->page_size;
    if (!ey_pages_protect(image->base + start, end - start, protection))
      return ey_status_from_errno(errno, "cannot make memory executable");
  }
  return NULL;
}

static ey_status_t load(loader_t *loader) {
  EY_TRY(read_header(loader));
  EY_TRY(copy_segments(loader));
  EY_TRY(read_dynamic_section(loader));
  EY_TRY(find_symbols(loader));
  EY_TRY(relocate(loader, DT_RELA, DT_RELASZ));
  EY_TRY(relocate(loader, DT_JMPREL, DT_PLTRELSZ));
  return protect(loader);
}

ey_status_t ey_elf_load(const void *data, size_t size, ey_elf_image_t *out) {
  *out = (ey_elf_image_t){0};
  loader_t loader = {data, size, .page_size = ey_page_size(), .image = out};
  ey_status_t status = load(&loader);
  if (status) ey_elf_unload(out);
  return status;
}

void ey_elf_unload(ey_elf_image_t *image) {
  if (image->base) ey_pages_free(image->base, image->size);
  *image = (ey_elf_image_t){0};
}

ey_elf_symbol_t ey_elf_symbol(const ey_elf_image_t *image, size_t index) {
  const Elf64_Sym *symbol = (const Elf64_Sym *)image->symbols + index;
  bool is_function = ELF64_ST_TYPE(symbol->st_info) == STT_FUNC && symbol->st_shndx != SHN_UNDEF &&
                     symbol->st_value < image->size;
  return (ey_elf_symbol_t){
      symbol->st_name < image->strings_size ? image->strings + symbol->st_name : "",
      is_function ? image->base + symbol->st_value : NULL, symbol->st_size};
}
