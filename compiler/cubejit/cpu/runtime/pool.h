// The thread pool. Every binary has this code and all share one Pool, so a binary needs no other.
// A worker runs the loop of the binary that started it, and binaries are never unloaded.
extern "C" {
long syscall(long, ...);
int sched_yield();
int sched_getcpu();
int sched_getaffinity(int, unsigned long, void*);
int sched_setaffinity(int, unsigned long, const void*);
int pthread_create(unsigned long*, const void*, void* (*)(void*), void*);
void* pthread_getspecific(unsigned);
int pthread_setspecific(unsigned, const void*);
void* aligned_alloc(unsigned long, unsigned long);
void free(void*);
int madvise(void*, unsigned long, int);
}
#if defined(__x86_64__)
#define SYS_FUTEX 202
#define PAUSE() asm volatile("pause")
#else
#define SYS_FUTEX 98
#define PAUSE() asm volatile("isb")
#endif
#define LOAD(place) __atomic_load_n(&(place), __ATOMIC_SEQ_CST)
#define ADD(place, amount) __atomic_fetch_add(&(place), amount, __ATOMIC_SEQ_CST)
#define EXCHANGE(place, value) __atomic_exchange_n(&(place), value, __ATOMIC_SEQ_CST)
const int FUTEX_WAIT = 128, FUTEX_WAKE = 129, ADVISE_HUGE_PAGES = 14;
const int SPINS = 4000;  // some 100 microseconds: longer than Python takes between two launches

struct Job {
    void (*work)(Job*);
    const Kernel* kernel;
    const Arguments* arguments;
    unsigned scratch_key;
    i64 cubes, step;
    alignas(64) i64 next;
    int seats;  // for OpenMP's threads: how many more may join
};

// PyTorch's, once a kernel has had one of its tensors. Else zeros.
struct OpenMp {
    void (*parallel)(void (*)(void*), void*, unsigned threads, unsigned flags);
    int (*max_threads)();
};

// All zeros is a pool without threads, which is what a forked child resets it to.
struct Pool {
    Job* job;
    int taken, workers, sleepers, finished, callers_core;
    int seats;  // how many more workers may join the job
};

// This thread's memory for shared arrays, kept between launches and freed with the thread. It starts with its size.
static char* scratch_of_thread(unsigned key, i64 bytes) {
    const i64 HEADER = 512, HUGE_PAGE = 2 << 20, NEEDED = HEADER + bytes;
    // Within a huge page, a packed block cannot collide with itself in a physically indexed cache.
    const i64 ALIGNMENT = NEEDED > HUGE_PAGE / 8 ? HUGE_PAGE : 4096, BYTES = (NEEDED + ALIGNMENT - 1) & -ALIGNMENT;
    i64* block = (i64*)pthread_getspecific(key);
    if (!block || *block < BYTES) {
        free(block);
        pthread_setspecific(key, block = (i64*)aligned_alloc(ALIGNMENT, BYTES));
        if (!block) return nullptr;
        if (ALIGNMENT == HUGE_PAGE) madvise(block, BYTES, ADVISE_HUGE_PAGES);
        *block = BYTES;
    }
    return (char*)block + HEADER;
}

// A thread that gets no memory leaves the cubes to the others.
static void work_on(Job* job) {
    const Kernel& kernel = *job->kernel;
    char* scratch = kernel.scratch_bytes ? scratch_of_thread(job->scratch_key, kernel.scratch_bytes) : nullptr;
    if (kernel.scratch_bytes && !scratch) return;
    for (i64 first; (first = ADD(job->next, job->step)) < job->cubes;) {
        const i64 end = first + job->step;
        kernel.run_cubes(*job->arguments, first, end < job->cubes ? end : job->cubes, scratch);
    }
}

// Linux often wakes a worker on its caller's core, where they would only take turns. False if it has no other.
static bool keep_off(unsigned core) {
    struct { unsigned long words[16]; } allowed, others;
    if (unsigned(sched_getcpu()) != core || core >= 8 * sizeof allowed) return true;
    if (sched_getaffinity(0, sizeof allowed, &allowed)) return true;
    others = allowed;
    others.words[core / 64] &= ~(1ul << core % 64);
    return !sched_setaffinity(0, sizeof others, &others) && !sched_setaffinity(0, sizeof allowed, &allowed);
}

static void* worker(void* address) {
    Pool* pool = (Pool*)address;
    for (int idle = 1;; idle++) {
        if (idle == 1 && !keep_off(LOAD(pool->callers_core))) idle = SPINS;
        int seats = LOAD(pool->seats);
        if (seats && __sync_bool_compare_and_swap(&pool->seats, seats, seats - 1)) {
            pool->job->work(pool->job);
            ADD(pool->finished, 1);
            idle = 0;
        } else if (idle < SPINS) {
            PAUSE();
        } else {
            ADD(pool->sleepers, 1);
            syscall(SYS_FUTEX, &pool->seats, FUTEX_WAIT, 0, nullptr);
            ADD(pool->sleepers, -1);
            idle = 0;
        }
    }
}

static void join_if_seated(void* address) {
    Job* job = (Job*)address;
    if (ADD(job->seats, -1) > 0) job->work(job);
}

// The caller works too, and waits only for workers that joined in time. If the pool is taken, it works alone.
static void run_job(Pool* pool, const OpenMp* openmp, Job* job, i64 threads) {
    if (threads < 2) return work_on(job);
    job->step = job->cubes / (16 * threads) + 1;
    if (openmp->parallel && openmp->max_threads && openmp->max_threads() >= threads) {
        job->seats = threads;
        return openmp->parallel(join_if_seated, job, 0, 0);  // the whole team: a smaller one would end its other threads
    }
    if (EXCHANGE(pool->taken, 1)) return work_on(job);
    int helpers = threads - 1;
    for (unsigned long id; pool->workers < helpers && !pthread_create(&id, nullptr, worker, pool);) pool->workers++;
    pool->job = job;
    pool->finished = 0;
    __atomic_store_n(&pool->callers_core, sched_getcpu(), __ATOMIC_RELAXED);
    EXCHANGE(pool->seats, helpers);
    if (LOAD(pool->sleepers)) syscall(SYS_FUTEX, &pool->seats, FUTEX_WAKE, helpers);
    work_on(job);
    int joined = helpers - EXCHANGE(pool->seats, 0);
    for (i64 spins = 0; LOAD(pool->finished) < joined; spins++) {
        if (spins < SPINS) PAUSE();
        else sched_yield();
    }
    EXCHANGE(pool->taken, 0);
}
