/* limits ROUNDS BYTES: prints the f32 flops a second of one core and of all at once, then the
 * bytes a second at which they read a block of BYTES. Each is the best of ROUNDS. */
#include <omp.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

/* Enough chains to hide the latency of an FMA, and few enough to stay in registers. */
#if defined(__AVX512F__)
enum { kLanes = 16, kChains = 12 };
#elif defined(__AVX__)
enum { kLanes = 8, kChains = 12 };
#else
enum { kLanes = 4, kChains = 24 };
#endif
enum { kSteps = 1 << 21, kStreams = 8, kHugePage = 2 << 20, kLeastRead = 1 << 28 };

typedef float Vector __attribute__((vector_size(4 * kLanes)));

static volatile float half = 0.5F;
static Vector* block;
static long block_vectors;

static void expect(Vector total, float wanted) {
  for (int lane = 0; lane < kLanes; ++lane) {
    if (total[lane] == wanted) continue;
    fprintf(stderr, "limits: a sum is %g, not %g\n", total[lane], wanted);
    exit(1);
  }
}

/* Every chain tends to 1. Returns the flops done. */
static double multiply_add(void) {
  const Vector factor = (Vector){0} + half;
  Vector chains[kChains], total = {0};
  for (int c = 0; c < kChains; ++c) chains[c] = factor * (float)-c;
  for (int step = 0; step < kSteps; ++step) {
#pragma GCC unroll 24
    for (int c = 0; c < kChains; ++c) chains[c] = chains[c] * factor + factor;
  }
  for (int c = 0; c < kChains; ++c) total += chains[c];
  expect(total, kChains);
  return 2.0 * kLanes * kChains * kSteps;
}

/* Sums this thread's share of the block, as several streams. Returns the bytes read. */
static double read_block(void) {
  const long length = block_vectors / omp_get_num_threads() / kStreams;
  const Vector* share = block + omp_get_thread_num() * kStreams * length;
  const long sweeps = 1 + kLeastRead / (block_vectors * sizeof(Vector));
  for (long sweep = 0; sweep < sweeps; ++sweep) {
    Vector sums[kStreams] = {0};
    for (long i = 0; i < length; ++i) {
      for (int s = 0; s < kStreams; ++s) sums[s] += share[s * length + i];
    }
    for (int s = 0; s < kStreams; ++s) expect(sums[s], (float)length);
  }
  return (double)sweeps * kStreams * length * sizeof(Vector);
}

static double best_rate(double (*work)(void), int threads, int rounds) {
  double best = 0;
  for (int round = 0; round < rounds; ++round) {
    double done = 0;
    const double start = omp_get_wtime();
#pragma omp parallel num_threads(threads) reduction(+ : done)
    done += work();
    const double rate = done / (omp_get_wtime() - start);
    if (rate > best) best = rate;
  }
  return best;
}

int main(int argc, char** argv) {
  const int rounds = argc == 3 ? atoi(argv[1]) : 0;
  const long bytes = argc == 3 ? atol(argv[2]) : 0;
  block_vectors = bytes / (long)sizeof(Vector);
  if (rounds < 1 || block_vectors < 1 || posix_memalign((void**)&block, kHugePage, bytes) != 0) {
    fprintf(stderr, "usage: limits ROUNDS BYTES, where BYTES fit in memory\n");
    return 2;
  }
  madvise(block, bytes, MADV_HUGEPAGE);
#pragma omp parallel for
  for (long i = 0; i < block_vectors; ++i) block[i] = (Vector){0} + 1;

  const int cores = omp_get_num_procs();
  printf("%g %g %g %g\n", best_rate(multiply_add, 1, rounds),
         best_rate(multiply_add, cores, rounds), best_rate(read_block, 1, rounds),
         best_rate(read_block, cores, rounds));
  return 0;
}
