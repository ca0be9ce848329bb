#pragma once

// A family is the formats that differ only in their options. To add one, add an entry to one of the lists in
// formats/families/.

#include "formats/descriptor.hpp"

namespace fmoe {

enum class FormatOption {
  group,         // `g128`, or `channel` for a whole row. It must be given.
  block,         // `b64x64`. Left out for 128 by 128.
  asymmetric,    // `asym`
  act_order,     // `actorder`
  static_input,  // `static`
  weight_only,   // `a16`
};

struct FormatFamily {
  std::string name;
  std::string description;
  std::vector<FormatOption> options;
  FormatDescriptor (*describe)(const FormatOptions&);

  // Such as "gptq_int4_{gN,channel}[_asym][_actorder]".
  std::string name_pattern() const;
  // Names of members: every combination of the options, with the usual sizes.
  std::vector<std::string> examples() const;
};

std::vector<FormatFamily> unquantised_families();
std::vector<FormatFamily> freetoken_families();
std::vector<FormatFamily> fp8_families();
std::vector<FormatFamily> integer_families();
std::vector<FormatFamily> microscaled_families();
std::vector<FormatFamily> ggml_families();

const std::vector<FormatFamily>& format_families();

// The descriptor of the format with that name, whose options may come in any order. Throws
// std::invalid_argument, saying what is wrong with the name.
FormatDescriptor describe_format(std::string_view name);

}  // namespace fmoe
