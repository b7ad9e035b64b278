#include "star.h"

__constant__ float weights[RADIUS + 1];

// Each thread computes ROWS points, one below the other.
template <class T>
__global__ void stencil(T* __restrict__ out, const T* __restrict__ grid, int height, int width) {
    const long stride = width + 2 * RADIUS;
    const int x = blockIdx.x * blockDim.x + threadIdx.x;
    const long first = (blockIdx.y * blockDim.y + threadIdx.y) * ROWS;
#pragma unroll
    for (int row = 0; row < ROWS; row++) {
        const long y = first + row;
        if (x < width && y < height)
            out[y * width + x] = star(grid + (y + RADIUS) * stride + x + RADIUS, stride, weights);
    }
}
