// All that these files need of HIP, so that they build with no ROCm headers.
#define DEVICE extern "C" __attribute__((device))
#define KERNEL(size) extern "C" __attribute__((global, amdgpu_flat_work_group_size(size, size)))
#define SHARED __attribute__((shared))
#define LANE __builtin_amdgcn_workitem_id_x()
#define GROUP __builtin_amdgcn_workgroup_id_x()

constexpr int THREADS = 128, TAPS = 160;

DEVICE float filter(const float *weights, const float *samples, int rounds);
DEVICE float group_sum(float value);
