// The optimiser; optimizers.py describes it. Its vectors are ROWS of a float4 a node.
#include "common.cuh"
#include "spline.cuh"

constexpr int ROWS = 2 * RING;

// One thread a node: trial = base + the weighted sum of the rows.
extern "C" __global__ void take_step(const State* __restrict__ state, int nodes, float4* rows,
                                     float4* __restrict__ base, float4* __restrict__ trial) {
    __shared__ float weights[ROWS];
    if (threadIdx.x < ROWS) weights[threadIdx.x] = state->weights[threadIdx.x];
    __syncthreads();
    const int node = blockIdx.x * blockDim.x + threadIdx.x;
    if (node >= nodes) return;
    float4 step = {};
#pragma unroll
    for (int row = 0; row < ROWS; ++row)
        step = step + (weights[row] ? rows[row * nodes + node] : float4{}) * weights[row];
    const float4 here = state->keep ? trial[node] : base[node];
    rows[state->step_row * nodes + node] = step, base[node] = here, trial[node] = here + step;
}

// A block covers a share of the nodes, and its warp r the gradient's product with row r there; one more warp takes the
// direction.
extern "C" __global__ void __launch_bounds__(WARP*(ROWS + 1))
    measure_direction(const State* __restrict__ state, const float4* __restrict__ gradient,
                      const float4* __restrict__ direction, int nodes, float4* rows, Sums* __restrict__ out) {
    const int row = threadIdx.y, direction_row = state->direction_row;
    const int share = (nodes + gridDim.x - 1) / gridDim.x, first = blockIdx.x * share + threadIdx.x;
    const int stop = min((int)(blockIdx.x + 1) * share, nodes);
    float result = 0.f;
    if (row < ROWS) {
        const float4* values = row == direction_row ? direction : rows + row * nodes;
#pragma unroll 4
        for (int node = first; node < stop; node += WARP) result += dot(gradient[node], values[node]);
    } else {
        for (int node = first; node < stop; node += WARP) {
            const float4 d = rows[direction_row * nodes + node] = direction[node];
            result = fmaxf(fmaxf(result, fabsf(d.x)), fmaxf(fabsf(d.y), fabsf(d.z)));
        }
    }
    const double total = row < ROWS ? warp_sum((double)result) : warp_max(result);
    if (threadIdx.x == 0) *(row < ROWS ? out[blockIdx.x].products + row : &out[blockIdx.x].largest) = total;
}

// The rest runs on one warp, whose lane r looks after row r of a copy of the state. Lane 0 changes the single numbers.
__device__ __forceinline__ double of_lane(double value, int lane) { return __shfl_sync(ALL_LANES, value, lane); }

// Keeps the trial or not. False if a shorter step is to follow in the same direction.
__device__ bool judge(State& now, double cost, double product) {
    const int lane = threadIdx.x, here = now.here, ahead = (here + 1) % RING;
    const double rise = cost - now.cost, slope = now.slope;
    const bool is_retried = now.backtracks + 1 < BACKTRACKS;
    __syncwarp();
    if (!now.attempts) {
        if (lane < ROWS) now.table[0][lane] = product;
    } else if (!now.is_lbfgs) {
        if (!lane) now.keep = rise < 0, now.here ^= now.keep, now.length *= now.keep ? GROWTH : SHRINKAGE;
    } else if (rise <= SUFFICIENT_DECREASE * slope) {
        double along = 0;
        for (int row = 0; row < ROWS && lane < RING; ++row) along += now.table[lane][row] * now.weights[row];
        const double mirrored = of_lane(product, RING + lane % RING);  // the preconditioner is symmetric
        if (lane < RING) now.table[lane][here] = along, now.table[lane][RING + ahead] = mirrored;
        __syncwarp();
        if (lane < ROWS) now.table[ahead][lane] = product;
        __syncwarp();
        const double before = now.table[here][here];
        const bool is_curved = now.table[ahead][here] - before > LEAST_CURVATURE * fabs(before);
        if (!lane) now.keep = true, now.here = ahead, now.pairs |= is_curved << here;
    } else if (is_retried) {
        const double share = fmin(fmax(.1, -slope / (2 * (rise - slope))), .5);  // the parabola's minimum
        if (lane < ROWS) now.weights[lane] *= share;
        if (!lane) now.keep = false, now.slope *= share, ++now.backtracks;
        return false;
    } else if (!lane) {
        now.keep = false, now.is_done = !now.pairs, now.pairs = 0;
    }
    return true;
}

__device__ void count_iteration(State& now) {
    const int count = now.iterations += now.attempts > 0;
    now.costs[count % (PATIENCE + 1)] = now.cost;
    const bool has_stalled = count >= PATIENCE && now.costs[(count + 1) % (PATIENCE + 1)] - now.cost < now.tolerance;
    now.is_done = has_stalled || count >= now.most_iterations || !(now.largest > 0);
}

// This lane's weight in the L-BFGS step.
__device__ double two_loops(const State& now, int pairs) {
    const int lane = threadIdx.x, here = now.here, row = min(lane, ROWS - 1), own = lane % RING;
    const auto change = [&](int k, int of) { return now.table[(k + 1) % RING][of] - now.table[k][of]; };
    const double per_curvature = pairs >> own & 1 ? 1 / change(own, own) : 0;
    double left = now.table[here][row], alpha = 0, weight = lane == RING + here ? -1 : 0, scale = 0;
    for (int age = 1; age < RING; ++age) {
        const int k = (here + RING - age) % RING, next = (k + 1) % RING;
        if (!(pairs >> k & 1)) continue;
        if (!scale) scale = change(k, k) / (change(k, RING + next) - change(k, RING + k));
        const double found = of_lane(left * per_curvature, k);
        left -= found * change(k, row);
        alpha += lane == k ? found : 0;
        weight += lane == RING + next ? found : lane == RING + k ? -found : 0;
    }
    weight *= scale;
    for (int age = RING - 1; age > 0; --age) {
        const int k = (here + RING - age) % RING;
        if (!(pairs >> k & 1)) continue;
        const double along = warp_sum(weight * change(k, row));
        if (lane == k) weight = -alpha - along * per_curvature;
    }
    return weight;
}

__device__ void choose_step(State& now) {
    const int lane = threadIdx.x, here = now.here, ahead = (here + 1) % RING;
    int pairs = now.pairs & ~(1 << here | 1 << ahead);
    const double product = now.table[here][min(lane, ROWS - 1)];
    double weight = pairs ? two_loops(now, pairs) : 0, slope = warp_sum(weight * product);
    if (!(slope < 0)) {
        pairs = 0, weight = lane == RING + here ? -now.length / now.largest : 0;
        slope = of_lane(weight * product, RING + here);
    }
    __syncwarp();
    if (lane < ROWS) now.weights[lane] = weight;
    if (lane) return;
    now.pairs = pairs, now.slope = slope, now.backtracks = 0;
    now.step_row = now.is_lbfgs ? here : 0, now.direction_row = RING + (now.is_lbfgs ? ahead : 1 - here);
}

// One block of up to 16 warps, which add up the sums. Its first warp then decides.
extern "C" __global__ void __launch_bounds__(16 * WARP)
    advance(State* __restrict__ state, const Sums* __restrict__ sums, int parts, long long* __restrict__ tally,
            const double* __restrict__ worth, int terms, Entry* __restrict__ log, int log_length) {
    __shared__ State now;
    __shared__ double of_warp[16][ROWS + 1];
    const int lane = threadIdx.x, words = sizeof(State) / sizeof(int);
    const auto joined = [&](double a, double b) { return lane < ROWS ? a + b : fmax(a, b); };
    for (int at = threadIdx.y * WARP + lane; at < words; at += blockDim.y * WARP) ((int*)&now)[at] = ((int*)state)[at];
    double sum = 0, cost = 0, metric = 0;
    for (int part = threadIdx.y; part < parts && lane <= ROWS; part += blockDim.y)
        sum = joined(sum, lane < ROWS ? sums[part].products[lane] : sums[part].largest);
    if (lane <= ROWS) of_warp[threadIdx.y][lane] = sum;
    for (int term = lane; term < terms && !threadIdx.y; term += WARP)
        cost += worth[term] * tally[term], metric += worth[terms + term] * tally[term], tally[term] = 0;
    __syncthreads();
    if (threadIdx.y || state->is_done) return;
    for (int warp = 1; warp < blockDim.y && lane <= ROWS; ++warp) sum = joined(sum, of_warp[warp][lane]);
    cost = warp_sum(cost), metric = warp_sum(metric);

    const bool is_new = judge(now, cost, sum);
    const double largest = of_lane(sum, ROWS);
    __syncwarp();
    if (!lane && now.keep) now.cost = cost, now.metric = metric, now.largest = largest;
    if (!lane && (now.keep || !now.is_lbfgs)) count_iteration(now);
    __syncwarp();
    if (now.is_done && lane < ROWS) now.weights[lane] = 0;
    if (is_new && !now.is_done) choose_step(now);
    if (!lane) log[now.attempts++ % log_length] = {now.cost, now.metric, now.iterations, now.keep, now.is_done};
    __syncwarp();
    for (int at = lane; at < words; at += WARP) ((int*)state)[at] = ((int*)&now)[at];
}
