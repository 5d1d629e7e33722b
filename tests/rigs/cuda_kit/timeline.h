// This process's work on its devices: submitting it, learning its times and waiting for it.
#pragma once
#include <functional>
#include <memory>

#include "machine.h"
#include "process.h"

namespace sim {

struct Capture;

// One rank's end of a group.
struct Communicator {
  Group *group;
  int rank;
  uint64_t collectives = 0, messages = 0;
};

// What a call asks of the device, and what a graph's node holds.
struct Job {
  enum Kind { MARK, KERNEL, COPY, FILL } kind = MARK;
  const char *name = "";
  Ns length = 0;
  Ns lead = 0;                           // how early it may start, beside the kernel before it
  Communicator *communicator = nullptr;  // of a collective
  size_t bytes = 0;
  cudaMemcpyKind direction = cudaMemcpyDeviceToDevice;
  std::function<void()> effect;  // on memory
};

// One run of a job.
struct Work {
  Job job;
  TaskId task = 0;  // until its times are known
  Ns submitted_at = 0, start = 0, end = 0;
  int64_t label = 0;
  bool traced = false;
  std::shared_ptr<Work> overlapped;  // the kernel beside which it may start
};
using WorkPtr = std::shared_ptr<Work>;

struct Stream {
  int device;
  uint32_t id;
  int priority = 0;
  WorkPtr last;
  std::shared_ptr<Capture> capture;
  int last_node = -1;  // in the capture
};

// The call that work comes from.
struct Origin {
  Ns at;
  uint32_t correlation_id;
  uint32_t graph_id = 0;
  uint64_t node_id = 0;
};

// These need the Lock.
WorkPtr submit(const Job &, const Stream &, const Origin &, WorkPtr after, WorkPtr also_after = {});
void collect_times();
bool is_done(const WorkPtr &);  // as of the last collect_times

// This must not have it.
void wait_for(const WorkPtr &);

}  // namespace sim
