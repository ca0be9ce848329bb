#ifndef FMOE_WIDE_STAGES_CUH
#define FMOE_WIDE_STAGES_CUH

// Where a wide kernel's weights and inputs lie in a stage of shared memory, whatever their format.
// A task's 256 weight rows have a slot each: all of the waves' first tiles, and then their second tiles.

#include "experts_common.cuh"
#include "pipeline.cuh"
#include "wide_arguments.cuh"

namespace fmoe::device {
namespace {

constexpr int kHalfSlots = kWideRows / 2;

// How one format fetches and multiplies a stage. WideFormat lists the members.
template <typename F>
struct Wide;

// shared_pack() of the row that is `further` on, in a form that leaves the compiler few addresses to compute.
FMOE_DEVICE u32 swizzled(u32 row, u32 further, u32 pack) {
  return row * kStagePacks + (pack ^ (row + further % kStagePacks) % kStagePacks) + further * kStagePacks;
}

// The slot of one of a multiplying lane's four rows, by tile and by which half of the tile.
FMOE_DEVICE int my_slot(int tile, int lower) {
  return tile * kHalfSlots + wave_index() * kTile + lower * 8 + lane_index() / 4;
}

// A slot's place among the task's results. Those of a lane are neighbours, so that it can store them itself:
// four units of down, or gate and up of two units.
FMOE_DEVICE u32 place_of(u32 slot) {
  return slot % kHalfSlots / kTile * 32 + slot % 8 * 4 + slot / 8 % 2 * 2 + slot / kHalfSlots;
}

// Gate_up computes its units in the order in which down will want them.
template <typename F>
FMOE_DEVICE int unit_at(const WideProjection& p, int piece, u32 place) {
  return p.is_down ? piece * kWideRows + place : piece * kHalfSlots + Wide<F>::depth_at(place / 2);
}

// Rows past the matrix's end repeat the last one; their results are not stored.
template <typename F>
FMOE_DEVICE int row_at(const WideProjection& p, int piece, u32 place) {
  const int is_up = place % 2 ^ (planted(KernelFault::gate_up_swapped) ? 1 : 0);
  return smaller(unit_at<F>(p, piece, place), p.units - 1) * p.unit_rows + is_up * p.up_rows;
}

// What a fetching thread knows of one chunk of its task.
struct Fetch {
  const u8* data;  // Of the expert.
  const u8* scales;
  const int* rows;  // By slot.
  u8* weights;      // In the stage.
  int piece;
  int chunk;
  u32 thread;
};

// For this thread's share of `Slots` rows, where `Sharers` neighbours share each. Its first slot is
// thread / Sharers, and copy(further, row) gets how many slots further on each one is.
template <int Slots, int Sharers, typename Copy>
FMOE_DEVICE void for_my_rows(const int* rows, u32 thread, Copy copy) {
  constexpr int kApart = kFetchingThreads / Sharers;
  constexpr int kAtOnce = 8;
  const u32 mine = thread / Sharers;
  const auto exists = [&](int further) {
    return further + kApart <= Slots || (further < Slots && mine < static_cast<u32>(Slots - further));
  };
  FMOE_UNROLL
  for (int first = 0; first < Slots; first += kAtOnce * kApart) {
    // A copy would hold up the next look-up, so several of those go first.
    int found[kAtOnce];
    FMOE_UNROLL
    for (int i = 0; i < kAtOnce; ++i)
      found[i] = exists(first + i * kApart) ? rows[first + i * kApart + mine] : 0;
    FMOE_UNROLL
    for (int i = 0; i < kAtOnce; ++i) {
      if (exists(first + i * kApart)) copy(first + i * kApart, found[i]);
    }
  }
}

constexpr int kRoutesApart = kFetchingThreads / 4;

// For this thread's share of the routes that are not padding, where eight lanes share each. A wave takes
// eight slots at a time, so that a lane meets only two of the swizzle's rows. copy(slot, further, row) gets
// one of those, and how many slots further on the route is.
template <int Slots, typename Copy>
FMOE_DEVICE void for_my_routes(const int* rows, u32 thread, Copy copy) {
  constexpr int kAtOnce = 4;
  const u32 mine = thread / 8 * 2;
  FMOE_UNROLL
  for (int first = 0; first < Slots; first += kAtOnce * kRoutesApart) {
    u64 found[kAtOnce];
    FMOE_UNROLL
    for (int i = 0; i < kAtOnce; ++i) {
      const int further = first + i * kRoutesApart;
      const bool exists = further + kRoutesApart <= Slots || (further < Slots && further + mine < Slots);
      found[i] = exists ? *reinterpret_cast<const u64*>(rows + further + mine) : ~u64{0};
    }
    FMOE_UNROLL
    for (int i = 0; i < 2 * kAtOnce; ++i) {
      const int row = static_cast<int>(found[i / 2] >> i % 2 * 32);
      if (row < 0) return;
      copy(mine + i % 2, first + i / 2 * kRoutesApart, row);
    }
  }
}

// One lane speaks for its wave.
FMOE_DEVICE void arrive_as_wave(Barrier& barrier) {
  sync_wave();
  if (lane_index() == 0) arrive(barrier);
}

// What a multiplying wave knows of one chunk of its task.
struct Chunk {
  const u8* weights;
  SharedRows inputs;  // The first 64 of the depth.
  int half_rows;      // How far down the next 64 are.
  int index;
};

FMOE_DEVICE SharedRows inputs_at(const Chunk& chunk, int depth) {
  return moved(chunk.inputs, depth / kStageDepth * chunk.half_rows, depth % kStageDepth);
}

// In place of Routes, where they are so few that each wave does better to multiply by itself.
template <int Count>
struct WaveRoutes {
  static constexpr int count = Count;
};

// wgmma reads shared memory by another path than copies write it.
template <typename Count>
FMOE_DEVICE void publish_inputs(Count) {
  WideTiles::publish_copies();
}
template <int Count>
FMOE_DEVICE void publish_inputs(WaveRoutes<Count>) {}

template <typename Count>
FMOE_DEVICE void hold_sums(float* sums, Count routes) {
  FMOE_UNROLL
  for (int i = 0; i < routes.count / 2; ++i) hold(sums[i]);
}

// What the formats share, unless they say otherwise. Each adds its kShape, and
//   fetch(matrix, sources, fetch), which starts this thread's copies of a chunk;
//   multiply(task, chunk, routes, sums), which has finished with the stage when it returns.
struct WideFormat {
  static constexpr float kTermScale = 1;  // Makes up for a factor that the operands leave out.

  static constexpr bool kTakesWaveRoutes = false;  // As the `routes` of multiply().

  // Whether a fetching thread keeps its rows' places in registers through a task, and what those of the
  // weights are. Otherwise it looks them up for each chunk.
  static constexpr bool kKeepsSources = false;
  struct Sources {};
  FMOE_DEVICE Sources sources(const MatrixArguments&, const int* /*rows*/, u32 /*thread*/) { return {}; }

  // Which of a chunk's depth the matrix units meet at this position.
  FMOE_DEVICE u32 depth_at(u32 position) { return position; }

  // What a multiplying lane keeps from one chunk of a task to the next.
  struct Task {};
  FMOE_DEVICE Task begin(const WideProjection&, int /*expert*/, int /*piece*/) { return {}; }
};

}  // namespace
}  // namespace fmoe::device

#endif
