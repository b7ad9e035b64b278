// Units are fibers that run until they must wait. A vector clock for each says what it has been ordered after.
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <ucontext.h>

#include <algorithm>
#include <map>
#include <utility>
#include <vector>

namespace sim {
using std::vector;

const Position* here;
int site;
const unsigned char POISON = 0xff;  // NaN in most floats

// An entry for each agent of the cluster: its units, then its barriers, which own the copies that complete on them.
// A clock has such a section for each Reach. They differ only between cubes, so a lone cube's sections coincide.
using Clock = vector<u32>;
static size_t agent_count, section_stride;

static size_t place_in_clock(int agent, Reach reach) { return reach * section_stride + agent; }
static size_t entries_within(Reach reach) { return reach * section_stride + agent_count; }

static void advance(Clock& clock, int agent) {
    const u32 next = clock[agent] + 1;
    for (Reach reach : {SHARED_READS, SHARED_WRITES, EVERYTHING}) clock[place_in_clock(agent, reach)] = next;
}

static __attribute__((optimize("O3"))) void join(Clock& clock, const Clock& other, Reach reach = EVERYTHING) {
    u32* ours = clock.data();
    const u32* theirs = other.data();
    const size_t count = other.empty() ? 0 : entries_within(reach);
    for (size_t at = 0; at < count; at++) ours[at] = ours[at] < theirs[at] ? theirs[at] : ours[at];
}

struct Group;
struct Barrier;

struct Unit {
    Position position;
    int agent, site;
    bool has_ended;
    Clock clock;
    const u64* watched;  // it sleeps until this is no longer `seen`
    u64 seen;
    Group* group;  // where it waits
    Barrier* barrier;
    const void* last_read;
    bool is_polling;
    int registers_gained, registers_awaited;
    jmp_buf context;

    // What it does from now on is news to all who have its clock.
    void tick() { advance(clock, agent); }
};

struct Group {
    const char* name;
    int size;
    bool is_strict;  // all must come, to the same operation. Otherwise any will do, and units that ended count
    vector<Unit*> waiting;
    u64 meetings;
    vector<char> mailboxes[2];  // a unit is at most one meeting ahead
    Reach reach = EVERYTHING;   // the least that a unit has brought to this meeting
};

struct Report {
    int fault, site, other_site;
    char message[500];
};

static Report* report;
static jmp_buf scheduler;
static vector<Unit> units;
static Unit* self;
static int cube_size, cluster_size;
static u32 cluster_serial;
enum Jump { STARTED, YIELDED, FAILED };

const int NAMED_BARRIERS = 16;
struct CubeGroups {
    vector<Group> planes, plane_syncs, warpgroups;
    Group all, named[NAMED_BARRIERS];
    std::map<u64, Group> parts_of_planes;
    u64 spare_registers;
};
static vector<CubeGroups> groups;
static Group whole_cluster;

void fail(Fault fault, const char* format, ...) {
    const Dim3& cube = here->cube;
    int length = sprintf(report->message, "unit %d of cube (%u, %u, %u) ", here->index, cube.x, cube.y, cube.z);
    va_list rest;
    va_start(rest, format);
    vsnprintf(report->message + length, sizeof report->message - length, format, rest);
    va_end(rest);
    report->fault = fault, report->site = site;
    _longjmp(scheduler, FAILED);
}

static void become(Unit& unit) { self = &unit, here = &unit.position, site = unit.site; }

static __attribute__((noinline)) void yield() {
    self->site = site;
    if (!_setjmp(self->context)) _longjmp(scheduler, YIELDED);
}

static void sleep_until_change(const u64& counter) {
    self->watched = &counter, self->seen = counter;
    yield();
    self->watched = nullptr;
}

// A unit that rereads one place, or whose atomics change nothing, may be waiting for another. So it lets them run.
static i64 idle_polls;

static void poll(bool is_idle) {
    idle_polls = is_idle ? idle_polls + 1 : 0;
    if (!is_idle || idle_polls % 64) return;
    self->is_polling = true;
    yield();
    self->is_polling = false;
}

static void release_if_full(Group& group, bool orders) {
    if (group.waiting.empty() || int(group.waiting.size()) < group.size) return;
    if (orders) {
        Clock known = group.waiting[0]->clock;
        for (Unit* unit : group.waiting) join(known, unit->clock, group.reach);
        for (Unit* unit : group.waiting) {
            std::copy_n(known.begin(), entries_within(group.reach), unit->clock.begin());
            unit->tick();
        }
    }
    for (Unit* unit : group.waiting) unit->group = nullptr;
    group.waiting.clear();
    group.reach = EVERYTHING;
    group.meetings++;
}

static void attend(Group& group, bool orders) {
    if (group.is_strict && !group.waiting.empty() && group.waiting[0]->site != site) {
        report->other_site = group.waiting[0]->site;
        fail(DIVERGENCE, "waits for its %s here, and unit %d elsewhere", group.name, group.waiting[0]->position.index);
    }
    group.waiting.push_back(self);
    self->group = &group;
    release_if_full(group, orders);
    if (self->group) sleep_until_change(group.meetings);
    else yield();  // so that they all go on in order
}

static Group& group_of(Scope scope, bool orders, u32 members = ~0u) {
    CubeGroups& cube = groups[here->rank];
    if (~members) {
        const Group part = {"part of the plane", __builtin_popcount(members), true};
        return cube.parts_of_planes.try_emplace(u64(here->index / 32) << 32 | members, part).first->second;
    }
    if (scope == PLANE) return (orders ? cube.plane_syncs : cube.planes)[here->index / 32];
    return scope == WARPGROUP ? cube.warpgroups[here->index / 128] : scope == CUBE ? cube.all : whole_cluster;
}

void meet(Scope scope, u32 members) { attend(group_of(scope, false, members), false); }

void sync(Scope scope, Reach reach) {
    Group& group = group_of(scope, true);
    group.reach = std::min(group.reach, reach);
    attend(group, true);
}

void sync_named(int name, int count) {
    if (name < 1 || name >= NAMED_BARRIERS) fail(MISUSE, "names barrier %d; there are 1 to 15", name);
    Group& group = groups[here->rank].named[name];
    if (!group.waiting.empty() && group.size != count)
        fail(DIVERGENCE, "waits for %d units at barrier %d, and others for %d", count, name, group.size);
    group.name = "named barrier", group.size = count;
    attend(group, true);
}

void set_registers(int count, int at_launch) {
    meet(WARPGROUP);
    const int more = count - at_launch - self->registers_gained;
    u64& spare = groups[here->rank].spare_registers;
    for (self->registers_awaited = more; i64(spare) < more;) sleep_until_change(spare);
    spare -= more, self->registers_gained += more, self->registers_awaited = 0;
}

void* mailbox(i64 bytes, u32 members) {
    Group& plane = group_of(PLANE, false, members);
    vector<char>& box = plane.mailboxes[plane.meetings % 2];
    if (plane.waiting.empty()) box.assign(bytes, POISON);
    else if (i64(box.size()) < bytes) meet(PLANE, members);  // the others are at another operation, which this reports
    return box.data();
}

static void end_unit() {
    self->has_ended = true;
    for (Scope scope : {PLANE, CLUSTER}) {
        group_of(scope, true).size--;
        release_if_full(group_of(scope, true), true);
    }
}

static void reset_groups() {
    auto split = [](const char* name, int size, bool is_strict) {
        vector<Group> parts;
        for (int left = cube_size; left > 0; left -= size) parts.push_back({name, left < size ? left : size, is_strict});
        return parts;
    };
    CubeGroups fresh = {split("plane", 32, true), split("plane", 32, false), split("warpgroup", 128, true)};
    fresh.all = {"cube", cube_size, true};
    groups.assign(cluster_size, fresh);
    whole_cluster = {"cluster", cube_size * cluster_size, false};
}

}  // namespace sim
