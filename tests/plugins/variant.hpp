#pragma once

#include <cstdlib>
#include <string>

// The legal variant or the fault that $TEST_PLUGIN asks for.
inline const std::string& variant() {
  static const char* const value = std::getenv("TEST_PLUGIN");
  static const std::string name = value != nullptr ? value : "";
  return name;
}
