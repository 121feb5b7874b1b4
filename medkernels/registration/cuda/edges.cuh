// For an energy of the slopes from each node to the next ones. `forces` [node][axis] is its derivative by the
// differences. `Settings` has each axis's `per_mm`.
#pragma once
#include "penalty.cuh"

// `law(node, slopes, by_slopes)` returns a node's energy. A slope past the lattice's end is zero.
template <class Law>
__device__ __forceinline__ void measure_edges(const float4* __restrict__ coefficients, int3 size,
                                              const Settings& settings, float4* __restrict__ forces,
                                              unsigned long long* __restrict__ cost, Law law) {
    const int node = blockIdx.x * blockDim.x + threadIdx.x;
    float energy = 0.f;
    if (node < size.x * size.y * size.z) {
        const Lattice lattice{coefficients, {size.x, size.y, size.z}};
        float4 slopes[3], by_slopes[3];
        bool exists[3];
#pragma unroll
        for (int axis = 0; axis < 3; ++axis) {
            exists[axis] = lattice.place(node, axis) < lattice.size[axis] - 1;
            const float4 next = coefficients[node + exists[axis] * lattice.stride(axis)];
            slopes[axis] = (next - coefficients[node]) * settings.per_mm[axis];
        }
        energy = law(node, slopes, by_slopes);
#pragma unroll
        for (int axis = 0; axis < 3; ++axis)
            forces[3 * node + axis] = by_slopes[axis] * (exists[axis] * settings.per_mm[axis]);
    }
    add_to_tally(energy, cost);
}

extern "C" __global__ void add_gradient(const float4* __restrict__ coefficients, int3 size, Settings settings,
                                        const float4* __restrict__ forces, float4* __restrict__ gradient) {
    const int node = blockIdx.x * blockDim.x + threadIdx.x;
    if (node >= size.x * size.y * size.z) return;
    const Lattice lattice{coefficients, {size.x, size.y, size.z}};
    float4 total = gradient[node];
#pragma unroll
    for (int axis = 0; axis < 3; ++axis) {
        total = total - forces[3 * node + axis];
        if (lattice.place(node, axis) > 0) total = total + forces[3 * (node - lattice.stride(axis)) + axis];
    }
    gradient[node] = total;
}
