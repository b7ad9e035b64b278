// result[pair] = x[pair / pairs_a_row] @ weights[expert].T, for the pairs of each expert.

#ifdef __AVX512F__
constexpr int LANES = 16;
#else
constexpr int LANES = 8;
#endif
typedef float Line __attribute__((vector_size(4 * LANES), aligned(4)));

static long min(long a, long b) { return a < b ? a : b; }

// The dot products of ROWS rows with COLUMNS rows, each summed in a register.
static void dots(const float** left, const float** right, long length, float (&totals)[ROWS][COLUMNS]) {
    Line sums[ROWS][COLUMNS] = {};
    const long whole = length - length % LANES;
    for (long at = 0; at < whole; at += LANES)
        for (int r = 0; r < ROWS; r++)
            for (int c = 0; c < COLUMNS; c++)
                sums[r][c] += *(const Line*)(left[r] + at) * *(const Line*)(right[c] + at);
    for (int r = 0; r < ROWS; r++)
        for (int c = 0; c < COLUMNS; c++) {
            float total = 0;
#pragma omp simd reduction(+ : total)
            for (int lane = 0; lane < LANES; lane++) total += sums[r][c][lane];
            for (long at = whole; at < length; at++) total += left[r][at] * right[c][at];
            totals[r][c] = total;
        }
}

struct Block {
    long row, end_row, column, end_column, start, length;
};

static void multiply(Block block, const float* x, const float* weights, float* result, const long* pairs, long n,
                     long k, int pairs_a_row) {
    const float *left[ROWS], *right[COLUMNS];
    float totals[ROWS][COLUMNS];
    for (long row = block.row; row < block.end_row; row += ROWS) {
        const long rows = min(ROWS, block.end_row - row);  // a tile at an edge repeats its last row or column
        for (int r = 0; r < ROWS; r++) left[r] = x + pairs[row + min(r, rows - 1)] / pairs_a_row * k + block.start;
        for (long column = block.column; column < block.end_column; column += COLUMNS) {
            const long columns = min(COLUMNS, block.end_column - column);
            for (int c = 0; c < COLUMNS; c++) right[c] = weights + (column + min(c, columns - 1)) * k + block.start;
            dots(left, right, block.length, totals);
            for (int r = 0; r < rows; r++) {
                float* place = result + pairs[row + r] * n + column;
                for (int c = 0; c < columns; c++) place[c] = (block.start ? place[c] : 0) + totals[r][c];
            }
        }
    }
}

void grouped_product(const float* x, const float* weights, float* result, const long* pairs, const long* starts,
                     int experts, long n, long k, int pairs_a_row, int block_m, int block_n, int block_k) {
    for (int expert = 0; expert < experts; expert++)
        for (long row = starts[expert]; row < starts[expert + 1]; row += block_m)
            for (long column = 0; column < n; column += block_n)
                for (long start = 0; start < k; start += block_k) {
                    const Block block = {row, min(row + block_m, starts[expert + 1]), column, min(column + block_n, n),
                                         start, min(block_k, k - start)};
                    multiply(block, x, weights + expert * n * k, result, pairs, n, k, pairs_a_row);
                }
}
