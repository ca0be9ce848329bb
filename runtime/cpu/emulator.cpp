#include "runtime/cpu/emulator.hpp"

#include <algorithm>
#include <array>
#include <cstring>
#include <map>
#include <numeric>

#include <fmt/format.h>

#include "core/random.hpp"
#include "core/text.hpp"
#include "runtime/cpu/fiber.hpp"
#include "runtime/cpu/intrinsics.hpp"

namespace fmoe::cpu {

constexpr int kMostThreads = 1024;
// What every GPU has, and what Hopper has for the wide prefill.
constexpr size_t kMostSharedBytes = size_t{48} << 10;
constexpr size_t kMostWideSharedBytes = size_t{227} << 10;

enum class Waiting { no, at_barrier, for_wave, for_word };

struct PendingCopy {
  void* destination;
  const void* source;
  int bytes;
  int present;
  int group;
};

struct Thread {
  Fiber fiber;
  Waiting waiting = Waiting::no;
  int line = 0;
  const uint32_t* word = nullptr;  // While it waits for that to differ from `old_value`.
  uint32_t old_value = 0;
  int copy_group = 0;
  std::vector<PendingCopy> copies;
};

struct Wave {
  int arrived = 0;
  std::array<void*, 64> posted{};
};

namespace {

std::vector<int> run_order(int count, uint64_t turn, Random& random) {
  std::vector<int> order(count);
  std::iota(order.begin(), order.end(), 0);
  if (turn % 3 == 1) std::ranges::reverse(order);
  if (turn % 3 == 2) random.shuffle(std::span(order));
  return order;
}

}  // namespace

struct Emulator::State {
  int wave_size;
  int rdna_generation;
  Random random{1};
  std::map<const HostKernel*, uint64_t> launches;
  std::vector<std::unique_ptr<Thread>> threads;
  std::vector<Wave> waves;
  int at_barrier = 0;

  Thread& current() const { return *threads[position.thread]; }

  // Lets `count` threads go on, if all wait on one line. Otherwise they stay stuck and are reported.
  bool release(int first, int count) const {
    const auto group = std::span(threads).subspan(first, count);
    const int line = group[0]->line;
    if (std::ranges::any_of(group, [&](const auto& thread) { return thread->line != line; })) return false;
    for (const auto& thread : group) thread->waiting = Waiting::no;
    return true;
  }

  std::string describe_stuck_threads() const {
    std::map<std::string, size_t> counts;
    for (const auto& thread : std::span(threads).first(position.threads)) {
      const char* place = thread->waiting == Waiting::for_wave ? "wave operation" : "barrier";
      ++counts[thread->fiber.finished() ? "returned"
                                        : fmt::format("at the {} on line {}", place, thread->line)];
    }
    std::vector<std::string> parts;
    parts.reserve(counts.size());
    for (const auto& [state, count] : counts) parts.push_back(count_of(count, "thread") + " " + state);
    return join(parts, ", ");
  }

  void run_block(const HostKernel& kernel, const void* arguments, std::vector<int> running) {
    at_barrier = 0;
    waves.assign(position.threads / wave_size, {});
    for (const int index : running) {
      Thread& thread = *threads[index];
      thread.fiber.start(kernel.run, arguments);
      thread.waiting = Waiting::no;
      thread.copies.clear();
    }
    while (!running.empty()) {
      bool progressed = false;
      for (const int index : running) {
        Thread& thread = *threads[index];
        if (thread.waiting == Waiting::for_word && *thread.word != thread.old_value)
          thread.waiting = Waiting::no;
        if (thread.waiting != Waiting::no) continue;
        position.thread = index;
        thread.fiber.resume();
        progressed = true;
      }
      if (!progressed) {
        throw DeviceError(fmt::format("divergent barrier in {}, block {}: {}", kernel.name, position.block,
                                      describe_stuck_threads()));
      }
      std::erase_if(running, [&](int index) { return threads[index]->fiber.finished(); });
    }
  }
};

constinit thread_local Position position{};

namespace {
constinit thread_local Emulator::State* active = nullptr;
}

void sync_block(int line) {
  Thread& thread = active->current();
  thread.waiting = Waiting::at_barrier;
  thread.line = line;
  if (++active->at_barrier == position.threads && active->release(0, position.threads))
    active->at_barrier = 0;
  thread.fiber.suspend();
}

void wave_collective(void* mine, Combine combine, int line) {
  const int size = active->wave_size;
  const int lane = position.thread & (size - 1);
  Wave& wave = active->waves[position.thread / size];
  Thread& thread = active->current();
  thread.waiting = Waiting::for_wave;
  thread.line = line;
  wave.posted[lane] = mine;
  if (++wave.arrived == size && active->release(position.thread - lane, size)) {
    wave.arrived = 0;
    combine(wave.posted.data());
  }
  thread.fiber.suspend();
}

void wait_while_equal(const uint32_t& word, uint32_t value, int line) {
  if (word != value) return;
  Thread& thread = active->current();
  thread.waiting = Waiting::for_word;
  thread.line = line;
  thread.word = &word;
  thread.old_value = value;
  thread.fiber.suspend();
}

void copy_async(void* destination, const void* source, int bytes, int present) {
  Thread& thread = active->current();
  std::memset(destination, 0xFF, bytes);
  // A GPU would stop at a misaligned copy. Here it never lands, and leaves NaNs.
  if ((reinterpret_cast<uintptr_t>(destination) | reinterpret_cast<uintptr_t>(source)) % bytes != 0 &&
      present > 0)
    return;
  thread.copies.push_back({destination, source, bytes, present, thread.copy_group});
}

void commit_copies() { ++active->current().copy_group; }

void wait_for_copies(int groups_left_pending) {
  Thread& thread = active->current();
  std::erase_if(thread.copies, [&](const PendingCopy& copy) {
    if (copy.group >= thread.copy_group - groups_left_pending) return false;
    std::memset(copy.destination, 0, copy.bytes);
    if (copy.present > 0) std::memcpy(copy.destination, copy.source, copy.present);
    return true;
  });
}

Emulator::Emulator(int wave, int rdna_generation)
    : m_state(new State{.wave_size = wave, .rdna_generation = rdna_generation}) {}
Emulator::~Emulator() = default;

void Emulator::run(const HostKernel& kernel, const Launch& launch, int planted_fault) {
  State& state = *m_state;
  if (launch.blocks < 1 || launch.threads < 1 || launch.threads > kMostThreads ||
      launch.threads % state.wave_size != 0 ||
      launch.shared_bytes > (std::string_view(kernel.name).find("_wide_") == std::string_view::npos
                                 ? kMostSharedBytes
                                 : kMostWideSharedBytes)) {
    throw DeviceError(fmt::format("invalid launch of {}: {} blocks, {} threads, {} bytes of shared memory",
                                  kernel.name, launch.blocks, launch.threads, launch.shared_bytes));
  }
  while (std::ssize(state.threads) < launch.threads) state.threads.push_back(std::make_unique<Thread>());
  std::vector<std::byte> shared(launch.shared_bytes);
  const uint64_t turn = state.launches[&kernel]++;
  const std::vector<int> thread_order = run_order(launch.threads, turn, state.random);
  active = &state;
  for (const int block : run_order(launch.blocks, turn, state.random)) {
    // A NaN in every float format, and -1 as an integer.
    std::ranges::fill(shared, std::byte{0xFF});
    position = {0, launch.threads, block, launch.blocks, shared.data(), planted_fault, state.rdna_generation};
    state.run_block(kernel, launch.arguments.data(), thread_order);
  }
}

}  // namespace fmoe::cpu
