// Capturing streams into a graph, and the calls that a capture forbids.
#pragma once
#include <thread>
#include <vector>

#include "streams.h"

namespace sim {

struct Node {
  Job job;
  int after = -1, also_after = -1;  // earlier nodes
};

struct Graph {
  uint32_t id;
  std::vector<Node> nodes;
  int last_node = -1;  // it follows all others
  uint32_t first_traced_launch = 0;
  int first_traced_window = 0;
};

struct Capture {
  Graph *graph;
  cudaStreamCaptureMode mode;
  std::thread::id thread;
  std::vector<Stream *> streams;  // the first began it
  bool is_open = true, is_valid = true;
};

// These need the Lock.
cudaError_t add_node(Stream &, Node);
cudaError_t wait_in_capture(Stream &, const Event &);
cudaError_t capture_error(const Capture &);
cudaError_t invalidate(Capture &, cudaError_t reason);

// For the calls that cudaThreadExchangeStreamCaptureMode's description calls potentially unsafe.
cudaError_t refuse_if_unsafe_in_capture();
cudaError_t refuse_if_any_capture();

}  // namespace sim
