#include <mutex>
#include <set>
#include <thread>

#include "core/environment.hpp"
#include "core/files.hpp"
#include "core/text.hpp"
#include "simulator.hpp"

struct ihipStream_t {
  std::unique_ptr<fmoe::Stream> queue;
  std::unique_ptr<ihipGraph> capture;
  std::vector<hipGraphNode_t> tails;  // What the next captured node depends on.
};

struct hipGraphExec {
  std::vector<simulated::Work> work;
};

hipGraphNode_t ihipGraph::add(hipGraphNode node) {
  for (const hipGraphNode_t dependency : node.dependencies) {
    // Nearly always the last.
    simulated::require(std::any_of(nodes.rbegin(), nodes.rend(),
                                   [&](const auto& known) { return known.get() == dependency; }));
  }
  return nodes.emplace_back(std::make_unique<hipGraphNode>(std::move(node))).get();
}

namespace simulated {
namespace {

std::mutex streams_mutex;
std::set<hipStream_t> streams;

// Counts the processes that have instantiated a graph, in a file under $HOME.
bool is_fifth_process() {
  static const bool is_fifth = [] {
    const std::string path = fmoe::variable("HOME").value_or(".") + "/simulated-processes";
    const fmoe::Descriptor lock = fmoe::lock_file(path + ".lock");
    const std::string marks = fmoe::try_read_file(path).value_or("") + ".";
    fmoe::write_file(path, marks);
    return marks.size() % 5 == 0;
  }();
  return is_fifth;
}

// Of the nodes that may run, always the newest, so that a missing dependency shows.
std::vector<hipGraphNode_t> most_awkward_order(const ihipGraph& graph) {
  std::vector<hipGraphNode_t> order;
  std::set<hipGraphNode_t> placed;
  const std::function<void(hipGraphNode_t)> place = [&](hipGraphNode_t node) {
    if (!placed.insert(node).second) return;
    std::ranges::for_each(node->dependencies, place);
    order.push_back(node);
  };
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) place(node->get());
  return order;
}

void submit_signal(hipStream_t stream, const fmoe::SignalOperation& operation) {
  const Work work = [=](fmoe::Stream& queue) { queue.signal(operation); };
  if (!does("waits-run-at-once")) return submit(stream, work, hipGraphNodeTypeBatchMemOp);
  work(*stream->queue);
}

}  // namespace

void submit(hipStream_t stream, const Work& work, hipGraphNodeType type) {
  if (!stream->capture) return work(*stream->queue);
  stream->tails = {stream->capture->add({type, work, stream->tails})};
}

void forbid_during_capture() {
  const std::lock_guard lock(streams_mutex);
  for (const hipStream_t stream : streams) require(!stream->capture, hipErrorStreamCaptureUnsupported);
}

void synchronize_all() {
  const std::lock_guard lock(streams_mutex);
  for (const hipStream_t stream : streams) stream->queue->synchronize();
}

fmoe::SignalOperation signal_operation(fmoe::SignalOperation::Kind kind, void* address, uint64_t value,
                                       unsigned flags) {
  require(!does("no-wait-values"), hipErrorNotSupported);
  const std::optional<Memory> memory = memory_at(address, sizeof value);
  // Waits are documented for signal memory alone.
  require(flags == 0 &&
          (kind == fmoe::SignalOperation::Kind::wait ? memory == Memory::signal : memory.has_value()));
  return {kind, static_cast<uint64_t*>(address), value};
}

}  // namespace simulated

using namespace simulated;

hipError_t hipStreamCreateWithFlags(hipStream_t* stream, unsigned flags) {
  return call([&] {
    require(flags == hipStreamNonBlocking);
    const std::lock_guard lock(streams_mutex);
    streams.insert(*stream = new ihipStream_t{device().create_stream()});
  });
}

hipError_t hipStreamDestroy(hipStream_t stream) {
  return call([&] {
    const std::lock_guard lock(streams_mutex);
    require(streams.erase(stream) == 1);
    delete stream;
  });
}

hipError_t hipStreamSynchronize(hipStream_t stream) {
  return call([&] {
    require(!stream->capture, hipErrorStreamCaptureUnsupported);
    stream->queue->synchronize();
  });
}

hipError_t hipDeviceSynchronize() {
  return call([] {
    forbid_during_capture();
    synchronize_all();
  });
}

hipError_t hipStreamWriteValue64(hipStream_t stream, void* address, uint64_t value, unsigned flags) {
  return call([&] {
    submit_signal(stream, signal_operation(fmoe::SignalOperation::Kind::write, address, value, flags));
  });
}

hipError_t hipStreamWaitValue64(hipStream_t stream, void* address, uint64_t value, unsigned flags,
                                uint64_t mask) {
  return call([&] {
    require(mask == UINT64_MAX);
    submit_signal(stream, signal_operation(fmoe::SignalOperation::Kind::wait, address, value, flags));
  });
}

hipError_t hipLaunchHostFunc(hipStream_t stream, hipHostFn_t function, void* argument) {
  return call([&] {
    submit(
        stream, [=](fmoe::Stream& queue) { queue.call_host(function, argument); }, hipGraphNodeTypeHost);
  });
}

hipError_t hipStreamBeginCapture(hipStream_t stream, hipStreamCaptureMode) {
  return call([&] {
    require(!stream->capture, hipErrorIllegalState);
    stream->capture = std::make_unique<ihipGraph>();
    stream->tails.clear();
  });
}

hipError_t hipStreamEndCapture(hipStream_t stream, hipGraph_t* graph) {
  return call([&] {
    require(stream->capture != nullptr, hipErrorIllegalState);
    *graph = stream->capture.release();
  });
}

hipError_t hipStreamGetCaptureInfo_v2(hipStream_t stream, hipStreamCaptureStatus* status, unsigned long long*,
                                      hipGraph_t* graph, const hipGraphNode_t** dependencies, size_t* count) {
  *status = stream->capture ? hipStreamCaptureStatusActive : hipStreamCaptureStatusNone;
  *graph = stream->capture.get();
  *dependencies = stream->tails.data();
  *count = stream->tails.size();
  return hipSuccess;
}

hipError_t hipStreamUpdateCaptureDependencies(hipStream_t stream, hipGraphNode_t* dependencies, size_t count,
                                              unsigned flags) {
  return call([&] {
    require(stream->capture != nullptr, hipErrorIllegalState);
    if (flags == hipStreamSetCaptureDependencies) stream->tails.clear();
    stream->tails.insert(stream->tails.end(), dependencies, dependencies + count);
  });
}

hipError_t hipGraphGetNodes(hipGraph_t graph, hipGraphNode_t* nodes, size_t* count) {
  *count = graph->nodes.size();
  return nodes == nullptr ? hipSuccess : hipErrorNotSupported;
}

hipError_t hipGraphInstantiateWithFlags(hipGraphExec_t* executable, hipGraph_t graph,
                                        unsigned long long flags) {
  return call([&] {
    require(flags == 0);
    std::vector<hipGraphNode_t> order = most_awkward_order(*graph);
    if (does("callbacks-lose-order")) {
      std::stable_partition(order.begin(), order.end(),
                            [](hipGraphNode_t node) { return node->type != hipGraphNodeTypeHost; });
    }
    if (does("fifth-process") && is_fifth_process() && !order.empty()) order.pop_back();
    *executable = new hipGraphExec;
    for (const hipGraphNode_t node : order) (*executable)->work.push_back(node->work);
  });
}

hipError_t hipGraphLaunch(hipGraphExec_t executable, hipStream_t stream) {
  return call([&] {
    while (does("replay-never-returns")) std::this_thread::sleep_for(std::chrono::hours(1));
    for (const Work& work : executable->work) work(*stream->queue);
  });
}

hipError_t hipGraphDestroy(hipGraph_t graph) {
  return call([&] { delete graph; });
}
hipError_t hipGraphExecDestroy(hipGraphExec_t executable) {
  return call([&] { delete executable; });
}
