// A file's extension picks its reader, and the entries go into a hash table for each scope. Of two
// entries with one key, the first wins.
#include "io/parameter_index.h"

#include <string.h>

#include "base/status.h"
#include "base/text.h"
#include "base/wrong_files.h"
#include "io/parameter_file.h"

typedef struct {
  ey_parameters_t *parameters;
  const char *scope;
  size_t scope_length;
  const char *path;
  uint32_t flags;
} request_t;

ey_status_t ey_parameters_create(ey_allocator_t heap, ey_parameters_t **out) {
  if (!(*out = ey_allocate(heap, 1, sizeof **out))) return ey_out_of_memory("parameters");
  (*out)->references = 1;
  (*out)->arena.heap = heap;
  return NULL;
}

void ey_parameters_release(ey_parameters_t *parameters) {
  if (!parameters || atomic_fetch_sub(&parameters->references, 1) != 1) return;
  ey_allocator_t heap = parameters->arena.heap;
  ey_arena_free(&parameters->arena);
  ey_free(heap, parameters);
}

static void release_held(void *holder) { ey_parameters_release(*(ey_parameters_t **)holder); }

ey_parameters_t *ey_parameters_in_arena(ey_arena_t *arena) {
  ey_parameters_t **holder = EY_NEW(arena, ey_parameters_t *);
  ey_arena_defer(arena, release_held, holder);
  ey_arena_check(arena, ey_parameters_create(arena->heap, holder));
  return *holder;
}

static ey_parameter_scope_t *find_scope(const ey_parameters_t *parameters, const char *name) {
  for (int i = 0; i < parameters->scopes.count; i++)
    if (strcmp(parameters->scopes.items[i]->name, name) == 0) return parameters->scopes.items[i];
  return NULL;
}

static ey_parameter_entries_t read_entries(ey_parameters_t *parameters, const char *path,
                                           uint32_t flags) {
  static const struct {
    const char *extension;
    void (*read)(const ey_parameter_file_t *file, ey_parameter_entries_t *entries);
  } formats[] = {{".irpa", ey_irpa_read},
                 {".safetensors", ey_safetensors_read},
                 {".json", ey_safetensors_read_shards},
                 {".gguf", ey_gguf_read}};
  ey_parameter_file_t file = ey_parameter_file_open(parameters, path, flags);
  if (ey_is_checkpoint(file.data, file.size))
    ey_parameter_file_fail(&file, EY_INVALID_ARGUMENT,
                           "this is a PyTorch checkpoint; load it in PyTorch, and save it with "
                           "safetensors.torch.save_file");
  for (size_t i = 0; i < EY_COUNT_OF(formats); i++) {
    if (!ey_path_has_extension(path, formats[i].extension)) continue;
    ey_parameter_entries_t entries = {0};
    formats[i].read(&file, &entries);
    return entries;
  }
  ey_arena_fail(&parameters->arena, EY_UNIMPLEMENTED,
                "cannot tell the format of '%s': a parameter file's name "
                "ends in .irpa, .safetensors, .index.json or .gguf",
                path);
}

static ey_parameter_scope_t *find_or_add_scope(ey_parameters_t *parameters, const char *name) {
  ey_arena_t *arena = &parameters->arena;
  ey_parameter_scope_t *scope = find_scope(parameters, name);
  if (scope) return scope;
  scope =
      EY_MAKE(arena, ey_parameter_scope_t, ey_arena_format(arena, "%s", name), .by_key = {arena});
  EY_PUSH(arena, parameters->scopes, scope);
  return scope;
}

void ey_parameters_add_entry(ey_parameters_t *parameters, const char *scope_name,
                             const ey_parameter_entry_t *entry) {
  ey_parameter_scope_t *scope = find_or_add_scope(parameters, scope_name);
  if (ey_map_get_string(&scope->by_key, entry->key)) return;
  ey_map_put_string(&scope->by_key, entry->key, entry);
  EY_PUSH(&parameters->arena, scope->entries, entry);
}

static void add_file(void *context) {
  const request_t *request = context;
  ey_parameters_t *parameters = request->parameters;
  ey_parameter_entries_t entries = read_entries(parameters, request->path, request->flags);
  const char *scope = ey_arena_string(&parameters->arena, request->scope, request->scope_length);
  find_or_add_scope(parameters, scope);  // even if the file is empty
  for (int i = 0; i < entries.count; i++)
    ey_parameters_add_entry(parameters, scope, &entries.items[i]);
}

ey_status_t ey_parameters_add_file(ey_parameters_t *parameters, const char *scope, const char *path,
                                   uint32_t flags) {
  request_t request = {parameters, scope ? scope : "", scope ? strlen(scope) : 0, path, flags};
  return ey_arena_run(&parameters->arena, add_file, &request);
}

ey_status_t ey_parameters_add_flag(ey_parameters_t *parameters, const char *flag, uint32_t flags) {
  const char *equals = strchr(flag, '=');
  request_t request = {parameters, flag, equals ? (size_t)(equals - flag) : 0,
                       equals ? equals + 1 : flag, flags};
  return ey_arena_run(&parameters->arena, add_file, &request);
}

// Sessions share the parameters, so this cannot use their arena to list the keys.
static ey_status_t report_missing_key(const ey_parameter_scope_t *scope, const char *key) {
  const char *nearest = NULL;
  int least_distance = INT32_MAX;
  for (int i = 0; i < scope->entries.count; i++) {
    int distance = ey_edit_distance(key, scope->entries.items[i]->key);
    if (distance >= least_distance) continue;
    least_distance = distance;
    nearest = scope->entries.items[i]->key;
  }
  if (!nearest) return ey_status_make(EY_NOT_FOUND, "there is no key '%s', nor any other", key);
  return ey_status_make(EY_NOT_FOUND, "there is no key '%s'; the nearest is '%s'", key, nearest);
}

ey_status_t ey_parameters_find(const ey_parameters_t *parameters, const char *scope_name,
                               const char *key, const ey_parameter_entry_t **out) {
  *out = NULL;
  const ey_parameter_scope_t *scope = find_scope(parameters, scope_name);
  if (!scope && *scope_name)
    return ey_status_make(EY_NOT_FOUND, "no parameter file was given for scope '%s'", scope_name);
  if (!scope) return ey_status_make(EY_NOT_FOUND, "no parameter file was given without a scope");
  *out = ey_map_get_string(&scope->by_key, key);
  return *out ? NULL : report_missing_key(scope, key);
}

ey_parameter_t ey_parameter_contents(const ey_parameter_entry_t *entry) {
  ey_parameter_t contents = entry->contents;
  if (entry->is_unchecked) contents.dtype = EY_DTYPE_NONE;
  return contents;
}

static ey_status_t find_for_session(void *user, const char *scope, const char *key,
                                    ey_parameter_t *out) {
  const ey_parameter_entry_t *entry;
  EY_TRY(ey_parameters_find(user, scope, key, &entry));
  *out = ey_parameter_contents(entry);
  return NULL;
}

static void retain_for_session(void *user) {
  atomic_fetch_add(&((ey_parameters_t *)user)->references, 1);
}

static void release_for_session(void *user) { ey_parameters_release(user); }

ey_parameter_source_t ey_parameters_source(ey_parameters_t *parameters) {
  return (ey_parameter_source_t){find_for_session, retain_for_session, release_for_session,
                                 parameters};
}
