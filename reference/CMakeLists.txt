fmoe_layer(reference USES formats spec)
