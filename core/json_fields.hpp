#pragma once

// Conversions between a struct and JSON, from a list of its fields.

#include "core/json.hpp"

// NOLINTBEGIN(bugprone-macro-parentheses): the argument is a type or a field.
#define FMOE_DECLARE_JSON(Type)                \
  void to_json(Json& json, const Type& value); \
  void from_json(const Json& json, Type& value)

// nlohmann's field lists, but out of line: the conversions are slow to compile.
#define FMOE_DEFINE_JSON(Type, ...)                                            \
  void to_json(Json& nlohmann_json_j, const Type& nlohmann_json_t) {           \
    NLOHMANN_JSON_EXPAND(NLOHMANN_JSON_PASTE(NLOHMANN_JSON_TO, __VA_ARGS__))   \
  }                                                                            \
  void from_json(const Json& nlohmann_json_j, Type& nlohmann_json_t) {         \
    NLOHMANN_JSON_EXPAND(NLOHMANN_JSON_PASTE(NLOHMANN_JSON_FROM, __VA_ARGS__)) \
  }

// A field that is absent keeps its default, so that what an earlier release saved still opens.
#define FMOE_READ_IF_PRESENT(field) \
  if (const auto found = json.find(#field); found != json.end()) found->get_to(value.field);
#define FMOE_READ_OPTIONAL(...) NLOHMANN_JSON_EXPAND(NLOHMANN_JSON_PASTE(FMOE_READ_IF_PRESENT, __VA_ARGS__))
#define FMOE_DEFINE_GROWING_JSON(Type, required, ...)                                  \
  void to_json(Json& nlohmann_json_j, const Type& nlohmann_json_t) {                   \
    NLOHMANN_JSON_EXPAND(NLOHMANN_JSON_PASTE(NLOHMANN_JSON_TO, required, __VA_ARGS__)) \
  }                                                                                    \
  void from_json(const Json& json, Type& value) {                                      \
    value = {};                                                                        \
    json.at(#required).get_to(value.required);                                         \
    FMOE_READ_OPTIONAL(__VA_ARGS__)                                                    \
  }
// NOLINTEND(bugprone-macro-parentheses)
