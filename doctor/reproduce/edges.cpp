#include "doctor/reproduce/edges.hpp"

#include <cctype>
#include <set>

#include "core/text.hpp"
#include "suites/shrink.hpp"

namespace fmoe {
namespace {

// Later words of an error name shapes, addresses and files.
constexpr size_t kTellingLetters = 24;

// The start of the detail, with no numbers, and without saying which call it was.
std::string gist_of(const CaseResult& result) {
  std::string gist = result.detail;
  if (matches_any({"call *: *", "replay *: *", "while *: *"}, gist)) gist.erase(0, gist.find(": ") + 2);
  gist = gist.substr(0, gist.find(" ("));
  std::erase_if(gist, [](unsigned char letter) { return std::isdigit(letter) != 0 || letter == ' '; });
  return gist.substr(0, kTellingLetters);
}

}  // namespace

bool fails_alike(const CaseResult& one, const CaseResult& other) {
  if (one.status != other.status || one.has_wrong_values() != other.has_wrong_values()) return false;
  return one.has_wrong_values() || one.status == Status::timeout || gist_of(one) == gist_of(other);
}

std::vector<std::string> signs_of(const CaseResult& failure) {
  if (failure.has_wrong_values()) return {"WRONG:"};
  std::vector<std::string> signs = {failure.status == Status::fail ? "WRONG:" : "CRASHED:"};
  if (const std::string gist = gist_of(failure); !gist.empty()) signs.push_back(gist);
  return signs;
}

std::vector<int> reported_failing_sizes(const Report& report, const CaseResult& failure) {
  const auto but_tokens = [](const CaseResult& result) {
    return with_parameter(parse_case_id(result.id), "T", "").text();
  };
  std::set<int> sizes;
  for (const CaseResult& result : report.cases) {
    if (!result.failed() || result.device != failure.device || but_tokens(result) != but_tokens(failure))
      continue;
    if (const auto tokens = tokens_of(parse_case_id(result.id))) sizes.insert(*tokens);
  }
  return {sizes.begin(), sizes.end()};
}

std::vector<std::string> edges_among_implementations(const Report& report, const CaseResult& failure) {
  const CaseId id = parse_case_id(failure.id);
  std::vector<std::string> right;
  std::vector<std::string> wrong;
  for (const CaseResult& result : report.cases) {
    if (result.device != failure.device || result.impl == failure.impl || result.status == Status::skip)
      continue;
    if (result.id == CaseId{id.op, result.impl, id.mode, id.parameters}.text())
      (result.failed() ? wrong : right).push_back(result.impl);
  }
  // Our own kernels mean nothing to another project's maintainer.
  std::erase_if(right, [&](const std::string& name) {
    return name.find('.') == std::string::npos && id.impl.find('.') != std::string::npos;
  });
  std::vector<std::string> edges;
  if (!right.empty()) edges.push_back("right on " + join(right, ", "));
  if (!wrong.empty()) edges.push_back("also fails on " + join(wrong, ", "));
  return edges;
}

}  // namespace fmoe
