fmoe_layer(formats USES core)
