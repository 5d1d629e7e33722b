// Launching kernels. Each takes the planted time, but torch.cuda._sleep its cycles at 1.7 GHz.
#include "kernels.h"

#include <cstring>
#include <unordered_map>
#include <unordered_set>

#include "settings.h"
#include "streams.h"
#include "values.h"

namespace sim {

constexpr double CYCLES_PER_NS = 1.7;

using KernelNames = std::unordered_set<std::string>;
using NamesByFunction = std::unordered_map<const void *, const char *>;

static thread_local struct {
  dim3 grid, block;
  size_t shared_bytes;
  cudaStream_t stream;
} pushed;

Job kernel(const std::string &name, Ns length) {
  Lock lock;
  return {Job::KERNEL, the<KernelNames>().insert(name).first->c_str(), length};
}

cudaError_t launch(const Job &job, cudaStream_t stream) {
  Call call(api::LAUNCH, &api::DRIVER_LAUNCH, job.name);
  return enqueue(job, stream, call);
}

cudaError_t launch_through_driver(const Job &job, cudaStream_t stream) {
  Call call(api::DRIVER_LAUNCH_EX, nullptr, job.name);
  return enqueue(job, stream, call);
}

static Job registered_kernel(const void *function, void **arguments) {
  Lock lock;
  auto found = the<NamesByFunction>().find(function);
  const char *name = found == the<NamesByFunction>().end() ? "unregistered" : found->second;
  if (strstr(name, "spin_kernel"))
    return {Job::KERNEL, name, Ns(*static_cast<int64_t *>(arguments[0]) / CYCLES_PER_NS)};
  Job job{Job::KERNEL, name, Ns(planted::kernel_us * US)};
  job.effect = effect_of_kernel(name, arguments);
  return job;
}

extern "C" {

cudaError_t simLaunch(const char *name, Ns length, Ns lead, Communicator *communicator,
                      cudaStream_t stream) {
  Job job = kernel(name, length);
  job.lead = lead;
  job.communicator = communicator;
  return communicator || lead ? launch_through_driver(job, stream) : launch(job, stream);
}

cudaError_t cudaLaunchKernel(const void *function, dim3, dim3, void **arguments, size_t,
                             cudaStream_t stream) {
  return launch(registered_kernel(function, arguments), stream);
}

cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t *config, const void *function,
                                void **arguments) {
  Job job = registered_kernel(function, arguments);
  Call call(api::LAUNCH_EX, &api::DRIVER_LAUNCH_EX, job.name);
  return enqueue(job, config->stream, call);
}

cudaError_t cudaFuncSetAttribute(const void *, cudaFuncAttribute, int) { return cudaSuccess; }

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes *facts, const void *) {
  *facts = {};
  facts->maxThreadsPerBlock = 1024;
  facts->ptxVersion = facts->binaryVersion = 90;
  return cudaSuccess;
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int *blocks, const void *, int,
                                                                   size_t, unsigned) {
  *blocks = 2;
  return cudaSuccess;
}

// The calls that nvcc generates.

void **__cudaRegisterFatBinary(void *) { return &the<void *>(); }
void __cudaRegisterFatBinaryEnd(void **) {}
void __cudaUnregisterFatBinary(void **) {}
void __cudaRegisterVar() {}

void __cudaRegisterFunction(void **, const char *function, char *, const char *name) {
  Lock lock;
  the<NamesByFunction>()[function] = name;
}

unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t bytes, cudaStream_t stream) {
  pushed = {grid, block, bytes, stream};
  return 0;
}

cudaError_t __cudaPopCallConfiguration(dim3 *grid, dim3 *block, size_t *bytes,
                                       cudaStream_t *stream) {
  *grid = pushed.grid;
  *block = pushed.block;
  *bytes = pushed.shared_bytes;
  *stream = pushed.stream;
  return cudaSuccess;
}

cudaError_t __cudaGetKernel(const void **handle, const void *function) {
  *handle = function;
  return cudaSuccess;
}

cudaError_t __cudaLaunchKernel(const void *handle, dim3 grid, dim3 block, void **arguments,
                               size_t bytes, cudaStream_t stream) {
  return cudaLaunchKernel(handle, grid, block, arguments, bytes, stream);
}

}  // extern "C"
}  // namespace sim
