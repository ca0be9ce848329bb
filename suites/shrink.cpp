#include "suites/shrink.hpp"

#include <set>

#include <fmt/format.h>

#include "core/integers.hpp"
#include "core/text.hpp"

namespace fmoe {
namespace {

// Each size's least value. Far smaller ones are valid, but may meet another fault than the one being
// followed.
constexpr auto kShrunkSizes = std::to_array<std::pair<const char*, int>>(
    {{"T", 1}, {"H", 32}, {"I", 32}, {"K", 32}, {"N", 32}, {"k", 2}, {"E", 4}});

// A case is simpler without these, or with these values.
constexpr auto kSimplerParameters = std::to_array<std::pair<const char*, const char*>>({{"calls", ""},
                                                                                        {"values", ""},
                                                                                        {"pool", ""},
                                                                                        {"compiled", ""},
                                                                                        {"scale", ""},
                                                                                        {"ids", "uniform"},
                                                                                        {"rows", "uniform"}});

std::optional<int> size_in(const CaseId& id, const std::string& name) {
  for (const std::string& part : split(id.parameters, ',')) {
    if (part.starts_with(name + "=")) return leading_integer(part.substr(name.size() + 1));
  }
  return std::nullopt;
}

// A fault often goes by the remainder in a tile, or starts just past a power of two.
std::set<int> smaller_token_counts(int tokens, const std::vector<int>& failing_sizes) {
  std::set<int> counts(failing_sizes.begin(), failing_sizes.end());
  counts.insert({1, 2, 3});
  for (int tile = 4; tile < tokens; tile *= 2) counts.insert({tile, tile + 1, tokens % tile});
  return counts;
}

std::string with_commas(int number) {
  return number < 1000 ? std::to_string(number)
                       : fmt::format("{},{:03}", with_commas(number / 1000), number % 1000);
}

}  // namespace

std::optional<int> tokens_of(const CaseId& id) { return size_in(id, "T"); }

CaseId with_parameter(CaseId id, const std::string& name, const std::string& value) {
  std::vector<std::string> parts;
  for (const std::string& part : split(id.parameters, ',')) {
    if (!part.starts_with(name + "=")) {
      parts.push_back(part);
    } else if (!value.empty()) {
      parts.push_back(fmt::format("{}={}", name, value));
    }
  }
  id.parameters = join(parts, ",");
  return id;
}

std::string TokenRange::text(std::string_view outcome) const {
  std::string words =
      first == last ? fmt::format("{} at {} token{}", outcome, with_commas(first), first == 1 ? "" : "s")
                    : fmt::format("{} from {} to {} tokens, at all {} sizes tried", outcome,
                                  with_commas(first), with_commas(last), tried);
  if (right_below && right_above) return words + "; right on either side";
  if (right_below || right_above) words += "; right at " + with_commas(right_below ? first - 1 : last + 1);
  return words;
}

std::optional<TokenRange> find_token_range(const CaseId& id, int most_tokens, const FailsAlike& fails) {
  const std::optional<int> tokens = tokens_of(id);
  if (!tokens) return std::nullopt;
  TokenRange range{*tokens, *tokens};
  const auto search = [&](int& wrong, int direction) {
    std::optional<int> right;
    for (int step = 1; !right || std::abs(*right - wrong) > 1; step *= right ? 1 : 2) {
      const int next =
          right ? (wrong + *right) / 2
                : std::clamp(wrong + direction * step, std::min(1, wrong), std::max(most_tokens, wrong));
      const auto failed = next == wrong ? std::nullopt : fails(with_parameter(id, "T", std::to_string(next)));
      if (!failed) return false;
      range.tried += *failed ? 1 : 0;
      if (*failed) wrong = next;
      if (!*failed) right = next;
    }
    return true;
  };
  range.right_below = search(range.first, -1);
  range.right_above = search(range.last, 1);
  return range;
}

CaseId shrink_case(CaseId id, const std::vector<int>& failing_sizes, const FailsAlike& fails) {
  const auto take = [&](const CaseId& simpler) {
    if (simpler.text() == id.text() || !fails(simpler).value_or(false)) return false;
    id = simpler;
    return true;
  };
  // One size can hold another up, as k does E.
  for (std::string before; std::exchange(before, id.text()) != id.text();) {
    take({id.op, id.impl, Mode::eager, id.parameters});
    for (const auto& [name, value] : kSimplerParameters) take(with_parameter(id, name, value));
    for (const auto& [name, least] : kShrunkSizes) {
      const int size = size_in(id, name).value_or(0);
      std::set<int> smaller = name == std::string_view("T") ? smaller_token_counts(size, failing_sizes)
                                                            : std::set{size / 2, size / 4, size / 8};
      for (int power = least; power < size; power *= 2) smaller.insert(power);
      for (const int candidate : smaller) {
        if (candidate >= least && candidate < size &&
            take(with_parameter(id, name, std::to_string(candidate))))
          break;
      }
    }
  }
  return id;
}

}  // namespace fmoe
