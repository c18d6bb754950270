// The driver's functions for stream capture and graphs.
#include <cuda.h>

#include <algorithm>
#include <utility>

#include "tests/emulator/core/call.h"
#include "tests/emulator/core/handles.h"
#include "tests/emulator/core/settings.h"
#include "tests/emulator/core/stream.h"

using namespace meshwright::emulator;

namespace {

struct Graph {
  static constexpr const char* kKind = "graph";

  Graph(Ordinal device, Recording captured)
      : resource(device, "a graph"), recording(std::move(captured)) {}

  Resource resource;
  Recording recording;
};

struct ExecutableGraph {
  static constexpr const char* kKind = "executable graph";

  explicit ExecutableGraph(const Graph& graph)
      : resource(graph.resource.device(), "an executable graph"),
        recording(graph.recording),
        lanes(recording.laneNames.size()) {
    std::ranges::generate(lanes, newLane);
  }

  Resource resource;
  Recording recording;
  std::vector<Lane> lanes;
  Clock lastLaunch;
};

Capture::Mode captureMode(CUstreamCaptureMode mode) {
  switch (mode) {
    case CU_STREAM_CAPTURE_MODE_GLOBAL:
      return Capture::Mode::kGlobal;
    case CU_STREAM_CAPTURE_MODE_THREAD_LOCAL:
      return Capture::Mode::kThreadLocal;
    case CU_STREAM_CAPTURE_MODE_RELAXED:
      return Capture::Mode::kRelaxed;
  }
  violation("unknown mode ", static_cast<int>(mode));
}

}  // namespace

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode mode) {
  const Call call;
  Stream::get(stream)->beginCapture(captureMode(mode));
  return CUDA_SUCCESS;
}

CUresult cuStreamEndCapture(CUstream handle, CUgraph* result) {
  const Call call;
  const auto stream = Stream::get(handle);
  std::optional<Recording> recording = stream->endCapture();
  output(result) = nullptr;
  // This breaks no rule, since it is the only way to give up a capture that has failed midway.
  if (!recording) return CUDA_ERROR_STREAM_CAPTURE_UNJOINED;
  Handles<Graph>::add(result, std::make_shared<Graph>(stream->device(), *std::move(recording)));
  return CUDA_SUCCESS;
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec* result, CUgraph handle,
                                     unsigned long long flags) {
  const Call call;
  const auto graph = Handles<Graph>::get(handle);
  requireCurrent(graph->resource.device(), Graph::kKind);
  require((flags & ~uint64_t{CUDA_GRAPH_INSTANTIATE_FLAG_USE_NODE_PRIORITY}) == 0, "flags ", flags,
          " are not emulated");
  Handles<ExecutableGraph>::add(result, std::make_shared<ExecutableGraph>(*graph));
  return CUDA_SUCCESS;
}

CUresult cuGraphLaunch(CUgraphExec handle, CUstream stream) {
  const Call call;
  const auto graph = Handles<ExecutableGraph>::get(handle);
  requireCurrent(graph->resource.device(), Graph::kKind);
  if (settings().gpus[graph->resource.device()] == kFaultyGpu && strikes(Fault::kStallDevice)) {
    Stream::current(stream)->enqueue(
        {"a kernel without end", [] { return [](Execution&) { return false; }; }});
  }
  graph->lastLaunch =
      Stream::current(stream)->launch(graph->recording, graph->lanes, graph->lastLaunch);
  return CUDA_SUCCESS;
}

CUresult cuGraphExecDestroy(CUgraphExec graph) {
  const Call call;
  Handles<ExecutableGraph>::remove(graph);
  return CUDA_SUCCESS;
}

CUresult cuGraphDestroy(CUgraph graph) {
  const Call call;
  Handles<Graph>::remove(graph);
  return CUDA_SUCCESS;
}
