#pragma once

#include <CLI/CLI.hpp>

#include "cli/options.hpp"

namespace fmoe {

// Adds options to one command. Each stores its value in `options`, or throws UsageError.
class OptionGroups {
 public:
  OptionGroups(CLI::App& app, Options& options) : m_app(app), m_options(options) {}

  CLI::App& app() { return m_app; }

  OptionGroups& flag(const char* name, bool Options::*field, const char* help);
  OptionGroups& subject(const char* name, const char* type, const char* help,
                        const std::vector<std::string>& choices = {});
  OptionGroups& reports(const char* help);

  OptionGroups& check();
  OptionGroups& fleet();
  OptionGroups& hunt();
  OptionGroups& reproduce();
  OptionGroups& host();
  OptionGroups& python();
  OptionGroups& adapters();
  OptionGroups& model();
  OptionGroups& layer();
  OptionGroups& level();
  OptionGroups& cases();
  OptionGroups& filters();
  OptionGroups& inject();
  OptionGroups& timeout(const char* help);
  OptionGroups& duration();
  OptionGroups& targets(const char* type, const char* help);
  OptionGroups& rules();
  OptionGroups& installation();
  OptionGroups& recorded_workload();
  OptionGroups& diagnosis();
  OptionGroups& redact();
  OptionGroups& accept();
  OptionGroups& baseline();
  OptionGroups& require();
  OptionGroups& strict();
  OptionGroups& outputs(std::initializer_list<OutputKind> kinds);
  OptionGroups& every_output();

 private:
  using Store = std::function<void(Options&, const std::string&)>;

  CLI::Option* value(const std::string& name, const char* type, const char* help, const Store& store);
  void text(const char* name, const char* type, const char* help, std::string& field,
            const std::vector<std::string>& choices = {});
  void values(const char* name, const char* type, const char* help, const Store& store);
  void texts(const char* name, const char* type, const char* help, std::vector<std::string>& field);
  void run();
  void implementations();

  CLI::App& m_app;
  Options& m_options;
};

// The options that `fleet` hands to each node's check, as they were typed.
std::vector<std::string> arguments_for_nodes(const CLI::App& fleet);

}  // namespace fmoe
