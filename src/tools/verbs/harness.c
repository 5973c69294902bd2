// Takes a verb from its flags to a session: it loads the module, opens the devices, and turns each
// --input into a tensor.
#include "tools/verbs/harness.h"

#include "runtime/vm/module.h"

enum { PRELOADED, MAPPED };

ey_harness_t *ey_harness_declare(ey_cli_t *cli) {
  ey_harness_t *harness = EY_NEW(cli->arena, ey_harness_t);
  harness->function_name = "";
  EY_ADD_FLAGS(
      &cli->flags, "The call",
      {"module", "The compiled module; - reads standard input. Of several, the last is called.",
       .list = &harness->module_paths},
      {"module_mode", "Read the file into memory, or map it to share it between processes.",
       .choice = &harness->module_mode, .choices = "preload|mmap"},
      {"function", "The function to call, if the module has several.",
       .text = &harness->function_name},
      {"input", "An argument: @x.npy, @all.npz, 2x2xf32=1,2,3,4, 2x2xf32=@raw.bin, or a number.",
       .list = &harness->input_texts});
  harness->results = ey_results_declare(cli);
  harness->profiling = ey_profiling_declare(cli);
  harness->capturing = ey_capturing_declare(cli);
  harness->devices = ey_cli_devices_declare(cli);
  return harness;
}

static void release_module(void *module) { ey_module_release(*(ey_module_t **)module); }

static ey_module_t *load_module(ey_cli_t *cli, const char *path, int mode) {
  ey_module_t **module = EY_NEW(cli->arena, ey_module_t *);
  ey_arena_defer(cli->arena, release_module, module);
  EY_PUSH(cli->arena, cli->read_paths, path);
  ey_cli_check(cli,
               (mode == MAPPED ? ey_module_map : ey_module_load)(path, EY_SYSTEM_HEAP, module));
  return *module;
}

void ey_harness_load(ey_cli_t *cli, ey_harness_t *harness) {
  ey_profiling_check(cli, harness->profiling);
  if (!harness->module_paths.count)
    ey_cli_refuse(cli, "no module was given; add --module=MODULE.eyr");
  for (int i = 0; i < harness->module_paths.count; i++)
    harness->module = load_module(cli, harness->module_paths.items[i], harness->module_mode);
}

// The function that `name` spells with the suffix of the coarse-fences ABI, or NULL.
static const ey_function_t *find_twin(ey_cli_t *cli, const ey_module_t *module, const char *name) {
  const char *suffix = strrchr(name, '$');
  if (!suffix || strcmp(suffix, "$async") != 0) return NULL;
  const ey_function_t *function;
  ey_status_free(ey_module_find_function(
      module, ey_arena_string(cli->arena, name, (size_t)(suffix - name)), &function));
  return function &&
                 (ey_function_record(module, function)->flags & EY_FUNCTION_HAS_ASYNCHRONOUS_TWIN)
             ? function
             : NULL;
}

ey_callable_t *ey_harness_find(ey_cli_t *cli, ey_harness_t *harness, const char *name) {
  const ey_function_t *function = find_twin(cli, harness->module, name);
  bool is_twin = function != NULL;
  if (!is_twin)
    ey_cli_check(cli, ey_module_find_function(harness->module, *name ? name : NULL, &function));
  const ey_function_record_t *record = ey_function_record(harness->module, function);
  ey_callable_t *callable =
      EY_MAKE(cli->arena, ey_callable_t, *name ? name : function->name, function, record,
              is_twin || (record->flags & EY_FUNCTION_ASYNCHRONOUS),
              EY_NEW_ARRAY(cli->arena, ey_tensor_t *, function->input_count),
              EY_NEW_ARRAY(cli->arena, ey_tensor_t *, function->output_count));
  EY_PUSH(cli->arena, harness->callables, callable);
  return callable;
}

void ey_tensors_release(ey_tensor_t **tensors, size_t count) {
  for (size_t i = 0; i < count; i++) {
    ey_tensor_release(tensors[i]);
    tensors[i] = NULL;
  }
}

static void release_session(void *resource) {
  ey_harness_t *harness = resource;
  for (int i = 0; i < harness->callables.count; i++) {
    const ey_callable_t *callable = harness->callables.items[i];
    ey_tensors_release(callable->inputs, callable->function->input_count);
    ey_tensors_release(callable->outputs, callable->function->output_count);
  }
  ey_session_release(harness->session);
  harness->session = NULL;
}

static void create_session(ey_cli_t *cli, ey_harness_t *harness) {
  ey_arena_defer(cli->arena, release_session, harness);
  const ey_cli_devices_t *devices = harness->devices;
  ey_cli_check(cli, ey_session_create(harness->module, devices->items[0], &devices->session_options,
                                      &harness->session));
}

void ey_harness_start(ey_cli_t *cli, ey_harness_t *harness) {
  ey_cli_devices_open(cli, harness->devices);
  ey_capturing_begin(cli, harness->capturing, harness->devices);
  ey_capturing_scope(harness->capturing, "init");
  create_session(cli, harness);
}

ey_harness_t *ey_harness_open(ey_cli_t *cli, const char *path, ey_cli_devices_t *devices) {
  ey_harness_t *harness = EY_NEW(cli->arena, ey_harness_t);
  harness->devices = devices;
  harness->module = load_module(cli, path, PRELOADED);
  create_session(cli, harness);
  return harness;
}

static _Noreturn void refuse_count(ey_cli_t *cli, const ey_callable_t *callable, int given) {
  const ey_function_t *function = callable->function;
  ey_text_t wanted = {cli->arena};
  for (size_t i = 0; i < function->input_count; i++) {
    const ey_port_t *port = function->inputs[i];
    ey_text_printf(&wanted, "%s%s%s%s", i ? ", " : " (", port->name, *port->name ? ": " : "",
                   ey_port_type_text(cli->arena, port));
  }
  ey_cli_refuse(cli, "'%s' takes %zu input%s%s%s, but --input gave %d", callable->name,
                function->input_count, function->input_count == 1 ? "" : "s",
                ey_text_string(&wanted), wanted.length ? ")" : "", given);
}

void ey_harness_set_inputs(ey_cli_t *cli, ey_harness_t *harness, ey_callable_t *callable,
                           ey_strings_t texts) {
  const ey_function_t *function = callable->function;
  ey_values_t values =
      ey_values_parse(cli, "input", texts, function->inputs, function->input_count);
  if ((size_t)values.count != function->input_count) refuse_count(cli, callable, values.count);
  for (int i = 0; i < values.count; i++) {
    const ey_port_t *port = function->inputs[i];
    if (values.items[i].is_null && port->rank > 0)
      ey_cli_refuse(cli, "input %d of '%s' is a tensor of %s, and cannot be null", i,
                    callable->name, ey_port_type_text(cli->arena, port));
    ey_array_t array = values.items[i].is_null ? (ey_array_t){port->dtype} : values.items[i].array;
    ey_cli_check(cli, ey_tensor_create(harness->devices->lead, array.dtype, array.rank, array.shape,
                                       array.data, &callable->inputs[i]));
  }
}

void ey_harness_process_outputs(ey_cli_t *cli, ey_harness_t *harness,
                                const ey_callable_t *callable) {
  const ey_function_record_t *record = callable->record;
  const ey_port_record_t *ports =
      harness->module->view.ports.items + record->first_port + record->input_count;
  bool *is_scalar = EY_NEW_ARRAY(cli->arena, bool, record->output_count);
  for (uint32_t i = 0; i < record->output_count; i++)
    is_scalar[i] = (ports[i].flags & EY_PORT_SCALAR) && ports[i].rank == 0;
  ey_results_process(cli, harness->results, callable->outputs, is_scalar);
}

void ey_harness_finish(ey_cli_t *cli, ey_harness_t *harness) {
  ey_capturing_scope(harness->capturing, "deinit");
  release_session(harness);
  ey_capturing_end(cli, harness->capturing);
}
