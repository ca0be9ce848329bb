#pragma once

// What the installed engines' layers add to a report about the host and one model. Each of `layers` is the
// report of one engine's layer.

#include "spec/report.hpp"

namespace fmoe {

// Whether some engine can run the model, and no server's layer is left untried.
bool layers_cover_model(const std::vector<Report>& layers);

void add_layers(const std::vector<Report>& layers, Report& report);

// For a model that is to be trained: it is unverified unless some engine's gradients were judged.
void require_gradients(bool has_model, const std::vector<Report>& layers, Report& report);

}  // namespace fmoe
