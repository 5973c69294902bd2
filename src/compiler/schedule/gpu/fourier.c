// Stockham's fast Fourier transform, for rows that fit in shared memory:
//
//   for each row, on length / (the largest radix) threads:
//     for each radix R, with `done` the product of those before it:
//       for each butterfly j below length / R, with k = j % done:
//         x[r] = row[j + r * length / R] * twiddle(r * k / (done * R)), for each r below R
//         transform x in registers
//         row[(j - k) * R + k + r * done] = x[r]
//
// The first stage reads the operands, and the last writes the result. Nothing else touches memory.
#include <math.h>

#include "compiler/ops/matrices.h"
#include "compiler/ops/views.h"
#include "compiler/schedule/gpu/algorithms.h"

#define MAX_RADIX 20
// With more threads, each would have too few registers.
#define MAX_WORKGROUP 512
#define WORKGROUP 128

typedef struct {
  ey_expr_t real, imaginary;
} number_t;

typedef struct {
  ey_graph_t *graph;
  ey_complex_t x;  // [rows, length]
  int64_t length, sign, divisor;
  ey_ints_t radices;  // the largest first
  int64_t threads_per_row;
  ey_workgroup_t *group;
  ey_index_t slot, row;  // the thread's row in its workgroup, and in the tensor
  ey_expr_t has_row;
  ey_node_t *shared, *result;
} transform_t;

// ---- Butterflies ----

static number_t multiply(ey_graph_t *graph, number_t x, number_t y) {
  ey_expr_t real = ey_mul(graph, x.real, y.real), imaginary = ey_mul(graph, x.real, y.imaginary);
  real = ey_sub(graph, real, ey_mul(graph, x.imaginary, y.imaginary));
  return (number_t){real, ey_add(graph, imaginary, ey_mul(graph, x.imaginary, y.real))};
}

static double angle_of(const transform_t *transform, int64_t turns, int64_t period) {
  return (double)transform->sign * 2 * M_PI * (double)turns / (double)period;
}

// x times a root of unity. Whole quarter turns only swap and negate its parts.
static number_t rotate(const transform_t *transform, number_t x, int turns, int period) {
  ey_graph_t *graph = transform->graph;
  int quarters = 4 * turns / period, rest = 4 * turns % period;
  if (rest) {
    double angle = angle_of(transform, rest, 4 * (int64_t)period);
    x = multiply(
        graph, x,
        (number_t){ey_number(graph, x.real, cos(angle)), ey_number(graph, x.real, sin(angle))});
  }
  for (int i = 0; i < quarters % 4; i++)
    x = transform->sign > 0 ? (number_t){ey_unary(graph, EY_OP_neg, x.imaginary), x.real}
                            : (number_t){x.imaginary, ey_unary(graph, EY_OP_neg, x.real)};
  return x;
}

// Cooley and Tukey's recursion over the least prime factor, on every `stride`th number of `x`.
static void butterfly(const transform_t *transform, const number_t *x, int stride, int count,
                      number_t *y) {
  ey_graph_t *graph = transform->graph;
  *y = *x;
  if (count == 1) return;
  int prime = 2;
  while (count % prime) prime++;
  int rest = count / prime;
  number_t parts[MAX_RADIX];
  for (int i = 0; i < prime; i++)
    butterfly(transform, x + i * stride, stride * prime, rest, parts + i * rest);
  for (int k = 0; k < count; k++) {
    y[k] = parts[k % rest];
    for (int i = 1; i < prime; i++) {
      number_t term = rotate(transform, parts[i * rest + k % rest], i * k, count);
      y[k].real = ey_add(graph, y[k].real, term.real);
      y[k].imaginary = ey_add(graph, y[k].imaginary, term.imaginary);
    }
  }
}

// ---- Stages ----

// As [radix, done, 2], so that neighbouring threads read neighbouring factors.
static ey_node_t *twiddle_table(const transform_t *transform, int64_t radix, int64_t done) {
  ey_graph_t *graph = transform->graph;
  double *table = EY_NEW_ARRAY(graph->arena, double, 2 * radix * done);
  for (int64_t i = 0; i < radix * done; i++) {
    double angle = angle_of(transform, i / done * (i % done), radix * done);
    table[2 * i] = cos(angle), table[2 * i + 1] = sin(angle);
  }
  ey_indices_t shape = ey_static_shape(graph, (int64_t[]){radix, done, 2}, 3);
  return ey_convert(graph, ey_constant(graph, EY_F64, shape, table), transform->x.real->dtype);
}

static number_t load_number(ey_graph_t *graph, ey_node_t *node, ey_index_t row, ey_index_t column) {
  ey_expr_t real = ey_load(graph, node, EY_INDICES(row, column, ey_int(graph, 0)));
  return (number_t){real, ey_load(graph, node, EY_INDICES(row, column, ey_int(graph, 1)))};
}

static void put_number(ey_workgroup_t *group, ey_node_t *node, ey_index_t row, ey_index_t column,
                       number_t x, ey_expr_t guard) {
  for (int i = 0; i < 2; i++)
    ey_put(group, node, EY_INDICES(row, column, ey_int(group->graph, i)), i ? x.imaginary : x.real,
           guard);
}

// The first stage's threads write a radix apart. If that is even, a gap keeps them in other banks.
static ey_index_t padded(const transform_t *transform, ey_index_t position) {
  ey_graph_t *graph = transform->graph;
  int64_t radix = transform->radices.at[0];
  return radix % 2
             ? position
             : ey_index_add(graph, position, ey_index_div(graph, position, ey_int(graph, radix)));
}

static number_t read_operands(const transform_t *transform, ey_index_t position) {
  ey_graph_t *graph = transform->graph;
  ey_indices_t at = EY_INDICES(transform->row, position);
  ey_expr_t real = ey_load(graph, transform->x.real, at);
  return (number_t){real, transform->x.imaginary ? ey_load(graph, transform->x.imaginary, at)
                                                 : ey_number(graph, real, 0)};
}

static void write_bin(const transform_t *transform, ey_index_t bin, number_t x, ey_expr_t exists) {
  ey_graph_t *graph = transform->graph;
  exists = ey_and(graph, ey_and(graph, exists, transform->has_row),
                  ey_within(graph, bin, transform->result->shape.at[1]));
  if (ey_is_bits(exists, false)) return;
  double scale = 1.0 / (double)transform->divisor;
  x = (number_t){ey_times(graph, x.real, scale), ey_times(graph, x.imaginary, scale)};
  put_number(transform->group, transform->result, transform->row, bin, x, exists);
}

// `number` may pass the stage's last butterfly. The first stage has no twiddles.
static void add_butterfly(const transform_t *transform, int radix, int64_t done,
                          ey_node_t *twiddles, ey_index_t number) {
  ey_graph_t *graph = transform->graph;
  int64_t count = transform->length / radix;
  ey_expr_t exists = ey_within(graph, number, ey_int(graph, count));
  ey_index_t j = ey_index_min(graph, number, ey_int(graph, count - 1));
  ey_index_t k = ey_index_mod(graph, j, ey_int(graph, done));
  number_t x[MAX_RADIX], y[MAX_RADIX];
  for (int r = 0; r < radix; r++) {
    ey_index_t position = ey_index_offset(graph, j, r * count);
    x[r] = twiddles
               ? load_number(graph, transform->shared, transform->slot, padded(transform, position))
               : read_operands(transform, position);
    if (twiddles && r)
      x[r] = multiply(graph, x[r], load_number(graph, twiddles, ey_int(graph, r), k));
  }
  butterfly(transform, x, 1, radix, y);
  ey_index_t first =
      ey_index_step(graph, ey_index_div(graph, j, ey_int(graph, done)), done * radix, k);
  for (int r = 0; r < radix; r++) {
    ey_index_t position = ey_index_offset(graph, first, r * done);
    if (done == count)
      write_bin(transform, position, y[r], exists);
    else
      put_number(transform->group, transform->shared, transform->slot, padded(transform, position),
                 y[r], exists);
  }
}

static void add_stages(const transform_t *transform) {
  ey_graph_t *graph = transform->graph;
  ey_index_t part =
      ey_index_mod(graph, transform->group->thread, ey_int(graph, transform->threads_per_row));
  int64_t done = 1;
  for (int i = 0; i < transform->radices.count; done *= transform->radices.at[i++]) {
    int radix = (int)transform->radices.at[i];
    ey_node_t *twiddles = i ? twiddle_table(transform, radix, done) : NULL;
    for (int64_t j = 0; j < transform->length / radix; j += transform->threads_per_row)
      add_butterfly(transform, radix, done, twiddles, ey_index_offset(graph, part, j));
    ey_end_step(transform->group);
  }
}

// ---- Planning ----

// Adds `stages` radices of at most `most` whose product is `length`, the first as small as can be.
static bool find_radices(ey_ints_t *radices, int64_t length, int stages, int64_t most) {
  if (!stages) return length == 1;
  for (int64_t radix = 2; radix <= most; radix++) {
    if (length % radix) continue;
    radices->at[radices->count++] = radix;
    if (find_radices(radices, length / radix, stages - 1, radix)) return true;
    radices->count--;
  }
  return false;
}

// The fewest stages, or none if the length has a large prime factor.
static ey_ints_t choose_radices(int64_t length) {
  ey_ints_t radices = {0};
  for (int stages = 1; INT64_C(1) << stages <= length && !radices.count; stages++)
    find_radices(&radices, length, stages, MAX_RADIX);
  return radices;
}

// Gives a workgroup as many rows as it has threads and memory for; false if not even one fits.
static bool begin_rows(transform_t *transform, const ey_gpu_t *gpu) {
  ey_graph_t *graph = transform->graph;
  ey_dtype_t dtype = transform->x.real->dtype;
  ey_index_t rows = transform->x.real->shape.at[0],
             pitch = padded(transform, ey_int(graph, transform->length));
  int64_t room = gpu->shared_bytes / (int64_t)ey_dtype_bytes(dtype, 2) / pitch->constant;
  int64_t threads = transform->threads_per_row = transform->length / transform->radices.at[0];
  if (!room || threads > EY_MIN(gpu->max_threads, MAX_WORKGROUP)) return false;
  int64_t slots = EY_MAX(EY_MIN(EY_MIN(WORKGROUP / threads, room), rows->high), 1);
  transform->group = ey_begin_workgroups(graph, EY_INDICES(ey_count_runs(graph, rows, slots)),
                                         (int)(slots * threads));
  transform->slot = ey_index_div(graph, transform->group->thread, ey_int(graph, threads));
  ey_index_t row = ey_index_step(graph, transform->group->position.at[0], slots, transform->slot);
  transform->has_row = ey_within(graph, row, rows);
  transform->row = ey_index_min(graph, row, ey_index_offset(graph, rows, -1));
  transform->shared =
      ey_new_shared(graph, dtype, EY_INDICES(ey_int(graph, slots), pitch, ey_int(graph, 2)));
  return true;
}

ey_node_t *ey_spread_fourier(ey_graph_t *graph, const ey_gpu_t *gpu, const ey_node_t *composite) {
  if (gpu->emulates_f64 && composite->dtype == EY_F64) return NULL;
  int last = ey_rank_of(composite) - 2;
  ey_complex_t x = {ey_merge_axes(graph, ey_operand(composite, 0), 0, last)};
  if (composite->inputs.count > 2)
    x.imaginary = ey_merge_axes(graph, ey_operand(composite, 1), 0, last);
  ey_index_t length = x.real->shape.at[1];
  if (!ey_is_static(length) || length->constant > gpu->shared_bytes) return NULL;
  transform_t transform = {graph,
                           x,
                           length->constant,
                           composite->sizes[0]->constant,
                           composite->sizes[1]->constant,
                           choose_radices(length->constant)};
  if (!transform.radices.count || !begin_rows(&transform, gpu)) return NULL;
  transform.result =
      ey_blank_state(graph, composite->dtype,
                     EY_INDICES(x.real->shape.at[0], composite->shape.at[last], ey_int(graph, 2)));
  add_stages(&transform);
  return ey_reshape(graph, ey_updated(graph, ey_end_workgroups(transform.group), transform.result),
                    composite->shape);
}
