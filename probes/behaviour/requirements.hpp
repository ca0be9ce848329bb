#pragma once

// What the GPU packages ask of each other. Python's `packaging` evaluates it, so that the answer is pip's.

#include <future>

#include "probes/behaviour/python_probes.hpp"
#include "probes/host/host.hpp"

namespace fmoe {

// Starts the interpreter, which then works while the other facts are read.
std::future<Json> judge_requirements(const Installation& installation, const Host& host,
                                     const Interpreter& parser);

// The fact `requirements`. It reads `facts`' torch.
Json requirement_facts(const Installation& installation, const Json& facts, std::future<Json> judgement);

}  // namespace fmoe
