// Measures as Google Benchmark does. The iteration count grows until one run lasts the minimum
// time, further repetitions reuse that count, and their mean, median and spread are reported.
#include "tools/measure/measure.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/hash.h"
#include "base/os/clock.h"
#include "base/os/file.h"
#include "base/os/patterns.h"
#include "base/os/process.h"
#include "tools/measure/report.h"

#define MAX_ITERATIONS 1e12
enum { MAX_REPETITIONS = 1 << 20 };
enum { COLOUR_AUTO, COLOUR_TRUE, COLOUR_YES, COLOUR_FALSE, COLOUR_NO };

struct ey_measure {
  int unit;  // -1 leaves each benchmark its own
  const char *min_time;
  double warmup_seconds;
  int64_t repetitions;
  bool reports_aggregates_only;
  bool displays_aggregates_only;
  int format;
  const char *out;
  int out_format;
  const char *filter;
  bool lists_tests;
  bool is_dry_run;
  int colour;
  bool has_counter_column;
  const char *context;
  bool interleaves;
};

static void declare_report_flags(ey_cli_t *cli, ey_measure_t *measure) {
  EY_ADD_FLAGS(
      &cli->flags, "Report",
      {"time_unit", "The unit of times.", .choice = &measure->unit, .choices = "ns|us|ms|s"},
      {"benchmark_time_unit", "The same.", .choice = &measure->unit, .choices = "ns|us|ms|s"},
      {"benchmark_format", "The form of standard output.", .choice = &measure->format,
       .choices = "console|json|csv"},
      {"benchmark_out", "A file for a second report.", .text = &measure->out},
      {"benchmark_out_format", "The form of that file; json by default.",
       .choice = &measure->out_format, .choices = "console|json|csv"},
      {"benchmark_report_aggregates_only", "Leave the single repetitions out of both reports.",
       .boolean = &measure->reports_aggregates_only},
      {"benchmark_display_aggregates_only", "Leave them out of standard output alone.",
       .boolean = &measure->displays_aggregates_only},
      {"benchmark_color", "Colour the console report.", .choice = &measure->colour,
       .choices = "auto|true|yes|false|no"},
      {"benchmark_counters_tabular", "Give items_per_second a column.",
       .boolean = &measure->has_counter_column},
      {"benchmark_context", "key=value,... for the report's head.", .text = &measure->context});
}

ey_measure_t *ey_measure_declare(ey_cli_t *cli) {
  ey_measure_t *measure =
      EY_MAKE(cli->arena, ey_measure_t, .unit = -1, .min_time = "0.5s", .repetitions = 1, .out = "",
              .out_format = EY_REPORT_JSON, .filter = "", .context = "");
  EY_ADD_FLAGS(
      &cli->flags, "Measuring",
      {"benchmark_min_time",
       "How long a timed run lasts at least, or its iterations, such as 100x.",
       .text = &measure->min_time},
      {"benchmark_min_warmup_time", "Seconds to run before the first run.",
       .number = &measure->warmup_seconds},
      {"benchmark_repetitions",
       "Timed runs to report. Two or more add their mean, median and spread.",
       .integer = &measure->repetitions},
      {"benchmark_filter",
       "Run those whose names match this regular expression; a leading - negates.",
       .text = &measure->filter},
      {"benchmark_list_tests", "Print the names and stop.", .boolean = &measure->lists_tests},
      {"benchmark_dry_run", "Run one batch of each.", .boolean = &measure->is_dry_run},
      {"benchmark_enable_random_interleaving",
       "Shuffle the repetitions of all the benchmarks together.",
       .boolean = &measure->interleaves});
  declare_report_flags(cli, measure);
  return measure;
}

bool ey_measure_selects(ey_cli_t *cli, const ey_measure_t *measure, const char *name) {
  if (!*measure->filter || strcmp(measure->filter, "all") == 0) return true;
  bool is_negated = *measure->filter == '-';
  int matches = ey_regex_search(measure->filter + is_negated, name);
  if (matches < 0)
    ey_cli_refuse(cli, "--benchmark_filter=%s is not a regular expression", measure->filter);
  return matches != is_negated;
}

typedef struct {
  int64_t iterations;
  uint64_t real_ns;
  uint64_t cpu_ns;
} run_t;

// The CPU clock is the slow one to read, so it stays outside the wall clock's span.
static void resume_clocks(run_t *run) {
  run->cpu_ns -= ey_cpu_clock_ns();
  run->real_ns -= ey_clock_ns();
}

static void pause_clocks(run_t *run) {
  run->real_ns += ey_clock_ns();
  run->cpu_ns += ey_cpu_clock_ns();
}

static void run_untimed(ey_cli_t *cli, run_t *run, void (*step)(ey_cli_t *, void *), void *user) {
  if (!step) return;
  pause_clocks(run);
  step(cli, user);
  resume_clocks(run);
}

static run_t time_run(ey_cli_t *cli, const ey_benchmark_t *benchmark, int64_t iterations) {
  run_t run = {0};
  if (benchmark->manual_ns) *benchmark->manual_ns = 0;
  resume_clocks(&run);
  for (; run.iterations < iterations; run.iterations += benchmark->batch_size) {
    run_untimed(cli, &run, benchmark->prepare, benchmark->user);
    benchmark->execute(cli, benchmark->user);
    run_untimed(cli, &run, benchmark->finish, benchmark->user);
  }
  pause_clocks(&run);
  if (benchmark->manual_ns) run.real_ns = *benchmark->manual_ns;
  return run;
}

// Runs more and more iterations, and returns the first run that lasts `seconds`.
static run_t run_for(ey_cli_t *cli, const ey_benchmark_t *benchmark, double seconds) {
  for (double iterations = 1;;) {
    uint64_t start = ey_clock_ns();
    run_t run = time_run(cli, benchmark, (int64_t)iterations);
    // Untimed work counts for a fifth, so that it cannot make the search take without bound.
    double lasted = fmax((double)run.real_ns, (double)(ey_clock_ns() - start) / 5) * 1e-9;
    if (lasted >= seconds || iterations >= MAX_ITERATIONS) return run;
    // A short run predicts a long one poorly, so the count then grows only tenfold.
    double growth = lasted > seconds / 10 ? 1.4 * seconds / lasted : 10;
    iterations = fmin(ceil((double)run.iterations * growth), MAX_ITERATIONS);
  }
}

typedef struct {
  double seconds;
  int64_t iterations;  // if not 0, the count is fixed
  double warmup_seconds;
  int64_t repetitions;
} plan_t;

static plan_t make_plan(ey_cli_t *cli, const ey_measure_t *measure) {
  char *suffix;
  double amount = strtod(measure->min_time, &suffix);
  bool is_count = strcmp(suffix, "x") == 0 && amount >= 1 && amount == floor(amount);
  bool is_time = (!*suffix || strcmp(suffix, "s") == 0) && suffix != measure->min_time;
  if (!(is_count || is_time) || !(amount >= 0 && amount <= MAX_ITERATIONS))
    ey_cli_refuse(cli, "--benchmark_min_time takes seconds (0.5s) or iterations (100x), not '%s'",
                  measure->min_time);
  if (measure->repetitions < 1 || measure->repetitions > MAX_REPETITIONS)
    ey_cli_refuse(cli, "--benchmark_repetitions must be from 1 to %d, not %lld", MAX_REPETITIONS,
                  (long long)measure->repetitions);
  if (!(measure->warmup_seconds >= 0) || isinf(measure->warmup_seconds))
    ey_cli_refuse(cli, "--benchmark_min_warmup_time takes seconds, not %g",
                  measure->warmup_seconds);
  if (measure->is_dry_run) return (plan_t){.iterations = 1, .repetitions = 1};
  return (plan_t){amount, is_count ? (int64_t)amount : 0, measure->warmup_seconds,
                  measure->repetitions};
}

typedef struct {
  const ey_benchmark_t *benchmark;
  EY_LIST(ey_report_row_t) rows;
} family_t;

static void run_repetition(ey_cli_t *cli, const ey_measure_t *measure, const plan_t *plan,
                           family_t *family, int index) {
  const ey_benchmark_t *benchmark = family->benchmark;
  bool is_first = family->rows.count == 0;
  if (is_first && plan->warmup_seconds > 0) run_for(cli, benchmark, plan->warmup_seconds);
  int64_t iterations = is_first ? plan->iterations : family->rows.items[0].iterations;
  run_t run =
      iterations ? time_run(cli, benchmark, iterations) : run_for(cli, benchmark, plan->seconds);
  ey_time_unit_t unit = measure->unit < 0 ? benchmark->unit : (ey_time_unit_t)measure->unit;
  double divisor = pow(1000, unit) * (double)run.iterations;
  EY_PUSH(cli->arena, family->rows,
          (ey_report_row_t){
              .run_name = benchmark->name,
              .family = index,
              .repetitions = plan->repetitions,
              .repetition = family->rows.count,
              .iterations = run.iterations,
              .unit = unit,
              .real_time = (double)run.real_ns / divisor,
              .cpu_time = (double)run.cpu_ns / divisor,
              .items_per_second = 1e9 * (double)run.iterations / (double)EY_MAX(run.real_ns, 1),
          });
}

static int compare_doubles(const void *first, const void *second) {
  double x = *(const double *)first, y = *(const double *)second;
  return (x > y) - (x < y);
}

static const char *const aggregate_names[] = {"mean", "median", "stddev", "cv"};

// The statistics named above, of the field at `offset` in each row.
static const double *aggregate(ey_arena_t *arena, const family_t *family, size_t offset) {
  int count = family->rows.count;
  double *values = EY_NEW_ARRAY(arena, double, count), mean = 0, squares = 0;
  for (int i = 0; i < count; i++) {
    memcpy(&values[i], (const char *)&family->rows.items[i] + offset, sizeof(double));
    mean += values[i] / count;
  }
  for (int i = 0; i < count; i++) squares += (values[i] - mean) * (values[i] - mean);
  qsort(values, (size_t)count, sizeof *values, compare_doubles);
  double median = (values[(count - 1) / 2] + values[count / 2]) / 2;
  double deviation = sqrt(squares / (count - 1));
  double statistics[] = {mean, median, deviation, mean > 0 ? deviation / mean : 0};
  return EY_COPY_ARRAY(arena, double, statistics, EY_COUNT_OF(statistics));
}

static void report_family(ey_report_t *report, const family_t *family, bool aggregates_only) {
  ey_arena_t *arena = report->cli->arena;
  bool has_aggregates = family->rows.count > 1;
  for (int i = 0; i < family->rows.count && !(has_aggregates && aggregates_only); i++)
    ey_report_add(report, &family->rows.items[i]);
  if (!has_aggregates) return;
  const double *real_times = aggregate(arena, family, offsetof(ey_report_row_t, real_time));
  const double *cpu_times = aggregate(arena, family, offsetof(ey_report_row_t, cpu_time));
  const double *rates = aggregate(arena, family, offsetof(ey_report_row_t, items_per_second));
  for (size_t i = 0; i < EY_COUNT_OF(aggregate_names); i++) {
    ey_report_row_t row = family->rows.items[0];
    row.aggregate = aggregate_names[i];
    row.iterations = family->rows.count;
    row.real_time = real_times[i];
    row.cpu_time = cpu_times[i];
    row.items_per_second = rates[i];
    ey_report_add(report, &row);
  }
}

// For each repetition in turn, the family that it belongs to.
static int *make_schedule(ey_arena_t *arena, int family_count, int64_t repetitions, bool shuffles) {
  int64_t count = family_count * repetitions;
  int *schedule = EY_NEW_ARRAY(arena, int, count);
  uint64_t seed = ey_clock_ns();
  for (int64_t i = 0; i < count; i++) {
    int64_t place = shuffles ? (int64_t)(ey_hash_word(seed, (uint64_t)i) % (uint64_t)(i + 1)) : i;
    schedule[i] = schedule[place];
    schedule[place] = (int)(i / repetitions);
  }
  return schedule;
}

static void run_families(ey_cli_t *cli, const ey_measure_t *measure, const plan_t *plan,
                         family_t *families, int count) {
  int name_width = 10;
  for (int i = 0; i < count; i++)
    name_width = EY_MAX(name_width, (int)strlen(families[i].benchmark->name));
  if (plan->repetitions > 1) name_width += (int)strlen("_median");
  bool has_colour =
      measure->colour == COLOUR_AUTO ? ey_is_terminal(stdout) : measure->colour < COLOUR_FALSE;
  json_t *context = ey_report_context(cli, measure->context);
  ey_report_t display = {cli,        measure->format, NULL, has_colour, measure->has_counter_column,
                         name_width, context};
  ey_report_t file = {cli,    measure->out_format,         measure->out,
                      false,  measure->has_counter_column, name_width,
                      context};
  // If the report has nowhere to go, it is better to find out before measuring.
  if (*measure->out) ey_output_discard(ey_output_open_in(cli->arena, measure->out));
  ey_report_begin(&display);
  ey_report_begin(&file);
  int *schedule = make_schedule(cli->arena, count, plan->repetitions, measure->interleaves);
  for (int64_t i = 0; i < count * plan->repetitions; i++) {
    family_t *family = &families[schedule[i]];
    run_repetition(cli, measure, plan, family, schedule[i]);
    if (family->rows.count < plan->repetitions) continue;
    report_family(&display, family,
                  measure->reports_aggregates_only || measure->displays_aggregates_only);
    report_family(&file, family, measure->reports_aggregates_only);
  }
  ey_report_end(&display);
  if (*measure->out) ey_report_end(&file);
}

bool ey_measure_run(ey_cli_t *cli, const ey_measure_t *measure, const ey_benchmark_t *benchmarks,
                    int count) {
  plan_t plan = make_plan(cli, measure);
  EY_LIST(family_t) families = {0};
  for (int i = 0; i < count; i++)
    if (ey_measure_selects(cli, measure, benchmarks[i].name))
      EY_PUSH(cli->arena, families, (family_t){&benchmarks[i]});
  if (families.count == 0)
    fprintf(stderr, "No benchmark matches --benchmark_filter=%s\n", measure->filter);
  else if (measure->lists_tests)
    for (int i = 0; i < families.count; i++) puts(families.items[i].benchmark->name);
  else
    run_families(cli, measure, &plan, families.items, families.count);
  return families.count > 0 && !measure->lists_tests;
}
