// The most that one core can compute and read. roofline.py compiles this for the machine, with
// VECTOR_BYTES set, and calls it from each thread. It shares no code with what it is the measure
// of.
#include <stddef.h>
#include <time.h>

typedef float Vector __attribute__((vector_size(VECTOR_BYTES)));

// Independent sums: enough for every multiplier to be busy, and few enough to stay in registers.
#ifdef __aarch64__
enum { kChains = 24 };
#else
enum { kChains = 12 };
#endif
enum { kLanes = VECTOR_BYTES / sizeof(float), kSteps = 1 << 14, kStreams = 4 };

static volatile float unknown = 0.5F;  // so that the compiler can neither fold nor drop the loops

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

static void keep(const Vector* sums, int count) {
  Vector total = {0};
  for (int i = 0; i < count; ++i) total += sums[i];
  volatile Vector kept = total;
  (void)kept;
}

double flops_per_second(double seconds) {
  const Vector zero = {0}, factor = zero + unknown, addend = zero + unknown;
  const double start = now();
  double flops = 0;
  do {
    Vector sums[kChains];
    for (int i = 0; i < kChains; ++i) sums[i] = zero + unknown;
    for (int step = 0; step < kSteps; ++step) {
#pragma GCC unroll 32
      for (int i = 0; i < kChains; ++i) sums[i] = sums[i] * factor + addend;
    }
    keep(sums, kChains);
    flops += 2.0 * kLanes * kChains * kSteps;
  } while (now() - start < seconds);
  return flops / (now() - start);
}

// Reads `data` again and again, as several streams, since one alone does not fill the bus.
double bytes_per_second(const Vector* data, size_t bytes, double seconds) {
  const size_t length = bytes / sizeof(Vector) / kStreams;
  const size_t passes = 1 + (1 << 22) / bytes;  // between looks at the clock
  const double start = now();
  double read = 0;
  do {
    Vector sums[2 * kStreams] = {{0}};
    for (size_t pass = 0; pass < passes; ++pass) {
      for (size_t at = 0; at + 1 < length; at += 2) {
#pragma GCC unroll 32
        for (int i = 0; i < 2 * kStreams; ++i) sums[i] += data[i / 2 * length + at + i % 2];
      }
    }
    keep(sums, 2 * kStreams);
    read += (double)(passes * bytes);
  } while (now() - start < seconds);
  return read / (now() - start);
}
