#pragma once

// The values that pass from probes to suites to selection to reports. docs/report.md describes the JSON.

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "core/environment.hpp"
#include "core/json_fields.hpp"
#include "core/names.hpp"
#include "spec/error_map.hpp"
#include "spec/hunt.hpp"
#include "spec/served.hpp"

namespace fmoe {

std::string tool_version();

constexpr int kSchemaVersion = 1;

// A rank: a level runs all that the ones before it do.
enum class Level { quick, standard, deep };
FMOE_NAMES(Level, "quick", "standard", "deep")

enum class Mode { eager, replay };
FMOE_NAMES(Mode, "eager", "replay")

// A rank: the larger wins when repeats of one case are merged.
enum class Status { skip, pass, timeout, crash, fail };
FMOE_NAMES(Status, "skip", "pass", "timeout", "crash", "fail")

// A rank: the larger wins when devices and operations are combined.
enum class Verdict { safe, degraded, unverified, unsafe };
FMOE_NAMES(Verdict, "safe", "degraded", "unverified", "unsafe")

// Whether a server may start on it.
constexpr bool allows_start(Verdict verdict) {
  return verdict == Verdict::safe || verdict == Verdict::degraded;
}

// A rank: the larger is the graver.
enum class Severity { note, warning, error };
FMOE_NAMES(Severity, "note", "warning", "error")

int exit_code(Verdict verdict, bool strict);

struct Finding {
  std::string id;
  Severity severity = Severity::note;
  std::string message;
  std::string fix;
  Json evidence = Json::object();
  std::string caused_by;  // The id of the finding that explains it.
  std::string accepted;   // The reason, where --accept matches an error.
};

// How an implementation takes part in the selection.
enum class Role {
  own,         // Ours. Listed best first.
  plugin,      // Checked, never selected.
  entry,       // What an engine runs at a plain start.
  workaround,  // An engine's entry point under `variables`; it can stand in for `replaces`.
  internal,    // Shipped by an engine, and not reachable by any switch.
};
FMOE_NAMES(Role, "own", "plugin", "entry", "workaround", "internal")

struct Implementation {
  std::string op;
  std::string name;
  Role role = Role::own;
  std::string description;
  std::string engine;
  std::string replaces;
  Variables variables;
  std::vector<std::string> uses;             // "op/name" of the implementations that it calls.
  std::vector<std::string> eager_arguments;  // They start its engine without graphs.
  bool only_if_forced = false;
  bool needs_replay = false;  // Selecting it allows graphs, so passing eagerly is not enough.

  std::string key() const { return op + "/" + name; }
};

struct CaseResult {
  std::string id;
  std::string device;
  std::string op;
  std::string impl;
  Mode mode = Mode::eager;
  Status status = Status::skip;
  std::string detail;
  int calls = 0;
  double seconds = 0;  // With its reference, and over all repeats.
  uint64_t seed = 0;
  bool intermittent = false;  // The same inputs also gave a right answer.
  bool in_graph = false;      // It failed under capture or replay, and not in the eager call before.
  std::string reproduce;
  ErrorMap wrong_at;                   // Has no cells unless the judge could say where.
  std::vector<std::string> liberties;  // That the judge granted. The report lists them by implementation.
  // A failure counts against every model unless doctor/reach.hpp has shown otherwise.
  std::vector<std::string> out_of_reach_of;
  bool reached_by_presets = true;
  std::string accepted;                 // The reason, where --accept matches a failure.
  std::vector<std::string> came_after;  // For a hunt's failure: the cases just before it. Never saved.

  bool failed() const { return status != Status::pass && status != Status::skip; }
  // As against an error, a crash or a hang.
  bool has_wrong_values() const { return !wrong_at.cells.empty(); }
};

// What one implementation did on one device.
struct Outcome {
  Implementation implementation;
  int passed = 0;
  int skipped = 0;
  std::vector<CaseResult> failures;
  int replayed = 0;                            // Of those that passed.
  std::array<std::string, 2> why_skipped;      // The first reason in each mode.
  std::vector<std::string> notes;              // What passing cases said about how they ran.
  std::map<std::string, double> microseconds;  // From `bench`, by parameters.
};

struct Choice {
  std::string device;
  std::string op;
  std::string engine;  // Empty for our own kernels.
  std::optional<std::string> impl;
  bool forced = false;
  std::string reason;
  Variables variables;                 // Setting these applies the choice.
  std::vector<std::string> arguments;  // The engine must be started with these too.
  bool plain_start_safe = false;
  Verdict verdict = Verdict::unverified;
  bool by_speed = false;  // It was timed faster than the first that passed.
};

// The models that one engine's own passes vouch for.
struct EngineCoverage {
  std::vector<std::string> models;
  std::map<std::string, std::string> gaps;  // Why a model is not among them.
};

struct Coverage {
  std::vector<std::string> models;          // Covered by our kernels, and by every serving engine that ran.
  std::map<std::string, std::string> gaps;  // Why a model is not among them.
  Json ranges = Json::object();  // op -> parameter -> [smallest, largest] over the cases that passed.
  std::map<std::string, EngineCoverage> engines;
};

// A rank: the first is the likeliest to mislead, and is shown first.
enum class Omission { engine, device, cases, path, models, scope };
FMOE_NAMES(Omission, "engine", "device", "cases", "path", "models", "scope")

// Something that a reader could take the verdict to cover, and that it does not.
struct NotChecked {
  std::string what;
  std::string why;
  Omission kind = Omission::scope;
  std::string device;  // Empty for the whole host.

  bool operator==(const NotChecked&) const = default;
};

struct DeviceReport {
  std::string id;  // "cuda:0"
  std::string name;
  std::string uuid;
  std::string pci;
  std::string arch;
  std::string evidence;  // "hardware" or "emulation"
  Json code = Json::object();
  std::string not_run;  // Why the device was not exercised, if it was not.
  bool wedged = false;  // A worker on it survived SIGKILL.
  Verdict verdict = Verdict::unverified;
  Coverage coverage;
  std::string hindered;   // What kept cases from running that the verdict needs, such as a host limit.
  std::string cut_short;  // Why some cases were not run after a failure, if so.
};

enum class ChangeKind { failure, fallback, missing, requirement, verdict, fix, known_failure, note };
FMOE_NAMES(ChangeKind, "failure", "fallback", "missing", "requirement", "verdict", "fix", "known_failure",
           "note")

struct Change {
  ChangeKind kind = ChangeKind::note;
  std::string device;  // Empty for the whole host.
  std::string message;
  std::vector<std::string> cases;

  bool fails_gate() const {
    return kind != ChangeKind::fix && kind != ChangeKind::known_failure && kind != ChangeKind::note;
  }
};

struct StackChange {
  std::string name;
  std::string before;
  std::string after;
};

// How a report stands against a baseline and --require.
struct GateResult {
  std::vector<StackChange> stack;
  std::vector<Change> changes;

  bool passed() const { return std::ranges::none_of(changes, &Change::fails_gate); }
};

struct Report {
  Verdict verdict = Verdict::unverified;
  std::string reason;
  std::string also_unverified;  // What would leave it unverified if its failures were accepted.
  std::string backend;
  std::string fingerprint;
  std::string created;
  Level level = Level::standard;
  uint64_t seed = 0;
  double seconds = 0;
  bool partial = false;      // A filter, plug-in or injected fault: the verdict covers only what ran.
  bool from_record = false;  // Made by `status`: of the cases, it has only the failures.
  std::vector<std::string> injected;
  Json facts = Json::object();
  std::vector<Finding> findings;
  std::vector<DeviceReport> devices;
  std::vector<CaseResult> cases;
  std::vector<Choice> selection;
  std::vector<Served> served;
  std::vector<NotChecked> not_checked;
  std::map<std::string, std::vector<std::string>> liberties;  // By "op/impl".
  std::optional<GateResult> gate;
  std::optional<HuntSummary> hunt;
  std::string written_by = tool_version();

  // Something failed, and --accept matches all that did.
  bool has_only_accepted_failures() const;
  bool is_simulated() const { return std::ranges::count(devices, "simulation", &DeviceReport::evidence) > 0; }
  std::string scope() const { return backend == "cpu" ? "cpu-only" : "gpu"; }
};

void to_json(Json& json, const Report& report);

FMOE_DECLARE_JSON(Finding);
FMOE_DECLARE_JSON(Implementation);
FMOE_DECLARE_JSON(CaseResult);
FMOE_DECLARE_JSON(Outcome);
FMOE_DECLARE_JSON(EngineCoverage);
FMOE_DECLARE_JSON(Coverage);
FMOE_DECLARE_JSON(NotChecked);
FMOE_DECLARE_JSON(DeviceReport);
FMOE_DECLARE_JSON(Choice);
FMOE_DECLARE_JSON(GateResult);

}  // namespace fmoe
