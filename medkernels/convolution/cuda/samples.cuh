// Reads an image and its certainty in their stored types. Arrays are dense and indexed [z][y][x].
//
// SIGNAL, CERTAINTY: the voxel types. HAS_CERTAINTY: 0 trusts every finite voxel. EXACT: the float that holds a SIGNAL.
// structs.py declares `Layout`.
#pragma once

struct Half {
    unsigned short bits;

    __device__ __forceinline__ operator float() const {
        const unsigned sign = (bits & 0x8000u) << 16, rest = (bits & 0x7fffu) << 13;
        // Scaling by 2^112 moves the exponent's bias, for subnormal halves too.
        if ((bits & 0x7c00u) != 0x7c00u) return __uint_as_float(sign | rest) * 5.192296858534828e33f;
        return __uint_as_float(sign | 0x7f800000u | rest);
    }
};

typedef SIGNAL Signal;
typedef CERTAINTY Certainty;

__device__ __forceinline__ bool is_within(int position, unsigned side) { return (unsigned)position < side; }

// A slice has at most 2^30 voxels, so 32 bits reach across it and its border.
__device__ __forceinline__ long long flat_index(int x, int y, int z, int width, int height) {
    return (long long)z * (width * height) + (y * width + x);
}

__device__ __forceinline__ long long image_index(int x, int y, int z, const Layout& layout) {
    return flat_index(x, y, z, layout.width, layout.height);
}

struct Sample {
    float certainty, weighted;  // r and r (s - offset)
};

// Both are 0 for a voxel that is missing, or not `inside`.
__device__ __forceinline__ Sample load_sample(const Signal* __restrict__ signal,
                                              const Certainty* __restrict__ certainty, bool inside,
                                              const Layout& layout) {
    const Signal stored = inside ? *signal : Signal();
    const float r = HAS_CERTAINTY ? (float)(inside ? *certainty : Certainty()) * layout.scale : (float)inside;
    const float s = (float)((EXACT)stored - (EXACT)layout.offset);
    const bool counts = r > MIN_CERTAINTY && fabsf(s) <= MAX_SIGNAL;
    return {counts ? r : 0.0f, counts ? r * s : 0.0f};
}

// Reads LENGTH voxels `stride` apart, from position `first` of an axis of `side` voxels; the pointers are at `first`.
template <int LENGTH>
__device__ __forceinline__ void load_column(const Signal* __restrict__ signal, const Certainty* __restrict__ certainty,
                                            int stride, int first, unsigned side, const Layout& layout,
                                            float (&r)[LENGTH], float (&rs)[LENGTH]) {
#pragma unroll
    for (int i = 0; i < LENGTH; ++i) {
        const long long at = (long long)i * stride;
        const Sample sample = load_sample(signal + at, certainty + at, is_within(first + i, side), layout);
        r[i] = sample.certainty;
        rs[i] = sample.weighted;
    }
}
