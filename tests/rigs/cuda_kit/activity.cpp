#include "activity.h"

#include <unistd.h>

#include <cstring>
#include <map>
#include <set>
#include <vector>

#include "buffers.h"
#include "settings.h"

namespace sim {

struct Activity {
  uint64_t kinds = 0;  // a bit for each that is enabled
  int windows = 0;
  size_t leaked_bytes = 0;
  std::set<std::pair<CUpti_CallbackDomain, CUpti_CallbackId>> muted_calls;
  std::map<CUpti_ActivityAttribute, size_t> attributes{
      {CUPTI_ACTIVITY_ATTR_DEVICE_BUFFER_SIZE, 3200000},
      {CUPTI_ACTIVITY_ATTR_DEVICE_BUFFER_POOL_LIMIT, 250},
      {CUPTI_ACTIVITY_ATTR_DEVICE_BUFFER_PRE_ALLOCATE_VALUE, 3}};
};

static thread_local std::map<CUpti_ExternalCorrelationKind, std::vector<uint64_t>> external_ids;

static bool is_enabled(CUpti_ActivityKind kind) { return the<Activity>().kinds >> kind & 1; }

int open_window() {
  return is_enabled(CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL) ? the<Activity>().windows : 0;
}

bool has_ever_traced() { return the<Activity>().windows > 0; }

size_t leaked_bytes() { return the<Activity>().leaked_bytes; }

// A leak grows until the pool of device buffers is full. From then on, records get no times.
static bool take_device_memory() {
  Activity &activity = the<Activity>();
  size_t most = activity.attributes[CUPTI_ACTIVITY_ATTR_DEVICE_BUFFER_SIZE] *
                activity.attributes[CUPTI_ACTIVITY_ATTR_DEVICE_BUFFER_POOL_LIMIT];
  if (activity.leaked_bytes + planted::leak_bytes_per_record > most) return false;
  activity.leaked_bytes += planted::leak_bytes_per_record;
  return true;
}

template <typename Record>
static bool record_if_enabled(CUpti_ActivityKind kind, Record record, const WorkPtr &work,
                              const Stream &stream, const Origin &origin) {
  if (!is_enabled(kind)) return false;
  record.kind = kind;
  record.deviceId = stream.device;
  record.contextId = stream.device + 1;
  record.streamId = stream.id;
  record.correlationId = origin.correlation_id;
  record.graphId = origin.graph_id;
  record.graphNodeId = origin.node_id;
  bool gets_times = take_device_memory() && !planted::zero_timestamps;
  store_record(&record, {work, gets_times ? offsetof(Record, start) : NO_TIMES});
  return true;
}

static CUpti_ActivityMemcpyKind copy_kind(cudaMemcpyKind direction) {
  switch (direction) {
    case cudaMemcpyHostToDevice: return CUPTI_ACTIVITY_MEMCPY_KIND_HTOD;
    case cudaMemcpyDeviceToHost: return CUPTI_ACTIVITY_MEMCPY_KIND_DTOH;
    default: return CUPTI_ACTIVITY_MEMCPY_KIND_DTOD;
  }
}

bool record_work(const WorkPtr &work, const Stream &stream, const Origin &origin) {
  const Job &job = work->job;
  if (job.kind == Job::KERNEL) {
    CUpti_ActivityKernel10 kernel{};
    kernel.name = job.name;
    kernel.gridX = kernel.gridY = kernel.gridZ = kernel.blockY = kernel.blockZ = 1;
    kernel.blockX = 128;
    return record_if_enabled(CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL, kernel, work, stream, origin);
  }
  if (job.kind == Job::COPY) {
    CUpti_ActivityMemcpy6 copy{};
    copy.bytes = job.bytes;
    copy.copyKind = copy_kind(job.direction);
    return record_if_enabled(CUPTI_ACTIVITY_KIND_MEMCPY, copy, work, stream, origin);
  }
  if (job.kind == Job::FILL) {
    CUpti_ActivityMemset4 fill{};
    fill.bytes = job.bytes;
    return record_if_enabled(CUPTI_ACTIVITY_KIND_MEMSET, fill, work, stream, origin);
  }
  return false;
}

void record_call(const Api &api, uint32_t correlation_id, Ns entered_at) {
  Lock lock;
  bool is_driver = api.domain == CUPTI_CB_DOMAIN_DRIVER_API;
  CUpti_ActivityKind kind = is_driver ? CUPTI_ACTIVITY_KIND_DRIVER : CUPTI_ACTIVITY_KIND_RUNTIME;
  if (!is_enabled(kind) || the<Activity>().muted_calls.count({api.domain, api.id})) return;
  for (auto &[external_kind, ids] : external_ids) {
    if (ids.empty() || !is_enabled(CUPTI_ACTIVITY_KIND_EXTERNAL_CORRELATION)) continue;
    CUpti_ActivityExternalCorrelation link{CUPTI_ACTIVITY_KIND_EXTERNAL_CORRELATION, external_kind,
                                           ids.back(), correlation_id};
    store_record(&link, {nullptr, NO_TIMES});
  }
  CUpti_ActivityAPI call{kind, api.id};
  call.processId = getpid();
  call.threadId = uint32_t(pthread_self());
  call.correlationId = correlation_id;
  auto span = std::make_shared<Work>();
  span->start = entered_at;
  span->end = now();
  store_record(&call, {span, offsetof(CUpti_ActivityAPI, start)});
}

static CUptiResult set_muted(CUpti_CallbackDomain domain, CUpti_CallbackId id, bool is_muted) {
  Lock lock;
  if (is_muted) the<Activity>().muted_calls.insert({domain, id});
  else the<Activity>().muted_calls.erase({domain, id});
  return CUPTI_SUCCESS;
}

static CUptiResult check_attribute(CUpti_ActivityAttribute attribute, size_t *size, void *value) {
  if (!size || !value || !the<Activity>().attributes.count(attribute))
    return CUPTI_ERROR_INVALID_PARAMETER;
  return *size < sizeof(size_t) ? CUPTI_ERROR_PARAMETER_SIZE_NOT_SUFFICIENT : CUPTI_SUCCESS;
}

static bool is_kind(CUpti_ActivityKind kind) {
  static_assert(CUPTI_ACTIVITY_KIND_COUNT <= 64);
  return kind > CUPTI_ACTIVITY_KIND_INVALID && kind < CUPTI_ACTIVITY_KIND_COUNT;
}

extern "C" {

uint64_t simEnabledKinds() {
  Lock lock;
  return the<Activity>().kinds;
}

int simWindows() {
  Lock lock;
  return the<Activity>().windows;
}

CUptiResult cuptiActivityEnable(CUpti_ActivityKind kind) {
  if (!is_kind(kind)) return CUPTI_ERROR_INVALID_KIND;
  stall_at_first_use();
  Lock lock;
  if (kind == CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL && !is_enabled(kind)) the<Activity>().windows++;
  the<Activity>().kinds |= 1ul << kind;
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityDisable(CUpti_ActivityKind kind) {
  if (!is_kind(kind)) return CUPTI_ERROR_INVALID_KIND;
  Lock lock;
  the<Activity>().kinds &= ~(1ul << kind);
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityEnableRuntimeApi(CUpti_CallbackId id, uint8_t enable) {
  return set_muted(CUPTI_CB_DOMAIN_RUNTIME_API, id, !enable);
}

CUptiResult cuptiActivityEnableDriverApi(CUpti_CallbackId id, uint8_t enable) {
  return set_muted(CUPTI_CB_DOMAIN_DRIVER_API, id, !enable);
}

CUptiResult cuptiActivityEnableCudaEventDeviceTimestamps(uint8_t) { return CUPTI_SUCCESS; }

CUptiResult cuptiFinalize() { give_up("cuptiFinalize was called, which can deadlock a real GPU"); }

CUptiResult cuptiActivityGetAttribute(CUpti_ActivityAttribute attribute, size_t *size,
                                      void *value) {
  Lock lock;
  if (CUptiResult error = check_attribute(attribute, size, value)) return error;
  *size = sizeof(size_t);
  memcpy(value, &the<Activity>().attributes[attribute], *size);
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivitySetAttribute(CUpti_ActivityAttribute attribute, size_t *size,
                                      void *value) {
  Lock lock;
  if (CUptiResult error = check_attribute(attribute, size, value)) return error;
  memcpy(&the<Activity>().attributes[attribute], value, sizeof(size_t));
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityPushExternalCorrelationId(CUpti_ExternalCorrelationKind kind,
                                                   uint64_t id) {
  external_ids[kind].push_back(id);
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityPopExternalCorrelationId(CUpti_ExternalCorrelationKind kind,
                                                  uint64_t *id) {
  if (external_ids[kind].empty()) return CUPTI_ERROR_QUEUE_EMPTY;
  if (id) *id = external_ids[kind].back();
  external_ids[kind].pop_back();
  return CUPTI_SUCCESS;
}

}  // extern "C"
}  // namespace sim
