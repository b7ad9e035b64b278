// out = a @ b for dense f32 matrices, in tiles of ROWS rows by LINES vectors that are summed in registers.

#include <algorithm>

constexpr int LANES = 8, WIDTH = LINES * LANES;
typedef float Line __attribute__((vector_size(4 * LANES), aligned(4)));

// A tile at the lower edge repeats its last row.
static void tile(float* out, const float* a, const float* b, long rows, long k, long n, long depth, bool adds) {
    Line sums[ROWS][LINES] = {};
    const float* left[ROWS];
    for (long r = 0; r < ROWS; r++) left[r] = a + std::min(r, rows - 1) * k;
    for (long at = 0; at < depth; at++)
        for (int r = 0; r < ROWS; r++)
            for (int l = 0; l < LINES; l++) sums[r][l] += left[r][at] * *(const Line*)(b + at * n + l * LANES);
    for (int r = 0; r < ROWS; r++)
        for (int l = 0; l < LINES && r < rows; l++) {
            Line* place = (Line*)(out + r * n + l * LANES);
            *place = adds ? *place + sums[r][l] : sums[r][l];
        }
}

void matmul(float* out, const float* a, const float* b, long m, long k, long n, long block_m, long block_k) {
    const long whole = n - n % WIDTH;
    for (long top = 0; top < m; top += block_m)
        for (long start = 0; start < k; start += block_k)
            for (long column = 0; column < whole; column += WIDTH)
                for (long row = top, end = std::min(top + block_m, m); row < end; row += ROWS)
                    tile(out + row * n + column, a + row * k + start, b + start * n + column, end - row, k, n,
                         std::min(block_k, k - start), start > 0);
    for (long row = 0; row < m; row++)
        for (long column = whole; column < n; column++) {
            float total = 0;
            for (long at = 0; at < k; at++) total += a[row * k + at] * b[at * n + column];
            out[row * n + column] = total;
        }
}
