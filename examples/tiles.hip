// Two HIP kernels that need no ROCm headers. To get their LLVM IR:
//
//   python -m ziglang clang -x hip --offload-arch=gfx942 --offload-device-only -nogpulib -nogpuinc \
//       -O3 -gline-tables-only -S -emit-llvm tiles.hip -o tiles.ll

#define KERNEL extern "C" __attribute__((global, amdgpu_flat_work_group_size(1, 256))) void
typedef _Float16 half4 __attribute__((ext_vector_type(4)));
typedef float float16 __attribute__((ext_vector_type(16)));

constexpr int ROWS = 4, COLUMNS = 5;

// Twenty 32x32 tiles a wave: more accumulators than either bank holds.
KERNEL multiply(const half4 *a, const half4 *b, float16 *out, int panels, int depth) {
  int lane = __builtin_amdgcn_workitem_id_x();
  float16 sums[ROWS][COLUMNS] = {};
  for (int panel = 0; panel < panels; ++panel) {
    for (int k = 0; k < depth; ++k) {
      int base = (panel * depth + k) * 256 * COLUMNS + lane;
#pragma unroll
      for (int i = 0; i < ROWS; ++i)
#pragma unroll
        for (int j = 0; j < COLUMNS; ++j)
          sums[i][j] = __builtin_amdgcn_mfma_f32_32x32x8f16(a[base + 256 * i], b[base + 256 * j], sums[i][j], 0, 0, 0);
    }
    if (lane < panel) // a branch that only some lanes take
      out[lane][0] = sums[0][0][0];
  }
#pragma unroll
  for (int i = 0; i < ROWS; ++i)
#pragma unroll
    for (int j = 0; j < COLUMNS; ++j)
      out[(i * COLUMNS + j + 1) * 256 + lane] = sums[i][j];
}

KERNEL scale(float *values, float factor, int count) {
  for (int i = __builtin_amdgcn_workitem_id_x(); i < count; i += 256)
    values[i] *= factor;
}
