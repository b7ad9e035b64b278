// Checks each access: its bounds, its alignment, and that it is ordered after those that it conflicts with.
// So a race is found whichever unit happened to run first.
namespace sim {

enum Space { GLOBAL, SHARED, LOCAL };
struct Memory {  // an array, as launcher.py describes it
    const char* name;
    i64 space, start, bytes, element_bytes;
    char* host;
    i64 is_watched;
};
const int ARRAY_SHIFT = 44, RANK_SHIFT = 56;  // an address holds its array, and maybe the rank of another cube

struct Storage {  // of one array, for its owner: the launch, a cube or a unit
    char* data;
    int borrowers;  // wgmma operations that have these registers
    bool is_fenced;
};

enum Kind : u8 { READ, WRITE, ATOMIC, IN_FLIGHT, PROXY_WRITE };
struct Access {
    u32 next, epoch, cluster;
    int agent, site;
    Kind kind;
};

struct Visit { Access access; int rank; };

// The history of one byte: its last write, and lists of the reads and atomics since. 0 is none.
struct Cell {
    u32 write, reads, atomics;
    u16 async_readers, async_site;
};

struct Shadow {
    static const u64 PAGE = 1024;
    std::map<u64, vector<Cell>> pages;
    vector<Access> accesses;

    void clear() { pages.clear(), accesses.assign(1, {}); }
    u32 add(Access access, u32 next = 0) { return access.next = next, accesses.push_back(access), accesses.size() - 1; }
    Cell* cell(u64 address) {
        vector<Cell>& page = pages[address / PAGE];
        if (page.empty()) page.resize(PAGE);
        return &page[address % PAGE];
    }
};

struct Span {
    const Memory* memory;
    Storage* storage;
    i64 offset, bytes;
    int rank;
    char* data() const { return storage->data + offset; }
};

// What a fence and then an atomic told whoever later did an atomic there and then a fence.
struct Release { u32 cluster; Clock clock; };
struct Acquisition { size_t release; int agent; u32 epoch; };
struct Fences {  // of a unit
    vector<size_t> own_release, offered;  // places in `releases`; it has at most one of its own
    vector<u32> proxy_epochs;
    Clock at_proxy_fence;
};

static const Memory* memories;
static int memory_count;
static vector<vector<Storage>> storages;  // by array, then by owner
static Shadow shadows[2];                 // global memory's lasts the launch, and shared memory's a cluster
static vector<Release> releases;
static std::map<u64, vector<size_t>> releases_at;
static vector<Acquisition> acquisitions;
static vector<Fences> fences;
static vector<Visit> visits;

static Span locate(const void* pointer, i64 bytes, int alignment, const char* verb) {
    u64 address = u64(pointer) & ((1ull << RANK_SHIFT) - 1), index = (address >> ARRAY_SHIFT) - 1;
    u64 other_cube = u64(pointer) >> RANK_SHIFT;
    if (index >= u64(memory_count) || other_cube > u64(cluster_size)) fail(OUT_OF_BOUNDS, "%s far from any array", verb);
    const Memory& memory = memories[index];
    i64 offset = address - memory.start, size = memory.element_bytes;
    if (offset < 0 || offset + bytes > memory.bytes)
        fail(OUT_OF_BOUNDS, "%s %lld bytes at offset %lld of %s, which spans %lld elements", verb, bytes, offset / size,
             memory.name, memory.bytes / size);
    if (address % alignment)
        fail(MISALIGNED, "%s at offset %lld of %s, which is not at a multiple of %d bytes", verb, offset / size,
             memory.name, alignment);
    int rank = other_cube ? other_cube - 1 : here->rank;
    int owner = memory.space == GLOBAL ? 0 : memory.space == SHARED ? rank : self->agent;
    return {&memory, &storages[index][owner], offset, bytes, rank};
}

static Access now(Kind kind) { return {0, self->clock[self->agent], cluster_serial, self->agent, site, kind}; }

static bool is_known(const Access& access, Reach reach) {
    const size_t place = place_in_clock(access.agent, reach);
    if (access.cluster == cluster_serial && self->clock[place] >= access.epoch) return true;
    for (const Acquisition& acquired : acquisitions) {
        const Release& release = releases[acquired.release];
        if (release.cluster == access.cluster && release.clock[place] >= access.epoch &&
            self->clock[place_in_clock(acquired.agent, reach)] >= acquired.epoch) return true;
    }
    return false;
}

// One byte of a span, being checked.
struct Byte {
    const Span& span;
    Shadow& shadow;
    Cell& cell;
    i64 at;

    [[noreturn]] void fault(Fault kind, const char* verb, const char* why, int other_site) const {
        report->other_site = other_site;
        fail(kind, "%s offset %lld of %s%s", verb, (span.offset + at) / span.memory->element_bytes, span.memory->name, why);
    }

    // How far the syncs since another access must reach. A copy that has landed is over, like a read, for a writer.
    Reach reach_needed(const Access& other, bool overwrites) const {
        if (span.memory->space == GLOBAL) return EVERYTHING;
        return other.kind == READ || (other.kind == PROXY_WRITE && overwrites) ? SHARED_READS : SHARED_WRITES;
    }

    void check_ordered(u32 list, const char* verb, bool overwrites = false) const {
        for (; list; list = shadow.accesses[list].next) {
            const Access& other = shadow.accesses[list];
            if (other.kind == IN_FLIGHT) fault(RACE, verb, " before a wait for the copy that writes it", other.site);
            if (is_known(other, reach_needed(other, overwrites))) continue;
            char who[40] = "a copy", why[200];
            if (other.cluster != cluster_serial) strcpy(who, "another cube");
            else if (other.agent < int(units.size()))
                sprintf(who, "unit %d%s", other.agent % cube_size, other.agent / cube_size == here->rank ? "" : " of another cube");
            const char* lack = "nothing orders the two";
            if (is_known(other, SHARED_READS)) lack = "arrive_in or meet_cluster does not order these; use sync_cluster";
            sprintf(why, ", which %s %s, and %s", who, other.kind == READ ? "reads" : "writes", lack);
            fault(RACE, verb, why, other.site);
        }
    }

    void check_written(const char* verb) const {
        if (span.memory->space == SHARED && !cell.write) fault(UNINITIALISED, verb, " before anything wrote it", 0);
        check_ordered(cell.write, verb);
    }

    void check_unread(const char* verb) const {
        if (cell.async_readers) fault(RACE, verb, " before a wait for the operation that reads it", cell.async_site);
        check_ordered(cell.reads, verb);
    }

    void check_read() const { check_written("reads"), check_ordered(cell.atomics, "reads"); }

    void overwrite(const Access& access) const {
        check_ordered(cell.write, "writes", true), check_unread("writes"), check_ordered(cell.atomics, "writes");
        cell = {shadow.add(access)};
    }

    void note(u32& list, const Access& access) const {
        // A repeat within an epoch tells nothing new. Only the newest few are searched: the list may be long.
        for (u32 at = list, left = 4; at && left--; at = shadow.accesses[at].next) {
            const Access& old = shadow.accesses[at];
            if (old.agent == access.agent && old.cluster == access.cluster && old.epoch == access.epoch) return;
        }
        list = shadow.add(access, list);
    }
};

// Neighbouring bytes mostly have one history, and then get one visit.
template <class Visit> static void each_byte(const Span& span, Visit visit) {
    if (!span.memory->is_watched) return;
    Shadow& shadow = shadows[span.memory->space];
    Cell before, after, *cell = nullptr;
    for (i64 at = 0; at < span.bytes; at++, cell++) {
        u64 address = u64(span.data()) + at;
        if (!at || address % Shadow::PAGE == 0) cell = shadow.cell(address);
        if (at && !memcmp(cell, &before, sizeof before)) *cell = after;
        else before = *cell, visit(Byte{span, shadow, *cell, at}), after = *cell;
    }
}

static Span locate_for_unit(const void* address, i64 bytes, int alignment, const char* verb) {
    Span span = locate(address, bytes, alignment, verb);
    if (span.storage->borrowers) fail(RACE, "%s an accumulator before wgmma_wait has given it back", verb);
    return span;
}

const void* read(const void* address, i64 bytes, int alignment) {
    poll(std::exchange(self->last_read, address) == address);
    Span span = locate_for_unit(address, bytes, alignment, "reads");
    if (span.rank != here->rank) visits.push_back({now(READ), span.rank});
    each_byte(span, [](const Byte& byte) { byte.check_read(), byte.note(byte.cell.reads, now(READ)); });
    return span.data();
}

void* write(const void* address, i64 bytes, int alignment) {
    Span span = locate_for_unit(address, bytes, alignment, "writes");
    poll(false);
    span.storage->is_fenced = false;
    each_byte(span, [](const Byte& byte) { byte.overwrite(now(WRITE)); });
    return span.data();
}

void* begin_atomic(const void* address, int bytes) {
    Span span = locate(address, bytes, bytes, "updates");
    each_byte(span, [](const Byte& byte) {
        byte.check_written("updates"), byte.check_unread("updates"), byte.note(byte.cell.atomics, now(ATOMIC));
    });
    Fences& mine = fences[self->agent];
    if (!releases.empty()) {
        vector<size_t>& there = releases_at[u64(span.data())];
        mine.offered = there;
        for (size_t own : mine.own_release)
            if (std::find(there.begin(), there.end(), own) == there.end()) there.push_back(own);
    }
    return span.data();
}

void end_atomic(bool changed) { poll(!changed); }

void fence_device() {
    Fences& mine = fences[self->agent];
    mine.own_release = {releases.size()};
    releases.push_back({cluster_serial, self->clock});
    self->tick();
    for (size_t release : mine.offered) acquisitions.push_back({release, self->agent, self->clock[self->agent]});
    mine.offered.clear();
}

void fence_async_proxy() {
    Fences& mine = fences[self->agent];
    mine.proxy_epochs.push_back(self->clock[self->agent]);
    mine.at_proxy_fence = self->clock;
    self->tick();
}

// Whether a proxy fence lies between an ordinary write and now: the writer's own, or this unit's.
static bool is_past_proxy_fence(const Access& write) {
    const Clock& mine = fences[self->agent].at_proxy_fence;
    if (!mine.empty() && mine[write.agent] >= write.epoch) return true;
    if (write.agent >= int(units.size())) return false;
    const vector<u32>& epochs = fences[write.agent].proxy_epochs;
    for (size_t at = epochs.size(); at-- && epochs[at] >= write.epoch;)
        if (epochs[at] < self->clock[write.agent]) return true;
    return false;
}

const char* shared_at(u32 address) {
    for (int index = 0; index < memory_count; index++) {
        const Memory& memory = memories[index];
        u32 offset = address - u32(memory.start);
        if (memory.space == SHARED && offset < memory.bytes) return (const char*)memory.start + offset;
    }
    fail(OUT_OF_BOUNDS, "reads the shared address %u, which is in no array", address);
}

const char* in_cube(const void* address, int rank) {
    if (rank < 0 || rank >= cluster_size) fail(OUT_OF_BOUNDS, "names cube %d of a cluster of %d", rank, cluster_size);
    return (const char*)address + (u64(rank + 1) << RANK_SHIFT);
}

}  // namespace sim
