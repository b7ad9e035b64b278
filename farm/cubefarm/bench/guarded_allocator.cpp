// A NumPy data allocator (NEP 49) that poisons new arrays and keeps a guard band on each side of them.
typedef __SIZE_TYPE__ size_t;
extern "C" { void* malloc(size_t); void free(void*); int madvise(void*, size_t, int); }

namespace {
constexpr size_t GUARD = 4096;
// Times depend on where inputs lie, so they lie as NumPy's large arrays do: 16 bytes into a cache line, on huge pages.
constexpr size_t LINE = 64, INTO_LINE = 16, PAGE = 4096, HUGE_FROM = 4 << 20;
constexpr int MADV_DONTNEED = 4, MADV_HUGEPAGE = 14;

struct alignas(16) Block {
    Block *previous, *next;
    void* allocation;
    size_t size;
    unsigned char pattern;  // differs between blocks, so that copying one guard onto another shows
};
constexpr size_t HEAD = LINE + GUARD;
Block live = {&live, &live, nullptr, 0, 0};
bool busy, freed_damaged;
size_t poisoned, serial;

struct Lock {
    Lock() { while (__atomic_test_and_set(&busy, __ATOMIC_ACQUIRE)) {} }
    ~Lock() { __atomic_clear(&busy, __ATOMIC_RELEASE); }
};

unsigned char* data_of(Block* block) { return (unsigned char*)block + HEAD; }
Block* block_of(void* data) { return (Block*)((char*)data - HEAD); }

void paint_guards(Block* block) {
    __builtin_memset(data_of(block) - GUARD, block->pattern, GUARD);
    __builtin_memset(data_of(block) + block->size, block->pattern, GUARD);
}

// Says so once.
bool damaged(Block* block) {
    const unsigned char *before = data_of(block) - GUARD, *after = data_of(block) + block->size;
    bool whole = *before == block->pattern && !__builtin_memcmp(before, before + 1, GUARD - 1) &&
                 !__builtin_memcmp(before, after, GUARD);
    if (!whole) paint_guards(block);
    return !whole;
}

void* allocate(size_t size, int fill) {
    char* allocation = (char*)malloc(LINE + HEAD + size + GUARD);
    if (!allocation) return nullptr;
    Block* block = (Block*)(allocation + (INTO_LINE - (size_t)allocation) % LINE);
    if (size >= HUGE_FROM) {  // memory that was used before keeps its small pages unless they are dropped
        void* pages = (void*)(((size_t)data_of(block) / PAGE + 1) * PAGE);
        madvise(pages, size - 2 * PAGE, MADV_DONTNEED);
        madvise(pages, size - 2 * PAGE, MADV_HUGEPAGE);
    }
    __builtin_memset(data_of(block), fill, size);
    Lock lock;
    *block = {&live, live.next, allocation, size, (unsigned char)(0x50 + serial++ % 31)};
    live.next = live.next->previous = block;
    poisoned += size;
    paint_guards(block);
    return data_of(block);
}

void* on_malloc(void*, size_t size) { return allocate(size, 0xff); }  // NaN in every float type
void* on_calloc(void*, size_t count, size_t size) { return allocate(count * size, 0); }

void on_free(void*, void* data, size_t) {
    if (!data) return;
    Block* block = block_of(data);
    Lock lock;
    freed_damaged |= damaged(block);
    block->previous->next = block->next;
    block->next->previous = block->previous;
    free(block->allocation);
}

void* on_realloc(void*, void* data, size_t size) {
    void* moved = allocate(size, 0xff);
    if (!moved || !data) return moved;
    __builtin_memcpy(moved, data, size < block_of(data)->size ? size : block_of(data)->size);
    on_free(nullptr, data, 0);
    return moved;
}

struct {
    char name[127];
    unsigned char version;
    void *context, *functions[4];
} handler = {"cubefarm", 1, nullptr, {(void*)on_malloc, (void*)on_calloc, (void*)on_realloc, (void*)on_free}};
}  // namespace

enum Question { HANDLER, ANY_DAMAGED, BYTES_POISONED };

size_t ask(int question) {
    if (question != ANY_DAMAGED) return question == HANDLER ? (size_t)&handler : poisoned;
    Lock lock;
    bool found = freed_damaged;
    freed_damaged = false;
    for (Block* block = live.next; block != &live; block = block->next) found |= damaged(block);
    return found;
}
