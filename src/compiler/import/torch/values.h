// The values that ATen operators take and give.
//
// PyTorch's tensors share memory and are written in place, and the graph's never are. So a view
// remembers the call that made it from its base. Writing to a view makes a new tensor for the value
// that owns the memory, and each other view repeats its call when it is next read.
#pragma once

#include "compiler/ops/matrices.h"
#include "compiler/ops/views.h"

typedef struct ey_aten_value ey_aten_value_t;
typedef struct ey_aten_call ey_aten_call_t;
typedef EY_LIST(ey_aten_value_t *) ey_aten_values_t;

typedef enum {
  EY_ATEN_NONE,
  EY_ATEN_TENSOR,
  EY_ATEN_NUMBER,  // a Python bool, int or float, held as a tensor of rank 0
  EY_ATEN_TEXT,
  EY_ATEN_LIST,
  EY_ATEN_UNAVAILABLE,  // `text` says what it is, for the error if anything reads it
} ey_aten_kind_t;

// Where PyTorch put a tensor's elements while it traced. It decides which tensors share memory.
typedef struct {
  ey_ints_t sizes, strides;
  ey_index_t offset;  // NULL if it is not known
  const char *device;
} ey_aten_layout_t;

// What the file says of a result.
typedef struct {
  ey_dtype_t dtype;  // EY_DTYPE_NONE if it says nothing
  bool is_number, has_rank;
  ey_indices_t shape;              // an unknown size is NULL
  const ey_aten_layout_t *layout;  // may be NULL
} ey_aten_type_t;

struct ey_aten_value {
  ey_aten_kind_t kind;
  ey_complex_t tensor;  // of any element type. Use ey_aten_read, since a view's may be out of date.
  const char *text;
  ey_aten_values_t items;
  const ey_aten_layout_t *layout;

  // A view is result number `position` of `maker`, whose first argument is `base`.
  ey_aten_value_t *base;
  const ey_aten_call_t *maker;
  int position, depth;
  int version;         // how many writes to the memory `tensor` includes
  const char *sharer;  // an operator that shares the memory in a way which writes cannot follow

  ey_index_t size;  // a number's value, once it has been read as a size in `region`
  const ey_region_t *region;
};

ey_aten_value_t *ey_aten_new(ey_graph_t *graph, ey_aten_value_t value);
ey_aten_value_t *ey_aten_of_tensor(ey_graph_t *graph, ey_complex_t tensor);
ey_aten_value_t *ey_aten_of_number(ey_graph_t *graph, ey_expr_t number);
// The present elements of a tensor or a number.
ey_complex_t ey_aten_read(ey_graph_t *graph, ey_aten_value_t *value);
// Replaces the elements of a tensor, and so of all that share its memory.
void ey_aten_write(ey_graph_t *graph, ey_aten_value_t *value, ey_complex_t tensor);
// The value that owns the memory.
ey_aten_value_t *ey_aten_owner(ey_aten_value_t *value);
// An integer that is known to the host program. A constant is first clamped to ±EY_MAX_SIZE.
ey_index_t ey_aten_size_of(ey_graph_t *graph, ey_aten_value_t *value);

// `x` with `update` in the place of a view, which is given as a view of `stand_in`, a barrier.
ey_node_t *ey_aten_replace_view(ey_graph_t *graph, ey_node_t *x, ey_node_t *stand_in,
                                ey_node_t *view, ey_node_t *update);
// The elements of a vector at `offset` plus the products of each position and `strides`.
ey_node_t *ey_aten_strided(ey_graph_t *graph, ey_node_t *memory, ey_indices_t shape,
                           ey_indices_t strides, ey_index_t offset);
bool ey_aten_is_contiguous(const ey_aten_layout_t *layout);
