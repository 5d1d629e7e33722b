// CUPTI's view of the calls into the runtime and the driver.
#pragma once
#include <cupti.h>

#include "timeline.h"

namespace sim {

struct Api {
  CUpti_CallbackDomain domain;
  CUpti_CallbackId id;
  const char *name, *versioned_name;
};

namespace api {
#define RUNTIME(name, version) \
  {CUPTI_CB_DOMAIN_RUNTIME_API, CUPTI_RUNTIME_TRACE_CBID_##name##version, #name, #name #version}
#define DRIVER(name) {CUPTI_CB_DOMAIN_DRIVER_API, CUPTI_DRIVER_TRACE_CBID_##name, #name, #name}
constexpr Api LAUNCH = RUNTIME(cudaLaunchKernel, _v7000);
constexpr Api LAUNCH_EX = RUNTIME(cudaLaunchKernelExC, _v11060);
constexpr Api GRAPH_LAUNCH = RUNTIME(cudaGraphLaunch, _v10000);
constexpr Api MEMCPY_ASYNC = RUNTIME(cudaMemcpyAsync, _v3020);
constexpr Api MEMSET_ASYNC = RUNTIME(cudaMemsetAsync, _v3020);
constexpr Api EVENT_RECORD = RUNTIME(cudaEventRecord, _v3020);
constexpr Api EVENT_QUERY = RUNTIME(cudaEventQuery, _v3020);
constexpr Api EVENT_SYNCHRONIZE = RUNTIME(cudaEventSynchronize, _v3020);
constexpr Api STREAM_WAIT_EVENT = RUNTIME(cudaStreamWaitEvent, _v3020);
constexpr Api STREAM_SYNCHRONIZE = RUNTIME(cudaStreamSynchronize, _v3020);
constexpr Api DEVICE_SYNCHRONIZE = RUNTIME(cudaDeviceSynchronize, _v3020);
constexpr Api DRIVER_LAUNCH = DRIVER(cuLaunchKernel);
constexpr Api DRIVER_LAUNCH_EX = DRIVER(cuLaunchKernelEx);
constexpr Api DRIVER_GRAPH_LAUNCH = DRIVER(cuGraphLaunch);
#undef RUNTIME
#undef DRIVER
constexpr Api ALL[] = {LAUNCH,
                       LAUNCH_EX,
                       GRAPH_LAUNCH,
                       MEMCPY_ASYNC,
                       MEMSET_ASYNC,
                       EVENT_RECORD,
                       EVENT_QUERY,
                       EVENT_SYNCHRONIZE,
                       STREAM_WAIT_EVENT,
                       STREAM_SYNCHRONIZE,
                       DEVICE_SYNCHRONIZE,
                       DRIVER_LAUNCH,
                       DRIVER_LAUNCH_EX,
                       DRIVER_GRAPH_LAUNCH};
}  // namespace api

// One call, from its entry to its exit. Make it before taking the Lock.
// `inner` is the driver's function behind it, which has the same correlation id.
class Call {
 public:
  explicit Call(const Api &outer, const Api *inner = nullptr, const char *kernel_name = nullptr);
  ~Call();
  Origin origin() const { return {entered_at_, correlation_id_}; }
  void add_cost_of(const Work &);

 private:
  void notify(const Api &, CUpti_ApiCallbackSite, uint64_t *subscribers_word);

  const Api &outer_, *inner_;
  const char *kernel_name_;
  uint32_t correlation_id_;
  Ns entered_at_, host_cost_ = 0;
  uint64_t outer_word_ = 0, inner_word_ = 0;
};

void stall_at_first_use();

}  // namespace sim
