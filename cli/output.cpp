#include "cli/output.hpp"

#include <sys/ioctl.h>
#include <unistd.h>

#include <cstring>
#include <iostream>

#include <fmt/format.h>

#include "core/error.hpp"
#include "core/files.hpp"
#include "reports/json_report.hpp"
#include "reports/junit.hpp"
#include "reports/monitoring.hpp"
#include "reports/pages.hpp"
#include "reports/terminal.hpp"

namespace fmoe {
namespace {

// Whether writing one would replace the other, which may not exist yet.
bool same_file(const std::string& a, const std::string& b) {
  std::error_code error;
  if (fs::exists(a, error)) return fs::is_regular_file(a, error) && fs::equivalent(a, b, error);
  const fs::path first = fs::weakly_canonical(fs::absolute(a, error), error);
  return !error && first == fs::weakly_canonical(fs::absolute(b, error), error);
}

}  // namespace

void print(std::string_view text) {
  if (!std::cout.write(text.data(), std::ssize(text)).flush()) {
    throw UsageError(fmt::format("cannot write to standard output: {}", std::strerror(errno)));
  }
}

Output::Output(const Options& options)
    : m_paths(options.outputs), m_inputs(options.reports), m_reads_saved_reports(!options.reports.empty()) {
  if (!options.baseline.empty()) m_inputs.push_back(options.baseline);
  m_inputs.insert(m_inputs.end(), options.acceptance_files.begin(), options.acceptance_files.end());
  for (const auto& [kind, path] : m_paths) {
    if (path == "-" || path == "/dev/stdout") {
      if (m_owner_of_stdout) {
        throw UsageError(fmt::format("--{} and --{} both name standard output; only one may",
                                     name_of(*m_owner_of_stdout), name_of(kind)));
      }
      m_owner_of_stdout = kind;
      continue;
    }
    require_writable(path);
    require_apart("--" + name_of(kind), path);
  }
  if (std::ranges::count(m_inputs, "-") > 1) throw UsageError("only one report can come from standard input");
}

void Output::require_apart(const std::string& option, const std::string& path) const {
  for (const auto& [other, other_path] : m_paths) {
    if (option != "--" + name_of(other) && same_file(path, other_path))
      throw UsageError(fmt::format("{} and --{} both name {}", option, name_of(other), path));
  }
  for (const std::string& input : m_inputs) {
    if (same_file(path, input == "-" ? "/dev/stdin" : input))
      throw UsageError(fmt::format("{} {} would replace a report that this command reads", option, path));
  }
}

bool Output::colour() const { return wants_colour(m_owner_of_stdout ? STDERR_FILENO : STDOUT_FILENO); }

std::string Output::screen(const Report& report) const {
  return render_terminal(report, colour(), screen_size(m_owner_of_stdout ? STDERR_FILENO : STDOUT_FILENO));
}

void Output::text(std::string_view text) const {
  if (m_owner_of_stdout) {
    std::cerr << text;
  } else {
    print(text);
  }
}

void Output::write_all(std::string_view for_people,
                       const std::function<std::string(OutputKind)>& render) const {
  std::exception_ptr problem;
  const auto attempt = [&](const std::function<void()>& write) {
    try {
      write();
    } catch (const UsageError&) {
      if (!problem) problem = std::current_exception();
    }
  };
  // Files first: a closed pipe on standard output ends the process.
  for (const auto& output : m_paths) {
    if (output.first != m_owner_of_stdout) attempt([&] { write_file(output.second, render(output.first)); });
  }
  if (const std::optional<OutputKind> kind = m_owner_of_stdout)
    attempt([&, owner = *kind] { print(render(owner)); });
  text(for_people);
  if (problem) std::rethrow_exception(problem);
}

void Output::both(std::string_view for_people, std::string_view json) const {
  write_all(for_people, [&](OutputKind) { return std::string(json); });
}

void Output::report(std::string_view for_people, const Report& report) const {
  write_all(for_people, [&](OutputKind kind) {
    switch (kind) {
      case OutputKind::junit:
        return render_junit(report);
      case OutputKind::markdown:
        return render_markdown(report);
      case OutputKind::html:
        return render_html(report);
      case OutputKind::prometheus:
        return render_prometheus(report);
      case OutputKind::labels:
        // `status` has just seen that its record holds. Nobody has looked at a saved report's host.
        return render_labels(report, m_reads_saved_reports ? report.created : utc_now());
      default:
        return render_json(report);
    }
  });
}

void Output::document(const Document& document, const Json& json) const {
  write_all(to_terminal(document, colour()), [&](OutputKind kind) {
    if (kind == OutputKind::json) return dump_json(json, 2) + "\n";
    return kind == OutputKind::html ? to_html(document) : to_markdown(document);
  });
}

Progress::Progress() : m_terminal(isatty(STDERR_FILENO) != 0) {}

void Progress::erase() {
  if (m_drawn > 0) std::cerr << fmt::format("\r{:{}}\r", "", std::exchange(m_drawn, 0));
}

void Progress::show(size_t done, size_t total, const std::string& what) {
  using namespace std::chrono_literals;
  if (done >= total) return erase();
  const auto now = std::chrono::steady_clock::now();
  if (now - m_last < (m_terminal ? 100ms : 15s)) return;
  m_last = now;
  const std::string line = fmt::format("[{}/{}] {}", done, total, what);
  if (!m_terminal) {
    std::cerr << line << '\n';
    return;
  }
  winsize window{};
  ioctl(STDERR_FILENO, TIOCGWINSZ, &window);
  // Spaces and not an erase sequence, which a dumb terminal would print.
  m_drawn = window.ws_col > 1 ? window.ws_col - 1 : 79;
  std::cerr << fmt::format("\r{0:{1}.{1}}", line, m_drawn);
}

}  // namespace fmoe
