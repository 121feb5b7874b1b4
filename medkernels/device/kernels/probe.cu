// Shows that compiling, copying and launching work: one block sums one value a thread.
#include "common.cuh"

extern "C" __global__ void sum(const int* values, int* total) {
    const int result = block_sum(values[threadIdx.x]);
    if (threadIdx.x == 0) *total = result;
}
