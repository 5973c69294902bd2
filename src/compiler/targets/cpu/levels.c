#include "compiler/targets/cpu/levels.h"

#include <string.h>

#include "base/os/cpu_features.h"
#include "compiler/targets/cpu/triples.h"

#define AVX2_FEATURES "avx2,fma,f16c"
// Under other tunings gcc copies a pair of vectors 16 bytes at a time, and the next load stalls.
#define AVX2_FLAGS "-march=x86-64 -mavx2 -mfma -mf16c -mtune=skylake-avx512"
#define AVX512_FEATURES AVX2_FEATURES ",avx512f,avx512vl,avx512bw,avx512dq"
#define AVX512_FLAGS                                                              \
  "-march=x86-64 -mavx2 -mfma -mf16c -mavx512f -mavx512vl -mavx512bw -mavx512dq " \
  "-mtune=skylake-avx512 -mprefer-vector-width=512"
// Android and macOS reserve x18.
#define ARM_FLAGS(extensions) "-march=armv8.2-a+dotprod" extensions " -ffixed-x18"
#define ARM_CPU 4, 32, true, 1 << 19, &tuning, .widens_halves = true, .has_widening_sums = true
#define WASM_FLAGS \
  "-mcpu=mvp -msimd128 -mmutable-globals -msign-ext -mnontrapping-fptoint -mbulk-memory"
#define RISCV_FLAGS(extensions) "-march=rv64gc" extensions " -mabi=lp64d -mno-relax"

// Fitted on AMD Zen 3 to Zen 5. No other processor has figures of its own yet.
static const ey_cpu_tuning_t tuning = {.least_workgroup_cycles = 12000,
                                       .most_workgroup_cycles = 200000,
                                       .wanted_workgroups = 64,
                                       .stage_bytes = 16384,
                                       .busy_accumulators = 12,
                                       .most_tile_rows = 8,
                                       .prefetch_distance = 512};

// Within an architecture, the most capable comes first, and the last runs everywhere.
static const ey_cpu_level_t levels[] = {
    {"x86-64-v4-bf16",
     "x86_64",
     AVX512_FEATURES ",avx512vnni,avx512bf16",
     AVX512_FLAGS " -mavx512vnni -mavx512bf16",
     "cooperlake sapphirerapids emeraldrapids graniterapids znver4 znver5",
     {16, 32, true, 1 << 20, &tuning, .has_byte_dots = true, .widens_halves = true}},
    {"x86-64-v4-vnni",
     "x86_64",
     AVX512_FEATURES ",avx512vnni",
     AVX512_FLAGS " -mavx512vnni",
     "cascadelake icelake-client icelake-server tigerlake rocketlake",
     {16, 32, true, 1 << 20, &tuning, .has_byte_dots = true, .widens_halves = true}},
    {"x86-64-v4",
     "x86_64",
     AVX512_FEATURES,
     AVX512_FLAGS,
     "skylake-avx512 cannonlake",
     {16, 32, true, 1 << 20, &tuning, .has_byte_pairs = true, .widens_halves = true}},
    {"x86-64-v3-vnni",
     "x86_64",
     AVX2_FEATURES ",avxvnni",
     AVX2_FLAGS " -mavxvnni",
     "alderlake raptorlake meteorlake arrowlake lunarlake sierraforest",
     {8, 16, true, 1 << 19, &tuning, .has_byte_dots = true, .widens_halves = true}},
    {"x86-64-v3",
     "x86_64",
     AVX2_FEATURES,
     AVX2_FLAGS,
     "haswell broadwell skylake core-avx2 bdver4 znver1 znver2 znver3",
     {8, 16, true, 1 << 19, &tuning, .has_byte_pairs = true, .widens_halves = true}},
    {"x86-64",
     "x86_64",
     "",
     "-march=x86-64",
     "x86-64-v2 core2 nehalem westmere sandybridge ivybridge silvermont goldmont tremont",
     {4, 16, false, 1 << 18, &tuning}},
    {"armv8.6-a",
     "aarch64",
     "dotprod,fp16fml,i8mm,bf16",
     ARM_FLAGS("+fp16fml+i8mm+bf16"),
     "cortex-a510 cortex-a520 cortex-a710 cortex-a715 cortex-a720 cortex-a725 cortex-x2 cortex-x3 "
     "cortex-x4 cortex-x925 neoverse-n2 neoverse-v1 neoverse-v2 neoverse-v3 grace apple-m2 "
     "apple-m3 apple-m4",
     {ARM_CPU, .has_byte_dots = true, .has_half_products = true}},
    {"armv8-i8mm-bf16",
     "aarch64",
     "dotprod,i8mm,bf16",
     ARM_FLAGS("+i8mm+bf16"),
     "",
     {ARM_CPU, .has_byte_dots = true}},
    {"armv8-i8mm",
     "aarch64",
     "dotprod,i8mm",
     ARM_FLAGS("+i8mm"),
     "",
     {ARM_CPU, .has_byte_dots = true}},
    {"armv8-bf16",
     "aarch64",
     "dotprod,bf16",
     ARM_FLAGS("+bf16"),
     "",
     {ARM_CPU, .has_byte_dots = true, .has_only_signed_dots = true}},
    {"armv8-fp16fml",
     "aarch64",
     "dotprod,fp16fml",
     ARM_FLAGS("+fp16fml"),
     "apple-m1",
     {ARM_CPU, .has_byte_dots = true, .has_only_signed_dots = true, .has_half_products = true}},
    {"armv8-dotprod",
     "aarch64",
     "dotprod",
     ARM_FLAGS(""),
     "cortex-a55 cortex-a75 cortex-a76 cortex-a77 cortex-a78 cortex-x1 neoverse-n1",
     {ARM_CPU, .has_byte_dots = true, .has_only_signed_dots = true}},
    {"armv8-a",
     "aarch64",
     "",
     "-march=armv8-a -ffixed-x18",
     "cortex-a35 cortex-a53 cortex-a57 cortex-a72 cortex-a73",
     {ARM_CPU}},
    // Vectors have a fixed length, which longer registers can hold too.
    {"rv64gcv-zvl256b",
     "riscv64",
     "v,zvl256b",
     RISCV_FLAGS("v_zvl256b"),
     "sifive-x280 spacemit-x60",
     {8, 30, true, 1 << 18, &tuning}},
    {"rv64gcv", "riscv64", "v", RISCV_FLAGS("v"), "sifive-p670", {4, 30, true, 1 << 18, &tuning}},
    {"rv64gc",
     "riscv64",
     "",
     RISCV_FLAGS(""),
     "generic-rv64 sifive-u74 rocket-rv64",
     {4, 8, false, 1 << 18, &tuning}},
    // V8 loads all of a step's operands at once, which leaves fewer of x86's registers for a tile.
    {"wasm32-relaxed-simd",
     "wasm32",
     "relaxed-simd",
     WASM_FLAGS " -mrelaxed-simd",
     "",
     {4, 11, true, 1 << 18, &tuning, .loads_come_first = true}},
    {"wasm32-simd128",
     "wasm32",
     "",
     WASM_FLAGS,
     "",
     {4, 11, false, 1 << 18, &tuning, .loads_come_first = true}},
};

static bool lists(const char *list, const char *word, char separator) {
  size_t length = strlen(word);
  for (const char *at = strstr(list, word); at && length; at = strstr(at + 1, word))
    if ((at == list || at[-1] == separator) && (!at[length] || at[length] == separator))
      return true;
  return false;
}

// Whether LLVM's list of features has this one, or one that only comes with it.
static bool is_offered(const char *offered, const char *feature) {
  if (lists(offered, feature, ',') || !strcmp(feature, "+f16c")) return true;
  if (!strcmp(feature, "+dotprod"))
    return lists(offered, "+i8mm", ',') || lists(offered, "+bf16", ',') ||
           lists(offered, "+fp16fml", ',');
  return !strcmp(feature, "+zvl256b") &&
         (lists(offered, "+zvl512b", ',') || lists(offered, "+zvl1024b", ','));
}

// `offered` lists features as LLVM writes them, with a plus sign; NULL means this processor's.
static bool has_features(ey_arena_t *arena, const ey_cpu_level_t *level, const char *offered) {
  // LLVM's features imply one another, so the highest stands for the rest.
  if (offered && lists(offered, "+avx512f", ',') && strstr(level->features, "avx2"))
    return lists(offered, "+avx512bf16", ',') ||
           (!strstr(level->features, "bf16") &&
            (!strstr(level->features, "vnni") || lists(offered, "+avx512vnni", ',')));
  for (const char *at = level->features; *at; at += *at == ',') {
    size_t length = strcspn(at, ",");
    const char *feature = ey_arena_format(arena, "+%.*s", (int)length, at);
    if (offered ? !is_offered(offered, feature) : !ey_cpu_has_feature(feature + 1)) return false;
    at += length;
  }
  return true;
}

static bool matches(const ey_options_t *options, const ey_cpu_level_t *level, const char *cpu) {
  const char *features = options->cpu_features;
  bool is_native = !strcmp(level->architecture, EY_HOST_ARCHITECTURE);
  bool wants_host = (cpu && !strcmp(cpu, "host")) || (features && !strcmp(features, "host"));
  if (wants_host || (!cpu && !features && !options->triple))
    return is_native && has_features(options->arena, level, NULL);
  if (features && *level->features && has_features(options->arena, level, features)) return true;
  if (!cpu || !strcmp(cpu, "generic")) return !*level->features;
  return !strcmp(cpu, level->name) || lists(level->models, cpu, ' ');
}

static size_t find_level(const ey_options_t *options, const char *cpu) {
  const char *architecture = ey_select_cpu_architecture(options), *features = options->cpu_features;
  if (cpu && features && !strcmp(cpu, "host") != !strcmp(features, "host"))
    ey_arena_fail(options->arena, EY_INVALID_ARGUMENT,
                  "if the CPU or its features is 'host', the other must be 'host' "
                  "or unset, but they are '%s' and '%s'",
                  cpu, features);
  ey_text_t known = {options->arena};
  for (size_t i = 0; i < EY_COUNT_OF(levels); i++) {
    if (strcmp(levels[i].architecture, architecture) != 0) continue;
    if (matches(options, &levels[i], cpu)) return i;
    ey_text_printf(&known, ", %s", levels[i].name);
  }
  if (!known.length)
    ey_arena_fail(options->arena, EY_UNIMPLEMENTED,
                  "there is no native code for '%s', only for "
                  "x86_64, aarch64, riscv64 and wasm32; --target=vmvx runs anywhere",
                  architecture);
  ey_arena_fail(options->arena, EY_INVALID_ARGUMENT, "'%s' is not a known %s CPU; use generic%s",
                cpu ? cpu : "host", architecture, known.data);
}

// ---- What the list of features asks for ----

static ey_strings_t listed_features(const ey_options_t *options) {
  ey_strings_t features = {0};
  const char *list = options->cpu_features;
  if (!list || !strcmp(list, "host")) return features;
  for (size_t length; *list; list += length + (list[length] == ',')) {
    length = strcspn(list, ",");
    if (length) EY_PUSH(options->arena, features, ey_arena_string(options->arena, list, length));
  }
  return features;
}

// Counts the older features that come with a level's own, and those of the architecture itself.
static bool uses_feature(const ey_cpu_level_t *level, const char *name) {
  const char *architecture = level->architecture;
  const char *basic = !strcmp(architecture, "x86_64")    ? "sse sse2 cmov 64bit"
                      : !strcmp(architecture, "aarch64") ? "neon fp-armv8"
                      : !strcmp(architecture, "wasm32")
                          ? "simd128 sign-ext nontrapping-fptoint bulk-memory"
                          : "i m a f d c 64bit";
  return lists(level->features, name, ',') || lists(basic, name, ' ') ||
         (lists(level->features, "fp16fml", ',') && lists("fp16 fullfp16", name, ' ')) ||
         (lists(level->features, "v", ',') && !strcmp(name, "zvl128b")) ||
         (lists(level->features, "avx2", ',') && lists("sse3 ssse3 sse4.1 sse4.2 avx", name, ' '));
}

static bool uses_a_removed_feature(const ey_cpu_level_t *level, ey_strings_t features) {
  for (int i = 0; i < features.count; i++)
    if (*features.items[i] == '-' && uses_feature(level, features.items[i] + 1)) return true;
  return false;
}

static bool runs_wherever(ey_arena_t *arena, const ey_cpu_level_t *level,
                          const ey_cpu_level_t *other) {
  for (const char *at = level->features; *at; at += *at == ',') {
    size_t length = strcspn(at, ",");
    if (!lists(other->features, ey_arena_string(arena, at, length), ',')) return false;
    at += length;
  }
  return true;
}

// Steps down from the level that was found until it does without each `-feature`, or is the last.
static size_t choose_level(const ey_options_t *options, const char *cpu, ey_strings_t features) {
  size_t found = find_level(options, cpu), chosen = found;
  while (*levels[chosen].features &&
         (uses_a_removed_feature(&levels[chosen], features) ||
          !runs_wherever(options->arena, &levels[chosen], &levels[found])))
    chosen++;
  return chosen;
}

static bool is_honoured(const ey_cpu_level_t *level, const char *feature) {
  if (*feature == '+') return uses_feature(level, feature + 1);
  if (*feature != '-' || uses_feature(level, feature + 1)) return false;
  for (size_t i = 0; i < EY_COUNT_OF(levels); i++)
    if (!strcmp(levels[i].architecture, level->architecture) &&
        uses_feature(&levels[i], feature + 1))
      return true;
  return false;
}

static void warn_of_idle_features(const ey_options_t *options, const ey_cpu_level_t *level,
                                  ey_strings_t features) {
  ey_text_t idle = {options->arena};
  for (int i = 0; i < features.count; i++)
    if (!is_honoured(level, features.items[i]))
      ey_text_printf(&idle, "%s%s", idle.length ? "," : "", features.items[i]);
  if (idle.length)
    ey_warn(options, "the code is for the CPU level %s, and '%s' changes nothing in it",
            level->name, idle.data);
}

ey_cpu_levels_t ey_select_cpu_levels(const ey_options_t *options) {
  ey_strings_t features = listed_features(options);
  bool is_wanted[EY_COUNT_OF(levels)] = {false};
  if (!options->cpus.count) is_wanted[choose_level(options, NULL, features)] = true;
  for (int i = 0; i < options->cpus.count; i++)
    is_wanted[choose_level(options, options->cpus.items[i], features)] = true;
  ey_cpu_levels_t chosen = {0};
  for (size_t i = 0; i < EY_COUNT_OF(levels); i++) {
    if (!is_wanted[i]) continue;
    warn_of_idle_features(options, &levels[i], features);
    EY_PUSH(options->arena, chosen, &levels[i]);
    // A page cannot choose its visitors' engines, so relaxed SIMD comes with the level below it.
    if (uses_feature(&levels[i], "relaxed-simd") && !is_wanted[i + 1])
      EY_PUSH(options->arena, chosen, &levels[i + 1]);
  }
  return chosen;
}
