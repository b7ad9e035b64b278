// Asynchronous work, and the barriers in shared memory. A transfer lands only when a wait cannot end without it.
// Until then its bytes are marked, so that whoever touches them early is reported.
namespace sim {

struct Transfer {
    struct Write { Span span; size_t data; Proxy proxy; int site; };
    vector<Span> reads;
    vector<Write> writes;
    vector<char> data;
    vector<Storage*> registers;
    int site, issuer, arrivals;
    u64 group;
    i64 counted_bytes;
};

struct Barrier {
    int agent;
    i64 expected, pending, bytes;
    u64 phase;
    Clock gathering, completed;
    vector<Transfer> transfers;
};

struct Backlog {  // of a unit, in one queue
    vector<Transfer> transfers;
    u64 commits;
};

// A cube must outlive the arrivals of other cubes at its barriers.
static Transfer draft;
static vector<Backlog> backlogs;
static std::map<u64, Barrier> barriers;

static Backlog& backlog(Queue queue) { return backlogs[self->agent * QUEUES + queue]; }

const void* async_read(const void* address, i64 bytes, int alignment, Proxy proxy) {
    Span span = locate(address, bytes, alignment, "reads");
    each_byte(span, [&](const Byte& byte) {
        byte.check_read();
        const Access& write = byte.shadow.accesses[byte.cell.write];
        if (proxy == ASYNC && span.memory->space == SHARED && write.kind == WRITE && !is_past_proxy_fence(write))
            byte.fault(RACE, "reads", " through the async proxy, with no fence_async_proxy after its write", write.site);
        byte.cell.async_readers++, byte.cell.async_site = site;
    });
    if (span.memory->is_watched) draft.reads.push_back(span);
    return span.data();
}

void async_write(const void* address, const void* data, i64 bytes, int alignment, Proxy proxy) {
    Span span = locate(address, bytes, alignment, "writes");
    each_byte(span, [](const Byte& byte) { byte.overwrite(now(IN_FLIGHT)); });
    size_t start = draft.data.size();
    draft.writes.push_back({span, start, proxy, site});
    draft.data.resize(start + bytes);
    if (data) memcpy(draft.data.data() + start, data, bytes);
}

void* borrow_registers(const void* address) {
    Storage* storage = locate(address, 1, 1, "uses").storage;
    if (!storage->is_fenced) fail(RACE, "starts a wgmma with no wgmma_fence since its accumulator was made or written");
    storage->borrowers++;
    draft.registers.push_back(storage);
    return storage->data;
}

void fence_registers() {
    for (int index = 0; index < memory_count; index++)
        if (memories[index].space == LOCAL) storages[index][self->agent].is_fenced = true;
}

static void finish_reads(Transfer& transfer, Access access) {
    access.kind = READ, access.site = transfer.site;
    for (const Span& span : transfer.reads)
        each_byte(span, [&](const Byte& byte) { byte.cell.async_readers--, byte.note(byte.cell.reads, access); });
    transfer.reads.clear();
}

static void land(Transfer& transfer, Access access) {
    finish_reads(transfer, access);
    for (const Transfer::Write& write : transfer.writes) {
        access.kind = write.proxy == ASYNC ? PROXY_WRITE : WRITE, access.site = write.site;
        memcpy(write.span.data(), transfer.data.data() + write.data, write.span.bytes);
        each_byte(write.span, [&](const Byte& byte) { byte.cell.write = byte.shadow.add(access); });
    }
    for (Storage* storage : transfer.registers) storage->borrowers--;
}

static void issue(vector<Transfer>& transfers) {
    draft.site = site, draft.issuer = self->agent;
    transfers.push_back(std::move(draft));
    draft = {};
}

void enqueue(Queue queue) { draft.group = backlog(queue).commits, issue(backlog(queue).transfers); }
void commit(Queue queue) { backlog(queue).commits++; }

void wait_groups(Queue queue, int pending, bool only_reads) {
    vector<Transfer>& transfers = backlog(queue).transfers;
    size_t due = 0;
    for (; due < transfers.size() && transfers[due].group + pending < backlog(queue).commits; due++)
        (only_reads ? finish_reads : land)(transfers[due], now(WRITE));
    if (!only_reads) transfers.erase(transfers.begin(), transfers.begin() + due);
}

static Barrier& barrier_at(const void* address) {
    Span span = locate(address, 8, 8, "uses a barrier of");
    each_byte(span, [](const Byte& byte) { byte.check_written("uses the barrier at"); });
    Barrier& barrier = barriers[u64(span.data())];
    if (!barrier.agent) fail(UNINITIALISED, "uses a barrier before its init");
    return barrier;
}

static void settle(Barrier& barrier) {
    if (barrier.pending || barrier.bytes) return;
    barrier.phase++, barrier.pending = barrier.expected;
    barrier.completed = barrier.gathering;
    advance(barrier.gathering, barrier.agent);
}

void barrier_init(const void* address, i64 arrivals) {
    if (arrivals < 1 || arrivals >= 1 << 20) fail(MISUSE, "sets a barrier to %lld arrivals", arrivals);
    Barrier& barrier = barriers[u64(write(address, 8, 8))];
    if (!barrier.agent) barrier.agent = units.size() + barriers.size() - 1, barrier.gathering.resize(self->clock.size());
    barrier.expected = barrier.pending = arrivals, barrier.bytes = barrier.phase = 0;
    advance(barrier.gathering, barrier.agent);
}

void barrier_expect(const void* address, i64 bytes) {
    Barrier& barrier = barrier_at(address);
    if (bytes < 0 || bytes >= 1 << 20) fail(MISUSE, "has a barrier expect %lld bytes", bytes);
    barrier.bytes += bytes;
    settle(barrier);
}

u64 barrier_arrive(const void* address, i64 arrivals) {
    Barrier& barrier = barrier_at(address);
    if (arrivals < 1 || arrivals > barrier.pending)
        fail(MISUSE, "arrives %lld times at a barrier that awaits %lld arrivals", arrivals, barrier.pending);
    const int rank = locate(address, 8, 8, "").rank;
    if (rank != here->rank) visits.push_back({now(WRITE), rank});
    u64 phase = barrier.phase;
    join(barrier.gathering, self->clock, rank == here->rank ? EVERYTHING : SHARED_READS);
    self->tick();
    barrier.pending -= arrivals;
    settle(barrier);
    return phase;
}

void barrier_wait(const void* address, u64 parity) {
    Barrier& barrier = barrier_at(address);
    self->barrier = &barrier;
    while (barrier.phase % 2 == parity % 2) sleep_until_change(barrier.phase);
    self->barrier = nullptr;
    join(self->clock, barrier.completed);
}

void complete_on(const void* address) {
    draft.counted_bytes = draft.data.size();
    issue(barrier_at(address).transfers);
}

void arrive_after_copies(const void* address, bool is_counted) {
    Barrier& barrier = barrier_at(address);
    for (Transfer& copy : backlog(COPIES).transfers) barrier.transfers.push_back(std::move(copy));
    backlog(COPIES).transfers.clear();
    barrier.pending += !is_counted;
    draft.arrivals = 1;
    issue(barrier.transfers);
}

// Lands a barrier's transfers, as far as the end of its phase. Returns whether it had any.
static bool land_on(Barrier& barrier) {
    vector<Transfer>& transfers = barrier.transfers;
    size_t landed = 0;
    for (u64 phase = barrier.phase; landed < transfers.size() && barrier.phase == phase; landed++) {
        Transfer& transfer = transfers[landed];
        land(transfer, {0, barrier.gathering[barrier.agent], cluster_serial, barrier.agent});
        barrier.bytes -= transfer.counted_bytes, barrier.pending -= transfer.arrivals;
        settle(barrier);
    }
    transfers.erase(transfers.begin(), transfers.begin() + landed);
    return landed;
}

// Shared memory goes to the next cube, so nothing may still be using it.
static void finish_transfers() {
    for (Unit& unit : units) {
        become(unit);
        for (Queue queue : {COPIES, BULK, WGMMA})
            for (Transfer& transfer : backlog(queue).transfers) {
                site = transfer.site;
                if (queue != COPIES && !transfer.reads.empty()) fail(RACE, "ends with no wait for what reads shared memory here");
                land(transfer, now(WRITE));
            }
    }
    for (auto& [_, barrier] : barriers)
        for (Transfer& transfer : barrier.transfers) {
            become(units[transfer.issuer]), site = transfer.site;
            if (transfer.counted_bytes) fail(RACE, "starts a copy that the cube it writes to never waits for");
            land(transfer, now(WRITE));
        }
    for (const auto& [access, rank] : visits) {
        bool is_awaited = false;
        for (int unit = rank * cube_size; unit < (rank + 1) * cube_size && !is_awaited; unit++)
            is_awaited = units[unit].clock[access.agent] >= access.epoch;
        become(units[access.agent]), site = access.site;
        const char* verb = access.kind == READ ? "reads from" : "arrives in";
        if (!is_awaited) fail(RACE, "%s cube %d of its cluster, which may have ended; end with sync_cluster", verb, rank);
    }
}

}  // namespace sim
