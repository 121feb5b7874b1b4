// The two wide searches: over rigid poses, and over the shifts of blocks.
#include "common.cuh"
#include "spline.cuh"

struct Pose {
    Matrix turn;
    float4 place;
};

__device__ __forceinline__ float between(float a, float b, float t) { return a + (b - a) * t; }
__device__ __forceinline__ float entropy_term(unsigned count, float total) {
    return count ? -(count / total) * logf(count / total) : 0.f;
}

// One block a pose, with a thread for each bin of its joint histogram. A point (x, y, z, intensity) adds 256, shared
// linearly between two moving bins. `moving` has one spare voxel at the end of each axis, and NaN where it is masked.
extern "C" __global__ void __launch_bounds__(POSE_BINS* POSE_BINS)
    score_poses(const float4* __restrict__ points, int point_count, const float* __restrict__ moving, int width,
                int height, int depth, const Pose* __restrict__ poses, float4* __restrict__ out) {
    __shared__ unsigned joint[POSE_BINS * POSE_BINS];
    joint[threadIdx.x] = 0;
    __syncthreads();
    const Pose pose = poses[blockIdx.x];
    const float4 last = vec(width - 2, height - 2, depth - 2);
    int count = 0;
    for (int index = threadIdx.x; index < point_count; index += blockDim.x) {
        const float4 point = points[index], position = pose.turn * point + pose.place;
        if (!inside(position, last)) continue;
        const float4 held = clamp(position, vec(0.f, 0.f, 0.f), last), corner = floor3(held), t = held - corner;
        const float* a = moving + (((int)corner.z * height + (int)corner.y) * width + (int)corner.x);
        const float* b = a + height * width;
        const float left = between(between(a[0], a[width], t.y), between(b[0], b[width], t.y), t.z);
        const float right = between(between(a[1], a[width + 1], t.y), between(b[1], b[width + 1], t.y), t.z);
        const float value = between(left, right, t.x);
        if (value != value) continue;
        const int place = value * (256 * (POSE_BINS - 1.001f));
        unsigned* bin = joint + min((int)(point.w * POSE_BINS), POSE_BINS - 1) * POSE_BINS + (place >> 8);
        atomicAdd(bin, 256u - (place & 255)), atomicAdd(bin + 1, place & 255u), ++count;
    }
    count = block_sum(count);
    const int line = threadIdx.x;
    unsigned first = 0, second = 0;
    for (int k = 0; k < POSE_BINS && line < POSE_BINS; ++k)
        first += joint[line * POSE_BINS + k], second += joint[k * POSE_BINS + line];
    const float total = 256.f * count, of_first = block_sum(entropy_term(first, total));
    const float of_second = block_sum(entropy_term(second, total));
    const float of_both = block_sum(entropy_term(joint[line], total));
    if (threadIdx.x == 0) out[blockIdx.x] = make_float4(count, of_first, of_second, of_both);
}

constexpr int CHANNELS = DESCRIPTOR_BITS / 5;

// Offsets from a voxel to two of its neighbours, for each channel.
struct Pairs {
    int offsets[CHANNELS][2];
};

// One thread a voxel of an image that is padded by two. A channel is the squared distance between the 3x3x3 patches
// around two neighbours. The nearer it is to the least channel, the more of its five bits are set.
extern "C" __global__ void describe(const float* __restrict__ padded, int width, int height, int depth, Pairs pairs,
                                    unsigned long long* __restrict__ out) {
    const int at = blockIdx.x * blockDim.x + threadIdx.x, row = width + 4, plane = row * (height + 4);
    if (at >= width * height * depth) return;
    padded += (at / width / height + 1) * plane + (at / width % height + 1) * row + at % width + 1;
    float distances[CHANNELS] = {}, least = 3e38f, mean = 0.f;
    for (int tap = 0; tap < 27; ++tap) {
        const float* voxel = padded + (tap / 9 * plane + tap / 3 % 3 * row + tap % 3);
#pragma unroll
        for (int channel = 0; channel < CHANNELS; ++channel) {
            const float difference = voxel[pairs.offsets[channel][0]] - voxel[pairs.offsets[channel][1]];
            distances[channel] += difference * difference;
        }
    }
    for (const float distance : distances) least = fminf(least, distance), mean += distance / CHANNELS;
    unsigned long long bits = 0;
    for (const float distance : distances) {
        const float likeness = expf((least - distance) / (mean - least + (float)DESCRIPTOR_FLOOR));
        bits = bits << 5 | ((1 << (int)(5.f * likeness + .5f)) - 1);
    }
    out[at] = bits;
}

// Shifts along x, y and z, each an odd number centred on no shift.
struct Shifts {
    int x, y, z;
};

// One thread block a block of the image, with its descriptors in shared memory, and one thread a shift. `moving` is
// padded by the reach on every side. A fixed descriptor with a bit above DESCRIPTOR_BITS takes no part.
extern "C" __global__ void block_costs(const unsigned long long* __restrict__ fixed,
                                       const unsigned long long* __restrict__ moving, Shifts shifts,
                                       float* __restrict__ costs) {
    constexpr int VOXELS = BLOCK * BLOCK * BLOCK;
    __shared__ unsigned long long descriptors[VOXELS];
    const int width = gridDim.x * BLOCK, height = gridDim.y * BLOCK;
    const int x = blockIdx.x * BLOCK, y = blockIdx.y * BLOCK, z = blockIdx.z * BLOCK;
    for (int v = threadIdx.x; v < VOXELS; v += blockDim.x)
        descriptors[v] = fixed[((z + v / BLOCK / BLOCK) * height + y + v / BLOCK % BLOCK) * width + x + v % BLOCK];
    __syncthreads();
    const int row = width + shifts.x - 1, plane = row * (height + shifts.y - 1), count = shifts.x * shifts.y * shifts.z;
    costs += (long long)((blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x) * count;
    for (int shift = threadIdx.x; shift < count; shift += blockDim.x) {
        const int i = shift % shifts.x, j = shift / shifts.x % shifts.y, k = shift / (shifts.x * shifts.y);
        const unsigned long long* other = moving + ((z + k) * plane + (y + j) * row + x + i);
        int total = 0;
#pragma unroll 16
        for (int v = 0; v < VOXELS; ++v) {
            const int offset = v / BLOCK / BLOCK * plane + v / BLOCK % BLOCK * row + v % BLOCK;
            if (!(descriptors[v] >> DESCRIPTOR_BITS)) total += __popcll(descriptors[v] ^ other[offset]);
        }
        costs[shift] = total;
    }
}

// One thread block a block of the image: the shift of least cost + weight |shift - prior|^2, the first among equals.
extern "C" __global__ void best_shifts(const float* __restrict__ costs, Shifts shifts,
                                       const float4* __restrict__ priors, int* __restrict__ best) {
    const int count = shifts.x * shifts.y * shifts.z;
    const float4 prior = priors[blockIdx.x], centre = prior + vec(shifts.x / 2, shifts.y / 2, shifts.z / 2);
    float least = 3e38f;
    int chosen = 0;
    for (int shift = threadIdx.x; shift < count; shift += blockDim.x) {
        const float4 away = vec(shift % shifts.x, shift / shifts.x % shifts.y, shift / (shifts.x * shifts.y)) - centre;
        const float cost = costs[(long long)blockIdx.x * count + shift] + prior.w * dot(away, away);
        if (cost < least) least = cost, chosen = shift;
    }
    const bool wins = least == -block_max(-least, -3e38f);
    chosen = -block_max(wins ? -chosen : -count, -count);
    if (threadIdx.x == 0) best[blockIdx.x] = chosen;
}
