#!/usr/bin/env python3
"""Verify a bundle by docs/seals.md alone, sharing no code with `tasktrail verify`.

Usage: verify_bundle.py BUNDLE TRUST_FILE
Needs protoc and the packages protobuf and cryptography. "Rule N" refers to that page.
"""

import functools
import hashlib
import re
import subprocess
import sys
import zlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey
from google.protobuf import (  # type: ignore[import-untyped]
    descriptor_pb2,
    descriptor_pool,
    message,
    message_factory,
    unknown_fields,
)

VERDICTS = "tampered untrusted missing reordered expired lost silent unsealed complete".split()
CONTROL = 4
LAYERS = {2: 2, 3: 3, 4: 1, 5: CONTROL}  # By a kind's field number, divided by 16.
EMPTY_CHAIN = (0, "00" * 32)
MAX_RECORD = 16 << 20

Trust = set[tuple[str, str]]  # A key, and its host or "" for any.


@dataclass
class Stream:
    records: list[tuple[bytes, Any]] = field(default_factory=list)
    seals: list[Any] = field(default_factory=list)  # The valid ones.
    begun: list[Any] = field(default_factory=list)
    ended: list[Any] = field(default_factory=list)
    pruned: int = 0
    findings: set[str] = field(default_factory=set)
    expired_hole: bool = False

    @property
    def first(self) -> Any:
        return self.records[0][1]

    @property
    def task(self) -> str:
        return str((self.first if self.records else (self.begun + self.ended)[0]).task)

    def holes(self) -> list[tuple[int, int]]:
        seqs = sorted({0, *(event.seq for _, event in self.records)})
        return [(a + 1, b - 1) for a, b in zip(seqs, seqs[1:], strict=False) if b > a + 1]

    def whole_since(self, time: int) -> bool:
        holes = self.holes()
        starts = [s for s in self.seals if s.seq > holes[-1][1]] if holes else [self.first]
        return bool(starts) and starts[0].time <= time


@functools.cache
def event_class() -> Any:
    schemas = Path(__file__).resolve().parent.parent / "schemas"
    command = ["protoc", f"-I{schemas}", "-o/dev/stdout", "tasktrail/v1/event.proto"]
    files = subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout
    pool = descriptor_pool.DescriptorPool()
    pool.Add(descriptor_pb2.FileDescriptorSet.FromString(files).file[0])
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("tasktrail.v1.Event"))


def read_trust(path: Path) -> Trust:
    trust = set()
    for number, line in enumerate(path.read_bytes().decode("utf-8-sig").split("\n"), 1):
        if text := re.sub(r"(^|\s)#.*", "", line).strip():
            if not (match := re.fullmatch(r"ed25519\s+([0-9a-fA-F]{64})(?:\s+(.*))?", text)):
                raise ValueError(f"{path}:{number}: expected ed25519 KEY [HOST]")
            trust.add((match[1].lower(), match[2] or ""))
    return trust


def is_partial(data: bytes) -> bool:
    """Read the gzip header's comment, and refuse a file that is no bundle of version 1."""
    if len(data) < 10 or data[:3] != b"\x1f\x8b\x08":
        raise ValueError("the bundle does not start with a gzip header")
    flags, rest = data[3], data[10:]
    if flags & 4:
        rest = rest[2 + int.from_bytes(rest[:2], "little") :]
    if flags & 8:
        rest = rest.partition(b"\0")[2]
    comment = rest.partition(b"\0")[0] if flags & 16 else b""
    if (match := re.match(rb"tasktrail bundle (\d+)", comment)) and int(match[1]) > 1:
        raise ValueError(f"the bundle has the newer version {int(match[1])}")
    return comment == b"tasktrail bundle 1 partial"


def read_records(data: bytes, streams: dict[str, Stream]) -> bool:
    """Sort the records into streams. False where the file is damaged."""
    inflater = zlib.decompressobj(wbits=31)
    try:
        body = inflater.decompress(data)
    except zlib.error:
        return False
    intact, at = inflater.eof and not inflater.unused_data, 0
    while at < len(body):
        if not (varint := re.match(rb"[\x80-\xff]{0,9}[\0-\x7f]", body[at : at + 10])):
            return False
        size = sum((byte & 127) << 7 * i for i, byte in enumerate(varint[0]))
        at += varint.end() + size
        if size > MAX_RECORD or at > len(body):
            return False
        record = body[at - size : at]
        try:
            event = event_class().FromString(record)
        except message.DecodeError:
            event = None
        if event is not None and event.stream and event.seq:
            streams.setdefault(event.stream, Stream()).records.append((record, event))
        else:
            intact = False
    return intact


def layer_fits(event: Any) -> bool:
    numbers = [known.number for known, _ in event.ListFields()]
    numbers += [unknown.field_number for unknown in unknown_fields.UnknownFieldSet(event)]
    return all(LAYERS[n // 16] == event.layer for n in numbers if n // 16 in LAYERS)


def seal_is_valid(record: bytes, event: Any) -> bool:
    seal, counts = event.seal, [chain.count for chain in event.seal.chains]
    tail = re.fullmatch(rb"\xfa\x07\x80\x01([0-9a-f]{128})", record[-132:])
    if not tail or seal.version != 1 or not re.fullmatch("[0-9a-f]{64}", seal.key):
        return False
    try:
        key = Ed25519PublicKey.from_public_bytes(bytes.fromhex(seal.key))
        key.verify(bytes.fromhex(tail[1].decode()), b"tasktrail seal v1\n" + record[:-132])
    except InvalidSignature:
        return False
    layers = {chain.layer for chain in seal.chains}
    return len(layers) == len(counts) and all(counts) and sum(counts) == event.seq - 1


def check_records(stream: Stream, trust: Trust) -> list[Any]:
    """Rules 1 to 5. Returns the heartbeats whose notes count."""
    chains: dict[int, tuple[int, str]] = {}
    seq, skipped, closed, previous = 0, False, False, ""
    pending: list[Any] = []
    counted = []
    seqs = [event.seq for _, event in stream.records]
    if seqs != sorted(set(seqs)):
        stream.findings.add("tampered")
    # Chains go in order of seq. Of two records with one seq, the first in the file counts.
    by_seq = {pair[1].seq: pair for pair in reversed(stream.records)}
    stream.records = [by_seq[number] for number in sorted(by_seq)]
    for record, event in stream.records:
        kind = event.WhichOneof("kind")
        same = all(
            getattr(event, name) == getattr(stream.first, name)
            for name in ("task", "user", "agent", "host")
        )
        valid = kind == "seal" and seal_is_valid(record, event)
        if closed or not same or not layer_fits(event):
            stream.findings.add("tampered")
        skipped, seq = skipped or event.seq > seq + 1, event.seq
        if valid:
            sealed = {chain.layer: (chain.count, chain.head) for chain in event.seal.chains}
            for layer in {CONTROL, *chains, *sealed}:
                ours, theirs = chains.get(layer, EMPTY_CHAIN), sealed.get(layer, EMPTY_CHAIN)
                if skipped and ours[0] < theirs[0]:
                    continue
                if ours != theirs or (layer == CONTROL and event.seal.previous != previous):
                    stream.findings.add("tampered")
                elif layer == CONTROL:
                    counted += pending
            if not trust & {(event.seal.key, ""), (event.seal.key, stream.first.host)}:
                stream.findings.add("untrusted")
            stream.seals.append(event)
            chains, pending, skipped, closed = sealed, [], False, closed or event.seal.last
            previous = hashlib.sha256(record).hexdigest()
        elif kind == "seal":
            stream.findings.add("tampered")
        elif kind == "gap":
            stream.findings.add("lost")
        elif kind in ("heartbeat", "host_stop"):
            pending.append(getattr(event, kind))
        count, head = chains.get(event.layer, EMPTY_CHAIN)
        link = head.encode() if not re.fullmatch("[0-9a-f]{64}", head) else bytes.fromhex(head)
        link += len(record).to_bytes(8, "big") + record
        chains[event.layer] = (count + 1, hashlib.sha256(link).hexdigest())
    return counted


def judge_hole(stream: Stream, hole: tuple[int, int], partial: bool, forgotten: bool) -> None:
    """Rule 6. `forgotten`: the notes about this task may have expired themselves."""
    if stream.pruned >= hole[1] or (hole[0] == 1 and (forgotten or partial)):
        stream.findings.add("expired")
        stream.expired_hole = True
    else:
        stream.findings.add("missing" if partial else "tampered")


def check_task(task: Stream, hosts: list[Stream], partial: bool, alone: bool) -> None:
    """Rules 6 to 10."""
    if not task.records:
        expired = task.ended and task.pruned >= task.ended[-1].last_seq
        task.findings.add("expired" if expired else "missing")
        return
    first, (record, final), holes = task.first, task.records[-1], task.holes()
    hosts = [host for host in hosts if host.first.host == first.host]
    closed = any(event.seal.last for event in task.seals)
    for note in task.begun + task.ended:
        if (note.task, note.user, note.agent) != (first.task, first.user, first.agent):
            task.findings.add("tampered")
    ending = (final.seq, hashlib.sha256(record).hexdigest())
    for note in task.ended:
        if not closed and final.seq < note.last_seq:
            holes.append((final.seq + 1, note.last_seq))
        elif not closed or ending != (note.last_seq, note.last_seal):
            task.findings.add("tampered")
    for hole in holes:
        judge_hole(task, hole, partial, not task.begun and any(h.expired_hole for h in hosts))
    if not task.ended and not closed:
        task.findings.add("unsealed")
    if not task.ended and (closed or not task.begun):
        sound = [host for host in hosts if not host.findings & {"tampered", "missing"}]
        if not partial and first.seq == 1 and any(h.whole_since(first.time) for h in sound):
            task.findings.add("tampered")
        elif not alone:
            task.findings.add("missing")


def worst(findings: set[str]) -> str:
    return min(findings, key=VERDICTS.index, default="complete")


def exit_code(verdict: str) -> int:
    return {"complete": 0, "tampered": 4}.get(verdict, 3)


def verify(bundle: Path, trust_file: Path) -> tuple[str, dict[str, tuple[str, str]]]:
    """The verdict of the whole, and each stream's task and verdict."""
    trust, data = read_trust(trust_file), bundle.read_bytes()
    partial = is_partial(data)
    streams: dict[str, Stream] = {}
    findings = set() if read_records(data, streams) else {"tampered"}
    hosts = [stream for stream in streams.values() if stream.task.startswith("@")]
    for stream in list(streams.values()):
        beats = check_records(stream, trust)
        for beat in beats if stream.task.startswith("@") else []:
            for note in beat.begun:
                streams.setdefault(note.stream, Stream()).begun.append(note)
            for note in beat.ended:
                streams.setdefault(note.stream, Stream()).ended.append(note)
            for note in beat.pruned:
                named = streams.setdefault(note.stream, Stream())
                named.pruned = max(named.pruned, note.last_seq)
    streams = {name: s for name, s in streams.items() if s.records or s.begun or s.ended}
    tasks = [stream for stream in streams.values() if not stream.task.startswith("@")]
    for host in hosts:
        for hole in host.holes():
            judge_hole(host, hole, partial, forgotten=False)
        if not host.seals or host.seals[-1] is not host.records[-1][1]:
            host.findings.add("unsealed")
    for task in tasks:
        check_task(task, hosts, partial, alone=len(streams) == 1)
    findings = findings.union(*(s.findings for s in streams.values()), [] if tasks else ["missing"])
    return worst(findings), {name: (s.task, worst(s.findings)) for name, s in streams.items()}


def main(arguments: list[str]) -> int:
    if len(arguments) != 2:
        print(__doc__, file=sys.stderr)
        return 2
    try:
        whole, streams = verify(Path(arguments[0]), Path(arguments[1]))
    except (OSError, ValueError) as error:
        print(f"verify_bundle: {error}", file=sys.stderr)
        return 1
    for name, (task, verdict) in streams.items():
        print(verdict, ascii(task), ascii(name))
    print(whole, "as a whole")
    return exit_code(whole)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
