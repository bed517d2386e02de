/* The floating-point mode and the level of the CPU, on 64-bit Arm. Kernels run with denormals
 * flushed, rounding to nearest and no traps, whatever the caller has set. */
enum { KERNEL_MODE = 1 << 24 };
static uint64_t float_mode(void) {
  uint64_t mode;
  __asm__ volatile("mrs %0, fpcr" : "=r"(mode) : : "memory");
  return mode;
}
static void set_float_mode(uint64_t mode) {
  __asm__ volatile("msr fpcr, %0" : : "r"(mode) : "memory");
}
static int level(void) { return 1; }
