#ifndef FMOE_ARGUMENTS_CUH
#define FMOE_ARGUMENTS_CUH

// What launchers and kernels agree on. Device source includes no system header, and has its own type
// names because NVRTC and hipRTC disagree about which standard ones exist.

namespace fmoe {

using bf16 = unsigned short;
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

struct ExpertsArguments {
  const bf16* x;
  const bf16* gate_up;
  const bf16* down;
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
  ActivationArguments activation;
};

constexpr int kPortableRoutes = 4;
constexpr int kTile = 16;
constexpr int kTileDepth = 32;
constexpr int kDecodeDepth = 4 * kTileDepth;  // What a wave loads before it multiplies.
constexpr int kDecodeMostWaves = 4;
constexpr int kMostUnalignedRoutes = 64;
constexpr int kPrefillRoutes = 64;
constexpr int kPrefillRows = 128;
constexpr int kPrefillWaves = 4;
constexpr int kPrefillStages = 4;

}  // namespace fmoe

#endif
