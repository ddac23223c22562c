#!/usr/bin/env bash
# Makes pictures and videos in the current folder, with real tools.
# Each is shown 240 wide and 160 high, with quarters of red and green over blue and white, unless its name says otherwise.
set -euo pipefail

python3 - <<'PYTHON'
from PIL import Image

picture = Image.new("RGB", (240, 160), "white")
for colour, corner in [("red", (0, 0)), ("lime", (120, 0)), ("blue", (0, 80))]:
    picture.paste(Image.new("RGB", (120, 80), colour), corner)
for kind in ["jpg", "png", "webp", "gif", "bmp", "tif"]:
    picture.save(f"plain.{kind}")
picture.save("progressive.jpg", progressive=True)
picture.save("lzw.tif", compression="tiff_lzw")
picture.convert("YCbCr").save("jpeg.tif", compression="jpeg")
picture.quantize(16).save("palette.tif")
for kind in ["jpg", "tif"]:
    picture.convert("CMYK").save(f"cmyk.{kind}")
clear = picture.convert("RGBA")
clear.paste((0, 0, 0, 0), (120, 80, 240, 160))
clear.save("transparent.png")

undo = Image.Transpose
for orientation, turn in [(2, undo.FLIP_LEFT_RIGHT), (3, undo.ROTATE_180), (5, undo.TRANSPOSE), (6, undo.ROTATE_90), (8, undo.ROTATE_270)]:
    exif = Image.Exif()
    exif[0x0112] = orientation
    exif.get_ifd(0x8769).update({0x9003: "2026:02:28 16:02:11", 0x9011: "+08:00"})
    for kind in ["jpg", "png", "webp"]:
        picture.transpose(turn).save(f"turned-{orientation}.{kind}", exif=exif)
    picture.transpose(turn).save(f"turned-{orientation}.tif", tiffinfo={274: orientation})

# Page n is black in its nth quarter.
pages = [Image.new("1", (240, 160), 1) for _ in range(3)]
for page, corner in zip(pages, [(0, 0), (120, 0), (0, 80)]):
    page.paste(0, (*corner, corner[0] + 120, corner[1] + 80))
pages[0].save("fax-raw.tif", save_all=True, append_images=pages[1:])
pages[0].save("fax-huffman.tif", save_all=True, append_images=pages[1:], compression="tiff_ccitt")
PYTHON

tiffcp -c g4 fax-raw.tif fax-g4.tif
tiffcp -c g4 -f lsb2msb -r 7 -B fax-raw.tif fax-g4-reversed-strips.tif
tiffcp -c g3:1d fax-raw.tif fax-g3.tif
tiffcp -c g3:2d:fill -f lsb2msb fax-raw.tif fax-g3-2d-reversed.tif
tiffcp -p separate plain.tif planar.tif
tiffcp -t -w 64 -l 64 -c zip plain.tif tiled.tif

convert() { ffmpeg -v error -y "$@"; }
convert -i plain.png -pix_fmt rgb48be deep.png
convert -i plain.png -pix_fmt rgb48le deep.tif
convert -loop 1 -i plain.png -t 4 -r 10 -pix_fmt yuv420p -metadata creation_time=2026-02-28T08:02:11Z moov-last.mp4
convert -i moov-last.mp4 -c:v libvpx -b:v 200k clip.webm
convert -i moov-last.mp4 -vf transpose=clock sideways.mp4
convert -i sideways.mp4 -c copy -metadata:s:v rotate=90 upright.mov
rm sideways.mp4
