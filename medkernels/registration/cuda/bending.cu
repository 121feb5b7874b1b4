// Bending energy; terms/bending.py has the formula.
#include "penalty.cuh"

// `forces` gets the energy's derivative by each node's Laplacian.
extern "C" __global__ void measure(const float4* __restrict__ coefficients, int3 size, Bending settings,
                                   float4* __restrict__ forces, unsigned long long* __restrict__ cost) {
    const int node = blockIdx.x * blockDim.x + threadIdx.x;
    float energy = 0.f;
    if (node < size.x * size.y * size.z) {
        const Lattice lattice{coefficients, {size.x, size.y, size.z}};
        float4 curvature = {};
#pragma unroll
        for (int axis = 0; axis < 3; ++axis) {
            const int place = lattice.place(node, axis), stride = lattice.stride(axis);
            if (place == 0 || place == lattice.size[axis] - 1) continue;
            const float4 second = coefficients[node - stride] + coefficients[node + stride] - coefficients[node] * 2.f;
            curvature = curvature + second * (settings.per_mm[axis] * settings.per_mm[axis]);
        }
        const Kneed law(dot(curvature, curvature), settings.weight, settings.knee);
        energy = law.energy, forces[node] = curvature * law.slope;
    }
    add_to_tally(energy, cost);
}

extern "C" __global__ void add_gradient(const float4* __restrict__ coefficients, int3 size, Bending settings,
                                        const float4* __restrict__ forces, float4* __restrict__ gradient) {
    const int node = blockIdx.x * blockDim.x + threadIdx.x;
    if (node >= size.x * size.y * size.z) return;
    const Lattice lattice{coefficients, {size.x, size.y, size.z}};
    const float4 own = forces[node];
    float4 total = gradient[node];
#pragma unroll
    for (int axis = 0; axis < 3; ++axis) {
        const int place = lattice.place(node, axis), last = lattice.size[axis] - 1;
        const float per_mm = settings.per_mm[axis];
#pragma unroll
        for (int sign = -1; sign <= 1; sign += 2) {
            if (place > 0 && place < last) total = total - own * (per_mm * per_mm);
            if (place + sign > 0 && place + sign < last)
                total = total + forces[node + sign * lattice.stride(axis)] * (per_mm * per_mm);
        }
    }
    gradient[node] = total;
}
