#pragma once

#include "harness/targets.hpp"
#include "spec/timings.hpp"
#include "suites/benchmark.hpp"

namespace fmoe {

// Of every suite. An emulated GPU's speed means nothing, so there only those of CPU experts.
std::vector<Benchmark> all_benchmarks(const std::optional<Model>& model, bool emulated);

// Whether more tokens would only waste time: it would lose to its engine's best even if its own time stood
// still and the other's grew with the tokens. A prefill path starts far behind and then wins, and leaving it
// out would flatter us.
bool is_hopeless(const Timing& next, const std::vector<Timing>& earlier);

// Times each of `implementations` that the filters leave, one at a time. Empty `handshake` lets the worker
// probe.
DeviceTimings run_benchmarks(const Target& target, const std::vector<Benchmark>& benchmarks,
                             const std::vector<Implementation>& implementations, const std::string& handshake,
                             const RunOptions& options);

}  // namespace fmoe
