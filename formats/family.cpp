#include "formats/family.hpp"

#include <charconv>
#include <numeric>

namespace fmoe {
namespace {

constexpr int kUsualBlock = 128;
constexpr int kLeastGroup = 16;
constexpr int kLargestBlock = 1024;

struct FlagSpelling {
  FormatOption option;
  const char* word;
  bool FormatOptions::*flag;
};

// In the order that a name has them.
constexpr FlagSpelling kFlagSpellings[] = {
    {FormatOption::asymmetric, "asym", &FormatOptions::asymmetric},
    {FormatOption::act_order, "actorder", &FormatOptions::act_order},
    {FormatOption::static_input, "static", &FormatOptions::static_input},
    {FormatOption::weight_only, "a16", &FormatOptions::weight_only}};

bool takes(const FormatFamily& family, FormatOption option) {
  return std::ranges::count(family.options, option) > 0;
}

// Zero unless it is a number from 1 to kLargestBlock.
int block_size(std::string_view digits) {
  int size = 0;
  const char* end = digits.data() + digits.size();
  return std::from_chars(digits.data(), end, size).ptr == end && size > 0 && size <= kLargestBlock ? size : 0;
}

// The option that the word sets, if any.
std::optional<FormatOption> read_option(std::string_view word, FormatOptions& options) {
  if (word == "channel") return FormatOption::group;
  if (word.starts_with('g')) {
    options.group = block_size(word.substr(1));
    if (options.group > 0 && options.group % kLeastGroup == 0) return FormatOption::group;
  }
  if (const size_t cross = word.find('x'); word.starts_with('b') && cross != std::string_view::npos) {
    options.block_rows = block_size(word.substr(1, cross - 1));
    options.group = block_size(word.substr(cross + 1));
    if (options.block_rows > 0 && options.group > 0) return FormatOption::block;
  }
  for (const FlagSpelling& spelling : kFlagSpellings) {
    if (word != spelling.word) continue;
    options.*spelling.flag = true;
    return spelling.option;
  }
  return std::nullopt;
}

// `words` is what follows the family's name, each word with its leading underscore.
std::optional<FormatOptions> read_options(const FormatFamily& family, std::string_view words) {
  FormatOptions options;
  if (takes(family, FormatOption::block)) options.group = options.block_rows = kUsualBlock;
  std::vector<FormatOption> unused = family.options;
  while (!words.empty()) {
    const std::string_view word = words.substr(1, words.find('_', 1) - 1);
    const std::optional<FormatOption> option = read_option(word, options);
    if (!option || std::erase(unused, *option) == 0) return std::nullopt;
    words.remove_prefix(1 + word.size());
  }
  if (std::ranges::count(unused, FormatOption::group) > 0) return std::nullopt;
  return options;
}

std::string spell(const FormatFamily& family, const FormatOptions& options) {
  std::string name = family.name;
  if (takes(family, FormatOption::group))
    name += options.group == WeightBlock::kWhole ? "_channel" : "_g" + std::to_string(options.group);
  if (takes(family, FormatOption::block) && options.block() != WeightBlock{kUsualBlock, kUsualBlock})
    name += "_b" + std::to_string(options.block_rows) + "x" + std::to_string(options.group);
  for (const FlagSpelling& spelling : kFlagSpellings) {
    if (options.*spelling.flag) name.append("_").append(spelling.word);
  }
  return name;
}

// One family's name may start another's, so the longest that fits is meant.
const FormatFamily* family_of(std::string_view name) {
  const FormatFamily* found = nullptr;
  for (const FormatFamily& family : format_families()) {
    const bool fits = name == family.name || name.starts_with(family.name + "_");
    if (fits && (found == nullptr || family.name.size() > found->name.size())) found = &family;
  }
  return found;
}

// The families that start with the same word, or else all of them.
std::string what_was_meant(std::string_view name) {
  const std::string_view first_word = name.substr(0, name.find('_'));
  std::string near;
  std::string all;
  for (const FormatFamily& family : format_families()) {
    (family.name.starts_with(first_word) ? near : all) += " " + family.name_pattern();
  }
  const std::string patterns = near.empty() ? all : near;
  const std::string largest = std::to_string(kLargestBlock);
  if (patterns.find("gN") != std::string::npos)
    return patterns + " (N is a multiple of " + std::to_string(kLeastGroup) + ", up to " + largest + ")";
  return patterns + (patterns.find("bRxK") == std::string::npos ? "" : " (R and K are 1 to " + largest + ")");
}

}  // namespace

std::string FormatFamily::name_pattern() const {
  std::string pattern = name;
  if (takes(*this, FormatOption::group)) pattern += "_{gN,channel}";
  if (takes(*this, FormatOption::block)) pattern += "[_bRxK]";
  for (const FlagSpelling& spelling : kFlagSpellings) {
    if (takes(*this, spelling.option)) pattern.append("[_").append(spelling.word).append("]");
  }
  return pattern;
}

std::vector<std::string> FormatFamily::examples() const {
  std::vector<std::string> names = {name};
  if (takes(*this, FormatOption::group))
    names = {name + "_g128", name + "_g64", name + "_g32", name + "_channel"};
  if (takes(*this, FormatOption::block)) names.push_back(name + "_b32x64");
  for (const FlagSpelling& spelling : kFlagSpellings) {
    const size_t without = takes(*this, spelling.option) ? names.size() : 0;
    for (size_t i = 0; i < without; ++i) names.push_back(names[i] + "_" + spelling.word);
  }
  return names;
}

const std::vector<FormatFamily>& format_families() {
  static const std::vector<FormatFamily> all = [] {
    std::vector<FormatFamily> families;
    for (const auto list : {unquantised_families, freetoken_families, fp8_families, integer_families,
                            microscaled_families, ggml_families})
      std::ranges::move(list(), std::back_inserter(families));
    return families;
  }();
  return all;
}

FormatDescriptor describe_format(std::string_view name) {
  const FormatFamily* family = family_of(name);
  const auto options =
      family != nullptr ? read_options(*family, name.substr(family->name.size())) : std::nullopt;
  if (!options) {
    throw std::invalid_argument("unknown format '" + std::string(name) +
                                "', which is none of:" + what_was_meant(name));
  }
  FormatDescriptor descriptor = family->describe(*options);
  descriptor.name = spell(*family, *options);
  descriptor.description = family->description;
  descriptor.options = *options;
  for (const FormatArray& array : descriptor.arrays) {
    const WeightBlock unit = array.size_unit();
    descriptor.size_unit = {std::lcm(descriptor.size_unit.rows, unit.rows),
                            std::lcm(descriptor.size_unit.depth, unit.depth)};
  }
  return descriptor;
}

}  // namespace fmoe
