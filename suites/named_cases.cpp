#include "suites/named_cases.hpp"

#include <mutex>

#include <fmt/format.h>

#include "core/error.hpp"
#include "core/text.hpp"
#include "suites/catalog.hpp"

namespace fmoe {
namespace {

const Suite& suite_named(const CaseId& id) {
  try {
    return suite_of(id.op);
  } catch (const std::invalid_argument& error) {
    throw UsageError(error.what());
  }
}

Case parse_case(const CaseId& id) { return suite_named(id).parse(id.parameters); }

}  // namespace

std::string canonical_case_id(const std::string& text) {
  try {
    const CaseId id = parse_case_id(text);
    // A layer's parameters are read once its model and layout are known.
    return id.op == "layer" ? id.text() : parse_case(id).id(id.impl, id.mode);
  } catch (const UsageError& error) {
    throw UsageError(fmt::format("{}, in the case id '{}'", error.what(), text));
  }
}

const Case& case_named(const CaseId& id, const std::optional<Model>& model) {
  Case parsed = parse_case(id);
  for (const Case& listed : all_cases(model)) {
    if (listed.op == parsed.op && listed.parameters == parsed.parameters) return listed;
  }
  static std::mutex mutex;
  static std::map<std::string, Case> unlisted;
  const std::lock_guard lock(mutex);
  parsed.listed = false;
  const std::string key = parsed.op + "/" + parsed.parameters;
  return unlisted.try_emplace(key, std::move(parsed)).first->second;
}

}  // namespace fmoe
