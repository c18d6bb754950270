"""Builds tensor files byte by byte, for what no library would write or what must stay sparse."""

import io
import json
import struct
import zlib


def identity_model(shape, element="f64"):
    """Its output "y" is its input "x"."""
    kind = "tensor<" + "x".join([*map(str, shape), element]) + ">"
    return f'func.func @main() {{\n%x = nn.input "x" : {kind}\nnn.output "y" %x : {kind}\nreturn }}'


def safetensors_bytes(header, data=b""):
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + data


def npy_bytes(dictionary, data=b"", version=(2, 0)):
    text = dictionary.encode() + b"\n"
    length = struct.pack("<H" if version[0] == 1 else "<I", len(text))
    return b"\x93NUMPY" + bytes(version) + length + text + data


def npy_header(descriptor, shape):
    return npy_bytes(repr({"descr": descriptor, "fortran_order": False, "shape": shape}))


def deflated_zeros(start, mebibytes):
    """A raw stream of `start` and that many zeros, made without compressing them all."""
    packer = zlib.compressobj(wbits=-15)
    head = packer.compress(start) + packer.flush(zlib.Z_FULL_FLUSH)
    block = packer.compress(bytes(1 << 20)) + packer.flush(zlib.Z_FULL_FLUSH)
    return head + block * mebibytes + packer.flush()


def zip_bytes(members):
    """From (name, raw stream, the size that it claims). Every checksum is 0."""
    body = directory = b""
    for name, stream, size in members:
        facts = struct.pack("<HHIIIIHH", 0, 8, 0, 0, len(stream), size, len(name), 0)
        place = struct.pack("<HHHII", 0, 0, 0, 0, len(body))
        directory += b"PK\1\2\x14\0\x14\0" + facts + place + name.encode()
        body += b"PK\3\4\x14\0" + facts + name.encode() + stream
    count = len(members)
    end = struct.pack("<HHHHIIH", 0, 0, count, count, len(directory), len(body), 0)
    return body + directory + b"PK\5\6" + end


def manifest_text(tensors=(), **fields):
    """Of version 1, which needs no checksum of itself."""
    counts = {"version": 1, "generation": 1, "step": 0, "data_position": 0}
    return json.dumps({"format": "meshwright-checkpoint", **counts, "tensors": tensors, **fields})


class SparseFile(io.FileIO):
    """Leaves a hole for each long write of zeros."""

    def write(self, data):
        if len(data) < 4096 or bytes(data) != bytes(len(data)):
            return super().write(data)
        self.truncate(self.seek(len(data), io.SEEK_CUR))
        return len(data)
