#include "spec/models/family_values.hpp"

#include <fmt/format.h>

#include "core/text.hpp"
#include "spec/models/families.hpp"

namespace fmoe::models {
namespace {

const Json* field_in(const Json& family, const std::string& field) {
  const Json* value = &family;
  for (const std::string& step : split(field, '.')) {
    const auto next = value->find(value->contains("*") ? "*" : step);
    if (next == value->end()) return nullptr;
    value = &*next;
  }
  return value;
}

}  // namespace

Stated FamilyValues::resolve(Stated stated) const {
  const Json& defaults = m_family["defaults"];
  // A default may name another key. More steps than there are defaults would be a circle.
  for (size_t steps = 0; steps <= defaults.size(); ++steps) {
    if (stated.value == nullptr || !stated.value->is_string()) break;
    const auto& text = stated.value->get_ref<const std::string&>();
    if (!text.starts_with('$')) break;
    if (Stated found = m_configuration.find(text.substr(1)); found.value != nullptr) return found;
    stated.key = text.substr(1, text.find('|') - 1);
    const auto fallback = defaults.find(stated.key);
    stated.value = fallback == defaults.end() ? nullptr : &*fallback;
  }
  return stated;
}

Stated FamilyValues::lookup(const std::string& field) const {
  const Json* blank = field_in(blank_family(), field);
  const Json* own = field_in(m_family, field);
  Stated stated = resolve({own != nullptr ? own : blank, "the family's " + field});
  if (stated.value != nullptr && stated.value->is_null()) stated.value = blank;
  return stated;
}

Stated FamilyValues::scalar(const std::string& field) const {
  Stated stated = lookup(field);
  if (stated.is_given() && stated.value->is_array()) {
    m_met_list = true;
    const Json& list = *stated.value;
    const bool is_listed = static_cast<size_t>(m_layer) < list.size() && !list[m_layer].is_null();
    stated = {is_listed ? &list[m_layer] : field_in(blank_family(), field),
              fmt::format("{}[{}]", stated.key, m_layer)};
  }
  if (!stated.is_given()) m_configuration.fail("it has no " + stated.key);
  return stated;
}

int FamilyValues::count(const std::string& field, int least, int most) const {
  const Stated stated = scalar(field);
  const Json& value = *stated.value;
  if (!value.is_number_integer() || value.get<double>() < least || value.get<double>() > most)
    m_configuration.fail_value(stated, fmt::format("a whole number from {} to {}", least, most));
  return value.get<int>();
}

double FamilyValues::number(const std::string& field, double least, double most) const {
  const Stated stated = scalar(field);
  const Json& value = *stated.value;
  const bool in_range = value.is_number() && value.get<double>() >= least && value.get<double>() <= most;
  if (!in_range) m_configuration.fail_value(stated, fmt::format("a number from {} to {}", least, most));
  return value.get<double>();
}

bool FamilyValues::flag(const std::string& field) const {
  const Stated stated = scalar(field);
  if (!stated.value->is_boolean()) m_configuration.fail_value(stated, "true or false");
  return stated.value->get<bool>();
}

std::string FamilyValues::text(const std::string& field) const {
  const Stated stated = scalar(field);
  if (!stated.value->is_string()) m_configuration.fail_value(stated, "a string");
  return stated.value->get<std::string>();
}

void FamilyValues::check_requirements() const {
  for (const auto& requirement : m_family["requires"].items()) {
    if (requirement.value().is_null()) continue;
    const Stated stated = m_configuration.find(requirement.key());
    if (!stated.is_given()) continue;
    std::vector<std::string> spelt;
    Json allowed = Json::array();
    for (const Json& entry : requirement.value()) {
      const Stated value = resolve({&entry, ""});
      if (!value.is_given()) continue;
      allowed.push_back(*value.value);
      spelt.push_back(dump_json(*value.value));
    }
    // A list has an entry for each layer.
    for (const Json& entry : *stated.value) {
      if (contains(allowed, entry.is_string() ? Json(lower(entry.get<std::string>())) : entry) ||
          contains(allowed, entry))
        continue;
      m_configuration.fail(fmt::format("{} is {:.40}, and the family {} is known only {}", stated.key,
                                       dump_json(entry), text_at(m_family, "/family"),
                                       spelt.empty() ? "without it" : "with " + join(spelt, " or ")));
    }
  }
}

}  // namespace fmoe::models
