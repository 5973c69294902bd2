// The parts of base/os that each system has its own code for.
// clang-format off
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <cmocka.h>
// clang-format on

#include <string.h>

#include "base/os/file.h"
#include "base/os/folder.h"
#include "base/os/patterns.h"
#include "base/os/process.h"

static const char *program;

static void wildcards_follow_the_shell(void **state) {
  (void)state;
  static const char *const matches[][2] = {{"*", ""},           {"a*b*c", "abxbyc"},
                                           {"?[0-9a-f]", "xe"}, {"[!x]\\*", "y*"},
                                           {"[]]", "]"},        {"a[", "a["}};
  static const char *const misses[][2] = {
      {"a*b", "abc"}, {"?", ""}, {"[a-c]", "B"}, {"[!x]", "x"}, {"", "a"}};
  for (size_t i = 0; i < EY_COUNT_OF(matches); i++)
    assert_true(ey_glob_matches(matches[i][0], matches[i][1]));
  for (size_t i = 0; i < EY_COUNT_OF(misses); i++)
    assert_false(ey_glob_matches(misses[i][0], misses[i][1]));
}

// The sizes leave a mapping's padding within its last page, and push it past that.
static void a_file_with_any_name_is_replaced_found_and_read(void **state) {
  (void)state;
  static const uint8_t bytes[8192] = {'\r', '\n', 26, 7};
  ey_arena_t arena = {0};
  const char *folder = ey_temporary_folder(&arena);
  const char *path = ey_arena_format(&arena, "%s/模型 é.bin", folder);
  for (size_t size = 4000; size <= 4096; size += 96) {
    assert_null(ey_file_replace(path, bytes, size));
    ey_mapped_file_t file;
    assert_null(ey_file_map(path, &file));
    assert_int_equal(file.size, size);
    assert_memory_equal(file.data, bytes, size + 64);
    ey_file_unmap(&file);
  }
  ey_strings_t found = ey_find_files(&arena, folder, "*");
  assert_int_equal(found.count, 1);
  assert_string_equal(found.items[0], path);
  ey_arena_free(&arena);
}

#define AWKWARD_ARGUMENTS "", "two words", "a\"b", "end\\", "\\\\\"\\x"

static int check_arguments(int count, char **arguments) {
  static const char *const expected[] = {AWKWARD_ARGUMENTS};
  if (count != (int)EY_COUNT_OF(expected)) return 1;
  for (int i = 0; i < count; i++)
    if (strcmp(arguments[i], expected[i]) != 0) return 1;
  printf("same");
  return 7;
}

static void a_child_gets_its_arguments_unchanged(void **state) {
  (void)state;
#if defined(UNDER_QEMU)
  skip();  // the system cannot start a program of this architecture
#endif
  ey_arena_t arena = {0};
  const char *log = ey_arena_format(&arena, "%s/log", ey_temporary_folder(&arena));
  ey_process_t child;
  assert_null(ey_process_start((const char *[]){program, AWKWARD_ARGUMENTS, NULL}, log, &child));
  assert_int_equal(ey_process_reap(&child), 7);
  assert_memory_equal(ey_file_map_in(&arena, log)->data, "same", 4);
  ey_arena_free(&arena);
}

int main(int count, char **arguments) {
  if (count > 1) return check_arguments(count - 1, arguments + 1);
  program = arguments[0];
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(wildcards_follow_the_shell),
      cmocka_unit_test(a_file_with_any_name_is_replaced_found_and_read),
      cmocka_unit_test(a_child_gets_its_arguments_unchanged),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
