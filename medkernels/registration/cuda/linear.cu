// The rigid and the affine model, on a cell of 4 x 4 x 4 nodes, or of one layer. models/linear.py has the formulas.
#include "tally.cuh"

// The 3x4 matrix from an offset to its displacement. With v half the turn and K its cross product, the inverse of 1 - K
// is (1 + K + v v') / (1 + v'v).
struct Motion {
    float m[3][4];

    __device__ __forceinline__ Motion(const Linear& settings, const float* __restrict__ parameters) {
        float v[3];
#pragma unroll
        for (int k = 0; k < 3; ++k) v[k] = .5f * parameters[k] / settings.levers[k], m[k][3] = parameters[12 + k];
        const float square = v[0] * v[0] + v[1] * v[1] + v[2] * v[2];
        const float cross[3][3] = {{-square, -v[2], v[1]}, {v[2], -square, -v[0]}, {-v[1], v[0], -square}};
#pragma unroll
        for (int at = 0; at < 9; ++at) {
            const int i = at / 3, j = at % 3;
            m[i][j] = settings.is_rigid ? 2.f * (cross[i][j] + v[i] * v[j]) / (1.f + square)
                                        : parameters[4 * i + j] / settings.levers[j];
        }
    }
};

__device__ __forceinline__ float offset(const Linear& settings, int node, int nodes, int axis) {
    if (axis == 3) return 1.f;
    return axis == 2 && nodes == 16 ? 0.f : ((node >> 2 * axis & 3) - 1.5f) * settings.spacing[axis];
}

// One thread a node.
extern "C" __global__ void forward(Linear settings, const float* __restrict__ parameters,
                                   float4* __restrict__ coefficients) {
    const Motion motion(settings, parameters);
    float shift[3] = {};
#pragma unroll
    for (int at = 0; at < 12; ++at)
        shift[at / 4] += motion.m[at / 4][at % 4] * offset(settings, threadIdx.x, blockDim.x, at % 4);
    coefficients[threadIdx.x] = make_float4(shift[0], shift[1], shift[2], 0.f);
}

// One warp. Its first twelve lanes each take the derivative by an entry of the matrix, and then sixteen a parameter.
extern "C" __global__ void backward(Linear settings, const float* __restrict__ parameters,
                                    const float* __restrict__ forces, int nodes, float* __restrict__ gradient,
                                    unsigned long long* __restrict__ cost) {
    __shared__ float m[3][4], by[3][4];
    const int lane = threadIdx.x, i = lane / 4, j = lane % 4;
    const Motion motion(settings, parameters);
    float pull = 0.f, own = 0.f, total = 0.f;
    if (lane < 12) {
#pragma unroll
        for (int at = 0; at < 12; ++at) {
            pull += settings.prior[lane][at] * motion.m[at / 4][at % 4];
            if (at == lane) own = motion.m[at / 4][at % 4];
        }
#pragma unroll 16
        for (int node = 0; node < nodes; ++node) total += forces[4 * node + i] * offset(settings, node, nodes, j);
        m[i][j] = own, by[i][j] = total + pull;
    }
    add_to_tally(.5f * pull * own, cost);
    __syncthreads();
    if (lane >= 16) return;
    float result = j == 3 ? 0.f : i == 3 ? by[j][3] : settings.is_rigid ? 0.f : by[i][j] / settings.levers[j];
    if (settings.is_rigid && lane < 3) {
        const auto half = [&](int a, int b) { return .5f * m[a][b] + (a == b); };
        const int p = (j + 2) % 3, q = (j + 1) % 3;
        for (int at = 0; at < 9; ++at) {
            const int a = at / 3, b = at % 3;
            result += by[a][b] * (half(a, p) * half(q, b) - half(a, q) * half(p, b)) / settings.levers[j];
        }
    }
    gradient[lane] = result;
}
