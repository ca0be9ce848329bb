#include "reports/screen.hpp"

#include <sys/ioctl.h>

#include <algorithm>
#include <cstdlib>

#include "core/environment.hpp"

namespace fmoe {
namespace {

constexpr size_t kFewestColumns = 20;
constexpr std::string_view kColourOff = "\x1b[0m";

struct Prefix {
  size_t bytes = 0;
  size_t columns = 0;
};

// The longest that fits. Characters from U+3000 on are taken to be wide, as most are.
Prefix prefix_within(std::string_view text, size_t columns) {
  Prefix prefix;
  while (prefix.bytes < text.size()) {
    const auto lead = static_cast<unsigned char>(text[prefix.bytes]);
    if (lead == '\x1b') {
      prefix.bytes = std::min(text.find('m', prefix.bytes), text.size() - 1) + 1;
      continue;
    }
    const size_t width = (lead & 0xC0) == 0x80 ? 0 : (lead >= 0xE3 ? 2 : 1);
    if (prefix.columns + width > columns) break;
    prefix = {prefix.bytes + 1, prefix.columns + width};
  }
  return prefix;
}

bool fits_in(std::string_view text, size_t columns) {
  return columns == 0 || prefix_within(text, columns).bytes == text.size();
}

// After the last space, else after the last comma or slash of a case id, unless that wastes half of the row.
size_t break_before(std::string_view text, size_t end) {
  for (const char* marks : {" ", ",/"}) {
    const size_t mark = text.substr(0, end).find_last_of(marks);
    if (mark != std::string_view::npos && mark >= end / 2) return mark + 1;
  }
  return end;
}

size_t number_in(const char* name, size_t otherwise) {
  const int64_t number = std::strtoll(variable(name).value_or("").c_str(), nullptr, 10);
  return number > 0 ? static_cast<size_t>(number) : otherwise;
}

}  // namespace

ScreenSize screen_size(int descriptor) {
  ScreenSize size;
  winsize window{};
  if (ioctl(descriptor, TIOCGWINSZ, &window) == 0 && window.ws_col > 0 && window.ws_row > 0)
    size = {window.ws_col, window.ws_row};
  size = {number_in("COLUMNS", size.columns), number_in("LINES", size.rows)};
  if (size.columns > 0) size.columns = std::max(size.columns, kFewestColumns);
  return size;
}

std::string wrapped(std::string_view line, size_t columns, size_t hang) {
  if (hang > columns * 3 / 5) hang = 4;
  std::string rows;
  for (size_t room = columns; !fits_in(line, room); room = columns - hang) {
    const size_t most = prefix_within(line, room).bytes;
    const size_t end = line[most] == ' ' ? most : break_before(line, most);
    rows.append(line.substr(0, line.find_last_not_of(' ', end - 1) + 1));
    line.remove_prefix(std::min(line.find_first_not_of(' ', end), line.size()));
    if (!line.empty()) rows.append("\n").append(hang, ' ');
  }
  return rows.append(line).append("\n");
}

std::string clipped(std::string_view line, size_t columns) {
  if (fits_in(line, columns)) return std::string(line) + "\n";
  const std::string kept(line.substr(0, prefix_within(line, columns - 3).bytes));
  const bool is_coloured = std::ranges::count(kept, '\x1b') % 2 == 1;
  return kept + std::string(is_coloured ? kColourOff : "") + "...\n";
}

std::string continued(std::string_view command, size_t columns) {
  std::string rows;
  std::string rest(command);
  while (!fits_in(rest, columns)) {
    size_t end = break_before(rest, prefix_within(rest, columns - 2).bytes);
    // A backslash stays with what it escapes.
    if (rest[end - 1] == '\\') --end;
    bool in_quotes = false;
    for (size_t i = 0; i < end; ++i) {
      if (rest[i] == '\'') in_quotes = !in_quotes;
      if (rest[i] == '\\' && !in_quotes) ++i;
    }
    // Inside a word, an indent would split it.
    const char* next = in_quotes ? "'" : (rest[end - 1] == ' ' ? "    " : "");
    rows += rest.substr(0, end) + (in_quotes ? "'\\\n" : "\\\n");
    rest.replace(0, end, next);
  }
  return rows + rest + "\n";
}

}  // namespace fmoe
