// Shortens the usual activation functions for GPUs, where they may cost a matmul's epilogue more
// than its multiplying. Each result stays within about 2^-22 of the true one.
//
//   erf(x / c)          erf(x * (1 / c)), since an exact quotient is a long sequence
//   1 / (1 + exp(x))    a fast reciprocal
//   1 + tanh(x)         2 / (1 + 2^(-2 log2(e) x))
//   1 + erf(x)          1 +- (1 - 2^(|x| P(|x|))), since beside 1 a small erf needs no formula
#include <math.h>

#include "compiler/kernel/passes.h"

// P, from its highest power down. It is a minimax fit that brings 2^(x P(x)) within 4e-8 of erfc(x)
// for every x from 0 on.
static const double erfc_exponent[] = {-3.3922177e-05, 0.000361465267, -0.00124793139,
                                       -0.00112108409, 0.0285160691,   -0.148583397,
                                       -0.918398499,   -1.62790966};

static ey_value_t *number(ey_kernel_t *kernel, double value) {
  uint64_t bits = ey_float(kernel->graph, EY_F32, value)->bits;
  return ey_k_insert(kernel, (ey_value_t){EY_K_CONSTANT, .dtype = EY_F32, .bits = bits});
}

static ey_value_t *insert(ey_kernel_t *kernel, ey_value_kind_t kind, ey_value_t *x, ey_value_t *y,
                          ey_value_t *z) {
  return ey_k_insert(kernel, (ey_value_t){kind, .dtype = x->dtype, .operands = {x, y, z}});
}

static ey_value_t *apply(ey_kernel_t *kernel, ey_op_t op, ey_value_t *x, ey_value_t *y) {
  ey_dtype_t dtype = op != EY_OP_bitcast ? EY_F32 : x->dtype == EY_F32 ? EY_U32 : EY_F32;
  return ey_k_insert(kernel, (ey_value_t){EY_K_OP, op, dtype, .operands = {x, y}});
}

static bool is_f32_op(const ey_value_t *value, ey_op_t op) {
  return ey_k_is_op(value, op) && value->dtype == EY_F32;
}

static bool is_one(const ey_kernel_t *kernel, const ey_value_t *value) {
  return ey_k_is_constant(value, ey_float(kernel->graph, EY_F32, 1)->bits);
}

// The x of 1 + function(x); else NULL.
static ey_value_t *argument_beside_one(const ey_kernel_t *kernel, const ey_value_t *sum,
                                       ey_op_t function) {
  for (int i = 0; i < 2 && is_f32_op(sum, EY_OP_add); i++)
    if (is_one(kernel, sum->operands[i]) && is_f32_op(sum->operands[!i], function))
      return sum->operands[!i]->operands[0];
  return NULL;
}

// x / c as a product, if c is a constant whose reciprocal is a normal number.
static ey_value_t *without_division(ey_kernel_t *kernel, ey_value_t *value) {
  if (!is_f32_op(value, EY_OP_div) || value->operands[1]->kind != EY_K_CONSTANT) return value;
  double divisor = ey_constant_as_double(ey_bits(kernel->graph, EY_F32, value->operands[1]->bits));
  if (!isnormal((float)(1 / divisor))) return value;
  return apply(kernel, EY_OP_mul, value->operands[0], number(kernel, 1 / divisor));
}

static ey_value_t *erf_beside_one(ey_kernel_t *kernel, ey_value_t *x) {
  ey_value_t *size = apply(kernel, EY_OP_abs, x, NULL), *sum = number(kernel, erfc_exponent[0]);
  for (size_t i = 1; i < EY_COUNT_OF(erfc_exponent); i++)
    sum = insert(kernel, EY_K_FMA, sum, size, number(kernel, erfc_exponent[i]));
  ey_value_t *erfc =
      insert(kernel, EY_K_FAST_EXP2, apply(kernel, EY_OP_mul, sum, size), NULL, NULL);
  ey_value_t *erf = apply(kernel, EY_OP_sub, number(kernel, 1), erfc);
  ey_value_t *sign_bit =
      ey_k_insert(kernel, (ey_value_t){EY_K_CONSTANT, .dtype = EY_U32, .bits = 1u << 31});
  ey_value_t *bits = apply(kernel, EY_OP_bitcast, x, NULL);
  bits = insert(kernel, EY_K_MASK_XOR, bits, sign_bit, apply(kernel, EY_OP_bitcast, erf, NULL));
  return apply(kernel, EY_OP_bitcast, bits, NULL);
}

static ey_value_t *half_of_one_plus_tanh(ey_kernel_t *kernel, ey_value_t *x) {
  ey_value_t *exponent = apply(kernel, EY_OP_mul, x, number(kernel, -2 * M_LOG2E));
  ey_value_t *power = insert(kernel, EY_K_FAST_EXP2, exponent, NULL, NULL);
  return insert(kernel, EY_K_FAST_RECIPROCAL, apply(kernel, EY_OP_add, power, number(kernel, 1)),
                NULL, NULL);
}

static void shorten(ey_kernel_t *kernel, ey_value_t *value, void *context) {
  (void)context;
  ey_value_t **operands = value->operands;
  ey_value_t *of_erf = argument_beside_one(kernel, value, EY_OP_erf);
  ey_value_t *of_tanh = argument_beside_one(kernel, value, EY_OP_tanh);
  if (is_f32_op(value, EY_OP_erf)) {
    operands[0] = without_division(kernel, operands[0]);
  } else if (of_erf) {
    operands[is_one(kernel, operands[0])] = erf_beside_one(kernel, of_erf);
  } else if (of_tanh) {
    operands[0] = operands[1] = half_of_one_plus_tanh(kernel, of_tanh);
  } else if (is_f32_op(value, EY_OP_div) && is_one(kernel, operands[0]) &&
             argument_beside_one(kernel, operands[1], EY_OP_exp)) {
    *value = (ey_value_t){EY_K_FAST_RECIPROCAL, .dtype = EY_F32, .operands = {operands[1]},
                          .scope = value->scope, .number = value->number};
  }
}

void ey_shorten_activations(ey_kernel_t *kernel) { ey_k_visit(kernel, shorten, NULL); }
