#include "harness/targets.hpp"

#include <fstream>
#include <mutex>

#include <fmt/format.h>

#include "core/build_id.hpp"
#include "core/error.hpp"
#include "core/hash.hpp"
#include "core/parallel.hpp"
#include "core/text.hpp"
#include "harness/obstacles.hpp"
#include "harness/warm_processes.hpp"
#include "harness/worker/worker.hpp"
#include "suites/catalog.hpp"

namespace fmoe {
namespace {

struct Answer {
  Json reply;
  std::string error;
  bool lost = false;
  bool survived_kill = false;
};

Answer answer_of(const std::function<Message()>& ask) {
  try {
    const Json reply = ask().header;
    return {reply, reply.value("detail", "")};
  } catch (const WorkerLost& lost) {
    return {.error = lost.what(), .lost = true, .survived_kill = lost.survived_kill};
  }
}

Answer ask_new_worker(const Json& request, double seconds, bool waits_for_exit = true) {
  return answer_of([&] {
    WorkerProcess worker(native_worker_command());
    Message reply = worker.request({request}, deadline_in(seconds));
    if (!waits_for_exit) worker.abandon();
    return reply;
  });
}

Answer ask_new_session(SharedProcess& process, const Json& request, double seconds) {
  Deadline deadline(seconds);
  return answer_of([&] { return process.add_session()->request({request}, deadline); });
}

// Only CUDA's streams have been seen to run side by side. The cpu back end's do when asked, for tests.
bool may_share(const std::string& backend) {
  const std::optional<std::string> asked = variable("FMOE_WORKERS");
  if (asked && asked != "shared" && asked != "separate")
    throw UsageError(fmt::format("FMOE_WORKERS={} is neither shared nor separate", *asked));
  if (asked == "separate" || memory_is_limited()) return false;
  return backend == "cuda" || (backend == "cpu" && asked == "shared");
}

// A run-time compiler does one program at a time in a process. Whatever goes wrong here shows again when the
// device is opened.
void fill_code_cache(const Target& target) {
  constexpr double kSeconds = 60;
  const DeviceRequest& request = target.request;
  if (target.emulated() || request.compilers.empty() || request.cache_directory.empty()) return;
  const std::string& compiler = request.compilers.front();
  const std::string key =
      join({std::string(build_id()), compiler, file_stamp(compiler), target.report.arch}, "\n");
  const fs::path marker = fs::path(request.cache_directory) / (digest(key) + ".filled");
  // Of several devices of a kind, the others wait for the first.
  static std::mutex one_at_a_time;
  const std::lock_guard lock(one_at_a_time);
  if (try_read_file(marker)) return;
  parallel_for(kernel_programs().size(), usable_cores(), [&](size_t program) {
    ask_new_worker({{"do", "compile"},
                    {"target", target.report.arch},
                    {"compiler", compiler},
                    {"program", program},
                    {"cache", request.cache_directory}},
                   kSeconds);
  });
  std::ofstream(marker).flush();
}

}  // namespace

Discovery discover_targets(const DeviceRequest& request, bool allow_busy, double timeout_seconds,
                           WarmProcesses* warm) {
  const Json listing = {{"do", "list_devices"}, {"device", request}};
  const double seconds = std::max(timeout_seconds, 5.0);
  const Answer answer = warm != nullptr && may_share(request.backend)
                            ? ask_new_session(*warm->new_lister(), listing, seconds)
                            : ask_new_worker(listing, seconds, !request.only_lists);
  if (!answer.error.empty()) return {.error = answer.error};
  const auto list = answer.reply.at("list").get<DeviceList>();
  Discovery discovery{
      .api_version = list.api_version,
      .error = list.devices.empty() && list.error.empty() ? "the driver lists no device" : list.error,
      .too_old = list.too_old};
  for (const DeviceInfo& info : list.devices) {
    Target target{.request = request,
                  .exclusive = info.exclusive || info.other_processes > 0,
                  .memory_bytes = info.memory_bytes};
    target.may_share = may_share(request.backend) && !target.exclusive;
    target.request.index = static_cast<int>(discovery.targets.size());
    target.report = {
        .id = fmt::format("{}:{}", request.backend, target.request.index),
        .name = info.name,
        .uuid = info.uuid,
        .pci = info.pci,
        .arch = info.arch,
        .evidence = request.backend == "cpu" ? "emulation" : (info.simulated ? "simulation" : "hardware")};
    // Records are kept by UUID, and the partitions of one AMD GPU can share theirs.
    if (std::ranges::count(list.devices, info.uuid, &DeviceInfo::uuid) > 1)
      target.report.uuid += fmt::format("-{}", target.request.index);
    if (info.other_processes > 0 && !allow_busy) {
      target.report.not_run = "another process is computing on it; --allow-busy checks it anyway";
    }
    discovery.targets.push_back(target);
  }
  return discovery;
}

std::vector<Finding> prepare_target(Target& target, WarmProcesses* warm) {
  const auto open = [&] {
    const Json request = {{"do", "open"}, {"device", target.request}};
    if (warm == nullptr || !target.may_share || target.emulated())
      return ask_new_worker(request, kStartSeconds);
    Answer answer = ask_new_session(*warm->of_device(target.report.id), request, kStartSeconds);
    if (!answer.error.empty()) warm->drop(target.report.id);
    return answer;
  };
  fill_code_cache(target);
  std::vector<Finding> findings;
  Answer answer = open();
  std::vector<std::string>& compilers = target.request.compilers;
  for (; answer.lost && !answer.survived_kill && !compilers.empty(); answer = open()) {
    const std::string name = target.request.backend == "hip" ? "hipRTC" : "NVRTC";
    findings.push_back(
        {"compiler-crashed",
         Severity::warning,
         fmt::format("{} ({}) crashed or hung for {} ({}), and was passed over.", name, compilers.front(),
                     target.report.id, target.report.arch),
         fmt::format("Reinstall {}, or name a working one in FMOE_{}.", name, upper(name)),
         {{"compiler", compilers.front()}, {"target", target.report.arch}, {"error", answer.error}}});
    compilers.erase(compilers.begin());
  }
  // When it fails without them too, they were not the cause.
  if (answer.lost) findings.clear();
  target.report.not_run = answer.error;
  target.report.wedged = answer.survived_kill;
  if (!target.usable()) return findings;

  target.free_bytes = answer.reply.at("free_bytes");
  std::vector<std::string> rejected;
  target.report.code = answer.reply.at("code");
  for (Json& origin : target.report.code) {
    for (const Json& reason : origin.at("rejected")) add_once(rejected, reason.get<std::string>());
    origin.erase("rejected");
  }
  if (!rejected.empty()) {
    findings.push_back({"compiler-passed-over",
                        Severity::note,
                        fmt::format("Not used for {}: {}", target.report.id, join(rejected, "; ")),
                        "",
                        {{"reasons", rejected}}});
  }
  return findings;
}

}  // namespace fmoe
