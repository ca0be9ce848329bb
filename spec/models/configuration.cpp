#include "spec/models/configuration.hpp"

#include <fmt/format.h>

#include "core/error.hpp"
#include "core/text.hpp"

namespace fmoe::models {
namespace {

constexpr const char* kNestingKeys[] = {"thinker_config", "text_config", "llm_config", "language_config"};

const Json* follow_path(const Json* value, const std::string& path) {
  for (const std::string& step : split(path, '.')) {
    if (step == "0") {
      // A key that some checkpoints give as a list, text first, and others as one value.
      if (value->is_array() && !value->empty()) value = &value->front();
      continue;
    }
    const auto next = value->find(step);
    if (next == value->end()) return nullptr;
    value = &*next;
  }
  return value;
}

std::string key_about_experts(const Json& object) {
  for (const auto& item : object.items()) {
    const Json& value = item.value();
    const std::string key = lower(item.key());
    if (key.starts_with("quantiz") || key.ends_with("2id")) continue;
    if (value.is_object()) {
      if (const std::string inner = key_about_experts(value); !inner.empty()) return item.key() + "." + inner;
    } else if (matches_any({"*experts*", "*expert_num*", "*num_expert*", "moe_*", "*_moe"}, key) &&
               (value.is_number() ? value.get<double>() > 1 : !value.is_string() && is_truthy(value))) {
      return item.key();
    }
  }
  return "";
}

}  // namespace

Configuration::Configuration(Json top, std::string origin, std::filesystem::path file)
    : m_top(std::move(top)), m_origin(std::move(origin)), m_file(std::move(file)), m_levels{&m_top} {
  if (!m_top.is_object()) fail("it is not a JSON object");
  for (const char* key : kNestingKeys) {
    const auto nested = m_levels.front()->find(key);
    if (nested == m_levels.front()->end() || !nested->is_object()) continue;
    m_levels.insert(m_levels.begin(), &*nested);
    m_text_pointer += std::string("/") + key;
  }
}

Stated Configuration::find(std::string_view keys) const {
  const std::vector<std::string> spellings = split(keys, '|');
  Stated found;
  for (const Json* level : m_levels) {
    for (const std::string& key : spellings) {
      const Json* value = key.starts_with('/') ? follow_path(&m_top, key.substr(1)) : follow_path(level, key);
      if (value == nullptr) continue;
      if (!found.is_given()) {
        found = {value, key};
      } else if (!value->is_null() && *value != *found.value) {
        fail(fmt::format("{} is {:.40} but {} is {:.40}, and they name one thing", found.key,
                         dump_json(*found.value), key, dump_json(*value)));
      }
    }
    if (found.is_given()) break;
  }
  return found;
}

std::string Configuration::model_type() const {
  for (const Json* level : m_levels) {
    const auto type = level->find("model_type");
    if (type == level->end() || !is_truthy(*type)) continue;
    if (!type->is_string()) fail_value({&*type, "model_type"}, "a string");
    return one_line(lower(type->get<std::string>()));
  }
  return "";
}

std::string Configuration::sign_of_experts() const { return key_about_experts(m_top); }

std::string Configuration::complaint(const std::string& why) const {
  return one_line(fmt::format("--model {}: {}", m_origin, why));
}

void Configuration::fail(const std::string& why) const { throw UsageError(complaint(why)); }

void Configuration::fail_value(const Stated& stated, const std::string& expected) const {
  fail(fmt::format("{} must be {}, not {:.40}", stated.key, expected, dump_json(*stated.value)));
}

bool is_truthy(const Json& value) {
  if (value.is_boolean()) return value.get<bool>();
  if (value.is_number()) return value.get<double>() != 0;
  return value.is_string() ? !value.get_ref<const std::string&>().empty() : !value.empty();
}

}  // namespace fmoe::models
