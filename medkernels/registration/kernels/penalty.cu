// Penalties on the lattice of coefficients [z, y, x]. One thread a node; both kernels gather, so nothing is atomic.
//
// Bending is 2 k^2 (sqrt(1 + |L|^2 / k^2) - 1), where L is the displacement's Laplacian less any axis that ends at the
// node. That is |L|^2 below the knee k and linear above it, which lets organs slide.
// Folding is (FOLD_MARGIN - J)^2 wherever J is less, for the Jacobian J of each of the eight corners at a node.
#include "spline.cuh"

struct Settings {
    float per_mm[3], bending, knee, folding;
};

struct Lattice {
    const float4* __restrict__ values;
    int size[3];

    __device__ __forceinline__ int stride(int axis) const {
        return axis == 0 ? 1 : axis == 1 ? size[0] : size[0] * size[1];
    }
    __device__ __forceinline__ int place(int node, int axis) const { return node / stride(axis) % size[axis]; }
};

// The two one-sided columns of the Jacobian along each axis. Where the lattice ends, a column is the identity's.
struct Edges {
    float4 column[3][2];
    bool exists[3][2];

    __device__ __forceinline__ Edges(const Lattice& lattice, const Settings& settings, int node) {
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
            const float lack = fmaxf((float)FOLD_MARGIN - dot(column[axis][side], normal), 0.f);
            energy += lack * lack, slope = slope - normal * (2.f * lack);
        }
        return slope;
    }
};

// Writes each node's energy, and in `work` the bending's derivative by L, with w set if a corner there is squeezed.
extern "C" __global__ void measure_penalties(const float4* __restrict__ coefficients, int width, int height, int depth,
                                             Settings settings, float4* __restrict__ work, float* __restrict__ energy) {
    const int node = blockIdx.x * blockDim.x + threadIdx.x;
    if (node >= width * height * depth) return;
    const Lattice lattice{coefficients, {width, height, depth}};
    float4 curvature = {};
#pragma unroll
    for (int axis = 0; axis < 3; ++axis) {
        const int place = lattice.place(node, axis), stride = lattice.stride(axis);
        if (place == 0 || place == lattice.size[axis] - 1) continue;
        const float4 second = coefficients[node - stride] + coefficients[node + stride] - coefficients[node] * 2.f;
        curvature = curvature + second * (settings.per_mm[axis] * settings.per_mm[axis]);
    }
    const float square = dot(curvature, curvature), root = sqrtf(1.f + square / (settings.knee * settings.knee));
    const Edges edges(lattice, settings, node);
    float squeeze = 0.f;
    edges.folding(0, 0, squeeze), edges.folding(0, 1, squeeze);
    energy[node] = 2.f * settings.bending * square / (1.f + root) + settings.folding * squeeze;
    curvature = curvature * (2.f * settings.bending / root);
    work[node] = make_float4(curvature.x, curvature.y, curvature.z, squeeze > 0.f);
}

extern "C" __global__ void __launch_bounds__(128)
    add_penalty_gradient(const float4* __restrict__ coefficients, int width, int height, int depth, Settings settings,
                         const float4* __restrict__ work, float4* __restrict__ gradient) {
    const int node = blockIdx.x * blockDim.x + threadIdx.x;
    if (node >= width * height * depth) return;
    const Lattice lattice{coefficients, {width, height, depth}};
    const float4 own = work[node];
    float4 total = gradient[node];
    float unused = 0.f;
#pragma unroll
    for (int axis = 0; axis < 3; ++axis) {
        const int place = lattice.place(node, axis), last = lattice.size[axis] - 1;
        const float per_mm = settings.per_mm[axis];
#pragma unroll
        for (int side = 0; side < 2; ++side) {
            const int sign = 2 * side - 1, other = node + sign * lattice.stride(axis);
            if (place + sign < 0 || place + sign > last) continue;
            const float4 theirs = work[other];
            if (place > 0 && place < last) total = total - own * (per_mm * per_mm);
            if (place + sign > 0 && place + sign < last) total = total + theirs * (per_mm * per_mm);
            const float scale = -sign * per_mm * settings.folding;
            if (own.w) total = total + Edges(lattice, settings, node).folding(axis, side, unused) * scale;
            if (theirs.w) total = total + Edges(lattice, settings, other).folding(axis, 1 - side, unused) * scale;
        }
    }
    gradient[node] = total;
}
