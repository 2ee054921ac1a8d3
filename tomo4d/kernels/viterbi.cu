// One thread per chain. STATES is a constant so that the scores stay in registers.
#ifndef STATES
#define STATES 4
#endif

KERNEL decode(int64 threads, int64 first, int64 frames, int64 chains, int64 kinds, int64 rescale_every,
              const unsigned char* __restrict__ symbols, const float* __restrict__ start,
              const float* __restrict__ transition, const float* __restrict__ emission,
              unsigned char* __restrict__ pointers, unsigned char* __restrict__ path) {
    THREAD(chain, threads);
    float score[STATES], following[STATES];
    int state = 0;
    for (int64 t = 0; t < frames; t++) {
        const int symbol = symbols[t * chains + first + chain];
        float top = 0;
        for (int to = 0; to < STATES; to++) {
            float best = start[to];
            if (t) {
                int origin = 0;
                best = score[0] + transition[to];
                for (int from = 1; from < STATES; from++) {
                    const float candidate = score[from] + transition[from * STATES + to];
                    if (candidate > best) best = candidate, origin = from;
                }
                pointers[(t * STATES + to) * threads + chain] = origin;
            }
            following[to] = best + emission[to * kinds + symbol];
            if (to == 0 || following[to] > top) top = following[to], state = to;
        }
        if ((int)t % (int)rescale_every != rescale_every - 1) top = 0;
        for (int s = 0; s < STATES; s++) score[s] = following[s] - top;
    }
    for (int64 t = frames - 1; t >= 0; t--) {
        path[t * chains + first + chain] = state;
        if (t) state = pointers[(t * STATES + state) * threads + chain];
    }
}
