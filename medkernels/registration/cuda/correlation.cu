// Local cross-correlation. In a box of n voxels with covariance c and variances Vf and Vm, the metric is
// c^2 / (Vf Vm). Its derivative by a moving value m is a (f - mean f) - b (m - mean m), with a = 2 c / (n Vf Vm) and
// b = a c / Vm, summed over the boxes that hold the voxel.
//
// Buffers are three planes [z, y, x]. One kernel sums each box within its slice, into `sums`, and the next finishes it
// along z.
#include "common.cuh"
#include "spline.cuh"

// A block takes a tile of a slice, WARP by TILE_ROWS. `value(voxel)` gives the three numbers to sum. Shared memory
// holds them for the tile and its rim, and then, in their place, their sums along x.
template <class Value>
__device__ __forceinline__ void sum_in_slice(uint3 first_block, int3 size, int radius, float* __restrict__ sums,
                                             Value value) {
    extern __shared__ float tile[];
    const int across = (size.x + WARP - 1) / WARP, down = (size.y + TILE_ROWS - 1) / TILE_ROWS;
    const int block = first_block.x + blockIdx.x, z = block / (across * down), lane = threadIdx.x;
    const int left = block % across * WARP, top = block / across % down * TILE_ROWS;
    const int width = WARP + 2 * radius, height = TILE_ROWS + 2 * radius, area = width * height;
    const auto put = [&](int at, float4 v) { tile[at] = v.x, tile[area + at] = v.y, tile[2 * area + at] = v.z; };
    const auto sum = [&](int at, int step) {
        float4 total = {};
        for (int tap = 0; tap <= 2 * radius; ++tap, at += step)
            total = total + vec(tile[at], tile[area + at], tile[2 * area + at]);
        return total;
    };
#pragma unroll 3
    for (int at = threadIdx.y * WARP + lane; at < area; at += blockDim.y * WARP) {
        const int x = left - radius + at % width, y = top - radius + at / width;
        put(at, x >= 0 && x < size.x && y >= 0 && y < size.y ? value((z * size.y + y) * size.x + x) : float4{});
    }
    __syncthreads();
    for (int row = threadIdx.y; row < height; row += blockDim.y) {
        const float4 total = sum(row * width + lane, 1);
        __syncwarp();
        put(row * width + lane, total);
    }
    __syncthreads();
    const long long count = (long long)size.x * size.y * size.z;
    for (int row = threadIdx.y; row < TILE_ROWS && top + row < size.y && left + lane < size.x; row += blockDim.y) {
        const float4 total = sum(row * width + lane, width);
        float* out = sums + ((z * size.y + top + row) * size.x + left + lane);
        out[0] = total.x, out[count] = total.y, out[2 * count] = total.z;
    }
}

// One thread a voxel.
struct Voxel {
    long long at, count;
    float4 sum = {};

    __device__ __forceinline__ Voxel(uint3 first_block, int3 size, int radius, const float* __restrict__ sums)
        : at((first_block.x + blockIdx.x) * blockDim.x + threadIdx.x), count(size.x * size.y * size.z) {
        if (at >= count) return;
        const int area = size.x * size.y, z = (int)at / area, first = max(-radius, -z);
        const float* from = sums + (at + first * area);
#pragma unroll 5
        for (int tap = first; tap <= min(radius, size.z - 1 - z); ++tap, from += area)
            sum = sum + vec(from[0], from[count], from[2 * count]);
    }
    __device__ __forceinline__ float4 read(const float* planes) const {
        return vec(planes[at], planes[count + at], planes[2 * count + at]);
    }
    __device__ __forceinline__ void write(float* planes, float4 v) const {
        planes[at] = v.x, planes[count + at] = v.y, planes[2 * count + at] = v.z;
    }
};

// (m, mm, fm), or (1, f, ff) without samples.
extern "C" __global__ void sum_products(uint3 first_block, int3 size, int radius, float* __restrict__ sums,
                                        const float* __restrict__ fixed, const unsigned char* __restrict__ marks,
                                        const float4* __restrict__ samples) {
    sum_in_slice(first_block, size, radius, sums, [&](int at) {
        const float used = marks[at] != EXCLUDED, f = used * fixed[at], m = samples ? used * samples[at].w : 0.f;
        return samples ? vec(m, m * m, f * m) : vec(used, f, f * f);
    });
}

extern "C" __global__ void sum_fixed(uint3 first_block, int3 size, int radius, const float* __restrict__ sums,
                                     float* __restrict__ fixed_sums) {
    const Voxel voxel(first_block, size, radius, sums);
    if (voxel.at < voxel.count) voxel.write(fixed_sums, voxel.sum);
}

extern "C" __global__ void correlate(uint3 first_block, int3 size, int radius, const float* __restrict__ sums,
                                     const unsigned char* __restrict__ marks, const float* __restrict__ fixed_sums,
                                     float* __restrict__ terms, unsigned long long* __restrict__ total) {
    const Voxel voxel(first_block, size, radius, sums);
    unsigned metric = 0;
    if (voxel.at < voxel.count) {
        const float4 own = voxel.read(fixed_sums);
        float4 result = {};
        if (marks[voxel.at] != EXCLUDED) {
            const float share = 1.f / own.x, mean_f = own.y * share, mean_m = voxel.sum.x * share;
            const float spread_f = own.z * share - mean_f * mean_f + (float)VARIANCE_FLOOR;
            const float spread_m = voxel.sum.y * share - mean_m * mean_m + (float)VARIANCE_FLOOR;
            const float covariance = voxel.sum.z * share - mean_f * mean_m, ratio = covariance / (spread_f * spread_m);
            const float a = 2.f * ratio * share, b = a * covariance / spread_m;
            result = vec(a, b, b * mean_m - a * mean_f);
            metric = (unsigned)(ratio * covariance * FIXED_POINT_ONE + .5f);
        }
        voxel.write(terms, result);
    }
    metric = block_sum(metric);
    if (threadIdx.x == 0) atomicAdd(total, (unsigned long long)metric);
}

extern "C" __global__ void sum_terms(uint3 first_block, int3 size, int radius, float* __restrict__ sums,
                                     const float* __restrict__ terms) {
    const long long count = (long long)size.x * size.y * size.z;
    sum_in_slice(first_block, size, radius, sums,
                 [&](int at) { return vec(terms[at], terms[count + at], terms[2 * count + at]); });
}

extern "C" __global__ void correlation_slopes(uint3 first_block, int3 size, int radius, const float* __restrict__ sums,
                                              const float* __restrict__ fixed, const float4* __restrict__ samples,
                                              float scale, float* __restrict__ slopes) {
    const Voxel voxel(first_block, size, radius, sums);
    const long long at = voxel.at;
    if (at < voxel.count) slopes[at] = scale * (fixed[at] * voxel.sum.x - samples[at].w * voxel.sum.y + voxel.sum.z);
}
