// Left out of the library that stands for HIP 6.3, which does not have the symbol.

#include "simulator.hpp"

using namespace simulated;

hipError_t hipGraphAddBatchMemOpNode(hipGraphNode_t* node, hipGraph_t graph,
                                     const hipGraphNode_t* dependencies, size_t count,
                                     const hipBatchMemOpNodeParams* parameters) {
  return call([&] {
    require(!does("nodes-unsupported"), hipErrorNotSupported);
    require(parameters->ctx == reinterpret_cast<hipCtx_t>(&device()) && parameters->flags == 0 &&
            parameters->count > 0 && parameters->count < 256);
    const std::span<const hipStreamBatchMemOpParams> given(parameters->paramArray, parameters->count);
    const Work work = [given, copy = std::vector(given.begin(), given.end())](fmoe::Stream& queue) {
      // Operations that run in parallel may run in any order, and backwards is the worst.
      const auto operations = does("nodes-keep-pointer") ? std::vector(given.rbegin(), given.rend()) : copy;
      for (const hipStreamBatchMemOpParams& one : operations) {
        using enum fmoe::SignalOperation::Kind;
        require(one.operation == hipStreamMemOpWaitValue64 || one.operation == hipStreamMemOpWriteValue64);
        queue.signal(
            one.operation == hipStreamMemOpWaitValue64
                ? signal_operation(wait, one.waitValue.address, one.waitValue.value64, one.waitValue.flags)
                : signal_operation(write, one.writeValue.address, one.writeValue.value64,
                                   one.writeValue.flags));
      }
    };
    *node = graph->add({hipGraphNodeTypeBatchMemOp, work, {dependencies, dependencies + count}});
  });
}
