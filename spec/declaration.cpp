#include "spec/declaration.hpp"

#include "core/text.hpp"

namespace fmoe {

Declaration::Declaration(const Json& object) : m_object(object) {
  if (!object.is_object()) throw std::invalid_argument("expected keys and values, not " + dump_json(object));
}

void Declaration::finish() const {
  for (const auto& item : m_object.items()) {
    if (!contains(m_keys, item.key())) refuse(item.key(), "is an unknown key; known: " + join(m_keys, ", "));
  }
  if (!m_missing.empty()) refuse(m_missing, "is missing");
}

void Declaration::refuse(const std::string& key, const std::string& problem) {
  throw std::invalid_argument("'" + key + "' " + problem);
}

}  // namespace fmoe
