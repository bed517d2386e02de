/* Calling a kernel object with nothing of IREE's runtime. */
#include <stdlib.h>

typedef int (*kernel)(const void *environment, const void *dispatch, const void *workgroup);
typedef const void *(*query)(uint32_t version, const void *environment);

/* The start of iree_hal_executable_library_v0_t, in version 6 of IREE's library interface. */
struct library {
  const void *header;
  struct { uint32_t count; const void *symbols; } imports;
  struct { uint32_t count; const kernel *kernels; } exports;
};

/* Arithmetic on sizes, as in Python. An overflow sets *bad. */
#define SIZE(name) static inline int64_t checked_##name(int *bad, int64_t a, int64_t b)
SIZE(add) { *bad |= __builtin_add_overflow(a, b, &a); return a; }
SIZE(mul) { *bad |= __builtin_mul_overflow(a, b, &a); return a; }
SIZE(min) { (void)bad; return a < b ? a : b; }
SIZE(max) { (void)bad; return a > b ? a : b; }
SIZE(floordiv) {
  if (b == -1) return checked_mul(bad, a, b);
  return a / b - (a % b != 0 && (a < 0) != (b < 0));
}
SIZE(mod) { return checked_add(bad, a, checked_mul(bad, checked_floordiv(bad, a, b), -b)); }

int64_t LIBRARY(team), LIBRARY(workers) = 1;

static __thread const char *last_error = "";
const char *LAST_ERROR(void) { return last_error; }

static int64_t worker_count(void) { return __atomic_load_n(&LIBRARY(workers), __ATOMIC_ACQUIRE); }

static void enter(query find, int64_t *context) {
  static const int64_t unused[64];
  const struct library *library = (const struct library *)find(LIBRARY_VERSION, unused);
  const int64_t cell = (int64_t)(intptr_t)context;
  const void *bindings[1] = {&cell};
  const void *dispatch[8] = {0};
  dispatch[BINDINGS_WORD] = bindings;
  const uint64_t mode = float_mode();
  set_float_mode(KERNEL_MODE);
  library->exports.kernels[0](unused, dispatch, unused);
  set_float_mode(mode);
}

/* One call. The context's function, workers and sizes are in place, and its monitor is 0. */
struct call {
  query find;
  int64_t *context, arena_bytes;
  int size_count, buffer_count;
  const void *const *buffers;
  /* What to say for each check. */
  const char *const *errors;
};

static int run(struct call call) {
  int64_t *context = call.context, *arrays = context + HEADER + call.size_count;
  const bool possible = (uint64_t)call.arena_bytes < (1ull << 47);
  char *memory = possible ? malloc((size_t)call.arena_bytes + ARENA_ALIGNMENT) : 0;
  if (!memory) return NO_MEMORY;
  context[TEAM] = __atomic_load_n(&LIBRARY(team), __ATOMIC_RELAXED);
  context[ARENA] = ((int64_t)(intptr_t)memory + ARENA_ALIGNMENT - 1) & -ARENA_ALIGNMENT;
  context[ARRAYS] = (int64_t)(intptr_t)arrays;
  for (int i = 0; i < call.buffer_count; i++) arrays[i] = (int64_t)(intptr_t)&call.buffers[i];
  enter(call.find, context);
  free(memory);
  if (!context[STOPPED]) return OK;
  last_error = call.errors[context[STOPPED] - 1];
  return CHECK_FAILED;
}

/* The address of the loop that helper threads run, or 0 if the code has no parallel part. */
static int64_t find_helper_loop(query find) {
  int64_t words[MONITOR + HEADER] = {0}, *context = words + MONITOR;
  context[FUNCTION] = FIND_HELPER;
  enter(find, context);
  return context[ARENA];
}
