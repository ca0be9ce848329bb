#include "selection/advice.hpp"

#include <fmt/format.h>

#include "core/sorting.hpp"

namespace fmoe {
namespace {

// The rest is for attention, the dense layers and their cache.
constexpr double kShareForExperts = 0.8;
constexpr double kGiB = 1 << 30;

// For one token. Zero when nothing was timed.
double fastest(const std::vector<Timing>& timings, const std::string& op) {
  double best = 0;
  for (const Timing& timing : timings) {
    if (timing.op != op || timing.tokens != 1 || !timing.not_timed.empty()) continue;
    if (best == 0 || timing.microseconds < best) best = timing.microseconds;
  }
  return best;
}

}  // namespace

std::vector<Estimate> advise(const Model& model, const Limits& limits, const std::vector<Timing>& timings) {
  const auto expert_bytes = static_cast<double>(model.experts.expert_bytes());
  const double all_bytes = expert_bytes * model.experts.experts * model.layers;
  const double room = kShareForExperts * static_cast<double>(limits.device_memory);
  const double missing = std::max(1 - room / all_bytes, 0.0);
  const double on_gpu = fastest(timings, "experts_" + model.format_name());
  const double on_cpu = fastest(timings, "cpu_experts_" + model.format_name());
  const double round_trip = std::min(fastest(timings, "handshake"), on_cpu);
  const double fetch = limits.upload > 0 ? 1e6 * expert_bytes * model.experts.top_k / limits.upload : 0;

  std::vector<Estimate> all;
  using Need = std::pair<bool, std::string>;
  const auto add = [&](Placement placement, std::initializer_list<Need> needs, double layer,
                       const std::string& how) {
    const auto* unmet = std::ranges::find(needs, false, &Need::first);
    all.push_back(unmet == needs.end() ? Estimate{placement, layer * model.layers, how}
                                       : Estimate{placement, 0, unmet->second});
  };
  const auto within = [&](double bytes, const char* where) {
    return Need(all_bytes <= bytes, fmt::format("the experts take {:.1f} GiB, and {} has {:.1f} GiB for them",
                                                all_bytes / kGiB, where, bytes / kGiB));
  };
  const Need has_gpu(on_gpu > 0, "no GPU kernel was timed");
  const Need has_cpu(on_cpu > 0, "no CPU kernel was timed");
  const Need fits_host = within(static_cast<double>(limits.host_memory), "the host");
  const std::string misses = fmt::format("{:.0f}% of the routes miss the GPU's cache", 100 * missing);
  add(Placement::gpu, {has_gpu, within(room, "the GPU")}, on_gpu, "every expert stays on the GPU");
  add(Placement::offload, {has_gpu, fits_host}, on_gpu + missing * fetch, misses + ", and are fetched");
  add(Placement::cpu, {has_cpu, fits_host}, on_cpu,
      fmt::format("{} threads run every route", limits.threads));
  // The link and the CPU share the misses, and finish together.
  const double compute = on_cpu - round_trip;
  add(Placement::hybrid, {has_gpu, has_cpu, fits_host},
      on_gpu + round_trip + missing * fetch * compute / std::max(fetch + compute, 1e-9),
      misses + ", and are split between the link and the CPU");
  sort_rising(all, [](const Estimate& e) { return std::pair(e.microseconds == 0, e.microseconds); });
  return all;
}

}  // namespace fmoe
