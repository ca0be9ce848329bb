#ifndef FMOE_WIDE_ARGUMENTS_CUH
#define FMOE_WIDE_ARGUMENTS_CUH

// What the wide expert kernels and their launcher agree on.

#include "arguments.cuh"

namespace fmoe {

// Eight waves multiply. Four more serve them: some fetch, and the others plan the next tasks.
constexpr int kMultiplyingWaves = 8;
constexpr int kFetchingThreads = 96;
constexpr int kPlanningThreads = 128 - kFetchingThreads;
constexpr int kWideThreads = 32 * kMultiplyingWaves + kFetchingThreads + kPlanningThreads;

// The weight rows of one task: a pair of tiles for each multiplying wave.
constexpr int kWideRows = 2 * kTile * kMultiplyingWaves;

// Shared memory holds the barriers and the tasks, and then a ring of stages.
constexpr int kWideSharedBytes =
    228 << 10;  // Of a multiprocessor. The driver takes 1 KiB of it for each block.
constexpr int kWideControlBytes = 12 << 10;
constexpr int kWideTasks = 3;
constexpr int kMostWideStages = 8;
constexpr int kMostWideRoutes = 160;

// With few routes in a task, unpacking is most of the work. The registers then have room for two blocks on a
// multiprocessor, which hide its waits better. No format has room for more than this many.
constexpr int kMostFewRoutes = 48;

// One format's stages. Each holds a chunk of the depth: first of the weights, and then of the inputs.
struct WideShape {
  int depth;
  int weight_bytes;    // With every scale. A multiple of 1024, which the inputs' swizzle needs.
  int most_routes;     // In a task: what the registers have room for.
  int few_routes;      // Likewise, where two blocks share them.
  bool arranged;       // The inputs of a chunk must be in the order in which the weights unpack.
  float least_routes;  // Of the average expert. With fewer, the decode kernels are faster on an H200.
};

constexpr WideShape kWideBf16 = {64, 32 << 10, 160, 0, false, 9};
constexpr WideShape kWideMxfp4 = {128, 20 << 10, 160, 48, false, 5};
constexpr WideShape kWideDsFp4 = {128, 20 << 10, 160, 48, true, 0.5};
constexpr WideShape kWideNvfp4 = {128, 20 << 10, 160, 48, true, 0.5};
constexpr WideShape kWideFp8 = {128, 33 << 10, 144, 32, true, 0.5};
constexpr WideShape kWideQ4 = {128, 30 << 10, 96, 32, false, 4};

struct WideProjection {
  MatrixArguments matrix;
  const bf16* inputs;
  int input_pitch;  // In values. Arranged rows are padded with zeros to whole chunks.
  int output_pitch;
  int units;
  int unit_rows;  // How far apart the rows of two units are,
  int up_rows;    // and those of a unit's gate and up.
  int pieces;     // Of the matrix's rows. A task is one piece for one block of routes.
  bool is_down;
};

// What the blocks of the grid count together. The preparing kernel zeroes it.
constexpr int kTaskCounters = 2;  // One for each launch. One for each block of routes follows.

struct WideArguments {
  ExpertsArguments layer;
  // All tasks of the first come before any of the second, which is down or has no pieces.
  WideProjection projections[2];
  int* tasks_taken;
  int* pieces_stored;  // Of the first projection, for each block of routes.
  int block_routes;    // Of the alignment.
  int stages;
  int stage_bytes;
};

struct WidePrepareArguments {
  ArrangeArguments inputs;  // No rows, where the format takes them as they are.
  int* counters;
  int counter_count;
};

constexpr int kArrangedByThread = 32;

}  // namespace fmoe

#endif
