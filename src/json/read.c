// Parses JSON text.
#include <errno.h>
#include <locale.h>
#include <stdlib.h>
#include <string.h>

#include "json/jansson.h"

enum { MAX_DEPTH = 512 };

// The text is a copy that ends in NUL, and strings are unescaped in place.
typedef struct {
  char *next;
  const char *problem;
  int depth;
} reader_t;

static void *fail(reader_t *reader, const char *problem) {
  if (!reader->problem) reader->problem = problem;
  return NULL;
}

static bool take(reader_t *reader, const char *word) {
  reader->next += strspn(reader->next, " \t\r\n");
  if (strncmp(reader->next, word, strlen(word)) != 0) return false;
  reader->next += strlen(word);
  return true;
}

// The number in a \uXXXX, or 0 if there is none.
static unsigned read_code_unit(reader_t *reader) {
  char digits[5] = "";
  if (strncmp(reader->next, "\\u", 2) == 0)
    memcpy(digits, reader->next + 2, strnlen(reader->next + 2, 4));
  if (strspn(digits, "0123456789abcdefABCDEF") != 4) return 0;
  reader->next += 6;
  return (unsigned)strtoul(digits, NULL, 16);
}

// The character that an escape stands for, or 0 if it is invalid or NUL.
static unsigned read_escape(reader_t *reader) {
  static const char letters[] = "\"\\/bfnrt", meanings[] = "\"\\/\b\f\n\r\t";
  const char *letter = reader->next[1] ? strchr(letters, reader->next[1]) : NULL;
  if (letter) {
    reader->next += 2;
    return (unsigned)meanings[letter - letters];
  }
  unsigned high = read_code_unit(reader);
  if (high < 0xD800 || high > 0xDFFF) return high;
  unsigned low = read_code_unit(reader);
  if (high > 0xDBFF || low < 0xDC00 || low > 0xDFFF) return 0;
  return 0x10000 + ((high - 0xD800) << 10) + (low - 0xDC00);
}

static char *write_utf8(char *end, unsigned code) {
  static const unsigned leads[] = {0, 0xC0, 0xE0, 0xF0};
  int following = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
  *end++ = (char)(leads[following] | code >> 6 * following);
  while (following--) *end++ = (char)(0x80 | (code >> 6 * following & 0x3F));
  return end;
}

// Starts after the opening quote.
static const char *read_string(reader_t *reader) {
  char *start = reader->next, *end = start;
  while (*reader->next != '"') {
    if ((unsigned char)*reader->next < ' ') return fail(reader, "a string does not end");
    if (*reader->next != '\\') {
      *end++ = *reader->next++;
      continue;
    }
    unsigned code = read_escape(reader);
    if (!code) return fail(reader, "an escape is invalid");
    end = write_utf8(end, code);
  }
  reader->next++;
  *end = '\0';
  return start;
}

static bool skip_digits(reader_t *reader) {
  size_t count = strspn(reader->next, "0123456789");
  reader->next += count;
  return count > 0;
}

// The application's locale may have another decimal point.
static json_t *make_real(const char *text) {
  locale_t plain = newlocale(LC_ALL_MASK, "C", (locale_t)0);
  if (!plain) return NULL;
  double number = strtod_l(text, NULL, plain);
  freelocale(plain);
  return json_real(number);
}

static json_t *read_number(reader_t *reader) {
  const char *start = reader->next, *digits = reader->next += *start == '-';
  bool is_valid = skip_digits(reader) && (*digits != '0' || reader->next == digits + 1);
  const char *whole_end = reader->next;
  if (*reader->next == '.') {
    reader->next++;
    is_valid &= skip_digits(reader);
  }
  if (*reader->next == 'e' || *reader->next == 'E') {
    reader->next += reader->next[1] == '+' || reader->next[1] == '-' ? 2 : 1;
    is_valid &= skip_digits(reader);
  }
  if (!is_valid) return fail(reader, "a value is expected");
  if (reader->next != whole_end) return make_real(start);
  errno = 0;
  json_int_t number = strtoll(start, NULL, 10);
  return errno ? fail(reader, "an integer is too big") : json_integer(number);
}

static json_t *read_value(reader_t *reader);

static bool read_member(reader_t *reader, json_t *container) {
  if (json_is_array(container)) return json_array_append_new(container, read_value(reader)) == 0;
  const char *key = take(reader, "\"") ? read_string(reader) : NULL;
  if (!key || !take(reader, ":")) return fail(reader, "a key and a colon are expected") != NULL;
  if (json_object_get(container, key)) return fail(reader, "duplicate object key") != NULL;
  return json_object_set_new(container, key, read_value(reader)) == 0;
}

static json_t *read_members(reader_t *reader, json_t *container, const char *end) {
  if (!container || take(reader, end)) return container;
  bool is_valid = ++reader->depth <= MAX_DEPTH || fail(reader, "it is nested too deeply");
  while (is_valid && (is_valid = read_member(reader, container)) && !take(reader, end))
    is_valid = take(reader, ",") || fail(reader, "a comma or a closing bracket is expected");
  reader->depth--;
  if (is_valid) return container;
  json_decref(container);
  return NULL;
}

static json_t *read_value(reader_t *reader) {
  if (take(reader, "{")) return read_members(reader, json_object(), "}");
  if (take(reader, "[")) return read_members(reader, json_array(), "]");
  if (take(reader, "\"")) return json_string(read_string(reader));
  if (take(reader, "true")) return json_boolean(true);
  if (take(reader, "false")) return json_boolean(false);
  if (take(reader, "null")) return json_null();
  return read_number(reader);
}

json_t *json_loadb(const char *text, size_t size, size_t flags, json_error_t *error) {
  (void)flags;
  char *copy = strndup(text, size);
  reader_t reader = {copy};
  json_t *value = copy ? read_value(&reader) : NULL;
  if (value && take(&reader, "") && (size_t)(reader.next - copy) != size) {
    json_decref(value);
    value = fail(&reader, "the end of the text is expected");
  }
  if (!value && error)
    snprintf(error->text, sizeof error->text, "%s near byte %td",
             reader.problem ? reader.problem : "invalid UTF-8, a huge number or no memory",
             copy ? reader.next - copy : 0);
  free(copy);
  return value;
}
