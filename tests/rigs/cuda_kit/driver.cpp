// The driver, as far as torch needs it. This library is also libcuda.so.1.
#include <cuda.h>
#include <dlfcn.h>

#include "process.h"

namespace sim {

static CUresult not_simulated() { return CUDA_ERROR_NOT_SUPPORTED; }

extern "C" {

CUresult cuInit(unsigned) { return CUDA_SUCCESS; }

CUresult cuDriverGetVersion(int *version) { return CUresult(cudaDriverGetVersion(version)); }

CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned *flags, int *is_active) {
  *flags = 0;
  *is_active = device == current_device;
  return CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext *context) {
  *context = reinterpret_cast<CUcontext>(intptr_t(current_device + 1));
  return CUDA_SUCCESS;
}

cudaError_t cudaGetDriverEntryPointByVersion(const char *name, void **function, unsigned,
                                             unsigned long long,
                                             cudaDriverEntryPointQueryResult *result) {
  // torch looks up many functions that it never calls, and insists on finding them.
  *function = dlsym(RTLD_DEFAULT, name);
  if (!*function) *function = reinterpret_cast<void *>(not_simulated);
  if (result) *result = cudaDriverEntryPointSuccess;
  return cudaSuccess;
}

}  // extern "C"
}  // namespace sim
