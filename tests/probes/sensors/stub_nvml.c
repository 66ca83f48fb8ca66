/* A stand-in for libnvidia-ml.so.1, with four boards:
 *   0     ordinary
 *   1     throttled by its power cap
 *   2     has no power sensor and no energy counter
 *   3     split into two MIG instances, in slots 0 and 2
 * STUB_NVML_GPUS shows only the first few. STUB_NVML_FORBIDDEN names a board that cannot be
 * opened. STUB_NVML_NO_DRIVER makes initialisation fail. STUB_NVML_NO_COUNTER takes away the
 * energy counters. They read millijoules from the file STUB_NVML_ENERGY, or else draw 100 W.
 * STUB_NVML_NEW_DRIVER gives the newer queries, and takes away the old one of temperature.
 * While the file STUB_NVML_HUNG_INIT or STUB_NVML_HUNG_POWER exists, that call does not return.
 */
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

enum { OK, UNINITIALIZED, NOT_SUPPORTED = 3, NO_PERMISSION, NOT_FOUND = 6, DRIVER_NOT_LOADED = 9 };
enum { FUNCTION_NOT_FOUND = 13, VERSION_MISMATCH = 25 };
enum { NO_POWER = 2, SPLIT = 3, BOARDS = 4, MIG_SLOTS = 7 };

typedef const int *Handle;
typedef struct { unsigned long long total, free, used; } Memory;
typedef struct { unsigned version; unsigned long long total, reserved, free, used; } Memory2;
typedef struct { unsigned version, sensor; int celsius; } Temperature;
typedef struct { unsigned gpu, memory; } Utilization;

static const int devices[] = {0, 1, 2, 3, 4, 5};
static int users;

static int setting(const char *name, int otherwise) {
    const char *value = getenv(name);
    return value ? atoi(value) : otherwise;
}

static int is_instance(Handle device) { return *device >= BOARDS; }

static void hang_while(const char *name) {
    const char *path = getenv(name);
    while (path && !access(path, F_OK)) usleep(10000);
}

int nvmlInitWithFlags(unsigned flags) {
    hang_while("STUB_NVML_HUNG_INIT");
    if (setting("STUB_NVML_NO_DRIVER", 0)) return DRIVER_NOT_LOADED;
    users++;
    return OK;
}

int nvmlShutdown(void) {
    if (!users) return UNINITIALIZED;
    users--;
    return OK;
}

int nvmlSystemGetDriverVersion(char *version, unsigned size) {
    snprintf(version, size, "555.42");
    return OK;
}

int nvmlDeviceGetCount_v2(unsigned *count) {
    *count = setting("STUB_NVML_GPUS", BOARDS);
    return users ? OK : UNINITIALIZED;
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, Handle *device) {
    if (index >= BOARDS) return NOT_FOUND;
    if ((int)index == setting("STUB_NVML_FORBIDDEN", -1)) return NO_PERMISSION;
    *device = &devices[index];
    return OK;
}

int nvmlDeviceGetMaxMigDeviceCount(Handle device, unsigned *count) {
    *count = *device == SPLIT ? MIG_SLOTS : 0;
    return OK;
}

int nvmlDeviceGetMigDeviceHandleByIndex(Handle device, unsigned slot, Handle *instance) {
    if (*device != SPLIT || (slot != 0 && slot != 2)) return NOT_FOUND;
    *instance = &devices[BOARDS + slot / 2];
    return OK;
}

int nvmlDeviceGetGpuInstanceId(Handle device, unsigned *id) {
    *id = *device - BOARDS + 1;
    return is_instance(device) ? OK : NOT_SUPPORTED;
}

int nvmlDeviceGetComputeInstanceId(Handle device, unsigned *id) {
    *id = 0;
    return is_instance(device) ? OK : NOT_SUPPORTED;
}

int nvmlDeviceGetUUID(Handle device, char *uuid, unsigned size) {
    const char *kind = is_instance(device) ? "MIG" : "GPU";
    snprintf(uuid, size, "%s-a%d000000-1111-2222-3333-444444444444", kind, *device);
    return OK;
}

int nvmlDeviceGetName(Handle device, char *name, unsigned size) {
    snprintf(name, size, "%s", is_instance(device) ? "Stub GPU MIG 1g.10gb" : "Stub GPU");
    return OK;
}

int nvmlDeviceGetMemoryInfo(Handle device, Memory *memory) {
    memory->total = (is_instance(device) ? 10ULL : 80ULL) << 30;
    memory->used = (*device + 1ULL) << 30;
    memory->free = memory->total - memory->used;
    return OK;
}

/* The first version counts the driver's reserve as used. */
int nvmlDeviceGetMemoryInfo_v2(Handle device, Memory2 *memory) {
    if (!setting("STUB_NVML_NEW_DRIVER", 0)) return FUNCTION_NOT_FOUND;
    if (memory->version != (sizeof *memory | 2 << 24)) return VERSION_MISMATCH;
    Memory old;
    nvmlDeviceGetMemoryInfo(device, &old);
    memory->total = old.total;
    memory->free = old.free;
    memory->reserved = 1 << 29;
    memory->used = old.used - memory->reserved;
    return OK;
}

int nvmlDeviceGetTemperatureV(Handle device, Temperature *temperature) {
    if (!setting("STUB_NVML_NEW_DRIVER", 0)) return FUNCTION_NOT_FOUND;
    if (temperature->version != (sizeof *temperature | 1 << 24)) return VERSION_MISMATCH;
    temperature->celsius = 40 + *device;
    return is_instance(device) ? NOT_SUPPORTED : OK;
}

int nvmlDeviceGetTotalEccErrors(Handle device, unsigned kind, unsigned counter, unsigned long long *n) {
    enum { CORRECTED, VOLATILE = 0 };
    if (!setting("STUB_NVML_NEW_DRIVER", 0)) return NOT_SUPPORTED;
    *n = counter != VOLATILE ? 1000 : kind == CORRECTED ? 7 : 1;
    return OK;
}

int nvmlDeviceGetCurrentClocksEventReasons(Handle device, unsigned long long *reasons) {
    enum { BOARD_LIMIT = 0x200, RELIABILITY = 0x400 };
    if (!setting("STUB_NVML_NEW_DRIVER", 0)) return FUNCTION_NOT_FOUND;
    *reasons = *device == 1 ? RELIABILITY : BOARD_LIMIT;
    return OK;
}

int nvmlDeviceGetUtilizationRates(Handle device, Utilization *rates) {
    if (*device >= SPLIT) return NOT_SUPPORTED;
    rates->gpu = rates->memory = 10 * *device;
    return OK;
}

int nvmlDeviceGetPowerUsage(Handle device, unsigned *milliwatts) {
    hang_while("STUB_NVML_HUNG_POWER");
    if (*device == NO_POWER || is_instance(device)) return NOT_SUPPORTED;
    *milliwatts = 100500 + 1000 * *device;
    return OK;
}

int nvmlDeviceGetTemperature(Handle device, unsigned sensor, unsigned *celsius) {
    if (setting("STUB_NVML_NEW_DRIVER", 0)) return FUNCTION_NOT_FOUND;
    if (is_instance(device)) return NOT_SUPPORTED;
    *celsius = 40 + *device;
    return OK;
}

int nvmlDeviceGetTotalEnergyConsumption(Handle device, unsigned long long *millijoules) {
    if (*device == NO_POWER || is_instance(device)) return NOT_SUPPORTED;
    if (setting("STUB_NVML_NO_COUNTER", 0)) return NOT_SUPPORTED;
    const char *path = getenv("STUB_NVML_ENERGY");
    if (!path) {
        struct timespec now;
        clock_gettime(CLOCK_MONOTONIC, &now);
        *millijoules = now.tv_sec * 100000ULL + now.tv_nsec / 10000;
        return OK;
    }
    FILE *file = fopen(path, "r");
    if (!file) return NOT_FOUND;
    int found = fscanf(file, "%llu", millijoules);
    fclose(file);
    return found == 1 ? OK : NOT_FOUND;
}

int nvmlDeviceGetClockInfo(Handle device, unsigned clock, unsigned *mhz) {
    *mhz = 1000 * clock + 400;
    return is_instance(device) ? NOT_SUPPORTED : OK;
}

int nvmlDeviceGetCurrentClocksThrottleReasons(Handle device, unsigned long long *reasons) {
    enum { IDLE = 1, POWER_CAP = 4 };
    *reasons = *device == 1 ? POWER_CAP : IDLE;
    return is_instance(device) ? NOT_SUPPORTED : OK;
}
