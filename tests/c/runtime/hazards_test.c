// Kernels run side by side only if neither writes what the other touches.
#include "runtime/hal/hazards.h"

#include "runtime/hal/buffer.h"
#include "support.h"

// Each kernel reads its first binding and writes its second.
static uint32_t second_binding(const ey_command_t *dispatch) {
  return dispatch->range_count == 2 ? 2 : 0;
}

static ey_command_t kernel_on(const ey_range_t *ranges) {
  return (ey_command_t){EY_COMMAND_DISPATCH, 2, ranges};
}

// A letter for each command: w if it waits, and s if it starts at once.
static void check_order(ey_operation_t operation, const char *expected) {
  ey_hazards_t hazards = {&operation, second_binding};
  for (size_t i = 0; expected[i]; i++)
    assert_int_equal(ey_hazards_allow(&hazards, i) ? 's' : 'w', expected[i]);
}

static ey_buffer_t buffer = {.size = 4096, .memory.address = 1 << 20};

static void check_kernels(const uint64_t (*offsets)[2], const char *expected) {
  ey_range_t ranges[8][2];
  ey_command_t commands[8];
  for (size_t i = 0; expected[i]; i++) {
    for (int j = 0; j < 2; j++) ranges[i][j] = (ey_range_t){&buffer, offsets[i][j], 100};
    commands[i] = kernel_on(ranges[i]);
  }
  check_order((ey_operation_t){.commands = commands}, expected);
}

static void test_each_kind_of_hazard_waits(void **state) {
  (void)state;
  check_kernels((const uint64_t[][2]){{0, 100}, {0, 200}}, "ws");
  check_kernels((const uint64_t[][2]){{0, 100}, {199, 300}}, "ww");  // reads what was written
  check_kernels((const uint64_t[][2]){{0, 200}, {400, 99}}, "ww");   // writes what is being read
  check_kernels((const uint64_t[][2]){{0, 200}, {0, 101}}, "ww");    // writes the same
}

static void test_every_running_kernel_counts(void **state) {
  (void)state;
  check_kernels((const uint64_t[][2]){{0, 100}, {0, 200}, {100, 300}, {200, 400}}, "wsws");
  check_kernels((const uint64_t[][2]){{0, 100}, {0, 200}, {0, 300}, {0, 400}, {0, 500}}, "wsssw");
}

static void test_unknown_writes_and_transfers_run_alone(void **state) {
  (void)state;
  ey_range_t first[] = {{&buffer, 0, 8}, {&buffer, 8, 8}};
  ey_range_t second[] = {{&buffer, 16, 8}, {&buffer, 24, 8}};
  ey_command_t commands[] = {kernel_on(first),
                             {EY_COMMAND_DISPATCH, 1, second},
                             kernel_on(first),
                             {EY_COMMAND_COPY, 2, second},
                             kernel_on(first)};
  check_order((ey_operation_t){.commands = commands}, "wwwww");
}

static void test_slots_may_name_the_same_memory(void **state) {
  (void)state;
  ey_range_t first[] = {{NULL, 0, 8, 0}, {NULL, 0, 8, 1}};
  ey_range_t second[] = {{NULL, 0, 8, 2}, {NULL, 0, 8, 3}};
  ey_command_t commands[] = {kernel_on(first), kernel_on(second)};
  ey_range_t table[] = {{&buffer, 0, 8}, {&buffer, 8, 8}, {&buffer, 0, 8}, {&buffer, 16, 8}};
  ey_operation_t operation = {.commands = commands, .table = table, .table_count = 4};
  check_order(operation, "ws");
  table[2] = table[1];
  check_order(operation, "ww");
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(test_each_kind_of_hazard_waits),
      cmocka_unit_test(test_every_running_kernel_counts),
      cmocka_unit_test(test_unknown_writes_and_transfers_run_alone),
      cmocka_unit_test(test_slots_may_name_the_same_memory),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
