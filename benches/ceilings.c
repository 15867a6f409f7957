// Prints the best read rate (bytes a second) and f32 multiply-add rate (a second) that all cores reach together.
#include <omp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#ifdef __AVX512F__
typedef float lanes __attribute__((vector_size(64)));
#else
typedef float lanes __attribute__((vector_size(32)));
#endif
enum { LANES = sizeof(lanes) / sizeof(float), CHAINS = 12, TRIES = 20, STEPS = 20000000, BYTES = 256 << 20 };
volatile float opaque;

static void read_all(const lanes *memory) {
#pragma omp parallel
    {
        lanes even = {0}, odd = {0};
#pragma omp for schedule(static)
        for (long i = 0; i < BYTES / (long)sizeof(lanes); i += 2) even += memory[i], odd += memory[i + 1];
        opaque = (even + odd)[0];
    }
}

static void multiply_add(void) {
#pragma omp parallel
    {
        lanes factor = (lanes){0} + opaque, chains[CHAINS];
        for (int chain = 0; chain < CHAINS; chain++) chains[chain] = factor + opaque;
        for (long step = 0; step < STEPS; step++)
            for (int chain = 0; chain < CHAINS; chain++) chains[chain] = chains[chain] * factor + factor;
        for (int chain = 0; chain < CHAINS; chain++) opaque = chains[chain][0];
    }
}

int main(void) {
    lanes *memory = aligned_alloc(2 << 20, BYTES);
    if (!memory) return 1;
#ifdef MADV_HUGEPAGE
    madvise(memory, BYTES, MADV_HUGEPAGE);
#endif
    memset(memory, (int)opaque, BYTES);
    double reading = 1e9, computing = 1e9;
    for (int try = 0; try < TRIES; try++) {
        double start = omp_get_wtime();
        read_all(memory);
        double middle = omp_get_wtime();
        multiply_add();
        double end = omp_get_wtime();
        if (middle - start < reading) reading = middle - start;
        if (end - middle < computing) computing = end - middle;
    }
    printf("%g %g\n", BYTES / reading, (double)STEPS * CHAINS * LANES * omp_get_max_threads() / computing);
}
