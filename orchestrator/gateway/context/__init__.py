"""What the gate knows beyond the call: the session so far, the state of the files, and a second opinion."""
