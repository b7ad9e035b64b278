// A CUDA driver with one sm_90 device, which prints each launch and runs nothing.
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

static int contexts;
static char name[256];

extern "C" {
int cuInit(unsigned) { return 0; }
int cuDriverGetVersion(int* version) { return *version = 13000, 0; }
int cuDeviceGet(int* device, int ordinal) { return *device = ordinal, 0; }
int cuDeviceGetAttribute(int* value, int which, int) { return *value = which == 75 ? 9 : which == 97 ? 100000 : 0, 0; }
int cuDevicePrimaryCtxRetain(void** context, int) { return *context = &contexts, 0; }
int cuCtxPushCurrent(void*) { return contexts++, 0; }
int cuCtxPopCurrent(void**) { return contexts--, 0; }
int cuModuleLoadData(void** module, const char* image) { return *module = name, memcmp(image, "\177ELF", 4) ? 200 : 0; }
int cuModuleGetFunction(void** function, void*, const char* symbol) { return *function = strcpy(name, symbol), 0; }
int cuFuncGetAttribute(int* value, int which, void*) { return *value = which == 0 ? 512 : 0, 0; }
int cuFuncSetAttribute(void*, int, int) { return 0; }

int cuLaunchKernel(char* function, unsigned x, unsigned y, unsigned z, unsigned units_x, unsigned units_y,
                   unsigned units_z, unsigned shared, long stream, long** parameters, void*) {
    if (contexts != 1) return 201;
    printf("%s %u,%u,%u %u,%u,%u shared=%u stream=%ld", function, x, y, z, units_x, units_y, units_z, shared, stream);
    for (int word = 0; word < 7; word++) printf(" %ld", parameters[0][word]);
    return puts(""), fflush(stdout);
}

int cuGetProcAddress_v2(const char* symbol, void** address, int, unsigned long, int* status) {
    *address = dlsym(dlopen("libcuda.so.1", RTLD_NOW), symbol);
    if (status) *status = !*address;
    return 0;
}
}
