// IREE's placement of work on named devices: transfers, and affinities on other operations.
#include "compiler/options/devices.h"
#include "compiler/import/mlir/dialects/dialects.h"

// The name in `#hal.device.promise<@name>` or `#hal.device.affinity<@name, [queues]>`, or NULL.
static const char *device_named_by(const ey_mlir_item_t *item) {
  if (!item || item->kind != EY_MLIR_GROUP || !item->text ||
      !ey_mlir_is_one_of(item->text, "#hal.device.promise #hal.device.affinity"))
    return NULL;
  const ey_mlir_item_t *symbol = ey_mlir_nth(item, EY_MLIR_SYMBOL, 0);
  return symbol ? symbol->text : NULL;
}

static int require_device(ey_mlir_importer_t *importer, const char *name) {
  int device = ey_find_device(importer->options, name);
  if (device >= 0) return device;
  ey_fail(importer->graph, EY_NOT_FOUND, "%s", ey_device_advice(importer->options, name));
}

static ey_mlir_value_t placed(ey_graph_t *graph, ey_mlir_value_t value, int device) {
  struct ey_mlir_value moved = *value;
  for (int i = 0; i < 2; i++)
    if (moved.parts[i]) moved.parts[i] = ey_place(graph, moved.parts[i], device);
  return ey_mlir_new_value(graph, moved);
}

ey_mlir_value_t ey_mlir_follow_affinity(ey_mlir_importer_t *importer, ey_mlir_value_t value,
                                        const ey_mlir_item_t *affinity) {
  const char *name = device_named_by(affinity);
  // With one device there is nothing to choose, whatever the source calls it.
  if (!name || importer->options->devices.count < 2 || importer->body || !value->parts[0] ||
      value->parts[0]->is_constant)
    return value;
  if (!importer->options->names_devices && ey_find_device(importer->options, name) < 0)
    return value;
  return placed(importer->graph, value, require_device(importer, name));
}

static void import_transfer(ey_graph_t *graph, ey_mlir_call_t *call) {
  const char *name = device_named_by(ey_mlir_find(call, "target affinity"));
  for (const ey_mlir_item_t *item = call->operation->items.first; item && !name; item = item->next)
    name = device_named_by(item);
  if (!name)
    ey_fail(graph, EY_UNIMPLEMENTED, "%s needs a device, as in #hal.device.promise<@name>",
            call->operation->name);
  ey_mlir_has_word(call, "on");
  int device = require_device(call->importer, name);
  ey_mlir_give_value(call, placed(graph, ey_mlir_operand(call, 0), device));
}

const ey_mlir_rule_t ey_mlir_devices_rules[] = {
    {"flow.tensor.transfer flow.tensor.barrier", import_transfer,
     EY_MLIR_KEEPS_QUANTISED | EY_MLIR_UNTYPED},
    {0},
};
