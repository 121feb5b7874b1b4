// The penalty that keeps parts rigid; terms/rigidity.py has the formula.
#include "edges.cuh"

extern "C" __global__ void measure(const float4* __restrict__ coefficients, int3 size, Settings settings,
                                   float4* __restrict__ forces, unsigned long long* __restrict__ cost,
                                   const float* __restrict__ weights) {
    measure_edges(coefficients, size, settings, forces, cost, [&](int node, const float4* slope, float4* by_slopes) {
        float4 columns[3], measured[3], stretch[3];
#pragma unroll
        for (int k = 0; k < 3; ++k)
            columns[k] = slope[k] + vec(k == 0, k == 1, k == 2), measured[k] = settings.metric * columns[k];
        float trace = 0.f, square = 0.f;
#pragma unroll
        for (int k = 0; k < 3; ++k) {
            const float4 axis = vec(k == 0, k == 1, k == 2), own = measured[k];
            stretch[k] = vec(dot(columns[0], own), dot(columns[1], own), dot(columns[2], own)) - axis;
            trace += dot(stretch[k], axis), square += dot(stretch[k], stretch[k]);
        }
#pragma unroll
        for (int k = 0; k < 3; ++k)
            by_slopes[k] = (measured * stretch[k] + measured[k] * (VOLUME_WEIGHT * trace)) * (4.f * weights[node]);
        return weights[node] * (square + VOLUME_WEIGHT * trace * trace);
    });
}
