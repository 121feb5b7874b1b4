// The first pass of the separable filter in 3D: moments of r and r s along z.
//
// A thread holds SLICES + 2 RADIUS_Z voxels of one (x, y) column in registers, and writes SLICES sums of each channel.
// A block covers one strip by BLOCK_ROWS rows of the box and its border. Blocks that follow each other in z are
// launched together, so the slices that they share come from the cache. `lead` columns before the border are
// unused, so that the columns which each tile of plane.cu adds are whole strips.
#include "separable.cuh"

// Floats that memory writes as one. Writing a part of them would have to read the rest.
constexpr int SECTOR = 8;

extern "C" __global__ void __launch_bounds__(STRIP* BLOCK_ROWS)
    depth_sums(uint3 first_block, const Signal* __restrict__ signal, const Certainty* __restrict__ certainty,
               float* __restrict__ sums, Layout layout, int lead, int border_x, int border_y, int strips, int rows,
               AlongZ along_z) {
    const int column = (first_block.y + blockIdx.y) * STRIP + threadIdx.x;
    const int row = (first_block.z + blockIdx.z) * BLOCK_ROWS + threadIdx.y;
    if (row >= rows || column < lead / SECTOR * SECTOR) return;
    const int first = (first_block.x + blockIdx.x) * SLICES;
    const int x = layout.box_x + column - lead - border_x, y = layout.box_y + row - border_y;
    const int z = layout.box_z + first - RADIUS_Z;
    const bool inside = x >= 0 && x < layout.width && y >= 0 && y < layout.height;
    const int plane = layout.width * layout.height;
    const long long start = image_index(x, y, z, layout);

    float r[SLICES + 2 * RADIUS_Z], rs[SLICES + 2 * RADIUS_Z];
    load_column(signal + start, certainty + start, plane, z, inside ? layout.depth : 0, layout, r, rs);
    float* out = sums + depth_index(first, row, column, strips, rows);
    const long long next_slice = depth_index(1, 0, 0, strips, rows);
#pragma unroll
    for (int k = 0; k < SLICES; ++k, out += next_slice) {
        float channels[AXIS_CHANNELS];
        correlate<false, false>(r + k, along_z, CERTAINTY_POWERS, channels);
        correlate<true, false>(rs + k, along_z, SIGNAL_POWERS, channels + CERTAINTY_POWERS);
        if (first + k < layout.box_depth) {
#pragma unroll
            for (int c = 0; c < AXIS_CHANNELS; ++c) out[c * STRIP] = channels[c];
        }
    }
}
