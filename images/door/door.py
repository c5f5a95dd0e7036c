"""The door: owns a sandbox's network namespace and tunnels what is tried there over stdio. It decides nothing.

Every address is made local, and a packet socket sees each attempt that finds no listener. For IPv4 beyond loopback the
kernel's refusal has no route back, so the attempt waits while the daemon is asked; the door then either listens and
replays it, or refuses it. One file, standard library only, Python 3.9; imports are few because every sandbox waits for
them. The frames are described in orchestrator/egress/frames.py.
"""

from __future__ import annotations

import ctypes
import fcntl
import os
import resource
import select
import socket
import struct
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

READY, FAILED, LOOKUP, ANSWER, MISSED, LISTEN, UNLISTEN, OPEN, DIAL, DATA, EOF, CLOSE, RESET, CREDIT, PING = range(15)
HEADER = struct.Struct("!BII")
MAX_PAYLOAD = 128 * 1024
WINDOW = 256 * 1024
MAX_STREAMS = 256
PROXY = ("127.0.0.1", 29128)
CROWDED = 0

MAX_LOOKUPS = 1024
"""Unanswered queries, and apart from them unanswered SYNs. Either is sent again if it was dropped."""
MAX_BACKLOG = 1024 * 1024
"""With this much unsent, the door stops reading from the sandbox."""
BATCH = 512
"""Packets or connections taken from one socket before the others get a turn."""

SELF = "192.0.0.8"
"""RFC 7600's dummy address, the source of outward attempts. Only a socket bound to the device can answer it."""
NOBODY = 65534
SO_ATTACH_FILTER, IP_FREEBIND, SIOCGIFFLAGS = 26, 15, 0x8913
PR_CAPBSET_DROP, PR_SET_NO_NEW_PRIVS = 24, 38
TYPE_A, NXDOMAIN = 1, 3
SYN, RST, ACK = 0x02, 0x04, 0x10


def netlink(kind: int, body: bytes, attributes: dict[int, bytes]) -> None:
    body += b"".join(struct.pack("HH", 4 + len(value), key) + value for key, value in attributes.items())
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, socket.NETLINK_ROUTE) as link:
        flags = 0x005 if kind % 2 else 0x405  # Request and acknowledge; unless it deletes, create too.
        link.send(struct.pack("IHHII", 16 + len(body), kind, flags, 1, 0) + body)
        error = -struct.unpack_from("i", link.recv(4096), 16)[0]
    if error:
        raise OSError(error, os.strerror(error))


def require_empty_namespace() -> None:
    """Run anywhere else, the door would take over a real machine's routes. Idle tunnel devices may exist."""
    with socket.socket() as sock:
        for _, name in socket.if_nameindex():
            flags = fcntl.ioctl(sock, SIOCGIFFLAGS, struct.pack("40s", name.encode()))
            if name != "lo" and struct.unpack_from("H", flags, 16)[0] & 1:
                raise OSError(f"the network namespace has a way out, {name}")


def make_every_address_local() -> None:
    new_link, new_address, new_route, delete_route = 16, 20, 24, 25
    main_table, local_table, local, blackhole = 254, 255, 2, 6
    destination, device, source = 1, 4, 7
    index, address = socket.if_nametoindex("lo"), socket.inet_aton(SELF)
    lo = struct.pack("I", index)

    def route(family: int, prefix: int, table: int, kind: int) -> bytes:
        return struct.pack("8BI", family, prefix, 0, 0, table, 0, 254, kind, 0)

    netlink(new_link, struct.pack("BxHiII", 0, 0, index, 1, 1), {})
    # With no address but 127.0.0.1, lookups that use AI_ADDRCONFIG would fail too.
    netlink(new_address, struct.pack("BBBB", socket.AF_INET, 32, 0, 0) + lo, {1: address, 2: address})
    netlink(new_route, route(socket.AF_INET, 0, main_table, local), {device: lo, source: address})
    netlink(delete_route, route(socket.AF_INET, 32, local_table, local), {destination: address})
    netlink(new_route, route(socket.AF_INET, 32, local_table, blackhole), {destination: address})
    try:
        netlink(new_route, route(socket.AF_INET6, 0, main_table, local), {device: lo})
    except OSError:
        return  # This kernel has no IPv6.


def watch(ethertype: int, protocol_at: int, header: int) -> socket.socket:
    """A socket that receives only UDP, SYNs, and the resets with which the kernel refuses a connection."""
    byte, word, mask, equal, keep = 0x30, 0x20, 0x54, 0x15, 0x06
    program = [
        (byte, 0, 0, protocol_at),
        (equal, 7, 0, socket.IPPROTO_UDP),
        (equal, 0, 7, socket.IPPROTO_TCP),
        (byte, 0, 0, header + 13),
        (mask, 0, 0, SYN | RST | ACK),
        (equal, 3, 0, SYN),
        (equal, 0, 3, RST | ACK),
        (word, 0, 0, header + 4),
        (equal, 0, 1, 0),  # A refusal has no sequence number.
        (keep, 0, 0, 128),
        (keep, 0, 0, 0),
    ]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *line) for line in program))
    sock = socket.socket(socket.AF_PACKET, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK, 0)
    sock.setsockopt(socket.SOL_SOCKET, SO_ATTACH_FILTER, struct.pack("HP", len(program), ctypes.addressof(code)))
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4 * 1024 * 1024)
    sock.bind(("lo", ethertype))
    return sock


def injector() -> socket.socket:
    sock = socket.socket(socket.AF_INET, socket.SOCK_RAW | socket.SOCK_NONBLOCK, socket.IPPROTO_RAW)
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b"lo")
    return sock


def drop_privileges() -> bytes:
    """Returns the capability sets as the kernel reports them afterwards."""
    libc, zero = ctypes.CDLL(None, use_errno=True), ctypes.c_ulong(0)
    for capability in range(64):  # Needs SETPCAP. Without it, no-new-privileges makes the bounding set moot.
        libc.prctl(PR_CAPBSET_DROP, ctypes.c_ulong(capability), zero, zero, zero)
    try:
        os.setgroups([])
        os.setresgid(NOBODY, NOBODY, NOBODY)
        os.setresuid(NOBODY, NOBODY, NOBODY)
    except OSError:
        pass  # A user namespace that maps one id has nobody else to become.
    version, sets = ctypes.create_string_buffer(struct.pack("Ii", 0x20080522, 0)), ctypes.create_string_buffer(24)
    locked = libc.prctl(PR_SET_NO_NEW_PRIVS, ctypes.c_ulong(1), zero, zero, zero) == 0
    if not locked or libc.capset(version, sets) or libc.capget(version, sets):
        raise OSError(ctypes.get_errno(), "cannot drop capabilities")
    return sets.raw


def free_low_ports() -> None:
    path = "/proc/sys/net/ipv4/ip_unprivileged_port_start"
    if os.access(path, os.W_OK):
        with open(path, "wb", 0) as setting:
            setting.write(b"0")


def pack(address: tuple[str, int]) -> bytes:
    host, port = address[:2]
    return struct.pack("!H", port) + socket.inet_pton(socket.AF_INET6 if ":" in host else socket.AF_INET, host)


def dissect(packet: bytes) -> tuple[int, bytes, bytes, bytes]:
    """The protocol, source, target and payload of an IP packet."""
    if packet[0] >> 4 == 4:
        return packet[9], packet[12:16], packet[16:20], packet[(packet[0] & 15) * 4 :]
    return packet[6], packet[8:24], packet[24:40], packet[40:]


def is_loopback(address: bytes) -> bool:
    return address[0] == 127 if len(address) == 4 else address == bytes(15) + b"\1"


def tcp_packet(source: bytes, target: bytes, segment: bytes) -> bytes:
    """The kernel fills in the IP length and checksum, but not TCP's checksum."""
    before, after = segment[:16], segment[18:]
    summed = source + target + struct.pack("!HH", socket.IPPROTO_TCP, len(segment)) + before + after
    checksum = struct.pack("!H", -int.from_bytes(summed, "big") % 0xFFFF)
    return struct.pack("!B7xBB2x", 0x45, 64, socket.IPPROTO_TCP) + source + target + before + checksum + after


def answer_syn(syn: bytes, listening: bool) -> bytes:
    """The SYN again, or its refusal."""
    _, source, target, segment = dissect(syn)
    if listening:
        return tcp_packet(source, target, segment[: (segment[12] >> 4) * 4])
    acknowledged = (int.from_bytes(segment[4:8], "big") + 1) & 0xFFFFFFFF
    reset = segment[2:4] + segment[:2] + struct.pack("!IIBB6x", 0, acknowledged, 5 << 4, RST | ACK)
    return tcp_packet(target, source, reset)


def question(query: bytes) -> tuple[bytes, int, int] | None:
    """The name and type that a DNS query asks for, and where its question ends."""
    labels, at = [], 12
    while at < min(len(query), 12 + 255) and 0 < query[at] < 64:
        labels.append(query[at + 1 : at + 1 + query[at]])
        at += 1 + query[at]
    if at + 5 > len(query) or query[at] or query[2] & 0x80:
        return None
    return b".".join(labels).lower(), int.from_bytes(query[at + 1 : at + 3], "big"), at + 5


def answer(query: bytes, address: bytes) -> bytes:
    """The reply to a query cut off after its question. No address means no such name."""
    found = bool(address) and query[-4:-2] == struct.pack("!H", TYPE_A)
    head = query[:2] + struct.pack("!5H", 0x8580 | (0 if address else NXDOMAIN), 1, found, 0, 0)
    return head + query[12:] + (struct.pack("!HHHIH", 0xC00C, TYPE_A, 1, 1, 4) + address if found else b"")


class Stream:
    """One TCP connection. The daemon's window bounds `unsent`; ours, `credit`, bounds what we read."""

    def __init__(self, door: Door, number: int, sock: socket.socket) -> None:
        self.door, self.number, self.sock = door, number, sock
        self.unsent, self.credit, self.owed = bytearray(), WINDOW, 0
        self.reading, self.ending = True, 0
        sock.setblocking(False)
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        door.streams[number] = self
        self.update()

    def update(self) -> None:
        events = (select.EPOLLIN if self.reading and self.credit else 0) | (select.EPOLLOUT if self.unsent else 0)
        self.door.want(self.sock, events, self.step)

    def receive(self, kind: int, payload: bytes) -> None:
        if kind == RESET:
            self.close(abort=True)
            return
        if kind == DATA:
            self.unsent += payload
        elif kind == CREDIT:
            self.credit += int.from_bytes(payload, "big")
        else:
            self.ending = kind
            self.reading &= kind != CLOSE
        self.step(read=False)

    def step(self, read: bool = True) -> None:
        try:
            self.write()
            if read and self.reading and self.credit:
                self.read()
        except BlockingIOError:
            pass
        except OSError:
            self.door.send(RESET, self.number)
            self.close(abort=True)
            return
        if self.ending == CLOSE and not self.unsent:
            self.close(abort=False)
        else:
            self.update()

    def write(self) -> None:
        if self.unsent:
            try:
                sent = self.sock.send(self.unsent)
            except BlockingIOError:
                return
            del self.unsent[:sent]
            self.owed += sent
        if self.owed >= WINDOW // 4:
            self.door.send(CREDIT, self.number, struct.pack("!I", self.owed))
            self.owed = 0
        if self.ending == EOF and not self.unsent:
            self.ending = 0
            self.sock.shutdown(socket.SHUT_WR)

    def read(self) -> None:
        data = self.sock.recv(min(self.credit, MAX_PAYLOAD))
        self.credit -= len(data)
        self.reading = bool(data)
        self.door.send(DATA if data else EOF, self.number, data)

    def close(self, abort: bool) -> None:
        if abort:
            self.sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        del self.door.streams[self.number]
        self.door.discard(self.sock)


class Door:
    def __init__(self, watchers: list[socket.socket], raw: socket.socket) -> None:
        self.poll = select.epoll()
        self.handlers: dict[int, tuple[int, Callable[[], None]]] = {}
        self.streams: dict[int, Stream] = {}
        self.listeners: dict[bytes, socket.socket] = {}
        self.lookups: dict[int, tuple[bytes, tuple[str, int]]] = {}
        self.inbox, self.outbox = bytearray(), bytearray()
        self.knocks: dict[bytes, dict[bytes, bytes]] = {}
        self.number, self.raw = 1, raw
        self.dns = socket.socket(socket.AF_INET, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK)
        self.dns.bind(("127.0.0.1", 53))
        self.serve(self.dns, self.look_up)
        self.listen(pack(PROXY))
        for sock in watchers:
            self.serve(sock, self.report)

    def want(self, sock: socket.socket, events: int, handler: Callable[[], None]) -> None:
        before, _ = self.handlers.pop(sock.fileno(), (0, None))
        if events:
            self.handlers[sock.fileno()] = events, handler
        if events and events != before:
            (self.poll.modify if before else self.poll.register)(sock, events)
        elif before and not events:
            self.poll.unregister(sock)

    def discard(self, sock: socket.socket) -> None:
        self.handlers.pop(sock.fileno(), None)
        sock.close()

    def serve(self, sock: socket.socket, take: Callable[[socket.socket], None]) -> None:
        def take_some() -> None:
            try:
                for _ in range(BATCH):
                    take(sock)
            except OSError:
                pass

        self.want(sock, select.EPOLLIN, take_some)

    def send(self, kind: int, number: int = 0, payload: bytes = b"") -> None:
        self.outbox += HEADER.pack(kind, number, len(payload))
        self.outbox += payload

    def next_number(self) -> int:
        self.number = (self.number + 2) & 0xFFFFFFFF  # Odd; the daemon's are even.
        return self.number

    def look_up(self, sock: socket.socket) -> None:
        query, peer = sock.recvfrom(1024)
        asked = question(query)
        if not asked:
            return
        name, kind, end = asked
        if name in (b"localhost", b"sandbox"):
            sock.sendto(answer(query[:end], socket.inet_aton("127.0.0.1")), peer)
        elif len(self.lookups) < MAX_LOOKUPS:
            number = self.next_number()
            self.lookups[number] = query[:end], peer
            self.send(LOOKUP, number, struct.pack("!H", kind) + name)

    def report(self, sock: socket.socket) -> None:
        packet = sock.recv(128)
        protocol, source, target, segment = dissect(packet)
        endpoint = segment[2:4] + target
        if protocol == socket.IPPROTO_UDP:
            if len(segment) >= 8 and not is_loopback(target):
                self.send(MISSED, protocol, endpoint)
        elif len(segment) < 20:
            return
        elif segment[13] & RST:
            if target != socket.inet_aton(SELF):  # Else it is our own.
                self.send(MISSED, protocol, segment[:2] + source)
        elif source == socket.inet_aton(SELF) and not is_loopback(target) and endpoint not in self.listeners:
            self.knock(endpoint, segment[:2], packet)

    def knock(self, endpoint: bytes, source_port: bytes, syn: bytes) -> None:
        if len(self.knocks) < MAX_LOOKUPS:
            self.knocks.setdefault(endpoint, {})[source_port] = syn
            self.send(MISSED, socket.IPPROTO_TCP, endpoint)

    def decided(self, endpoint: bytes, allowed: bool) -> None:
        self.attend()  # A SYN that came before the listener must not be taken for one that reached it.
        try:
            if allowed and endpoint not in self.listeners:
                self.listen(endpoint)
            elif not allowed and endpoint in self.listeners:
                self.discard(self.listeners.pop(endpoint))
        finally:
            for syn in self.knocks.pop(endpoint, {}).values():
                packet = answer_syn(syn, endpoint in self.listeners)
                self.raw.sendto(packet, (socket.inet_ntoa(packet[16:20]), 0))

    def accept(self, listener: socket.socket) -> None:
        sock, _ = listener.accept()
        if len(self.streams) >= MAX_STREAMS:
            self.send(MISSED, CROWDED, pack(sock.getsockname()))
            sock.close()
        else:
            self.send(OPEN, Stream(self, self.next_number(), sock).number, pack(sock.getsockname()))

    def listen(self, endpoint: bytes) -> None:
        family = socket.AF_INET if len(endpoint) == 6 else socket.AF_INET6
        sock = socket.socket(family, socket.SOCK_STREAM | socket.SOCK_NONBLOCK)
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)  # One address and the wildcard may share a port.
        sock.setsockopt(socket.IPPROTO_IP, IP_FREEBIND, 1)
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b"lo")
        if family == socket.AF_INET6:
            sock.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 1)
        sock.bind((socket.inet_ntop(family, endpoint[2:]), int.from_bytes(endpoint[:2], "big")))
        sock.listen(MAX_STREAMS)
        self.listeners[endpoint] = sock
        self.serve(sock, self.accept)

    def dial(self, number: int, port: int) -> None:
        for host in ("127.0.0.1", "::1"):
            try:  # On loopback only a full backlog makes this wait.
                Stream(self, number, socket.create_connection((host, port), timeout=0.2))
            except OSError:
                continue
            self.send(DIAL, number)
            return
        self.send(RESET, number)

    def obey(self, kind: int, number: int, payload: bytes) -> None:
        if kind == ANSWER:
            query, peer = self.lookups.pop(number)
            self.dns.sendto(answer(query, payload), peer)
        elif kind in (LISTEN, UNLISTEN):
            self.decided(payload, kind == LISTEN)
        elif kind == DIAL:
            self.dial(number, int.from_bytes(payload, "big"))
        elif kind == PING:
            self.attend()
            self.send(PING, number)
        elif DATA <= kind <= CREDIT and number in self.streams:
            self.streams[number].receive(kind, payload)

    def attend(self) -> None:
        for fd, _ in self.poll.poll(0):
            if fd in self.handlers:
                self.handlers[fd][1]()

    def take_frames(self) -> None:
        while len(self.inbox) >= HEADER.size:
            kind, number, size = HEADER.unpack_from(self.inbox)
            end = HEADER.size + size
            if len(self.inbox) < end:
                return
            payload = bytes(self.inbox[HEADER.size : end])
            del self.inbox[:end]
            try:
                self.obey(kind, number, payload)
            except OSError:  # The program has the port, or there is no IPv6.
                if kind not in (LISTEN, UNLISTEN, ANSWER):
                    raise

    def run(self) -> None:
        """Always reads stdin, so the daemon may wait for its own writes without deadlock."""
        os.set_blocking(1, False)
        while True:
            sources = [0, self.poll.fileno()] if len(self.outbox) < MAX_BACKLOG else [0]
            readable, _, _ = select.select(sources, [1] if self.outbox else [], [])
            if 0 in readable:
                data = os.read(0, WINDOW)
                if not data:
                    return
                self.inbox += data
                self.take_frames()
            if self.poll.fileno() in readable:
                self.attend()
            if self.outbox:
                try:
                    del self.outbox[: os.write(1, self.outbox)]
                except BlockingIOError:
                    continue


def main() -> int:
    step = "setting up loopback (needs NET_ADMIN)"
    try:
        require_empty_namespace()
        make_every_address_local()
        free_low_ports()
        step = "watching loopback (needs NET_RAW)"
        watchers, raw = [watch(0x0800, 9, 20), watch(0x86DD, 6, 40)], injector()
        step = "dropping privileges"
        resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
        capabilities = drop_privileges()
        step = "listening (needs Linux 5.7 and net.ipv4.ip_unprivileged_port_start=0)"
        door = Door(watchers, raw)
    except OSError as error:
        text = f"{step}: {error}".encode()
        os.write(1, HEADER.pack(FAILED, 0, len(text)) + text)
        return 1
    door.send(READY, 0, capabilities)
    try:
        door.run()
    except ConnectionError:
        return 0
    return 0


if __name__ == "__main__":
    sys.exit(main())
