#include <fmt/format.h>

#include "core/text.hpp"
#include "spec/models/quantizer.hpp"

namespace fmoe::models {

Settings::Settings(const Configuration& configuration, const Json& json, std::string key)
    : m_configuration(&configuration), m_json(&json), m_key(std::move(key)) {
  if (!json.is_object()) configuration.fail_value({&json, m_key}, "an object");
}

Stated Settings::find(const std::string& key) const {
  const auto found = m_json->find(key);
  return {found == m_json->end() ? nullptr : &*found, m_key + "." + key};
}

Settings Settings::child(const std::string& key) const {
  const Stated stated = find(key);
  if (!stated.is_given()) unclear(key, "is missing");
  return {*m_configuration, *stated.value, stated.key};
}

std::vector<std::string> Settings::keys() const {
  std::vector<std::string> keys;
  for (const auto& item : m_json->items()) keys.push_back(item.key());
  return keys;
}

std::string Settings::word(const std::string& key) const {
  const Stated stated = find(key);
  if (!stated.is_given()) return "";
  if (!stated.value->is_string()) m_configuration->fail_value(stated, "a string");
  return one_line(lower(stated.value->get<std::string>()));
}

int Settings::count(const std::string& key, std::optional<int> fallback) const {
  const Stated stated = find(key);
  if (!stated.is_given()) {
    if (!fallback) unclear(key, "is missing");
    return *fallback;
  }
  if (!stated.value->is_number_integer() || std::abs(stated.value->get<double>()) > 1e6)
    m_configuration->fail_value(stated, "a whole number");
  return stated.value->get<int>();
}

bool Settings::flag(const std::string& key, bool fallback) const {
  const Stated stated = find(key);
  if (!stated.is_given()) return fallback;
  if (!stated.value->is_boolean()) m_configuration->fail_value(stated, "true or false");
  return stated.value->get<bool>();
}

ModulePatterns Settings::patterns(const std::string& key, PatternSyntax syntax) const {
  return {*m_configuration, find(key), syntax};
}

ModulePatterns Settings::pattern_keys(const std::string& key, PatternSyntax syntax) const {
  const Json keys = has(key) ? Json(child(key).keys()) : Json();
  return {*m_configuration, {&keys, find(key).key}, syntax};
}

void Settings::unclear(const std::string& key, const std::string& why) const {
  m_configuration->fail(fmt::format("{} {}, so the experts' format is unclear", find(key).key, why));
}

}  // namespace fmoe::models
