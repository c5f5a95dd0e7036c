"""What the person wrote or chose: settings, manifests, profiles, networks, the lock and secrets."""
