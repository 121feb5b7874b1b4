// Dense alignment of a frame's pyramid I to a reference's R: the homography H that minimises a Cauchy cost of
// r(x) = I(x) - R(H x), by Gauss-Newton steps H <- H (1 + sum d_k G_k) over the generators G of `homography.py`.
// The slope is the mean of both images', which converges faster than either. The residuals' scale is their mean
// absolute value at the step before, and a weak spring holds the sum of the steps near zero.
//
// One block does one whole alignment, every level and step, so the host waits once and a batch costs no more than one.
#include "common.cuh"
#include "images.cuh"

constexpr int THREADS = 512, WARPS = THREADS / WARP;
constexpr int SUMS = 48;  // the upper triangle of [J'WJ | J'Wr], then sum |r| and the count, padded to halve evenly
constexpr int ABSOLUTE = 44, COUNT = 45;

struct Stiffness {
    float of[8];
};

// Value and slopes, per pixel, at view coordinates; NaN outside.
__device__ __forceinline__ float3 sample(const float* __restrict__ image, int side, float u, float v) {
    float x = to_pixels(u, side), y = to_pixels(v, side);
    const bool inside = x >= 0 && y >= 0 && x < side - 1 && y < side - 1;
    const int column = inside ? x : 0, row = inside ? y : 0;
    x -= column, y -= row, image += row * side + column;
    const float a = image[0], b = image[1], c = image[side], d = image[side + 1];
    const float top = a + x * (b - a), bottom = c + x * (d - c);
    return make_float3(inside ? top + y * (bottom - top) : UNKNOWN, b - a + y * (d - c - b + a), bottom - top);
}

// The reference's value at a point of the frame, and its slopes along the frame's axes, per pixel.
__device__ __forceinline__ float3 slopes(const float* __restrict__ reference, int side, const Homography& h, float x,
                                         float y) {
    const float3 p = h(x, y), other = sample(reference, side, p.x, p.y);
    const float tilt = other.y * p.x + other.z * p.y;
    return make_float3(other.x, p.z * (other.y * h.m[0] + other.z * h.m[3] - tilt * h.m[6]),
                       p.z * (other.y * h.m[1] + other.z * h.m[4] - tilt * h.m[7]));
}

// This thread's share of the sums. The finest level is blurred enough for every other row to do.
__device__ __forceinline__ void accumulate(const float* __restrict__ image, const float* __restrict__ reference,
                                           int level, const Homography h, float cutoff, float (&sums)[SUMS]) {
    const int side = SIDE >> level, column = threadIdx.x & (side - 1), row_step = level ? 1 : 2;
    const float x = to_view(column, side), quarter = side / 4, inverse_cutoff = 1 / cutoff;
    if (column == 0 || column == side - 1) return;
#pragma unroll 2
    for (int row = 1 + threadIdx.x / side * row_step; row < side - 1; row += THREADS / side * row_step) {
        const float* at = image + row * side + column;
        const float own_x = at[1] - at[-1], own_y = at[side] - at[-side], y = to_view(row, side);
        const float3 other = slopes(reference, side, h, x, y);
        const float residual = at[0] - other.x;
        if (isnan(own_x + own_y + residual)) continue;
        const float gx = quarter * (0.5f * own_x + other.y), gy = quarter * (0.5f * own_y + other.z);
        const float radial = gx * x + gy * y, ratio = residual * inverse_cutoff,
                    weight = __fdividef(1.f, 1 + ratio * ratio);
        const float terms[9] = {gx,          gy,          gy * x - gx * y, radial, gx * x - gy * y, gx * y + gy * x,
                                -radial * x, -radial * y, residual};
        int sum = 0;
#pragma unroll
        for (int i = 0; i < 8; i++)
#pragma unroll
            for (int j = i; j < 9; j++) sums[sum++] += weight * terms[i] * terms[j];
        sums[ABSOLUTE] += fabsf(residual), sums[COUNT] += 1;
    }
}

// Lanes swap halves of their sums, so that a warp adds up all 48 in 48 shuffles rather than 240.
template <int HALF, int LANE_BIT>
__device__ __forceinline__ int fold(float (&sums)[SUMS]) {
    const bool upper = threadIdx.x & LANE_BIT;
#pragma unroll
    for (int i = 0; i < HALF; i++)
        sums[i] =
            (upper ? sums[HALF + i] : sums[i]) + __shfl_xor_sync(ALL_LANES, upper ? sums[i] : sums[HALF + i], LANE_BIT);
    return upper ? HALF : 0;
}

__device__ __forceinline__ void add_up(float (&sums)[SUMS], float* totals) {
    __shared__ float of_warp[WARPS][SUMS];
    int first = fold<24, 16>(sums);
    first += fold<12, 8>(sums);
    first += fold<6, 4>(sums);
    first += fold<3, 2>(sums);
#pragma unroll
    for (int i = 0; i < 3; i++) {
        sums[i] += __shfl_xor_sync(ALL_LANES, sums[i], 1);
        if (threadIdx.x % 2 == 0) of_warp[threadIdx.x / WARP][first + i] = sums[i];
    }
    __syncthreads();
    if (threadIdx.x < SUMS) {
        float total = 0;
        for (int warp = 0; warp < WARPS; warp++) total += of_warp[warp][threadIdx.x];
        totals[threadIdx.x] = total;
    }
    __syncthreads();
}

// Entry (i, j) of the normal equations, with the motions from `free` on left out; column 8 is the right-hand side.
__device__ __forceinline__ float entry(const float* totals, int i, int j, int free) {
    const int low = min(i, j), high = max(i, j);
    return i < free && (j < free || j == 8) ? totals[low * (19 - low) / 2 + high - low] : 0;
}

// Run by one warp, whose lane i holds row i for Gauss-Jordan elimination. Returns the largest part of the step.
__device__ __forceinline__ float take_step(const float* totals, float precision, int free, float stiffness,
                                           float& moved, Homography& h) {
    const int i = threadIdx.x % 8;
    float row[9], step[8], diagonal = 1, largest = 0;
#pragma unroll
    for (int j = 0; j < 9; j++) row[j] = precision * entry(totals, i, j, free) + (i == j ? stiffness : 0);
    if (i < free) row[8] -= stiffness * moved;
#pragma unroll
    for (int pivot = 0; pivot < 8; pivot++) {
        if (i == pivot) diagonal = row[pivot];
        const float ratio = row[pivot] / __shfl_sync(ALL_LANES, row[pivot], pivot), factor = i == pivot ? 0 : ratio;
#pragma unroll
        for (int j = pivot + 1; j < 9; j++) row[j] -= factor * __shfl_sync(ALL_LANES, row[j], pivot);
    }
    moved += row[8] / diagonal;
#pragma unroll
    for (int k = 0; k < 8; k++)
        step[k] = __shfl_sync(ALL_LANES, row[8] / diagonal, k), largest = fmaxf(largest, fabsf(step[k]));
    if (threadIdx.x == 0) {
        const float depth = h.m[8] + h.m[6] * step[0] + h.m[7] * step[1];
        for (float* m = h.m; m < h.m + 9; m += 3) {
            const float a = m[0], b = m[1], c = m[2];
            m[0] = (a + a * (step[3] + step[4]) + b * (step[5] + step[2]) + c * step[6]) / depth;
            m[1] = (b + a * (step[5] - step[2]) + b * (step[3] - step[4]) + c * step[7]) / depth;
            m[2] = (c + a * step[0] + b * step[1]) / depth;
        }
    }
    return largest;
}

// Eight neighbouring threads take one tile, on every other row.
__device__ __forceinline__ void compare(const float* __restrict__ image, const float* __restrict__ reference, int side,
                                        const Homography h, Fit& fit) {
    static_assert(THREADS == 8 * TILES * TILES, "eight threads a tile");
    const int tile = threadIdx.x / 8, width = side / TILES;
    float sums[4] = {};
    for (int row = tile / TILES * width, end = row + width; row < end; row += 2)
        for (int across = threadIdx.x % 8; across < width; across += 8) {
            const int column = tile % TILES * width + across;
            const float3 p = h(to_view(column, side), to_view(row, side));
            const float a = image[row * side + column], b = sample(reference, side, p.x, p.y).x;
            if (!isnan(a + b)) sums[0] += 1, sums[1] += a * a, sums[2] += b * b, sums[3] += a * b;
        }
    float mine = 0;
#pragma unroll
    for (int k = 0; k < 4; k++) {
        for (int gap = 4; gap; gap /= 2) sums[k] += __shfl_xor_sync(ALL_LANES, sums[k], gap);
        if (threadIdx.x % 8 == k) mine = sums[k];
    }
    if (threadIdx.x % 8 < 4) fit.tiles[tile][threadIdx.x % 8] = mine * 2 / (width * width);
}

extern "C" __global__ void __launch_bounds__(512)
    align(const float* __restrict__ pyramid, const Task* tasks, int finest, int coarsest, int freedoms,
          Stiffness stiffness, Fit* fits) {
    __shared__ Task task;
    __shared__ Homography h;
    __shared__ float totals[SUMS], largest;
    if (threadIdx.x == 0) {
        task = tasks[blockIdx.x];
        for (int k = 0; k < 9; k++) h.m[k] = task.start[k / 3][k % 3];
    }
    __syncthreads();
    float scale = 1, moved = 0, my_stiffness = 0;
#pragma unroll
    for (int k = 0; k < 8; k++) my_stiffness = threadIdx.x % 8 == k ? stiffness.of[k] : my_stiffness;

    for (int level = coarsest; level >= finest; level--)
        for (int step = 0; step < MAX_STEPS; step++) {
            float sums[SUMS] = {};
            accumulate(pyramid + level_start(level), task.reference + level_start(level), level, h,
                       float(OUTLIER_SCALE) * scale, sums);
            add_up(sums, totals);
            scale = fmaxf(totals[ABSOLUTE] / fmaxf(totals[COUNT], 1.f), 0.01f);
            const float precision = (level ? 1 : 2) / (float(PIXELS_PER_SAMPLE) * scale * scale);
            if (threadIdx.x < WARP) {
                const float size = take_step(totals, precision, min(freedoms, 8 - 2 * level), my_stiffness, moved, h);
                if (threadIdx.x == 0) largest = size;
            }
            __syncthreads();
            if (largest * (SIDE >> level) / 2 < float(SETTLED)) break;
        }

    Fit& fit = fits[blockIdx.x];
    if (threadIdx.x < 9) fit.matrix[threadIdx.x / 3][threadIdx.x % 3] = h.m[threadIdx.x];
    compare(pyramid + level_start(finest), task.reference + level_start(finest), SIDE >> finest, h, fit);
}

// One warp a tile, and a row of blocks for each task: the shift d that minimises the same cost of I(x) - R(H (x + d)),
// level by level. Its information is the product of the two images' slopes, to which their noise adds nothing.
extern "C" __global__ void __launch_bounds__(128)
    match(const float* __restrict__ pyramid, const Task* tasks, float* __restrict__ tiles) {
    enum { XX, XY, YY, PULL_X, PULL_Y, BOTH_XX, BOTH_XY, BOTH_YY, AT_X, AT_Y, RESIDUALS, PIXELS, TILE_SUMS };
    const int tile = blockIdx.x * blockDim.y + threadIdx.y;
    const Task task = tasks[blockIdx.y];
    Homography h;
    for (int k = 0; k < 9; k++) h.m[k] = task.start[k / 3][k % 3];
    float out[7] = {};
    for (int level = LEVELS - 2; level >= 0; level--) {
        const int side = SIDE >> level, width = side / TILES, window = max(width, MATCH_WINDOW);
        const int left = tile % TILES * width - (window - width) / 2, row_step = window / MATCH_WINDOW;
        const int top = tile / TILES * width - (window - width) / 2, column = left + threadIdx.x % window;
        const float *image = pyramid + level_start(level), *reference = task.reference + level_start(level);
        const float half = side / 2, x = to_view(column, side);
        const int end = column >= 1 && column < side - 1 ? min(top + window, side - 1) : 0;
        float scale = 1;
        for (int step = 0; step < MATCH_STEPS; step++) {
            float sums[TILE_SUMS] = {};
#pragma unroll 4
            for (int row = max(top, 1) + threadIdx.x / window * row_step; row < end; row += WARP / window * row_step) {
                const float* at = image + row * side + column;
                const float own_x = half / 2 * (at[1] - at[-1]), own_y = half / 2 * (at[side] - at[-side]);
                const float y = to_view(row, side);
                const float3 other = slopes(reference, side, h, x + out[2], y + out[3]);
                const float residual = at[0] - other.x, other_x = half * other.y, other_y = half * other.z;
                if (isnan(own_x + own_y + residual)) continue;
                const float ratio = residual / (float(OUTLIER_SCALE) * scale), weight = 1 / (1 + ratio * ratio);
                const float gx = (own_x + other_x) / 2, gy = (own_y + other_y) / 2, detail = gx * gx + gy * gy;
                const float terms[] = {gx * gx,         gx * gy,         gy * gy,
                                       gx * residual,   gy * residual,   own_x * other_x,
                                       (own_x * other_y + own_y * other_x) / 2,
                                       own_y * other_y, detail * x,      detail * y};
#pragma unroll
                for (int k = 0; k < RESIDUALS; k++) sums[k] += weight * terms[k];
                sums[RESIDUALS] += fabsf(residual), sums[PIXELS] += 1;
            }
#pragma unroll
            for (int k = 0; k < TILE_SUMS; k++) sums[k] = warp_sum(sums[k]);
            if (sums[PIXELS] < 0.3f * MATCH_WINDOW * window) {
                out[4] = out[5] = out[6] = 0;
                break;
            }
            scale = fmaxf(sums[RESIDUALS] / sums[PIXELS], 0.01f);
            const float precision = row_step / (float(PIXELS_PER_SAMPLE) * scale * scale), spring = MATCH_STIFFNESS;
            const float a = precision * sums[XX] + spring, b = precision * sums[XY], d = precision * sums[YY] + spring;
            const float e = precision * sums[PULL_X] - spring * out[2], f = precision * sums[PULL_Y] - spring * out[3];
            const float step_x = (d * e - b * f) / (a * d - b * b), step_y = (a * f - b * e) / (a * d - b * b);
            const float detail = sums[XX] + sums[YY] + 1e-9f;
            out[0] = sums[AT_X] / detail, out[1] = sums[AT_Y] / detail, out[2] += step_x, out[3] += step_y;
#pragma unroll
            for (int k = 0; k < 3; k++) out[4 + k] = precision * sums[BOTH_XX + k];
            if (fmaxf(fabsf(step_x), fabsf(step_y)) * half < float(SETTLED)) break;
        }
    }
#pragma unroll
    for (int k = 0; k < 7; k++)
        if (threadIdx.x == k) tiles[(blockIdx.y * TILES * TILES + tile) * 7 + k] = out[k];
}

// One thread a pixel of the pyramid. The scene cancels in the residual; what is always there belongs to the camera.
extern "C" __global__ void learn_pattern(const float* __restrict__ pyramid, const float* __restrict__ reference,
                                         Homography h, float rate, float* __restrict__ pattern) {
    const int index = blockIdx.x * blockDim.x + threadIdx.x;
    int level = 0;
    while (index >= level_start(level + 1)) level++;
    const int side = SIDE >> level, within = index - level_start(level);
    const float3 p = h(to_view(within % side, side), to_view(within / side, side));
    const float residual = pyramid[index] - sample(reference + level_start(level), side, p.x, p.y).x;
    if (!isnan(residual)) pattern[index] += rate * residual;
}
