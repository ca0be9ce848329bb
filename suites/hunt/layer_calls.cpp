#include "suites/hunt/layer_calls.hpp"

#include "suites/hunt/sizes.hpp"

namespace fmoe {
namespace {

constexpr int kMostDecodingSteps = 8;

}  // namespace

std::vector<LayerCall> draw_layer_calls(int rank, const EngineSizes& sizes, size_t count, Random& random) {
  const auto any_of = [&](const std::vector<int>& all) {
    return all[random.below(static_cast<int>(all.size()))];
  };
  std::vector<LayerCall> calls;
  for (int last = 1; calls.size() < count;) {
    LayerCall call{.rank = rank, .tokens = draw_next_tokens(last, sizes.max_tokens, random)};
    const int roll = random.below(12);
    if (roll < 4 && !sizes.captured.empty()) {
      call.tokens = any_of(sizes.captured);
      call.mode = Mode::replay;
    } else if (roll == 4 && !sizes.tuned.empty()) {
      // An engine takes the nearest row of its table, so it changes kernel halfway between two.
      const int one = any_of(sizes.tuned);
      call.tokens = (one + any_of(sizes.tuned)) / 2;
      call.tokens += random.between(-1, 1);
    } else if (roll > 8 && sizes.most_decoded > 0) {
      call.tokens = random.between(1, kMostDecodingSteps * sizes.most_decoded);
      call.decoding = true;
    }
    if (call.tokens < 1 || call.tokens > sizes.max_tokens) continue;
    constexpr std::array kRows = {Rows::uniform, Rows::uniform, Rows::skewed, Rows::padded};
    if (call.tokens > 1) call.rows = kRows.at(random.below(kRows.size()));
    last = call.tokens;
    calls.push_back(call);
  }
  return calls;
}

}  // namespace fmoe
