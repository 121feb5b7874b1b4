// The pull of landmarks; terms/landmarks.py has the formula, and the layout of the sparse matrices.
#include "spline.cuh"
#include "tally.cuh"

__device__ __forceinline__ float4 product(int row, const int* __restrict__ starts, const int* __restrict__ columns,
                                          const float* __restrict__ weights, const float4* __restrict__ vectors) {
    float4 total = {};
#pragma unroll 16
    for (int at = starts[row]; at < starts[row + 1]; ++at) total = total + vectors[columns[at]] * weights[at];
    return total;
}

// One thread a pair.
extern "C" __global__ void measure(Settings settings, const Pair* __restrict__ pairs, int count, const int* starts,
                                   const int* columns, const float* weights, const float4* coefficients,
                                   float4* __restrict__ forces, unsigned long long* __restrict__ cost) {
    const int at = blockIdx.x * blockDim.x + threadIdx.x;
    float energy = 0.f;
    if (at < count) {
        const Pair pair = pairs[at];
        const float4 gap = pair.gap + settings.of_shift * product(at, starts, columns, weights, coefficients);
        const float length = fmaxf(sqrtf(dot(gap, gap)), pair.tolerance);
        const float excess = (length - pair.tolerance) / settings.knee, root = sqrtf(1.f + excess * excess);
        energy = pair.weight * excess * excess / (1.f + root);
        const float4 pull = gap * (pair.weight * excess / (root * settings.knee * length));
        const auto& axes = settings.of_shift;
        forces[at] = vec(dot(axes[0], pull), dot(axes[1], pull), dot(axes[2], pull));
    }
    add_to_tally(energy, cost);
}

// One thread for each node that any pair reads.
extern "C" __global__ void add_gradient(const int* __restrict__ nodes, int count, const int* starts, const int* columns,
                                        const float* weights, const float4* forces, float4* __restrict__ gradient) {
    const int at = blockIdx.x * blockDim.x + threadIdx.x;
    if (at < count) gradient[nodes[at]] = gradient[nodes[at]] + product(at, starts, columns, weights, forces);
}
