"""Mutations that know nothing of a format."""

from random import Random

# The numbers at which counts, offsets and sizes go wrong.
EDGES = (0, 1, -1, 2, -2, 3, 4, 5, 7, 8, 127, 128, 255, 256, 65535, 65536, 2**24, 2**30, 2**31 - 1, -(2**31))


def damaged(random: Random, data: bytes) -> bytes:
    """The bytes with a few of them changed, cut out or repeated."""
    result = bytearray(data)
    for _ in range(random.choice((1, 1, 1, 2, 3, 8))):
        if not result:
            break
        at, other, length = random.randrange(len(result)), random.randrange(len(result)), random.randint(1, 16)
        match random.randrange(10):
            case 0 | 1 | 2:
                result[at] ^= 1 << random.randrange(8)
            case 3 | 4:
                result[at] = random.randrange(256)
            case 5 | 6:
                result[at & ~3 : (at & ~3) + 4] = random.choice(EDGES).to_bytes(4, "little", signed=True)
            case 7:
                result[at : at + length] = result[other : other + length]
            case 8:
                result[at:at] = result[other : other + length]
            case _:
                del result[at : random.choice((at + length, len(result)))]
    return bytes(result)
