"""Locked boxes for servers: the runtimes, what is mounted in them, and the packages they run."""
