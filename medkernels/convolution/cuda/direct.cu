// Normalized convolution by direct sums, for any applicability and basis.
//
// A block computes 32 by TILE_Y voxels of one slice, and a thread ROWS of them down a column. The window is taken in
// layers: each of its slices, in BANDS bands of BAND_COLUMNS columns if shared memory cannot hold it whole. For each
// layer the block puts r and r s of its tile and border in shared memory, laid out [y][x], and after them that layer's
// runs of `table`. A run is TAPS taps down a column: its samples are read once, and each of its RUN_FLOATS entries
// serves ROWS voxels, so that loads stay fewer than the multiplications can hide.
//
// `starts` is where each run begins in the tile, and `first_run` where each layer's runs begin. Runs without weight
// are left out. With CARRIES, a launch takes only some layers, and sums wait in `carried` [block][sum][thread].
#include "fit.cuh"

constexpr int TILE_X = 32, THREADS = TILE_X * TILE_Y / ROWS;
constexpr int PITCH = TILE_X + BAND_COLUMNS - 1, TALL = ROWS + TAPS - 1;

#if OF_MOMENTS
// A run is a whole column, and its entries are a. Its moments along y are summed first, and then serve every power of
// x and z: a quadratic fit takes 6 operations a tap, where the products of its functions take 27, or 65 in 3D.
#include "moments.cuh"
constexpr int SUMS = MOMENTS;

__device__ __forceinline__ float raised(float x, int power) {
    return (power > 0 ? x : 1.0f) * (power > 1 ? x : 1.0f) * (power > 2 ? x : 1.0f) * (power > 3 ? x : 1.0f);
}

template <int POWERS>
__device__ __forceinline__ void add_moments(const float* column, const float* a, float x, float z, float* moments) {
    float along_y[POWERS] = {};
    if (RADIUS_Y == 0) along_y[0] = a[0] * column[0];
#pragma unroll
    for (int y = 1; y <= RADIUS_Y; ++y) {
        const float below = a[RADIUS_Y + y] * column[RADIUS_Y + y];
        const float even = fmaf(a[RADIUS_Y - y], column[RADIUS_Y - y], below);
        const float odd = fmaf(-a[RADIUS_Y - y], column[RADIUS_Y - y], below);
#pragma unroll
        for (int j = 0; j < POWERS; ++j) {
            const float pair = j % 2 ? odd : even;
            along_y[j] = y == 1 ? pair : fmaf(raised(y, j), pair, along_y[j]);
        }
        if (y == 1) along_y[0] = fmaf(a[RADIUS_Y], column[RADIUS_Y], along_y[0]);
    }
#pragma unroll
    for (int k = 0; k < depth_powers(POWERS); ++k) {
#pragma unroll
        for (int j = 0; j < POWERS; ++j) {
#pragma unroll
            for (int i = 0; i < POWERS; ++i)
                if (k + j + i < POWERS) moments[moment(POWERS, k, j, i)] += raised(z, k) * raised(x, i) * along_y[j];
        }
    }
}

__device__ __forceinline__ void add_run(const float (&r)[TALL], const float (&rs)[TALL], const float4* quads, float x,
                                        float z, float (&sums)[ROWS][SUMS]) {
    float a[RUN_FLOATS];
#pragma unroll
    for (int i = 0; i < RUN_FLOATS; i += 4) {
        const float4 quad = quads[i / 4];
        a[i] = quad.x, a[i + 1] = quad.y, a[i + 2] = quad.z, a[i + 3] = quad.w;
    }
#pragma unroll
    for (int n = 0; n < ROWS; ++n) {
        add_moments<CERTAINTY_POWERS>(r + n, a, x, z, sums[n]);
        add_moments<SIGNAL_POWERS>(rs + n, a, x, z, sums[n] + SIGNAL_MOMENT);
    }
}

__device__ __forceinline__ void fit_sums(const float (&sums)[SUMS], const Fit& fit, const Layout& layout,
                                         Results<1>& results) {
    fit_moments(sums, fit, layout, results, 0);
}
#else
// A tap's entries are a, then a b_i b_j for j <= i, then a b_i.
constexpr int OF_CERTAINTY = 1 + COUNT * (COUNT + 1) / 2, SUMS = OF_CERTAINTY + COUNT;

__device__ __forceinline__ void add_run(const float (&r)[TALL], const float (&rs)[TALL], const float4* quads, float,
                                        float, float (&sums)[ROWS][SUMS]) {
#pragma unroll
    for (int first = 0; first < RUN_FLOATS; first += 4) {
        const float4 quad = quads[first / 4];
        const float entries[4] = {quad.x, quad.y, quad.z, quad.w};
#pragma unroll
        for (int i = first; i < first + 4 && i < TAPS * SUMS; ++i) {
            const int tap = i / SUMS, k = i % SUMS;
#pragma unroll
            for (int n = 0; n < ROWS; ++n)
                sums[n][k] = fmaf(entries[i % 4], k < OF_CERTAINTY ? r[tap + n] : rs[tap + n], sums[n][k]);
        }
    }
}

__device__ __forceinline__ void fit_sums(const float (&sums)[SUMS], const Fit& fit, const Layout& layout,
                                         Results<1>& results) {
    float normal[COUNT][COUNT], c[COUNT];
#pragma unroll
    for (int i = 0; i < COUNT; ++i) {
        c[i] = sums[OF_CERTAINTY + i];
#pragma unroll
        for (int j = 0; j <= i; ++j) normal[i][j] = sums[1 + i * (i + 1) / 2 + j];
    }
    fit_voxel(POLYNOMIAL ? normal[0][0] : sums[0], normal, c, fit, layout, results, 0);
}
#endif

// Fills the tile from the image, where it starts at (x, y, z). Each thread reads pieces of columns.
__device__ __forceinline__ void load_tile(const Signal* __restrict__ signal, const Certainty* __restrict__ certainty,
                                          int x, int y, int z, const Layout& layout, float2* tile) {
    constexpr int LONGEST = 16, AT_ONCE = THREADS > PITCH ? THREADS / PITCH : 1;
    constexpr int PIECES = (TILE_ROWS + AT_ONCE * LONGEST - 1) / (AT_ONCE * LONGEST) * AT_ONCE;
    constexpr int LENGTH = (TILE_ROWS + PIECES - 1) / PIECES;
#pragma unroll 1
    for (int item = threadIdx.x; item < PIECES * PITCH; item += THREADS) {
        const int column = item % PITCH, row = item / PITCH * LENGTH;
        const long long top = image_index(x + column, y + row, z, layout);
        const unsigned height = is_within(x + column, layout.width) ? layout.height : 0;
        float r[LENGTH], rs[LENGTH];
        load_column(signal + top, certainty + top, layout.width, y + row, height, layout, r, rs);
#pragma unroll
        for (int i = 0; i < LENGTH; ++i)
            if (row + i < TILE_ROWS) tile[(row + i) * PITCH + column] = make_float2(r[i], rs[i]);
    }
}

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS)
    fit_direct(uint3 first_block, const Signal* __restrict__ signal, const Certainty* __restrict__ certainty,
               const float4* __restrict__ table, const int* __restrict__ starts, const int* __restrict__ first_run,
               Outputs outputs, Layout layout, int radius_z, Fit fit, int first_layer, int stop_layer,
               float* __restrict__ carried) {
    extern __shared__ float4 shared[];
    float2* const tile = (float2*)shared;
    const int tile_x = (first_block.x + blockIdx.x) * TILE_X, tile_y = (first_block.y + blockIdx.y) * TILE_Y;
    const int slice = first_block.z + blockIdx.z;
    const int column = threadIdx.x % TILE_X, row = threadIdx.x / TILE_X * ROWS;
    const long long block = ((long long)blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
    const long long own = block * (ROWS * SUMS * THREADS) + threadIdx.x;
    float sums[ROWS][SUMS] = {};
    if (CARRIES && first_layer > 0) {
#pragma unroll
        for (int i = 0; i < ROWS * SUMS; ++i) sums[i / SUMS][i % SUMS] = carried[own + i * THREADS];
    }

    for (int layer = first_layer; layer < stop_layer; ++layer) {
        const int offset_x = layer % BANDS * BAND_COLUMNS - RADIUS_X, offset_z = layer / BANDS - radius_z;
        const int z = layout.box_z + slice + offset_z, first = first_run[layer], stop = first_run[layer + 1];
        if (z < 0 || z >= layout.depth || first == stop) continue;
        __syncthreads();
        const int x = layout.box_x + tile_x + offset_x, y = layout.box_y + tile_y - RADIUS_Y;
        load_tile(signal, certainty, x, y, z, layout, tile);
        float4* const staged = shared + (TILE_ROWS * PITCH + 1) / 2;
        for (int i = threadIdx.x; i < (stop - first) * (RUN_FLOATS / 4); i += THREADS)
            staged[i] = table[first * (RUN_FLOATS / 4) + i];
        __syncthreads();

#pragma unroll 1
        for (int run = first; run < stop; ++run) {
            const int start = starts[run];
            float r[TALL], rs[TALL];
#pragma unroll
            for (int i = 0; i < TALL; ++i) {
                const float2 sample = tile[(row + i) * PITCH + column + start];
                r[i] = sample.x, rs[i] = sample.y;
            }
            add_run(r, rs, staged + (run - first) * (RUN_FLOATS / 4), offset_x + start, offset_z, sums);
        }
    }
    if (CARRIES && stop_layer < (2 * radius_z + 1) * BANDS) {
#pragma unroll
        for (int i = 0; i < ROWS * SUMS; ++i) carried[own + i * THREADS] = sums[i / SUMS][i % SUMS];
        return;
    }

#pragma unroll
    for (int n = 0; n < ROWS; ++n) {
        if (tile_x + column >= layout.box_width || tile_y + row + n >= layout.box_height) continue;
        Results<1> results;
        fit_sums(sums[n], fit, layout, results);
        store_results(results, tile_x + column, tile_y + row + n, slice, signal, certainty, outputs, layout);
    }
}
