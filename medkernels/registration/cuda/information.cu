// Mattes's mutual information of a fixed level and a moving spline, fused with the sampler.
//
// `classes` holds each fixed voxel's bin, which is the histogram's row. A moving value m falls at m (bins - 4) + 1/2 in
// that row, spread over four bins by a cubic B-spline. Sums are in fixed point.
#include "sampler.cuh"

__device__ __forceinline__ float histogram_place(float value, int bins) { return value * (bins - 4) + .5f; }
__device__ __forceinline__ float last_place(int bins) { return bins - 3.001f; }

// One thread a voxel.
extern "C" __global__ void classify(const float* __restrict__ fixed, const unsigned char* __restrict__ marks, int bins,
                                    unsigned count, unsigned char* __restrict__ classes) {
    const unsigned at = blockIdx.x * blockDim.x + threadIdx.x;
    if (at < count) classes[at] = marks[at] == EXCLUDED ? EXCLUDED : min((int)(fixed[at] * bins), bins - 1);
}

// A thread's sums for one cell of the histogram. Background would make a whole warp queue for the same four bins at
// every voxel, so they go to shared memory only when the cell changes.
struct Pending {
    int cell = -1;
    unsigned weights[4] = {};
    __device__ __forceinline__ void flush(unsigned* histogram) {
        if (cell < 0) return;
#pragma unroll
        for (int k = 0; k < 4; ++k) atomicAdd(histogram + cell + k, weights[k]), weights[k] = 0;
    }
};

// A block keeps a private histogram in shared memory. It must see at most 65,536 voxels, or a bin could overflow.
extern "C" __global__ void __launch_bounds__(256, SAMPLE_BLOCKS)
    sample(uint3 first_block, const float4* __restrict__ rows, const float* __restrict__ along_x, Mapping mapping,
           int3 size, int nodes, int block_steps, const float* __restrict__ spline, int stride,
           const unsigned char* __restrict__ classes, float4* __restrict__ samples, int bins,
           unsigned long long* __restrict__ histogram) {
    extern __shared__ unsigned private_histogram[];
    const int thread = threadIdx.y * WARP + threadIdx.x, threads = blockDim.y * WARP;
    for (int at = thread; at < bins * bins; at += threads) private_histogram[at] = 0;
    __syncthreads();

    Pending pending;
    const auto count = [&](int fixed_bin, float value) {
        const float place = fminf(fmaxf(histogram_place(value, bins), 0.f), last_place(bins));
        const int cell = fixed_bin * bins + (int)place;
        if (cell != pending.cell) pending.flush(private_histogram), pending.cell = cell;
        const Cubic window(place - floorf(place));
#pragma unroll
        for (int k = 0; k < 4; ++k) pending.weights[k] += (unsigned)(window.w[k] * FIXED_POINT_ONE + .5f);
    };
    sample_tiles(first_block, rows, along_x, mapping, size, nodes, block_steps, spline, stride, classes,
                samples, count);
    pending.flush(private_histogram);
    __syncthreads();
    for (int at = thread; at < bins * bins; at += threads)
        if (private_histogram[at]) atomicAdd(histogram + at, (unsigned long long)private_histogram[at]);
}

// One block. With entropies H, MI = Hf + Hm - Hj and NMI = (Hf + Hm) / Hj. Weight moved to bin (f, m) changes them by
// log p(f, m) - log p(m), and by (NMI log p(f, m) - log p(m)) / Hj. Through the cubic window that is a quadratic in a
// sample's fraction, whose three coefficients go to `slopes`. Shared memory holds a float a bin.
extern "C" __global__ void __launch_bounds__(1024)
    tabulate(unsigned long long* __restrict__ histogram, int bins, int normalized, float scale,
             float4* __restrict__ slopes, long long* __restrict__ tally) {
    extern __shared__ float log_joint[];
    __shared__ float log_moving[EXCLUDED];
    const int lane = threadIdx.x % WARP, cells = bins * bins;
    double total = 0;
#pragma unroll 4
    for (int at = threadIdx.x; at < cells; at += blockDim.x) total += log_joint[at] = histogram[at];
    const double share = 1 / block_sum(total);
    const auto log_share = [&](float count) { return logf(fmaxf(count, 1.f) * (float)share); };

    // A warp sums a row or a column, and keeps the sum in one of its lanes, so that the logarithms are taken together.
    const int warp = threadIdx.x / WARP, warps = blockDim.x / WARP, my_line = warp + lane * warps;
    float mine = 0.f;
#pragma unroll 4
    for (int line = warp; line < 2 * bins; line += warps) {
        float sum = 0.f;
        for (int k = lane; k < bins; k += WARP)
            sum += log_joint[line < bins ? k * bins + line : (line - bins) * bins + k];
        sum = warp_sum(sum);
        if (line == my_line) mine = sum;
    }
    if (my_line < bins) log_moving[my_line] = log_share(mine);
    const double marginal = -share * block_sum((double)mine * log_share(mine));
    double joint = 0;
    for (int at = threadIdx.x; at < cells; at += blockDim.x) {
        const float count = log_joint[at];
        joint += (double)count * (log_joint[at] = log_share(count));
    }
    joint = -share * block_sum(joint);

    const double value = normalized ? marginal / joint : marginal - joint;
    if (threadIdx.x == 0) *tally = value * TALLY_ONE;
    const float of_joint = normalized ? value : 1.f, gain = normalized ? scale / joint : scale;
    for (int at = threadIdx.x; at < cells; at += blockDim.x) {
        histogram[at] = 0;
        const int bin = at % bins;
        if (bin + 3 >= bins) continue;
        float l[4];
#pragma unroll
        for (int k = 0; k < 4; ++k) l[k] = gain * (of_joint * log_joint[at + k] - log_moving[bin + k]);
        slopes[at] = vec(.5f * (l[2] - l[0]), l[0] - 2.f * l[1] + l[2], .5f * (l[3] - l[0] + 3.f * (l[1] - l[2])));
    }
}

extern "C" __global__ void __launch_bounds__(256)
    carry_back(uint3 first_block, const float* __restrict__ along_x, const int* __restrict__ cell_starts,
               Mapping mapping, int width, int nodes, long long cells, const unsigned char* __restrict__ classes,
               const float4* __restrict__ samples, bool add, float4* __restrict__ rows, int bins,
               const float4* __restrict__ slopes) {
    const auto slope_of = [&](int, int fixed_bin, float value) {
        const float place = histogram_place(value, bins), t = place - floorf(place);
        const bool counts = fixed_bin != EXCLUDED && place >= 0.f && place <= last_place(bins);
        const float4 poly = slopes[counts ? fixed_bin * bins + (int)place : 0];
        return counts ? poly.x + t * (poly.y + t * poly.z) : 0.f;
    };
    carry_back_rows(first_block, along_x, cell_starts, mapping, width, nodes, cells, classes, samples, add, rows,
                    slope_of);
}
