// What the terms on the lattice of coefficients [z, y, x] share. Each has two kernels of one thread a node. `measure`
// leaves what the node's neighbours need, and tallies the energy. `add_gradient` gathers, so nothing is atomic.
#pragma once
#include "spline.cuh"
#include "tally.cuh"

struct Lattice {
    const float4* __restrict__ values;
    int size[3];

    __device__ __forceinline__ int stride(int axis) const {
        return axis == 0 ? 1 : axis == 1 ? size[0] : size[0] * size[1];
    }
    __device__ __forceinline__ int place(int node, int axis) const { return node / stride(axis) % size[axis]; }
};

// The energy of a vector of this squared length, and what turns the vector into the energy's derivative by it.
struct Kneed {
    float energy, slope;

    __device__ __forceinline__ Kneed(float square, float weight, float knee) {
        const float root = sqrtf(1.f + square / (knee * knee));
        energy = 2.f * weight * square / (1.f + root), slope = 2.f * weight / root;
    }
};
