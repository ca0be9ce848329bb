#pragma once

// A headline and tables of plain text, which a terminal, Markdown and HTML each show in their own way.

#include "spec/report.hpp"

namespace fmoe {

struct TableCell {
  std::string text;
  std::optional<Verdict> tone;
  bool code = false;
  std::string search;  // On the page, the cell links to the cases that match this.
};

inline TableCell code_cell(const std::string& text) { return {text, std::nullopt, true}; }
inline TableCell verdict_cell(Verdict verdict) { return {name_of(verdict), verdict}; }

using TableRow = std::vector<TableCell>;

// One with no rows is left out.
struct Table {
  std::string title;
  std::vector<std::string> header;  // May be empty.
  std::vector<TableRow> rows;
};

struct Document {
  TableCell status;
  std::string headline;
  std::string reason;
  std::vector<Table> tables;
};

std::string paint(const std::string& text, Verdict tone, bool colour);

std::string to_terminal(const Document& document, bool colour);

// Long cells and tables are cut, with a count, to stay inside the 1 MiB of a GitHub step summary.
std::string to_markdown(const Document& document);

std::string to_html(const Table& table);
// One self-contained page. `more` is markup, to follow the tables.
std::string to_html(const Document& document, const std::string& more = "");

}  // namespace fmoe
