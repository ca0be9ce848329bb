#include "suites/named_cases.hpp"

#include <mutex>

#include <fmt/format.h>

#include "core/error.hpp"
#include "core/text.hpp"
#include "suites/catalog.hpp"

namespace fmoe {
namespace {

Case parse_case(const CaseId& id) {
  std::vector<std::string> operations;
  for (const Suite& suite : suites()) {
    if (suite.op == id.op) return suite.parse(id.parameters);
    operations.push_back(suite.op);
  }
  throw UsageError(fmt::format("unknown operation '{}', which is none of {}", id.op, join(operations, ", ")));
}

}  // namespace

std::string canonical_case_id(const std::string& text) {
  try {
    const CaseId id = parse_case_id(text);
    return parse_case(id).id(id.impl, id.mode);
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
