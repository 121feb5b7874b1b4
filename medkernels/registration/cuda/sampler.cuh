// Reading a moving spline at the fixed voxels' positions, and the adjoint. A term that fuses its own work with either
// passes it as a function.
//
// `rows` [z, y, nodes] is the transform's spline, already evaluated along z and y; `along_x` holds five floats a voxel,
// its first node and four weights. `samples` [z, y, x] has the moving image's (gradient, value). `marks` is EXCLUDED
// at the voxels that take no part. backend.py describes `Mapping`.
#pragma once
#include "common.cuh"
#include "spline.cuh"

__device__ __forceinline__ float4 moving_position(const float4* __restrict__ nodes, const float* __restrict__ along_x,
                                                  const Mapping& mapping, float4 row_origin, int x) {
    const float* w = along_x + 5 * x;
    nodes += (int)w[0];
    const float4 shift = nodes[0] * w[1] + nodes[1] * w[2] + nodes[2] * w[3] + nodes[3] * w[4];
    return row_origin + mapping.per_voxel[0] * (float)x + mapping.per_mm * shift;
}

__device__ __forceinline__ float4 row_origin(const Mapping& mapping, int row, int height) {
    return mapping.origin + mapping.per_voxel * vec(0.f, row % height, row / height);
}

// A step is a tile of a slice, with a thread for each voxel, and a block takes `block_steps` of them. It walks along z,
// so three of the four planes of taps are still in the cache. `stride` is the length of the spline's rows.
// It calls `visit(mark, value)` for each sample.
template <class Visit>
__device__ __forceinline__ void sample_tiles(uint3 first_block, const float4* __restrict__ rows,
                                             const float* __restrict__ along_x, const Mapping& mapping, int3 size,
                                             int nodes, int block_steps, const float* __restrict__ spline,
                                             int stride, const unsigned char* __restrict__ marks,
                                             float4* __restrict__ samples, Visit visit) {
    const int plane = stride * ((int)mapping.last.y + 4);
    const int across = (size.x + WARP - 1) / WARP, tiles = across * ((size.y + blockDim.y - 1) / blockDim.y);
    int step = (first_block.x + blockIdx.x) * block_steps;
    const int stop = min(step + block_steps, tiles * size.z);
    while (step < stop) {
        const int tile = step / size.z, first = step - tile * size.z, end = min(size.z, first + stop - step);
        const int x = tile % across * WARP + threadIdx.x, y = tile / across * blockDim.y + threadIdx.y;
        step += end - first;
        if (x >= size.x || y >= size.y) continue;
        for (int z = first; z < end; ++z) {
            const int row = z * size.y + y, at = row * size.x + x;
            const int mark = marks[at];
            const float4 origin = mapping.origin + mapping.per_voxel * vec(0.f, y, z);
            const float4 position = moving_position(rows + (long long)row * nodes, along_x, mapping, origin, x);
            if (mark == EXCLUDED) continue;
            const float4 held = clamp(position, vec(0.f, 0.f, 0.f), mapping.last);
            const float4 value = samples[at] = tricubic(spline, stride, plane, held);
            visit(mark, value.w);
        }
    }
}

// The adjoint along x. A thread sums the forces of one cell of one row onto the cell's four nodes, and a node gathers
// its four cells by shuffles: so a warp's first three lanes only repeat the cells before it. A row's last three cells
// are empty, which keeps rows apart. `slope_of(voxel, mark, value)` is the cost's derivative by a sample.
template <class Slope>
__device__ __forceinline__ void carry_back_rows(uint3 first_block, const float* __restrict__ along_x,
                                                const int* __restrict__ cell_starts, const Mapping& mapping, int width,
                                                int nodes, long long cells, const unsigned char* __restrict__ marks,
                                                const float4* __restrict__ samples, bool add,
                                                float4* __restrict__ rows, Slope slope_of) {
    const long long warp = (long long)(first_block.x + blockIdx.x) * blockDim.y + threadIdx.y;
    const long long cell = warp * (WARP - 3) + threadIdx.x - 3;
    float4 sums[4] = {};
    if (cell >= 0 && cell < cells) {
        const unsigned row = (unsigned)cell / nodes, node = (unsigned)cell - row * nodes;
        const int stop = cell_starts[node + 1];
#pragma unroll 4
        for (int x = cell_starts[node]; x < stop; ++x) {
            const int at = row * width + x, mark = marks[at];
            const float4 value = samples[at];
            const float slope = slope_of(at, mark, value.w);
#pragma unroll
            for (int k = 0; k < 4; ++k) sums[k] = sums[k] + value * (slope * along_x[5 * x + 1 + k]);
        }
    }
    float4 force = sums[0];
#pragma unroll
    for (int k = 1; k < 4; ++k)
        force = force + vec(__shfl_up_sync(ALL_LANES, sums[k].x, k), __shfl_up_sync(ALL_LANES, sums[k].y, k),
                            __shfl_up_sync(ALL_LANES, sums[k].z, k));
    force = vec(dot(mapping.per_mm[0], force), dot(mapping.per_mm[1], force), dot(mapping.per_mm[2], force));
    if (threadIdx.x >= 3 && cell < cells) rows[cell] = add ? rows[cell] + force : force;
}
