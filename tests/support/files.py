"""Files that are not what they should be, and the means to write others by hand."""

import io
import zipfile

LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"0" * 64 + b"\nsize 9\n"
WEB_PAGE = b"\xef\xbb\xbf\n<!DOCTYPE html><html><title>Not found</title></html>"


def archive(member, contents=b"x"):
    with zipfile.ZipFile(data := io.BytesIO(), "w") as file:
        file.writestr(member, contents)
    return data.getvalue()


CHECKPOINT = archive("model/data.pkl")


def varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def field(number, size):
    """What comes before the `size` bytes of a protocol buffer's field."""
    return varint(number << 3 | 2) + varint(size)
