// Lets test_families.py call the model reader and the block's reference. Each line in is a request, and each
// line out its answer:
//   {"model": PATH, "vocabulary": N}  ->  {"kinds": [{"indices", "tensors", "token_table", "summary"}]}
//   the same, with "kind", "weights", "x" and "token_ids"  ->  {"y"}
// A model that is refused gives {"error"}.

#include <iostream>

#include "core/json.hpp"
#include "reference/block.hpp"
#include "spec/layer_tensors.hpp"
#include "spec/model.hpp"

namespace fmoe {
namespace {

Json describe(const MoeLayer& layer, int vocabulary) {
  const int index = layer.indices.front();
  Json tensors = Json::object();
  for (const BlockTensor& tensor : block_tensors(layer, index, vocabulary))
    tensors[tensor.name] = tensor.shape;
  return {{"indices", layer.indices},
          {"tensors", tensors},
          {"token_table", tensor_name(layer.tensors.token_table, index)},
          {"summary", summary_of(layer)}};
}

Json answer(const Json& request) {
  const Model model = find_model(request.at("model").get<std::string>());
  std::vector<MoeLayer> kinds = model.other_layers;
  kinds.insert(kinds.begin(), model.layer);
  Json rows = Json::array();
  if (!request.contains("kind")) {
    for (const MoeLayer& layer : kinds) rows.push_back(describe(layer, request.at("vocabulary")));
    return {{"kinds", rows}};
  }
  const MoeLayer& layer = kinds.at(request["kind"].get<size_t>());
  const auto weights = request.at("weights").get<reference::BlockWeights>();
  for (size_t token = 0; token < request.at("x").size(); ++token) {
    rows.push_back(reference::block_output(layer, layer.indices.front(), weights,
                                           request["x"][token].get<std::vector<double>>(),
                                           request.at("token_ids").at(token)));
  }
  return {{"y", rows}};
}

}  // namespace
}  // namespace fmoe

int main() {
  for (std::string line; std::getline(std::cin, line);) {
    fmoe::Json reply;
    try {
      reply = fmoe::answer(fmoe::parse_json(line, "the request"));
    } catch (const std::exception& error) {
      reply = {{"error", error.what()}};
    }
    std::cout << fmoe::dump_json(reply) << '\n' << std::flush;
  }
}
