"""Writes the kinds of plain.png that no installed tool does, into the current folder."""

import io
import struct
import subprocess
from pathlib import Path

from PIL import Image

PICTURE = Image.open("plain.png")


def jpeg_segments(picture: Image.Image) -> tuple[list[bytes], bytes]:
    """Returns the segments of a picture's JPEG, and its scan."""
    picture.save(coded := io.BytesIO(), "JPEG", quality=95, subsampling="4:2:0")
    rest, segments = coded.getvalue()[2:-2], list[bytes]()
    while not segments or segments[-1][1] != 0xDA:
        end = 2 + int.from_bytes(rest[2:4], "big")
        segments.append(rest[:end])
        rest = rest[end:]
    return segments, rest


def write_tiff(name: str, tags: dict[int, list[int] | list[bytes]]) -> None:
    """Big-endian, with every value as a long. Bytes are stored, and their offsets are the values."""
    heap = bytearray(8)

    def stored(value: int | bytes) -> int:
        if isinstance(value, int):
            return value
        heap.extend(value)
        return len(heap) - len(value)

    table = b""
    for tag, values in sorted(({256: [240], 257: [160]} | tags).items()):
        numbers = b"".join(stored(value).to_bytes(4, "big") for value in values)
        table += struct.pack(">HHI", tag, 4, len(values))
        table += numbers if len(values) == 1 else stored(numbers).to_bytes(4, "big")
    heap[:8] = b"MM\0*" + len(heap).to_bytes(4, "big")
    Path(name).write_bytes(heap + (len(table) // 12).to_bytes(2, "big") + table + bytes(4))


def old_jpegs() -> None:
    common: dict[int, list[int] | list[bytes]] = {258: [8, 8, 8], 259: [6], 262: [6], 277: [3], 512: [1], 530: [2, 2]}
    segments, scan = jpeg_segments(PICTURE)
    header = b"\xff\xd8" + b"".join(segments)
    write_tiff("old-jpeg-whole.tif", common | {273: [header + scan + b"\xff\xd9"]})
    strips = [jpeg_segments(PICTURE.crop((0, top, 240, top + 32)))[1] for top in range(0, 160, 32)]
    common |= {273: strips, 278: [32], 279: [len(strip) for strip in strips]}
    write_tiff("old-jpeg-header.tif", common | {513: [header], 514: [len(header)]})

    def tables(marker: int, kind: int) -> list[bytes]:
        luma, chroma = (segment[5:] for segment in segments if segment[1] == marker and segment[4] >> 4 == kind)
        return [luma, chroma, chroma]

    write_tiff("old-jpeg-tags.tif", common | {519: tables(0xDB, 0), 520: tables(0xC4, 0), 521: tables(0xC4, 1)})


def odd_depths() -> None:
    bits = "".join(("1" if sample else "0") * 10 for sample in PICTURE.tobytes())
    write_tiff("ten-bits.tif", {258: [10] * 3, 262: [2], 273: [int(bits, 2).to_bytes(len(bits) // 8, "big")], 277: [3]})
    quarters = b"\x00" * 30 + b"\x55" * 30, b"\xaa" * 30 + b"\xff" * 30
    palette = [255, 0, 0, 255, 0, 255, 0, 255, 0, 0, 255, 255]
    write_tiff("short-palette.tif", {258: [2], 262: [3], 273: [quarters[0] * 80 + quarters[1] * 80], 320: palette})


def bitmaps() -> None:
    rows = [PICTURE.crop((0, y, 240, y + 1)) for y in range(160)]

    def write(name: str, header: bytes, pixels: bytes) -> None:
        start = 14 + len(header)
        Path(name).write_bytes(struct.pack("<2sI4xI", b"BM", start + len(pixels), start) + header + pixels)

    write(
        "os2.bmp", struct.pack("<I4H", 12, 240, 160, 1, 24), b"".join(row.tobytes("raw", "BGR") for row in rows[::-1])
    )
    masks = struct.pack("<4I", 0xFF0000, 0xFF00, 0xFF, 0xFF000000)
    header = struct.pack("<IiiHHI20x", 108, 240, -160, 1, 32, 3) + masks + bytes(52)
    write("downwards-unused-alpha.bmp", header, b"".join(row.tobytes("raw", "BGRX") for row in rows))


def box(kind: bytes, *parts: bytes) -> bytes:
    return (8 + sum(map(len, parts))).to_bytes(4, "big") + kind + b"".join(parts)


def tiled_heic() -> None:
    """As from an upright phone: two tiles that hold the picture on its side, with a margin that is cropped."""
    canvas = Image.new("RGB", (192, 384))
    canvas.paste(PICTURE.transpose(Image.Transpose.ROTATE_270), (16, 16))
    files = []
    for top in 0, 192:
        canvas.crop((0, top, 192, top + 192)).save("tile.png")
        subprocess.run(["heif-enc", "-q", "90", "-o", "tile.heic", "tile.png"], check=True, capture_output=True)
        files.append(Path("tile.heic").read_bytes())
    Path("tile.png").unlink()
    Path("tile.heic").unlink()
    start = files[0].index(b"hvcC") - 4
    configuration = files[0][start : start + int.from_bytes(files[0][start : start + 4], "big")]
    items = [struct.pack(">4BHH", 0, 0, 1, 0, 192, 272), *(file[file.index(b"mdat") + 4 :] for file in files)]
    brand = box(b"ftyp", b"heic", bytes(4), b"mif1")
    offsets = [len(brand) + 8 + sum(map(len, items[:number])) for number in range(3)]
    sizes = [box(b"ispe", struct.pack(">4xII", 192, height)) for height in (192, 272)]
    crop = box(b"clap", struct.pack(">8I", 160, 1, 240, 1, 0, 1, 0, 1))
    links = struct.pack(">4xI", 3) + b"\0\1\3\3\x84\x85" + b"\0\2\2\x81\2" + b"\0\3\2\x81\2"
    kinds = [box(b"infe", struct.pack(">B3xH2x4sx", 2, n, b"grid" if n == 1 else b"hvc1")) for n in (1, 2, 3)]
    places = [struct.pack(">3H2I", n + 1, 0, 1, offsets[n], len(items[n])) for n in range(3)]
    meta = box(
        b"meta",
        bytes(4),
        box(b"hdlr", bytes(8), b"pict", bytes(13)),
        box(b"pitm", bytes(5), b"\1"),
        box(b"iloc", bytes(4), b"\x44\0\0\3", *places),
        box(b"iinf", bytes(5), b"\3", *kinds),
        box(b"iref", bytes(4), box(b"dimg", struct.pack(">4H", 1, 2, 2, 3))),
        box(b"iprp", box(b"ipco", configuration, *sizes, crop, box(b"irot", b"\1")), box(b"ipma", links)),
    )
    Path("tiled-cropped-upright.heic").write_bytes(brand + box(b"mdat", *items) + meta)


old_jpegs()
odd_depths()
bitmaps()
tiled_heic()
