"""Programs that manage a machine: its disks, users, services and processes."""

from orchestrator.policy.shell.command import Command, Programs, is_known
from orchestrator.policy.verbs import vocabulary

programs = Programs()

_LOOKS = vocabulary(
    """status show list ls cat info print get is-active is-enabled is-failed list-units list-unit-files list-timers
    get-default is-system-running whoami history luksDump -l -L -S --list --help --version --status-all"""
)
_CHANGES = vocabulary("add del delete set flush change replace up down")


@programs("mkfs mke2fs mkswap mkdosfs mkntfs newfs wipefs blkdiscard")
def format_disk(command: Command) -> None:
    on_image = not any(word.startswith("/dev/") or not is_known(word) for word in command.args)
    command.does("admin", "L3", "wipes a disk", catastrophic=not on_image)


@programs("fdisk sfdisk sgdisk gdisk cfdisk parted diskutil cryptsetup hdparm badblocks")
def _partitions(command: Command) -> None:
    wipes = ("erase", "zero", "zap", "mklabel", "luksformat", "--delete", "partitiondisk")
    if any(mark in word.lower() for word in command.args for mark in wipes) or {"-Z", "-w"} & {*command.args}:
        command.does("admin", "L3", "wipes a disk", catastrophic=True)
    else:
        _manages(command)


@programs(
    """shutdown reboot halt poweroff init telinit useradd userdel usermod adduser deluser groupadd groupdel groupmod
    passwd chpasswd chsh visudo umount swapoff swapon modprobe insmod rmmod iptables ip6tables nft ufw firewall-cmd
    systemctl service launchctl setenforce lvremove vgremove pvremove lvreduce mdadm zpool zfs fsck e2fsck at killall
    pkill skill killall5 xkill tcpkill sfill nwipe lvresize pvcreate grub-install csrutil nvram tmutil ifdown"""
)
def _manages(command: Command) -> None:
    first = "".join(command.args[:1])
    changes = command.name in ("pkill", "killall") and first not in ("-l", "--help", "--version")
    if changes or not (_LOOKS.intersection(command.args[:3]) or first.startswith(("list", "--list-", "--get-"))):
        command.does("admin", "L3", "changes the machine's users, disks, services or processes")


@programs("kill")
def _kill(command: Command) -> None:
    if command.args[:1] in (["-l"], ["-0"]):
        return
    targets = command.args[1:] if command.args[:1] and command.args[0].startswith("-") else command.args
    if (
        {"-9", "-KILL", "-SIGKILL", "KILL"} & {*command.args}
        or {"1", "-1", "0"} & {*targets}
        or not all(map(is_known, targets))
    ):
        command.does(
            "admin", "L3", "ends processes by force or by search", safer="Send a plain `kill` to one process id."
        )
    else:
        command.does("admin", "L2", "ends a process")


@programs("fuser")
def _fuser(command: Command) -> None:
    if command.options().has("-k --kill"):
        command.does("admin", "L3", "ends the processes that use a file or a port")


@programs("crontab")
def _crontab(command: Command) -> None:
    if not command.options("-u").has("-l"):
        command.does("admin", "L3", "replaces or removes the scheduled jobs")


@programs("mount hostname ip ifconfig route sysctl date history dmesg journalctl")
def _shows_or_sets(command: Command) -> None:
    options = command.options("-d -r -t -f -u -n --date" if command.name in ("date", "mount") else "")
    sets = {
        "mount": bool(options.operands) or options.has("-a"),
        "hostname": bool(options.operands),
        "sysctl": options.has("-w -p") or any("=" in word for word in options.operands),
        "date": options.has("-s --set"),
        "history": options.has("-c -d -w"),
        "dmesg": options.has("-c -C --clear"),
        "journalctl": any(flag.startswith("--vacuum") for flag in options.flags),
    }
    if sets.get(command.name, bool(_CHANGES.intersection(command.args))):
        command.does("admin", "L3", "changes the machine's settings or logs")
