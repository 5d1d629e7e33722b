// Instantiating and replaying graphs.
#include "activity.h"
#include "capture.h"
#include "settings.h"

namespace sim {

// The planted fault: after its first window, a graph's kernels keep the id of a launch of that one.
static uint32_t reported_id(Graph &graph, uint32_t correlation_id) {
  int window = open_window();
  if (window && !graph.first_traced_window) {
    graph.first_traced_window = window;
    graph.first_traced_launch = correlation_id;
  }
  bool is_stale = planted::wrong_graph_ids && window > graph.first_traced_window;
  return is_stale ? graph.first_traced_launch : correlation_id;
}

extern "C" {

cudaError_t cudaGraphGetNodes(cudaGraph_t graph, cudaGraphNode_t *nodes, size_t *count) {
  if (nodes) return fail(cudaErrorNotSupported);  // not simulated
  *count = reinterpret_cast<Graph *>(graph)->nodes.size();
  return cudaSuccess;
}

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t *instance, cudaGraph_t graph,
                                          unsigned long long) {
  *instance = reinterpret_cast<cudaGraphExec_t>(new Graph(*reinterpret_cast<Graph *>(graph)));
  return cudaSuccess;
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  delete reinterpret_cast<Graph *>(graph);
  return cudaSuccess;
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t instance) {
  delete reinterpret_cast<Graph *>(instance);
  return cudaSuccess;
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t instance, cudaStream_t handle) {
  Call call(api::GRAPH_LAUNCH, &api::DRIVER_GRAPH_LAUNCH);
  Lock lock;
  Graph &graph = *reinterpret_cast<Graph *>(instance);
  Stream &stream = stream_of(handle);
  if (stream.capture) return invalidate(*stream.capture, cudaErrorStreamCaptureUnsupported);
  Origin origin = call.origin();
  origin.correlation_id = reported_id(graph, origin.correlation_id);
  origin.graph_id = graph.id;
  std::vector<WorkPtr> works;
  auto work_of = [&](int node) { return node < 0 ? stream.last : works[node]; };
  for (const Node &node : graph.nodes) {
    origin.node_id = uint64_t(graph.id) << 32 | works.size();
    works.push_back(
        submit(node.job, stream, origin, work_of(node.after), work_of(node.also_after)));
    call.add_cost_of(*works.back());
  }
  stream.last = work_of(graph.last_node);
  return cudaSuccess;
}

}  // extern "C"
}  // namespace sim
