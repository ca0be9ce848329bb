fmoe_layer(suites USES spec runtime reference kernels)
