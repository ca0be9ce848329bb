#include "probes/rules/rules.hpp"

#include <set>

#include <fmt/format.h>

#include "core/embedded.hpp"
#include "core/error.hpp"
#include "core/text.hpp"
#include "core/version.hpp"

namespace fmoe {

std::span<const EmbeddedFile> builtin_rules();

namespace {

// Ordered so that the least decides a list of conditions.
enum class Truth { no, unknown, yes };

constexpr std::array kTests = {"exists",  "is",    "is_not",   "one_of",
                               "matches", "below", "at_least", "version_is_not"};

// The facts, and the element of `for_each` that is being looked at.
struct Scope {
  const Json& facts;
  const Json& item;

  // Null when it is unknown. A path with no leading slash starts from the item.
  Json operator[](const std::string& path) const {
    const Json* at = path.starts_with('/') ? &facts : &item;
    for (const std::string& key : split(path, '/')) {
      if (!at->contains(key)) return nullptr;
      at = &(*at)[key];
    }
    return *at;
  }
};

std::string as_text(const Json& value) {
  return value.is_string() ? value.get<std::string>() : dump_json(value);
}

// Replaces each {path}.
std::string expand(const std::string& text, const Scope& scope, Json& evidence) {
  std::string result;
  size_t done = 0;
  for (size_t open = text.find('{'); open != std::string::npos && text.find('}', open) != std::string::npos;
       open = text.find('{', done)) {
    const std::string path = text.substr(open + 1, text.find('}', open) - open - 1);
    const Json& value = evidence[path] = scope[path];
    result += text.substr(done, open - done) + (value.is_null() ? "unknown" : as_text(value));
    done = open + path.size() + 2;
  }
  return result + text.substr(done);
}

Truth passes(const std::string& test, const Json& fact, Json wanted, const Scope& scope, Json& evidence) {
  const auto truth = [](bool value) { return value ? Truth::yes : Truth::no; };
  if (test == "exists") return truth(wanted == !fact.is_null());
  if (const std::string text = as_text(wanted); wanted.is_string() && glob_match("{*}", text)) {
    const std::string path = text.substr(1, text.size() - 2);
    wanted = evidence[path] = scope[path];
  }
  if (fact.is_null() || wanted.is_null()) return Truth::unknown;
  if (test == "is" || test == "is_not") return truth((fact == wanted) == (test == "is"));
  if (test == "version_is_not") {
    const auto theirs = Version::parse(as_text(wanted));
    return theirs && Version::parse(as_text(fact)) ? truth(Version::parse(as_text(fact)) != theirs)
                                                   : Truth::unknown;
  }
  if (test == "one_of") return truth(contains(wanted, fact));
  if (test == "matches") {
    const auto fits = [&](const Json& pattern) { return glob_match(as_text(pattern), as_text(fact)); };
    return truth(wanted.is_array() ? std::ranges::any_of(wanted, fits) : fits(wanted));
  }
  const auto ours = Version::parse(as_text(fact));
  const auto bound = Version::parse(as_text(wanted));
  return ours && bound ? truth((*ours < *bound) == (test == "below")) : Truth::unknown;
}

Truth holds(const Json& conditions, const Scope& scope, Json& evidence) {
  Truth all = Truth::yes;
  for (const Json& condition : conditions) {
    const Json fact = evidence[condition.at("fact").get<std::string>()] = scope[condition.at("fact")];
    for (const char* test : kTests) {
      if (condition.contains(test)) all = std::min(all, passes(test, fact, condition[test], scope, evidence));
    }
  }
  return all;
}

// What was measured outranks what the versions suggest, in both directions.
std::optional<Finding> judge(const Json& rule, const Scope& scope, Truth& state,
                             std::set<std::string>& missing) {
  Finding finding{rule.at("id"), rule.at("severity")};
  const Truth suspected = holds(rule.at("when"), scope, finding.evidence);
  const Json seen = rule.contains("probe") ? scope[rule["probe"]] : Json();
  const bool refuted = seen == false || (rule.contains("refuted_by") && scope[rule["refuted_by"]] == true);
  state = std::max(state, suspected);
  for (const auto& [path, value] : finding.evidence.items()) {
    if (suspected == Truth::unknown && value.is_null()) missing.insert(path);
  }
  if (suspected != Truth::yes && seen != true) return std::nullopt;
  Json texts = rule;
  if ((seen == true || !rule.contains("probe")) && rule.contains("worse") &&
      holds(rule["worse"].at("when"), scope, finding.evidence) == Truth::yes) {
    texts.update(rule["worse"]);
    finding.severity = Severity::error;
  }
  if (refuted && seen != true)
    return Finding{finding.id, Severity::note,
                   fmt::format("Known for this set-up, but fixed here: {}.", as_text(rule.at("symptom"))), "",
                   finding.evidence};
  finding.message = expand(texts.at("message"), scope, finding.evidence);
  finding.fix = expand(texts.value("workaround", ""), scope, finding.evidence);
  if (suspected == Truth::no) finding.message += " This was seen outside the known versions.";
  if (rule.contains("probe") && seen.is_null())
    finding.message += " This is suspected from versions, and was not tried here.";
  if (rule.contains("upstream")) finding.evidence["upstream"] = rule["upstream"];
  return finding;
}

void validate_conditions(const Json& conditions) {
  if (!conditions.is_array() || conditions.empty())
    throw std::invalid_argument("`when` must list conditions");
  for (const Json& condition : conditions) {
    if (!condition.contains("fact") || !condition["fact"].is_string() || condition.size() < 2)
      throw std::invalid_argument("a condition needs a `fact` and a test");
    for (const auto& [key, value] : condition.items()) {
      if (key != "fact" && !contains(kTests, key))
        throw std::invalid_argument(fmt::format("unknown test '{}'", key));
      if (key == "one_of" && !value.is_array()) throw std::invalid_argument("`one_of` takes a list");
      if (key == "exists" && !value.is_boolean()) throw std::invalid_argument("`exists` takes true or false");
      // As a number, 2.20 would be 2.2.
      const bool is_version =
          value.is_number_integer() ||
          (value.is_string() && (glob_match("{*}", as_text(value)) || Version::parse(as_text(value))));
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

void validate(const Json& rule) {
  for (const char* key : {"id", "severity", "symptom", "message", "when"}) {
    if (!rule.contains(key)) throw std::invalid_argument(fmt::format("it has no `{}`", key));
  }
  validate_keys(
      rule,
      {"id", "severity", "symptom", "message", "workaround", "upstream", "for_each", "probe", "refuted_by"},
      {"when", "worse", "causes", "needs_gpu"});
  from_name<Severity>(rule["severity"].get<std::string>());
  rule.value("causes", std::vector<std::string>{});
  rule.value("needs_gpu", false);
  validate_conditions(rule["when"]);
  if (!rule.contains("worse")) return;
  validate_conditions(rule["worse"].at("when"));
  validate_keys(rule["worse"], {"message", "workaround"}, {"when"});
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

}  // namespace

std::vector<Json> load_rules(const std::vector<std::string>& extra_files) {
  std::vector<Json> rules;
  for (const EmbeddedFile& file : builtin_rules())
    add_rules(parse_json(file.text, file.name), std::string(file.name), rules);
  for (Json& rule : rules) rule.emplace("needs_gpu", true);
  for (const std::string& path : extra_files) add_rules(read_json(path), path, rules);
  return rules;
}

Diagnosis apply_rules(const std::vector<Json>& rules, const Json& facts) {
  Diagnosis diagnosis;
  for (const Json& rule : rules) {
    const Json items =
        rule.contains("for_each") ? Scope{facts, facts}[rule["for_each"]] : Json::array({nullptr});
    Truth state = items.is_array() ? Truth::no : Truth::unknown;
    std::set<std::string> missing;
    if (!items.is_array()) missing.insert(as_text(rule["for_each"]));
    for (const Json& item : items.is_array() ? items : Json::array()) {
      const std::optional<Finding> finding = judge(rule, {facts, item}, state, missing);
      if (finding && std::ranges::count(diagnosis.findings, finding->message, &Finding::message) == 0)
        diagnosis.findings.push_back(*finding);
    }
    if (state == Truth::unknown) diagnosis.missing[rule["id"].get<std::string>()] = missing;
    diagnosis.states[rule["id"].get<std::string>()] =
        std::array{"unmatched", "short-of-facts", "matched"}.at(static_cast<size_t>(state));
  }
  return diagnosis;
}

void fold_consequences(const std::vector<Json>& rules, std::vector<Finding>& findings) {
  const auto explains = [&](const Finding& cause, const Finding& other) {
    const auto rule =
        std::ranges::find(rules, cause.id, [](const Json& known) { return known["id"].get<std::string>(); });
    return rule != rules.end() && cause.severity >= other.severity &&
           contains(rule->value("causes", Json::array()), Json(other.id));
  };
  std::ranges::stable_sort(findings, std::greater(), &Finding::severity);
  std::vector<Finding> ordered;
  while (!findings.empty()) {
    auto root = std::ranges::find_if(findings, [&](const Finding& one) {
      return std::ranges::none_of(findings, [&](const Finding& other) { return explains(other, one); });
    });
    // Rules from a file may explain each other in a circle.
    if (root == findings.end()) root = findings.begin();
    const std::string root_id = root->id;
    size_t next = ordered.size();
    ordered.push_back(*root);
    findings.erase(root);
    // What a consequence explains has the same root.
    for (; next < ordered.size(); ++next) {
      const auto follows = [&, cause = ordered[next]](const Finding& other) {
        return explains(cause, other);
      };
      for (const Finding& other : findings) {
        if (follows(other)) ordered.emplace_back(other).caused_by = root_id;
      }
      std::erase_if(findings, follows);
    }
  }
  findings = ordered;
}

}  // namespace fmoe
