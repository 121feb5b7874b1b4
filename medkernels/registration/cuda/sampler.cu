// The sampler for any term that works on stored samples; see sampler.cuh.
#include "sampler.cuh"

// One warp a row: marks the fixed voxels that are unmasked and land in the moving image, and counts them.
extern "C" __global__ void select_voxels(const float4* __restrict__ rows, const float* __restrict__ along_x,
                                         Mapping mapping, int width, int height, int row_count, int nodes,
                                         const float* __restrict__ fixed_mask, const float* __restrict__ moving_mask,
                                         unsigned char* __restrict__ marks, bool narrow, int* __restrict__ count) {
    const int row = blockIdx.x * blockDim.y + threadIdx.y;
    const float4 origin = row_origin(mapping, row, height), last = mapping.last;
    int used_here = 0;
    for (int x = threadIdx.x; x < width && row < row_count; x += WARP) {
        const int at = row * width + x;
        const float4 position = moving_position(rows + (long long)row * nodes, along_x, mapping, origin, x);
        bool used = inside(position, last) && (!fixed_mask || fixed_mask[at] > (float)MASK_THRESHOLD);
        used = used && !(narrow && marks[at] == EXCLUDED);
        if (used && moving_mask) {
            const float4 nearest = clamp(position + vec(.5f, .5f, .5f), vec(0.f, 0.f, 0.f), last);
            const int line = (int)nearest.z * ((int)last.y + 1) + (int)nearest.y;
            used = moving_mask[line * ((int)last.x + 1) + (int)nearest.x] > (float)MASK_THRESHOLD;
        }
        marks[at] = used ? 0 : EXCLUDED;
        used_here += used;
    }
    used_here = block_sum(used_here);
    if (threadIdx.x == 0 && threadIdx.y == 0) atomicAdd(count, used_here);
}

extern "C" __global__ void __launch_bounds__(256, SAMPLE_BLOCKS)
    sample(uint3 first_block, const float4* __restrict__ rows, const float* __restrict__ along_x, Mapping mapping,
           int3 size, int nodes, int block_steps, const float* __restrict__ spline, int stride,
           const unsigned char* __restrict__ marks, float4* __restrict__ samples) {
    sample_tiles(first_block, rows, along_x, mapping, size, nodes, block_steps, spline, stride, marks,
                samples, [](int, float) {});
}

extern "C" __global__ void __launch_bounds__(256)
    carry_back(uint3 first_block, const float* __restrict__ along_x, const int* __restrict__ cell_starts,
               Mapping mapping, int width, int nodes, long long cells, const unsigned char* __restrict__ marks,
               const float4* __restrict__ samples, bool add, float4* __restrict__ rows,
               const float* __restrict__ slopes) {
    carry_back_rows(first_block, along_x, cell_starts, mapping, width, nodes, cells, marks, samples, add, rows,
                    [&](int at, int mark, float) { return mark == EXCLUDED ? 0.f : slopes[at]; });
}
