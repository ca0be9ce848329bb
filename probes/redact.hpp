#pragma once

#include <map>

#include "core/json.hpp"

namespace fmoe {

// Replaces host names, user names and GPU serials in text. Equal names get equal stand-ins, so paths and
// masks that agreed still do.
class Redactor {
 public:
  // Starts with this machine's name and this process's user.
  Redactor();

  void add_host(const std::string& name);
  void add_serial(const std::string& serial);

  std::string operator()(std::string_view text);
  // Every string, and the keys that hold a space.
  Json of_json(const Json& value);

 private:
  void add_word(const std::string& word, const std::string& stand_in);
  void learn_from(std::string_view text);

  std::map<std::string, std::string> m_words;
  std::map<std::string, std::string> m_serials;  // By their first digits, since a mask may shorten one.
};

}  // namespace fmoe
