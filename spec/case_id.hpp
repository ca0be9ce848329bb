#pragma once

// The grammar of case ids: OP/IMPLEMENTATION/MODE/NAME=VALUE,... Whatever is wrong with one is a UsageError
// that names the part or the parameter.

#include <map>
#include <string>
#include <vector>

#include "spec/report.hpp"

namespace fmoe {

struct CaseId {
  std::string op;
  std::string impl;
  Mode mode = Mode::eager;
  std::string parameters;

  std::string text() const;
};

// Checks the form alone. What the parts mean is for the operation's suite to say.
CaseId parse_case_id(const std::string& text);

// Whether it is a layer's forward and backward pass, and not a call.
bool is_training_step(const std::string& case_id);

// The last part of a case id, in any order. To read a parameter that is not there is an error.
class Parameters {
 public:
  Parameters(const std::string& text, const std::vector<std::string>& known_names);

  bool has(const std::string& name) const { return m_values.contains(name); }
  const std::string& text(const std::string& name) const;
  int integer(const std::string& name, int least, int most) const;
  float number(const std::string& name, float least, float most) const;

  // For an integer that an id leaves out when it is zero.
  int integer_or_zero(const std::string& name, int least, int most) const {
    return has(name) ? integer(name, least, most) : 0;
  }

  // For a parameter that is either left out or has this one value, such as weight=input.
  bool is_set(const std::string& name, std::string_view value) const;

  // For any type that from_name reads.
  template <typename Named>
  Named choice(const std::string& name) const {
    try {
      return from_name<Named>(text(name));
    } catch (const std::invalid_argument& error) {
      refuse(name, std::string("is not valid: ") + error.what());
    }
  }

  // Refuses the parameter unless `holds`. `rule` follows its name and value: "must be at most E".
  void require(bool holds, const std::string& name, const std::string& rule) const;

  // For a size that several parameters make, such as "T*k".
  static void require_at_most(const std::string& formula, double size, int64_t most);

 private:
  [[noreturn]] void refuse(const std::string& name, const std::string& rule) const;

  std::map<std::string, std::string> m_values;
};

}  // namespace fmoe
