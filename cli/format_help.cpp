#include "cli/format_help.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "formats/family.hpp"
#include "kernels/formats.hpp"

namespace fmoe {
namespace {

std::string our_kernels_for(Format format) {
  const std::optional<Format> layout = kernel_layout(format);
  if (!layout) return "we have no kernel";
  return layout == format ? "we have kernels" : "our " + name_of(*layout) + " kernels take its weights";
}

}  // namespace

std::vector<std::pair<std::string, std::string>> format_rows() {
  std::vector<std::pair<std::string, std::string>> rows;
  for (const FormatFamily& family : format_families()) {
    rows.emplace_back(family.name_pattern(),
                      family.description + "; " + our_kernels_for(Format(family.examples().front())));
  }
  return rows;
}

std::optional<std::string> explain_format(const std::string& id) {
  const std::string prefix = "experts_";
  const bool is_operation = id.starts_with(prefix);
  const std::optional<Format> found = find_format(is_operation ? id.substr(prefix.size()) : id);
  if (!found || (is_operation && find_own_format(*found) != nullptr)) return std::nullopt;
  const Format format = *found;
  const int unit = size_multiple(format);
  const int rows = ceil_div(768, unit) * unit;
  const int depth = ceil_div(2048, unit) * unit;
  std::string text = fmt::format(
      "A weight format. {}; {}.\nIts operation is {}{}, whose H and I are multiples of {}.\n\n"
      "The arrays of one projection with {} outputs and {} inputs:\n",
      format->description, our_kernels_for(format), prefix, name_of(format), unit, rows, depth);
  for (const FormatArray& array : format->arrays) {
    text += fmt::format("  {:<13} {} {}{}\n", name_of(array.role), array.name, name_of(array.dtype),
                        array.shape(rows, depth));
  }
  return text;
}

}  // namespace fmoe
