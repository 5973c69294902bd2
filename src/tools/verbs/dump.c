// `eyrie dump`: what a module file holds.
#include <string.h>

#include "base/status.h"
#include "format/bytecode.h"
#include "format/module_reader.h"
#include "tools/cli/json.h"
#include "tools/values/array_text.h"
#include "tools/verbs/verbs.h"

static const char usage[] =
    "usage: eyrie dump MODULE.eyr [FLAGS]\n\n"
    "Lists a module's signatures, targets, kernels, parameters and sizes.";

enum { TEXT, JSON };

static json_t *string_at(const ey_module_view_t *view, uint32_t string) {
  return ey_json_string(ey_module_string(view, string));
}

static const char *port_type(ey_cli_t *cli, const ey_module_view_t *view,
                             const ey_port_record_t *port) {
  ey_text_t text = {cli->arena};
  for (uint32_t i = 0; i < port->rank; i++) {
    const ey_size_record_t *size = &view->sizes.items[port->first_size + i];
    ey_size_append(&text, size->size, ey_module_string(view, size->name));
  }
  ey_text_printf(&text, "%s", ey_dtype_name(port->dtype));
  return text.data;
}

static json_t *describe_ports(ey_cli_t *cli, const ey_module_view_t *view, uint32_t first,
                              uint32_t count) {
  json_t *ports = json_array();
  for (uint32_t i = first; i < first + count; i++) {
    const ey_port_record_t *port = &view->ports.items[i];
    EY_JSON_ADD(ports, "{so so}", "name", string_at(view, port->name), "type",
                ey_json_string(port_type(cli, view, port)));
  }
  return ports;
}

static json_t *describe_functions(ey_cli_t *cli, const ey_module_view_t *view) {
  static const char *const kinds[] = {"plain", "initializer", "entry", "dispatch", "preparer"};
  json_t *functions = json_array();
  for (size_t i = 0; i < view->functions.count; i++) {
    const ey_function_record_t *function = &view->functions.items[i];
    uint32_t first_output = function->first_port + function->input_count;
    EY_JSON_ADD(functions, "{so so ss sb so so}", "name", string_at(view, function->name), "alias",
                string_at(view, function->alias), "kind",
                function->kind < EY_COUNT_OF(kinds) ? kinds[function->kind] : "unknown",
                "asynchronous", (int)(function->flags & EY_FUNCTION_ASYNCHRONOUS), "inputs",
                describe_ports(cli, view, function->first_port, function->input_count), "outputs",
                describe_ports(cli, view, first_output, function->output_count));
  }
  return functions;
}

// How many dispatch instructions name each kernel of a variant. The code is not verified.
static json_int_t *count_dispatches(ey_cli_t *cli, const ey_module_view_t *view, size_t variant) {
  uint32_t kernel_count = view->variants.items[variant].kernel_count;
  json_int_t *counts = EY_NEW_ARRAY(cli->arena, json_int_t, kernel_count);
  for (size_t function = 0; function < view->functions.count; function++) {
    const ey_body_record_t *body = ey_module_body(view, variant, function);
    const uint32_t *words = view->code.items + body->first_word;
    for (uint64_t at = 0; at + 1 < body->word_count; at += EY_MAX(EY_BYTECODE_LENGTH(words[at]), 1))
      if (EY_BYTECODE_OPCODE(words[at]) == EY_VM_DISPATCH && words[at + 1] < kernel_count)
        counts[words[at + 1]]++;
  }
  return counts;
}

static uint32_t device_name(const ey_module_view_t *view, size_t variant) {
  for (size_t i = 0; i < view->devices.count; i++)
    if (variant - view->devices.items[i].first_variant < view->devices.items[i].variant_count)
      return view->devices.items[i].name;
  return 0;
}

static json_t *describe_target(ey_cli_t *cli, const ey_module_view_t *view, size_t index) {
  const ey_variant_record_t *variant = &view->variants.items[index];
  const json_int_t *counts = count_dispatches(cli, view, index);
  json_t *kernels = json_array();
  json_int_t total = 0;
  for (uint32_t i = 0; i < variant->kernel_count; i++) {
    uint32_t name = view->kernels.items[variant->first_kernel + i].name;
    EY_JSON_ADD(kernels, "{so sI}", "name", string_at(view, name), "dispatches", counts[i]);
    total += counts[i];
  }
  return json_pack("{so so so sI sI so}", "device", string_at(view, device_name(view, index)),
                   "format", string_at(view, variant->format), "features",
                   string_at(view, variant->features), "executable_bytes",
                   (json_int_t)variant->executable_size, "dispatches", total, "kernels", kernels);
}

static json_t *describe_parameters(ey_cli_t *cli, const ey_module_view_t *view) {
  json_t *parameters = json_array();
  for (size_t i = 0; i < view->constants.count; i++) {
    const ey_constant_record_t *constant = &view->constants.items[i];
    if (constant->kind != EY_CONSTANT_PARAMETER) continue;
    const char *type = port_type(cli, view, &view->ports.items[constant->port]);
    EY_JSON_ADD(parameters, "{so so so}", "scope", string_at(view, constant->scope), "key",
                string_at(view, constant->key), "type", ey_json_string(type));
  }
  return parameters;
}

static json_t *describe_module(ey_cli_t *cli, const ey_module_view_t *view) {
  json_t *targets = json_array();
  for (size_t i = 0; i < view->variants.count; i++)
    json_array_append_new(targets, describe_target(cli, view, i));
  json_t *sizes = json_pack("{sI sI sI sI}", "file", (json_int_t)view->size, "constants",
                            (json_int_t)view->constant_data.count, "executables",
                            (json_int_t)view->executables.count, "host_program",
                            (json_int_t)view->code.count * (json_int_t)sizeof(uint32_t));
  return json_pack("{so so si so so so so}", "name", string_at(view, view->summary->name),
                   "producer", string_at(view, view->summary->producer), "format_version",
                   (int)view->version, "functions", describe_functions(cli, view), "targets",
                   targets, "parameters", describe_parameters(cli, view), "bytes", sizes);
}

static void print_ports(const char *direction, const json_t *ports) {
  size_t index;
  const json_t *port;
  json_array_foreach(ports, index, port) {
    const char *name = ey_json_text(port, "name");
    printf("  %-6s %zu  %s%s%s\n", direction, index, name, *name ? ": " : "",
           ey_json_text(port, "type"));
  }
}

static void print_function(const json_t *function) {
  printf("\nfunction %s", ey_json_text(function, "name"));
  if (*ey_json_text(function, "alias")) printf(" (also %s)", ey_json_text(function, "alias"));
  if (strcmp(ey_json_text(function, "kind"), "plain") != 0)
    printf(", kind %s", ey_json_text(function, "kind"));
  puts(json_is_true(json_object_get(function, "asynchronous")) ? ", asynchronous" : "");
  print_ports("input", json_object_get(function, "inputs"));
  print_ports("output", json_object_get(function, "outputs"));
}

static void print_target(const json_t *target) {
  const json_t *kernels = json_object_get(target, "kernels"), *kernel;
  printf("\ntarget %s", ey_json_text(target, "format"));
  if (*ey_json_text(target, "features")) printf(" (%s)", ey_json_text(target, "features"));
  if (*ey_json_text(target, "device")) printf(", for device %s", ey_json_text(target, "device"));
  printf(": %zu kernels in %lld bytes, %lld dispatches\n", json_array_size(kernels),
         ey_json_integer(target, "executable_bytes"), ey_json_integer(target, "dispatches"));
  size_t index;
  json_array_foreach(kernels, index, kernel) {
    printf("  %4lld x %s\n", ey_json_integer(kernel, "dispatches"), ey_json_text(kernel, "name"));
  }
}

static void print_module(json_t *module) {
  printf("module %s, format version %lld, written by %s\n", ey_json_text(module, "name"),
         ey_json_integer(module, "format_version"), ey_json_text(module, "producer"));
  size_t index;
  const char *key;
  json_t *item;
  json_array_foreach(json_object_get(module, "functions"), index, item) { print_function(item); }
  json_array_foreach(json_object_get(module, "targets"), index, item) { print_target(item); }
  json_array_foreach(json_object_get(module, "parameters"), index, item) {
    printf("%s  %s::%s: %s\n", index ? "" : "\nparameters\n", ey_json_text(item, "scope"),
           ey_json_text(item, "key"), ey_json_text(item, "type"));
  }
  printf("\nbytes\n");
  json_object_foreach(json_object_get(module, "bytes"), key, item) {
    printf("  %-12s %13lld\n", key, json_integer_value(item));
  }
}

void ey_verb_dump(ey_cli_t *cli) {
  int format = TEXT;
  bool verifies = false;
  EY_ADD_FLAGS(
      &cli->flags, NULL,
      {"format", "The form of the listing.", .choice = &format, .choices = "text|json"},
      {"verify", "Also read every constant and check its checksum.", .boolean = &verifies});
  ey_cli_parse(cli, usage, 1);
  const char *path = cli->positionals.items[0];
  size_t size;
  const uint8_t *data = ey_cli_read_file(cli, path, &size);
  ey_module_view_t view;
  ey_status_t status = ey_module_read(data, size, &view);
  if (!status && verifies) status = ey_module_check_constants(&view);
  ey_cli_check(cli, ey_status_annotate(status, "in '%s'", path));
  json_t *module = ey_json_keep(cli, describe_module(cli, &view));
  if (format == JSON)
    ey_json_print_line(cli, stdout, json_incref(module));
  else
    print_module(module);
}
