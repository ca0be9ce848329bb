#include "doctor/command.hpp"

#include <gtest/gtest.h>

#include "scratch.hpp"
#include "spec/serve_options.hpp"

namespace fmoe {
namespace {

class RunsCommand : public testing::Test {
 protected:
  std::string program(const std::string& name, const std::string& text = "") const {
    const fs::path path = m_files.add(name, text);
    fs::permissions(path, fs::perms::owner_all);
    return path;
  }

  Invocation read(const std::vector<std::string>& command) const {
    return read_command(command, {{"PATH", (m_files.root / "active/bin").string() + ":/usr/bin:/bin"},
                                  {"HOME", m_files.root}});
  }

  Scratch m_files;
  std::string m_active = program("active/bin/python");
  std::string m_other = program("other/bin/python");
};

TEST_F(RunsCommand, LeadsToItsInterpreter) {
  program("active/bin/vllm", "#!" + m_other + "\nimport vllm\n");
  program("active/bin/by-env", "#!/usr/bin/env python\n");
  program("active/bin/long", "#!/bin/sh\n'''exec' \"" + m_other + "\" \"$0\" \"$@\"\n' '''\n");
  m_files.add("other/bin/activate");
  const std::string moved =
      program("other/bin/moved", "#!/bin/sh\n'''exec' \"$(dirname -- \"$0\")\"/'python' \"$0\"\n");
  const std::string script =
      program("serve.sh", "#!/bin/bash\n# python\nROOT=~/other\nexec \"${ROOT}\"/bin/python \\\n x.py\n");
  using Words = std::vector<std::string>;
  for (const Words& command : {Words{m_other, "x.py"},
                               {"vllm", "serve"},
                               {"long"},
                               {moved},
                               {script},
                               {"bash", script},
                               {"flock", "lock", "-c", m_other + " x.py"},
                               {"env", "-S", m_other + " x.py"},
                               {"nohup", "timeout", "5", "vllm", "serve"},
                               {"env", "PATH=" + fs::path(m_other).parent_path().string(), "python"},
                               {"bash", "-lc", "cd /; . ~/other/bin/activate && python x.py"}})
    EXPECT_EQ(read(command).interpreter, m_other) << command.back();
  for (const Words& command : {Words{"python"}, {"by-env"}, {"sh", "-c", "exec python -m vllm"}})
    EXPECT_EQ(read(command).interpreter, m_active) << command.back();
  EXPECT_EQ(read({"true", "x"}).interpreter, "");
}

TEST_F(RunsCommand, KeepsAConsoleScriptNextToItsSubcommand) {
  program("active/bin/vllm", "#!" + m_other + "\nimport vllm\n");
  const std::vector<std::string> command = {"vllm", "serve", "model"};
  EXPECT_EQ(read(command).words, command);
  program("active/bin/vllm", "#!/bin/sh\nexec manager exec vllm \"$@\"\n");
  EXPECT_EQ(read_serve_command(read(command).words).value_or(ServeCommand{}).layout.model, "model");
}

TEST_F(RunsCommand, TakesAShimsInterpreterFromBesideIt) {
  const std::string python = program("shims/python");
  const Invocation seen = read({program("shims/vllm", "#!/bin/sh\nexport PYENV_DIR=$(pwd)\n"), "serve"});
  EXPECT_EQ(seen.interpreter, python);
  EXPECT_FALSE(seen.variables.contains("PYENV_DIR"));
}

TEST_F(RunsCommand, SaysWhenItCannotTell) {
  EXPECT_NE(read({"uv", "run", "python"}).obstacle, "");
  EXPECT_NE(read({"bash", "-c", "conda activate x; python"}).obstacle, "");
  EXPECT_NE(read({"sh", "-c", "$(pwd)/venv/bin/python"}).obstacle, "");
  EXPECT_NE(read({"sh", "-c", "exec $(pwd)/bin/vllm serve"}).obstacle, "");
  EXPECT_NE(read({"sh", "-c", "cd other; exec bin/vllm serve"}).obstacle, "");
  EXPECT_NE(read({"env", "-C", "other", "bin/python"}).obstacle, "");
  EXPECT_NE(read({"sh", "-c", "python -V; " + m_other + " x.py"}).obstacle, "");
}

TEST_F(RunsCommand, HasTheVariablesThatItsInterpreterWillSee) {
  const Variables seen = read({"env", "-u", "HOME", "A=1", "sh", "-c", "B='2 3' python C=4"}).variables;
  EXPECT_EQ(seen, (Variables{{"PATH", seen.at("PATH")}, {"A", "1"}, {"B", "2 3"}}));
  EXPECT_TRUE(read({"sh", "-c", "python -V; export D=5; python x.py"}).variables.contains("D"));
}

TEST_F(RunsCommand, NeedsFlagsOfOneWordToo) {
  const auto has = [&](const std::vector<std::string>& command) {
    return has_arguments(read(command), {"--enforce-eager"});
  };
  EXPECT_FALSE(has({"vllm", "serve"}));
  EXPECT_FALSE(has({"vllm", "serve", "--enforce-eager", "--no-enforce-eager"}));
  EXPECT_FALSE(has({"sh", "-c", "vllm serve # --enforce-eager"}));
  EXPECT_TRUE(has({"vllm", "serve", "--enforce_eager", "model"}));
  EXPECT_TRUE(has({program("serve.sh", "#!/bin/sh\npython -m vllm --enforce-eager\n")}));
  EXPECT_FALSE(has_arguments(read({"x", "--a", "--b", "2"}), {"--a", "--b", "1"}));
}

}  // namespace
}  // namespace fmoe
