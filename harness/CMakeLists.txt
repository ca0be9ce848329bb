fmoe_layer(harness USES suites python)
