// The separable filter within a slice: moments along y and x, then the solve. In 3D it reads the sums of depth.cu;
// slice by slice it reads the image itself.
//
// A block takes `span` tiles of TILE_X by TILE_Y voxels, from left to right. For each, a thread first walks ROWS voxels
// down a column, and leaves their y moments in shared memory, laid out [channel][y][x]. Then it takes RUN neighbours
// along x, reads their window in vector loads, and keeps every moment in registers for the solve. The columns that two
// tiles share are moved to the left, so only the first tile sums a border.
#include "moments.cuh"
#include "separable.cuh"

constexpr int THREADS = TILE_X * TILE_Y / ROWS;
constexpr int BORDER = 2 * RADIUS_X, PITCH = (TILE_X + BORDER + 3) / 4 * 4;
constexpr int TALL = ROWS + 2 * RADIUS_Y;
constexpr int WIDE = (RUN + BORDER + RUN - 1) / RUN * RUN;

// The channels are the moments z^k y^j of r and then of r s, each by k and then j.
__device__ constexpr int channels_before(int powers, int k) { return triangle(powers) - triangle(powers - k); }
constexpr int SIGNAL_CHANNEL = channels_before(CERTAINTY_POWERS, depth_powers(CERTAINTY_POWERS));
constexpr int LINES = TILE_Y * (SIGNAL_CHANNEL + channels_before(SIGNAL_POWERS, depth_powers(SIGNAL_POWERS)));
__device__ constexpr int channel(bool of_signal, int k, int j) {
    return of_signal * SIGNAL_CHANNEL + channels_before(powers_of(of_signal), k) + j;
}

template <bool OF_SIGNAL>
__device__ __forceinline__ void sum_along_y(const float (&column)[TALL], const AlongY& along_y, int k, float* field) {
    constexpr int POWERS = powers_of(OF_SIGNAL);
#pragma unroll
    for (int row = 0; row < ROWS; ++row) {
        float sums[POWERS];
        correlate<OF_SIGNAL, UNIT_WEIGHTS && DIMS == 3>(column + row, along_y, POWERS - k, sums);
#pragma unroll
        for (int j = 0; j < POWERS; ++j)
            if (k + j < POWERS) field[(channel(OF_SIGNAL, k, j) * TILE_Y + row) * PITCH] = sums[j];
    }
}

template <bool OF_SIGNAL>
__device__ __forceinline__ void sum_depth_channels(const float* __restrict__ top, const AlongY& along_y, float* field) {
#pragma unroll
    for (int k = 0; k < powers_of(OF_SIGNAL); ++k) {
        float column[TALL];
#pragma unroll
        for (int i = 0; i < TALL; ++i) column[i] = top[i * DEPTH_ROW + (OF_SIGNAL * CERTAINTY_POWERS + k) * STRIP];
        sum_along_y<OF_SIGNAL>(column, along_y, k, field);
    }
}

// Asks for the sums that a tile adds, from the first of them, so that they arrive while the tile before it is solved.
__device__ __forceinline__ void prefetch_tile(const float* first, int rows) {
    constexpr int STRIP_LINES = (TILE_Y + 2 * RADIUS_Y) * AXIS_CHANNELS, PER_STRIP = THREADS / (TILE_X / STRIP);
    const int line = threadIdx.x % PER_STRIP;
    first += (long long)(threadIdx.x / PER_STRIP) * rows * DEPTH_ROW + line * STRIP;
#pragma unroll
    for (int i = 0; i < STRIP_LINES; i += PER_STRIP)
        if (i + line < STRIP_LINES) prefetch(first + i * STRIP);
}

template <bool OF_SIGNAL>
__device__ __forceinline__ void sum_along_x(const float* field, const AlongX& along_x, float (&moments)[RUN][MOMENTS]) {
    constexpr int POWERS = powers_of(OF_SIGNAL), FIRST = OF_SIGNAL ? SIGNAL_MOMENT : 0;
#pragma unroll
    for (int k = 0; k < depth_powers(POWERS); ++k) {
#pragma unroll
        for (int j = 0; j < POWERS; ++j) {
            if (k + j >= POWERS) continue;
            float window[WIDE];
#pragma unroll
            for (int i = 0; i < WIDE; i += RUN) {
                const auto run = *(const Floats<RUN>*)(field + channel(OF_SIGNAL, k, j) * TILE_Y * PITCH + i);
#pragma unroll
                for (int n = 0; n < RUN; ++n) window[i + n] = run.values[n];
            }
#pragma unroll
            for (int n = 0; n < RUN; ++n)
                correlate<OF_SIGNAL, UNIT_WEIGHTS>(window + n, along_x, POWERS - k - j,
                                                   moments[n] + FIRST + moment(POWERS, k, j, 0));
        }
    }
}

// Waits until the block is done with a tile, and moves the last BORDER columns of each line to its start.
__device__ __forceinline__ void move_border(float4* lines) {
    constexpr int TURNS = (LINES + THREADS - 1) / THREADS;
    float2 held[TURNS][RADIUS_X + 1];  // one more, since the radius may be 0
    float2* const line = (float2*)(lines + threadIdx.x * (PITCH / 4));
#pragma unroll
    for (int turn = 0; turn < TURNS; ++turn) {
#pragma unroll
        for (int i = 0; i < RADIUS_X; ++i)
            if (turn * THREADS + threadIdx.x < LINES) held[turn][i] = line[(turn * THREADS * PITCH + TILE_X) / 2 + i];
    }
    __syncthreads();
#pragma unroll
    for (int turn = 0; turn < TURNS; ++turn) {
#pragma unroll
        for (int i = 0; i < RADIUS_X; ++i)
            if (turn * THREADS + threadIdx.x < LINES) line[turn * THREADS * PITCH / 2 + i] = held[turn][i];
    }
}

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS)
    fit_plane(uint3 first_block, const Signal* __restrict__ signal, const Certainty* __restrict__ certainty,
              const float* __restrict__ depth_sums, Outputs outputs, Layout layout, int span, int lead, int strips,
              int rows, AlongY along_y, AlongX along_x, Fit fit) {
    extern __shared__ float4 shared[];
    float* const field = (float*)shared;
    const int first_x = (first_block.x + blockIdx.x) * span * TILE_X, tile_y = (first_block.y + blockIdx.y) * TILE_Y;
    const int stop_x = min(first_x + span * TILE_X, layout.box_width), z = first_block.z + blockIdx.z;

#pragma unroll 1
    for (int tile_x = first_x; tile_x < stop_x; tile_x += TILE_X) {
        if (tile_x > first_x) move_border(shared);
#pragma unroll 1
        for (int column = BORDER + threadIdx.x % TILE_X; column >= (tile_x > first_x ? BORDER : 0); column -= TILE_X) {
            const int row = threadIdx.x / TILE_X * ROWS, at = row * PITCH + column;
            if (DIMS == 3) {
                const float* top = depth_sums + depth_index(z, tile_y + row, lead + tile_x + column, strips, rows);
                sum_depth_channels<false>(top, along_y, field + at);
                sum_depth_channels<true>(top, along_y, field + at);
            } else {
                const int x = layout.box_x + tile_x + column - RADIUS_X, y = layout.box_y + tile_y + row - RADIUS_Y;
                const long long top = image_index(x, y, layout.box_z + z, layout);
                const unsigned height = is_within(x, layout.width) ? layout.height : 0;
                float r[TALL], rs[TALL];
                load_column(signal + top, certainty + top, layout.width, y, height, layout, r, rs);
                sum_along_y<false>(r, along_y, 0, field + at);
                sum_along_y<true>(rs, along_y, 0, field + at);
            }
        }
        if (DIMS == 3 && tile_x + TILE_X < stop_x)
            prefetch_tile(depth_sums + depth_index(z, tile_y, lead + tile_x + TILE_X + BORDER, strips, rows), rows);
        __syncthreads();

#pragma unroll 1
        for (int row = threadIdx.x / (TILE_X / RUN); row < TILE_Y; row += THREADS / (TILE_X / RUN)) {
            const int column = threadIdx.x % (TILE_X / RUN) * RUN;
            if (tile_x + column >= layout.box_width || tile_y + row >= layout.box_height) break;
            float moments[RUN][MOMENTS];
            sum_along_x<false>(field + row * PITCH + column, along_x, moments);
            sum_along_x<true>(field + row * PITCH + column, along_x, moments);
            Results<RUN> results;
#pragma unroll
            for (int n = 0; n < RUN; ++n) fit_moments(moments[n], fit, layout, results, n);
            store_results(results, tile_x + column, tile_y + row, z, signal, certainty, outputs, layout);
        }
    }
}
