#pragma once

#include <vector>

#include "core/json.hpp"

namespace fmoe {

// Reads a JSON object that somebody wrote, and lets nothing in it go unread. Errors are
// std::invalid_argument, and name the key.
class Declaration {
 public:
  explicit Declaration(const Json& object);

  // A key that is absent leaves `value` as it is.
  template <typename Value>
  Declaration& optional(const char* key, Value& value) {
    m_keys.emplace_back(key);
    try {
      if (m_object.contains(key)) m_object[key].get_to(value);
    } catch (const Json::exception&) {
      refuse(key, "cannot be " + dump_json(m_object[key]));
    } catch (const std::invalid_argument& error) {
      refuse(key, std::string("is wrong: ") + error.what());
    }
    return *this;
  }

  template <typename Value>
  Declaration& required(const char* key, Value& value) {
    if (!m_object.contains(key)) m_missing = key;
    return optional(key, value);
  }

  // Throws for a key that nothing has read, and then for a missing one: a misspelt key is both.
  void finish() const;

 private:
  [[noreturn]] static void refuse(const std::string& key, const std::string& problem);

  const Json& m_object;
  std::vector<std::string> m_keys;
  std::string m_missing;
};

}  // namespace fmoe
