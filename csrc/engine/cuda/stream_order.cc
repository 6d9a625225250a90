#include "engine/cuda/stream_order.h"

#include <utility>

namespace mycoll {
namespace {

using cuda::check;

// CUDA 13 added an argument for edge attributes to the graph functions that are called below.
#if CUDART_VERSION >= 13000
#define MYCOLL_PLAIN_EDGES nullptr,
#else
#define MYCOLL_PLAIN_EDGES
#endif

// A graph under capture, and the nodes on which a stream's next captured work would depend.
struct CaptureFront {
  cudaGraph_t graph;
  std::vector<cudaGraphNode_t> nodes;
};

CaptureFront front_of(cudaStream_t stream) {
  cudaStreamCaptureStatus status{};
  cudaGraph_t graph = nullptr;
  const cudaGraphNode_t* nodes = nullptr;
  size_t count = 0;
  check(cudaStreamGetCaptureInfo(stream, &status, nullptr, &graph, &nodes,
                                 MYCOLL_PLAIN_EDGES & count),
        "cudaStreamGetCaptureInfo");
  return {graph, {nodes, nodes + count}};
}

void add_edge(cudaGraph_t graph, cudaGraphNode_t from, cudaGraphNode_t to) {
  check(cudaGraphAddDependencies(graph, &from, &to, MYCOLL_PLAIN_EDGES 1),
        "cudaGraphAddDependencies");
}

void remove_edge(cudaGraph_t graph, cudaGraphNode_t from, cudaGraphNode_t to) {
  check(cudaGraphRemoveDependencies(graph, &from, &to, MYCOLL_PLAIN_EDGES 1),
        "cudaGraphRemoveDependencies");
}

#undef MYCOLL_PLAIN_EDGES

void wait(cudaStream_t stream, const cuda::Event& event, unsigned flags = cudaEventWaitDefault) {
  check(cudaStreamWaitEvent(stream, event.get(), flags), "cudaStreamWaitEvent");
}

}  // namespace

StreamState::StreamState(cudaStream_t stream) : stream(stream) {
  cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
  check(cudaStreamGetCaptureInfo(stream, &status, &capture), "cudaStreamGetCaptureInfo");
  if (status != cudaStreamCaptureStatusNone) return;
  capture = 0;
  check(cudaStreamGetId(stream, &id), "cudaStreamGetId");
}

void StreamOrder::before_launch(const StreamState& on) {
  if (on.capture == 0) {
    // Once there is a graph, it may have been replayed on any stream without our knowledge.
    if (on.id != last_stream_ || capture_.id != 0) wait(on.stream, end_);
  } else if (on.capture != capture_.id) {
    wait(on.stream, end_, cudaEventWaitExternal);
    capture_ = {};
    capture_.id = on.capture;
  } else if (on.stream != capture_.stream) {
    wait(on.stream, captured_end_);
  }
}

void StreamOrder::after_launch(const StreamState& on) {
  if (on.capture == 0) {
    check(cudaEventRecord(end_.get(), on.stream), "cudaEventRecord");
    last_stream_ = on.id;
    return;
  }
  if (!captured_end_) captured_end_ = cuda::make_event();
  check(cudaEventRecord(captured_end_.get(), on.stream), "cudaEventRecord");
  capture_.stream = on.stream;
  move_record_behind(on.stream);
}

// We are not told when a capture ends, so any launch may be its last. The one record node is
// therefore moved behind each new launch.
void StreamOrder::move_record_behind(cudaStream_t stream) {
  CaptureFront front = front_of(stream);
  if (capture_.record == nullptr) {
    check(cudaGraphAddEventRecordNode(&capture_.record, front.graph, nullptr, 0, end_.get()),
          "cudaGraphAddEventRecordNode");
  }
  for (cudaGraphNode_t node : capture_.last_nodes) remove_edge(front.graph, node, capture_.record);
  for (cudaGraphNode_t node : front.nodes) add_edge(front.graph, node, capture_.record);
  capture_.last_nodes = std::move(front.nodes);
}

bool StreamOrder::is_idle() const {
  const cuda::OutsideCapture outside_capture;
  return cudaEventQuery(end_.get()) != cudaErrorNotReady;
}

}  // namespace mycoll
