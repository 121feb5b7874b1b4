// With monomials as the basis, every entry of G and h is a moment sum(a x^i y^j z^k f) of f = r or f = r s.
//
// A voxel's moments are those of r and then those of r s, each by k, then j, then i. In 2D, k is 0.
#pragma once
#include "fit.cuh"
#include "powers.cuh"

// How many monomials in two and in three variables have a degree under `powers`.
__device__ constexpr int triangle(int powers) { return powers * (powers + 1) / 2; }
__device__ constexpr int pyramid(int powers) { return triangle(powers) * (powers + 2) / 3; }

__device__ constexpr int depth_powers(int powers) { return DIMS == 3 ? powers : 1; }
__device__ constexpr int moment(int powers, int k, int j, int i) {
    return pyramid(powers) - pyramid(powers - k) + triangle(powers - k) - triangle(powers - k - j) + i;
}
constexpr int SIGNAL_MOMENT = moment(CERTAINTY_POWERS, depth_powers(CERTAINTY_POWERS), 0, 0);
constexpr int MOMENTS = SIGNAL_MOMENT + COUNT;

// Fits voxel n of `results`.
template <int VOXELS>
__device__ __forceinline__ void fit_moments(const float (&moments)[MOMENTS], const Fit& fit, const Layout& layout,
                                            Results<VOXELS>& results, int n) {
    float normal[COUNT][COUNT], c[COUNT];
#pragma unroll
    for (int i = 0; i < COUNT; ++i) {
        const int z = power(i, 2), y = power(i, 1), x = power(i, 0);
        c[i] = moments[SIGNAL_MOMENT + moment(SIGNAL_POWERS, z, y, x)];
#pragma unroll
        for (int j = 0; j <= i; ++j)
            normal[i][j] = moments[moment(CERTAINTY_POWERS, z + power(j, 2), y + power(j, 1), x + power(j, 0))];
    }
    fit_voxel(moments[0], normal, c, fit, layout, results, n);
}
