#include "reports/document.hpp"

#include <fmt/format.h>

#include "core/text.hpp"
#include "reports/escape.hpp"
#include "reports/resources.hpp"

namespace fmoe {
namespace {

constexpr size_t kLongestMarkdownCell = 1000;
constexpr size_t kLargestMarkdownTable = size_t{100} << 10;
constexpr size_t kLargestMarkdown = size_t{800} << 10;

std::string terminal_table(const Table& table, bool colour) {
  std::vector<TableRow> rows = table.rows;
  if (!table.header.empty()) rows.emplace(rows.begin());
  for (const std::string& name : table.header) rows.front().push_back({name});
  std::vector<size_t> widths;
  for (TableRow& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (size_t i = 0; i < row.size(); ++i) {
      row[i].text = one_line(row[i].text);
      // One very long cell must not push every other row off the screen.
      widths[i] = std::max(widths[i], std::min<size_t>(row[i].text.size(), 48));
    }
  }
  std::string text = table.title.empty() ? "\n" : "\n" + one_line(table.title) + "\n";
  for (const TableRow& row : rows) {
    for (size_t i = 0; i < row.size(); ++i) {
      text += "  " + paint(row[i].text, row[i].tone.value_or(Verdict::safe), colour && row[i].tone);
      text.append(widths[i] - std::min(widths[i], row[i].text.size()), ' ');
    }
    text.erase(text.find_last_not_of(' ') + 1).push_back('\n');
  }
  return text;
}

std::string markdown_cell(const TableCell& cell) {
  const bool too_long = cell.text.size() > kLongestMarkdownCell;
  const std::string text = one_line(too_long ? cell.text.substr(0, kLongestMarkdownCell) + "..." : cell.text);
  if (text.empty()) return "";
  // A code span has no escapes.
  if (cell.code && text.find_first_of("`|<") == std::string::npos) return "`" + text + "`";
  return cell.tone.value_or(Verdict::safe) != Verdict::safe ? "**" + escape_markdown(text) + "**"
                                                            : escape_markdown(text);
}

std::string markdown_table(const Table& table) {
  std::string text = table.title.empty() ? "\n|" : "\n### " + markdown_cell({table.title}) + "\n\n|";
  std::string rule = "\n|";
  for (size_t i = 0; i < table.rows.front().size(); ++i) {
    text += " " + (i < table.header.size() ? markdown_cell({table.header[i]}) : "") + " |";
    rule += "---|";
  }
  text += rule + "\n";
  for (size_t i = 0; i < table.rows.size(); ++i) {
    if (text.size() > kLargestMarkdownTable)
      return text + fmt::format("\nAnd {} more; the JSON has them all.\n", table.rows.size() - i);
    for (const TableCell& cell : table.rows[i]) text += "| " + markdown_cell(cell) + " ";
    text += "|\n";
  }
  return text;
}

std::string html_cell(const TableCell& cell) {
  std::string text = escape_markup(cell.text);
  if (cell.code) text = "<code>" + text + "</code>";
  if (!cell.search.empty())
    text = fmt::format(R"(<a href="#cases" data-search="{}">{}</a>)", escape_markup(cell.search), text);
  return fmt::format("<td{}>{}</td>", cell.tone ? " class=\"" + name_of(*cell.tone) + "\"" : "", text);
}

}  // namespace

std::string paint(const std::string& text, Verdict tone, bool colour) {
  constexpr std::array kCodes = {32, 33, 33, 31};
  return colour ? fmt::format("\x1b[1;{}m{}\x1b[0m", kCodes.at(static_cast<size_t>(tone)), text) : text;
}

std::string to_terminal(const Document& document, bool colour) {
  std::string text = paint(document.status.text, document.status.tone.value_or(Verdict::safe), colour) +
                     "  " + one_line(document.headline) + "\n";
  if (!document.reason.empty()) text += one_line(document.reason) + "\n";
  for (const Table& table : document.tables) text += table.rows.empty() ? "" : terminal_table(table, colour);
  return text;
}

std::string to_markdown(const Document& document) {
  std::string text =
      fmt::format("## fmoe-doctor: {}\n\n{}\n", document.status.text, markdown_cell({document.headline}));
  if (!document.reason.empty()) text += "\n" + markdown_cell({document.reason}) + "\n";
  for (size_t i = 0; i < document.tables.size(); ++i) {
    if (text.size() > kLargestMarkdown)
      return text + fmt::format("\nAnd {} more tables; the JSON has them all.\n", document.tables.size() - i);
    if (!document.tables[i].rows.empty()) text += markdown_table(document.tables[i]);
  }
  return text;
}

std::string to_html(const Table& table) {
  if (table.rows.empty()) return "";
  std::string text = table.title.empty() ? "" : "<h2>" + escape_markup(table.title) + "</h2>\n";
  text += "<div class=\"table\"><table>\n";
  for (const std::string& name : table.header) {
    text += fmt::format("{}<th>{}</th>{}", &name == &table.header.front() ? "<tr>" : "", escape_markup(name),
                        &name == &table.header.back() ? "</tr>\n" : "");
  }
  for (const TableRow& row : table.rows) {
    text += "<tr>";
    for (const TableCell& cell : row) text += html_cell(cell);
    text += "</tr>\n";
  }
  return text + "</table></div>\n";
}

std::string to_html(const Document& document, const std::string& more) {
  std::string body;
  for (const Table& table : document.tables) body += to_html(table);
  return fmt::format(fmt::runtime(report_resource("page.html")), fmt::arg("status", document.status.text),
                     fmt::arg("tone", name_of(document.status.tone.value_or(Verdict::safe))),
                     fmt::arg("style", report_resource("page.css")),
                     fmt::arg("headline", escape_markup(document.headline)),
                     fmt::arg("reason", escape_markup(document.reason)), fmt::arg("body", body + more));
}

}  // namespace fmoe
