#include "reference/block_router.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

namespace fmoe::reference {
namespace {

constexpr double kNeverChosen = -std::numeric_limits<double>::infinity();

std::vector<int> best_first(std::span<const double> ranks, int count) {
  std::vector<int> order(ranks.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, [&](int a, int b) { return ranks[a] > ranks[b]; });
  order.resize(count);
  return order;
}

std::vector<double> scores_of(Scoring scoring, std::vector<double> logits) {
  const double peak = *std::ranges::max_element(logits);
  double sum = 0;
  for (const double logit : logits) sum += std::exp(logit - peak);
  for (double& value : logits) {
    if (scoring == Scoring::sigmoid) {
      value = 1 / (1 + std::exp(-value));
    } else if (scoring == Scoring::sqrt_softplus) {
      value = std::sqrt(std::max(value, 0.0) + std::log1p(std::exp(-std::abs(value))));
    } else {
      value = std::exp(value - peak) / sum;
    }
  }
  return logits;
}

void keep_best_groups(const LayerRouter& router, std::span<double> ranks) {
  const size_t size = ranks.size() / router.groups;
  std::vector<double> group_ranks(router.groups);
  for (size_t group = 0; group < group_ranks.size(); ++group) {
    const std::span<double> members = ranks.subspan(group * size, size);
    for (const int best : best_first(members, router.group_rank)) group_ranks[group] += members[best];
  }
  const std::vector<int> order = best_first(group_ranks, router.groups);
  for (const int loser : std::span(order).subspan(router.top_groups))
    std::ranges::fill(ranks.subspan(loser * size, size), kNeverChosen);
}

// Each choice is weighed by a softmax over the logits that are left and lie close to its own.
std::vector<WeightedRoute> sparsemixer_routes(const LayerRouter& router, const std::vector<double>& logits) {
  const std::vector<int> order = best_first(logits, static_cast<int>(logits.size()));
  std::vector<WeightedRoute> routes;
  for (int choice = 0; choice < router.top_k; ++choice) {
    const double peak = logits[order[choice]];
    double sum = 0;
    for (const int rival : std::span(order).subspan(choice)) {
      const double gap = peak - logits[rival];
      if (gap <= 2 * router.jitter * std::max(std::abs(logits[rival]), peak)) sum += std::exp(-gap);
    }
    routes.push_back({order[choice], 1 / sum});
  }
  return routes;
}

std::vector<WeightedRoute> top_routes(const LayerRouter& router, const std::vector<double>& logits,
                                      const RouterTables& tables) {
  const std::vector<double> scores = scores_of(router.scoring, logits);
  // Without a bias, the logits order the experts as the scores do, and still differ where those underflow.
  const bool by_logits = router.selects_on_logits || (!router.selection_bias && router.groups == 1);
  std::vector<double> ranks = by_logits ? logits : scores;
  ranks.resize(ranks.size() - router.shared_routes);
  for (size_t e = 0; e < tables.selection_bias.size(); ++e) ranks[e] += tables.selection_bias[e];
  if (router.top_groups < router.groups) keep_best_groups(router, ranks);

  std::vector<int> ids = best_first(ranks, router.top_k);
  if (router.by_token_id) ids.assign(tables.token_row.begin(), tables.token_row.end());
  for (size_t shared = ranks.size(); shared < scores.size(); ++shared)
    ids.push_back(static_cast<int>(shared));
  std::vector<WeightedRoute> routes;
  routes.reserve(ids.size());
  for (const int id : ids) routes.push_back({id, scores[id]});
  return routes;
}

}  // namespace

std::vector<WeightedRoute> route_token(const LayerRouter& router, std::span<const double> logits,
                                       const RouterTables& tables) {
  std::vector<double> shaped(logits.begin(), logits.end());
  for (double& logit : shaped) {
    logit *= router.logit_scale;
    if (router.logit_cap > 0) logit = router.logit_cap * std::tanh(logit / router.logit_cap);
  }
  std::vector<WeightedRoute> routes = router.scoring == Scoring::sparsemixer
                                          ? sparsemixer_routes(router, shaped)
                                          : top_routes(router, shaped, tables);
  double sum = router.epsilon;
  for (const WeightedRoute& route : routes) sum += route.weight;
  for (WeightedRoute& route : routes) {
    route.weight *= router.scale / (router.renormalize ? sum : 1);
    if (!tables.expert_scales.empty()) route.weight *= tables.expert_scales[route.expert];
    if (!tables.weight_scale.empty()) route.weight *= tables.weight_scale[0];
  }
  return routes;
}

}  // namespace fmoe::reference
