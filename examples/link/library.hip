// Compiled by itself, `filter` has to fit the registers of a work-group of 1,024, and spills.
#include "prelude.h"

DEVICE float filter(const float *weights, const float *samples, int rounds) {
  float state[TAPS];
#pragma unroll
  for (int i = 0; i < TAPS; i++) state[i] = samples[i];
#pragma nounroll
  for (int round = 0; round < rounds; round++) {
    float weight = weights[round];
#pragma unroll
    for (int i = 0; i + 1 < TAPS; i++) state[i] += weight * state[i + 1];
  }
  float sum = 0;
#pragma unroll
  for (int i = 0; i < TAPS; i++) sum += state[i];
  return sum;
}

// Its LDS has no address until it is known which kernels call it.
DEVICE float group_sum(float value) {
  SHARED float values[THREADS];
  values[LANE] = value;
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
  __builtin_amdgcn_s_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");
  float sum = 0;
#pragma nounroll
  for (int i = 0; i < THREADS; i++) sum += values[i];
  return sum;
}
