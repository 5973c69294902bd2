// Every array of an .npy or .npz file is read to its last byte.
#include "sandbox.h"
#include "targets.h"
#include "tools/values/npz.h"

static void read_archive(ey_cli_t *cli, const uint8_t *data, size_t size) {
  ey_zip_t archive = ey_npz_open(cli->arena, INPUT_PATH, data, size);
  for (int i = 0; i < archive.members.count; i++) {
    ey_array_t array = ey_npz_read(&archive, &archive.members.items[i]);
    sandbox_touch(array.data, ey_array_bytes(&array));
  }
}

static void read_arrays(ey_cli_t *cli) {
  size_t size;
  const uint8_t *data = ey_cli_read_file(cli, INPUT_PATH, &size);
  if (ey_is_zip(data, size)) {
    read_archive(cli, data, size);
    return;
  }
  for (size_t position = 0; position < size;) {
    ey_array_t array = ey_npy_read(cli->arena, INPUT_PATH, data, size, &position);
    sandbox_touch(array.data, ey_array_bytes(&array));
  }
}

ey_status_t fuzz_npy(const uint8_t *data, size_t size) {
  sandbox_set_input(data, size);
  return sandbox_run(read_arrays, "");
}
