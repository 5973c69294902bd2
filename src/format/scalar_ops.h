// The scalar operations as an enumeration and a table.
#pragma once

#include "eyrie/base.h"

typedef enum {
#define EY_OP(name, arity, types, cost) EY_OP_##name,
#include "format/scalar_ops.def"
#undef EY_OP
  EY_OP_COUNT
} ey_op_t;

typedef enum {
  EY_TYPES_FLOAT = 1,
  EY_TYPES_INTEGER = 2,
  EY_TYPES_BOOL = 4,
  EY_TYPES_NUMBER = EY_TYPES_FLOAT | EY_TYPES_INTEGER,
  EY_TYPES_BITS = EY_TYPES_INTEGER | EY_TYPES_BOOL,
  EY_TYPES_ANY = EY_TYPES_NUMBER | EY_TYPES_BOOL,
} ey_type_class_t;

typedef struct {
  const char *name;
  int arity;
  ey_type_class_t types;
  int cost;
} ey_op_info_t;

extern const ey_op_info_t ey_ops[EY_OP_COUNT];

bool ey_op_accepts(ey_op_t op, ey_dtype_t dtype);

static inline bool ey_op_is_dot(ey_op_t op) { return op >= EY_OP_dot2 && op <= EY_OP_dot4_signed; }

static inline bool ey_op_is_comparison(ey_op_t op) {
  return op == EY_OP_eq || op == EY_OP_lt || op == EY_OP_le;
}
