// Two kernels with a fault each, for `hotloop lint`. They need no ROCm headers.
#define KERNEL extern "C" __attribute__((global, amdgpu_flat_work_group_size(256, 256))) void

// The compiler cannot see that the inline assembly is a load, so it does not wait for it.
KERNEL doubled(float *data) {
  float *mine = data + __builtin_amdgcn_workitem_id_x(), value;
  asm volatile("global_load_dword %0, %1, off" : "=v"(value) : "v"(mine));
  *mine = 2 * value;
}

// Each work-item reads what one in another wave wrote, and no barrier stands between the two.
KERNEL reversed(float *data) {
  __attribute__((shared)) float row[256];
  unsigned item = __builtin_amdgcn_workitem_id_x();
  row[item] = data[item];
  data[item] = row[255 - item];
}
