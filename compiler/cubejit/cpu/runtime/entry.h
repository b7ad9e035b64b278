// The way in from Python. It reads NumPy's array objects itself: fetching one pointer in Python costs a microsecond.
// Nothing here depends on Python's version: launcher.py passes its functions and the size of an object's header.
struct Object;

struct Python {
    char* (*bytes_of)(Object*);
    long (*long_of)(Object*);
    Object* (*from_long)(long);
    void* (*release_gil)();
    void (*acquire_gil)(void*);
    Pool* pool;
    const OpenMp* openmp;
    i64 scratch_key;
    Object* array_class;
    i64 header_bytes;
};
extern "C" {
Python cubejit_python;
}

// What follows the header of a NumPy array. The header's last word is the object's class.
struct NumpyArray {
    char* data;
    int rank;
    i64 *shape, *strides;
    Object *base, *dtype;
    int flags;
};

enum Status { RAN, OTHER_ARRAYS, OUT_OF_MEMORY };
const int ALIGNED = 0x100, WRITEABLE = 0x400;
const double TINY = 4096;  // elements: handing over the GIL could take a thousand times as long as the work

// Any address will do, unless the kernel has atomics. Strides must be whole elements; NumPy's flag lets complex
// arrays off with half of one.
static bool suits(const NumpyArray* array, const TensorSlot& slot) {
    for (int axis = 0; axis < array->rank; axis++)
        if (array->shape[axis] > 1 && array->strides[axis] & (slot.element_bytes - 1)) return false;
    return !((i64)array->data & (slot.alignment - 1));
}

static bool has_whole_lines(const NumpyArray* array, const TensorSlot& slot) {
    const int last = array->rank - 1;
    i64 rest = array->shape[last] % slot.line_width | (array->strides[last] != slot.element_bytes);
    for (int axis = 0; axis < last; axis++)
        if (array->shape[axis] > 1) rest |= array->strides[axis] % (slot.line_width * slot.element_bytes);
    return !rest;
}

// `dtypes` is bytes that hold the address of each tensor's data type.
// `given` is the packed cube counts and scalars, the number of threads, then the arrays.
static Status enter(Object* dtypes, Object* const* given, long count) {
    const Python& python = cubejit_python;
    const Kernel& kernel = cubejit_kernel;
    if (count != 2 + kernel.tensors) return OTHER_ARRAYS;
    char* arguments = (char*)__builtin_alloca(kernel.argument_bytes);
    __builtin_memcpy(arguments, python.bytes_of(given[0]), kernel.scalar_bytes);
    Object* const* dtype = (Object* const*)python.bytes_of(dtypes);
    double elements = 0;
    for (int index = 0; index < kernel.tensors; index++) {
        const TensorSlot& slot = kernel.slots[index];
        const NumpyArray* array = (const NumpyArray*)((char*)given[2 + index] + python.header_bytes);
        if (((Object* const*)array)[-1] != python.array_class || array->dtype != dtype[index]) return OTHER_ARRAYS;
        if (slot.is_written && !(array->flags & WRITEABLE)) return OTHER_ARRAYS;
        if ((!(array->flags & ALIGNED) || slot.element_bytes > 4) && !suits(array, slot)) return OTHER_ARRAYS;
        if (slot.rank >= 0 && slot.rank != array->rank) return OTHER_ARRAYS;
        i64* words = (i64*)(arguments + slot.offset);
        words[0] = (i64)array->data;
        for (int axis = 0; axis < slot.rank; axis++) {
            words[1 + axis] = array->shape[axis];
            words[1 + slot.rank + axis] = array->strides[axis] >> __builtin_ctz(slot.element_bytes);
        }
        double size = 1;
        for (int axis = 0; axis < array->rank; axis++) size *= array->shape[axis];
        if (size && slot.line_width > 1 && !has_whole_lines(array, slot)) return OTHER_ARRAYS;
        elements += size;
    }
    const i64* counts = (const i64*)arguments;
    i64 cubes = counts[0] * counts[1] * counts[2], threads = python.long_of(given[1]);
    Job job = {work_on, &kernel, (const Arguments*)arguments, unsigned(python.scratch_key), cubes, cubes, 0};
    void* gil = cubes > 1 || elements > TINY ? python.release_gil() : nullptr;
    run_job(python.pool, python.openmp, &job, threads < cubes ? threads : cubes);
    if (gil) python.acquire_gil(gil);
    return job.next < cubes ? OUT_OF_MEMORY : RAN;
}

extern "C" Object* cubejit_enter(Object* dtypes, Object* const* given, long count) {
    return cubejit_python.from_long(enter(dtypes, given, count));
}
