#include "callbacks.h"

#include <atomic>
#include <set>

#include "activity.h"
#include "settings.h"

namespace sim {

struct Subscriber {
  CUpti_CallbackFunc callback = nullptr;
  void *user_data = nullptr;
  std::set<std::pair<CUpti_CallbackDomain, CUpti_CallbackId>> enabled;
};

static CUpti_SubscriberHandle subscriber_handle() {
  return reinterpret_cast<CUpti_SubscriberHandle>(&the<Subscriber>());
}

static bool is_subscriber(CUpti_SubscriberHandle handle) {
  return the<Subscriber>().callback && handle == subscriber_handle();
}

static CUpti_CallbackId ids_in(CUpti_CallbackDomain domain) {
  switch (domain) {
    case CUPTI_CB_DOMAIN_DRIVER_API: return CUPTI_DRIVER_TRACE_CBID_SIZE;
    case CUPTI_CB_DOMAIN_RUNTIME_API: return CUPTI_RUNTIME_TRACE_CBID_SIZE;
    case CUPTI_CB_DOMAIN_RESOURCE: return CUPTI_CBID_RESOURCE_SIZE;
    case CUPTI_CB_DOMAIN_SYNCHRONIZE: return CUPTI_CBID_SYNCHRONIZE_SIZE;
    case CUPTI_CB_DOMAIN_STATE: return CUPTI_CBID_STATE_SIZE;
    default: return 0;
  }
}

void stall_at_first_use() {
  static std::atomic<bool> was_used{false};
  if (!was_used.exchange(true)) sleep_until(now() + planted::first_use_stall_ms * MS);
}

Call::Call(const Api &outer, const Api *inner, const char *kernel_name)
    : outer_(outer), inner_(inner), kernel_name_(kernel_name) {
  static std::atomic<uint32_t> calls{0};
  correlation_id_ = ++calls;
  notify(outer_, CUPTI_API_ENTER, &outer_word_);
  if (inner_) notify(*inner_, CUPTI_API_ENTER, &inner_word_);
  entered_at_ = now();
}

Call::~Call() {
  if (host_cost_) sleep_until(now() + host_cost_);
  record_call(outer_, correlation_id_, entered_at_);
  if (inner_) notify(*inner_, CUPTI_API_EXIT, &inner_word_);
  notify(outer_, CUPTI_API_EXIT, &outer_word_);
}

void Call::add_cost_of(const Work &work) {
  if (work.traced) host_cost_ += planted::traced_launch_us * US;
}

void Call::notify(const Api &api, CUpti_ApiCallbackSite site, uint64_t *subscribers_word) {
  CUpti_CallbackFunc callback;
  void *user_data;
  {
    Lock lock;
    if (!the<Subscriber>().enabled.count({api.domain, api.id})) return;
    callback = the<Subscriber>().callback;
    user_data = the<Subscriber>().user_data;
  }
  CUpti_CallbackData data{};
  data.callbackSite = site;
  data.functionName = api.name;
  data.symbolName = kernel_name_;
  cuCtxGetCurrent(&data.context);
  data.contextUid = current_device + 1;
  data.correlationData = subscribers_word;
  data.correlationId = correlation_id_;
  callback(user_data, api.domain, api.id, &data);
}

extern "C" {

// -1 where nobody is subscribed.
int simEnabledCallbacks() {
  Lock lock;
  return the<Subscriber>().callback ? the<Subscriber>().enabled.size() : -1;
}

CUptiResult cuptiGetVersion(uint32_t *version) {
  if (!version) return CUPTI_ERROR_INVALID_PARAMETER;
  *version = planted::cupti_version;
  return CUPTI_SUCCESS;
}

CUptiResult cuptiGetResultString(CUptiResult result, const char **text) {
  if (!text) return CUPTI_ERROR_INVALID_PARAMETER;
#define NAME(code) \
  case code: *text = #code; return CUPTI_SUCCESS
  switch (result) {
    NAME(CUPTI_SUCCESS);
    NAME(CUPTI_ERROR_INVALID_PARAMETER);
    NAME(CUPTI_ERROR_INVALID_OPERATION);
    NAME(CUPTI_ERROR_INVALID_KIND);
    NAME(CUPTI_ERROR_MAX_LIMIT_REACHED);
    NAME(CUPTI_ERROR_PARAMETER_SIZE_NOT_SUFFICIENT);
    NAME(CUPTI_ERROR_QUEUE_EMPTY);
    NAME(CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED);
    default: return CUPTI_ERROR_INVALID_PARAMETER;  // the simulator gives no other
  }
#undef NAME
}

CUptiResult cuptiGetCallbackName(CUpti_CallbackDomain domain, uint32_t id, const char **name) {
  for (const Api &api : api::ALL) {
    if (name && api.domain == domain && api.id == id) {
      *name = api.versioned_name;
      return CUPTI_SUCCESS;
    }
  }
  return CUPTI_ERROR_INVALID_PARAMETER;
}

CUptiResult cuptiSubscribe(CUpti_SubscriberHandle *handle, CUpti_CallbackFunc callback,
                           void *user_data) {
  if (!handle || !callback) return CUPTI_ERROR_INVALID_PARAMETER;
  stall_at_first_use();
  Lock lock;
  if (the<Subscriber>().callback || planted::cupti_taken)
    return CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED;
  the<Subscriber>() = {callback, user_data};
  *handle = subscriber_handle();
  return CUPTI_SUCCESS;
}

CUptiResult cuptiUnsubscribe(CUpti_SubscriberHandle handle) {
  Lock lock;
  if (!is_subscriber(handle)) return CUPTI_ERROR_INVALID_PARAMETER;
  the<Subscriber>() = {};
  return CUPTI_SUCCESS;
}

CUptiResult cuptiEnableCallback(uint32_t enable, CUpti_SubscriberHandle handle,
                                CUpti_CallbackDomain domain, CUpti_CallbackId id) {
  Lock lock;
  if (!is_subscriber(handle) || id >= ids_in(domain)) return CUPTI_ERROR_INVALID_PARAMETER;
  if (enable) the<Subscriber>().enabled.insert({domain, id});
  else the<Subscriber>().enabled.erase({domain, id});
  return CUPTI_SUCCESS;
}

CUptiResult cuptiEnableDomain(uint32_t enable, CUpti_SubscriberHandle handle,
                              CUpti_CallbackDomain domain) {
  CUptiResult result = cuptiEnableCallback(false, handle, domain, 0);
  for (CUpti_CallbackId id = 1; result == CUPTI_SUCCESS && id < ids_in(domain); id++)
    result = cuptiEnableCallback(enable, handle, domain, id);
  return result;
}

}  // extern "C"
}  // namespace sim
