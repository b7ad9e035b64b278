// Two NumPy data allocators (NEP 49). Both decide where an array lies within a page, since that can change a kernel's
// time by a tenth. The guarding one also poisons new arrays, and keeps a guard band on each side of them.
typedef __SIZE_TYPE__ size_t;
struct Time { long seconds, nanoseconds; };
extern "C" {
void *malloc(size_t), *calloc(size_t, size_t), free(void*);
size_t malloc_usable_size(void*);
int madvise(void*, size_t, int), clock_gettime(int, Time*);
}

namespace {
constexpr size_t PAGE = 4096, LINE = 64, GUARD = 4096;
// As NumPy's own large arrays lie: 16 bytes into a cache line, and on huge pages.
constexpr size_t INTO_LINE = 16, HUGE_FROM = 4 << 20;
constexpr int MADV_DONTNEED = 4, MADV_HUGEPAGE = 14, CLOCK_THREAD_CPUTIME_ID = 3;
constexpr size_t MOST_SPARES = 16, MOST_SPARE_BYTES = 192 << 20, MOST_OVERSIZE = 2, TIMED_FROM = 64 << 10;

struct alignas(16) Block {
    void* allocation;
    size_t size;
    Block *previous, *next;  // of those with guards
    unsigned char pattern;   // differs between blocks, so that copying one guard onto another shows
};
Block live = {nullptr, 0, &live, &live, 0};
bool busy, freed_damaged;
size_t poisoning_nanoseconds, serial, seed, placement;
// Large allocations that guarded arrays have left, oldest first. New pages can cost more than all else in a check.
void* spares[MOST_SPARES];
size_t spare_count, spare_bytes;

struct Lock {
    Lock() { while (__atomic_test_and_set(&busy, __ATOMIC_ACQUIRE)) {} }
    ~Lock() { __atomic_clear(&busy, __ATOMIC_RELEASE); }
};

unsigned char* data_of(Block* block, size_t guard) { return (unsigned char*)(block + 1) + guard; }
Block* block_of(void* data, size_t guard) { return (Block*)((char*)data - guard) - 1; }

void paint_guards(Block* block) {
    __builtin_memset(data_of(block, 0), block->pattern, GUARD);
    __builtin_memset(data_of(block, GUARD) + block->size, block->pattern, GUARD);
}

// Says so once.
bool damaged(Block* block) {
    const unsigned char *before = data_of(block, 0), *after = data_of(block, GUARD) + block->size;
    bool whole = *before == block->pattern && !__builtin_memcmp(before, before + 1, GUARD - 1) &&
                 !__builtin_memcmp(before, after, GUARD);
    if (!whole) paint_guards(block);
    return !whole;
}

void* take_spare(size_t place) {
    void* spare = spares[place];
    __builtin_memmove(spares + place, spares + place + 1, (--spare_count - place) * sizeof(void*));
    spare_bytes -= malloc_usable_size(spare);
    return spare;
}

void add_spare(void* allocation) {
    if (malloc_usable_size(allocation) > MOST_SPARE_BYTES) return free(allocation);
    if (spare_count == MOST_SPARES) free(take_spare(0));
    spares[spare_count++] = allocation;
    spare_bytes += malloc_usable_size(allocation);
    while (spare_bytes > MOST_SPARE_BYTES) free(take_spare(0));
}

// If none fits, as many bytes of them are freed, so that spares do not pile up beside new blocks.
void* fitting_spare(size_t bytes) {
    Lock lock;
    size_t best = spare_count, least = MOST_OVERSIZE * bytes;
    for (size_t place = 0; place < spare_count; place++) {
        size_t room = malloc_usable_size(spares[place]);
        if (bytes <= room && room <= least) best = place, least = room;
    }
    if (best < spare_count) return take_spare(best);
    for (size_t before = spare_bytes; spare_count && before - spare_bytes < bytes;) free(take_spare(0));
    return nullptr;
}

size_t nanoseconds() {
    Time time;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    return time.seconds * 1000000000 + time.nanoseconds;
}

void* allocate(size_t size, bool zeroed, size_t guard) {
    size_t period = size < PAGE ? LINE : PAGE, total = period + sizeof(Block) + size + 2 * guard;
    size_t start = guard && size >= TIMED_FROM ? nanoseconds() : 0;
    void* spare = guard && size >= HUGE_FROM ? fitting_spare(total) : nullptr;
    void* allocation = spare ? spare : zeroed && !guard ? calloc(1, total) : malloc(total);
    if (!allocation) return nullptr;
    placement = placement * 6364136223846793005 + 1;
    unsigned char* data = data_of((Block*)allocation, guard);
    data += ((placement >> 40) * LINE + INTO_LINE - (size_t)data) % period;
    Block* block = block_of(data, guard);
    block->allocation = allocation, block->size = size;
    if (size >= HUGE_FROM && !spare) {
        void* pages = (void*)(((size_t)data / PAGE + 1) * PAGE);
        size_t bytes = ((size_t)allocation + total - (size_t)pages) / PAGE * PAGE;
        if (guard) madvise(pages, bytes, MADV_DONTNEED);  // or used memory would keep its small pages
        madvise(pages, bytes, MADV_HUGEPAGE);
    }
    if (guard) {
        __builtin_memset(data, zeroed ? 0 : 0xff, size);  // NaN in every float type
        Lock lock;
        block->previous = &live, block->next = live.next;
        // A read past the array finds a huge number. Its sign changes with the seed, so that a minimum shows it too.
        block->pattern = (seed % 2 ? 0xD0 : 0x50) + serial++ % 31;
        live.next = live.next->previous = block;
        paint_guards(block);
        if (start) poisoning_nanoseconds += nanoseconds() - start;
    }
    return data;
}

// A handler's context is the size of its guards.
void* on_malloc(size_t guard, size_t size) { return allocate(size, false, guard); }
void* on_calloc(size_t guard, size_t count, size_t size) { return allocate(count * size, true, guard); }

void on_free(size_t guard, void* data, size_t) {
    if (!data) return;
    Block* block = block_of(data, guard);
    if (guard) {
        Lock lock;
        freed_damaged |= damaged(block);
        block->previous->next = block->next;
        block->next->previous = block->previous;
        if (block->size >= HUGE_FROM) return add_spare(block->allocation);
    }
    free(block->allocation);
}

void* on_realloc(size_t guard, void* data, size_t size) {
    void* moved = allocate(size, false, guard);
    if (!moved || !data) return moved;
    size_t old_size = block_of(data, guard)->size;
    __builtin_memcpy(moved, data, size < old_size ? size : old_size);
    on_free(guard, data, 0);
    return moved;
}

struct Handler {
    char name[127];
    unsigned char version;
    size_t guard;
    void* functions[4] = {(void*)on_malloc, (void*)on_calloc, (void*)on_realloc, (void*)on_free};
} handlers[] = {{"cubefarm", 1, 0}, {"cubefarm guarding", 1, GUARD}};
}  // namespace

enum Request { HANDLER, SEED_PLACEMENT, ANY_DAMAGED, POISONING_NANOSECONDS, FREE_SPARES };

size_t ask(int request, size_t value) {
    if (request == HANDLER) return (size_t)&handlers[value];
    if (request == SEED_PLACEMENT) return placement = seed = value;
    if (request == POISONING_NANOSECONDS) return poisoning_nanoseconds;
    Lock lock;
    if (request == FREE_SPARES) {
        while (spare_count) free(take_spare(0));
        return 0;
    }
    bool found = freed_damaged;
    freed_damaged = false;
    for (Block* block = live.next; block != &live; block = block->next) found |= damaged(block);
    return found;
}
