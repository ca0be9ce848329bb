#include "doctor/reproduce/layer_data.hpp"

namespace fmoe {

std::vector<NamedTensor> pool_and_bounds(const BlockTrial& trial, InputType inputs) {
  std::vector<float> outputs;
  std::vector<float> radii;
  std::vector<float> parts;
  std::vector<float> shares;
  std::vector<float> remainders;
  const auto append = [](std::vector<float>& all, const std::vector<float>& more) {
    all.insert(all.end(), more.begin(), more.end());
  };
  const int64_t pool = trial.pool_size();
  for (int64_t token = 0; token < pool; ++token) {
    const reference::RowJudge::Bounds bounds = trial.judges(inputs)[token].bounds();
    append(outputs, bounds.centre);
    append(radii, bounds.radius);
    append(parts, bounds.centre);
    for (const reference::Contribution& part : trial.contributions()[token]) append(parts, part.centre);
    append(shares, bounds.share_tolerances);
    remainders.push_back(bounds.remainder);
  }
  const int64_t hidden = trial.layer().hidden;
  const int64_t each = std::ssize(shares) / pool;
  return {
      {{"inputs/tokens", from_name<DType>(trial.layer().dtype), {pool + 2, hidden}}, trial.encoded_pool()},
      named_tensor("right/output", DType::float32, {pool, hidden}, outputs),
      named_tensor("right/value_bound", DType::float32, {pool, hidden}, radii),
      named_tensor("right/parts", DType::float32, {pool, each, hidden}, parts),
      named_tensor("right/share_bound", DType::float32, {pool, each}, shares),
      named_tensor("right/remainder_bound", DType::float32, {pool}, remainders)};
}

Message stages_request(const BlockTrial& trial, const std::vector<int32_t>& rows, int ranks) {
  const MoeLayer& layer = trial.layer();
  const size_t hidden = layer.hidden;
  Json header = {
      {"do", "stages"}, {"is_whole", ranks == 1}, {"scales", {layer.router.scale, layer.output_scale}}};
  std::vector<float> routed(trial.tokens().size() * hidden);
  std::vector<float> shared(routed.size());
  for (size_t token = 0; token < trial.tokens().size(); ++token) {
    header["shared_weights"].push_back(trial.tokens()[token].shared_weight);
    for (const reference::WeightedRoute& route : trial.tokens()[token].routes) {
      header["ids"][token].push_back(route.expert);
      header["weights"][token].push_back(route.weight);
    }
    for (const reference::Contribution& part : trial.contributions()[token]) {
      std::vector<float>& sum = part.expert == reference::kSharedExpert ? shared : routed;
      for (size_t h = 0; h < hidden; ++h) sum[token * hidden + h] += part.centre[h];
    }
  }
  return {header, {Buffer::of(rows), Buffer::of(routed), Buffer::of(shared)}};
}

}  // namespace fmoe
