#include "spec/models/sparse_layers.hpp"

#include <charconv>
#include <optional>

#include "core/text.hpp"

namespace fmoe::models {
namespace {

constexpr int kMostLayers = 4096;

// A list of numbers, or Step's "3,4,5". Nothing where the field is off.
std::optional<std::vector<int>> numbers_in(const FamilyValues& values, const std::string& field) {
  const Stated stated = values.lookup(field);
  if (!stated.is_given() || *stated.value == false) return std::nullopt;
  const Json list =
      stated.value->is_string() ? Json(split(stated.value->get<std::string>(), ',')) : *stated.value;
  std::vector<int> numbers;
  for (const Json& entry : list) {
    const std::string text = entry.is_string() ? trim(entry.get<std::string>()) : dump_json(entry);
    const char* end = text.data() + text.size();
    if (!list.is_array() || std::from_chars(text.data(), end, numbers.emplace_back()).ptr != end)
      values.configuration().fail_value(stated, "a list of whole numbers");
  }
  return numbers;
}

// A list with a word for each layer, or Nemotron's string with a letter for each.
std::vector<std::string> kinds_of_layers(const FamilyValues& values) {
  const Stated stated = values.lookup("layers.kinds");
  std::vector<std::string> kinds;
  if (!stated.is_given() || *stated.value == false) return kinds;
  if (stated.value->is_string()) {
    for (const char letter : stated.value->get<std::string>())
      kinds.emplace_back(letter == 'E' ? "moe" : "dense");
    return kinds;
  }
  for (const Json& kind : *stated.value) {
    if (!kind.is_string() ||
        !matches_any({"sparse", "moe", "hash_moe", "dense", "mlp", "mamba", "*attention"},
                     kind.get<std::string>()))
      values.configuration().fail_value({&kind, "each of " + stated.key}, "sparse or dense");
    kinds.push_back(kind.get<std::string>());
  }
  return kinds;
}

std::vector<int> by_rule(const FamilyValues& values, int count, int first) {
  const int last = values.count("layers.last", -1, kMostLayers);
  const int offset = values.count("layers.offset", -1, kMostLayers);
  const Stated period = values.lookup("layers.every");
  const auto flags =
      period.is_given() && period.value->is_array() ? numbers_in(values, "layers.every") : std::nullopt;
  const int every = flags ? 1 : values.count("layers.every", 1, kMostLayers);
  const std::vector<int> except = numbers_in(values, "layers.except").value_or(std::vector<int>{});
  std::vector<int> indices;
  for (int i = flags ? 0 : first; i < count && (last < 0 || i <= last); ++i) {
    const bool is_due = flags ? i < std::ssize(*flags) && (*flags)[i] != 0 : (i - offset) % every == 0;
    if (is_due && !contains(except, i)) indices.push_back(i);
  }
  return indices;
}

std::vector<int> sparse_indices(const FamilyValues& values, int count) {
  if (std::optional<std::vector<int>> listed = numbers_in(values, "layers.listed")) {
    std::erase_if(*listed, [&](int index) { return index < 0 || index >= count; });
    std::ranges::sort(*listed);
    return *listed;
  }
  const int first = values.count("layers.first", 0, kMostLayers);
  // A cut-down model may have fewer layers than its family has dense ones by default.
  const bool is_stated = values.configuration().find(values.lookup("layers.first").key).is_given();
  return by_rule(values, count, first < count || is_stated ? first : 0);
}

}  // namespace

SparseLayers sparse_layers(const FamilyValues& values) {
  const std::vector<std::string> kinds = kinds_of_layers(values);
  const int count = values.count("layers.count", 0, kMostLayers);
  SparseLayers sparse{.is_complete = count > 0 || !kinds.empty()};
  for (int i = 0; i < std::ssize(kinds) && (count == 0 || i < count); ++i) {
    if (kinds[i] == "sparse" || kinds[i].ends_with("moe"))
      sparse.layers.push_back({i, kinds[i] == "hash_moe"});
  }
  if (!kinds.empty()) return sparse;
  const int hashed = values.count("layers.by_token_id", 0, kMostLayers);
  for (const int index : sparse_indices(values, count > 0 ? count : kMostLayers)) {
    sparse.layers.push_back({index, index < hashed});
    if (count == 0 && sparse.layers.size() > 2 * static_cast<size_t>(hashed)) break;
  }
  return sparse;
}

}  // namespace fmoe::models
