#include "cli/output.hpp"

#include <sys/ioctl.h>
#include <unistd.h>

#include <cstring>
#include <iostream>

#include <fmt/format.h>

#include "core/error.hpp"
#include "core/files.hpp"
#include "reports/terminal.hpp"

namespace fmoe {

void print(std::string_view text) {
  if (!std::cout.write(text.data(), std::ssize(text)).flush()) {
    throw UsageError(fmt::format("cannot write to standard output: {}", std::strerror(errno)));
  }
}

Output::Output(const Options& options)
    : m_json(options.json), m_json_owns_stdout(m_json == "-" || m_json == "/dev/stdout") {
  if (m_json && !m_json_owns_stdout) require_writable(*m_json);
}

bool Output::colour() const { return wants_colour(m_json_owns_stdout ? STDERR_FILENO : STDOUT_FILENO); }

void Output::text(std::string_view text) const {
  if (m_json_owns_stdout) {
    std::cerr << text;
  } else {
    print(text);
  }
}

void Output::both(std::string_view for_people, std::string_view json) const {
  try {
    if (m_json_owns_stdout) {
      print(json);
    } else if (m_json) {
      write_file(*m_json, json);
    }
  } catch (const UsageError&) {
    text(for_people);
    throw;
  }
  text(for_people);
}

Progress::Progress() : m_terminal(isatty(STDERR_FILENO) != 0) {}

Progress::~Progress() {
  if (m_drawn > 0) std::cerr << fmt::format("\r{:{}}\r", "", m_drawn);
}

void Progress::show(size_t done, size_t total, const std::string& what) {
  using namespace std::chrono_literals;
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
