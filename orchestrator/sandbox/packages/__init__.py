"""Turning a manifest's source into an installed, pinned package, with none of its code run on the host."""
