// Streams, events and waiting. The default stream does not wait for the others.
#include "streams.h"

#include <atomic>
#include <map>
#include <vector>

#include "capture.h"

namespace sim {

struct Streams {
  std::vector<Stream *> all;
  std::map<int, Stream *> default_of_device;

  Stream *create() {
    all.push_back(new Stream{current_device, uint32_t(7 + all.size())});
    return all.back();
  }
};

struct Counts {
  std::atomic<int64_t> device_syncs{}, stream_syncs{}, event_syncs{}, events{};
};

Stream &stream_of(cudaStream_t handle) {
  if (handle && handle != cudaStreamLegacy && handle != cudaStreamPerThread)
    return *reinterpret_cast<Stream *>(handle);
  Stream *&stream = the<Streams>().default_of_device[current_device];
  if (!stream) stream = the<Streams>().create();
  return *stream;
}

static Event &event_of(cudaEvent_t handle) { return *reinterpret_cast<Event *>(handle); }

cudaError_t enqueue(const Job &job, cudaStream_t handle, Call &call) {
  Lock lock;
  Stream &stream = stream_of(handle);
  if (stream.capture) return add_node(stream, {job});
  stream.last = submit(job, stream, call.origin(), stream.last);
  call.add_cost_of(*stream.last);
  return cudaSuccess;
}

// Gives the work that a query or a wait is about, unless a capture forbids the call.
static cudaError_t last_work(cudaStream_t handle, WorkPtr *work) {
  Lock lock;
  Stream &stream = stream_of(handle);
  if (stream.capture) return invalidate(*stream.capture, cudaErrorStreamCaptureUnsupported);
  *work = stream.last;
  return refuse_if_unsafe_in_capture();
}

static cudaError_t last_work(cudaEvent_t handle, WorkPtr *work) {
  Lock lock;
  Event &event = event_of(handle);
  if (event.capture) return invalidate(*event.capture, cudaErrorCapturedEvent);
  *work = event.mark;
  return refuse_if_unsafe_in_capture();
}

template <typename Handle>
static cudaError_t query(Handle handle) {
  Lock lock;
  WorkPtr work;
  if (cudaError_t error = last_work(handle, &work)) return error;
  collect_times();
  return is_done(work) ? cudaSuccess : cudaErrorNotReady;
}

template <typename Handle>
static cudaError_t synchronise(Handle handle, std::atomic<int64_t> &count) {
  WorkPtr work;
  if (cudaError_t error = last_work(handle, &work)) return error;
  count++;
  wait_for(work);
  return cudaSuccess;
}

cudaError_t wait_for_stream(cudaStream_t stream) {
  return synchronise(stream, the<Counts>().stream_syncs);
}

void wait_for_device() {
  std::vector<WorkPtr> lasts;
  {
    Lock lock;
    for (Stream *stream : the<Streams>().all)
      if (stream->device == current_device) lasts.push_back(stream->last);
  }
  the<Counts>().device_syncs++;
  for (const WorkPtr &last : lasts) wait_for(last);
}

extern "C" {

void simCounts(int64_t *values) {
  Counts &own = the<Counts>();
  for (auto *count : {&own.device_syncs, &own.stream_syncs, &own.event_syncs, &own.events})
    *values++ = *count;
}

cudaError_t cudaDeviceGetStreamPriorityRange(int *least, int *greatest) {
  *least = 0;
  *greatest = -5;
  return cudaSuccess;
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t *handle, unsigned, int priority) {
  Lock lock;
  Stream *stream = the<Streams>().create();
  stream->priority = priority;
  *handle = reinterpret_cast<cudaStream_t>(stream);
  return cudaSuccess;
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t *handle, unsigned flags) {
  return cudaStreamCreateWithPriority(handle, flags, 0);
}

cudaError_t cudaStreamGetPriority(cudaStream_t handle, int *priority) {
  Lock lock;
  *priority = stream_of(handle).priority;
  return cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t) { return cudaSuccess; }  // its work still runs

cudaError_t cudaStreamQuery(cudaStream_t stream) { return query(stream); }

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  Call call(api::STREAM_SYNCHRONIZE);
  return wait_for_stream(stream);
}

cudaError_t cudaDeviceSynchronize() {
  Call call(api::DEVICE_SYNCHRONIZE);
  if (cudaError_t error = refuse_if_any_capture()) return error;
  wait_for_device();
  return cudaSuccess;
}

cudaError_t cudaStreamWaitEvent(cudaStream_t handle, cudaEvent_t awaited, unsigned) {
  Call call(api::STREAM_WAIT_EVENT);
  Lock lock;
  Stream &stream = stream_of(handle);
  Event &event = event_of(awaited);
  if (event.capture) return wait_in_capture(stream, event);
  if (!stream.capture) stream.last = submit({}, stream, call.origin(), stream.last, event.mark);
  else if (event.mark) return invalidate(*stream.capture, cudaErrorStreamCaptureIsolation);
  return cudaSuccess;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t *handle, unsigned flags) {
  the<Counts>().events++;
  *handle = reinterpret_cast<cudaEvent_t>(new Event{!(flags & cudaEventDisableTiming)});
  return cudaSuccess;
}

cudaError_t cudaEventCreate(cudaEvent_t *handle) { return cudaEventCreateWithFlags(handle, 0); }

cudaError_t cudaEventDestroy(cudaEvent_t handle) {
  Lock lock;
  delete &event_of(handle);
  return cudaSuccess;
}

cudaError_t cudaEventRecordWithFlags(cudaEvent_t recorded, cudaStream_t handle, unsigned flags) {
  Call call(api::EVENT_RECORD);
  Lock lock;
  if (flags & cudaEventRecordExternal) return fail(cudaErrorNotSupported);  // not simulated
  Stream &stream = stream_of(handle);
  Event &event = event_of(recorded);
  event.capture = stream.capture;
  event.node = stream.last_node;
  if (stream.capture) return capture_error(*stream.capture);
  event.mark = stream.last = submit({}, stream, call.origin(), stream.last);
  return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  return cudaEventRecordWithFlags(event, stream, 0);
}

cudaError_t cudaEventQuery(cudaEvent_t event) {
  Call call(api::EVENT_QUERY);
  return query(event);
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  Call call(api::EVENT_SYNCHRONIZE);
  return synchronise(event, the<Counts>().event_syncs);
}

cudaError_t cudaEventElapsedTime(float *ms, cudaEvent_t first, cudaEvent_t second) {
  Lock lock;
  Event &from = event_of(first), &to = event_of(second);
  for (Event *event : {&from, &to}) {
    if (event->capture) return invalidate(*event->capture, cudaErrorCapturedEvent);
    if (!event->mark || !event->has_timing) return fail(cudaErrorInvalidResourceHandle);
  }
  collect_times();
  if (!is_done(from.mark) || !is_done(to.mark)) return cudaErrorNotReady;
  *ms = double(to.mark->end - from.mark->end) / MS;
  return cudaSuccess;
}

}  // extern "C"
}  // namespace sim
