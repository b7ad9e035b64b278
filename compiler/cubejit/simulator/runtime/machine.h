// The simulated GPU, as the operations' models see it. Pointers into arrays are not the host's: each access hands one
// to a function here, which checks it and returns the real address.
namespace sim {

struct Dim3 { u32 x, y, z; };
struct Position { Dim3 unit, cube, cubes; int index, lane, rank; };  // in the cube, in the plane, of the cube
extern const Position* here;
extern int site;  // the operation that is running

enum Fault { OUT_OF_BOUNDS, MISALIGNED, UNINITIALISED, RACE, DIVERGENCE, DEADLOCK, MISUSE };
[[noreturn]] void fail(Fault fault, const char* format, ...);

// Waiting for other units. To meet orders no memory; to sync does.
enum Scope { PLANE, WARPGROUP, CUBE, CLUSTER };
void meet(Scope scope, u32 members = ~0u);  // a bit for each unit of the plane that takes part
// What a sync or an arrival passes on, each with those before it: that earlier reads of shared memory are over, the
// writes to shared memory, and the accesses to global memory.
enum Reach { SHARED_READS, SHARED_WRITES, EVERYTHING };
void sync(Scope scope, Reach reach = EVERYTHING);
void sync_named(int name, int units);
void set_registers(int count, int at_launch);  // waits for the cube's others to give them back
void* mailbox(i64 bytes, u32 members = ~0u);  // the plane's: fill it, meet, then read it

const void* read(const void* address, i64 bytes, int alignment);
void* write(const void* address, i64 bytes, int alignment);
void* begin_atomic(const void* address, int bytes);
void end_atomic(bool changed);
void fence_device();
void fence_async_proxy();
const char* shared_at(u32 address);
const char* in_cube(const void* address, int rank);  // the same place in another cube of the cluster

// Asynchronous work. A unit describes a transfer's reads and writes, and then says what completes it.
enum Proxy { GENERIC, ASYNC };
enum Queue { COPIES, BULK, WGMMA, QUEUES };
const void* async_read(const void* address, i64 bytes, int alignment, Proxy proxy);
void async_write(const void* address, const void* data, i64 bytes, int alignment, Proxy proxy);  // null is zeros
void* borrow_registers(const void* address);
void fence_registers();
void enqueue(Queue queue);
void commit(Queue queue);
void wait_groups(Queue queue, int pending, bool only_reads = false);
void complete_on(const void* barrier);  // counts its bytes there
void arrive_after_copies(const void* barrier, bool is_counted);

void barrier_init(const void* barrier, i64 arrivals);
void barrier_expect(const void* barrier, i64 bytes);
u64 barrier_arrive(const void* barrier, i64 arrivals);  // returns the phase
void barrier_wait(const void* barrier, u64 parity);

template <class T> T load(const void* address, int alignment = alignof(T)) {
    return *(const T*)read(address, sizeof(T), alignment);
}
template <class T> void store(const void* address, const T& value) { *(T*)write(address, sizeof(T), alignof(T)) = value; }

// Every unit's value, by its place in the plane.
template <class T> const T* gather(const T& value, u32 members) {
    T* values = (T*)mailbox(32 * sizeof(T), members);
    values[here->lane] = value;
    meet(PLANE, members);
    return values;
}

// The 16-byte chunks of a row of `span` bytes change places, by the row's number.
inline u64 swizzled(u64 address, int span) { return span ? address ^ (address >> 7 & (span / 16 - 1)) << 4 : address; }

}  // namespace sim
