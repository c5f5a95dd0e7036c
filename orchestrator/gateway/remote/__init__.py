"""Servers that speak HTTP: remote ones, and sandboxed ones that listen on their own loopback."""
