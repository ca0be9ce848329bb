#pragma once

#include <cstdlib>
#include <string>

// The legal variant or the fault that $TEST_PLUGIN asks for.
inline const std::string& variant() {
  static const char* const value = std::getenv("TEST_PLUGIN");
  static const std::string name = value != nullptr ? value : "";
  return name;
}

// Whether the variant is "experts-N", for this N.
inline bool is_listed_count(int experts) {
  static const int listed = variant().starts_with("experts-") ? std::stoi(variant().substr(8)) : 0;
  return experts == listed;
}
