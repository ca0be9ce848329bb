#include "spec/serve_options.hpp"

#include <charconv>
#include <filesystem>
#include <span>

#include <fmt/format.h>

#include "core/embedded.hpp"
#include "core/error.hpp"
#include "core/text.hpp"
#include "spec/declaration.hpp"

namespace fmoe {

std::span<const EmbeddedFile> serve_descriptions();

namespace {

const std::vector<ServeOptions>& every_serve_options() {
  static const std::vector<ServeOptions> all = [] {
    std::vector<ServeOptions> list;
    for (const EmbeddedFile& file : serve_descriptions()) {
      ServeOptions& options = list.emplace_back();
      options.engine = std::filesystem::path(file.name).parent_path().filename();
      options.module = options.engine;
      const Json description = parse_json(file.text, file.name);
      Declaration(description)
          .optional("commands", options.commands)
          .optional("runs_on_cpu", options.runs_on_cpu)
          .optional("takes_gguf", options.takes_gguf)
          .optional("trains", options.trains)
          .optional("only_trains", options.only_trains)
          .optional("module", options.module)
          .optional("runs_on_ggml", options.runs_on_ggml)
          .optional("model", options.model)
          .optional("tp", options.tp)
          .optional("ep", options.ep)
          .optional("ep_ranks", options.ep_ranks)
          .optional("max_tokens", options.max_tokens)
          .optional("backend", options.backend)
          .optional("backend_switches", options.backend_switches)
          .optional("eager", options.eager)
          .optional("eager_together", options.eager_together)
          .optional("hides_settings", options.hides_settings)
          .optional("harmless", options.harmless)
          .optional("harmless_switches", options.harmless_switches)
          .finish();
    }
    return list;
  }();
  return all;
}

// As vLLM reads it: 8k is 8,000 and 8K is 8,192.
int serve_count(const std::string& option, const std::string& text, int most) {
  int64_t value = 0;
  const auto [rest, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  const std::string_view unit(rest, text.data() + text.size());
  const int factor = unit.empty() ? 1 : (unit == "k" ? 1000 : (unit == "K" ? 1024 : 0));
  if (error != std::errc() || value < 1 || factor == 0 || value > most / factor)
    throw UsageError(
        fmt::format("the command's {} must be a number from 1 to {}, not '{}'", option, most, text));
  return static_cast<int>(value) * factor;
}

class ServeWords {
 public:
  ServeWords(const ServeOptions& options, std::span<const std::string> words)
      : m_options(options), m_words(words) {}

  ServeCommand read() {
    m_command.layout.engine = m_options.engine;
    while (!m_words.empty()) {
      const std::string word = take();
      if (word.starts_with('-')) {
        read_option(word);
      } else {
        // A second plain word is one more value of a harmless option, such as another name to serve under.
        if (m_command.layout.model.empty()) m_command.layout.model = word;
      }
    }
    settle_expert_ranks();
    settle_eager_switches();
    return m_command;
  }

 private:
  // A mix of both kinds of rank is left to the engine's own parser.
  void settle_expert_ranks() {
    Layout& layout = m_command.layout;
    if (m_expert_ranks == 1) return;
    if (m_expert_ranks == layout.tp) {
      layout.ep = true;
    } else {
      layout.arguments.push_back(m_options.ep_ranks.front());
      layout.arguments.push_back(std::to_string(m_expert_ranks));
    }
  }

  void settle_eager_switches() {
    if (m_eager_switches.empty() || m_command.eager) return;
    if (m_eager_switches.size() == m_options.eager_together.size()) {
      m_command.eager = true;
    } else {
      std::ranges::copy(m_eager_switches, std::back_inserter(m_command.layout.arguments));
    }
  }

  std::string take() { return std::exchange(m_words, m_words.subspan(1)).front(); }
  bool next_is_value() const { return !m_words.empty() && !glob_match("-[-a-zA-Z]*", m_words.front()); }

  void read_option(const std::string& word) {
    const size_t equals = word.find('=');
    std::string name = word.substr(0, equals);
    std::replace(name.begin(), std::ranges::find(name, '.'), '_', '-');
    const auto value = [&] {
      if (equals == std::string::npos && !next_is_value())
        throw UsageError("the command's " + name + " has no value");
      return equals == std::string::npos ? take() : word.substr(equals + 1);
    };
    const auto among = [&](const std::vector<std::string>& globs) {
      return std::ranges::any_of(globs, [&](const std::string& glob) { return glob_match(glob, name); });
    };
    const bool is_negated = name.starts_with("--no-");
    const std::string switched = is_negated ? "--" + name.substr(5) : name;
    const std::string with_value =
        equals == std::string::npos && next_is_value() ? word + "=" + m_words.front() : word;
    Layout& layout = m_command.layout;
    if (among(m_options.hides_settings))
      throw UsageError("the command's " + name + " hides what it will run; spell its settings out instead");
    const auto chosen =
        std::ranges::find_if(m_options.backend_switches, [&](const auto& one) { return among(one.second); });
    if (chosen != m_options.backend_switches.end()) {
      m_command.backend = chosen->first;
    } else if (contains(m_options.ep, switched)) {
      layout.ep = !is_negated;
    } else if (contains(m_options.eager, switched)) {
      m_command.eager = !is_negated;
    } else if (contains(m_options.eager, with_value)) {
      value();
      m_command.eager = true;
    } else if (among(m_options.eager_together)) {
      add_once(m_eager_switches, name);
    } else if (among(m_options.ep_ranks)) {
      m_expert_ranks = serve_count(name, value(), kMostRanks);
    } else if (among(m_options.model)) {
      layout.model = value();
    } else if (among(m_options.tp)) {
      layout.tp = serve_count(name, value(), kMostRanks);
    } else if (among(m_options.max_tokens)) {
      m_command.max_tokens = serve_count(name, value(), kMostLayerTokens);
    } else if (among(m_options.backend)) {
      m_command.backend = lower(value());
      std::ranges::replace(m_command.backend, '-', '_');
      if (m_command.backend == "auto") m_command.backend.clear();
    } else if (among(m_options.harmless_switches)) {
      return;
    } else if (among(m_options.harmless)) {
      if (equals == std::string::npos && next_is_value()) take();
    } else {
      // The last count of graphs is the one that holds.
      const auto is_same_option = [&](const std::string& eager) { return eager.starts_with(name + "="); };
      if (std::ranges::any_of(m_options.eager, is_same_option)) m_command.eager = false;
      layout.arguments.push_back(name);
      if (equals != std::string::npos) layout.arguments.push_back(value());
      while (equals == std::string::npos && next_is_value()) layout.arguments.push_back(take());
    }
  }

  const ServeOptions& m_options;
  std::span<const std::string> m_words;
  ServeCommand m_command;
  int m_expert_ranks = 1;
  std::vector<std::string> m_eager_switches;
};

// ollama runs on llama_cpp's layer, and takes none of its options. `words` follow the program.
std::optional<ServeCommand> read_ollama_command(const std::string& program,
                                                std::span<const std::string> words) {
  if (words.empty() || !matches_any({"run", "serve", "start"}, words.front())) return std::nullopt;
  ServeCommand command{.layout = {.engine = "llama_cpp"}, .program = program};
  for (size_t i = 1; i < words.size() && words.front() == "run" && command.layout.model.empty(); ++i) {
    if (!words[i].starts_with('-')) command.layout.model = words[i];
    // The options whose value may be the next word.
    if (matches_any({"--format", "--keepalive", "--dimensions", "--width", "--height", "--steps", "--seed",
                     "--negative"},
                    words[i]))
      ++i;
  }
  return command;
}

}  // namespace

std::vector<std::string> ServeOptions::arguments_for(const std::string& backend_name, bool is_eager) const {
  std::vector<std::string> words;
  if (!backend_name.empty() && !backend.empty()) {
    // A library's option is a keyword of a Python call.
    words = backend.front().starts_with('-') ? std::vector{backend.front(), backend_name}
                                             : std::vector{backend.front() + "=" + backend_name};
  }
  if (backend_switches.contains(backend_name)) words = {backend_switches.at(backend_name).front()};
  if (!is_eager || eager.empty()) return words;
  std::ranges::copy(eager_together.empty() ? std::vector{eager.front()} : eager_together,
                    std::back_inserter(words));
  return words;
}

std::vector<std::string> serving_engine_names() {
  std::vector<std::string> names;
  for (const ServeOptions& options : every_serve_options()) names.push_back(options.engine);
  return names;
}

const ServeOptions& serve_options_of(const std::string& engine) {
  const auto found = std::ranges::find(every_serve_options(), engine, &ServeOptions::engine);
  if (found == every_serve_options().end())
    throw UsageError(
        fmt::format("the engine '{}' is none of {}", engine, join(serving_engine_names(), ", ")));
  return *found;
}

std::optional<ServeCommand> read_serve_command(const std::vector<std::string>& words) {
  const auto is_named = [](const std::string& word, const std::string& name) {
    return std::filesystem::path(word).filename() == name;
  };
  // First, since its prompt may hold any words.
  for (size_t i = 0; i < words.size(); ++i) {
    if (!is_named(words[i], "ollama")) continue;
    if (auto command = read_ollama_command(words[i], std::span(words).subspan(i + 1))) return command;
  }
  for (const ServeOptions& options : every_serve_options()) {
    for (const std::vector<std::string>& start : options.commands) {
      const auto found = std::search(words.begin(), words.end(), start.begin(), start.end(), is_named);
      if (found == words.end()) continue;
      ServeCommand command = ServeWords(options, {found + std::ssize(start), words.end()}).read();
      command.program = *found;
      return command;
    }
  }
  return std::nullopt;
}

}  // namespace fmoe
