#include "kernels/align.hpp"

#include <unistd.h>

#include <algorithm>
#include <bit>
#include <csignal>

#include "kernels/device/arguments.cuh"

namespace fmoe {
namespace {

constexpr const char* kAlignProgram = "moe_align";
constexpr int kMostThreads = 1024;
// Two counters for each bin must fit in shared memory.
constexpr int kMostTunedExperts = 4096;

int tuned_chunks(const AlignShape& shape) {
  return std::clamp(ceil_div(shape.routes(), kMostThreads), 1, 64);
}
int portable_chunks(const AlignShape& shape) { return std::clamp(ceil_div(shape.routes(), 256), 1, 128); }

size_t counts_bytes(const AlignShape& shape, int chunks) { return sizeof(int) * (chunks + 1) * shape.bins(); }

AlignArguments align_arguments(const AlignShape& shape, const AlignBuffers& buffers, std::byte* workspace,
                               int chunks) {
  const auto block = static_cast<unsigned>(shape.block);
  return {.ids = buffers.ids,
          .sorted_ids = buffers.sorted_ids,
          .expert_ids = buffers.expert_ids,
          .num_post_pad = buffers.num_post_pad,
          .counts = reinterpret_cast<int*>(workspace),
          .routes = shape.routes(),
          .top_k = shape.top_k,
          .bins = shape.bins(),
          .block = shape.block,
          .block_bits = std::has_single_bit(block) ? std::countr_zero(block) : -1,
          .capacity = shape.capacity(),
          .chunks = chunks,
          .chunk_routes = ceil_div(shape.routes(), chunks)};
}

void align_tuned(Launcher& launcher, const AlignShape& shape, const AlignBuffers& buffers,
                 std::byte* workspace) {
  if (launcher.planted(KernelFault::launch_segfaults)) std::raise(SIGSEGV);
  while (launcher.planted(KernelFault::launch_hangs)) pause();
  const AlignArguments a = align_arguments(shape, buffers, workspace, tuned_chunks(shape));
  const size_t bin_bytes = sizeof(int) * a.bins;
  const size_t scan_bytes = sizeof(int) * kAlignWaveTotals + bin_bytes;
  if (a.routes <= kMostThreads * kAlignRoutesPerThread) {
    const int threads = a.routes <= 256 && a.bins <= 1024 ? 256 : kMostThreads;
    launcher.launch(kAlignProgram, "align_tuned_small", 1, threads, scan_bytes, a, Start::early);
    return;
  }
  launcher.launch(kAlignProgram, "align_tuned_count", a.chunks, kMostThreads, bin_bytes, a, Start::early);
  launcher.launch(kAlignProgram, "align_tuned_scatter", a.chunks, kMostThreads, scan_bytes + bin_bytes, a,
                  Start::early);
}

void align_portable(Launcher& launcher, const AlignShape& shape, const AlignBuffers& buffers,
                    std::byte* workspace) {
  constexpr int kThreads = 256;
  const AlignArguments a = align_arguments(shape, buffers, workspace, portable_chunks(shape));
  const int blocks = ceil_div(a.chunks * a.bins, kThreads);
  launcher.launch(kAlignProgram, "align_portable_count", blocks, kThreads, 0, a);
  launcher.launch(kAlignProgram, "align_portable_rank", ceil_div(a.bins, kThreads), kThreads, 0, a);
  launcher.launch(kAlignProgram, "align_portable_offsets", 1, launcher.wave(), 0, a);
  launcher.launch(kAlignProgram, "align_portable_place", blocks, kThreads, 0, a);
}

}  // namespace

const AlignPath kAlignTuned = {
    .name = "tuned",
    .description = "shared-memory histogram; one launch up to 4096 routes, else two",
    .why_unsupported = [](const DeviceInfo&, const AlignShape& shape) -> std::optional<std::string> {
      if (shape.experts > kMostTunedExperts) return "more than 4096 experts";
      return std::nullopt;
    },
    .workspace_bytes = [](const AlignShape& shape) { return counts_bytes(shape, tuned_chunks(shape)); },
    .launch = align_tuned,
};

const AlignPath kAlignPortable = {
    .name = "portable",
    .description = "fixed-size buffers, no histogram or atomics",
    .workspace_bytes = [](const AlignShape& shape) { return counts_bytes(shape, portable_chunks(shape)); },
    .launch = align_portable,
};

}  // namespace fmoe
