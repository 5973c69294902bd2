// Prints JSON values.
#include <stdlib.h>
#include <string.h>

#include "json/jansson.h"

static int indent_of(size_t flags) { return (int)(flags & (JSON_COMPACT - 1)); }

static void write_string(const char *text, FILE *stream) {
  fputc('"', stream);
  for (const unsigned char *next = (const unsigned char *)text; *next; next++) {
    if (*next == '\n')
      fputs("\\n", stream);
    else if (*next < ' ')
      fprintf(stream, "\\u%04X", *next);
    else
      fprintf(stream, *next == '"' || *next == '\\' ? "\\%c" : "%c", *next);
  }
  fputc('"', stream);
}

static void write_real(double number, FILE *stream, size_t flags) {
  char text[64];
  snprintf(text, sizeof text, "%.*g", flags >> 8 ? (int)(flags >> 8 & 31) : 17, number);
  char *comma = strchr(text, ',');  // the decimal point of some locales
  if (comma) *comma = '.';
  fprintf(stream, strpbrk(text, ".e") ? "%s" : "%s.0", text);
}

static void write_value(const json_t *value, FILE *stream, size_t flags, int depth);

static void write_members(const json_t *container, FILE *stream, size_t flags, int depth) {
  const char *space = flags & JSON_COMPACT ? "" : " ";
  int indent = indent_of(flags);
  fputc(json_is_object(container) ? '{' : '[', stream);
  for (size_t i = 0; i < container->count; i++) {
    if (i) fprintf(stream, ",%s", indent ? "" : space);
    if (indent) fprintf(stream, "\n%*s", indent * (depth + 1), "");
    if (container->members[i].key) {
      write_string(container->members[i].key, stream);
      fprintf(stream, ":%s", space);
    }
    write_value(container->members[i].value, stream, flags, depth + 1);
  }
  if (indent && container->count) fprintf(stream, "\n%*s", indent * depth, "");
  fputc(json_is_object(container) ? '}' : ']', stream);
}

static void write_value(const json_t *value, FILE *stream, size_t flags, int depth) {
  switch (value->type) {
    case JSON_OBJECT:
    case JSON_ARRAY: write_members(value, stream, flags, depth); break;
    case JSON_STRING: write_string(value->string, stream); break;
    case JSON_INTEGER: fprintf(stream, "%lld", value->integer); break;
    case JSON_REAL: write_real(value->real, stream, flags); break;
    case JSON_TRUE: fputs("true", stream); break;
    case JSON_FALSE: fputs("false", stream); break;
    case JSON_NULL: fputs("null", stream); break;
  }
}

int json_dumpf(const json_t *value, FILE *stream, size_t flags) {
  if (!value) return -1;
  write_value(value, stream, flags, 0);
  return ferror(stream) ? -1 : 0;
}

char *json_dumps(const json_t *value, size_t flags) {
  char *text = NULL;
  size_t size;
  FILE *stream = open_memstream(&text, &size);
  if (!stream) return NULL;
  int failure = json_dumpf(value, stream, flags);
  if (fclose(stream) == 0 && !failure) return text;
  free(text);
  return NULL;
}

size_t json_dumpb(const json_t *value, char *buffer, size_t size, size_t flags) {
  char *text = json_dumps(value, flags);
  size_t length = text ? strlen(text) : 0;
  if (length && length <= size) memcpy(buffer, text, length);
  free(text);
  return length;
}
