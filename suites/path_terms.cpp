#include "suites/path_terms.hpp"

#include <limits>
#include <set>

#include <fmt/format.h>

#include "core/text.hpp"
#include "spec/declaration.hpp"
#include "suites/arithmetic.hpp"
#include "suites/catalog.hpp"

namespace fmoe {
namespace {

// A value, a list of values, or an object of `not`, `at_least` and `at_most`.
class ShapeCondition {
 public:
  explicit ShapeCondition(const Json& written) : m_excludes(written.is_object()) {
    if (m_excludes) {
      Declaration(written)
          .optional("not", m_values)
          .optional("at_least", m_least)
          .optional("at_most", m_most)
          .finish();
    } else {
      m_values = written;
    }
    if (!m_values.is_array()) m_values = Json::array({m_values});
  }

  bool holds_for(const Json& value) const {
    if (value.is_number() && (value < m_least || value > m_most)) return false;
    return contains(m_values, value) != m_excludes;
  }

  // `seen` is every value that cases have there. Any number makes sense where they have numbers.
  void require_sense(const std::string& key, const std::set<Json>& seen) const {
    const bool numeric = seen.begin()->is_number();
    if (!numeric && (m_least != -kNoLimit || m_most != kNoLimit))
      throw std::invalid_argument(fmt::format("'{}' is no number", key));
    for (const Json& value : m_values) {
      if (numeric ? value.is_number() : seen.contains(value)) continue;
      throw std::invalid_argument(fmt::format("'{}' cannot be {}; it is {}", key, dump_json(value),
                                              numeric ? "a number" : "one of " + dump_json(seen)));
    }
  }

 private:
  static constexpr double kNoLimit = std::numeric_limits<double>::infinity();

  bool m_excludes;
  Json m_values = Json::array();
  double m_least = -kNoLimit;
  double m_most = kNoLimit;
};

void require_known_conditions(const std::string& op, const Json& takes) {
  if (!takes.is_object()) throw std::invalid_argument("'takes' must have keys and values");
  // An operation that we have no kernel for is not among all_cases yet.
  const Suite& suite = suite_of(op);
  const std::vector<Case> unlisted = suite.paths.empty() ? suite.cases({}) : std::vector<Case>();
  for (const auto& [key, condition] : takes.items()) {
    // From every operation, since this one's cases may lack a value that is no misspelling.
    std::set<Json> seen;
    const Json* sample = nullptr;
    for (const std::vector<Case>* cases : {&all_cases(), &unlisted}) {
      for (const Case& test : *cases) {
        if (test.op == op && (sample == nullptr || test.shape.contains(key))) sample = &test.shape;
        if (test.shape.contains(key)) seen.insert(test.shape[key]);
      }
    }
    // An operation whose cases all come from the user's model has none to compare with.
    if (sample == nullptr) continue;
    if (!sample->contains(key))
      throw std::invalid_argument(fmt::format("'{}' is not in a shape such as {}", key, dump_json(*sample)));
    std::erase_if(seen, [&, key = key](const Json& value) {
      return std::string_view(value.type_name()) != (*sample)[key].type_name();
    });
    if ((*sample)[key].is_boolean()) seen = {false, true};
    ShapeCondition(condition).require_sense(key, seen);
  }
}

}  // namespace

bool meets_conditions(const Json& shape, const Json& takes) {
  for (auto condition = takes.begin(); condition != takes.end(); ++condition) {
    const auto value = shape.find(condition.key());
    if (value != shape.end() && !ShapeCondition(*condition).holds_for(*value)) return false;
  }
  return true;
}

void require_known_terms(const Engine& engine) {
  for (const Implementation& path : engine.implementations) {
    const PathTerms& terms = engine.terms.at(path.key());
    try {
      suite_of(path.op);
      require_known_conditions(path.op, terms.takes);
      with_declared({}, terms.arithmetic);
    } catch (const std::invalid_argument& error) {
      throw std::invalid_argument(fmt::format("{}: {}", path.key(), error.what()));
    }
  }
}

}  // namespace fmoe
