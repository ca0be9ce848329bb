#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "spec/models/family_values.hpp"
#include "spec/models/quantizer.hpp"

namespace fmoe::models {

// Finds how each layer's routed and shared experts are stored.
class StorageReader {
 public:
  // `layer` is any of the model's, as read_layer gives it.
  StorageReader(const FamilyValues& values, const MoeLayer& layer);
  StorageReader(const StorageReader&) = delete;
  StorageReader& operator=(const StorageReader&) = delete;

  // Sets the dtype and both storages of the layer at that index, and the names of quantised experts.
  void apply(MoeLayer& layer, int index) const;
  // Refuses a configuration whose list of quantised experts matched those of no layer.
  void require_targets_understood(const std::vector<MoeLayer>& layers) const;

  bool depends_on_layer() const;
  const std::filesystem::path& side_file() const { return m_side_file; }

 private:
  std::optional<Settings> find_settings();
  Module module_of(const MoeLayer& layer, bool is_routed, const std::string& part, int index,
                   int expert) const;
  std::vector<int> experts_to_try(int experts) const;
  Storage routed_storage(const Quantizer& quantizer, const MoeLayer& layer, int index) const;
  Storage shared_storage(const MoeLayer& layer, int index) const;

  const FamilyValues& m_values;
  std::string m_dtype;
  Storage m_unquantized;
  std::string m_layers_prefix;
  std::vector<std::string> m_prefixes;  // All that may come before a layer's number.
  std::vector<std::string> m_blocks;    // All that may follow it.
  std::filesystem::path m_side_file;
  Json m_side;
  Quantizer m_quantizer;
  std::optional<Quantizer> m_second_opinion;  // ModelOpt's own file, where config.json names another method.
};

}  // namespace fmoe::models
