#include "reports/bug_report.hpp"

#include <fmt/format.h>

#include "core/text.hpp"
#include "reports/escape.hpp"
#include "reports/stack.hpp"
#include "spec/known_faults.hpp"

namespace fmoe {
namespace {

constexpr size_t kMostPrintedLines = 14;
constexpr size_t kMostListedSteps = 6;

std::string indented_end_of(const std::string& text) {
  const std::vector<std::string> lines = split(text, '\n');
  std::string end;
  for (size_t i = lines.size() - std::min(lines.size(), kMostPrintedLines); i < lines.size(); ++i)
    end += fmt::format("    {:.300}\n", one_line(lines[i]));
  return end;
}

std::vector<std::pair<std::string, std::string>> facts_of_fault(const Reproduction& found) {
  const CaseResult& smallest = found.smallest.value_or(found.reported);
  std::vector<std::pair<std::string, std::string>> facts = {{"Found in", found.reported.id},
                                                            {"Layer", found.full_layer}};
  if (smallest.id != found.reported.id) facts.emplace_back("Shrunk to", smallest.id);
  if (found.smallest_layer != found.full_layer) facts.emplace_back("Layer cut to", found.smallest_layer);
  facts.emplace_back("Symptom", smallest.detail);
  if (found.reported.intermittent)
    facts.emplace_back("Comes and goes", "the same inputs also gave a right answer");
  const std::vector<std::string>& steps = found.earlier_steps;
  if (steps.size() > kMostListedSteps)
    facts.emplace_back("Only after", count_of(steps.size(), "earlier step"));
  for (size_t i = 0; i < steps.size() && steps.size() <= kMostListedSteps; ++i)
    facts.emplace_back("Only after", steps[i]);
  facts.emplace_back("Edges", join(found.edges, "; "));
  facts.emplace_back("Stage", found.stage);
  std::erase_if(facts, [](const auto& fact) { return fact.second.empty(); });
  return facts;
}

std::string what_happens(const CaseResult& failure) {
  if (failure.status == Status::timeout) return "hangs";
  if (failure.status == Status::crash) return "crashes";
  return failure.has_wrong_values() ? "gives wrong results" : "fails";
}

}  // namespace

std::string bug_report(const Report& report, const Reproduction& found) {
  const CaseResult& failure = found.smallest.value_or(found.reported);
  std::string text = fmt::format("# {} {} in {}\n\n", escape_markdown(failure.impl), what_happens(failure),
                                 failure.op == "layer" ? "its MoE layer" : escape_markdown(failure.op));
  for (const auto& [name, value] : facts_of_fault(found))
    text += fmt::format("- **{}:** {}\n", name, escape_markdown(one_line(value)));
  for (const KnownFault& known : known_faults()) {
    if (known.explains(found.reported, report.served))
      text += fmt::format("- **Looks like:** {}\n", escape_markdown(known.description()));
  }
  text += "\n## To reproduce\n\n";
  if (found.has_script) {
    text +=
        "Run `python repro.py` in the same environment. It exits 1 while the fault is there, and 0 once it "
        "is gone. Its data\n"
        "is made up, and holds nothing of a real model. The expected values are computed in float64, with "
        "bounds that allow\n"
        "for rounding. It printed:\n\n" +
        indented_end_of(found.printed);
  } else {
    text += "With fmoe-doctor:\n\n" + indented_end_of(found.reported.reproduce);
  }
  text += "\n## Stack\n\n| | |\n|---|---|\n";
  for (const StackPart& part : stack_of(report)) {
    if (!part.value.empty() && !matches_any({"$PATH", "level", "partial run"}, part.name))
      text += fmt::format("| {} | {} |\n", escape_markdown(part.name), escape_markdown(part.value));
  }
  return text;
}

std::string reproduction_summary(const Reproduction& found) {
  std::string text;
  for (const auto& [name, value] : facts_of_fault(found))
    text += fmt::format("  {:<15} {:.400}\n", name, one_line(value));
  if (found.ran_out_of_time) text += "  The search ran out of time; a longer --duration may get further.\n";
  if (found.smallest && found.can_have_script && !found.has_script)
    text += "\nNo script showed it. The last one printed:\n" + indented_end_of(found.printed);
  return text;
}

}  // namespace fmoe
