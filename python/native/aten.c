// Tells Python which of PyTorch's operators the compiler takes.
#include "compiler/import/torch/listing.h"
#include "native.h"

typedef struct {
  ey_arena_t arena;
  ey_strings_t words;
} listing_t;

static void list(void *context) {
  listing_t *listing = context;
  listing->words = ey_aten_list_operators(&listing->arena);
}

// list_aten_operators() maps each operator's name to the parameters that its row reads.
PyObject *ey_py_list_aten_operators(PyObject *module, PyObject *unused) {
  (void)module;
  (void)unused;
  listing_t listing = {0};
  ey_status_t status = ey_arena_run(&listing.arena, list, &listing);
  PyObject *rows = status ? ey_py_raise(status) : PyDict_New();
  for (int i = 0; rows && !status && i < listing.words.count; i += 2) {
    PyObject *parameters = PyUnicode_FromString(listing.words.items[i + 1]);
    if (!parameters || PyDict_SetItemString(rows, listing.words.items[i], parameters))
      Py_CLEAR(rows);
    Py_XDECREF(parameters);
  }
  ey_arena_free(&listing.arena);
  return rows;
}
