// Costs are summed as integers, so that the order of the blocks does not matter.
#pragma once
#include "common.cuh"

// Every thread of a block of one dimension must call it.
__device__ __forceinline__ void add_to_tally(float cost, unsigned long long* __restrict__ tally) {
    cost = fminf(block_sum(cost), MOST_COST);
    if (threadIdx.x == 0 && cost) atomicAdd(tally, (unsigned long long)(long long)(cost * TALLY_ONE));
}
