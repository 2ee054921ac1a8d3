// Sample values are stored as [group of LANES slices][sorted sample][lane].
#define LANES 8
#define TAPS 4

// One thread per group and sample, in the detector's order so that reads coalesce.
KERNEL sort_samples(int64 threads, const float2* __restrict__ spectra, int64 slices, int64 angles,
                    int64 frequencies, const int* __restrict__ rank,
                    const float2* __restrict__ factors, const float* __restrict__ sign,
                    float4* __restrict__ values) {
    THREAD(thread, threads);
    const int samples = angles * frequencies;
    const int64 group = thread / samples;
    const int source = thread - group * samples, s = rank[source];
    const int at = source + source / (int)frequencies;  // Rows of `spectra` end in an unused Nyquist.
    const float2 f = factors[s];
    const float flip = sign[s];
    float2 v[LANES];
#pragma unroll
    for (int lane = 0; lane < LANES; lane++) {
        const int64 slice = group * LANES + lane;
        const float2 p = slice < slices ? spectra[slice * (samples + angles) + at] : make_float2(0, 0);
        v[lane] = make_float2(p.x * f.x - p.y * f.y, flip * (p.x * f.y + p.y * f.x));
    }
#pragma unroll
    for (int lane = 0; lane < LANES; lane += 2)
        values[((group * samples + s) * LANES + lane) / 2] =
            make_float4(v[lane].x, v[lane].y, v[lane + 1].x, v[lane + 1].y);
}

// One thread per line, group and position. Gathering needs no atomics, so results repeat exactly.
// The crowded lines near the origin come first, and the light ones fill in behind them.
KERNEL gather(int64 threads, const float4* __restrict__ values, int64 slices, int64 samples,
              int64 lines, int64 grid, const int* __restrict__ cell_start,
              const int* __restrict__ cell, const ushort2* __restrict__ steps,
              const float* __restrict__ tap_weights, float2* __restrict__ out) {
    THREAD(thread, threads);
    const int groups = (slices + LANES - 1) / LANES, width = grid;
    const int rest = thread / grid, position = thread - rest * grid;
    const int group = rest % groups, line = rest / groups;
    float4 sum[LANES / 2] = {};
    for (int v = position; v < width + TAPS - 1; v += width) {
        for (int a = 0; a < TAPS && a <= line; a++) {
            const int base = (line - a) * width;
            const int end = cell_start[base + min(v + 1, width)];
#pragma unroll 4
            for (int s = cell_start[base + max(v - TAPS + 1, 0)]; s < end; s++) {
                const ushort2 step = steps[s];
                const float weight =
                    tap_weights[step.x * TAPS + a] * tap_weights[step.y * TAPS + base + v - cell[s]];
#pragma unroll
                for (int i = 0; i < LANES / 2; i++) {
                    const float4 value = values[(group * samples + s) * (LANES / 2) + i];
                    sum[i].x += weight * value.x;
                    sum[i].y += weight * value.y;
                    sum[i].z += weight * value.z;
                    sum[i].w += weight * value.w;
                }
            }
        }
    }
#pragma unroll
    for (int lane = 0; lane < LANES; lane++) {
        const int64 slice = group * LANES + lane;
        const float4 pair = sum[lane / 2];
        if (slice < slices)
            out[(slice * lines + line) * grid + position] =
                lane % 2 ? make_float2(pair.z, pair.w) : make_float2(pair.x, pair.y);
    }
}

// The transpose of both kernels above: one thread per group and sorted sample.
KERNEL interpolate(int64 threads, const float2* __restrict__ grids, int64 slices, int64 angles,
                   int64 frequencies, int64 lines, int64 grid, const int* __restrict__ source,
                   const int* __restrict__ cell, const ushort2* __restrict__ steps,
                   const float* __restrict__ tap_weights, const float2* __restrict__ factors,
                   const float* __restrict__ sign, float2* __restrict__ spectra) {
    THREAD(thread, threads);
    const int samples = angles * frequencies, width = grid;
    const int64 group = thread / samples;
    const int s = thread - group * samples, position = cell[s] % width, base = cell[s] - position;
    const int at = source[s] + source[s] / (int)frequencies;
    const ushort2 step = steps[s];
    const float2 f = factors[s];
    for (int64 slice = group * LANES; slice < (group + 1) * LANES && slice < slices; slice++) {
        float2 sum = make_float2(0, 0);
#pragma unroll
        for (int a = 0; a < TAPS; a++) {
#pragma unroll
            for (int b = 0; b < TAPS; b++) {
                const int v = position + b < width ? position + b : position + b - width;
                const float2 value = grids[slice * lines * grid + base + a * width + v];
                const float weight = tap_weights[step.x * TAPS + a] * tap_weights[step.y * TAPS + b];
                sum.x += weight * value.x;
                sum.y += weight * value.y;
            }
        }
        sum.y *= sign[s];
        spectra[slice * (samples + angles) + at] =
            make_float2(sum.x * f.x + sum.y * f.y, sum.y * f.x - sum.x * f.y);
    }
}
