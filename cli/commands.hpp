#pragma once

// Each command returns the exit code, and throws UsageError for exit 2.

#include "cli/options.hpp"

namespace fmoe {

int run_command_line(const std::vector<std::string>& arguments);

int check_command(const Options& options);
int self_test_command(const Options& options);
int probe_command(const Options& options);
int snapshot_command(const Options& options);
int compile_command(const Options& options);
int soak_command(const Options& options);
int hunt_command(const Options& options);
int bench_command(const Options& options);

int status_command(const Options& options);
int env_command(const Options& options);
int run_command(const Options& options);
int forget_command(const Options& options);

int diff_command(const Options& options);
int matrix_command(const Options& options);
int render_command(const Options& options);
int reproduction_command(const Options& options);
int fleet_command(const Options& options);

int list_command(const Options& options);
int explain_command(const Options& options);
int schema_command(const Options& options);

}  // namespace fmoe
