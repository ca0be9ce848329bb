#include "doctor/probe.hpp"

#include <fmt/format.h>

#include "core/error.hpp"
#include "core/text.hpp"
#include "doctor/diagnose.hpp"
#include "doctor/redact.hpp"
#include "probes/behaviour/examine.hpp"
#include "probes/host/site_packages.hpp"
#include "probes/redact.hpp"
#include "probes/rules/rules.hpp"
#include "probes/snapshot.hpp"

namespace fmoe {
namespace {

fs::path folder_of(const char* option, const std::string& path) {
  std::error_code error;
  if (!fs::is_directory(path, error)) throw UsageError(fmt::format("{} {}: no such folder", option, path));
  return fs::canonical(path);
}

// An interpreter for parsing source that lies outside the folders being read, so nothing in them is run.
std::string parser_apart(const Request& request) {
  if (!request.python.empty()) return find_interpreter(request.python);
  std::vector<std::string> subjects = request.site_packages;
  if (!request.root.empty() && fs::canonical(request.root) != "/") subjects.push_back(request.root);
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
  explicit Subject(const Request& request)
      : m_tree(request.root.empty() ? "/" : folder_of("--root", request.root)) {
    const bool is_live = request.root.empty();
    const bool has_interpreter = is_live && request.site_packages.empty();
    if (request.behaviour && !is_live)
      throw UsageError("--behaviour tries this host, so it cannot go with --root");
    if (request.targets.size() > 1) throw UsageError("only one --target can be probed at a time");
    Examination examination{.targets = request.targets,
                            .timeout_seconds = run_options(request).timeout_seconds,
                            .compiles = has_interpreter,
                            .opens_devices = request.behaviour};
    if (!request.probed_engine.empty()) {
      examination.ggml_path = fs::absolute(request.probed_engine).lexically_normal();
      if (!m_tree.exists(examination.ggml_path))
        throw UsageError("--engine-path " + request.probed_engine + ": no such file or folder");
    }
    if (is_live)
      examination.driver =
          std::async(std::launch::async | std::launch::deferred, [&request] { return ask_driver(request); });

    const Variables variables =
        m_tree.remember("the variables", [] { return reportable_variables(process_variables()); });
    Installation installation{m_tree, m_tree.is_snapshot() ? variables : process_variables(),
                              request.site_packages.empty() || is_live ? m_tree : m_here};
    PythonEnvironment python = m_tree.remember("the interpreter", [&] {
      return has_interpreter ? python_for(request, report.findings) : PythonEnvironment{};
    });
    installation.python_path = python_path(request, installation, python);
    examination.parser = has_interpreter ? python.executable : parser_apart(request);
    report.facts = examine(installation, read_host(installation, python), examination);
    if (const Json driver = m_tree.remember("the driver", [] { return nullptr; }); !driver.is_null()) {
      for (const Json& finding : driver.at("findings")) report.findings.push_back(finding);
    }
    report.facts["request"] = {
        {"command", "probe"}, {"workload", request.workload}, {"targets", request.targets}};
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
  static Json ask_driver(const Request& request) {
    // HIP's runtime may be the Python environment's own. CUDA's never is, so it need not wait for the
    // interpreter.
    Setup setup{.host = probe_host({})};
    const std::string backend = likely_backend(setup.host.gpus);
    if (backend == "cpu" && setup.host.cuda_driver_library.empty()) return nullptr;
    if (backend == "hip" && !request.site_packages.empty()) return nullptr;
    std::vector<Finding> reported_elsewhere;
    if (backend == "hip") setup.host = probe_for(request, reported_elsewhere);
    setup.only_lists = !request.behaviour;
    return driver_answer(find_devices(request, std::move(setup), ""));
  }

  std::vector<std::string> python_path(const Request& request, const Installation& installation,
                                       const PythonEnvironment& python) const {
    std::vector<std::string> sites;
    for (const std::string& folder : request.site_packages)
      sites.push_back(folder_of("--site-packages", folder));
    const auto find = [&] {
      if (!sites.empty()) return with_path_files(installation.package_tree, sites);
      return request.root.empty() ? python.path : likely_python_path(installation);
    };
    const std::vector<std::string> saved = m_tree.remember("the Python path", find);
    return sites.empty() ? saved : find();
  }

  Tree m_tree;
  Tree m_here{"/"};
};

// A snapshot's remembered values are not checked one by one.
Subject read_subject(const Request& request) {
  try {
    return Subject(request);
  } catch (const Json::exception& error) {
    if (request.root.empty()) throw;
    throw UsageError(
        fmt::format("{}/{} is not as `snapshot` writes it: {}", request.root, kSnapshotFile, error.what()));
  }
}

}  // namespace

Report perform_probe(const Request& request) {
  const std::vector<Json> rules = load_rules(request.rules);
  Report report = read_subject(request).report;
  add_findings(rules, true, report);

  const bool has_error = !report.findings.empty() && report.findings.front().severity == Severity::error;
  report.verdict = has_error ? Verdict::unsafe : Verdict::unverified;
  report.reason = has_error ? report.findings.front().message : "probe runs no suite";
  report.backend = report.facts["nvidia"]["gpu_count"] > 0
                       ? "cuda"
                       : (report.facts["amd"]["gpu_count"] > 0 ? "hip" : "cpu");
  report.created = utc_now();
  report.partial = true;
  report.not_checked = {{"kernels", "probe runs none; check does"}};
  if (request.redact) redact(report);
  return report;
}

void save_snapshot(const Request& request, const fs::path& folder) {
  prepare_empty_directory(folder);
  try {
    read_subject(request).save(folder, request.redact);
  } catch (const fs::filesystem_error& error) {
    throw UsageError(fmt::format("cannot write {}: {}", folder.string(), error.code().message()));
  }
}

}  // namespace fmoe
