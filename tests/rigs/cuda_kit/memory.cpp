// Device memory is the host's. Copies and fills are real, unlike kernels.
#include <sys/mman.h>

#include <cstring>
#include <map>
#include <vector>

#include "activity.h"
#include "callbacks.h"
#include "capture.h"
#include "devices.h"
#include "streams.h"

namespace sim {

constexpr Ns COPY_LENGTH = 2 * US;
constexpr int HOST = -1;

struct Allocation {
  size_t bytes;
  int device;
};
using Allocations = std::map<const char *, Allocation>;

static const Allocation *allocation_holding(const void *pointer) {
  auto *address = static_cast<const char *>(pointer);
  auto found = the<Allocations>().upper_bound(address);
  if (found == the<Allocations>().begin()) return nullptr;
  --found;
  return address < found->first + found->second.bytes ? &found->second : nullptr;
}

static bool is_pageable(const void *pointer) {
  Lock lock;
  return !allocation_holding(pointer);
}

static size_t free_bytes() {
  size_t used = leaked_bytes();
  for (auto &[address, allocation] : the<Allocations>())
    if (allocation.device == current_device) used += allocation.bytes;
  return DEVICE_BYTES - std::min(used, DEVICE_BYTES);
}

static cudaError_t allocate(void **pointer, size_t bytes, int device) {
  Lock lock;
  if (cudaError_t error = refuse_if_unsafe_in_capture()) return error;
  *pointer = nullptr;
  if (bytes == 0) return cudaSuccess;
  if (device != HOST && bytes > free_bytes()) return fail(cudaErrorMemoryAllocation);
  int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
  void *memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, flags, -1, 0);
  if (memory == MAP_FAILED) return fail(cudaErrorMemoryAllocation);
  the<Allocations>()[static_cast<char *>(memory)] = {bytes, device};
  *pointer = memory;
  return cudaSuccess;
}

extern "C" {

cudaError_t cudaMalloc(void **pointer, size_t bytes) {
  return allocate(pointer, bytes, current_device);
}

cudaError_t cudaHostAlloc(void **pointer, size_t bytes, unsigned) {
  return allocate(pointer, bytes, HOST);
}

cudaError_t cudaFree(void *pointer) {
  if (!pointer) return cudaSuccess;
  if (cudaError_t error = refuse_if_unsafe_in_capture()) return error;
  wait_for_device();
  Lock lock;
  auto found = the<Allocations>().find(static_cast<char *>(pointer));
  if (found == the<Allocations>().end()) return fail(cudaErrorInvalidValue);
  munmap(pointer, found->second.bytes);
  the<Allocations>().erase(found);
  return cudaSuccess;
}

cudaError_t cudaFreeHost(void *pointer) { return cudaFree(pointer); }

cudaError_t cudaMemGetInfo(size_t *free, size_t *total) {
  Lock lock;
  *free = free_bytes();
  *total = DEVICE_BYTES;
  return cudaSuccess;
}

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes *facts, const void *pointer) {
  Lock lock;
  *facts = {};
  if (const Allocation *allocation = allocation_holding(pointer)) {
    facts->type = allocation->device == HOST ? cudaMemoryTypeHost : cudaMemoryTypeDevice;
    facts->device = std::max(allocation->device, 0);
    facts->devicePointer = const_cast<void *>(pointer);
  }
  return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void *to, const void *from, size_t bytes, cudaMemcpyKind direction,
                            cudaStream_t stream) {
  Call call(api::MEMCPY_ASYNC);
  Job job{Job::COPY, "", COPY_LENGTH};
  job.bytes = bytes;
  job.direction = direction;
  job.effect = [=] { memmove(to, from, bytes); };
  if (is_pageable(from)) {  // the caller may reuse it as soon as the call returns
    auto *first = static_cast<const char *>(from);
    job.effect = [to, staged = std::vector<char>(first, first + bytes)] {
      memcpy(to, staged.data(), staged.size());
    };
  }
  if (cudaError_t error = enqueue(job, stream, call)) return error;
  return is_pageable(to) ? wait_for_stream(stream) : cudaSuccess;
}

cudaError_t cudaMemsetAsync(void *to, int value, size_t bytes, cudaStream_t stream) {
  Call call(api::MEMSET_ASYNC);
  Job job{Job::FILL, "", COPY_LENGTH};
  job.bytes = bytes;
  job.effect = [=] { memset(to, value, bytes); };
  return enqueue(job, stream, call);
}

}  // extern "C"
}  // namespace sim
