#include "reports/liberties.hpp"

#include <set>

#include "core/text.hpp"

namespace fmoe {

Table liberties_table(const Report& report) {
  Table table{"Liberties granted", {"Implementation", "Judged as declaring"}};
  for (const auto& [key, liberties] : report.liberties)
    table.rows.push_back({code_cell(key), {join(liberties, ", ")}});
  return table;
}

std::vector<std::string> liberties_in_brief(const Report& report) {
  std::map<std::string, std::set<std::string>> by_engine;
  for (const auto& [key, liberties] : report.liberties) {
    const std::string impl = key.substr(key.find('/') + 1);
    if (contains(impl, '.'))
      by_engine[impl.substr(0, impl.find('.'))].insert(liberties.begin(), liberties.end());
  }
  std::vector<std::string> lines;
  lines.reserve(by_engine.size());
  for (const auto& [engine, liberties] : by_engine)
    lines.push_back(engine + ": " + join({liberties.begin(), liberties.end()}, ", "));
  return lines;
}

}  // namespace fmoe
