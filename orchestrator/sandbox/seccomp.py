"""The system-call filter, as classic BPF. It follows Docker's default profile, and also denies ptrace.

Calls from before Linux 5.1 are a closed set, so the dangerous ones are listed. Later ones are denied unless listed.
"""

import errno
import struct
from collections.abc import Iterable
from functools import cache

from orchestrator.config.errors import UserError

ARCHITECTURES = {"x86_64": (0, 0xC000003E), "aarch64": (1, 0xC00000B7)}
"""Each one's column in the tables below, and its AUDIT_ARCH."""
DENIED: dict[str, tuple[int, int | None]] = {
    "_sysctl": (156, None),
    "acct": (163, 89),
    "add_key": (248, 217),
    "bpf": (321, 280),
    "chroot": (161, 51),
    "clock_settime": (227, 112),
    "delete_module": (176, 106),
    "fanotify_init": (300, 262),
    "finit_module": (313, 273),
    "init_module": (175, 105),
    "ioperm": (173, None),
    "iopl": (172, None),
    "kcmp": (312, 272),
    "kexec_file_load": (320, 294),
    "kexec_load": (246, 104),
    "keyctl": (250, 219),
    "lookup_dcookie": (212, 18),
    "mbind": (237, 235),
    "migrate_pages": (256, 238),
    "modify_ldt": (154, None),
    "mount": (165, 40),
    "move_pages": (279, 239),
    "name_to_handle_at": (303, 264),
    "nfsservctl": (180, 42),
    "open_by_handle_at": (304, 265),
    "perf_event_open": (298, 241),
    "personality": (135, 92),
    "pivot_root": (155, 41),
    "process_vm_readv": (310, 270),
    "process_vm_writev": (311, 271),
    "ptrace": (101, 117),
    "quotactl": (179, 60),
    "reboot": (169, 142),
    "request_key": (249, 218),
    "set_mempolicy": (238, 237),
    "setdomainname": (171, 162),
    "sethostname": (170, 161),
    "setns": (308, 268),
    "settimeofday": (164, 170),
    "swapoff": (168, 225),
    "swapon": (167, 224),
    "sysfs": (139, None),
    "syslog": (103, 116),
    "umount2": (166, 39),
    "unshare": (272, 97),
    "uselib": (134, None),
    "userfaultfd": (323, 282),
    "ustat": (136, None),
    "vhangup": (153, 58),
    "vmsplice": (278, 75),
}
EXAMINED = {"clone": (56, 220), "fallocate": (285, 47), "socket": (41, 198), "socketpair": (53, 199)}
FIRST_RECENT = 424
RECENT_ALLOWED = {
    "pidfd_send_signal": 424,
    "pidfd_open": 434,
    "close_range": 436,
    "openat2": 437,
    "faccessat2": 439,
    "epoll_pwait2": 441,
    "landlock_create_ruleset": 444,
    "landlock_add_rule": 445,
    "landlock_restrict_self": 446,
    "futex_waitv": 449,
    "fchmodat2": 452,
    "map_shadow_stack": 453,
    "mseal": 462,
}
"""The same on every architecture. The rest, such as io_uring, clone3 and all of x32, seem not to exist."""
_RECENT_DENIED = (
    *("clone3", "io_uring_setup", "io_uring_enter", "io_uring_register", "pidfd_getfd", "process_madvise"),
    *("open_tree", "move_mount", "fsopen", "fsconfig", "fsmount", "fspick", "mount_setattr", "quotactl_fd"),
)
_ENOSYS = 38
"""Linux's number, also when the daemon runs on macOS."""
_NEW_NAMESPACES = 0x7E020000
_FAMILIES = (1, 2, 10, 16, 17)
"""Unix, IPv4, IPv6, netlink, and packet (which needs a capability). Others, such as vsock, ignore the namespace."""

_LOAD, _IF_EQUAL, _IF_AT_LEAST, _IF_ANY_BIT, _RETURN = 0x20, 0x15, 0x35, 0x45, 0x06
_NUMBER, _ARCHITECTURE, _FIRST_ARGUMENT = 0, 4, 16
ALLOW, FAIL, KILL = 0x7FFF0000, 0x00050000, 0x80000000

_Code = list[tuple[int, int, int, int]]


def _load(offset: int) -> _Code:
    return [(_LOAD, 0, 0, offset)]


def _give(verdict: int) -> _Code:
    return [(_RETURN, 0, 0, verdict)]


def _when(test: int, value: int, then: _Code) -> _Code:
    return [(test, 0, len(then), value), *then]


def _one_of(values: list[int], verdict: int) -> _Code:
    return [step for value in values for step in _when(_IF_EQUAL, value, _give(verdict))]


def profile() -> dict[str, object]:
    """The same filter as an engine takes it, as far as it can be said by name."""

    def rule(names: Iterable[str], error: int, *arguments: dict[str, object]) -> dict[str, object]:
        return {"names": list(names), "action": "SCMP_ACT_ERRNO", "errnoRet": error, "args": arguments}

    def first(comparison: str, value: int) -> dict[str, object]:
        return {"index": 0, "op": f"SCMP_CMP_{comparison}", "value": value, "valueTwo": value}

    flags = [1 << bit for bit in range(32) if _NEW_NAMESPACES >> bit & 1]
    families = [first("EQ", family) for family in range(max(_FAMILIES)) if family not in _FAMILIES]
    rules = [rule(DENIED, errno.EPERM), rule(_RECENT_DENIED, _ENOSYS)]
    rules += [rule(["clone"], errno.EPERM, first("MASKED_EQ", flag)) for flag in flags]
    rules += [rule(["socket"], errno.EPERM, family) for family in (*families, first("GT", max(_FAMILIES)))]
    return {"defaultAction": "SCMP_ACT_ALLOW", "syscalls": rules}


@cache
def program(machine: str) -> bytes:
    if machine not in ARCHITECTURES:
        raise UserError(f"there is no seccomp filter for {machine}; use Docker or Podman (`--runtime docker`)")
    column, architecture = ARCHITECTURES[machine]
    number = {name: numbers[column] for name, numbers in EXAMINED.items()}
    clone = _load(_FIRST_ARGUMENT) + _when(_IF_ANY_BIT, _NEW_NAMESPACES, _give(FAIL | errno.EPERM)) + _give(ALLOW)
    socket = _load(_FIRST_ARGUMENT) + _one_of(list(_FAMILIES), ALLOW) + _give(FAIL | errno.EAFNOSUPPORT)
    native = [
        *_load(_NUMBER),
        *_one_of(list(RECENT_ALLOWED.values()), ALLOW),
        *_when(_IF_AT_LEAST, FIRST_RECENT, _give(FAIL | _ENOSYS)),
        *_one_of([found for numbers in DENIED.values() if (found := numbers[column])], FAIL | errno.EPERM),
        # It would take a whole disk between two measurements of the home. Callers fall back to writing.
        *_one_of([number["fallocate"]], FAIL | errno.EOPNOTSUPP),
        *_when(_IF_EQUAL, number["clone"], clone),
        *_when(_IF_EQUAL, number["socket"], socket),
        *_when(_IF_EQUAL, number["socketpair"], socket),
        *_give(ALLOW),
    ]
    code = _load(_ARCHITECTURE) + _when(_IF_EQUAL, architecture, native) + _give(KILL)
    return b"".join(struct.pack("<HBBI", *step) for step in code)
