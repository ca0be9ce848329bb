#include "reports/gate_findings.hpp"

#include <fmt/format.h>

#include "core/text.hpp"

namespace fmoe {
namespace {

// Without what differs between two hosts that have the same fault.
std::string portable_word(std::string word) {
  word.erase(word.find_last_not_of(".,;:)'\"") + 1);
  word.erase(0, word.find_first_not_of("('\""));
  // What follows the folder of packages says which package a file is of.
  const size_t packages = word.rfind("-packages/");
  word.erase(0, packages != std::string::npos ? packages : word.rfind('/') + 1);
  if (matches_any({"[0-9]*", "v[0-9]*", "[<>=~!]*", "cuda:[0-9]*", "hip:[0-9]*"}, word)) return "#";
  return word.substr(0, std::min({word.find(".so."), word.find(".cpython-"), word.find_first_of("<>=")}));
}

std::vector<std::string> portable_words(const std::string& text) {
  std::vector<std::string> words = split(text, ' ');
  for (std::string& word : words) word = portable_word(word);
  return words;
}

bool evidence_differs(const Json& was, const Json& is) {
  const Json before = was.flatten();
  const Json after = is.flatten();
  for (const auto& [key, value] : before.items()) {
    if (key == "/upstream" || !value.is_string() || !after.contains(key) || !after[key].is_string()) continue;
    if (portable_words(value) != portable_words(after[key])) return true;
  }
  return false;
}

// The same sentence about something else. Another sentence altogether is a release's rewording.
bool subject_differs(const std::string& was, const std::string& is) {
  const std::vector<std::string> before = portable_words(was);
  const std::vector<std::string> after = portable_words(is);
  if (before.size() != after.size()) return false;
  size_t differing = 0;
  for (size_t i = 0; i < before.size(); ++i) differing += before[i] == after[i] ? 0 : 1;
  return differing > 0 && 2 * differing <= before.size();
}

bool is_same_fault(const Finding& known, const Finding& finding) {
  return known.id == finding.id && !evidence_differs(known.evidence, finding.evidence) &&
         !subject_differs(known.message, finding.message);
}

}  // namespace

std::vector<Change> compare_findings(const std::vector<Finding>& baseline, const std::vector<Finding>& now) {
  std::vector<Finding> unmatched = baseline;
  std::vector<Finding> rest = now;
  std::erase_if(unmatched, [](const Finding& finding) { return finding.severity == Severity::note; });
  std::erase_if(rest, [](const Finding& finding) { return finding.severity == Severity::note; });
  std::vector<Change> changes;
  const auto add = [&](ChangeKind kind, const char* word, const Finding& finding) {
    changes.push_back(
        {kind, "",
         fmt::format("{} {} {}: {}", word, name_of(finding.severity), finding.id, finding.message)});
  };
  // Each of the baseline's excuses one at most, and first the one in its own words.
  for (const bool word_for_word : {true, false}) {
    std::erase_if(rest, [&](const Finding& finding) {
      const auto twin = std::ranges::find_if(unmatched, [&](const Finding& known) {
        return known.severity >= finding.severity && is_same_fault(known, finding) &&
               (!word_for_word || known.message == finding.message);
      });
      if (twin == unmatched.end()) return false;
      if (!word_for_word) add(ChangeKind::note, "changed", finding);
      unmatched.erase(twin);
      return true;
    });
  }
  for (const Finding& finding : rest) {
    if (finding.accepted.empty()) {
      add(finding.severity == Severity::error ? ChangeKind::failure : ChangeKind::note, "new", finding);
    } else {
      add(ChangeKind::known_failure, "accepted", finding);
    }
  }
  for (const Finding& known : unmatched) {
    if (std::ranges::none_of(rest, [&](const Finding& finding) { return is_same_fault(known, finding); }))
      changes.push_back(
          {ChangeKind::fix, "", fmt::format("the {} {} is gone", name_of(known.severity), known.id)});
  }
  return changes;
}

}  // namespace fmoe
