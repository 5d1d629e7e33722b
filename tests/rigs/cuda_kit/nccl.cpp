// NCCL's communicators and collectives. Only a small all-reduce of floats computes its result.
#include <nccl.h>
#include <netinet/in.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <random>

#include "devices.h"
#include "kernels.h"
#include "settings.h"
#include "streams.h"

namespace sim {

struct Type {
  const char *name;
  size_t bytes;
};
constexpr Type TYPES[ncclNumTypes] = {// NCCL sums signed integers in the unsigned kernels
                                      {"u8", 1},  {"u8", 1},   {"u32", 4},    {"u32", 4},
                                      {"u64", 8}, {"u64", 8},  {"f16", 2},    {"f32", 4},
                                      {"f64", 8}, {"bf16", 2}, {"f8e4m3", 1}, {"f8e5m2", 1}};

struct UniqueId {
  uint64_t key;
  pid_t maker;
  int listener;
  sockaddr_in address;
};

static Communicator &communicator_of(ncclComm_t handle) {
  return *reinterpret_cast<Communicator *>(handle);
}

static uint64_t own_gpu() {
  const char *host = getenv("NCCL_HOSTID");
  return std::hash<std::string>()(host ? host : "") + machine_index(current_device);
}

static int open_socket() { return socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0); }

// Nothing is sent. Real ranks keep such connections, which show from outside who belongs together.
static bool connect_ranks(const UniqueId &id, int ranks) {
  auto *address = reinterpret_cast<const sockaddr *>(&id.address);
  if (id.maker != getpid()) return connect(open_socket(), address, sizeof id.address) == 0;
  for (int peer = 1; peer < ranks; peer++)
    if (TEMP_FAILURE_RETRY(accept4(id.listener, nullptr, nullptr, SOCK_CLOEXEC)) < 0) return false;
  return close(id.listener) == 0;
}

// Returns once all ranks have joined.
static Communicator *join(uint64_t key, int rank, int ranks) {
  Group *group;
  {
    Machine::Access machine;
    group = machine->group(key, ranks);
    group->gpu_of_rank[rank] = own_gpu();
    group->joined++;
  }
  while (Machine::Access()->group(key, ranks)->joined < ranks) nap(2 * MS);
  return new Communicator{group, rank};
}

static bool shares_a_gpu(const Group &group) {
  const uint64_t *first = group.gpu_of_rank, *last = first + group.size;
  return std::any_of(first, last, [&](uint64_t gpu) { return std::count(first, last, gpu) > 1; });
}

static Job collective(const std::string &operation, size_t bytes, Communicator &communicator) {
  std::string name = "ncclDevKernel_" + operation + "_RING_LL";
  name = "_Z" + std::to_string(name.size()) + name + "24ncclDevKernelArgsStorageILm4096EE";
  Job job = kernel(name, planted::transfer_us * US + bytes / planted::link_gb_per_s);
  job.communicator = &communicator;
  return job;
}

static ncclResult_t run_collective(const Job &job, cudaStream_t stream) {
  if (job.communicator->group->size == 1) return ncclSuccess;  // one rank launches no kernel
  return launch_through_driver(job, stream) ? ncclUnhandledCudaError : ncclSuccess;
}

// Each rank leaves its values as it launches, so they must not depend on an unfinished collective.
static std::function<void()> sum_of_ranks(const float *from, float *to, size_t count,
                                          Communicator &own) {
  Lock lock;
  collect_times();
  auto *values = own.group->messages[own.messages++ % Group::MESSAGES];
  std::copy_n(from, count, values[own.rank]);
  return [=, ranks = own.group->size] {
    std::fill_n(to, count, 0);
    for (int rank = 0; rank < ranks; rank++)
      for (size_t i = 0; i < count; i++) to[i] += values[rank][i];
  };
}

extern "C" {

Communicator *simJoin(const char *name, int rank, int ranks) {
  return join(std::hash<std::string>()(name), rank, ranks);
}

ncclResult_t ncclGetUniqueId(ncclUniqueId *id) {
  std::random_device random;
  UniqueId own{uint64_t(random()) << 32 | random(), getpid(), open_socket()};
  own.address = {AF_INET, 0, {htonl(INADDR_LOOPBACK)}};
  auto *address = reinterpret_cast<sockaddr *>(&own.address);
  socklen_t size = sizeof own.address;
  if (bind(own.listener, address, size) || listen(own.listener, MOST_RANKS) ||
      getsockname(own.listener, address, &size))
    return ncclSystemError;
  memcpy(id->internal, &own, sizeof own);
  return ncclSuccess;
}

ncclResult_t ncclCommInitRank(ncclComm_t *handle, int ranks, ncclUniqueId id, int rank) {
  if (rank < 0 || rank >= ranks) return ncclInvalidArgument;
  UniqueId shared;
  memcpy(&shared, id.internal, sizeof shared);
  if (!connect_ranks(shared, ranks)) return ncclSystemError;
  Communicator *communicator = join(shared.key, rank, ranks);
  if (shares_a_gpu(*communicator->group)) return ncclInvalidUsage;
  *handle = reinterpret_cast<ncclComm_t>(communicator);
  return ncclSuccess;
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t *handle, int ranks, ncclUniqueId id, int rank,
                                    ncclConfig_t *) {
  return ncclCommInitRank(handle, ranks, id, rank);
}

ncclResult_t ncclCommCount(const ncclComm_t handle, int *ranks) {
  *ranks = communicator_of(handle).group->size;
  return ncclSuccess;
}

ncclResult_t ncclCommUserRank(const ncclComm_t handle, int *rank) {
  *rank = communicator_of(handle).rank;
  return ncclSuccess;
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t, ncclResult_t *error) { return *error = ncclSuccess; }
ncclResult_t ncclCommFinalize(ncclComm_t) { return ncclSuccess; }
ncclResult_t ncclCommDestroy(ncclComm_t) { return ncclSuccess; }
ncclResult_t ncclCommAbort(ncclComm_t) { return ncclSuccess; }
ncclResult_t ncclGroupStart() { return ncclSuccess; }
ncclResult_t ncclGroupEnd() { return ncclSuccess; }

ncclResult_t ncclAllReduce(const void *from, void *to, size_t count, ncclDataType_t type,
                           ncclRedOp_t operation, ncclComm_t handle, cudaStream_t stream) {
  Communicator &own = communicator_of(handle);
  size_t bytes = count * TYPES[type].bytes;
  Job job = collective(std::string("AllReduce_Sum_") + TYPES[type].name, bytes, own);
  cudaStreamCaptureStatus capturing;
  cudaStreamIsCapturing(stream, &capturing);
  if (!capturing && type == ncclFloat && operation == ncclSum && count <= Group::MESSAGE_FLOATS)
    job.effect =
        sum_of_ranks(static_cast<const float *>(from), static_cast<float *>(to), count, own);
  return run_collective(job, stream);
}

ncclResult_t ncclReduceScatter(const void *, void *, size_t count, ncclDataType_t type, ncclRedOp_t,
                               ncclComm_t handle, cudaStream_t stream) {
  std::string operation = std::string("ReduceScatter_Sum_") + TYPES[type].name;
  size_t bytes = count * TYPES[type].bytes;
  return run_collective(collective(operation, bytes, communicator_of(handle)), stream);
}

ncclResult_t ncclAllGather(const void *, void *, size_t count, ncclDataType_t type,
                           ncclComm_t handle, cudaStream_t stream) {
  size_t bytes = count * TYPES[type].bytes;
  return run_collective(collective("AllGather", bytes, communicator_of(handle)), stream);
}

}  // extern "C"
}  // namespace sim
