// From facts to findings: for `check`, and by themselves for `probe` and `snapshot`.

#include "cli/diagnose.hpp"

#include <fmt/format.h>

#include "cli/commands.hpp"
#include "cli/output.hpp"
#include "core/error.hpp"
#include "core/text.hpp"
#include "probes/facts/facts.hpp"
#include "probes/redact.hpp"
#include "probes/rules.hpp"
#include "reports/json_report.hpp"
#include "reports/terminal.hpp"
#include "suites/triton_probe.hpp"

namespace fmoe {
namespace {

// In a snapshot, the folders of the Python path.
constexpr const char* kPythonPathFile = "/python-path.txt";

fs::path folder_of(const char* option, const std::string& path) {
  std::error_code error;
  if (!fs::is_directory(path, error)) throw UsageError(fmt::format("{} {}: no such folder", option, path));
  return fs::canonical(path);
}

// With no interpreter, the fold can only be suspected.
void add_triton_facts(const Options& options, const std::string& interpreter,
                      std::optional<std::string> target, Report& report) {
  Json& triton = report.facts["triton"];
  for (const Json& gpu : report.facts["amd"]["gpus"]) {
    if (!target && gpu["visible"] == true) target = gpu["target"];
  }
  if (triton.is_null() || !target) return;
  triton["target"] = *target;
  if (interpreter.empty()) return;
  const TritonProbe probe = probe_histogram_fold(interpreter, *target, run_options(options).timeout_seconds);
  set_if_known(triton, "histogram_folds", probe.folds);
  if (probe.folds) return;
  report.findings.push_back({"triton-probe-failed",
                             Severity::warning,
                             fmt::format("Triton could not compile for {}: {}", *target, probe.error),
                             "Reinstall Triton, or one that knows this target.",
                             {{"target", *target}}});
}

void add_findings(const std::vector<Json>& rules, Report& report) {
  const Diagnosis diagnosis = apply_rules(rules, report.facts);
  report.facts["rules"] = diagnosis.states;
  report.findings.insert(report.findings.end(), diagnosis.findings.begin(), diagnosis.findings.end());
  fold_consequences(rules, report.findings);
}

// What `probe` and `snapshot` read: this host, or what --root and --site-packages put in its place.
class Subject {
 public:
  explicit Subject(const Options& options)
      : m_tree(options.root.empty() ? "/" : folder_of("--root", options.root)) {
    for (const std::string& folder : options.site_packages)
      m_python_path.push_back(folder_of("--site-packages", folder));
    const bool packages_apart = !m_python_path.empty() && !m_tree.is_this_host();
    if (!options.root.empty() && m_python_path.empty())
      m_python_path = split(m_tree.read(kPythonPathFile).value_or(""), '\n');
    // Nothing that was found in a folder is run.
    if (options.root.empty() && options.site_packages.empty()) {
      const Host host = probe_for(options, report.findings);
      report.facts = facts_of(host);
      interpreter = host.python.executable;
      m_python_path = host.python.path;
    }
    const Tree here("/");
    report.facts.update(
        installation_facts({m_tree, process_variables(), packages_apart ? here : m_tree, m_python_path}));
  }

  void save(const fs::path& folder) const {
    m_tree.copy_what_was_seen(folder);
    write_file(folder / fs::path(kPythonPathFile).filename(), join(m_python_path, "\n") + "\n");
    std::string script;
    for (const auto& [name, value] : reportable_variables(process_variables()))
      script += fmt::format("export {}={}\n", name, shell_quote(value));
    write_file(folder / "environment.sh", script);
  }

  Report report;
  std::string interpreter;

 private:
  Tree m_tree;
  std::vector<std::string> m_python_path;
};

}  // namespace

void diagnose_host(const Options& options, const Setup& setup, const std::vector<Json>& rules,
                   Report& report) {
  const Tree here("/");
  report.facts.update(installation_facts({here, process_variables(), here, setup.host.python.path}));
  // The built-in rules are about GPUs, which are then out of scope.
  if (setup.backend == "cpu")
    return add_findings({rules.begin() + std::ssize(load_rules({})), rules.end()}, report);
  report.facts["behaviour"] = {{setup.backend + "_works", !setup.discovery.targets.empty()},
                               {"driver_error", setup.discovery.error}};
  // On NVIDIA the suites themselves run the engine's histogram, and no fold is known.
  const bool on_amd = setup.backend == "hip" && !setup.targets.empty();
  if (on_amd)
    add_triton_facts(options, setup.host.python.executable, setup.targets.front().report.arch, report);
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
  if (options.targets.size() > 1) throw UsageError("probe takes one --target");
  Subject subject(options);
  Report& report = subject.report;
  add_triton_facts(options, subject.interpreter,
                   options.targets.empty() ? std::nullopt : std::optional(options.targets.front()), report);
  add_findings(rules, report);

  const bool has_error = !report.findings.empty() && report.findings.front().severity == Severity::error;
  report.verdict = has_error ? Verdict::unsafe : Verdict::unverified;
  report.reason = has_error ? report.findings.front().message : "probe runs no kernel";
  report.backend = report.facts["nvidia"]["gpu_count"] > 0
                       ? "cuda"
                       : (report.facts["amd"]["gpu_count"] > 0 ? "hip" : "cpu");
  report.created = utc_now();
  report.partial = true;
  output.both(render_probe(report, output.colour()), render_json(report));
  return has_error ? 1 : 0;
}

int snapshot_command(const Options& options) {
  const fs::path folder = options.subject;
  if (const auto problem = prepare_directory(folder))
    throw UsageError(fmt::format("cannot write {}: {}", folder.string(), *problem));
  if (!list_directory(folder).empty()) throw UsageError(folder.string() + " is not empty");
  try {
    Subject(options).save(folder);
  } catch (const fs::filesystem_error& error) {
    throw UsageError(fmt::format("cannot write {}: {}", folder.string(), error.code().message()));
  }
  print(fmt::format("Saved. Read it anywhere with:\n  (. {0}/environment.sh && {1} probe --root {0})\n",
                    shell_quote(fs::absolute(folder).string()),
                    shell_quote(fs::read_symlink("/proc/self/exe").string())));
  return 0;
}

}  // namespace fmoe
