#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "core/json.hpp"

namespace fmoe::models {

// A value, and how to name it in an error.
struct Stated {
  const Json* value = nullptr;
  std::string key;

  bool is_given() const { return value != nullptr && !value->is_null(); }
};

// A config.json or params.json. A multimodal model nests the part that has the experts, and a key is looked
// for there first, then in each object around it.
class Configuration {
 public:
  // `origin` names it in errors. `file` is empty for one that has no file of its own.
  Configuration(Json top, std::string origin, std::filesystem::path file = {});
  Configuration(const Configuration&) = delete;
  Configuration& operator=(const Configuration&) = delete;

  // `keys` is "a|b|c": spellings of one key, which must agree. Dots lead into objects, and a slash starts at
  // the top.
  Stated find(std::string_view keys) const;
  std::string model_type() const;
  // A key anywhere in the file that shows a mixture of experts, or empty.
  std::string sign_of_experts() const;

  std::string complaint(const std::string& why) const;
  [[noreturn]] void fail(const std::string& why) const;
  [[noreturn]] void fail_value(const Stated& stated, const std::string& expected) const;

  const Json& top() const { return m_top; }
  const std::string& text_pointer() const { return m_text_pointer; }
  const std::filesystem::path& file() const { return m_file; }

 private:
  Json m_top;
  std::string m_origin;
  std::filesystem::path m_file;
  std::string m_text_pointer;
  std::vector<const Json*> m_levels;  // Innermost first.
};

// Null, false, zero and what is empty are not, as in Python.
bool is_truthy(const Json& value);

}  // namespace fmoe::models
