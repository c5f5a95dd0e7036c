"""MCP as data: framing, envelopes and translation between the two eras. No I/O."""
