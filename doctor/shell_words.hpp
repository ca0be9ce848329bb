#pragma once

#include <vector>

#include "core/environment.hpp"

namespace fmoe {

bool is_variable_name(std::string_view text);

// Removes the first simple command from shell text, and returns its words. Quotes, comments, `~`, $NAME,
// ${NAME} and ${NAME:-default} are understood. Any other expansion stays as it is written, and nothing runs.
std::vector<std::string> take_shell_command(std::string_view& text, const Variables& variables);

}  // namespace fmoe
