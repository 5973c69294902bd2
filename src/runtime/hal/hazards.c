#include "runtime/hal/hazards.h"

#include "runtime/hal/buffer.h"

#define MOST_SIDE_BY_SIDE 4

static uint32_t written_by(const ey_hazards_t *hazards, const ey_command_t *command) {
  bool is_direct = command->kind == EY_COMMAND_DISPATCH && !command->dispatch.is_indirect;
  return is_direct ? hazards->written_bindings(command) : 0;
}

static bool writes_to(const ey_hazards_t *hazards, const ey_command_t *writer,
                      const ey_command_t *other) {
  uint32_t written = written_by(hazards, writer);
  for (size_t i = 0; i < writer->range_count && written; i++, written >>= 1) {
    if (!(written & 1)) continue;
    uint64_t start = ey_range_address(hazards->operation, writer->ranges[i]);
    for (size_t j = 0; j < other->range_count; j++) {
      uint64_t other_start = ey_range_address(hazards->operation, other->ranges[j]);
      if (start < other_start + other->ranges[j].length &&
          other_start < start + writer->ranges[i].length)
        return true;
    }
  }
  return false;
}

static bool is_independent(const ey_hazards_t *hazards, size_t position) {
  size_t running = position - hazards->first_running;
  const ey_command_t *command = &hazards->operation->commands[position];
  if (!running || running >= MOST_SIDE_BY_SIDE || !written_by(hazards, command)) return false;
  for (const ey_command_t *other = command - running; other < command; other++)
    if (!written_by(hazards, other) || writes_to(hazards, other, command) ||
        writes_to(hazards, command, other))
      return false;
  return true;
}

bool ey_hazards_allow(ey_hazards_t *hazards, size_t position) {
  if (is_independent(hazards, position)) return true;
  hazards->first_running = position;
  return false;
}
