// A RenderDoc whose capture is a file that holds its title.
#include <stdint.h>
#include <stdio.h>
#include <string.h>

static char path[256], title[256];
static uint32_t is_on, count;

static void set_template(const char *stem) { snprintf(path, sizeof path, "%s_capture.rdc", stem); }
static void set_title(const char *text) { snprintf(title, sizeof title, "%s", is_on ? text : ""); }
static void start(const void *instance) { is_on = instance != NULL; }
static uint32_t is_capturing(void) { return is_on; }
static uint32_t count_captures(void) { return count; }

static uint32_t end(void) {
  FILE *file = fopen(path, "w");
  if (!file) return 0;
  fputs(title, file);
  fclose(file);
  is_on = 0;
  return ++count;
}

static uint32_t get_capture(uint32_t index, char *name, uint32_t *length) {
  *length = (uint32_t)strlen(path) + 1;
  if (name) memcpy(name, path, *length);
  return index < count;
}

// The positions are those of RENDERDOC_API_1_6_0.
int RENDERDOC_GetAPI(int version, void **out) {
  static void *functions[] = {[11] = set_template, [13] = count_captures, [14] = get_capture,
                              [19] = start,        [20] = is_capturing,   [21] = end,
                              [26] = set_title};
  *out = functions;
  return version == 10600;
}
