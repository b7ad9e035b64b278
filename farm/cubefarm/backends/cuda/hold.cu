// Keeps the stream busy while the host queues a variant behind it, and watches the GPU meanwhile.
// It ends by the clock, so a variant that synchronises cannot deadlock on it.
__device__ long long nanoseconds() {
    long long now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
    return now;
}

// seen: the clock in GHz; the longest time that this kernel was off the GPU, in seconds.
extern "C" __global__ void hold(double* seen, long long duration) {
    long long start = nanoseconds(), first_cycle = clock64(), now = start, gap = 0;
    while (now - start < duration) {
        long long next = nanoseconds();
        gap = max(gap, next - now);
        now = next;
    }
    seen[0] = double(clock64() - first_cycle) / double(now - start);
    seen[1] = gap * 1e-9;
}
