#include "spec/models/families.hpp"

#include <fmt/format.h>

#include "core/embedded.hpp"
#include "core/error.hpp"
#include "core/text.hpp"

namespace fmoe {
std::span<const EmbeddedFile> builtin_families();
}

namespace fmoe::models {
namespace {

constexpr std::string_view kBlankFile = "blank.json";

// The reason why `family` has a key or an object that `blank` does not allow, or empty. "*" allows any key.
std::string fault_in(const Json& family, const Json& blank, const std::string& path) {
  if (!family.is_object()) return fmt::format("{} must be an object", path.empty() ? "a family" : path);
  for (const auto& item : family.items()) {
    const std::string key = path.empty() ? item.key() : path + "." + item.key();
    const auto allowed = blank.find(blank.contains("*") ? "*" : item.key());
    if (allowed == blank.end()) {
      std::vector<std::string> known;
      for (const auto& other : blank.items()) known.push_back(other.key());
      return fmt::format("the key {} is unknown; it is none of {}", key, join(known, ", "));
    }
    if (allowed->is_array() && !item.value().is_array()) return key + " must be a list";
    if (!allowed->is_object()) continue;
    if (std::string fault = fault_in(item.value(), *allowed, key); !fault.empty()) return fault;
  }
  return "";
}

std::string fault_in(const Json& family) {
  if (std::string fault = fault_in(family, blank_family(), ""); !fault.empty()) return fault;
  if (text_at(family, "/family").empty()) return "a family needs a name, under the key family";
  if (family.contains("extends") && !family["extends"].is_string()) return "extends must be a family's name";
  const Json types = family.value("types", Json::array());
  if (!types.is_array() || !std::ranges::all_of(types, &Json::is_string))
    return "types must be a list of names";
  Json blank_variant = blank_family();
  for (const char* key : {"family", "extends", "types", "recognized_by", "config", "variants"})
    blank_variant.erase(key);
  blank_variant["when"] = {{"*", nullptr}};
  for (const Json& variant : family.value("variants", Json::array())) {
    if (std::string fault = fault_in(variant, blank_variant, "variants"); !fault.empty()) return fault;
    if (!variant.contains("when")) return "each of variants needs the key when";
  }
  return "";
}

const std::vector<Json>& builtin_list() {
  static const std::vector<Json> families = [] {
    std::vector<Json> all;
    for (const EmbeddedFile& file : builtin_families()) {
      if (file.name == kBlankFile) continue;
      for (Json& family : parse_json(file.text, file.name)) all.push_back(std::move(family));
    }
    return all;
  }();
  return families;
}

// A condition maps keys to a value, a list of values, or "*" for any that is true.
bool holds(const Json& condition, const Configuration& configuration, const Json& defaults) {
  return std::ranges::all_of(condition.get_ref<const Json::object_t&>(), [&](const auto& entry) {
    const Json* stated = configuration.find(entry.first).value;
    const Json value = stated != nullptr ? *stated : defaults.value(entry.first, Json());
    if (entry.second == "*") return is_truthy(value);
    return entry.second.is_array() ? contains(entry.second, value) : entry.second == value;
  });
}

bool has_type(const Json& family, const std::string& type) {
  const auto types = family.find("types");
  if (types == family.end()) return lower(text_at(family, "/family")) == type;
  return std::ranges::any_of(*types,
                             [&](const Json& known) { return lower(known.get<std::string>()) == type; });
}

}  // namespace

const Json& blank_family() {
  static const Json blank =
      parse_json(std::ranges::find(builtin_families(), kBlankFile, &EmbeddedFile::name)->text, kBlankFile);
  return blank;
}

bool is_family_file(const Json& json) {
  const Json& first = json.is_array() && !json.empty() ? json.front() : json;
  return (first.contains("family") || first.contains("extends")) && !first.contains("model_type");
}

void Families::add(const Json& family_or_list, const std::filesystem::path& file) {
  for (const Json& family : family_or_list.is_array() ? family_or_list : Json::array({family_or_list})) {
    if (const std::string fault = fault_in(family); !fault.empty())
      throw UsageError(one_line(fmt::format("the family file {}: {}", file.string(), fault)));
    m_added.push_back(family);
  }
}

std::vector<const Json*> Families::all() const {
  std::vector<const Json*> families;
  for (const std::vector<Json>* list : {&m_added, &builtin_list()}) {
    for (const Json& family : *list) families.push_back(&family);
  }
  return families;
}

const Json* Families::find_for(const Configuration& configuration) const {
  const std::string type = configuration.model_type();
  // transformers names the text part of a model X "X_text".
  const std::string whole = type.ends_with("_text") ? type.substr(0, type.rfind('_')) : type;
  const Json* best = nullptr;
  size_t most_keys = 0;
  for (const Json* family : all()) {
    if (!type.empty()) {
      if (has_type(*family, type) || has_type(*family, whole)) return family;
      continue;
    }
    const Json condition = family->value("recognized_by", Json::object());
    if (condition.size() > most_keys && holds(condition, configuration, Json::object())) {
      best = family;
      most_keys = condition.size();
    }
  }
  return best;
}

Json Families::complete(const Json& family, const Configuration& configuration) const {
  const std::vector<const Json*> known = all();
  std::vector<const Json*> lineage = {&family};
  while (lineage.front()->contains("extends")) {
    const Json& name = lineage.front()->at("extends");
    // Skipping those already met ends a circle, and lets a user's family extend the built-in one of its name.
    const auto parent = std::ranges::find_if(known, [&](const Json* other) {
      return other->at("family") == name &&
             std::ranges::none_of(lineage, [&](const Json* met) { return *met == *other; });
    });
    if (parent == known.end()) {
      configuration.fail(fmt::format("the family {} extends {}, which is unknown or extends it in turn",
                                     text_at(*lineage.front(), "/family"), name.get<std::string>()));
    }
    lineage.insert(lineage.begin(), *parent);
  }
  Json whole = blank_family();
  for (const char* open : {"defaults", "requires", "norms"}) whole[open] = Json::object();
  for (const Json* ancestor : lineage) whole.update(*ancestor, true);
  const Json variants = whole["variants"];
  for (const Json& variant : variants) {
    if (holds(variant["when"], configuration, whole["defaults"])) whole.update(variant, true);
  }
  return whole;
}

}  // namespace fmoe::models
