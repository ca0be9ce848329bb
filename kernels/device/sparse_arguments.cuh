#ifndef FMOE_SPARSE_ARGUMENTS_CUH
#define FMOE_SPARSE_ARGUMENTS_CUH

// What Hopper's kernels for sparse batches and their launcher agree on. Such a batch has no more routes than
// the layer has experts, and is over so soon that each launch counts. So nothing aligns its routes, and every
// block quantises its own inputs, into shared memory.

#include "arguments.cuh"

namespace fmoe {

constexpr int kMostSparseRoutes = 256;
constexpr int kMostSparseDepth = 8192;
constexpr int kSparseThreads = 256;

struct SparseArguments {
  ExpertsArguments layer;  // `tiles` blocks in a row share a route.
  int units;               // Of a block.
  int wave_chunks;         // DS-FP4 only: how many times kDecodeDepth a wave takes,
  int depth_waves;         // and how many waves share a row.
};

// Q4_0: 32 inputs, as they meet one block of weights.
struct alignas(16) Q4Inputs {
  u32 codes[8];
  float scale;
  int offset;  // What the weights' offset of -8 adds to a dot product.
};

constexpr int kQ4RowLanes = 16;  // They share two rows.

// DS-FP4: the routes to one expert that a block takes together.
constexpr int kSparseGroup = 4;

// Their inputs for kDecodeDepth of the depth.
struct alignas(16) SparseChunk {
  bf16 codes[kSparseGroup * kDecodeDepth];
  float scales[kSparseGroup];
};

constexpr int kChunksAtOnce = 2;

// A block's shared memory starts with this, and its chunks follow.
struct SparseControl {
  SparseChunk zeros[kChunksAtOnce];
  int routes[kSparseThreads / 32][kSparseGroup];  // Each wave finds them for itself.
  float sums[kSparseThreads / 32][2][32];
};

}  // namespace fmoe

#define FMOE_SPARSE_KERNEL(format, stage)                                                           \
  FMOE_KERNEL(format##_wide_sparse_##stage, FMOE_RESIDENT(kSparseThreads, 4), SparseArguments, s) { \
    sparse_##format<Stage::stage>(s);                                                               \
  }

#define FMOE_SPARSE_KERNELS(format)   \
  FMOE_SPARSE_KERNEL(format, gate_up) \
  FMOE_SPARSE_KERNEL(format, down)

#endif
