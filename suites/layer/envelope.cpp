#include "suites/layer/envelope.hpp"

#include <limits>
#include <numeric>
#include <set>

#include <fmt/format.h>

#include "core/random.hpp"

namespace fmoe {
namespace {

constexpr int kLargestUsualGraph = 512;
// An engine takes so many in several steps, which fill and turn over its cache of experts.
constexpr int kLongDecoding = 256;

std::set<int> sizes_in_each_octave(int count, int most) {
  std::set<int> sizes = {most};
  for (int octave = 1; octave < most; octave *= 2) {
    sizes.insert(octave);
    for (int step = 1; step < count; ++step) sizes.insert((octave + octave * step / count) | 1);
  }
  return {sizes.begin(), sizes.upper_bound(most)};
}

std::set<int> eager_sizes(const EngineSizes& engine, Level level) {
  if (level == Level::quick) return {1, 2, 3, 8, 17, 64, 131, 600, engine.max_tokens};
  std::set<int> sizes = sizes_in_each_octave(level == Level::deep ? 8 : 3, engine.max_tokens);
  for (int tokens = 1; tokens <= kLargestUsualGraph; ++tokens) {
    if (level == Level::deep || tokens <= 64 || tokens % 8 == 0) sizes.insert(tokens);
  }
  sizes.insert(engine.captured.begin(), engine.captured.end());
  sizes.insert(engine.tuned.begin(), engine.tuned.end());
  return sizes;
}

std::vector<int> replayed_sizes(const EngineSizes& engine, Level level) {
  if (level != Level::quick || engine.captured.size() < 4) return engine.captured;
  return {engine.captured.front(), engine.captured[engine.captured.size() / 8], engine.captured.back()};
}

std::vector<LayerCall> decoding_calls(int rank, const EngineSizes& engine, Level level) {
  if (engine.most_decoded == 0) return {};
  std::set<int> sizes = eager_sizes({.max_tokens = engine.most_decoded}, level);
  sizes.erase(sizes.upper_bound(engine.most_decoded), sizes.end());
  sizes.insert(std::min(kLongDecoding, engine.max_tokens));
  std::vector<LayerCall> calls;
  for (const int tokens : sizes) {
    for (const Rows rows : {Rows::uniform, Rows::skewed}) {
      if (rows == Rows::uniform || (tokens > 1 && level != Level::quick))
        calls.push_back({.rank = rank, .tokens = tokens, .rows = rows, .decoding = true});
    }
  }
  return calls;
}

}  // namespace

std::vector<LayerCall> plan_layer_calls(int rank, const EngineSizes& sizes, Level level, uint64_t seed) {
  std::set<LayerCall> calls;
  const auto add = [&](int tokens, Rows rows, Mode mode, bool compiled = false) {
    if (tokens <= sizes.max_tokens && (tokens > 1 || rows == Rows::uniform))
      calls.insert({rank, tokens, rows, mode, compiled});
  };
  for (const int tokens : eager_sizes(sizes, level)) add(tokens, Rows::uniform, Mode::eager);
  for (const int tokens : sizes_in_each_octave(1, sizes.max_tokens)) {
    if (level == Level::quick && tokens != 16 && tokens != 256) continue;
    add(tokens, Rows::skewed, Mode::eager);
    add(tokens, Rows::padded, Mode::eager);
  }
  for (const int tokens : replayed_sizes(sizes, level)) {
    for (const Rows rows : {Rows::uniform, Rows::skewed, Rows::padded}) add(tokens, rows, Mode::replay);
  }
  if (sizes.compiles && level != Level::quick) {
    for (const int tokens : {2, 33, 513, sizes.max_tokens}) add(tokens, Rows::uniform, Mode::eager, true);
  }
  for (const LayerCall& call : decoding_calls(rank, sizes, level)) calls.insert(call);
  std::vector<LayerCall> shuffled(calls.begin(), calls.end());
  Random(seed).shuffle(std::span(shuffled));
  // A decoding server repeats one size, where a result that is kept by its shape goes stale.
  for (const int tokens : {2, 16, 256}) {
    const auto first = std::ranges::find(shuffled, tokens, &LayerCall::tokens);
    if (first == shuffled.end()) continue;
    for (const Mode mode : {Mode::eager, Mode::replay})
      std::stable_partition(first, shuffled.end(), [&](const LayerCall& call) {
        return call.tokens == tokens && call.mode == mode;
      });
  }
  return shuffled;
}

std::vector<int32_t> draw_rows(const LayerCall& call, int pool_size, bool takes_infinity, uint64_t seed) {
  Random random(seed);
  std::vector<int32_t> order(pool_size);
  std::iota(order.begin(), order.end(), 0);
  if (call.rows == Rows::pool) return order;
  random.shuffle(std::span(order));
  std::vector<int32_t> rows(call.tokens);
  for (size_t row = 0; row < rows.size(); ++row)
    rows[row] = call.rows == Rows::skewed && row % 16 != 15 ? order[0] : order[row % order.size()];
  random.shuffle(std::span(rows));
  if (call.rows == Rows::padded && call.tokens > 1) {
    for (int row = call.tokens - random.between(1, call.tokens / 2); row < call.tokens; ++row)
      rows[row] = pool_size + (takes_infinity && row % 2 == 0 ? 1 : 0);
  }
  return rows;
}

std::string layer_parameters(const Layout& layout, const LayerCall& call) {
  const std::string rank = call.rows == Rows::pool ? "all" : std::to_string(call.rank);
  return fmt::format("model={}{}{}{}{},T={},rows={}{}{}", layout.model,
                     call.layer ? fmt::format(",layer={}", *call.layer) : "",
                     call.on_cpu != OnCpu::nothing ? fmt::format(",on_cpu={}", name_of(call.on_cpu)) : "",
                     layout.tp > 1 ? fmt::format(",tp={},rank={}", layout.tp, rank) : "",
                     layout.ep ? ",ep=yes" : "", call.tokens, name_of(call.rows),
                     call.compiled ? ",compiled=yes" : "", call.decoding ? ",decoding=yes" : "");
}

LayerCall parse_layer_call(const CaseId& id, const Layout& layout) {
  const Parameters given(
      id.parameters, {"model", "layer", "on_cpu", "tp", "rank", "ep", "T", "rows", "compiled", "decoding"});
  given.require(given.text("model") == layout.model, "model", "must be that of --model, " + layout.model);
  LayerCall call{.tokens = given.integer("T", 1, kMostLayerTokens),
                 .rows = given.choice<Rows>("rows"),
                 .mode = id.mode,
                 .compiled = given.is_set("compiled", "yes"),
                 .decoding = given.is_set("decoding", "yes")};
  if (given.has("layer")) call.layer = given.integer("layer", 0, std::numeric_limits<int>::max());
  if (given.has("on_cpu")) call.on_cpu = given.choice<OnCpu>("on_cpu");
  if (layout.tp > 1 && call.rows != Rows::pool) call.rank = given.integer("rank", 0, layout.tp - 1);
  given.require(id.mode == Mode::eager || call.rows != Rows::pool, "rows", "is never replayed");
  if (call.compiled) given.require(id.mode == Mode::eager, "compiled", "is never replayed");
  if (call.decoding)
    given.require(id.mode == Mode::eager && !call.compiled && call.rows != Rows::pool, "decoding",
                  "is for plain eager calls");
  return call;
}

}  // namespace fmoe
