#include "harness/obstacles.hpp"

#include <sys/resource.h>

#include <csignal>

#include "core/text.hpp"
#include "spec/report.hpp"

namespace fmoe {
namespace {

// A kernel's fault raises none of these. The OOM killer, a scheduler or `ulimit` does.
constexpr std::array kSignalsFromOutside = {SIGKILL, SIGTERM, SIGINT, SIGHUP, SIGXCPU, SIGXFSZ};

void throw_if_obstacle(const WorkerLost& lost) {
  if (lost.timed_out || lost.survived_kill) return;
  if (!lost.started) throw Obstacle(lost.what());
  if (contains(kSignalsFromOutside, lost.signal))
    throw Obstacle(std::string("killed from outside, as when memory runs out: ") + lost.what());
  throw_if_host_limit(lost.what());
}

}  // namespace

bool memory_is_limited() {
  return std::ranges::any_of(std::array{RLIMIT_AS, RLIMIT_DATA}, [](auto resource) {
    rlimit limit{};
    return getrlimit(resource, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY;
  });
}

void throw_if_host_limit(const std::string& error) {
  // In the words of libc, the loader, C++, Python, torch, OpenMP and the GPU runtimes.
  if (matches_any({"*bad_alloc*", "*cannot allocate memory*", "*can't allocate memory*", "*memoryerror*",
                   "*not enough memory*", "*out?of?memory*", "*memory allocation still failed*",
                   "*failed to map segment*", "*resource temporarily unavailable*",
                   "*can't start new thread*", "*pthread_create*", "*thread creation failed*",
                   "*too many open files*", "*no space left on device*", "*disk quota exceeded*"},
                  lower(error)))
    throw Obstacle("the host ran short (see ulimit -a): " + error);
}

std::unique_ptr<WorkerProcess> start_worker(const Command& command) {
  try {
    return std::make_unique<WorkerProcess>(command);
  } catch (const WorkerLost& lost) {
    throw Obstacle(lost.what());
  }
}

Message ask_worker(Worker& worker, const Message& message, Deadline& deadline, Footprint* footprint) {
  Message reply;
  try {
    reply = worker.request(message, deadline);
  } catch (const WorkerLost& lost) {
    throw_if_obstacle(lost);
    throw;
  }
  const Json& header = reply.header;
  if (footprint != nullptr && header.contains("footprint")) footprint->add(header["footprint"]);
  if (header.value("obstacle", false)) throw Obstacle(header.value("detail", ""));
  if (CaseResult{.status = header.at("status")}.failed()) throw_if_host_limit(header.value("detail", ""));
  return reply;
}

}  // namespace fmoe
