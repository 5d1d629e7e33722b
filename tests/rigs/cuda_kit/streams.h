#pragma once
#include "callbacks.h"
#include "timeline.h"

namespace sim {

struct Event {
  bool has_timing;
  WorkPtr mark;
  std::shared_ptr<Capture> capture;  // if it was last recorded in one
  int node = -1;
};

Stream &stream_of(cudaStream_t);  // needs the Lock

// Runs the job on the stream, or adds it to the stream's capture.
cudaError_t enqueue(const Job &, cudaStream_t, Call &);

cudaError_t wait_for_stream(cudaStream_t);
void wait_for_device();

}  // namespace sim
