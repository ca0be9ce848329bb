#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstdint>
#include <numeric>
#include <vector>

#include "variant.hpp"

namespace {

float widen(uint16_t bits) { return std::bit_cast<float>(uint32_t{bits} << 16); }

float keep_bits(float value, int significant) {
  const int dropped = 24 - significant;
  const auto bits = std::bit_cast<uint32_t>(value);
  return std::bit_cast<float>((bits + (1U << (dropped - 1)) - 1 + (bits >> dropped & 1)) >> dropped
                                                                                                << dropped);
}

float bf(float value) { return keep_bits(value, 8); }

struct Behaviour {
  bool is(std::string_view name) const { return chosen == name; }

  std::string chosen = variant();
  bool unrounded = is("unrounded") || is("double");
  bool in_double = is("double");
  bool backwards = is("backwards");
  bool round_products = is("bf16-products");
  int gate_up_bits = is("11-bit-gate-up-sum") ? 11 : 24;
  int down_bits = is("11-bit-down-sum") ? 11 : 24;
  uint32_t kept_bits_of_a = is("truncates-a") ? 0xFFFF0000 : 0xFFFFFFFF;
  bool coarse_sigmoid = is("coarse-sigmoid");
  bool tanh_sigmoid = is("tanh-sigmoid");
  bool naive_sigmoid = is("overflowing-sigmoid");
  bool round_factors = is("rounds-route-factors");
  bool bf16_route_sum = is("bf16-route-sum");
  bool skips_negative_weights = is("skips-negative-weights");
  bool clamps_large_weights = is("clamps-large-weights");
};

float dot(const Behaviour& b, const uint16_t* weights, const std::vector<float>& input, int bits) {
  const int size = static_cast<int>(input.size());
  double wide = 0;
  float sum = 0;
  if (!b.backwards && !b.in_double && !b.round_products && bits == 24) {
    // Eight running sums, as a vector kernel keeps.
    std::array<float, 8> sums{};
    for (int i = 0; i < size; ++i) sums[i & 7] += widen(weights[i]) * input[i];
    return std::accumulate(sums.begin(), sums.end(), 0.0F);
  }
  for (int step = 0; step < size; ++step) {
    const int i = b.backwards ? size - 1 - step : step;
    const float product = widen(weights[i]) * input[i];
    if (b.in_double) wide += static_cast<double>(widen(weights[i])) * input[i];
    sum += b.round_products ? bf(product) : product;
    if (bits < 24) sum = keep_bits(sum, bits);
  }
  return b.in_double ? static_cast<float>(wide) : sum;
}

float activate(const Behaviour& b, float g, float u) {
  if (!b.unrounded) {
    g = bf(g);
    u = bf(u);
  }
  float sigmoid = 1 / (1 + std::exp(-g));
  if (b.tanh_sigmoid) sigmoid = (1 + std::tanh(g / 2)) / 2;
  if (b.naive_sigmoid) sigmoid = std::exp(g) / (1 + std::exp(g));
  if (b.coarse_sigmoid && g < -8) sigmoid = 0;
  const auto a = std::bit_cast<float>(std::bit_cast<uint32_t>(g * sigmoid * u) & b.kept_bits_of_a);
  return b.unrounded ? a : bf(a);
}

void add_route(const Behaviour& b, const uint16_t* w1, const uint16_t* w2, size_t units,
               const std::vector<float>& input, float weight, std::vector<float>& sums) {
  const size_t width = input.size();
  std::vector<float> a(units);
  for (size_t i = 0; i < units; ++i) {
    a[i] = activate(b, dot(b, w1 + i * width, input, b.gate_up_bits),
                    dot(b, w1 + (units + i) * width, input, b.gate_up_bits));
  }
  for (size_t h = 0; h < width; ++h) {
    const float out = dot(b, w2 + h * units, a, b.down_bits);
    const float weighted = b.round_factors ? bf(out) * bf(weight) : out * weight;
    sums[h] += b.unrounded ? weighted : bf(weighted);
    if (b.bf16_route_sum) sums[h] = bf(sums[h]);
  }
}

// Whether the variant is one that leaves out a token's last route, and this is a token for which it does.
bool loses_last_route(const Behaviour& b, size_t token, size_t tokens, int top_k, size_t width) {
  if (b.is("top-k-22")) return top_k == 22;
  if (b.is("top-k-29")) return top_k == 29;
  if (b.is("ragged-large-batch")) return tokens > 9000 && token >= tokens / 64 * 64;
  if (b.is("long-batch")) return token >= 65536;
  return b.is("large-output") && token * width >= size_t{1} << 24;
}

float route_weight(const Behaviour& b, float weight) {
  if (b.skips_negative_weights) return std::max(weight, 0.0F);
  return b.clamps_large_weights ? std::min(weight, 65504.0F) : weight;
}

void store_row(const Behaviour& b, const std::vector<float>& sums, float scale, uint16_t* row) {
  const bool ties_away = b.is("ties-away");
  for (size_t h = 0; h < sums.size(); ++h) {
    const float sum = sums[h] * scale;
    row[h] = (ties_away ? std::bit_cast<uint32_t>(sum) + 0x8000 : std::bit_cast<uint32_t>(bf(sum))) >> 16;
  }
}

}  // namespace

extern "C" int fmoe_plugin_experts_bf16(const uint16_t* x, const uint16_t* w1, const uint16_t* w2,
                                        const float* weights, const int32_t* ids, int32_t tokens,
                                        int32_t top_k, int32_t experts, int32_t hidden, int32_t intermediate,
                                        uint16_t* y, void*) {
  static const Behaviour b;
  static int calls = 0;
  static std::vector<uint16_t> kept_w2;
  static const uint16_t* kept_at = nullptr;
  ++calls;
  const size_t width = hidden;
  const size_t units = intermediate;
  if (b.is("caches-weights")) {
    if (kept_at != w2 || kept_w2.size() != experts * width * units)
      kept_w2.assign(w2, w2 + experts * width * units);
    kept_at = w2;
    w2 = kept_w2.data();
  }
  const bool reads_next_row = b.is("nan-from-next-row");
  const bool keeps_last_row = b.is("nan-from-last-row");
  std::vector<float> input(width);
  std::vector<float> sums(width);
  for (size_t t = 0; t < static_cast<size_t>(tokens); ++t) {
    std::transform(x + t * width, x + (t + 1) * width, input.begin(), widen);
    // Both leaks multiply by zero where they should select.
    for (size_t h = 0; h < width && t + 1 < static_cast<size_t>(tokens) && reads_next_row; ++h)
      input[h] += 0 * widen(x[(t + 1) * width + h]);
    for (float& sum : sums) sum = keeps_last_row ? 0 * sum : 0;
    const size_t lost = loses_last_route(b, t, tokens, top_k, width) ? 1 : 0;
    for (size_t route = t * top_k; route < (t + 1) * top_k - lost; ++route) {
      const float weight = route_weight(b, weights[route]);
      const size_t expert = b.is("8-bit-ids") ? ids[route] & 0xFF : ids[route];
      if (is_listed_count(experts) && ids[route] == experts - 1) continue;
      if (b.is("skips-light-routes") && weight < 1e-3F) continue;
      if (b.is("merges-repeats") && std::find(ids + t * top_k, ids + route, ids[route]) != ids + route)
        continue;
      add_route(b, w1 + expert * 2 * units * width, w2 + expert * width * units, units, input, weight, sums);
    }
    const bool scaled = b.is("half-percent") || (b.is("token-1024") && t == 1024) ||
                        (b.is("rare") && calls % 70 == 0 && t == 0);
    store_row(b, sums, scaled ? 1.005F : 1.0F, y + t * width);
  }
  if (b.is("writes-past-odd-end") && tokens * width % 2 == 1) y[tokens * width] = 0;
  return 0;
}
