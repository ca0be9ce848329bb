#include "probes/rules/rules.hpp"

#include <set>

#include <fmt/format.h>

#include "core/sorting.hpp"
#include "core/text.hpp"
#include "core/version.hpp"

namespace fmoe {

namespace {

// Ordered so that the least decides a list of conditions.
enum class Truth { no, unknown, yes };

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
  for (const std::string& path : paths_in(text)) {
    const size_t open = text.find('{', done);
    const Json& value = evidence[path] = scope[path];
    result += text.substr(done, open - done) + (value.is_null() ? "unknown" : as_text(value));
    done = open + path.size() + 2;
  }
  return result + text.substr(done);
}

Truth passes(const std::string& test, const Json& fact, Json wanted, const Scope& scope, Json& evidence) {
  const auto truth = [](bool value) { return value ? Truth::yes : Truth::no; };
  if (test == "exists") return truth(wanted == !fact.is_null());
  if (const auto path = referenced_path(wanted)) wanted = evidence[*path] = scope[*path];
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
    for (const char* test : kRuleTests) {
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
  if (finding.severity != Severity::error && rule.contains("milder") &&
      holds(rule["milder"].at("when"), scope, finding.evidence) == Truth::yes) {
    texts.update(rule["milder"]);
    texts.erase("advice");
    finding.severity = Severity::note;
  }
  if (refuted && seen != true)
    return Finding{finding.id, Severity::note,
                   fmt::format("Known for this set-up, but fixed here: {}.", as_text(rule.at("symptom"))), "",
                   finding.evidence};
  finding.message = expand(texts.at("message"), scope, finding.evidence);
  finding.fix = expand(texts.value("workaround", ""), scope, finding.evidence);
  for (const Json& advice : texts.value("advice", Json::array())) {
    if (holds(advice.at("when"), scope, finding.evidence) == Truth::yes)
      finding.fix = trim(finding.fix + " " + expand(advice.at("workaround"), scope, finding.evidence));
  }
  if (suspected == Truth::no) finding.message += " This was seen outside the known versions.";
  if (rule.contains("probe") && seen.is_null())
    finding.message += " This is suspected from versions, and was not tried here.";
  if (rule.contains("upstream")) finding.evidence["upstream"] = rule["upstream"];
  return finding;
}

}  // namespace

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
  std::map<std::string, std::vector<std::string>> consequences;
  for (const Json& rule : rules) consequences[rule["id"]] = rule.value("causes", std::vector<std::string>{});
  const auto explains = [&](const Finding& cause, const Finding& other) {
    return cause.severity >= other.severity && contains(consequences[cause.id], other.id);
  };
  sort_falling(findings, &Finding::severity);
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
