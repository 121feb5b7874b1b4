// Minus the squared difference between the fixed values and the samples. One thread a voxel.
#include "common.cuh"

extern "C" __global__ void compare(const float* __restrict__ fixed, const unsigned char* __restrict__ marks,
                                   const float4* __restrict__ samples, float scale, unsigned count,
                                   unsigned long long* __restrict__ total, float* __restrict__ slopes) {
    const unsigned at = blockIdx.x * blockDim.x + threadIdx.x;
    const float gap = at < count && marks[at] != EXCLUDED ? fixed[at] - samples[at].w : 0.f;
    if (at < count) slopes[at] = 2.f * scale * gap;
    const unsigned sum = block_sum((unsigned)(gap * gap * FIXED_POINT_ONE + .5f));
    if (threadIdx.x == 0 && sum) atomicAdd(total, (unsigned long long)sum);
}
