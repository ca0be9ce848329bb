#include "harness/worker/limits.hpp"

#include "harness/worker/timer.hpp"
#include "kernels/cpu/thread_pool.hpp"
#include "kernels/device/arguments.cuh"

namespace fmoe {
namespace {

constexpr size_t kLineBytes = 64;
constexpr size_t kTaskBytes = size_t{1} << 20;

// One load from each cache line brings in all of it.
void read_in_streams(const std::byte* task, size_t streams, bool prefetch) {
  const size_t stream_bytes = kTaskBytes / streams;
  for (size_t offset = 0; offset < stream_bytes; offset += kLineBytes) {
    for (size_t at = offset; at < kTaskBytes; at += stream_bytes) {
      if (prefetch) __builtin_prefetch(task + at + 2048, 0, 2);
      [[maybe_unused]] const std::byte value = *static_cast<const volatile std::byte*>(task + at);
    }
  }
}

// The fastest way to read depends on the processor.
double host_read_speed(Stream& stream, const std::byte* memory, size_t bytes) {
  ThreadPool pool(benchmark_threads());
  double best = 0;
  for (const auto& way : {std::pair(1, true), {4, true}, {8, true}, {8, false}}) {
    const auto read = [&](size_t task) {
      read_in_streams(memory + task * kTaskBytes, way.first, way.second);
    };
    const double seconds = median_seconds(
        stream, [&] { pool.run(bytes / kTaskBytes, read); }, kHostWarmUpSeconds);
    best = std::max(best, static_cast<double>(bytes) / seconds);
  }
  return best;
}

void measure_device(Launcher& launcher, const std::byte* pinned, Limits& limits) {
  constexpr size_t kBlockBytes = size_t{16} * kLimitThreads * kLimitLoads;
  constexpr size_t kUploadBytes = size_t{64} << 20;
  constexpr int kMultiplyBlocks = 16384;
  Stream& stream = launcher.stream();
  const size_t bytes =
      std::clamp(limits.device_memory / 8, kUploadBytes, size_t{4} << 30) / kBlockBytes * kBlockBytes;
  const std::shared_ptr<std::byte> memory = launcher.device().allocate(bytes + sizeof(u32));
  stream.fill(memory.get(), 1, bytes / 4);
  limits.upload =
      kUploadBytes / median_seconds(stream, [&] { stream.copy(memory.get(), pinned, kUploadBytes); });
  const LimitArguments arguments{memory.get(), reinterpret_cast<u32*>(memory.get() + bytes), 0x9E3779B9, 64};
  limits.device_read = static_cast<double>(bytes) / median_seconds(stream, [&] {
                         launcher.launch("limits", "limits_read", static_cast<int>(bytes / kBlockBytes),
                                         kLimitThreads, 0, arguments);
                       });
  if (!launcher.device().info().bf16_tiles) return;
  const double operations =
      2.0 * kMultiplyBlocks * kLimitWaves * 2 * kTile * kLimitRoutes * kTileDepth * arguments.steps;
  limits.arithmetic =
      operations / median_seconds(stream, [&] {
        launcher.launch("limits", "limits_multiply", kMultiplyBlocks, kLimitWaves * launcher.wave(),
                        sizeof(bf16) * kLimitRoutes * kStageDepth, arguments);
      });
}

}  // namespace

Limits measure_limits(Launcher& launcher, bool emulated) {
  const size_t bytes = host_benchmark_bytes();
  const std::shared_ptr<std::byte> pinned = launcher.device().allocate_pinned(bytes);
  const Buffer pattern = ordinary_values(DType::bfloat16);
  for (size_t at = 0; at < bytes; at += pattern.size())
    std::copy_n(pattern.data(), std::min(pattern.size(), bytes - at), pinned.get() + at);
  Limits limits{.host_read = host_read_speed(launcher.stream(), pinned.get(), bytes),
                .threads = benchmark_threads(),
                .device_memory = launcher.device().info().memory_bytes,
                .host_memory = available_host_memory().value_or(0) + bytes};
  if (!emulated) measure_device(launcher, pinned.get(), limits);
  return limits;
}

}  // namespace fmoe
