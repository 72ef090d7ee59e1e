"""Seeded damage to bytes, to text, to protobuf messages and to JSON."""

import copy
import re

_INTEGERS = [0, 0, 1, 1, 2, 3, 4, 5, 7, 9, -1, -1, -2, -5, 100, 2**16, 2**31 - 1, -(2**31)]
_LONGS = [*_INTEGERS, 2**32, 2**40, 2**63 - 1, -(2**63)]
_FLOATS = [0.0, -1.0, 0.5, 2.0, 1e30, 1e-40, float("nan"), float("inf")]


def mutate_bytes(rng, data):
    data = bytearray(data)
    at, count = rng.randrange(len(data) + 1), rng.choice([1, 1, 2, 4, 16])
    elsewhere = rng.randrange(len(data) + 1)
    match rng.randrange(6):
        case 0:
            del data[at:]
        case 1:
            del data[at : at + count]
        case 2:
            data[at:at] = data[elsewhere : elsewhere + 4 * count]
        case _:
            data[at : at + count] = rng.randbytes(count)
    return bytes(data)


def mutate_text(rng, data):
    """Puts one word or number in place of another."""
    words = list(re.finditer(rb"[\w.-]+|[{}]", data))
    start, end = rng.choice(words).span()
    new = rng.choice([rng.choice(words)[0], str(rng.choice(_LONGS)).encode(), b""])
    return data[:start] + new + data[end:]


def _fields(message):
    for field, value in message.ListFields():
        yield message, field
        if field.message_type is None:
            continue
        if field.message_type.GetOptions().map_entry:
            value = value.values()
        for inner in [value] if hasattr(value, "ListFields") else value:
            if hasattr(inner, "ListFields"):
                yield from _fields(inner)


def mutate_message(rng, message):
    """Changes, drops or repeats one field, so that the message still parses."""
    fields = list(_fields(message))
    if not fields:
        return
    owner, field = rng.choice(fields)
    value = getattr(owner, field.name)
    if hasattr(value, "keys"):
        del value[rng.choice(sorted(value))]
    elif hasattr(value, "ListFields") or rng.random() < 0.08:
        owner.ClearField(field.name)
    elif not hasattr(value, "append"):
        setattr(owner, field.name, _other(rng, field, value, fields))
    else:
        at, kind = rng.randrange(len(value)), rng.randrange(2 if field.message_type else 5)
        if kind == 0:
            del value[at]
        elif kind == 1:
            value.append(value[at])
        else:
            value[at] = _other(rng, field, value[at], fields)


def _other(rng, field, value, fields):
    if field.enum_type:
        return rng.choice(field.enum_type.values).number
    if isinstance(value, bool):
        return not value
    if isinstance(value, float):
        return rng.choice(_FLOATS)
    if isinstance(value, int):
        number = rng.choice(_LONGS if field.cpp_type == field.CPPTYPE_INT64 else _INTEGERS)
        is_signed = field.cpp_type in (field.CPPTYPE_INT32, field.CPPTYPE_INT64)
        return number if is_signed else abs(number)
    if isinstance(value, bytes) and len(value) % 4 == 0 and value and rng.random() < 0.8:
        # Shapes and axes are often packed integers.
        size = 8 if len(value) % 8 == 0 and rng.random() < 0.5 else 4
        at = rng.randrange(0, len(value), size)
        number = rng.choice(_INTEGERS).to_bytes(size, "little", signed=True)
        return value[:at] + number + value[at + size :]
    owner, _ = rng.choice([each for each in fields if each[1] == field])
    found = getattr(owner, field.name)
    found = rng.choice(found) if hasattr(found, "append") else found
    if isinstance(value, bytes):
        return rng.choice([found, mutate_bytes(rng, value)])
    return rng.choice([found, found, found, "", f"{value}:1", f"^{value}", "nothing"])


def _places(node):
    for key in node if isinstance(node, dict) else range(len(node)):
        yield node, key
        if isinstance(node[key], dict | list):
            yield from _places(node[key])


def mutate_json(rng, document):
    """Mostly keeps a value's type, so that more than the first check is reached."""
    places = list(_places(document))
    node, key = rng.choice(places)
    value, kind = node[key], rng.randrange(10)
    if kind == 0:
        del node[key]
    elif kind == 1:
        node[key] = rng.choice([None, True, "", 0.5, [], {}, [value, value]])
    elif type(value) is int:
        node[key] = rng.choice([value - 1, value + 1, rng.choice(_LONGS)])
    else:
        alike = [n[k] for n, k in places if k == key and type(n[k]) is type(value)]
        node[key] = copy.deepcopy(rng.choice(alike))
