// GPTQ, AWQ, and AutoRound, which writes the layout of either.

#include <fmt/format.h>

#include "core/text.hpp"
#include "spec/models/quantizer.hpp"

namespace fmoe::models {
namespace {

// The settings, with what one module's entry changes in them.
template <typename Read>
Storage read_overridden(const Settings& settings, const Settings& entry, Read read) {
  Json merged = entry.json();
  for (const char* key :
       {"quant_method", "format", "checkpoint_format", "packing_format", "data_type", "bits", "group_size",
        "sym", "desc_act", "act_bits", "is_marlin_format", "pack_dtype"}) {
    if (settings.has(key)) merged.emplace(key, settings.json()[key]);
  }
  return read(Settings(settings.configuration(), merged, entry.key()));
}

std::string gptq_format(const Settings& settings) {
  const int group = settings.count("group_size", 128);
  return fmt::format("gptq_int{}_{}{}{}", settings.count("bits"), group_suffix(group),
                     settings.flag("sym", true) ? "" : "_asym",
                     settings.flag("desc_act", false) && group > 0 ? "_actorder" : "");
}

bool packs_into_int32(const Settings& settings) {
  return contains(std::array{"", "int32", "torch.int32"}, settings.word("pack_dtype"));
}

Storage gptq_storage(const Settings& settings) {
  if (settings.count("bits") >= 16) return {};
  // The second version of the layout stores its zero points one higher.
  const auto is_first_version = [&](const char* key) {
    return contains(std::array{"", "gptq"}, settings.word(key));
  };
  const bool is_usual = is_first_version("checkpoint_format") && is_first_version("format") &&
                        !settings.flag("is_marlin_format", false) && packs_into_int32(settings);
  return quantized_as(settings.has("quant_method") ? stated_label(settings) : "gptq",
                      is_usual ? gptq_format(settings) : "");
}

Storage auto_round_storage(const Settings& settings) {
  if (settings.count("bits") >= 16) return {};
  const std::string packing = settings.word("packing_format");
  const bool is_integer =
      contains(std::array{"", "int"}, settings.word("data_type")) && settings.count("act_bits", 16) >= 16;
  std::string format;
  if (is_integer && packing.find("awq") != std::string::npos) {
    format =
        fmt::format("awq_int{}_{}", settings.count("bits"), group_suffix(settings.count("group_size", 128)));
  } else if (is_integer && (packing.empty() || packing.ends_with("auto_gptq"))) {
    format = gptq_format(settings);
  }
  return quantized_as(stated_label(settings), format);
}

// GPTQ lists the modules that it quantised in steps, and AutoRound as one string.
Json flattened_names(const Json& names) {
  if (names.is_string()) return split(names.get<std::string>(), ',');
  Json all = Json::array();
  for (const Json& step : names) {
    for (const Json& name : step) all.push_back(name);
  }
  return all;
}

// Where `key` lists the modules that are quantised, the rest are not.
void restrict_to_listed(Quantizer& quantizer, const Settings& settings, const std::string& key) {
  if (!settings.has(key)) return;
  const Json names = flattened_names(settings.json()[key]);
  const ModulePatterns listed(settings.configuration(), {&names, settings.find(key).key},
                              PatternSyntax::loose);
  if (listed.empty()) return;
  quantizer.targets_key = settings.find(key).key;
  quantizer.patterns.emplace_back(quantizer.targets_key, listed);
  quantizer.storage_of = [=, inner = std::move(quantizer.storage_of)](const Module& module) {
    return listed.match(module.names) ? inner(module) : Storage{};
  };
}

}  // namespace

Storage awq_storage(const Settings& settings) {
  const int bits = settings.count("bits", settings.count("w_bit", 4));
  const int group = settings.count("group_size", settings.count("q_group_size", 128));
  const auto is_gemm = [&](const char* key) { return contains(std::array{"", "gemm"}, settings.word(key)); };
  const bool is_usual = is_gemm("version") && is_gemm("format") && settings.flag("zero_point", true) &&
                        !matches_any({"llm-awq", "llm_awq"}, settings.word("backend")) &&
                        packs_into_int32(settings);
  return quantized_as(settings.has("quant_method") ? stated_label(settings) : "awq",
                      is_usual ? fmt::format("awq_int{}_{}", bits, group_suffix(group)) : "");
}

Quantizer gptq(const Settings& settings) {
  // Each key of "dynamic" is an expression, after "-:" to skip what it matches, or "+:" to change it.
  std::vector<std::pair<std::string, ModulePatterns>> rules;
  Quantizer quantizer;
  for (const std::string& key :
       settings.has("dynamic") ? settings.child("dynamic").keys() : std::vector<std::string>{}) {
    const Json expression = key.starts_with("-:") || key.starts_with("+:") ? key.substr(2) : key;
    const Stated stated{&expression, settings.find("dynamic").key};
    rules.emplace_back(key, ModulePatterns(settings.configuration(), stated, PatternSyntax::regex));
    quantizer.patterns.emplace_back(stated.key, rules.back().second);
  }
  quantizer.storage_of = [=](const Module& module) {
    std::vector<std::string> entries;
    for (const auto& rule : rules) {
      if (rule.second.match(module.names)) entries.push_back(rule.first);
    }
    const auto found = agreed_storage(settings, "dynamic", entries, module, [&](const std::string& rule) {
      if (rule.starts_with("-:")) return Storage{};
      return read_overridden(settings, settings.child("dynamic").child(rule), gptq_storage);
    });
    return found ? *found : gptq_storage(settings);
  };
  restrict_to_listed(quantizer, settings, "modules_in_block_to_quantize");
  return quantizer;
}

Quantizer auto_round(const Settings& settings) {
  const ModulePatterns extra = settings.pattern_keys("extra_config", PatternSyntax::loose);
  Quantizer quantizer{.storage_of = [=](const Module& module) {
    const auto found = agreed_storage(
        settings, "extra_config", extra.matching(module.names), module, [&](const std::string& name) {
          return read_overridden(settings, settings.child("extra_config").child(name), auto_round_storage);
        });
    return found ? *found : auto_round_storage(settings);
  }};
  if (!extra.empty()) quantizer.patterns.emplace_back(settings.find("extra_config").key, extra);
  restrict_to_listed(quantizer, settings, "block_name_to_quantize");
  return quantizer;
}

}  // namespace fmoe::models
