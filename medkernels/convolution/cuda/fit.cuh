// Solves one voxel's normal equations in registers, and writes the outputs that were asked for.
//
// G c = h is factorised as L D L' in the order of the basis, with h, the value and the slopes as more rows.
// A function that the samples do not determine gets 1 / D = 0, which takes it out of every later step.
//
// COUNT: functions. ORDER, DIMS: of the monomials 1, x, y, z, xx, yy, zz, xy, xz, yz; ORDER is -1 for another basis.
// AXES: physical axes. WANTS_*: outputs, each dense and indexed [z][y][x][component] over the box.
// structs.py declares `Fit` and `Outputs`.
#pragma once
#include "samples.cuh"

constexpr bool POLYNOMIAL = ORDER >= 0;
constexpr int FIRST_SQUARE = 1 + DIMS, FIRST_PRODUCT = 1 + 2 * DIMS;
constexpr int HESSIAN_SIZE = AXES * (AXES + 1) / 2;

// The axes (0 is x) whose product is monomial k; -1 where it has fewer than two.
__device__ constexpr int first_axis(int k) {
    return k < FIRST_SQUARE ? k - 1 : k < FIRST_PRODUCT ? k - FIRST_SQUARE : (k - FIRST_PRODUCT) / 2;
}
__device__ constexpr int second_axis(int k) {
    return k < FIRST_SQUARE ? -1 : k < FIRST_PRODUCT ? k - FIRST_SQUARE : k == FIRST_PRODUCT ? 1 : 2;
}
__device__ constexpr int power(int k, int axis) { return (first_axis(k) == axis) + (second_axis(k) == axis); }

// The outputs of VOXELS neighbours along x, as they lie in memory.
template <int VOXELS>
struct Results {
    float value[VOXELS], gradient[VOXELS * AXES], magnitude[VOXELS], hessian[VOXELS * HESSIAN_SIZE];
    float laplacian[VOXELS], coefficients[VOXELS * COUNT], certainty[VOXELS], coverage[VOXELS];
};

// One instruction, good to an ulp; pivots are never denormal where they are used.
__device__ __forceinline__ float reciprocal(float x) {
#ifdef __CUDA_ARCH__
    asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
#else
    return 1.0f / x;
#endif
}

// Reads the lower triangle of `normal`, and turns `c` from h into the coefficients. Returns the output certainty:
// (det G / det G under full certainty)^(1 / COUNT).
__device__ __forceinline__ float solve(float coverage, const float (&normal)[COUNT][COUNT], float (&c)[COUNT],
                                       const Fit& fit, const Layout& layout) {
    float lower[COUNT][COUNT], inverse[COUNT], at_centre[COUNT], slope[DIMS][COUNT];
    float kept_leverage = -0.0f, log_certainty = 0;
    const float ease = 1 + layout.easing * coverage;
#pragma unroll
    for (int k = 0; k < COUNT; ++k) {
        float reduced[COUNT], pivot = normal[k][k];
        at_centre[k] = POLYNOMIAL ? (k == 0 ? 1.0f : -0.0f) : fit.centre[k];
#pragma unroll
        for (int j = 0; j < k; ++j) {
            reduced[j] = normal[k][j];
#pragma unroll
            for (int i = 0; i < j; ++i) reduced[j] -= reduced[i] * lower[j][i];
            lower[k][j] = reduced[j] * inverse[j];
            pivot -= reduced[j] * lower[k][j];
            c[k] -= lower[k][j] * c[j];
            at_centre[k] -= lower[k][j] * at_centre[j];
        }
        // The squared effect of this function's coefficient on the value, on its own term and on the earlier slopes.
        float effect = at_centre[k] * at_centre[k] + fit.over_window[k];
#pragma unroll
        for (int axis = 0; axis < DIMS; ++axis) {
            if (!POLYNOMIAL || k <= 1 + axis) continue;
            slope[axis][k] = -lower[k][1 + axis];
#pragma unroll
            for (int j = 2 + axis; j < k; ++j) slope[axis][k] -= lower[k][j] * slope[axis][j];
            effect += fit.over_window[1 + axis] * slope[axis][k] * slope[axis][k];
        }
        const float candidate = reciprocal(pivot), coefficient = c[k] * candidate;
        const float leverage = POLYNOMIAL && k == 0 ? effect : kept_leverage + effect * (coverage * candidate);
        const float change_squared = coefficient * coefficient * effect;
        bool kept = pivot > (k > 0 ? MIN_PIVOT_SHARE * normal[k][k] + MIN_PIVOT : MIN_PIVOT);
        if (k > 0 || !POLYNOMIAL)
            kept &= (leverage <= fit.safe_leverage[k] * ease) | (change_squared * leverage <= layout.spread_squared);
        if (POLYNOMIAL && k > 0) kept &= inverse[k < FIRST_SQUARE ? 0 : 1 + first_axis(k)] > 0;
        if (POLYNOMIAL && k >= FIRST_PRODUCT) kept &= inverse[1 + second_axis(k)] > 0;
        inverse[k] = kept ? candidate : 0.0f;
        if (kept || (POLYNOMIAL && k == 0)) kept_leverage = leverage;
        if (WANTS_CERTAINTY && fit.inverse_full_pivot[k] > 0)
            log_certainty += __log2f(fminf(kept ? pivot * fit.inverse_full_pivot[k] : coverage * DROPPED_SHARE, 1.0f));
    }
#pragma unroll
    for (int k = 0; k < COUNT; ++k) c[k] *= inverse[k];
    // The value and the slopes follow from their own rows, so that terms which no output shows need not be solved for.
    constexpr int BY_ROWS = POLYNOMIAL ? FIRST_SQUARE : 0;
#pragma unroll
    for (int k = 0; k < BY_ROWS; ++k) {
#pragma unroll
        for (int i = k + 1; i < COUNT; ++i) c[k] += (k == 0 ? at_centre[i] : slope[k - 1][i]) * c[i];
    }
#pragma unroll
    for (int k = COUNT - 1; k >= BY_ROWS; --k) {
#pragma unroll
        for (int i = k + 1; i < COUNT; ++i) c[k] -= lower[i][k] * c[i];
    }
    return exp2f(log_certainty * fit.certainty_exponent);
}

// The sum of weights[i] c[first + i], over the coefficients that exist.
template <int LENGTH>
__device__ __forceinline__ float mapped(const float (&weights)[LENGTH], const float (&c)[COUNT], int first, int stop) {
    float sum = -0.0f;
#pragma unroll
    for (int k = 0; k < COUNT; ++k)
        if (k >= first && k < stop) sum += weights[k - first] * c[k];
    return sum;
}

// Fits voxel n of `results`.
template <int VOXELS>
__device__ __forceinline__ void fit_voxel(float coverage, const float (&normal)[COUNT][COUNT], float (&c)[COUNT],
                                          const Fit& fit, const Layout& layout, Results<VOXELS>& results, int n) {
    const float offset = (float)layout.offset;
    results.coverage[n] = coverage;
    results.certainty[n] = solve(coverage, normal, c, fit, layout);
    results.value[n] = offset + (POLYNOMIAL ? c[0] : mapped(fit.centre, c, 0, COUNT));
    float squared = 0;
#pragma unroll
    for (int axis = 0; axis < AXES; ++axis) {
        const float slope = results.gradient[n * AXES + axis] = mapped(fit.gradient[axis], c, 1, FIRST_SQUARE);
        squared += slope * slope;
    }
    results.magnitude[n] = sqrtf(squared);
#pragma unroll
    for (int i = 0; i < HESSIAN_SIZE; ++i)
        results.hessian[n * HESSIAN_SIZE + i] = mapped(fit.hessian[i], c, FIRST_SQUARE, POLYNOMIAL ? COUNT : 0);
    results.laplacian[n] = mapped(fit.laplacian, c, FIRST_SQUARE, FIRST_PRODUCT);
#pragma unroll
    for (int k = 0; k < COUNT; ++k)
        results.coefficients[n * COUNT + k] =
            offset * fit.constant[k] + mapped(fit.coefficients[k], c, POLYNOMIAL ? k : 0, POLYNOMIAL ? k + 1 : COUNT);
}

// Writes the first `voxels` voxels. When every row is a whole number of runs, they are `aligned` for vector stores.
template <int VOXELS, int LENGTH>
__device__ __forceinline__ void store(float* output, long long index, const float (&values)[LENGTH], int voxels,
                                      bool aligned) {
    constexpr int COMPONENTS = LENGTH / VOXELS;
    float* out = output + index * COMPONENTS;
    if (LENGTH % 4 == 0 && aligned) {
#pragma unroll
        for (int i = 0; i + 3 < LENGTH; i += 4)
            *(float4*)(out + i) = make_float4(values[i], values[i + 1], values[i + 2], values[i + 3]);
    } else if (LENGTH % 2 == 0 && aligned) {
#pragma unroll
        for (int i = 0; i + 1 < LENGTH; i += 2) *(float2*)(out + i) = make_float2(values[i], values[i + 1]);
    } else {
#pragma unroll
        for (int i = 0; i < LENGTH; ++i)
            if (i / COMPONENTS < voxels) out[i] = values[i];
    }
}

// Writes the run of voxels that starts at (x, y, z) in the box, as far as it lies in it.
template <int VOXELS>
__device__ __forceinline__ void store_results(Results<VOXELS>& results, int x, int y, int z,
                                              const Signal* __restrict__ signal,
                                              const Certainty* __restrict__ certainty, const Outputs& outputs,
                                              const Layout& layout) {
    const int voxels = layout.box_width - x;
    bool empty = false;
#pragma unroll
    for (int n = 0; n < VOXELS; ++n) {
        empty |= n < voxels && results.coverage[n] <= MIN_PIVOT;
        if (KEEP_TRUSTED) {
            const long long index = image_index(layout.box_x + x + n, layout.box_y + y, layout.box_z + z, layout);
            const float trust = load_sample(signal + index, certainty + index, n < voxels, layout).certainty;
            if (trust > 0) {
                const float given = (float)signal[index];
                results.value[n] = trust >= 1 ? given : results.value[n] + trust * (given - results.value[n]);
            }
        }
    }
    if (empty && !*outputs.has_empty) *outputs.has_empty = 1;

    const long long index = flat_index(x, y, z, layout.box_width, layout.box_height);
    const bool aligned = layout.box_width % VOXELS == 0;
    if (WANTS_VALUE) store<VOXELS>(outputs.value, index, results.value, voxels, aligned);
    if (WANTS_GRADIENT) store<VOXELS>(outputs.gradient, index, results.gradient, voxels, aligned);
    if (WANTS_MAGNITUDE) store<VOXELS>(outputs.magnitude, index, results.magnitude, voxels, aligned);
    if (WANTS_HESSIAN) store<VOXELS>(outputs.hessian, index, results.hessian, voxels, aligned);
    if (WANTS_LAPLACIAN) store<VOXELS>(outputs.laplacian, index, results.laplacian, voxels, aligned);
    if (WANTS_COEFFICIENTS) store<VOXELS>(outputs.coefficients, index, results.coefficients, voxels, aligned);
    if (WANTS_CERTAINTY) store<VOXELS>(outputs.certainty, index, results.certainty, voxels, aligned);
}
