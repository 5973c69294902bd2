#include "compiler/import/onnx/protobuf.h"

#include <inttypes.h>
#include <string.h>

static _Noreturn void fail_damaged(const ey_wire_t *wire, const char *fault) {
  ey_fail(wire->graph, EY_INVALID_ARGUMENT, "this is not an ONNX model, or it is damaged: %s",
          fault);
}

static ey_wire_t take_bytes(ey_wire_t *wire, uint64_t size) {
  if (size > ey_wire_size(*wire))
    ey_fail(wire->graph, EY_INVALID_ARGUMENT,
            "the file is truncated or damaged: a field of %" PRIu64
            " bytes has only %zu left; download or export the model again",
            size, ey_wire_size(*wire));
  ey_wire_t taken = {wire->graph, wire->next, wire->next + size};
  wire->next += size;
  return taken;
}

static uint64_t take_varint(ey_wire_t *wire) {
  uint64_t value = 0;
  for (int shift = 0; shift < 64; shift += 7) {
    uint8_t byte = *take_bytes(wire, 1).next;
    value |= (uint64_t)(byte & 0x7F) << shift;
    if (byte < 0x80) return value;
  }
  fail_damaged(wire, "a number has more than 64 bits");
}

uint64_t ey_wire_number(ey_wire_t *payload, ey_wire_type_t type) {
  if (type == EY_WIRE_VARINT) return take_varint(payload);
  size_t size = type == EY_WIRE_FIXED32 ? 4 : 8;
  uint64_t value = 0;
  memcpy(&value, take_bytes(payload, size).next, size);
  return value;
}

bool ey_wire_field(ey_wire_t *message, ey_field_t *field) {
  if (message->next == message->end) return false;
  uint64_t tag = take_varint(message);
  *field = (ey_field_t){tag >> 3, (ey_wire_type_t)(tag & 7), *message};
  if (field->number == 0) fail_damaged(message, "a field has the number 0");
  switch (field->type) {
    case EY_WIRE_BYTES: field->payload = take_bytes(message, take_varint(message)); return true;
    case EY_WIRE_VARINT:
    case EY_WIRE_FIXED32:
    case EY_WIRE_FIXED64:
      ey_wire_number(message, field->type);
      field->payload.end = message->next;
      return true;
  }
  fail_damaged(message, "a field has an unknown encoding");
}

int64_t ey_field_integer(const ey_field_t *field) {
  ey_wire_t payload = field->payload;
  if (field->type != EY_WIRE_VARINT) fail_damaged(&payload, "a field should be an integer");
  return (int64_t)take_varint(&payload);
}

ey_wire_t ey_field_bytes(const ey_field_t *field) {
  if (field->type != EY_WIRE_BYTES) fail_damaged(&field->payload, "a field should not be a number");
  return field->payload;
}

const char *ey_field_string(const ey_field_t *field) {
  ey_wire_t bytes = ey_field_bytes(field);
  return ey_arena_string(bytes.graph->arena, (const char *)bytes.next, ey_wire_size(bytes));
}
