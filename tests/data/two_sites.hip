// Two boundaries that are written alike.

#define KERNEL extern "C" __attribute__((global)) void

KERNEL blend(float *values, float weight) {
  float *own = values + __builtin_amdgcn_workitem_id_x();
  float x = own[0], y = own[64];
  float product = x * weight;
  asm("" : "+v"(product));
  own[0] = product + y;
  float copy = y;
  asm("" : "+v"(copy));
  own[128] = copy;
}
