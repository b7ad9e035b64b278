// Runs a launch: one cluster after another, and within a cluster each unit as far as it can go.
namespace sim {

struct Sizes {
    Dim3 cubes, units, cluster;
    u32 memories, barriers;
};

const size_t STACK_BYTES = 1 << 20;  // address space: only what is touched takes memory
const i64 MOST_IDLE_POLLS = 4000000;

static void (*entry)(const void*, const void*);
static const void *arguments, *tensor_maps;

static int volume(Dim3 sizes) { return sizes.x * sizes.y * sizes.z; }
static Dim3 point(u32 index, Dim3 sizes) { return {index % sizes.x, index / sizes.x % sizes.y, index / sizes.x / sizes.y}; }

// A fiber serves the same unit of every cluster. Switching is by _longjmp, since swapcontext makes a system call.
static void fiber() {
    for (;;) {
        yield();
        entry(arguments, tensor_maps);
        end_unit();
    }
}

static __attribute__((noinline)) bool start_fiber(Unit& unit, char* stack) {
    ucontext_t context;
    getcontext(&context);
    context.uc_stack.ss_sp = stack, context.uc_stack.ss_size = STACK_BYTES, context.uc_link = nullptr;
    makecontext(&context, fiber, 0);
    become(unit);
    return _setjmp(scheduler) || setcontext(&context);
}

// These two return false after a fault.
static __attribute__((noinline)) bool resume(Unit& unit) {
    become(unit);
    switch (_setjmp(scheduler)) {
        case STARTED: _longjmp(unit.context, 1);
        case FAILED: return false;
    }
    return true;
}

static __attribute__((noinline)) bool check(void (*checks)()) {
    if (_setjmp(scheduler)) return false;
    return checks(), true;
}

static void explain_standstill() {
    for (Unit& unit : units) {
        become(unit);
        if (unit.registers_awaited)
            fail(DEADLOCK, "waits for ever for %d more registers: its cube gives too few back", unit.registers_awaited);
    }
    for (Unit& unit : units) {
        become(unit);
        if (unit.barrier)
            fail(DEADLOCK, "waits for ever at a barrier that lacks %lld arrivals and %lld bytes", unit.barrier->pending,
                 unit.barrier->bytes);
        if (unit.is_polling) fail(DEADLOCK, "polls a value that no running unit changes");
    }
    for (Unit& unit : units) {
        become(unit);
        if (const Group* group = unit.group)
            fail(group->is_strict ? DIVERGENCE : DEADLOCK, "waits for its %s, but only %d of %d units come", group->name,
                 int(group->waiting.size()), group->size);
    }
}

static void reset_cluster(const Sizes& sizes, Dim3 first) {
    cluster_serial++, idle_polls = 0;
    reset_groups();
    shadows[SHARED].clear(), barriers.clear(), visits.clear(), acquisitions.clear();
    backlogs.assign(units.size() * QUEUES, {}), fences.assign(units.size(), {}), draft = {};
    for (int index = 0; index < memory_count; index++)
        for (Storage& storage : storages[index])
            if (memories[index].space != GLOBAL) storage = {(char*)memset(storage.data, POISON, memories[index].bytes)};
    for (int agent = 0; agent < int(units.size()); agent++) {
        Unit& unit = units[agent];
        int index = agent % cube_size, rank = agent / cube_size;
        Dim3 at = point(rank, sizes.cluster), cube = {first.x + at.x, first.y + at.y, first.z + at.z};
        unit.position = {point(index, sizes.units), cube, sizes.cubes, index, index % 32, rank};
        unit.agent = agent, unit.has_ended = false, unit.last_read = nullptr, unit.registers_gained = 0;
        unit.clock.assign(entries_within(EVERYTHING), 0);
        unit.tick();
    }
}

static bool run_cluster() {
    for (;;) {
        bool has_run = false, has_moved = false, have_ended = true;
        for (Unit& unit : units) {
            if (!unit.has_ended && (!unit.watched || *unit.watched != unit.seen)) {
                if (!resume(unit)) return false;
                has_run = true, has_moved |= !unit.is_polling;
            }
            have_ended &= unit.has_ended;
        }
        if (have_ended) return check(finish_transfers);
        for (size_t at = 0; at < units.size() && !has_moved; at++)
            has_moved = units[at].barrier && land_on(*units[at].barrier);
        if (has_moved) idle_polls = 0;
        else if (!has_run || idle_polls > MOST_IDLE_POLLS) return check(explain_standstill);
    }
}

static bool run_grid(const Sizes& sizes) {
    for (u32 z = 0; z < sizes.cubes.z; z += sizes.cluster.z)
        for (u32 y = 0; y < sizes.cubes.y; y += sizes.cluster.y)
            for (u32 x = 0; x < sizes.cubes.x; x += sizes.cluster.x)
                if (reset_cluster(sizes, {x, y, z}); !run_cluster()) return false;
    return true;
}

// Returns 1 after a fault, and 2 if there is no memory for the stacks.
extern "C" int cubejit_simulate(decltype(entry) kernel, const void* given, const void* maps, const Sizes* sizes,
                                const Memory* arrays, Report* answer) {
    entry = kernel, arguments = given, tensor_maps = maps, report = answer;
    memories = arrays, memory_count = sizes->memories;
    cube_size = volume(sizes->units), cluster_size = volume(sizes->cluster);
    units.assign(cube_size * cluster_size, {});
    agent_count = units.size() + sizes->barriers * cluster_size;
    section_stride = cluster_size > 1 ? agent_count : 0;
    size_t stack_bytes = units.size() * STACK_BYTES;
    void* stacks = mmap(0, stack_bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (stacks == MAP_FAILED) return 2;
    madvise(stacks, stack_bytes, MADV_NOHUGEPAGE);
    for (size_t at = 0; at < units.size(); at++) start_fiber(units[at], (char*)stacks + at * STACK_BYTES);

    vector<vector<char>> owned;
    storages.assign(memory_count, {});
    for (int index = 0; index < memory_count; index++) {
        const Memory& memory = memories[index];
        if (memory.space == GLOBAL) storages[index].push_back({memory.host});
        else for (size_t owner = 0; owner < (memory.space == SHARED ? cluster_size : units.size()); owner++)
            storages[index].push_back({owned.emplace_back(memory.bytes).data()});
    }
    shadows[GLOBAL].clear();
    bool is_sound = run_grid(*sizes);
    for (Shadow& shadow : shadows) shadow = {};
    releases.clear(), releases_at.clear(), units.clear();
    munmap(stacks, stack_bytes);
    return !is_sound;
}

}  // namespace sim
