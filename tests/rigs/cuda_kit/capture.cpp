#include "capture.h"

#include <set>
#include <utility>

namespace sim {

using OpenCaptures = std::set<std::shared_ptr<Capture>>;
static thread_local cudaStreamCaptureMode thread_mode = cudaStreamCaptureModeGlobal;

cudaError_t capture_error(const Capture &capture) {
  return capture.is_valid ? cudaSuccess : fail(cudaErrorStreamCaptureInvalidated);
}

cudaError_t invalidate(Capture &capture, cudaError_t reason) {
  capture.is_valid = false;
  return fail(reason);
}

cudaError_t add_node(Stream &stream, Node node) {
  if (cudaError_t error = capture_error(*stream.capture)) return error;
  std::vector<Node> &nodes = stream.capture->graph->nodes;
  node.after = std::exchange(stream.last_node, nodes.size());
  nodes.push_back(node);
  return cudaSuccess;
}

cudaError_t wait_in_capture(Stream &stream, const Event &event) {
  if (!event.capture->is_open) return fail(cudaErrorCapturedEvent);
  if (!stream.capture) {
    stream.capture = event.capture;
    stream.capture->streams.push_back(&stream);
    stream.last_node = event.node;
    return cudaSuccess;
  }
  if (stream.capture != event.capture)
    return invalidate(*stream.capture, cudaErrorStreamCaptureMerge);
  return add_node(stream, {{}, -1, event.node});
}

cudaError_t refuse_if_unsafe_in_capture() {
  Lock lock;
  if (thread_mode == cudaStreamCaptureModeRelaxed) return cudaSuccess;
  for (auto &capture : the<OpenCaptures>()) {
    bool is_own = capture->thread == std::this_thread::get_id();
    bool are_global = thread_mode == cudaStreamCaptureModeGlobal && capture->mode == thread_mode;
    if (are_global || (is_own && capture->mode != cudaStreamCaptureModeRelaxed))
      return invalidate(*capture, cudaErrorStreamCaptureUnsupported);
  }
  return cudaSuccess;
}

cudaError_t refuse_if_any_capture() {
  Lock lock;
  cudaError_t error = cudaSuccess;
  for (auto &capture : the<OpenCaptures>())
    error = invalidate(*capture, cudaErrorStreamCaptureUnsupported);
  return error;
}

static bool all_lead_to_last_node(const Graph &graph) {
  std::set<int> followed{-1, graph.last_node};
  for (const Node &node : graph.nodes) followed.insert({node.after, node.also_after});
  return followed.size() == graph.nodes.size() + 1;
}

extern "C" {

cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode *mode) {
  std::swap(*mode, thread_mode);
  return cudaSuccess;
}

cudaError_t cudaStreamBeginCapture(cudaStream_t handle, cudaStreamCaptureMode mode) {
  static uint32_t graphs = 0;
  Lock lock;
  if (!handle || handle == cudaStreamLegacy) return fail(cudaErrorStreamCaptureUnsupported);
  Stream &stream = stream_of(handle);
  if (stream.capture) return fail(cudaErrorIllegalState);
  Capture capture{new Graph{++graphs}, mode, std::this_thread::get_id(), {&stream}};
  stream.capture = std::make_shared<Capture>(capture);
  stream.last_node = -1;
  the<OpenCaptures>().insert(stream.capture);
  return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t handle, cudaGraph_t *result) {
  Lock lock;
  *result = nullptr;
  Stream &stream = stream_of(handle);
  std::shared_ptr<Capture> capture = stream.capture;
  if (!capture) return fail(cudaErrorIllegalState);
  if (capture->streams[0] != &stream) return invalidate(*capture, cudaErrorStreamCaptureUnmatched);
  if (capture->mode != cudaStreamCaptureModeRelaxed &&
      capture->thread != std::this_thread::get_id())
    return invalidate(*capture, cudaErrorStreamCaptureWrongThread);

  std::unique_ptr<Graph> graph(capture->graph);
  graph->last_node = stream.last_node;
  for (Stream *member : capture->streams) member->capture.reset();
  capture->is_open = false;
  the<OpenCaptures>().erase(capture);
  if (cudaError_t error = capture_error(*capture)) return error;
  if (!all_lead_to_last_node(*graph)) return fail(cudaErrorStreamCaptureUnjoined);
  *result = reinterpret_cast<cudaGraph_t>(graph.release());
  return cudaSuccess;
}

cudaError_t cudaStreamGetCaptureInfo(cudaStream_t handle, cudaStreamCaptureStatus *status,
                                     unsigned long long *id, cudaGraph_t *graph,
                                     const cudaGraphNode_t **, const cudaGraphEdgeData **,
                                     size_t *dependencies) {
  Lock lock;
  *status = cudaStreamCaptureStatusNone;
  const Capture *capture = stream_of(handle).capture.get();
  if (!capture) return cudaSuccess;
  *status = capture->is_valid ? cudaStreamCaptureStatusActive : cudaStreamCaptureStatusInvalidated;
  if (id) *id = capture->graph->id;
  if (graph) *graph = reinterpret_cast<cudaGraph_t>(capture->graph);
  if (dependencies) *dependencies = 0;
  return cudaSuccess;
}

cudaError_t cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus *status) {
  return cudaStreamGetCaptureInfo(stream, status);
}

}  // extern "C"
}  // namespace sim
