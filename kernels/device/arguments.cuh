#ifndef FMOE_ARGUMENTS_CUH
#define FMOE_ARGUMENTS_CUH

// What launchers and kernels agree on. Device source includes no system header, and has its own type
// names because NVRTC and hipRTC disagree about which standard ones exist.

namespace fmoe {

using bf16 = unsigned short;
using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned int;
using i64 = long long;
using u64 = unsigned long long;

struct AlignArguments {
  const int* ids;
  int* sorted_ids;
  int* expert_ids;
  int* num_post_pad;
  int* counts;  // Scratch, [chunks + 1][bins].
  int routes;
  int top_k;
  int bins;
  int block;
  int block_bits;  // Its logarithm, or -1 when it is no power of two.
  int capacity;
  int chunks;
  int chunk_routes;
};

constexpr int kAlignRoutesPerThread = 4;
constexpr int kAlignWaveTotals = 32;

enum class Score { softmax, top_softmax, sigmoid, sqrt_softplus };

struct RouterArguments {
  const float* logits;
  const float* bias;          // Optional: added for the selection only.
  const float* expert_scale;  // Optional.
  const int* token_ids;       // Optional, with `table`: ids are looked up, not selected.
  const int* table;
  const int* real_tokens;  // Optional: later rows get id -1.
  float* weights;
  int* ids;
  u32* keys;  // Scratch of the portable kernel, [tokens][experts + groups].
  int tokens;
  int top_k;
  int experts;
  int groups;
  int top_groups;
  int group_size;        // For the kernels that keep keys in registers: a group's experts,
  int group_lanes_log2;  // and the lanes that they are spread over.
  Score score;
  bool renormalize;
  float epsilon;
  float scale;
};

enum class Gate { sigmoid, erf, tanh };

// a = min(G * gate(slope * G), product_limit) * (U + up_offset), with G and U clamped first.
struct ActivationArguments {
  Gate gate;
  float slope;
  float gate_limit;
  float product_limit;
  float up_limit;
  float up_offset;
};

// One projection of every expert, with the size of each array for one of them.
struct MatrixArguments {
  const u8* data;
  const u8* scales;
  const u16* row_terms;
  i64 data_bytes;
  i64 scale_bytes;
  int rows;
  int depth;
  bool fnuz;
};

struct ExpertsArguments {
  const bf16* x;
  MatrixArguments gate_up;
  MatrixArguments down;
  const bf16* arranged;       // Packed prefill only: the inputs of the stage.
  const float* input_scales;  // Q4_0 only: one for each 32 inputs of the stage.
  const float* weights;
  const int* ids;
  const int* sorted_ids;  // Null when the decode kernels group the routes themselves.
  const int* expert_ids;
  const int* num_post_pad;
  bf16* activations;    // Scratch, [routes][intermediate].
  bf16* route_outputs;  // Scratch, [routes][hidden].
  bf16* y;
  int tokens;
  int top_k;
  int routes;
  int hidden;
  int intermediate;
  int tiles;  // Blocks that share one aligned block of routes.
  bool interleaved;
  bool weight_on_input;
  bool drops_routes;  // Some ids may be -1.
  ActivationArguments activation;
};

struct QuantizeArguments {
  const bf16* values;
  bf16* quantized;  // May be `values`.
  float* scales;
  i64 count;
};

// A projection's inputs, put in the order in which the packed prefill kernels meet them.
struct ArrangeArguments {
  const bf16* values;
  bf16* arranged;  // Its rows are padded to a multiple of kDecodeDepth.
  int rows;
  int depth;
};

// Between device and pinned memory. The size is even.
struct Transfer {
  void* destination;
  const void* source;
  u64 bytes;
};

constexpr int kMostTransfers = 3;
constexpr int kTransferThreads = 512;

struct SignalArguments {
  u64* ready;
  u64* done;
  u64* timed_out;
  bf16* result;  // Poisoned when the wait runs out.
  int result_count;
  u64 duration_ns;  // Of a pause, or the limit of a wait.
  Transfer transfers[kMostTransfers];
};

// A layer's experts in device memory: which slot holds which, and what this step does about the rest.
struct CacheArguments {
  const int* ids;
  int* slot_of_expert;  // -1 when not cached.
  int* expert_of_slot;
  int* last_used;   // The step, for each slot; then the current step.
  int* device_ids;  // For each route a slot, or -1.
  int* cpu_ids;     // For each route an expert, or -1.
  int* fetches;     // Their number, then the slots.
  int routes;
  int experts;
  int slots;
  int most_fetches;
  bool tuned;  // Planted faults spare the portable path.
};

// One array of weights, in pinned memory and in the cache.
struct Bank {
  const u8* source;
  u8* cache;
  i64 expert_bytes;
};

struct FetchArguments {
  const Bank* table;  // Null when `bank` is the one to copy.
  int banks;
  Bank bank;
  const int* fetches;
  const int* expert_of_slot;
};

struct MergeArguments {
  const bf16* cpu_part;
  bf16* y;
  i64 count;
};

struct LimitArguments {
  const void* values;
  u32* sink;  // Written only if the result is `unlikely`, which keeps the work from being optimised away.
  u32 unlikely;
  int steps;
};

constexpr int kLimitThreads = 256;
constexpr int kLimitLoads = 8;
constexpr int kLimitWaves = 4;
constexpr int kLimitRoutes = 128;

constexpr int kPortableRoutes = 4;
constexpr int kTile = 16;
constexpr int kTileDepth = 32;
constexpr int kDecodeDepth = 4 * kTileDepth;  // What a wave loads before it multiplies.
constexpr int kDecodeMostWaves = 4;
constexpr int kPackedDecodeMostWaves = 8;
// Of tiles, in a decode block. MXFP4 is transposed, so wider blocks make fewer and longer requests of L2.
constexpr int kMxfp4DecodePairs = 2;
constexpr int kMostUnalignedRoutes = 64;
constexpr int kStageDepth = 2 * kTileDepth;  // Of the rows in shared memory.

// A prefill block. Each wave owns a pair of weight tiles, and takes it through all of the routes.
struct PrefillShape {
  int waves;
  int routes;
  int stages;  // In flight for bf16. Packed weights skip shared memory, and their inputs have two.
};

constexpr PrefillShape kNarrowPrefill = {4, 64, 2};

// The side of a square that four waves multiply together.
constexpr int kPanel = kStageDepth;
constexpr int kPanelWaves = 4;
// Spreads a wave's sums over the banks.
constexpr int kStagedPadding = 4;

}  // namespace fmoe

#endif
