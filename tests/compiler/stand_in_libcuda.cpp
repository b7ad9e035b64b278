// A CUDA driver with one sm_90 device, which prints each launch and runs nothing.
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

static int contexts, most_shared = 48 << 10;

extern "C" {
int cuInit(unsigned) { return 0; }
int cuDriverGetVersion(int* version) { return *version = 13000, 0; }
int cuDeviceGet(int* device, int ordinal) { return *device = ordinal, 0; }
int cuDeviceGetAttribute(int* value, int which, int) {
    return *value = which == 75 ? 9 : which == 97 ? 100000 : which == 16 ? 114 : 0, 0;
}
int cuDevicePrimaryCtxRetain(void** context, int) { return *context = &contexts, 0; }
int cuCtxPushCurrent(void*) { return contexts++, 0; }
int cuCtxPopCurrent(void**) { return contexts--, 0; }
int cuModuleLoadData(void** module, const char* image) { return *module = &contexts, memcmp(image, "\177ELF", 4) ? 200 : 0; }
int cuModuleGetFunction(void** function, void*, const char* symbol) { return *function = strdup(symbol), 0; }
int cuFuncGetAttribute(int* value, int which, void*) { return *value = which == 0 ? 512 : 0, 0; }
int cuFuncSetAttribute(void*, int which, int value) { return most_shared = value, which != 8; }
int cuCtxGetDevice(int* device) { return *device = 0, 0; }
int cuModuleGetGlobal(long* address, long* bytes, void*, const char*) { return *address = 64, *bytes = 8, 0; }

// As in a real graph, a captured copy keeps the host's address, and reads it at each replay.
static int is_capturing, copies;
static const long* copied[8];
void begin_capture() { is_capturing = 1; }
int cuStreamIsCapturing(long, int* status) { return *status = is_capturing, 0; }
int cuMemcpyHtoDAsync(long, const long* from, long, long) { return copied[copies++ % 8] = from, 0; }
void replay() { printf("replayed %ld %ld\n", *copied[0], *copied[1]), fflush(stdout); }

int cuLaunchKernel(char* function, unsigned x, unsigned y, unsigned z, unsigned units_x, unsigned units_y,
                   unsigned units_z, unsigned shared, long stream, long** parameters, void*) {
    if (contexts != 1) return 201;
    if (shared > most_shared) return 1;
    printf("%s %u,%u,%u %u,%u,%u shared=%u stream=%ld", function, x, y, z, units_x, units_y, units_z, shared, stream);
    for (int word = 0; word < 7; word++) printf(" %ld", strcmp(function, "user") ? parameters[0][word] : *parameters[word]);
    if (strstr(function, "tiles")) printf(" maps %ld %ld %ld", parameters[1][0], parameters[1][1], parameters[2][0]);
    return puts(""), fflush(stdout);
}

static void print_sizes(const char* title, const void* sizes, int count, int bytes) {
    printf(" %s", title);
    for (int at = 0; at < count; at++) printf(" %ld", bytes == 8 ? ((long*)sizes)[at] : ((int*)sizes)[at]);
}

static int finish_map(long* map, int type, int rank, long address, long* shape, long* strides, int* steps, int swizzle) {
    print_sizes("shape", shape, rank, 8), print_sizes("strides", strides, rank - 1, 8), print_sizes("steps", steps, rank, 4);
    printf(" type %d swizzle %d\n", type, swizzle), fflush(stdout);
    map[0] = address, map[1] = 1 << 21 | 5;
    return long(map) % 64 || contexts != 1;
}

int cuTensorMapEncodeTiled(long* map, int type, int rank, long address, long* shape, long* strides, int* box, int* steps,
                           int, int swizzle) {
    print_sizes("box", box, rank, 4);
    return finish_map(map, type, rank, address, shape, strides, steps, swizzle);
}

int cuTensorMapEncodeIm2col(long* map, int type, int rank, long address, long* shape, long* strides, int* lower,
                            int* upper, int channels, int pixels, int* steps, int, int swizzle) {
    print_sizes("lower", lower, rank - 2, 4), print_sizes("upper", upper, rank - 2, 4);
    printf(" channels %d pixels %d", channels, pixels);
    return finish_map(map, type, rank, address, shape, strides, steps, swizzle);
}

int cuGetProcAddress_v2(const char* symbol, void** address, int, unsigned long, int* status) {
    *address = dlsym(dlopen("libcuda.so.1", RTLD_NOW), symbol);
    if (status) *status = !*address;
    return 0;
}
}
