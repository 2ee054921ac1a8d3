// One thread for each voxel. variation_steps.py says what the two steps do.

KERNEL ascend(int64 count, int64 depth, int64 height, int64 width, float* flux, const float* ahead,
              const float* guide, const float* trust, const float* limit, float step) {
    THREAD(at, count);
    const int64 plane = height * width;
    const auto rise = [&](int64 by) {
        return step * (ahead[at + by] - ahead[at] - trust[at] * (guide[at + by] - guide[at]));
    };
    const float a = flux[at] + (at / plane < depth - 1 ? rise(plane) : 0.f);
    const float b = flux[count + at] + (at % plane / width < height - 1 ? rise(width) : 0.f);
    const float c = flux[2 * count + at] + (at % width < width - 1 ? rise(1) : 0.f);
    const float cut = limit[at] / fmaxf(sqrtf(a * a + b * b + c * c), limit[at]);
    flux[at] = a * cut;
    flux[count + at] = b * cut;
    flux[2 * count + at] = c * cut;
}

KERNEL descend(int64 count, int64 depth, int64 height, int64 width, float* volume, float* slope,
               const float* flux, const float* guide, const float* pull, const int64* spans,
               float step) {
    THREAD(at, count);
    const int64 plane = height * width, y = at % plane / width, x = at % width;
    if (x < spans[2 * y] || x >= spans[2 * y + 1]) {
        volume[at] = slope[at] = 0.f;
        return;
    }
    const float outflow = flux[at] - (at >= plane ? flux[at - plane] : 0.f)
        + flux[count + at] - (y ? flux[count + at - width] : 0.f)
        + flux[2 * count + at] - (x ? flux[2 * count + at - 1] : 0.f);
    const float reach = step * pull[at];
    float moved = volume[at] - step * (slope[at] - outflow);
    moved -= fminf(fmaxf(moved - guide[at], -reach), reach);
    slope[at] = moved + moved - volume[at];
    volume[at] = moved;
}
