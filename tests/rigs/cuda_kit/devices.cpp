// The devices, which resemble an H100, and the calls about the runtime itself.
#include "devices.h"

#include <cstring>
#include <sstream>
#include <string>
#include <utility>
#include <vector>

#include "process.h"
#include "settings.h"

namespace sim {

// As in tests/support/nvml_stub.c: 0000000N-aaaa-bbbb-cccc-dddddddddddd for device N.
constexpr char UUID[] = "\0\0\0\0\xaa\xaa\xbb\xbb\xcc\xcc\xdd\xdd\xdd\xdd\xdd\xdd";
constexpr int INDEX_IN_UUID = 3;

static int index_named(const std::string &name) {
  if (name.rfind("GPU-", 0) == 0) return strtol(&name[4], nullptr, 16);
  return !name.empty() && isdigit(name[0]) ? atoi(name.c_str()) : -1;
}

struct VisibleDevices : std::vector<int> {
  VisibleDevices() {
    const char *chosen = getenv("CUDA_VISIBLE_DEVICES");
    if (!chosen) {
      for (int index = 0; index < planted::device_count; index++) push_back(index);
      return;
    }
    std::istringstream names(chosen);
    for (std::string name; std::getline(names, name, ',');) {
      int index = index_named(name);
      if (index < 0 || index >= planted::device_count) break;  // a bad name hides all after it
      push_back(index);
    }
  }
  bool has(int device) const { return device >= 0 && device < int(size()); }
};

int machine_index(int device) { return the<VisibleDevices>().at(device); }

extern "C" {

cudaError_t cudaGetDeviceCount(int *count) {
  *count = the<VisibleDevices>().size();
  return *count ? cudaSuccess : fail(cudaErrorNoDevice);
}

cudaError_t cudaGetDevice(int *device) {
  *device = current_device;
  return cudaSuccess;
}

cudaError_t cudaSetDevice(int device) {
  if (!the<VisibleDevices>().has(device)) return fail(cudaErrorInvalidDevice);
  current_device = device;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp *facts, int device) {
  if (!the<VisibleDevices>().has(device)) return fail(cudaErrorInvalidDevice);
  *facts = {};
  strcpy(facts->name, "Simulated H100");
  memcpy(facts->uuid.bytes, UUID, sizeof facts->uuid.bytes);
  facts->uuid.bytes[INDEX_IN_UUID] = facts->pciBusID = machine_index(device);
  facts->major = 9;
  facts->totalGlobalMem = DEVICE_BYTES;
  facts->multiProcessorCount = 132;
  facts->warpSize = 32;
  facts->maxThreadsPerBlock = 1024;
  facts->maxThreadsPerMultiProcessor = 2048;
  facts->maxBlocksPerMultiProcessor = 32;
  facts->sharedMemPerBlock = 48 << 10;
  facts->sharedMemPerBlockOptin = 227 << 10;
  facts->sharedMemPerMultiprocessor = 228 << 10;
  facts->regsPerBlock = facts->regsPerMultiprocessor = 65536;
  for (int axis = 0; axis < 3; axis++) {
    facts->maxThreadsDim[axis] = axis < 2 ? 1024 : 64;
    facts->maxGridSize[axis] = axis == 0 ? INT32_MAX : 65535;
  }
  return cudaSuccess;
}

cudaError_t cudaDeviceGetAttribute(int *value, cudaDeviceAttr attribute, int device) {
  cudaDeviceProp facts;
  if (cudaError_t error = cudaGetDeviceProperties(&facts, device)) return error;
  switch (attribute) {
    case cudaDevAttrComputeCapabilityMajor: *value = facts.major; break;
    case cudaDevAttrMultiProcessorCount: *value = facts.multiProcessorCount; break;
    case cudaDevAttrWarpSize: *value = facts.warpSize; break;
    case cudaDevAttrMaxThreadsPerBlock: *value = facts.maxThreadsPerBlock; break;
    case cudaDevAttrMaxGridDimX: *value = facts.maxGridSize[0]; break;
    case cudaDevAttrMaxSharedMemoryPerBlock: *value = facts.sharedMemPerBlock; break;
    case cudaDevAttrClockRate: *value = 1700000; break;
    default: *value = 0;
  }
  return cudaSuccess;
}

cudaError_t cudaDeviceGetPCIBusId(char *text, int size, int device) {
  snprintf(text, size, "0000:%02x:00.0", machine_index(device));
  return cudaSuccess;
}

cudaError_t cudaDeviceCanAccessPeer(int *can, int, int) {
  *can = false;
  return cudaSuccess;
}

cudaError_t cudaRuntimeGetVersion(int *version) {
  *version = CUDART_VERSION;
  return cudaSuccess;
}

cudaError_t cudaDriverGetVersion(int *version) { return cudaRuntimeGetVersion(version); }

cudaError_t cudaPeekAtLastError() { return last_error; }

cudaError_t cudaGetLastError() { return std::exchange(last_error, cudaSuccess); }

}  // extern "C"
}  // namespace sim
