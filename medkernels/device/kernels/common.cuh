// Sums and extremes across a warp or a block. Each combines in a fixed order, so results repeat exactly.
// Every thread of the warp or block must take part, and every thread gets the result.
#pragma once

constexpr int WARP = 32;
constexpr unsigned ALL_LANES = 0xffffffffu;

template <class T>
__device__ __forceinline__ T warp_sum(T value) {
#pragma unroll
    for (int step = WARP / 2; step > 0; step /= 2) value += __shfl_xor_sync(ALL_LANES, value, step);
    return value;
}

template <class T>
__device__ __forceinline__ T warp_max(T value) {
#pragma unroll
    for (int step = WARP / 2; step > 0; step /= 2) value = max(value, __shfl_xor_sync(ALL_LANES, value, step));
    return value;
}

// The block must hold a whole number of warps.
template <class T, class AcrossWarp>
__device__ __forceinline__ T block_reduce(T value, T neutral, AcrossWarp across_warp) {
    __shared__ T of_warp[WARP];
    const int thread = threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z);
    const int warps = blockDim.x * blockDim.y * blockDim.z / WARP, lane = thread % WARP;
    value = across_warp(value);
    __syncthreads();  // an earlier call may still be reading
    if (lane == 0) of_warp[thread / WARP] = value;
    __syncthreads();
    return across_warp(lane < warps ? of_warp[lane] : neutral);
}

template <class T>
__device__ __forceinline__ T block_sum(T value) {
    return block_reduce(value, T(0), [](T part) { return warp_sum(part); });
}

// `lowest` is no greater than any value.
template <class T>
__device__ __forceinline__ T block_max(T value, T lowest) {
    return block_reduce(value, lowest, [](T part) { return warp_max(part); });
}
