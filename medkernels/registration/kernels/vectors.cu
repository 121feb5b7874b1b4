// The optimiser's vectors: ROWS of them, each a float4 a node. `control` is a weight a row, then whether the last trial
// is kept, the row for this step, and the row for this direction.
#include "common.cuh"
#include "spline.cuh"

// One thread a node: trial = base + the weighted sum of the rows.
extern "C" __global__ void advance(const float* __restrict__ control, int nodes, float4* vectors,
                                   float4* __restrict__ base, float4* __restrict__ trial) {
    const int node = blockIdx.x * blockDim.x + threadIdx.x;
    if (node >= nodes) return;
    float4 step = {};
#pragma unroll
    for (int row = 0; row < ROWS; ++row) step = step + vectors[row * nodes + node] * control[row];
    const float4 here = control[ROWS] ? trial[node] : base[node];
    vectors[(int)control[ROWS + 1] * nodes + node] = step, base[node] = here, trial[node] = here + step;
}

// A block covers a share of the nodes, and its warp r the gradient's product with row r there; two more warps take the
// energy and the direction. `out` is [blocks, ROWS + 2], and the host adds the shares up.
extern "C" __global__ void __launch_bounds__(WARP*(ROWS + 2))
    project(const float* __restrict__ control, const float4* __restrict__ gradient, const float4* __restrict__ smoothed,
            const float* __restrict__ energy, int nodes, float4* vectors, double* __restrict__ out) {
    __shared__ double results[ROWS + 2];
    const int row = threadIdx.y, direction_row = control[ROWS + 2];
    const int share = (nodes + gridDim.x - 1) / gridDim.x, first = blockIdx.x * share + threadIdx.x;
    const int stop = min((int)(blockIdx.x + 1) * share, nodes);
    float result = 0.f;
    if (row < ROWS) {
        const float4* values = row == direction_row ? smoothed : vectors + row * nodes;
#pragma unroll 4
        for (int node = first; node < stop; node += WARP) result += dot(gradient[node], values[node]);
    } else if (row == ROWS) {
        for (int node = first; node < stop; node += WARP) result += energy[node];
    } else {
        for (int node = first; node < stop; node += WARP) {
            const float4 d = vectors[direction_row * nodes + node] = smoothed[node];
            result = fmaxf(fmaxf(result, fabsf(d.x)), fmaxf(fabsf(d.y), fabsf(d.z)));
        }
    }
    const double total = row <= ROWS ? warp_sum((double)result) : warp_max(result);
    if (threadIdx.x == 0) results[row] = total;
    __syncthreads();
    // One warp writes them all, since each separate write to the host is a bus transaction.
    if (row == 0 && threadIdx.x < ROWS + 2) out[blockIdx.x * (ROWS + 2) + threadIdx.x] = results[threadIdx.x];
}
