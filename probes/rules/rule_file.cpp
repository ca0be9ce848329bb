#include "probes/rules/rule_file.hpp"

#include <fmt/format.h>

#include "core/embedded.hpp"
#include "core/error.hpp"
#include "core/text.hpp"
#include "core/version.hpp"
#include "probes/facts/schema.hpp"
#include "spec/report.hpp"

namespace fmoe {

std::span<const EmbeddedFile> builtin_rules();

namespace {

void validate_conditions(const Json& conditions) {
  if (!conditions.is_array() || conditions.empty())
    throw std::invalid_argument("`when` must list conditions");
  for (const Json& condition : conditions) {
    if (!condition.contains("fact") || !condition["fact"].is_string() || condition.size() < 2)
      throw std::invalid_argument("a condition needs a `fact` and a test");
    for (const auto& [key, value] : condition.items()) {
      if (key != "fact" && !contains(kRuleTests, key))
        throw std::invalid_argument(fmt::format("unknown test '{}'", key));
      if (key == "one_of" && !value.is_array()) throw std::invalid_argument("`one_of` takes a list");
      if (key == "exists" && !value.is_boolean()) throw std::invalid_argument("`exists` takes true or false");
      // As a number, 2.20 would be 2.2.
      const bool is_version = value.is_number_integer() || referenced_path(value) ||
                              (value.is_string() && Version::parse(value.get<std::string>()));
      if (matches_any({"below", "at_least", "version_is_not"}, key) && !is_version)
        throw std::invalid_argument(fmt::format("`{}` takes a whole number, or a version in quotes", key));
    }
  }
}

void validate_keys(const Json& object, std::initializer_list<const char*> texts,
                   std::initializer_list<const char*> others) {
  for (const auto& [key, value] : object.items()) {
    if (contains(texts, key) ? !value.is_string() : !contains(others, key))
      throw std::invalid_argument(fmt::format("'{}' is unknown, or should be text", key));
  }
}

// Those that have conditions and texts of their own.
std::vector<Json> parts_of(const Json& rule) {
  std::vector<Json> parts = rule.value("advice", std::vector<Json>{});
  for (const char* key : {"worse", "milder"}) {
    if (rule.contains(key)) parts.push_back(rule[key]);
  }
  return parts;
}

void validate(const Json& rule) {
  for (const char* key : {"id", "severity", "symptom", "message", "when"}) {
    if (!rule.contains(key)) throw std::invalid_argument(fmt::format("it has no `{}`", key));
  }
  validate_keys(
      rule,
      {"id", "severity", "symptom", "message", "workaround", "upstream", "for_each", "probe", "refuted_by"},
      {"when", "worse", "milder", "advice", "causes", "needs_gpu"});
  from_name<Severity>(rule["severity"].get<std::string>());
  rule.value("causes", std::vector<std::string>{});
  rule.value("needs_gpu", false);
  validate_conditions(rule["when"]);
  for (const Json& part : parts_of(rule)) {
    validate_conditions(part.at("when"));
    validate_keys(part, {"message", "workaround"}, {"when"});
  }
  for (const Json& advice : rule.value("advice", Json::array())) {
    if (!advice.contains("workaround") || advice.contains("message"))
      throw std::invalid_argument("each `advice` has a `when` and a `workaround`");
  }
}

void add_rules(const Json& file, const std::string& source, std::vector<Json>& rules) {
  size_t number = 0;
  for (const Json& rule : file.is_array() ? file : Json::array({file})) {
    ++number;
    try {
      validate(rule);
      if (std::ranges::any_of(rules, [&](const Json& known) { return known["id"] == rule["id"]; }))
        throw std::invalid_argument("its id is taken");
    } catch (const std::exception& error) {
      throw UsageError(fmt::format("{}: rule {}: {}", source, number, error.what()));
    }
    rules.push_back(rule);
  }
}

void add_paths(const Json& part, std::vector<std::string>& paths) {
  for (const Json& condition : part.at("when")) {
    paths.push_back(condition.at("fact"));
    for (const char* test : kRuleTests) {
      if (const auto path = referenced_path(condition.value(test, Json()))) paths.push_back(*path);
    }
  }
  for (const char* key : {"message", "workaround"})
    std::ranges::copy(paths_in(part.value(key, "")), std::back_inserter(paths));
  for (const char* key : {"probe", "refuted_by"}) {
    if (part.contains(key)) paths.push_back(part[key]);
  }
  for (const Json& inner : parts_of(part)) add_paths(inner, paths);
}

}  // namespace

std::vector<Json> load_rules(const std::vector<std::string>& extra_files) {
  std::vector<Json> rules;
  for (const EmbeddedFile& file : builtin_rules())
    add_rules(parse_json(file.text, file.name), std::string(file.name), rules);
  for (Json& rule : rules) rule.emplace("needs_gpu", true);
  for (const std::string& path : extra_files) {
    const size_t first = rules.size();
    add_rules(read_json(path), path, rules);
    for (size_t i = first; i < rules.size(); ++i) rules[i]["file"] = path;
  }
  return rules;
}

std::vector<std::string> paths_in(const std::string& text) {
  std::vector<std::string> paths;
  for (size_t open = text.find('{'), close = 0; (close = text.find('}', open)) != std::string::npos;
       open = text.find('{', close))
    paths.push_back(text.substr(open + 1, close - open - 1));
  return paths;
}

std::optional<std::string> referenced_path(const Json& value) {
  const std::string text = value.is_string() ? value.get<std::string>() : "";
  return glob_match("{*}", text) ? std::optional(text.substr(1, text.size() - 2)) : std::nullopt;
}

std::map<std::string, std::string> unknown_paths_of(const Json& rule) {
  std::map<std::string, std::string> unknown;
  std::string item;
  if (rule.contains("for_each")) {
    const std::string list = rule["for_each"];
    const std::optional<std::string> right = correct_list_path(list);
    if (right) unknown[list] = *right;
    item = right.value_or("/" + join(split(list, '/'), "/")) + "/[]";
  }
  std::vector<std::string> paths;
  add_paths(rule, paths);
  for (const std::string& path : paths) {
    const bool is_relative = !path.starts_with('/');
    std::optional<std::string> right = correct_fact_path(is_relative ? join({item, path}, "/") : path, item);
    // A slash too few, or one too many, is the likeliest slip of all.
    if (is_relative && (right || item.empty()) && !correct_fact_path("/" + path)) right = "/" + path;
    if (!is_relative && right && !item.empty() && !correct_fact_path(item + path, item)) right = item + path;
    if (right)
      unknown[path] =
          right->starts_with(item + "/") && !item.empty() ? right->substr(item.size() + 1) : *right;
  }
  return unknown;
}

}  // namespace fmoe
