#pragma once

// A report for the systems that watch nodes and place work on them.

#include "spec/report.hpp"

namespace fmoe {

// For node_exporter's textfile collector.
std::string render_prometheus(const Report& report);

// For node-feature-discovery. The labels expire a day after `known_at`, a time like Report::created.
std::string render_labels(const Report& report, const std::string& known_at);

}  // namespace fmoe
