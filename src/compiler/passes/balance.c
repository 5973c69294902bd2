#include "compiler/passes/balance.h"

#include <math.h>
#include <string.h>

#include "compiler/graph/evaluate.h"

// A column's mean magnitude over its root mean square. It is 0.8 for normally distributed weights.
#define LEAST_EVENNESS 0.6
#define MOST_ZEROS 0.125
// Scales stay far enough inside f32's range that applying them cannot overflow by itself.
#define LEAST_SCALE 0x1p-100
#define MOST_SCALE 0x1p30

typedef struct {
  ey_arena_t *arena;
  int64_t steps, columns;
  ey_balance_t *balance;
  bool is_balanced;
} job_t;

typedef struct {
  double *magnitudes, *squares, *cross_terms;  // for each column
  int64_t live_steps, nonzeros;
} sums_t;

static float weight_at(const char *row, int64_t column) {
  float weight;
  memcpy(&weight, row + 4 * column, sizeof weight);
  return weight;
}

static bool set_scale(double size, float *scale, float *inverse) {
  if (!(size <= MOST_SCALE)) return false;
  *scale = size == 0 ? 0 : (float)exp2(round(log2(fmax(size, LEAST_SCALE))));
  *inverse = size == 0 ? 0 : 1 / *scale;
  return true;
}

static double mean_magnitude(const char *row, int64_t columns) {
  enum { CHAINS = 4 };  // of additions, which the processor overlaps
  double sums[CHAINS] = {0};
  for (int64_t column = 0; column < columns; column++)
    sums[column % CHAINS] += fabsf(weight_at(row, column));
  return (sums[0] + sums[1] + sums[2] + sums[3]) / (double)columns;
}

static bool scale_steps(const job_t *job, const char *weights) {
  ey_balance_t *balance = job->balance;
  for (int64_t step = 0; step < job->steps; step++) {
    double size = mean_magnitude(weights + 4 * step * job->columns, job->columns);
    if (!set_scale(size, &balance->step_scales[step], &balance->step_inverses[step])) return false;
    if ((uint64_t)(step * step) * UINT64_C(0x9E3779B97F4A7C15) >> 63) {
      balance->step_scales[step] *= -1;
      balance->step_inverses[step] *= -1;
    }
  }
  return true;
}

static sums_t sum_columns(const job_t *job, const char *weights) {
  int64_t columns = job->columns;
  sums_t sums = {EY_NEW_ARRAY(job->arena, double, columns),
                 EY_NEW_ARRAY(job->arena, double, columns),
                 EY_NEW_ARRAY(job->arena, double, columns)};
  for (int64_t step = 0; step < job->steps; step++) {
    const char *row = weights + 4 * step * columns;
    double inverse = job->balance->step_inverses[step];
    sums.live_steps += inverse != 0;
    for (int64_t column = 0; column < columns; column++) {
      double weight = weight_at(row, column) * inverse;
      sums.magnitudes[column] += fabs(weight);
      sums.squares[column] += weight * weight;
      sums.nonzeros += weight != 0;
    }
    if (step % 3 != 1) continue;
    inverse *= job->balance->step_inverses[step - 1];
    for (int64_t column = 0; column < columns; column++)
      sums.cross_terms[column] +=
          inverse * weight_at(row - 4 * columns, column) * weight_at(row, column);
  }
  return sums;
}

static bool scale_columns(const job_t *job, sums_t sums) {
  ey_balance_t *balance = job->balance;
  double evenness = 0, live_columns = 0, steps = (double)EY_MAX(sums.live_steps, 1);
  for (int64_t column = 0; column < job->columns; column++) {
    double size = sqrt(sums.squares[column] / steps);
    if (!set_scale(size, &balance->column_scales[column], &balance->column_inverses[column]))
      return false;
    double inverse = balance->column_inverses[column];
    balance->cross_terms[column] = (float)(sums.cross_terms[column] * inverse * inverse);
    live_columns += size != 0;
    evenness += size == 0 ? 0 : sums.magnitudes[column] / steps / size;
  }
  return evenness > LEAST_EVENNESS * live_columns &&
         (double)sums.nonzeros >= (1 - MOST_ZEROS) * steps * live_columns;
}

static void balance_weights(void *context, const void *weights, size_t size) {
  (void)size;
  job_t *job = context;
  job->is_balanced = scale_steps(job, weights) && scale_columns(job, sum_columns(job, weights));
}

bool ey_balance(ey_graph_t *graph, ey_node_t *matrix, int64_t steps, ey_balance_t *out) {
  ey_arena_t *arena = graph->arena;
  int64_t columns = ey_product(graph, matrix->shape)->constant / steps;
  *out = (ey_balance_t){EY_NEW_ARRAY(arena, float, steps), EY_NEW_ARRAY(arena, float, steps),
                        EY_NEW_ARRAY(arena, float, columns), EY_NEW_ARRAY(arena, float, columns),
                        EY_NEW_ARRAY(arena, float, columns)};
  job_t job = {arena, steps, columns, out};
  ey_visit_constant(graph, matrix, balance_weights, &job);
  return job.is_balanced;
}
