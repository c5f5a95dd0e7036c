# No network. This is the default.
allow: []
