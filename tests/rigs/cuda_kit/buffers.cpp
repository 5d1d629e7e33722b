#include "buffers.h"

#include <cupti.h>
#include <signal.h>

#include <algorithm>
#include <cstring>
#include <list>
#include <thread>
#include <utility>
#include <vector>

#include "capture.h"
#include "settings.h"
#include "timestamps.h"

namespace sim {

constexpr Ns WORKER_PERIOD = 10 * MS;

struct Buffer {
  uint8_t *bytes = nullptr;
  size_t size = 0, most_records = 0, used = 0;
  bool is_full = false;
  std::vector<RecordTimes> records;  // with offsets from the buffer's start

  bool is_complete() const {
    return std::all_of(records.rbegin(), records.rend(), [](auto &r) { return is_done(r.work); });
  }
};

struct Buffers {
  CUpti_BuffersCallbackRequestFunc request = nullptr;
  CUpti_BuffersCallbackCompleteFunc complete = nullptr;
  std::list<Buffer> held;
  size_t dropped = 0;
  double drops_due = 0;
  std::recursive_mutex delivering;  // so that a flush does not return before the worker has
};

static size_t record_size(const void *record) {
  switch (static_cast<const CUpti_Activity *>(record)->kind) {
    case CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL: return sizeof(CUpti_ActivityKernel10);
    case CUPTI_ACTIVITY_KIND_MEMCPY: return sizeof(CUpti_ActivityMemcpy6);
    case CUPTI_ACTIVITY_KIND_MEMSET: return sizeof(CUpti_ActivityMemset4);
    case CUPTI_ACTIVITY_KIND_RUNTIME:
    case CUPTI_ACTIVITY_KIND_DRIVER: return sizeof(CUpti_ActivityAPI);
    case CUPTI_ACTIVITY_KIND_EXTERNAL_CORRELATION: return sizeof(CUpti_ActivityExternalCorrelation);
    default: return 0;
  }
}

static Buffer *buffer_with_room(size_t size) {
  Buffers &buffers = the<Buffers>();
  if (!buffers.held.empty()) {
    Buffer &last = buffers.held.back();
    last.is_full |= last.used + size > last.size;
    if (!last.is_full) return &last;
  }
  Buffer fresh;
  if (buffers.request) buffers.request(&fresh.bytes, &fresh.size, &fresh.most_records);
  if (!fresh.bytes) return nullptr;
  if (uintptr_t(fresh.bytes) % ACTIVITY_RECORD_ALIGNMENT) give_up("a CUPTI buffer is not aligned");
  buffers.held.push_back(fresh);
  return fresh.size >= size ? &buffers.held.back() : nullptr;
}

static bool is_planted_drop() {
  double &due = the<Buffers>().drops_due;
  due += planted::dropped_share;
  if (due < 1) return false;
  due--;
  return true;
}

void store_record(const void *record, RecordTimes times) {
  size_t size = record_size(record);
  Buffer *buffer = is_planted_drop() ? nullptr : buffer_with_room(size);
  if (!buffer) {
    the<Buffers>().dropped++;
    return;
  }
  memcpy(buffer->bytes + buffer->used, record, size);
  if (times.offset != NO_TIMES) times.offset += buffer->used;
  buffer->records.push_back(times);
  buffer->used += size;
  buffer->is_full = buffer->records.size() == buffer->most_records;
}

static void write_times(Buffer &buffer) {
  Timestamps timestamp;
  for (auto &[work, offset] : buffer.records) {
    if (offset == NO_TIMES || !is_done(work)) continue;
    uint64_t span[] = {timestamp(work->start), timestamp(work->end)};
    memcpy(buffer.bytes + offset, span, sizeof span);
  }
}

static void deliver(bool (*is_due)(const Buffer &)) {
  Buffers &buffers = the<Buffers>();
  std::lock_guard delivering(buffers.delivering);
  std::list<Buffer> due;
  CUpti_BuffersCallbackCompleteFunc complete;
  {
    Lock lock;
    if (buffers.held.empty()) return;
    collect_times();
    for (auto next = buffers.held.begin(); next != buffers.held.end();) {
      auto buffer = next++;
      if (is_due(*buffer)) due.splice(due.end(), buffers.held, buffer);
    }
    for (Buffer &buffer : due) write_times(buffer);
    complete = buffers.complete;
  }
  for (Buffer &buffer : due) complete(nullptr, 0, buffer.bytes, buffer.size, buffer.used);
}

static void deliver_full_buffers_for_ever() {
  sigset_t all;
  sigfillset(&all);
  pthread_sigmask(SIG_BLOCK, &all, nullptr);
  for (;;) {
    nap(WORKER_PERIOD);
    deliver([](const Buffer &buffer) { return buffer.is_full && buffer.is_complete(); });
  }
}

extern "C" {

int simHeldBuffers() {
  Lock lock;
  return the<Buffers>().held.size();
}

CUptiResult cuptiActivityRegisterCallbacks(CUpti_BuffersCallbackRequestFunc request,
                                           CUpti_BuffersCallbackCompleteFunc complete) {
  if (!request || !complete) return CUPTI_ERROR_INVALID_PARAMETER;
  Lock lock;
  if (!the<Buffers>().request) std::thread(deliver_full_buffers_for_ever).detach();
  the<Buffers>().request = request;
  the<Buffers>().complete = complete;
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityFlushAll(uint32_t flags) {
  if (Lock lock; !the<Buffers>().complete) return CUPTI_ERROR_INVALID_OPERATION;
  if (planted::flush_ms > 0) {
    sleep_until(now() + planted::flush_ms * MS);
    refuse_if_any_capture();
  }
  if (flags & CUPTI_ACTIVITY_FLAG_FLUSH_FORCED) deliver([](const Buffer &) { return true; });
  else deliver([](const Buffer &buffer) { return buffer.is_complete(); });
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityGetNextRecord(uint8_t *buffer, size_t used, CUpti_Activity **record) {
  if (!buffer || !record) return CUPTI_ERROR_INVALID_PARAMETER;
  uint8_t *next = *record ? reinterpret_cast<uint8_t *>(*record) + record_size(*record) : buffer;
  if (next >= buffer + used) return CUPTI_ERROR_MAX_LIMIT_REACHED;
  if (record_size(next) == 0) return CUPTI_ERROR_INVALID_KIND;
  *record = reinterpret_cast<CUpti_Activity *>(next);
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityGetNumDroppedRecords(CUcontext, uint32_t, size_t *dropped) {
  if (!dropped) return CUPTI_ERROR_INVALID_PARAMETER;
  Lock lock;
  *dropped = std::exchange(the<Buffers>().dropped, 0);
  return CUPTI_SUCCESS;
}

}  // extern "C"
}  // namespace sim
