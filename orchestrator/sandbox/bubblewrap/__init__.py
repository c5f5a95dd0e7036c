"""The embedded runtime for Linux: namespaces from bubblewrap, limits from a cgroup, toolchains from the host."""
