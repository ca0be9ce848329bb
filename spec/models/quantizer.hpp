#pragma once

// Each quantiser's way of saying how a module is stored.

#include <functional>
#include <string>
#include <vector>

#include "spec/layer.hpp"
#include "spec/models/module_patterns.hpp"

namespace fmoe::models {

// A quantization_config, or an object inside one. What is missing or of the wrong type is refused by its key.
class Settings {
 public:
  Settings(const Configuration& configuration, const Json& json, std::string key);

  Stated find(const std::string& key) const;
  bool has(const std::string& key) const { return find(key).is_given(); }
  Settings child(const std::string& key) const;
  std::vector<std::string> keys() const;

  // In lower case. Empty if absent.
  std::string word(const std::string& key) const;
  int count(const std::string& key, std::optional<int> fallback = std::nullopt) const;
  bool flag(const std::string& key, bool fallback) const;
  ModulePatterns patterns(const std::string& key, PatternSyntax syntax) const;
  // The keys of the object under `key`, as patterns.
  ModulePatterns pattern_keys(const std::string& key, PatternSyntax syntax) const;

  [[noreturn]] void unclear(const std::string& key, const std::string& why) const;

  const Configuration& configuration() const { return *m_configuration; }
  const Json& json() const { return *m_json; }
  const std::string& key() const { return m_key; }

 private:
  const Configuration* m_configuration;
  const Json* m_json;
  std::string m_key;
};

// What the family adds to a quantiser's own words.
struct QuantizedFamily {
  bool gpt_oss_layout = false;
  bool deepseek_scales = false;
  std::string expert_dtype;
};

struct Module {
  ModuleNames names;
  bool is_routed = false;
};

// A default Storage stands for an unquantised module.
struct Quantizer {
  std::function<Storage(const Module&)> storage_of;
  // The patterns that storage_of consults, by their keys. With none, all layers and experts are alike.
  std::vector<std::pair<std::string, ModulePatterns>> patterns;
  // A key that lists what is quantised. If it speaks of experts and matches none, the names are not
  // understood.
  std::string targets_key;
};

Quantizer read_quantizer(const Settings& settings, const QuantizedFamily& family);

// The parts of read_quantizer. None of them knows the lists of modules that are left alone.
Quantizer compressed_tensors(const Settings& settings);
Quantizer modelopt(const Settings& settings, const QuantizedFamily& family);
Quantizer quark(const Settings& settings);
Quantizer gptq(const Settings& settings);
Quantizer auto_round(const Settings& settings);
Storage awq_storage(const Settings& settings);
Storage fp8_storage(const Settings& settings, const QuantizedFamily& family, bool is_routed);
Storage deepseek_fp4_storage();

// What the entries under `key` that match a module say, or nothing if none does. Tools take the first, but a
// JSON object keeps no order, so all must agree.
std::optional<Storage> agreed_storage(const Settings& settings, const std::string& key,
                                      const std::vector<std::string>& entries, const Module& module,
                                      const std::function<Storage(const std::string& entry)>& read);

// With no descriptor where formats/ has none of that name.
Storage quantized_as(const std::string& label, const std::string& format_name, InputScheme inputs = {});
// The method, algorithm and format as the configuration spells them. Model names are digests of such labels.
std::string stated_label(const Settings& settings);
// The ends of format names: "g128" or "channel", and "_b64x64" or nothing for 128 x 128.
std::string group_suffix(int group);
std::string block_suffix(const Settings& settings, const std::string& key);

}  // namespace fmoe::models
