#pragma once

#include <chrono>

#include "cli/options.hpp"

namespace fmoe {

// Throws UsageError when standard output cannot be written.
void print(std::string_view text);

// Text for people, and JSON where --json says. When the JSON owns standard output, the text goes to standard
// error. Constructing it checks the path, so a bad one shows before the work and not after.
class Output {
 public:
  explicit Output(const Options& options);

  bool colour() const;
  void text(std::string_view text) const;
  // One that cannot be written does not cost the other.
  void both(std::string_view for_people, std::string_view json) const;

 private:
  std::optional<std::string> m_json;
  bool m_json_owns_stdout;
};

// On standard error: one line that is redrawn on a terminal, and an occasional line in a log.
class Progress {
 public:
  Progress();
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress();

  void show(size_t done, size_t total, const std::string& what);

 private:
  bool m_terminal;
  size_t m_drawn = 0;
  std::chrono::steady_clock::time_point m_last = std::chrono::steady_clock::now();
};

}  // namespace fmoe
