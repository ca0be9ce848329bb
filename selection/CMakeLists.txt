fmoe_layer(selection USES spec probes)
