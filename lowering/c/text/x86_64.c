/* The floating-point mode and the level of the CPU, on x86-64. Kernels run with denormals
 * flushed, rounding to nearest and no traps, whatever the caller has set. */
#include <cpuid.h>

enum { KERNEL_MODE = 0x9FC0 };
static uint64_t float_mode(void) {
  uint32_t mode;
  __asm__ volatile("stmxcsr %0" : "=m"(mode) : : "memory");
  return mode;
}
static void set_float_mode(uint64_t mode) {
  const uint32_t word = (uint32_t)mode;
  __asm__ volatile("ldmxcsr %0" : : "m"(word) : "memory");
}

/* The level of the x86-64 psABI, from 1 to 4, that the CPU and the system support. */
static int find_level(void) {
  unsigned a, b, c, d, basic = 0, extended = 0, structured = 0, state = 0;
  if (__get_cpuid(1, &a, &b, &c, &d)) basic = c;
  if (__get_cpuid(0x80000001, &a, &b, &c, &d)) extended = c;
  if (__get_cpuid_count(7, 0, &a, &b, &c, &d)) structured = b;
  if (basic & bit_OSXSAVE) __asm__ volatile("xgetbv" : "=a"(state), "=d"(d) : "c"(0));
  if (~basic & (bit_SSE3 | bit_SSSE3 | bit_SSE4_1 | bit_SSE4_2 | bit_POPCNT | bit_CMPXCHG16B)) {
    return 1;
  }
  if (~basic & (bit_AVX | bit_FMA | bit_F16C | bit_MOVBE) || ~extended & bit_LZCNT ||
      ~structured & (bit_AVX2 | bit_BMI | bit_BMI2) || ~state & 0x6) {
    return 2;
  }
  const unsigned wide = bit_AVX512F | bit_AVX512CD | bit_AVX512BW | bit_AVX512DQ | bit_AVX512VL;
  return ~structured & wide || ~state & 0xE0 ? 3 : 4;
}

/* cpuid is slow in a virtual machine, so its answer is kept. */
static int level(void) {
  static int kept;
  int found = __atomic_load_n(&kept, __ATOMIC_RELAXED);
  if (!found) __atomic_store_n(&kept, found = find_level(), __ATOMIC_RELAXED);
  return found;
}
