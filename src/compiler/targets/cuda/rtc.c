#include "compiler/targets/cuda/rtc.h"

#include <string.h>

#include "base/os/thread.h"
#include "compiler/targets/toolchain/cache.h"

typedef struct {
  const ey_rtc_t *rtc;
  const char *title;
  ey_strings_t flags;
  ey_rtc_program_t program;
  ey_thread_t thread;
  int result;
} job_t;

static void *run_job(void *argument) {
  job_t *job = argument;
  job->result = job->rtc->compile(job->program, job->flags.count, job->flags.items);
  return NULL;
}

static void end_job(void *argument) {
  job_t *job = argument;
  ey_thread_join(&job->thread);
  if (job->program) job->rtc->destroy(&job->program);
}

static void start_job(ey_arena_t *arena, job_t *job, ey_text_t source) {
  ey_arena_defer(arena, end_job, job);
  if (job->rtc->create(&job->program, source.data, "kernels.cu", 0, NULL, NULL))
    ey_arena_throw(arena, ey_out_of_memory("a program of kernels"));
  ey_status_free(ey_thread_start(run_job, job, 0, &job->thread));
  if (!job->thread.is_started) run_job(job);
}

static ey_text_t read_output(ey_arena_t *arena, const job_t *job, ey_rtc_output_t output) {
  size_t size = 0;
  if (output.get_size && output.get_size(job->program, &size)) size = 0;
  char *bytes = EY_NEW_ARRAY(arena, char, size + 1);
  if (size && output.get(job->program, bytes)) size = 0;
  return (ey_text_t){arena, bytes, size, size + 1};
}

static ey_cuda_code_t finish_job(ey_arena_t *arena, job_t *job) {
  ey_thread_join(&job->thread);
  if (job->result)
    ey_arena_fail(arena, EY_INTERNAL, "%s failed (error %d):\n%.4000s", job->title, job->result,
                  read_output(arena, job, job->rtc->log).data);
  return (ey_cuda_code_t){read_output(arena, job, job->rtc->cubin),
                          read_output(arena, job, job->rtc->ptx)};
}

static ey_cache_key_t key_of(const job_t *job, ey_text_t source, const char *output) {
  ey_cache_key_t key = {{0}};
  int version[2] = {0};
  job->rtc->version(&version[0], &version[1]);
  ey_cache_key_add(&key, version, sizeof version);
  for (int i = 0; i < job->flags.count; i++)
    ey_cache_key_add(&key, job->flags.items[i], strlen(job->flags.items[i]));
  ey_cache_key_add(&key, source.data, source.length);
  ey_cache_key_add(&key, output, strlen(output));
  return key;
}

ey_cuda_code_t *ey_run_rtc(const ey_options_t *options, const ey_rtc_t *rtc, const char *title,
                           ey_strings_t flags, const ey_text_t *units, int count) {
  ey_arena_t *arena = options->arena;
  job_t model = {rtc, title, flags};
  job_t *jobs = EY_NEW_ARRAY(arena, job_t, count);
  ey_cuda_code_t *codes = EY_NEW_ARRAY(arena, ey_cuda_code_t, count);
  for (int i = 0; i < count; i++) {
    jobs[i] = model;
    codes[i].cubin = ey_cache_get(arena, key_of(&model, units[i], "cubin"));
    codes[i].ptx = ey_cache_get(arena, key_of(&model, units[i], "ptx"));
    if (!codes[i].cubin.length || (rtc->ptx.get && !codes[i].ptx.length))
      start_job(arena, &jobs[i], units[i]);
  }
  for (int i = 0; i < count; i++) {
    ey_progress(options, "building kernels", (size_t)i, (size_t)count);
    if (!jobs[i].program) continue;
    codes[i] = finish_job(arena, &jobs[i]);
    ey_cache_put(arena, key_of(&model, units[i], "cubin"), codes[i].cubin);
    if (rtc->ptx.get) ey_cache_put(arena, key_of(&model, units[i], "ptx"), codes[i].ptx);
  }
  return codes;
}
