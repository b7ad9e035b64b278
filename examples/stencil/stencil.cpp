#include "star.h"

// Works down strips of STRIP columns, so that the rows above and below stay in the cache.
template <class T>
void stencil(T* __restrict out, const T* __restrict grid, const T* __restrict weights, int height, int width) {
    const long stride = width + 2 * RADIUS;
    constexpr int unroll = UNROLL;  // GCC expands no macros in this pragma
    for (int first = 0; first < width; first += STRIP) {
        const int end = first + STRIP < width ? first + STRIP : width;
        for (long y = 0; y < height; y++) {
#pragma GCC unroll unroll
            for (int x = first; x < end; x++)
                out[y * width + x] = star(grid + (y + RADIUS) * stride + x + RADIUS, stride, weights);
        }
    }
}
