// A masked conversion with an identity boundary in it, for `hotloop ablate`. docs/ablate.md shows how to build it.

typedef float float8 __attribute__((ext_vector_type(8)));
typedef _Float16 half8 __attribute__((ext_vector_type(8)));
typedef int int8 __attribute__((ext_vector_type(8)));

extern "C" __attribute__((global)) void mask(const float8 *scores, const int8 *keys, half8 *out, int rows) {
  int lane = __builtin_amdgcn_workitem_id_x();
  for (int row = 0; row < rows; ++row) {
    half8 rounded = __builtin_convertvector(scores[row * 64 + lane], half8);
    float8 kept = keys[lane] <= row ? __builtin_convertvector(rounded, float8) : float8{};
    asm("" : "+v"(kept));
    out[row * 64 + lane] = __builtin_convertvector(kept, half8);
  }
}
