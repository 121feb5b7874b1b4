// Strain energy; terms/strain.py has the formula.
#include "edges.cuh"

extern "C" __global__ void measure(const float4* __restrict__ coefficients, int3 size, Settings settings,
                                   float4* __restrict__ forces, unsigned long long* __restrict__ cost) {
    measure_edges(coefficients, size, settings, forces, cost, [&](int, const float4* slope, float4* by_slopes) {
        const float4 strain[3] = {(slope[0] + vec(slope[0].x, slope[1].x, slope[2].x)) * .5f,
                                  (slope[1] + vec(slope[0].y, slope[1].y, slope[2].y)) * .5f,
                                  (slope[2] + vec(slope[0].z, slope[1].z, slope[2].z)) * .5f};
        const float square = dot(strain[0], strain[0]) + dot(strain[1], strain[1]) + dot(strain[2], strain[2]);
        const Kneed law(square, settings.weight, settings.knee);
#pragma unroll
        for (int axis = 0; axis < 3; ++axis) by_slopes[axis] = strain[axis] * law.slope;
        return law.energy;
    });
}
