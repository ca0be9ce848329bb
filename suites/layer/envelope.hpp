#pragma once

// Which calls a layer's check makes. docs/layer.md gives the reasons.

#include <optional>

#include "spec/case_id.hpp"
#include "spec/served.hpp"

namespace fmoe {

// How a batch is made of the pool's tokens.
enum class Rows {
  pool,     // Each token once, in order.
  uniform,  // All of them in turn, shuffled.
  skewed,   // Mostly one token, so its experts are crowded and many are empty.
  padded,   // The last rows hold NaN and infinity, as a graph's padding may. Only the others are judged.
};
FMOE_NAMES(Rows, "pool", "uniform", "skewed", "padded")

struct LayerCall {
  int rank = 0;
  int tokens = 0;
  Rows rows = Rows::uniform;
  Mode mode = Mode::eager;
  bool compiled = false;
  std::optional<int> layer;  // Its index, unless it is of the model's commonest kind.
  OnCpu on_cpu = OnCpu::nothing;
  bool decoding = false;  // Eagerly, by the kernels that an engine keeps for decoding. A replay always is.

  auto operator<=>(const LayerCall&) const = default;
};

// What the engine said of itself, which decides the sizes.
struct EngineSizes {
  int max_tokens = 0;
  std::vector<int> captured;
  std::vector<int> tuned;
  bool compiles = false;
  int most_decoded = 0;  // Zero unless decoding has kernels of its own.
};

// One rank's calls, shuffled, so that replays come between eager calls of other sizes.
std::vector<LayerCall> plan_layer_calls(int rank, const EngineSizes& sizes, Level level, uint64_t seed);

// Indices into the pool. Past its end are a row of NaN and then a row of infinities.
std::vector<int32_t> draw_rows(const LayerCall& call, int pool_size, bool takes_infinity, uint64_t seed);

// Such as "model=qwen3-30b-a3b,tp=4,ep=yes,rank=3,T=17,rows=padded".
std::string layer_parameters(const Layout& layout, const LayerCall& call);

// Throws UsageError, naming the parameter, unless the id is of a call of that layout.
LayerCall parse_layer_call(const CaseId& id, const Layout& layout);

}  // namespace fmoe
