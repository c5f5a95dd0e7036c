"""The last step into a bubblewrap sandbox. It runs inside, with no privilege left, and becomes the program.

The program's environment arrives on a descriptor, so that no process before this one has it, in its environment or
in its arguments.
"""

import marshal
import os
import resource
import sys

with open(int(sys.argv[1]), "rb") as orders:
    command, env, workdir, limits, signals = marshal.load(orders)
for descriptor in map(int, os.listdir("/proc/self/fd")):
    if descriptor > 2:
        os.closerange(descriptor, descriptor + 1)
for kind, value in limits.items():
    ceiling = resource.getrlimit(kind)[1]
    resource.setrlimit(kind, (value if ceiling == resource.RLIM_INFINITY else min(value, ceiling),) * 2)
# Python ignores some signals, and the program would inherit that. The public `signal` module takes 5 ms to import.
for number in signals:
    sys.modules["_signal"].signal(number, sys.modules["_signal"].SIG_DFL)
os.umask(0o022)
# All this overlaps with the door's set-up. One byte on stdin says that the door is ready.
if not os.read(0, 1):
    sys.exit(125)
try:
    os.chdir(workdir)
    os.execvpe(command[0], command, env)
except OSError as error:
    print(f"cannot run {command[0]} in {workdir}: {error.strerror}", file=sys.stderr)
    sys.exit(127)
