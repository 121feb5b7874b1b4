// The penalty on squeezed cells; terms/folding.py has the formula.
#include "penalty.cuh"

// The two one-sided columns of the Jacobian along each axis. Where the lattice ends, a column is the identity's.
struct Edges {
    float4 column[3][2];
    bool exists[3][2];

    __device__ __forceinline__ Edges(const Lattice& lattice, const Folding& settings, int node) {
        const float4 centre = lattice.values[node];
#pragma unroll
        for (int axis = 0; axis < 3; ++axis) {
            const int place = lattice.place(node, axis);
#pragma unroll
            for (int side = 0; side < 2; ++side) {
                const int sign = 2 * side - 1;
                exists[axis][side] = side ? place < lattice.size[axis] - 1 : place > 0;
                const float4 other = lattice.values[node + exists[axis][side] * sign * lattice.stride(axis)];
                const float4 slope = (other - centre) * (sign * settings.per_mm[axis]);
                column[axis][side] = vec(axis == 0, axis == 1, axis == 2) + slope;
            }
        }
    }

    // The folding penalty of the four corners that hold one column, and its derivative by that column.
    __device__ __forceinline__ float4 folding(int axis, int side, float& energy) const {
        float4 slope = {};
#pragma unroll
        for (int corner = 0; corner < 4; ++corner) {
            const float4 normal = cross(column[(axis + 1) % 3][corner & 1], column[(axis + 2) % 3][corner >> 1]);
            const float lack = fmaxf((float)MARGIN - dot(column[axis][side], normal), 0.f);
            energy += lack * lack, slope = slope - normal * (2.f * lack);
        }
        return slope;
    }
};

// `squeezed` says whether any corner at a node is.
extern "C" __global__ void measure(const float4* __restrict__ coefficients, int3 size, Folding settings,
                                   bool* __restrict__ squeezed, unsigned long long* __restrict__ cost) {
    const int node = blockIdx.x * blockDim.x + threadIdx.x;
    float energy = 0.f;
    if (node < size.x * size.y * size.z) {
        const Edges edges(Lattice{coefficients, {size.x, size.y, size.z}}, settings, node);
        edges.folding(0, 0, energy), edges.folding(0, 1, energy);
        squeezed[node] = energy > 0.f;
    }
    add_to_tally(settings.weight * energy, cost);
}

extern "C" __global__ void __launch_bounds__(128)
    add_gradient(const float4* __restrict__ coefficients, int3 size, Folding settings,
                 const bool* __restrict__ squeezed, float4* __restrict__ gradient) {
    const int node = blockIdx.x * blockDim.x + threadIdx.x;
    if (node >= size.x * size.y * size.z) return;
    const Lattice lattice{coefficients, {size.x, size.y, size.z}};
    float4 total = {};
    float unused = 0.f;
#pragma unroll
    for (int axis = 0; axis < 3; ++axis) {
        const int place = lattice.place(node, axis);
#pragma unroll
        for (int side = 0; side < 2; ++side) {
            const int sign = 2 * side - 1, other = node + sign * lattice.stride(axis);
            if (place + sign < 0 || place + sign >= lattice.size[axis]) continue;
            const float scale = -sign * settings.per_mm[axis] * settings.weight;
            if (squeezed[node]) total = total + Edges(lattice, settings, node).folding(axis, side, unused) * scale;
            if (squeezed[other])
                total = total + Edges(lattice, settings, other).folding(axis, 1 - side, unused) * scale;
        }
    }
    if (total.x != 0.f || total.y != 0.f || total.z != 0.f) gradient[node] = gradient[node] + total;
}
