"""The wire format of Protocol Buffers, as far as the container runtime's API needs it."""

_VARINT, _LENGTH_DELIMITED = 0, 2
_FIXED_SIZES = {1: 8, 5: 4}


def field(number: int, value: "bytes | str | int") -> bytes:
    """One encoded field. A message is its fields joined."""
    if isinstance(value, int):
        return _varint(number << 3 | _VARINT) + _varint(value % 2**64)
    data = value.encode() if isinstance(value, str) else value
    return _varint(number << 3 | _LENGTH_DELIMITED) + _varint(len(data)) + data


def map_field(number: int, entries: "dict[str, str]") -> bytes:
    return b"".join(field(number, field(1, key) + field(2, value)) for key, value in sorted(entries.items()))


class Message:
    """A decoded message. A field that is absent has its type's zero value. Damaged data raises ValueError."""

    def __init__(self, data: bytes) -> None:
        self._numbers = {}  # type: dict[int, int]
        self._strings = {}  # type: dict[int, list[bytes]]
        position = 0
        while position < len(data):
            key, position = _read_varint(data, position)
            if key & 7 == _VARINT:
                self._numbers[key >> 3], position = _read_varint(data, position)
            elif key & 7 == _LENGTH_DELIMITED:
                length, position = _read_varint(data, position)
                self._strings.setdefault(key >> 3, []).append(data[position : position + length])
                position += length
            elif key & 7 in _FIXED_SIZES:
                position += _FIXED_SIZES[key & 7]
            else:
                raise ValueError("unknown wire type")
        if position > len(data):
            raise ValueError("the message is cut short")

    def integer(self, number: int) -> int:
        value = self._numbers.get(number, 0)
        return value - 2**64 if value >= 2**63 else value

    def text(self, number: int) -> str:
        return self._strings.get(number, [b""])[-1].decode("utf-8", "replace")

    def message(self, number: int) -> "Message":
        return Message(self._strings.get(number, [b""])[-1])

    def messages(self, number: int) -> "list[Message]":
        return [Message(data) for data in self._strings.get(number, [])]

    def map(self, number: int) -> "dict[str, str]":
        return {entry.text(1): entry.text(2) for entry in self.messages(number)}


def _varint(value: int) -> bytes:
    encoded = bytearray()
    while value > 0x7F:
        encoded.append(value & 0x7F | 0x80)
        value >>= 7
    encoded.append(value)
    return bytes(encoded)


def _read_varint(data: bytes, start: int) -> "tuple[int, int]":
    value = 0
    for count, byte in enumerate(data[start : start + 10]):
        value |= (byte & 0x7F) << 7 * count
        if byte < 0x80:
            return value, start + count + 1
    raise ValueError("the message is cut short")
