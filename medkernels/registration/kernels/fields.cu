// Displacements, their inverse and Jacobian determinants over a grid; see transform.cuh.
#include "transform.cuh"

constexpr int NEWTON_STEPS = 60;

__device__ __forceinline__ void store(float* out, float4 vector) { out[0] = vector.x, out[1] = vector.y, out[2] = vector.z; }

extern "C" __global__ void __launch_bounds__(128)
    displacement(Geometry geometry, Size size, const float4* __restrict__ spline, Size nodes, float* __restrict__ out) {
    for_row(geometry, size, [&](long long at, float4 place, float4 vector) {
        store(out + 3 * at, vector + geometry.of_shift * Local(spline, nodes, place).shift);
    });
}

// Solves w + u(place + w) = 0 by Newton's method with backtracking; NaN if there is no solution.
extern "C" __global__ void __launch_bounds__(128)
    inverse(Geometry geometry, Size size, const float4* __restrict__ spline, Size nodes, float* __restrict__ out) {
    for_row(geometry, size, [&](long long at, float4 place, float4 vector) {
        float4 best = {}, step = {};
        float least = 3e38f;
        for (int turn = 0; turn < NEWTON_STEPS && least >= 1e-9f; ++turn) {
            const Local local(spline, nodes, place + (best - step));
            const float4 miss = best - step + local.shift;
            if (dot(miss, miss) >= least) {
                step = step * .5f;
                continue;
            }
            best = best - step, least = dot(miss, miss);
            step = vec(dot(miss, cross(local.y, local.z)), dot(miss, cross(local.z, local.x)),
                       dot(miss, cross(local.x, local.y)));
            step = clamp(step * (1.f / local.determinant()), vec(-1.f, -1.f, -1.f), vec(1.f, 1.f, 1.f));
        }
        store(out + 3 * at, vector + geometry.of_shift * best * (least < 1e-6f ? 1.f : __int_as_float(0x7fc00000)));
    });
}

extern "C" __global__ void __launch_bounds__(128)
    jacobian(Geometry geometry, Size size, const float4* __restrict__ spline, Size nodes, float* __restrict__ out) {
    for_row(geometry, size, [&](long long at, float4 place, float4) {
        out[at] = geometry.determinant * Local(spline, nodes, place).determinant();
    });
}

// For each row, the largest of: minus the determinant, the squared displacement, and the spline's part of that.
extern "C" __global__ void __launch_bounds__(128)
    extremes(Geometry geometry, Size size, const float4* __restrict__ spline, Size nodes, float* __restrict__ out) {
    float squeeze = -3e38f, farthest = 0.f, deformed = 0.f;
    for_row(geometry, size, [&](long long, float4 place, float4 vector) {
        const Local local(spline, nodes, place);
        const float4 shift = geometry.of_shift * local.shift;
        squeeze = fmaxf(squeeze, -geometry.determinant * local.determinant());
        farthest = fmaxf(farthest, dot(vector + shift, vector + shift)), deformed = fmaxf(deformed, dot(shift, shift));
    });
    const float4 result = vec(warp_max(squeeze), warp_max(farthest), warp_max(deformed));
    const long long row = blockIdx.x * blockDim.y + threadIdx.y;
    if (threadIdx.x == 0 && row < size.y * size.z) store(out + 3 * row, result);
}
