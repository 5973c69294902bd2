// Looks a feature's name up in a table of CPUID bits on x86, of HWCAP bits on Arm and RISC-V, or
// of sysctl keys on macOS.
#include "base/os/cpu_features.h"

#include <stdint.h>
#include <string.h>

#include "base/memory.h"

#if defined(__x86_64__)

#include <cpuid.h>
#if defined(__linux__)
#include <sys/syscall.h>
#include <unistd.h>
#endif

// Where CPUID reports a feature: a leaf, a subleaf and a register.
enum { ECX_1, EDX_1, EBX_7, ECX_7, EDX_7, EAX_7_1, EDX_7_1, ECX_EXTENDED };
static const struct {
  uint32_t leaf, subleaf, word;
} places[] = {{1, 0, 2}, {1, 0, 3}, {7, 0, 1}, {7, 0, 2},
              {7, 0, 3}, {7, 1, 0}, {7, 1, 3}, {0x80000001, 0, 2}};

// The bits of XCR0 that show the operating system saves a feature's registers.
enum { PLAIN = 0, YMM = 0x6, ZMM = 0xE6, TILES = 0x60000 };

typedef struct {
  char name[20];
  uint8_t place, bit;
  uint32_t state;
} feature_t;

static const feature_t features[] = {
    {"sse", EDX_1, 25, PLAIN},
    {"sse2", EDX_1, 26, PLAIN},
    {"cmov", EDX_1, 15, PLAIN},
    {"sse3", ECX_1, 0, PLAIN},
    {"ssse3", ECX_1, 9, PLAIN},
    {"sse4.1", ECX_1, 19, PLAIN},
    {"sse4.2", ECX_1, 20, PLAIN},
    {"cx16", ECX_1, 13, PLAIN},
    {"movbe", ECX_1, 22, PLAIN},
    {"popcnt", ECX_1, 23, PLAIN},
    {"xsave", ECX_1, 27, PLAIN},
    {"sahf", ECX_EXTENDED, 0, PLAIN},
    {"lzcnt", ECX_EXTENDED, 5, PLAIN},
    {"prfchw", ECX_EXTENDED, 8, PLAIN},
    {"bmi", EBX_7, 3, PLAIN},
    {"bmi2", EBX_7, 8, PLAIN},
    {"gfni", ECX_7, 8, PLAIN},
    {"avx", ECX_1, 28, YMM},
    {"fma", ECX_1, 12, YMM},
    {"f16c", ECX_1, 29, YMM},
    {"avx2", EBX_7, 5, YMM},
    {"avxvnni", EAX_7_1, 4, YMM},
    {"avxvnniint8", EDX_7_1, 4, YMM},
    {"avxneconvert", EDX_7_1, 5, YMM},
    {"avx512f", EBX_7, 16, ZMM},
    {"avx512dq", EBX_7, 17, ZMM},
    {"avx512ifma", EBX_7, 21, ZMM},
    {"avx512cd", EBX_7, 28, ZMM},
    {"avx512bw", EBX_7, 30, ZMM},
    {"avx512vl", EBX_7, 31, ZMM},
    {"avx512vbmi", ECX_7, 1, ZMM},
    {"avx512vbmi2", ECX_7, 6, ZMM},
    {"avx512vnni", ECX_7, 11, ZMM},
    {"avx512bitalg", ECX_7, 12, ZMM},
    {"avx512vpopcntdq", ECX_7, 14, ZMM},
    {"avx512fp16", EDX_7, 23, ZMM},
    {"avx512bf16", EAX_7_1, 5, ZMM},
    {"amx-bf16", EDX_7, 22, TILES},
    {"amx-tile", EDX_7, 24, TILES},
    {"amx-int8", EDX_7, 25, TILES},
    {"amx-fp16", EAX_7_1, 21, TILES},
};

static bool cpuid_bit(int place, int bit) {
  unsigned words[4] = {0};
  __get_cpuid_count(places[place].leaf, places[place].subleaf, &words[0], &words[1], &words[2],
                    &words[3]);
  return words[places[place].word] >> bit & 1;
}

static bool system_saves(uint32_t state) {
  enum { OSXSAVE = 27, REQUEST_PERMISSION = 0x1023, TILE_DATA = 18 };
  if (state == PLAIN) return true;
  if (!cpuid_bit(ECX_1, OSXSAVE)) return false;
  uint32_t low, high;
  __asm__ volatile("xgetbv" : "=a"(low), "=d"(high) : "c"(0));
  if ((low & state) != state) return false;
#if defined(__linux__)
  if (state == TILES) return syscall(SYS_arch_prctl, REQUEST_PERMISSION, TILE_DATA) == 0;
#endif
  return state != TILES;
}

static bool is_present(const feature_t *feature) {
  return cpuid_bit(feature->place, feature->bit) && system_saves(feature->state);
}

#elif defined(__aarch64__) && defined(__APPLE__)

#include <sys/sysctl.h>

typedef struct {
  const char *name, *key;
} feature_t;

static const feature_t features[] = {
    {"neon", "hw.optional.neon"},
    {"fullfp16", "hw.optional.arm.FEAT_FP16"},
    {"fp16fml", "hw.optional.arm.FEAT_FHM"},
    {"dotprod", "hw.optional.arm.FEAT_DotProd"},
    {"i8mm", "hw.optional.arm.FEAT_I8MM"},
    {"bf16", "hw.optional.arm.FEAT_BF16"},
};

static bool is_present(const feature_t *feature) {
  int value = 0;
  size_t size = sizeof value;
  return sysctlbyname(feature->key, &value, &size, NULL, 0) == 0 && value;
}

#elif defined(__aarch64__) || defined(__riscv)

#include <sys/auxv.h>

typedef struct {
  char name[12];
  uint8_t vector, bit;  // an entry of the auxiliary vector, and a bit of it
  uint8_t least_vector_bytes;
} feature_t;

static const feature_t features[] = {
#if defined(__aarch64__)
    {"fp-armv8", AT_HWCAP, 0}, {"neon", AT_HWCAP, 1},      {"crc", AT_HWCAP, 7},
    {"lse", AT_HWCAP, 8},      {"fullfp16", AT_HWCAP, 10}, {"rdm", AT_HWCAP, 12},
    {"dotprod", AT_HWCAP, 20}, {"sve", AT_HWCAP, 22},      {"fp16fml", AT_HWCAP, 23},
    {"sve2", AT_HWCAP2, 1},    {"i8mm", AT_HWCAP2, 13},    {"bf16", AT_HWCAP2, 14},
    {"sme", AT_HWCAP2, 23},
#else
    {"a", AT_HWCAP, 'a' - 'a'},           {"c", AT_HWCAP, 'c' - 'a'}, {"d", AT_HWCAP, 'd' - 'a'},
    {"f", AT_HWCAP, 'f' - 'a'},           {"m", AT_HWCAP, 'm' - 'a'}, {"v", AT_HWCAP, 'v' - 'a'},
    {"zvl256b", AT_HWCAP, 'v' - 'a', 32},
#endif
};

// On RISC-V, only a processor with vectors can be asked.
static uint64_t vector_bytes(void) {
  uint64_t bytes = 16;
#if defined(__riscv)
  __asm__ volatile("csrr %0, 0xC22" : "=r"(bytes));  // vlenb
#endif
  return bytes;
}

static bool is_present(const feature_t *feature) {
  return (getauxval(feature->vector) >> feature->bit & 1) &&
         (!feature->least_vector_bytes || vector_bytes() >= feature->least_vector_bytes);
}

#else

typedef struct {
  char name[1];
} feature_t;

static const feature_t features[] = {{""}};

static bool is_present(const feature_t *feature) { return !feature; }

#endif

bool ey_cpu_has_feature(const char *name) {
  for (size_t i = 0; i < EY_COUNT_OF(features); i++)
    if (strcmp(features[i].name, name) == 0) return is_present(&features[i]);
  return false;
}
