// The separable filter in 3D in one pass, for windows whose slices fit a thread's registers.
//
// A block takes TILE_X by TILE_Y voxels through `span` slices, SLICES at a time. First each thread walks down one
// column of the tile or its border in one of these slices, and leaves the y moments in shared memory. Then each thread
// takes one voxel of the tile. It sums along x, keeps the result for as long as the window holds that slice, sums what
// it keeps along z, and solves. No sum goes through device memory, whose speed bounds depth.cu and plane.cu.
#include "moments.cuh"
#include "separable.cuh"

constexpr int THREADS = TILE_X * TILE_Y;
constexpr int COLUMNS = TILE_X + 2 * RADIUS_X, TALL = TILE_Y + 2 * RADIUS_Y, DEEP = SLICES + 2 * RADIUS_Z;
// A slice's moments y^j x^i, of r and then of r s.
constexpr int SIGNAL_KEPT = triangle(CERTAINTY_POWERS), KEPT = SIGNAL_KEPT + triangle(SIGNAL_POWERS);
// Slices are taken in whole turns, so a few more than the window needs may come before the first fit.
constexpr int LEAD = (2 * RADIUS_Z + SLICES - 1) / SLICES * SLICES;

// The y moments of a voxel lie together, to be read in two vectors.
constexpr int FRONT = AXIS_CHANNELS > 4 ? 4 : 1, BACK = AXIS_CHANNELS - FRONT;
struct Tile {
    Floats<FRONT> front[SLICES][TILE_Y][COLUMNS];
    Floats<BACK> back[SLICES][TILE_Y][COLUMNS];
};

template <int LENGTH>
__device__ __forceinline__ Floats<LENGTH> floats(const float* values) {
    Floats<LENGTH> packed;
#pragma unroll
    for (int i = 0; i < LENGTH; ++i) packed.values[i] = values[i];
    return packed;
}

// Each column asks for one voxel of the next slices. Between them they reach nearly every line that is needed.
__device__ __forceinline__ void prefetch_sample(const Signal* signal, const Certainty* certainty, int x, int y, int z,
                                                const Layout& layout) {
    if (is_within(x, layout.width) && is_within(z, layout.depth) && is_within(y, layout.height)) {
        const long long index = image_index(x, y, z, layout);
        prefetch(signal + index);
        if (HAS_CERTAINTY) prefetch(certainty + index);
    }
}

// window[j] is the moment y^j along the row.
template <bool OF_SIGNAL>
__device__ __forceinline__ void sum_along_x(const float (*window)[2 * RADIUS_X + 1], const AlongX& along_x, int slice,
                                            float (*kept)[DEEP]) {
    constexpr int POWERS = powers_of(OF_SIGNAL);
#pragma unroll
    for (int j = 0; j < POWERS; ++j) {
        float sums[POWERS];
        correlate<OF_SIGNAL, UNIT_WEIGHTS>(window[j], along_x, POWERS - j, sums);
#pragma unroll
        for (int i = 0; i < POWERS; ++i)
            if (j + i < POWERS) kept[moment(POWERS, 0, j, i)][2 * RADIUS_Z + slice] = sums[i];
    }
}

template <bool OF_SIGNAL>
__device__ __forceinline__ void sum_along_z(const float (*kept)[DEEP], const AlongZ& along_z, int slice,
                                            float* moments) {
    constexpr int POWERS = powers_of(OF_SIGNAL);
#pragma unroll
    for (int j = 0; j < POWERS; ++j) {
#pragma unroll
        for (int i = 0; i < POWERS; ++i) {
            if (j + i >= POWERS) continue;
            float sums[POWERS];
            correlate<OF_SIGNAL, UNIT_WEIGHTS>(kept[moment(POWERS, 0, j, i)] + slice, along_z, POWERS - j - i, sums);
#pragma unroll
            for (int k = 0; k < POWERS; ++k)
                if (k + j + i < POWERS) moments[moment(POWERS, k, j, i)] = sums[k];
        }
    }
}

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS)
    fit_volume(uint3 first_block, const Signal* __restrict__ signal, const Certainty* __restrict__ certainty,
               Outputs outputs, Layout layout, int span, AlongZ along_z, AlongY along_y, AlongX along_x, Fit fit) {
    extern __shared__ float4 shared[];
    Tile& tile = *(Tile*)shared;
    const int tile_x = (first_block.x + blockIdx.x) * TILE_X, tile_y = (first_block.y + blockIdx.y) * TILE_Y;
    const int first_z = (first_block.z + blockIdx.z) * span, stop_z = min(first_z + span, layout.box_depth);
    const int column = threadIdx.x % TILE_X, row = threadIdx.x / TILE_X, x = tile_x + column, y = tile_y + row;
    float kept[KEPT][DEEP] = {};
    // Slices before the image add nothing.
    const int lead = min(LEAD, (layout.box_z + first_z + RADIUS_Z + SLICES - 1) / SLICES * SLICES);

#pragma unroll 1
    for (int z = first_z - lead; z < stop_z; z += SLICES) {
        __syncthreads();
#pragma unroll 1
        for (int item = threadIdx.x; item < SLICES * COLUMNS; item += THREADS) {
            const int across = item % COLUMNS, slice = item / COLUMNS;
            const int image_x = layout.box_x + tile_x + across - RADIUS_X, image_y = layout.box_y + tile_y - RADIUS_Y;
            const int image_z = layout.box_z + z + slice + RADIUS_Z;
            prefetch_sample(signal, certainty, image_x, image_y + across % TALL, image_z + SLICES, layout);
            const bool inside = is_within(image_x, layout.width) && is_within(image_z, layout.depth);
            const long long top = image_index(image_x, image_y, image_z, layout);
            const unsigned height = inside ? layout.height : 0;
            float r[TALL], rs[TALL];
            load_column(signal + top, certainty + top, layout.width, image_y, height, layout, r, rs);
#pragma unroll
            for (int down = 0; down < TILE_Y; ++down) {
                float sums[AXIS_CHANNELS];
                correlate<false, false>(r + down, along_y, CERTAINTY_POWERS, sums);
                correlate<true, false>(rs + down, along_y, SIGNAL_POWERS, sums + CERTAINTY_POWERS);
                tile.front[slice][down][across] = floats<FRONT>(sums);
                tile.back[slice][down][across] = floats<BACK>(sums + FRONT);
            }
        }
        __syncthreads();

#pragma unroll
        for (int slice = 0; slice < SLICES; ++slice) {
            float window[AXIS_CHANNELS][2 * RADIUS_X + 1];
#pragma unroll
            for (int i = 0; i <= 2 * RADIUS_X; ++i) {
                const auto front = tile.front[slice][row][column + i];
                const auto back = tile.back[slice][row][column + i];
#pragma unroll
                for (int c = 0; c < AXIS_CHANNELS; ++c)
                    window[c][i] = c < FRONT ? front.values[c] : back.values[c - FRONT];
            }
            sum_along_x<false>(window, along_x, slice, kept);
            sum_along_x<true>(window + CERTAINTY_POWERS, along_x, slice, kept + SIGNAL_KEPT);
        }
        if (z >= first_z && x < layout.box_width && y < layout.box_height) {
            Results<1> results[SLICES];
#pragma unroll
            for (int slice = 0; slice < SLICES; ++slice) {
                float moments[MOMENTS];
                sum_along_z<false>(kept, along_z, slice, moments);
                sum_along_z<true>(kept + SIGNAL_KEPT, along_z, slice, moments + SIGNAL_MOMENT);
                fit_moments(moments, fit, layout, results[slice], 0);
            }
#pragma unroll
            for (int slice = 0; slice < SLICES; ++slice)
                if (z + slice < stop_z)
                    store_results(results[slice], x, y, z + slice, signal, certainty, outputs, layout);
        }
#pragma unroll
        for (int c = 0; c < KEPT; ++c) {
#pragma unroll
            for (int i = 0; i < 2 * RADIUS_Z; ++i) kept[c][i] = kept[c][i + SLICES];
        }
    }
}
