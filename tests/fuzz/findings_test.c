// Each input with which a fuzzer once found a fault is now accepted, or refused with a reason.
#include <glob.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include <cmocka.h>

#include "base/memory.h"
#include "targets.h"

// A finding's extension names its target.
static fuzz_target_t *target_of(const char *path) {
  static const struct {
    const char *extension;
    fuzz_target_t *run;
  } targets[] = {
      {".onnx", fuzz_onnx},       {".mlir", fuzz_mlir},     {".mlirbc", fuzz_bytecode},
      {".tflite", fuzz_tflite},   {".npy", fuzz_npy},       {".safetensors", fuzz_safetensors},
      {".gguf", fuzz_gguf},       {".irpa", fuzz_irpa},     {".module", fuzz_module},
      {".profile", fuzz_profile}, {".replay", fuzz_replay}, {".llm", fuzz_llm},
      {".pt2", fuzz_pt2},
  };
  for (size_t i = 0; i < EY_COUNT_OF(targets); i++)
    if (strcmp(strrchr(path, '.'), targets[i].extension) == 0) return targets[i].run;
  fail_msg("no target reads %s", path);
  return NULL;
}

// The block is no longer than the file, so that AddressSanitizer sees a read past its end.
static uint8_t *read_file(const char *path, size_t *size) {
  struct stat facts;
  assert_int_equal(stat(path, &facts), 0);
  *size = (size_t)facts.st_size;
  uint8_t *data = malloc(*size);
  FILE *file = fopen(path, "rb");
  assert_int_equal(fread(data, 1, *size, file), *size);
  fclose(file);
  return data;
}

static void every_finding_is_accepted_or_refused_with_a_reason(void **state) {
  (void)state;
  glob_t paths;
  assert_int_equal(glob("findings/*.*", 0, NULL, &paths), 0);
  for (size_t i = 0; i < paths.gl_pathc; i++) {
    size_t size;
    uint8_t *data = read_file(paths.gl_pathv[i], &size);
    print_error("%s\n", paths.gl_pathv[i]);
    ey_status_t status = target_of(paths.gl_pathv[i])(data, size);
    assert_int_not_equal(ey_status_code(status), EY_INTERNAL);
    assert_true(!status || *ey_status_message(status));
    ey_status_free(status);
    free(data);
  }
  globfree(&paths);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(every_finding_is_accepted_or_refused_with_a_reason)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
