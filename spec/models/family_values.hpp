#pragma once

#include <string>

#include "spec/models/configuration.hpp"

namespace fmoe::models {

// The values of a complete family for one configuration. A field is named as "router.scale". Where it holds
// "$key", the value is the configuration's, else the family's default; null there turns the field off.
class FamilyValues {
 public:
  FamilyValues(const Json& family, const Configuration& configuration)
      : m_family(family), m_configuration(configuration) {}

  // Null for a field that has no value, and no way to be off.
  Stated lookup(const std::string& field) const;

  // Where the value is a list, these take the entry of the current layer.
  int count(const std::string& field, int least, int most) const;
  double number(const std::string& field, double least, double most) const;
  bool flag(const std::string& field) const;
  std::string text(const std::string& field) const;

  void set_layer(int index) { m_layer = index; }
  bool depends_on_layer() const { return m_met_list; }

  // Refuses a configuration that states something that the family's code does not do, or engines do
  // differently.
  void check_requirements() const;

  const Json& family() const { return m_family; }
  const Configuration& configuration() const { return m_configuration; }

 private:
  Stated resolve(Stated stated) const;
  Stated scalar(const std::string& field) const;

  const Json& m_family;
  const Configuration& m_configuration;
  int m_layer = 0;
  mutable bool m_met_list = false;
};

}  // namespace fmoe::models
