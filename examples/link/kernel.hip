// Filters a signal, and takes from each result the mean over its work-group.
#include "prelude.h"

KERNEL(THREADS) void centred_filter(const float *weights, const float *signal, float *out, int rounds) {
  int index = GROUP * THREADS + LANE;
  float value = filter(weights, signal + index, rounds);
  out[index] = value - group_sum(value) / THREADS;
}
