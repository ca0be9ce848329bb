#include "reference/router.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>
#include <vector>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "reference/interval.hpp"

namespace fmoe::reference {
namespace {

using Problem = std::optional<std::string>;

// A fast exponential loses about |x| * 2^-23 of its value, and |x| < 88 before fp32 runs out.
constexpr double kRelativeError = 0x1p-15;
// Below fp32's normal range a score may be flushed to zero.
constexpr double kFlushed = 0x1p-120;

// The absolute error of a sigmoid that is computed as (1 + tanh) / 2, or recovered from its biased value.
double score_error(const RouterShape& shape, const Rounding& rounding) {
  if (shape.kind != RouterKind::grouped_sigmoid) return 0;
  if (rounding.approximate_tanh) return 0x1p-12;
  return rounding.unbiased_scores ? 0x1p-21 : 0;
}

// Such a row's output is thrown away, but the next kernel still indexes by its ids.
Problem judge_nonfinite_row(const RouterShape& shape, std::span<const int32_t> ids,
                            const Rounding& rounding) {
  std::set<int32_t> seen;
  for (const int32_t id : ids) {
    if (id < -1 || id >= shape.experts) return "its logits are not finite, and an id is out of range";
    if (id != -1 && !seen.insert(id).second && !rounding.nonfinite_repeats)
      return "its logits are not finite, and an expert is chosen twice";
  }
  return std::nullopt;
}

class TokenJudge {
 public:
  TokenJudge(const RouterShape& shape, const RouterInputs& inputs, size_t token, std::span<const int32_t> ids,
             const Rounding& rounding)
      : m_shape(shape),
        m_inputs(inputs),
        m_token(token),
        m_ids(ids),
        m_logits(inputs.logits.subspan(token * shape.experts, shape.experts)),
        m_score_error(score_error(shape, rounding)) {
    const double peak = *std::ranges::max_element(m_logits);
    for (const double logit : m_logits) m_scores.push_back(score(logit, peak));
  }

  Problem judge_selection() const {
    const std::set<int32_t> distinct(m_ids.begin(), m_ids.end());
    if (*distinct.begin() < 0 || *distinct.rbegin() >= m_shape.experts) return "an id is out of range";
    if (distinct.size() != m_ids.size()) return "an expert is chosen twice";
    if (has_fixed_order()) return judge_fixed_order();
    if (m_shape.kind == RouterKind::deepseek_v4_hash) {
      const auto row = m_inputs.table.subspan(m_inputs.token_ids[m_token] * m_ids.size(), m_ids.size());
      return std::ranges::is_permutation(row, m_ids) ? Problem() : fmt::format("the table says {}", row);
    }
    return judge_ranking(distinct);
  }

  Problem judge_weights(std::span<const float> weights) const {
    const std::vector<Interval> bounds = weight_bounds();
    for (size_t j = 0; j < m_ids.size(); ++j) {
      if (bounds[j].holds(weights[j])) continue;
      return fmt::format("the weight of expert {} is {:.7g}, expected {:.7g}", m_ids[j], weights[j],
                         (bounds[j].low + bounds[j].high) / 2);
    }
    return std::nullopt;
  }

  std::vector<Interval> weight_bounds() const {
    double divisor = m_shape.kind == RouterKind::grouped_sigmoid ? 1e-20 : 0;
    for (const int32_t id : m_ids) divisor += m_scores[id];
    if (!m_shape.renormalize) {
      divisor =
          m_shape.kind == RouterKind::softmax ? std::accumulate(m_scores.begin(), m_scores.end(), 0.0) : 1;
    }
    std::vector<Interval> bounds;
    bounds.reserve(m_ids.size());
    for (const int32_t id : m_ids) {
      const double scale = m_shape.scale * (m_inputs.expert_scale.empty() ? 1 : m_inputs.expert_scale[id]);
      const double expected = m_scores[id] / divisor * scale;
      // A score's own error, and its share of the divisor's.
      const double spread = m_shape.renormalize ? m_score_error * static_cast<double>(m_ids.size()) : 0;
      const double slack = (m_score_error * scale + expected * spread) / std::max(divisor - spread, kFlushed);
      bounds.push_back(computed(expected).widened(slack));
    }
    return bounds;
  }

  // Writes one right choice, and marks every expert that a right choice may hold.
  void choose(std::span<int32_t> ids, std::span<uint8_t> eligible) const {
    const bool is_hashed = m_shape.kind == RouterKind::deepseek_v4_hash;
    if (is_hashed || has_fixed_order()) {
      if (is_hashed)
        std::copy_n(&m_inputs.table[m_inputs.token_ids[m_token] * ids.size()], ids.size(), ids.begin());
      if (!is_hashed) std::ranges::copy(fixed_order(), ids.begin());
      for (const int32_t id : ids) eligible[id] = 1;
      return;
    }
    std::vector<int> groups(m_shape.groups);
    std::iota(groups.begin(), groups.end(), 0);
    if (m_shape.groups > 1)
      std::ranges::stable_sort(groups, std::greater(), [&](int group) { return group_rank(group).low; });
    const int size = m_shape.experts / m_shape.groups;
    std::vector<int32_t> experts(size_t{1} * m_shape.top_groups * size);
    for (int i = 0; i < std::ssize(experts); ++i) experts[i] = groups[i / size] * size + i % size;
    std::ranges::stable_sort(experts, std::greater(), [&](int expert) { return rank_of(expert).low; });
    std::copy_n(experts.begin(), ids.size(), ids.begin());
    for (const int32_t expert : experts)
      eligible[expert] = rank_of(expert).high >= rank_of(ids.back()).low ? 1 : 0;
    const auto ties_with_kept = [&](int group) {
      return group_rank(group).high >= group_rank(groups[m_shape.top_groups - 1]).low;
    };
    if (std::any_of(groups.begin() + m_shape.top_groups, groups.end(), ties_with_kept))
      std::ranges::fill(eligible.first(m_shape.experts), 1);
  }

 private:
  static Interval computed(double value) {
    return Interval::around(value, std::abs(value) * kRelativeError + kFlushed);
  }

  double score(double logit, double peak) const {
    switch (m_shape.kind) {
      case RouterKind::grouped_sigmoid:
      case RouterKind::grouped_max:
        return 1 / (1 + std::exp(-logit));
      case RouterKind::deepseek_v4:
      case RouterKind::deepseek_v4_hash:
        return std::sqrt(std::log1p(std::exp(logit)));
      default:
        return std::exp(logit - peak);
    }
  }

  Interval rank_of(int expert) const {
    if (m_inputs.bias.empty()) return computed(m_scores[expert]);
    return (computed(m_scores[expert]).widened(m_score_error) + Interval::around(m_inputs.bias[expert]))
        .after_fp32(1);
  }

  bool has_fixed_order() const {
    return m_shape.kind == RouterKind::gpt_oss || m_shape.kind == RouterKind::gemma4;
  }

  std::vector<int32_t> fixed_order() const {
    std::vector<int32_t> order(m_shape.experts);
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, [&](int a, int b) {
      if (m_logits[a] != m_logits[b]) return m_logits[a] > m_logits[b];
      return !std::signbit(m_logits[a]) && std::signbit(m_logits[b]);
    });
    order.resize(m_ids.size());
    return order;
  }

  Problem judge_fixed_order() const {
    const std::vector<int32_t> order = fixed_order();
    if (std::ranges::equal(order, m_ids)) return std::nullopt;
    return fmt::format("expected {} (descending logit, then lower id)", order);
  }

  Interval group_rank(int group) const {
    const int size = m_shape.experts / m_shape.groups;
    std::vector<double> lows;
    std::vector<double> highs;
    for (int expert = group * size; expert < (group + 1) * size; ++expert) {
      lows.push_back(rank_of(expert).low);
      highs.push_back(rank_of(expert).high);
    }
    std::ranges::sort(lows, std::greater());
    std::ranges::sort(highs, std::greater());
    if (m_inputs.bias.empty()) return {lows[0], highs[0]};
    return Interval{lows[0] + lows[1], highs[0] + highs[1]}.after_fp32(1);
  }

  // Right if some legal choice of groups holds the chosen experts, and no better expert beside them.
  Problem judge_ranking(const std::set<int32_t>& chosen) const {
    const int size = m_shape.experts / m_shape.groups;
    const int weakest =
        *std::ranges::min_element(chosen, {}, [&](int expert) { return rank_of(expert).high; });
    const double weakest_rank = rank_of(weakest).high;
    std::vector<int> passed_over(m_shape.groups, -1);
    for (int expert = 0; expert < m_shape.experts; ++expert) {
      if (!chosen.contains(expert) && rank_of(expert).low > weakest_rank) passed_over[expert / size] = expert;
    }
    std::vector<bool> used(m_shape.groups);
    for (const int32_t expert : chosen) {
      used[expert / size] = true;
      if (passed_over[expert / size] >= 0) {
        return fmt::format("expert {} was passed over for the lower-ranked {}", passed_over[expert / size],
                           weakest);
      }
    }
    if (m_shape.groups == 1) return std::nullopt;

    std::vector<Interval> ranks;
    ranks.reserve(m_shape.groups);
    for (int group = 0; group < m_shape.groups; ++group) ranks.push_back(group_rank(group));
    // A legal choice has a threshold: kept groups can lie above it, and dropped ones below.
    for (const Interval& candidate : ranks) {
      int must_keep = 0;
      int may_keep = 0;
      bool consistent = true;
      for (int group = 0; group < m_shape.groups; ++group) {
        const bool must = used[group] || ranks[group].low > candidate.high;
        const bool may = passed_over[group] < 0 && ranks[group].high >= candidate.high;
        consistent = consistent && (may || !must);
        must_keep += must ? 1 : 0;
        may_keep += may ? 1 : 0;
      }
      if (consistent && must_keep <= m_shape.top_groups && m_shape.top_groups <= may_keep)
        return std::nullopt;
    }
    return fmt::format("these are not the best experts of the {} best groups", m_shape.top_groups);
  }

  const RouterShape& m_shape;
  const RouterInputs& m_inputs;
  size_t m_token;
  std::span<const int32_t> m_ids;
  std::span<const float> m_logits;
  double m_score_error;
  std::vector<double> m_scores;
};

}  // namespace

std::optional<std::string> judge_routing(const RouterShape& shape, const RouterInputs& inputs,
                                         std::span<const float> weights, std::span<const int32_t> ids,
                                         const Rounding& rounding, std::vector<bool>* wrong) {
  const size_t top_k = shape.top_k;
  if (wrong != nullptr) wrong->assign(shape.tokens * top_k, false);
  Problem first;
  for (int token = 0; token < shape.tokens; ++token) {
    const auto chosen = ids.subspan(token * top_k, top_k);
    const auto logits = inputs.logits.subspan(size_t{1} * token * shape.experts, shape.experts);
    Problem problem;
    if (token >= inputs.real_tokens) {
      if (std::ranges::count(chosen, -1) != shape.top_k) problem = "a padding row must hold only -1";
    } else if (!std::ranges::all_of(logits, [](float logit) { return std::isfinite(logit); })) {
      problem = judge_nonfinite_row(shape, chosen, rounding);
    } else {
      const TokenJudge judge(shape, inputs, token, chosen, rounding);
      problem = judge.judge_selection();
      if (!problem) problem = judge.judge_weights(weights.subspan(token * top_k, top_k));
    }
    if (!problem) continue;
    if (!first) first = fmt::format("token {} went to {}: {}", token, chosen, *problem);
    if (wrong == nullptr) break;
    // A token's routes are right or wrong as a set.
    std::fill_n(wrong->begin() + token * shape.top_k, top_k, true);
  }
  return first;
}

RightRouting right_routing(const RouterShape& shape, const RouterInputs& inputs, const Rounding& rounding) {
  const size_t top_k = shape.top_k;
  const size_t experts = shape.experts;
  const size_t tokens = shape.tokens;
  RightRouting right{std::vector<int32_t>(tokens * top_k, -1), std::vector<float>(tokens * top_k * 2, NAN),
                     std::vector<uint8_t>(tokens * (experts + 1))};
  for (size_t token = 0; token < tokens; ++token) {
    const auto ids = std::span(right.ids).subspan(token * top_k, top_k);
    const auto eligible = std::span(right.eligible).subspan(token * (experts + 1), experts + 1);
    const auto logits = inputs.logits.subspan(token * experts, experts);
    if (static_cast<int>(token) >= inputs.real_tokens) {
      eligible.back() = 1;
    } else if (!std::ranges::all_of(logits, [](float logit) { return std::isfinite(logit); })) {
      std::ranges::fill(eligible, 1);
    } else {
      const TokenJudge judge(shape, inputs, token, ids, rounding);
      judge.choose(ids, eligible);
      size_t at = token * top_k * 2;
      for (const Interval& bound : judge.weight_bounds()) {
        right.weights[at++] = static_cast<float>(bound.low);
        right.weights[at++] = static_cast<float>(bound.high);
      }
    }
  }
  return right;
}

}  // namespace fmoe::reference
