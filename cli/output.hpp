#pragma once

#include <chrono>
#include <functional>

#include "cli/options.hpp"
#include "reports/document.hpp"

namespace fmoe {

// Throws UsageError when standard output cannot be written.
void print(std::string_view text);

// Text for people, and each other format where its option says. When one of those owns standard output, the
// text goes to standard error. Constructing it checks the paths, so a bad one shows before the work.
class Output {
 public:
  explicit Output(const Options& options);

  // For a further file that `option` makes the command write. Throws UsageError.
  void require_apart(const std::string& option, const std::string& path) const;

  bool colour() const;
  // The report as it fits the screen that the text goes to.
  std::string screen(const Report& report) const;
  void text(std::string_view text) const;

  // In these, an output that cannot be written does not cost the others.
  void both(std::string_view for_people, std::string_view json) const;
  void report(std::string_view for_people, const Report& report) const;
  void document(const Document& document, const Json& json) const;

 private:
  void write_all(std::string_view for_people, const std::function<std::string(OutputKind)>& render) const;

  std::map<OutputKind, std::string> m_paths;
  std::vector<std::string> m_inputs;
  std::optional<OutputKind> m_owner_of_stdout;
  bool m_reads_saved_reports;
};

// On standard error: one line that is redrawn on a terminal, and an occasional line in a log.
class Progress {
 public:
  Progress();
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress() { erase(); }

  // The line is erased when `done` reaches `total`.
  void show(size_t done, size_t total, const std::string& what);

 private:
  void erase();

  bool m_terminal;
  size_t m_drawn = 0;
  std::chrono::steady_clock::time_point m_last = std::chrono::steady_clock::now();
};

}  // namespace fmoe
