// From facts to findings: for `check`, and by themselves for `probe` and `snapshot`.

#include "cli/diagnose.hpp"

#include <fmt/format.h>

#include "cli/commands.hpp"
#include "cli/output.hpp"
#include "core/error.hpp"
#include "core/text.hpp"
#include "probes/behaviour/examine.hpp"
#include "probes/redact.hpp"
#include "probes/rules.hpp"
#include "probes/site_packages.hpp"
#include "probes/snapshot.hpp"
#include "reports/json_report.hpp"
#include "reports/probe_screen.hpp"

namespace fmoe {
namespace {

fs::path folder_of(const char* option, const std::string& path) {
  std::error_code error;
  if (!fs::is_directory(path, error)) throw UsageError(fmt::format("{} {}: no such folder", option, path));
  return fs::canonical(path);
}

Json driver_answer(const Setup& setup) {
  if (setup.backend == "cpu") return nullptr;
  Json devices = Json::array();
  for (const Target& target : setup.targets)
    devices.push_back({{"index", target.request.index},
                       {"target", target.report.arch},
                       {"usable", target.usable() && !target.report.wedged}});
  std::vector<Finding> findings = setup.findings;
  std::erase_if(findings, [](const Finding& finding) { return finding.severity == Severity::note; });
  return {{"backend", setup.backend},
          {"error", setup.discovery.error},
          {"devices", devices},
          {"findings", findings}};
}

// For each implementation of an engine that ran: whether it failed, and whether only inside graphs.
void add_suite_facts(Report& report) {
  Json& suites = report.facts["suites"] = Json::object();
  for (const CaseResult& result : report.cases) {
    if (result.status == Status::skip || !contains(result.impl, '.')) continue;
    Json& seen = suites[result.op][result.impl];
    seen["failed"] = seen["failed"] == true || result.failed();
    if (result.mode == Mode::replay)
      seen["failed_in_graph"] = seen["failed_in_graph"] == true || result.in_graph;
    if (glob_match("*died of signal 4 *", result.detail))
      report.facts["behaviour"]["illegal_instruction"] = result.op + "/" + result.impl;
  }
  for (const Finding& finding : report.findings) {
    if (glob_match("*died of signal 4 *", finding.message))
      report.facts["behaviour"]["illegal_instruction"] = split(finding.message, ' ').front();
  }
}

void add_findings(const std::vector<Json>& rules, Report& report) {
  const Diagnosis diagnosis = apply_rules(rules, report.facts);
  report.facts.update({{"rules", diagnosis.states}, {"rules_short_of", diagnosis.missing}});
  report.findings.insert(report.findings.end(), diagnosis.findings.begin(), diagnosis.findings.end());
  fold_consequences(rules, report.findings);
}

// One that is not in the folders being read: nothing there is run.
std::string parser_apart(const Options& options) {
  if (!options.python.empty()) return find_interpreter(options.python);
  std::vector<std::string> subjects = options.site_packages;
  if (!options.root.empty() && fs::canonical(options.root) != "/") subjects.push_back(options.root);
  std::vector<std::string> folders = split(variable("PATH").value_or(""), ':');
  folders.emplace_back("/usr/bin");
  for (const std::string& folder : folders) {
    const std::optional<fs::path> program = find_program(folder + "/python3");
    const auto holds_it = [&](const std::string& subject) {
      return fs::weakly_canonical(folder).string().starts_with((fs::canonical(subject) / "").string());
    };
    // A version manager's shim is a script, which may start anything.
    if (program && std::ranges::none_of(subjects, holds_it) && program->parent_path().filename() != "shims")
      return *program;
  }
  return "";
}

// What `probe` and `snapshot` read: this host, or what --root and --site-packages put in its place.
class Subject {
 public:
  explicit Subject(const Options& options)
      : m_tree(options.root.empty() ? "/" : folder_of("--root", options.root)) {
    const bool is_live = options.root.empty();
    const bool has_interpreter = is_live && options.site_packages.empty();
    if (options.behaviour && !is_live)
      throw UsageError("--behaviour tries this host, so it cannot go with --root");
    if (options.targets.size() > 1) throw UsageError("only one --target can be probed at a time");
    Examination examination{.targets = options.targets,
                            .timeout_seconds = run_options(options).timeout_seconds,
                            .compiles = has_interpreter,
                            .opens_devices = options.behaviour};
    if (is_live)
      examination.driver = std::async(std::launch::async, [&options] { return ask_driver(options); });

    const Variables variables =
        m_tree.remember("the variables", [] { return reportable_variables(process_variables()); });
    Installation installation{m_tree, is_live ? process_variables() : variables,
                              options.site_packages.empty() || is_live ? m_tree : m_here};
    PythonEnvironment python = m_tree.remember("the interpreter", [&] {
      return has_interpreter ? python_for(options, report.findings) : PythonEnvironment{};
    });
    installation.python_path = python_path(options, installation, python);
    examination.parser = has_interpreter ? python.executable : parser_apart(options);
    report.facts = examine(installation, read_host(installation, python), examination);
    if (const Json driver = m_tree.remember("the driver", [] { return nullptr; }); !driver.is_null()) {
      for (const Json& finding : driver.at("findings")) report.findings.push_back(finding);
    }
    report.facts["request"] = {
        {"command", "probe"}, {"workload", options.workload}, {"targets", options.targets}};
  }

  void save(const fs::path& folder, bool redacted) const {
    Redactor redactor;
    redactor.add_host(report.facts["host"].value("name", ""));
    Snapshot snapshot(fs::canonical(folder), redacted ? &redactor : nullptr);
    snapshot.add(m_tree);
    snapshot.add(m_here);
    snapshot.finish();
  }

  Report report;

 private:
  static Json ask_driver(const Options& options) {
    // HIP's runtime may be the Python environment's own. CUDA's never is, so it need not wait for the
    // interpreter.
    Setup setup{.host = probe_host({})};
    const std::string backend = likely_backend(setup.host.gpus);
    if (backend == "cpu" && setup.host.cuda_driver_library.empty()) return nullptr;
    if (backend == "hip" && !options.site_packages.empty()) return nullptr;
    std::vector<Finding> reported_elsewhere;
    if (backend == "hip") setup.host = probe_for(options, reported_elsewhere);
    setup.only_lists = !options.behaviour;
    return driver_answer(find_devices(options, std::move(setup), ""));
  }

  std::vector<std::string> python_path(const Options& options, const Installation& installation,
                                       const PythonEnvironment& python) const {
    std::vector<std::string> sites;
    for (const std::string& folder : options.site_packages)
      sites.push_back(folder_of("--site-packages", folder));
    const auto find = [&] {
      if (!sites.empty()) return with_path_files(installation.package_tree, sites);
      return options.root.empty() ? python.path : likely_python_path(installation);
    };
    const std::vector<std::string> saved = m_tree.remember("the Python path", find);
    return sites.empty() ? saved : find();
  }

  Tree m_tree;
  Tree m_here{"/"};
};

// A snapshot's remembered values are not checked one by one.
Subject read_subject(const Options& options) {
  try {
    return Subject(options);
  } catch (const Json::exception& error) {
    if (options.root.empty()) throw;
    throw UsageError(
        fmt::format("{}/{} is not as `snapshot` writes it: {}", options.root, kSnapshotFile, error.what()));
  }
}

}  // namespace

Json examine_host(const Options& options, const Setup& setup) {
  const bool has_gpu = setup.backend != "cpu";
  std::promise<Json> driver;
  driver.set_value(driver_answer(setup));
  const Tree here("/");
  return examine(
      {here, process_variables(), here, setup.host.python.path}, setup.host,
      {.driver = driver.get_future(),
       .parser = setup.host.python.executable,
       .cache_directory = setup.targets.empty() ? "" : setup.targets.front().request.cache_directory,
       .timeout_seconds = std::max(run_options(options).timeout_seconds, 60.0),
       .compiles = has_gpu,
       .opens_devices = has_gpu && !options.is_partial()});
}

void diagnose_host(const Options& options, const Setup& setup, Json facts, std::vector<Json> rules,
                   Report& report) {
  const bool has_gpu = setup.backend != "cpu";
  // The check has added to these.
  facts.update(report.facts, true);
  report.facts = facts;
  report.facts["request"] = {{"command", "check"}, {"workload", options.workload}};
  add_suite_facts(report);
  std::erase_if(rules, [&](const Json& rule) { return !has_gpu && rule.value("needs_gpu", false); });
  add_findings(rules, report);
}

void redact(Report& report) {
  Redactor redactor;
  const Json::json_pointer host("/host/name");
  redactor.add_host(report.facts.value(host, ""));
  for (const DeviceReport& device : report.devices) redactor.add_serial(device.uuid);
  // The first pass learns every name that a path gives away.
  redactor(dump_json(report.facts));
  report.facts = redactor.of_json(report.facts);
  if (report.facts.contains(host)) report.facts[host] = "host";
  const auto clean = [&](auto&... texts) { ((texts = redactor(texts)), ...); };
  clean(report.reason);
  for (Finding& finding : report.findings) {
    clean(finding.message, finding.fix);
    finding.evidence = redactor.of_json(finding.evidence);
  }
  for (DeviceReport& device : report.devices) {
    clean(device.uuid, device.not_run);
    device.code = redactor.of_json(device.code);
    for (std::string& model : device.coverage.models) clean(model);
    for (auto& [model, gap] : device.coverage.gaps) clean(gap);
  }
  for (CaseResult& result : report.cases) clean(result.detail, result.reproduce);
  for (Choice& choice : report.selection) clean(choice.reason);
}

int probe_command(const Options& options) {
  const Output output(options);
  const std::vector<Json> rules = load_rules(options.rules);
  Report report = read_subject(options).report;
  add_findings(rules, report);

  const bool has_error = !report.findings.empty() && report.findings.front().severity == Severity::error;
  report.verdict = has_error ? Verdict::unsafe : Verdict::unverified;
  report.reason = has_error ? report.findings.front().message : "probe runs no suite";
  report.backend = report.facts["nvidia"]["gpu_count"] > 0
                       ? "cuda"
                       : (report.facts["amd"]["gpu_count"] > 0 ? "hip" : "cpu");
  report.created = utc_now();
  report.partial = true;
  if (options.redact) redact(report);
  output.both(render_probe(report, output.colour()), render_json(report));
  return has_error ? 1 : 0;
}

int snapshot_command(const Options& options) {
  const fs::path folder = options.subject;
  if (const auto problem = prepare_directory(folder))
    throw UsageError(fmt::format("cannot write {}: {}", folder.string(), *problem));
  if (!list_directory(folder).empty()) throw UsageError(folder.string() + " is not empty");
  try {
    read_subject(options).save(folder, options.redact);
  } catch (const fs::filesystem_error& error) {
    throw UsageError(fmt::format("cannot write {}: {}", folder.string(), error.code().message()));
  }
  print(fmt::format("Saved. Read it anywhere with:\n  fmoe-doctor probe --root {}{}\n",
                    shell_quote(folder.string()),
                    options.targets.empty() ? "" : " --target " + shell_quote(options.targets.front())));
  return 0;
}

}  // namespace fmoe
