// What the separable kernels share: correlation along one axis, and the layout of the sums that depth.cu leaves.
//
// With a separable applicability, each moment of moments.cuh is a correlation along each axis in turn.
// axes.py declares the weights. SIGNAL_WEIGHTS: their first row for r s. UNIT_WEIGHTS: all but the first axis are UNIT.
#pragma once
#include "powers.cuh"
#include "samples.cuh"

// The sums along the first axis: those of r, and then those of r s.
constexpr int AXIS_CHANNELS = CERTAINTY_POWERS + SIGNAL_POWERS;

// Floats that are read or written in one instruction.
template <int LENGTH>
struct alignas(4 * LENGTH) Floats {
    float values[LENGTH];
};

// Asks for a line of 128 bytes that will be read soon.
__device__ __forceinline__ void prefetch(const void* address) {
#ifdef __CUDA_ARCH__
    asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
#endif
}

// The sums for the first `powers` powers over a window. Each pair of neighbours is added and subtracted once.
// With UNIT, every power weighs the nearest pair by 1 and only power 0 weighs the centre, which saves an eighth.
template <bool OF_SIGNAL, bool UNIT, class Axis>
__device__ __forceinline__ void correlate(const float* window, const Axis& axis, int powers, float* sums) {
    constexpr int RADIUS = sizeof(axis.weights[0]) / sizeof(float) - 1, POWERS = powers_of(OF_SIGNAL);
    const auto weights = axis.weights + (OF_SIGNAL ? SIGNAL_WEIGHTS : 0);
#pragma unroll
    for (int p = 0; p < POWERS; ++p)
        if (p < powers) sums[p] = p % 2 || (UNIT && RADIUS) ? -0.0f : weights[p][0] * window[RADIUS];
#pragma unroll
    for (int k = 1; k <= RADIUS; ++k) {
        const float even = window[RADIUS + k] + window[RADIUS - k], odd = window[RADIUS + k] - window[RADIUS - k];
#pragma unroll
        for (int p = 0; p < POWERS; ++p) {
            const float pair = p % 2 ? odd : even;
            if (p < powers) sums[p] = UNIT && k == 1 ? pair : fmaf(weights[p][k], pair, sums[p]);
        }
        if (UNIT && k == 1) sums[0] = fmaf(weights[0][0], window[RADIUS], sums[0]);
    }
}

// Sums along z are stored [z][strip][y][channel][STRIP], with a border of zeros. A thread that walks down a column
// then reads every row and channel at a constant distance from one pointer, and tests no bounds.
constexpr int STRIP = 32;
constexpr int DEPTH_ROW = AXIS_CHANNELS * STRIP;

__device__ __forceinline__ long long depth_index(int z, int y, unsigned x, int strips, int rows) {
    return (((long long)z * strips + x / STRIP) * rows + y) * DEPTH_ROW + x % STRIP;
}
