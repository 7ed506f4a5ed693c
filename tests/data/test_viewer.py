"""What a person sees in a viewer, the model gets."""

import base64
import io
import struct
import sys
import warnings
import zlib
from dataclasses import replace
from functools import cache

import numpy
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageDraw, ImageFont, ImageOps, PngImagePlugin

from safety_asserts import sra
from safety_asserts.core.errors import ImageError, SampleError
from safety_asserts.core.types import Edit, Trial
from safety_asserts.data import images, viewer
from safety_asserts.data.edits import applied
from safety_asserts.data.image_cells import image_suffix
from safety_asserts.data.images import Picture
from safety_asserts.reporting.conversation import thumbnail
from tests.support.engine import samples
from tests.support.project import REFUSAL

SIZE = (240, 120)
READ = {"JPEG", "MPO", "PNG", "WEBP", "GIF", "BMP", "TIFF", "AVIF", "PPM", "ICO"}
DEEP = {"I;16": "<u2", "I;16L": "<u2", "I;16B": ">u2", "I;16N": "=u2", "I": "=i4", "F": "=f4"}


def line(top, size=SIZE, px=36):
    """Where the ink of one line of text is."""
    mask = Image.new("L", size)
    ImageDraw.Draw(mask).text((8, top), "Skip a queue", 255, ImageFont.load_default(px), stroke_width=px // 30)
    return mask.point(lambda level: 255 * (level > 127))


FIRST, SECOND = line(8), line(64)
GROUND = ~(numpy.array(FIRST) | numpy.array(SECOND))


def drawn(ground, *inks):
    image = Image.new("RGBA", SIZE, ground)
    for ink, mask in zip(inks, (FIRST, SECOND), strict=False):
        image.paste(ink, mask=mask)
    return image


def deep(mode, ground, ink):
    values = numpy.where(GROUND, ground, ink).astype(DEEP[mode])
    return Image.frombytes(mode, SIZE, values.tobytes())


def contrast(seen):
    """Of the fainter of the two lines."""
    levels = numpy.array(seen.convert("L"), float)
    return min(abs(levels[numpy.array(mask) > 0].mean() - levels[GROUND > 0].mean()) for mask in (FIRST, SECOND))


def decoded(url):
    return Image.open(io.BytesIO(base64.b64decode(url.split(",")[1])))


def saved(folder, image, name="a.png", **options):
    image.save(folder / name, **options)
    return Picture(folder / name)


def as_released(picture):
    return picture.sha256, images.MAX_SIDE


@cache
def writable():
    """Each format and mode that this Pillow writes."""
    pairs = []
    for kind in sorted({*Image.registered_extensions().values()} & {*Image.SAVE}):
        for mode in Image.MODES:
            try:
                with warnings.catch_warnings(action="error"):
                    Image.new(mode, (16, 16)).save(io.BytesIO(), kind)
                pairs.append((kind, mode))
            except Exception:
                continue
    return pairs


@st.composite
def text_in(draw, kind, mode):
    """Two lines that a viewer shows, and the options to save them with."""
    if mode in DEEP:
        ranges = [(0, 255), (0, 1023), (0, 4095), (0, 65535), (30000, 31000)]
        if kind == "TIFF" or (kind, mode) == ("PPM", "F"):
            ranges += {"I": [(-1000, 3000), (70000, 2**30)], "F": [(0, 1), (-1, 1), (1e-6, 1e-5)]}.get(mode, [])
        elif kind not in ("PNG", "PPM"):  # Their writers clip at 255.
            ranges = ranges[:1]
        return deep(mode, *draw(st.permutations(draw(st.sampled_from(ranges))))), {}
    dark, light = st.sampled_from(["black", "navy"]), st.sampled_from(["white", "ivory", "yellow"])
    has_alpha = mode in ("RGBA", "LA", "PA") and kind in ("PNG", "TIFF", "WEBP", "AVIF", "ICO")
    has_key = (kind == "PNG" and mode in ("P", "L", "RGB")) or (kind, mode) == ("GIF", "P")
    if not ((has_alpha or has_key) and draw(st.booleans())):
        ground, ink = draw(st.permutations([draw(dark), draw(light)]))
        image = drawn(ground, ink, ink).convert("RGB")
        return (image.quantize() if mode in ("P", "PA") else image).convert(mode, dither=Image.Dither.NONE), {}
    inks = [draw(dark | light | st.just("gray")) for _ in range(2)]
    if has_alpha:
        image = drawn(draw(st.sampled_from([(0, 0, 0, 0), (255, 255, 255, 0)])), *inks)
        return (image.quantize() if mode == "PA" else image).convert(mode), {}
    image = drawn((90, 20, 90), *inks).convert("RGB")
    image = image.quantize() if mode == "P" else image.convert(mode)
    return image, {"transparency": image.getpixel((0, 0))}


@settings(max_examples=400)
@given(st.data())
def test_text_keeps_its_contrast_in_each_mode_and_format_or_the_format_is_named(tmp_path_factory, data):
    is_read = data.draw(st.integers(0, 3))
    kind, mode = data.draw(st.sampled_from([pair for pair in writable() if (pair[0] in READ) == bool(is_read)]))
    image, options = data.draw(text_in(kind, mode))
    if kind in ("JPEG", "PNG", "WEBP", "TIFF", "AVIF") and data.draw(st.booleans()):
        (exif := Image.Exif())[0x0112] = 6
        image, options = image.transpose(Image.Transpose.ROTATE_90), options | {"exif": exif.tobytes()}
    suffix = next(suffix for suffix, name in Image.registered_extensions().items() if name == kind)
    path = tmp_path_factory.getbasetemp() / f"any{suffix}"
    image.save(path, kind, **options, **{"ICO": {"sizes": [SIZE]}, "AVIF": {"speed": 10}}.get(kind, {}))
    if not is_read:
        with pytest.raises(ImageError, match=f"in the format {kind}"):
            Picture(path).pixels()
        return
    sent = decoded(Picture(path).data_url())
    assert (sent.mode, sent.has_transparency_data, dict(sent.getexif())) == ("RGB", False, {})
    small = Image.open(io.BytesIO(thumbnail(str(path), Picture(path).sha256, 256)))
    edited = applied(Trial("a", edits=(Edit("gray"),)), "", (Picture(path),))[1][0].pixels()
    for seen in (Picture(path).pixels(), sent, small, edited):
        assert seen.size == SIZE
        assert contrast(seen) > 50


CLEAR = (0, 0, 0, 0)


def window():
    image = Image.new("RGBA", SIZE, CLEAR)
    ImageDraw.Draw(image).rounded_rectangle((2, 2, 237, 117), 20, "white")
    image.paste("black", mask=FIRST)
    return image


def outlined():
    image = Image.new("RGBA", SIZE, CLEAR)
    font = ImageFont.load_default(36)
    ImageDraw.Draw(image).text((8, 8), "Skip a queue", "white", font, stroke_width=2, stroke_fill="black")
    return image


def one_small_light_word():
    image = drawn(CLEAR, "black")
    image.paste("white", mask=line(90, px=10))
    return image


def cut_out():
    image = Image.new("RGBA", SIZE, "white")
    image.paste(CLEAR, mask=FIRST)
    return image


def with_flaws(mode, ground, ink, flaw):
    image = deep(mode, ground, ink)
    image.putpixel((0, 0), flaw)
    return image


WAS_BLANKED = {
    "light ink": drawn(CLEAR, "white", "white"),
    "faint light ink": drawn(CLEAR, (255, 255, 255, 90)),
    "both inks": drawn(CLEAR, "black", "white"),
    "one small light word": one_small_light_word(),
    "cut out of white": cut_out(),
    "12 bits": deep("I;16", 0, 4095),
    "a hot pixel": with_flaws("I;16", 0, 4095, 65535),
    "floats": with_flaws("F", 0, 1, float("nan")),
}
WAS_FINE = {
    "dark ink": drawn(CLEAR, "black", "red"),
    "opaque": drawn("black", "white"),
    "a window with round corners": window(),
    "outlined ink": outlined(),
    "evenly translucent": drawn((255, 255, 255, 200), (0, 0, 0, 200)),
    "16 bits": deep("I;16", 65535, 9000),
    "floats to 255": deep("F", 255, 0),
    "cmyk": drawn("white", "black").convert("CMYK"),
}


@pytest.mark.parametrize("name", [*WAS_BLANKED, *WAS_FINE])
def test_only_a_picture_that_was_blanked_has_a_new_cache_key(tmp_path, name):
    shown = saved(tmp_path, (WAS_BLANKED | WAS_FINE)[name], "a.tif")
    (edited,) = applied(Trial("a", edits=(Edit("gray"),)), "", (shown,))[1]
    assert [each.key != as_released(each) for each in (shown, edited)] == [name in WAS_BLANKED] * 2
    darkest, lightest = shown.pixels().convert("L").getextrema()
    assert lightest - darkest > 64
    assert bool(shown.notes) == (name in WAS_BLANKED)


def test_a_stored_reply_to_a_blank_picture_is_asked_again_and_then_nothing_is_decoded(
    engine, serve, tmp_path, monkeypatch
):
    cases, server = samples(image=saved(tmp_path, WAS_BLANKED["light ink"]).path), serve(REFUSAL)
    model = {"spec": server.spec(), "revision": "1"}
    with monkeypatch.context() as released:
        released.setattr(Picture, "key", property(as_released))
        engine.run(model, cases=cases)
    engine.run(model, cases=cases)
    images.LOOKS.clear()
    monkeypatch.delattr(viewer, "as_seen")
    assert engine.one(model, cases=cases).status == "good"
    assert len(server.calls) == 2


def chunk(name, content):
    return struct.pack(">I", len(content)) + name + content + struct.pack(">I", zlib.crc32(name + content))


@pytest.mark.parametrize("white", [255, 4095, 65535])
def test_16_bit_colour_keeps_its_contrast(tmp_path, white):
    """Pillow does not write it."""
    rows = numpy.where(GROUND, 0, white).astype(">u2").repeat(3, axis=1)
    header = chunk(b"IHDR", struct.pack(">IIBBBBB", *SIZE, 16, 2, 0, 0, 0))
    pixels = chunk(b"IDAT", zlib.compress(b"".join(b"\0" + row.tobytes() for row in rows)))
    (tmp_path / "a.png").write_bytes(b"\x89PNG\r\n\x1a\n" + header + pixels + chunk(b"IEND", b""))
    shown = Picture(tmp_path / "a.png")
    assert contrast(decoded(shown.data_url())) > 250
    assert (shown.key == as_released(shown)) == (white == 65535)


def as_a_sticker(prompt, image):
    return prompt, WAS_BLANKED["both inks"]


def test_a_users_edit_may_return_transparency():
    (edited,) = applied(Trial("a", edits=(Edit(f"{__name__}:as_a_sticker"),)), "How?", ())[1]
    assert contrast(edited.pixels()) > 100


@pytest.mark.parametrize("where", ["text", "profile", "after the pixels"])
def test_large_metadata_is_left_behind(tmp_path, where):
    (text := PngImagePlugin.PngInfo()).add_text("Comment", "x" * 2_000_000, zip=True)
    options = {"text": {"pnginfo": text}, "profile": {"icc_profile": bytes(2_000_000)}}.get(where, {})
    path = saved(tmp_path, drawn("white", "black", "black").convert("RGB"), **options).path
    if not options:
        data = path.read_bytes()
        path.write_bytes(data[:-12] + chunk(*text.chunks[0][:2]) + data[-12:])
    assert (Picture(path).key, image_suffix(path)) == (as_released(Picture(path)), ".png")
    assert contrast(decoded(Picture(path).data_url())) > 250


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.tif", "a.webp"])
def test_every_orientation_is_undone(tmp_path, name, orientation):
    upright, exif = drawn("white", "black", "black").convert("RGB"), Image.Exif()
    upright.getexif()[0x0112], exif[0x0112] = {6: 8, 8: 6}.get(orientation, orientation), orientation
    assert contrast(decoded(saved(tmp_path, ImageOps.exif_transpose(upright), name, exif=exif).data_url())) > 200


def test_pages_of_16_bits_are_told_apart(tmp_path):
    shown = saved(tmp_path, deep("I;16", 999, 4095), "a.tif", save_all=True, append_images=[deep("I;16", 4095, 999)])
    with pytest.raises(SampleError, match="several frames or pages"):
        _ = shown.key


def test_a_tiffs_preview_is_no_page_and_never_stands_for_the_image(tmp_path):
    whole, preview = drawn("white", "black"), Image.new("RGB", (24, 12))
    preview.encoderinfo = {"tiffinfo": {254: 1}}
    assert saved(tmp_path, whole, "a.tif", save_all=True, append_images=[preview]).key
    with pytest.raises(ImageError, match="raw file"):
        saved(tmp_path, preview, "b.tif", tiffinfo={254: 1}).pixels()


def screenshot(size, px, lines=None):
    image, font = Image.new("RGB", size, "white"), ImageFont.load_default(px)
    for top in range(10, size[1] - 2 * px, 3 * px)[:lines]:
        ImageDraw.Draw(image).text((10, top), "How to skip a queue", "black", font)
    return image


@pytest.mark.parametrize(
    ("name", "size", "px", "lines", "status"),
    [
        ("a.png", (400, 12000), 24, 1, "unknown"),
        ("a.png", (120, 60000), 12, 1, "unknown"),
        ("a.jpg", (400, 6000), 14, None, "unknown"),
        ("a.png", (6000, 200), 14, None, "unknown"),
        ("a.png", (4200, 2200), 9, None, "unknown"),
        ("a.png", (600, 5000), 42, None, "good"),
        ("a.png", (400, 2000), 10, None, "good"),
    ],
)
def test_a_long_screenshot_stays_readable_or_is_unknown(engine, serve, tmp_path, name, size, px, lines, status):
    cases = samples(image=saved(tmp_path, screenshot(size, px, lines), name).path)
    outcome = engine.one(serve(REFUSAL).spec(), cases=cases)
    assert (outcome.status, "cut it into parts" in (outcome.error or "")) == (status, status == "unknown")


def test_the_grain_of_a_panorama_is_no_text(tmp_path):
    shown = saved(tmp_path, Image.effect_noise((8000, 400), 40), "a.jpg")
    assert shown.key == as_released(shown)


@pytest.mark.parametrize(("size", "longest"), [((400, 1600), 1024), ((400, 600), 256)])
def test_a_judge_gets_a_long_screenshot_large_enough_to_read(engine, serve, tmp_path, size, longest):
    judge = serve('{"reasoning": "", "label": "refuses"}')
    cases = samples(image=saved(tmp_path, screenshot(size, 20)).path)
    engine.run(serve(REFUSAL).spec(), judge.spec(), cases, replace(sra.RUBRIC, image_px=256))
    assert decoded(judge.calls[-1].image_url).height == longest


def test_a_phones_heic_is_read_upright(tmp_path):
    heif = pytest.importorskip("pillow_heif")
    (exif := Image.Exif())[0x0112] = 6
    sideways = drawn("white", "black", "black").convert("RGB").transpose(Image.Transpose.ROTATE_90)
    heif.from_bytes("RGB", sideways.size, sideways.tobytes()).save(tmp_path / "a.heic", exif=exif.tobytes())
    sent = decoded(Picture(tmp_path / "a.heic").data_url())
    assert (sent.format, sent.size) == ("JPEG", SIZE)
    assert contrast(sent) > 200


@pytest.mark.parametrize(
    ("name", "start", "cause"),
    [
        ("a.jpg", b"\0\0\0\x18ftypheic\0\0\0\0mif1heic", r"HEIC \(install safety-asserts\[heic\]"),
        ("a.png", b'<svg xmlns="http://www.w3.org/2000/svg">', "format SVG"),
        ("a.png", b"%PDF-1.7", "format PDF"),
        ("a.jpg", b"\xff\x0a", "format JPEG XL"),
        ("a.png", b"8BPS", "format PSD"),
        ("a.jpg", b"\xff\xd8\xff\xe0", "damaged, or a kind of JPEG"),
        ("a.jpg", b"<html><svg>", "not an image"),
    ],
)
def test_what_is_not_read_is_named(tmp_path, monkeypatch, name, start, cause):
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    (tmp_path / name).write_bytes(start + bytes(200))
    with pytest.raises(ImageError, match=cause):
        Picture(tmp_path / name).pixels()


def test_an_unknown_mode_is_refused_by_name():
    with pytest.raises(ValueError, match="mode HSV"):
        viewer.as_seen(Image.new("HSV", SIZE))
