// One point of a star stencil, for both targets. RADIUS comes from the launch's defines.
#pragma once

#ifdef __CUDACC__
#define SHARED_CODE __device__ inline
#else
#define SHARED_CODE inline
#endif

template <class T>
SHARED_CODE T star(const T* centre, long stride, const T* weights) {
    T total = weights[0] * centre[0];
    for (int step = 1; step <= RADIUS; step++)
        total += weights[step] * (centre[-step] + centre[step] + centre[-step * stride] + centre[step * stride]);
    return total;
}
