"""The runtime for Docker, Podman and other engines that serve the Docker API on a Unix socket."""
