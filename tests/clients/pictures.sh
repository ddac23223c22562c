#!/usr/bin/env bash
# Makes pictures, PDFs and videos in the current folder, with real tools.
# Each is shown 240 wide and 160 high, with quarters of red and green over blue and white, unless its name says otherwise.
set -euo pipefail

python3 - <<'PYTHON'
from PIL import Image, ImageCms

picture = Image.new("RGB", (240, 160), "white")
for colour, corner in [("red", (0, 0)), ("lime", (120, 0)), ("blue", (0, 80))]:
    picture.paste(Image.new("RGB", (120, 80), colour), corner)
for kind in ["jpg", "png", "webp", "gif", "bmp", "tif", "pdf"]:
    picture.save(f"plain.{kind}")
picture.save("progressive.jpg", progressive=True)
picture.save("lzw.tif", compression="tiff_lzw")
picture.convert("YCbCr").save("jpeg.tif", compression="jpeg")
picture.quantize(16).save("palette.tif")
for kind in ["jpg", "tif"]:
    picture.convert("CMYK").save(f"cmyk.{kind}")
ImageCms.buildTransform(*map(ImageCms.createProfile, ["sRGB", "LAB"]), "RGB", "LAB").apply(picture).save("lab.tif")
clear = picture.convert("RGBA")
clear.paste((0, 0, 0, 0), (120, 80, 240, 160))
for kind in ["png", "tif", "webp"]:
    clear.save(f"transparent.{kind}")
picture.quantize(16).save("palette.bmp")
picture.transpose(Image.Transpose.ROTATE_90).save("sideways.pdf")

scanned = Image.Exif()
scanned.get_ifd(0x8769).update({0x9004: "2026:02:28 16:02:11", 0x9012: "+08:00"})
picture.save("dated-scan.jpg", exif=scanned)
xmp = b"<x:xmpmeta><photoshop:DateCreated>2026-02-28T16:02:11.5+08:00</photoshop:DateCreated></x:xmpmeta>"
for kind in ["jpg", "webp"]:
    picture.save(f"dated-xmp.{kind}", xmp=xmp)
picture.save("dated-xmp.tif", tiffinfo={700: xmp})

with open("plain.jpg", "rb") as file:
    plain = file.read()
for name, variant in [("stray-bytes", plain.replace(b"\xff\xdb", b"\0\0\0\xff\xdb", 1)), ("no-end", plain[:-2])]:
    with open(f"{name}.jpg", "wb") as file:
        file.write(variant)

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
tiffcp -c g4 -t -w 128 -l 64 fax-raw.tif fax-g4-tiled.tif
tiffcp -c g3:2d -8 fax-raw.tif fax-g3-2d-big.tif
tiffcp -8 -B -c packbits plain.tif big.tif
tiffcp -p separate -t -w 64 -l 48 -c lzw:2 plain.tif planar-tiled.tif
tiffcp -c jpeg:95 -r 32 plain.tif jpeg-strips.tif
tiffcp -c jpeg:r:95 -t -w 64 -l 64 plain.tif jpeg-rgb-tiled.tif
python3 "$(dirname "$0")/handmade.py"

vips tiffsave plain.png pyramid.tif --pyramid --tile --tile-width 32 --tile-height 32
vips colourspace plain.png floating.tif scrgb
for kind in jpg png tif heic; do
    vips icc_transform plain.png "wide-gamut.${kind}[Q=95]" p3 --input-profile srgb
done
for kind in avif jxl jp2; do
    vips copy plain.png "foreign.${kind}[Q=90]"
done

jpegtran -arithmetic -outfile arithmetic.jpg plain.jpg
jpegtran -restart 1 -outfile restarts.jpg plain.jpg
cjpeg -rgb -outfile rgb.jpg plain.bmp
cjpeg -sample 4x1 -outfile four-to-one.jpg plain.bmp

qpdf --rotate=+90 sideways.pdf upright.pdf
qpdf --encrypt '' owner 256 -- --object-streams=generate plain.pdf restricted.pdf
pdftocairo -pdf plain.pdf cairo.pdf
rm sideways.pdf

convert() { ffmpeg -v error -y "$@"; }
convert -i plain.png -pix_fmt rgb48be deep.png
convert -i plain.png -pix_fmt rgb48le deep.tif
tiffcp -B -c zip:2 deep.tif deep-predicted.tif
convert -i plain.png -pix_fmt yuv420p ycbcr.tif
convert -i plain.png -pix_fmt rgb565 sixteen-bits.bmp
{
    heif-enc -q 90 -t 64 -o plain.heic plain.png
    heif-enc -L -o lossless.heic plain.png
    heif-enc -q 90 -b 10 -o deep.heic deep.png
    heif-enc -q 90 --full_range_flag 0 -o limited.heic plain.png
    heif-enc -q 90 -o transparent.heic transparent.png
} >/dev/null
convert -loop 1 -i plain.png -t 4 -r 10 -pix_fmt yuv420p -metadata creation_time=2026-02-28T08:02:11Z moov-last.mp4
convert -i moov-last.mp4 -c:v libvpx -b:v 200k clip.webm
convert -i moov-last.mp4 -vf transpose=clock sideways.mp4
convert -i sideways.mp4 -c copy -metadata:s:v rotate=90 upright.mov
rm sideways.mp4

record() { convert -loop 1 -i plain.png -t 4 -r 25 -pix_fmt yuv420p -q:v 2 "$@"; }
narrow=(-vf scale=160:160 -aspect 3:2)
hevc=(-c:v libx265 -x265-params log-level=none)
convert -framerate 0.25 -i plain.png -pix_fmt yuv420p one-frame.mp4
record dashcam.avi
record -c:v mpeg4 phone.3gp
record -movflags frag_keyframe+empty_moov -g 25 fragments.mp4
record -c:v libx264 -mpegts_m2ts_mode 1 "${narrow[@]}" camcorder.mts
record "${hevc[@]}" dashcam.ts
record -c:v mpeg2video disc.vob
record -c:v mpeg1video old.mpg
record "${narrow[@]}" narrow.mkv
record "${narrow[@]}" -brand MSNV narrow.mp4
record -vf format=gbrp,zscale=pin=bt709:tin=bt709:p=bt2020:t=smpte2084:m=bt2020nc:r=tv:npl=203,format=yuv420p10 \
    -pix_fmt yuv420p10 "${hevc[@]}" -color_primaries bt2020 -color_trc smpte2084 -colorspace bt2020nc hdr.mp4
