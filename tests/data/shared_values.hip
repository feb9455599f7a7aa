// Accumulators that have a value in common, or that more than one path updates.

#define KERNEL extern "C" __attribute__((global, amdgpu_flat_work_group_size(1, 64))) void
#define EACH(count) _Pragma("unroll") for (int j = 0; j < count; ++j)
#define LANE __builtin_amdgcn_workitem_id_x()
#define MFMA(trip, sum) __builtin_amdgcn_mfma_f32_16x16x16f16(a[trip * 512 + j * 64 + LANE], a[LANE], sum, 0, 0, 0)
typedef _Float16 half4 __attribute__((ext_vector_type(4)));
typedef float tile __attribute__((ext_vector_type(4)));

KERNEL bias(const half4 *a, tile *out, int n) {
  tile start = out[LANE], sums[3];
  EACH(3) sums[j] = MFMA(0, start);
  for (int k = 1; k < n; ++k)
    EACH(3) sums[j] = MFMA(k, sums[j]);
  EACH(3) out[j * 64 + LANE] = sums[j];
}

KERNEL decay(const half4 *a, const tile *factors, tile *out, int n) {
  tile sums[3] = {};
  for (int k = 0; k < n; ++k)
    EACH(3) sums[j] = MFMA(k, sums[j] * factors[k * 64 + LANE]);
  EACH(3) out[j * 64 + LANE] = sums[j];
}

KERNEL two_loops(const half4 *a, const float *factors, tile *out, int n, int m) {
  tile sums[2] = {};
  for (int k = 0; k < n; ++k)
    EACH(2) sums[j] = MFMA(k, sums[j]);
  for (int k = 0; k < m; ++k)
    EACH(2) sums[j] = MFMA(k, sums[j] * factors[k]);
  EACH(2) out[j * 64 + LANE] = sums[j];
}

KERNEL either(const half4 *a, const int *which, tile *out, int n) {
  tile sums[2] = {};
  for (int k = 0; k < n; ++k)
    EACH(2) if (which[2 * k + j]) sums[j] = MFMA(k, sums[j]);
  EACH(2) out[j * 64 + LANE] = sums[j];
}
