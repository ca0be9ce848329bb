#include "reports/not_checked.hpp"

#include <fmt/format.h>

#include "core/text.hpp"

namespace fmoe {
namespace {

constexpr size_t kMostNamed = 3;

// "a, b: why", for each reason. Equal devices would otherwise repeat one another.
std::vector<std::string> lines_by_reason(const std::vector<NotChecked>& omissions, Omission kind) {
  std::vector<std::string> reasons;
  std::map<std::string, std::vector<std::string>> subjects;
  for (const NotChecked& omission : omissions) {
    if (omission.kind != kind) continue;
    add_once(reasons, omission.why);
    add_once(subjects[omission.why], omission.what);
  }
  for (std::string& why : reasons) why = fmt::format("{}: {}", join(subjects[why], ", "), why);
  return reasons;
}

std::string names_of_kinds(const std::vector<NotChecked>& omissions, std::initializer_list<Omission> kinds,
                           size_t most) {
  std::vector<std::string> names;
  for (const NotChecked& omission : omissions) {
    if (contains(kinds, omission.kind)) add_once(names, omission.what);
  }
  const size_t more = names.size() - std::min(names.size(), most);
  names.resize(names.size() - more);
  return join(names, ", ") + (more > 0 ? fmt::format(" and {} more", more) : "");
}

}  // namespace

Table not_checked_table(const std::vector<NotChecked>& omissions) {
  Table table{"Not checked", {"What", "Device", "Why"}};
  for (const NotChecked& omission : omissions)
    table.rows.push_back({{omission.what}, {omission.device}, {omission.why}});
  return table;
}

std::vector<std::string> not_checked_in_brief(const std::vector<NotChecked>& omissions) {
  std::vector<std::string> lines = lines_by_reason(omissions, Omission::engine);
  std::ranges::move(lines_by_reason(omissions, Omission::device), std::back_inserter(lines));
  if (const std::string paths = names_of_kinds(omissions, {Omission::cases, Omission::path}, kMostNamed);
      !paths.empty())
    lines.push_back(paths);
  if (const std::string rest = names_of_kinds(omissions, {Omission::models, Omission::scope}, SIZE_MAX);
      !rest.empty())
    lines.push_back(rest);
  return lines;
}

}  // namespace fmoe
