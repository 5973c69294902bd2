// Statuses, heaps and element types, which the compiler and the runtime share.
#ifndef EYRIE_BASE_H
#define EYRIE_BASE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#if defined(_WIN32)
#define EY_API
#define EY_PRINTF(format_at, first_at) __attribute__((format(gnu_printf, format_at, first_at)))
#else
#define EY_API __attribute__((visibility("default")))
#define EY_PRINTF(format_at, first_at) __attribute__((format(printf, format_at, first_at)))
#endif

// The most dimensions that a tensor can have.
#define EY_MAX_RANK 12

typedef enum ey_status_code {
  EY_OK = 0,
  EY_CANCELLED = 1,
  EY_UNKNOWN = 2,
  EY_INVALID_ARGUMENT = 3,
  EY_DEADLINE_EXCEEDED = 4,
  EY_NOT_FOUND = 5,
  EY_ALREADY_EXISTS = 6,
  EY_PERMISSION_DENIED = 7,
  EY_RESOURCE_EXHAUSTED = 8,
  EY_FAILED_PRECONDITION = 9,
  EY_ABORTED = 10,
  EY_OUT_OF_RANGE = 11,
  EY_UNIMPLEMENTED = 12,
  EY_INTERNAL = 13,
  EY_UNAVAILABLE = 14,
  EY_DATA_LOSS = 15,
  EY_UNAUTHENTICATED = 16,
  EY_DEFERRED = 17,
  EY_INCOMPATIBLE = 18,
} ey_status_code_t;

// NULL on success. Whoever receives any other status returns it or frees it.
typedef struct ey_status *ey_status_t;

// Makes a failure. If there is no memory for the message, the code alone survives.
EY_API ey_status_t ey_status_make(ey_status_code_t code, const char *format, ...) EY_PRINTF(2, 3);
// Makes a status with no message, without allocating. EY_OK gives NULL.
EY_API ey_status_t ey_status_from_code(ey_status_code_t code);
EY_API ey_status_code_t ey_status_code(ey_status_t status);
// The message, which lives as long as the status. Never NULL.
EY_API const char *ey_status_message(ey_status_t status);
// The facts behind a message, as names and values that live as long as the status. False once
// `index` is past the last. A name may repeat. docs/runtime.md lists the names.
EY_API bool ey_status_detail(ey_status_t status, size_t index, const char **name,
                             const char **value);
// The code's name without its prefix, such as "NOT_FOUND".
EY_API const char *ey_status_code_name(ey_status_code_t code);
EY_API void ey_status_free(ey_status_t status);

// Where host memory comes from. A zeroed value means the C library's heap.
typedef struct ey_allocator {
  // Behaves as realloc; a size of zero frees.
  void *(*reallocate)(void *user, void *memory, size_t size);
  void *user;
} ey_allocator_t;

// Element types. The numbers are stored in module files and never change.
typedef enum ey_dtype {
  EY_DTYPE_NONE = 0,
  EY_BOOL = 1,  // one byte, 0 or 1
  EY_I4 = 2,    // two to a byte, the first in the low half
  EY_I8 = 3,
  EY_I16 = 4,
  EY_I32 = 5,
  EY_I64 = 6,
  EY_U4 = 7,
  EY_U8 = 8,
  EY_U16 = 9,
  EY_U32 = 10,
  EY_U64 = 11,
  EY_F16 = 12,
  EY_BF16 = 13,
  EY_F32 = 14,
  EY_F64 = 15,
  EY_F8E5M2 = 16,
  EY_F8E4M3FN = 17,
  EY_F8E5M2FNUZ = 18,
  EY_F8E4M3FNUZ = 19,
  EY_F8E8M0FNU = 20,
  EY_C64 = 21,   // a pair of f32
  EY_C128 = 22,  // a pair of f64
  EY_I2 = 23,    // four to a byte, the first in the lowest bits
  EY_U2 = 24,
  EY_F4E2M1FN = 25,  // two to a byte
  EY_F6E2M3FN = 26,  // each in the low bits of a byte
  EY_F6E3M2FN = 27,
  EY_F8E4M3 = 28,
  EY_F8E3M4 = 29,
  EY_F8E4M3B11FNUZ = 30,
} ey_dtype_t;

// The type's name as the tools print it, such as "f32" or "ui8".
EY_API const char *ey_dtype_name(ey_dtype_t dtype);
// The width of one stored element, or 0 for an unknown type.
EY_API int ey_dtype_bits(ey_dtype_t dtype);

#ifdef __cplusplus
}
#endif

#endif  // EYRIE_BASE_H
