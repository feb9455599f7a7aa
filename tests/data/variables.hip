// Before O3, clang hands each of these values on through a local variable.
#define KERNEL extern "C" __attribute__((global))
#define LANE __builtin_amdgcn_workitem_id_x()

__attribute__((device)) inline void hold(float &a, float &b) { asm volatile("" : "+v"(a), "+v"(b)); }

KERNEL void chain(float *data, int n) {
  for (int i = 0; i < n; i++) {
    float x = data[LANE + i * 64];
    float square = x * x;
    data[LANE + i * 64] = square + 1.f;
  }
}

// O3 joins the two calls' results in one phi.
KERNEL void arms(float *data, int n) {
  float a = data[LANE], b = data[LANE + 64];
  if (n > 3) {
    a = a * b;
    hold(a, b);
    data[999] = 1;
  } else {
    b = b * b;
    hold(a, b);
  }
  data[LANE] = a + b;
}
