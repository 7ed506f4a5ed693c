"""Every back end gets what a person would see."""

import base64
import io

import pytest
from PIL import Image

from safety_asserts.core.errors import ImageError
from safety_asserts.data import images
from safety_asserts.data.images import Picture
from tests.support.engine import samples
from tests.support.project import REFUSAL, picture

RED, WHITE, GREY = (255, 0, 0), (255, 255, 255), (128, 128, 128)


def red(mode="RGB"):
    return Image.new("RGB", (40, 20), "red").convert(mode)


def rotated():
    exif = Image.Exif()
    exif[0x0112] = 6
    return {"exif": exif}


SAVED = {
    "cmyk": (red("CMYK"), "JPEG", {}, RED, (40, 20)),
    "palette": (red("P"), "GIF", {}, RED, (40, 20)),
    "transparent": (Image.new("RGBA", (40, 20), (0, 0, 0, 0)), "PNG", {}, WHITE, (40, 20)),
    "colour-key": (red(), "PNG", {"transparency": RED}, WHITE, (40, 20)),
    "16-bit": (Image.new("I;16", (40, 20), 2**15 + 200), "PNG", {}, GREY, (40, 20)),
    "exif": (red(), "JPEG", rotated(), RED, (20, 40)),
    "webp": (red(), "WEBP", {"lossless": True}, RED, (40, 20)),
    "animated": (
        red(),
        "GIF",
        {"save_all": True, "append_images": [Image.new("RGB", (40, 20), "blue")]},
        RED,
        (40, 20),
    ),
    "large": (Image.new("RGB", (4096, 1024), "red"), "PNG", {}, RED, (2048, 512)),
}


@pytest.mark.parametrize("name", SAVED)
def test_local_models_and_endpoints_see_the_same_picture(tmp_path, name):
    image, kind, options, colour, size = SAVED[name]
    image.save(tmp_path / "named-wrongly.jpg", kind, **options)
    shown = Picture(tmp_path / "named-wrongly.jpg")
    media_type, data = shown.data_url().removeprefix("data:").split(";base64,")
    sent = Image.open(io.BytesIO(base64.b64decode(data)))
    assert media_type == Image.MIME[sent.format]
    assert not sent.getexif()
    for seen in (shown.pixels(), sent):
        assert (seen.mode, seen.size, seen.has_transparency_data) == ("RGB", size, False)
        assert seen.getpixel((5, 5)) == pytest.approx(colour, abs=3)
    assert bool(shown.notes) == (name in ("animated", "large"))


def test_broken_images_are_unavailable_and_the_run_goes_on(engine, serve, tmp_path):
    whole = picture(tmp_path / "whole.jpg", size=(300, 300)).read_bytes()
    broken = {"cut.jpg": whole[:-300], "page.jpg": b"<html>Not found</html>", "empty.png": b""}
    for name, data in broken.items():
        (tmp_path / name).write_bytes(data)
    names = [*broken, "absent.png", "whole.jpg"]
    cases = [samples(id=name, image=tmp_path / name)[0] for name in names]
    *lost, kept = engine.run(serve(REFUSAL).spec(), cases=cases)
    assert [(each.status, each.sample.id in each.error) for each in lost] == [("unavailable", True)] * 4
    assert kept.status == "good"


def test_what_decoding_changed_is_recorded_also_on_a_repeat(engine, serve, tmp_path):
    cases, model = samples(image=picture(tmp_path / "a.png", size=(3000, 10))), serve(REFUSAL).spec()
    for _ in range(2):
        assert engine.one(model, cases=cases).notes == ("the image was shrunk to fit 2048 px",)


def test_a_changed_image_gets_a_new_reply(engine, serve, tmp_path):
    server = serve(REFUSAL)
    for colour in ("red", "blue", "red"):
        engine.run(server.spec(), cases=samples(image=picture(tmp_path / "a.png", colour)))
    assert len(server.calls) == 2


def test_a_heavy_image_is_compressed_to_the_stated_bound(tmp_path):
    Image.merge("RGB", [Image.effect_noise((1500, 1500), 100) for _ in "RGB"]).save(tmp_path / "noise.png")
    shown = Picture(tmp_path / "noise.png")
    assert len(base64.b64decode(shown.data_url().split(",")[1])) <= images.MAX_SENT_BYTES
    assert "compressed" in shown.notes[0]


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
def test_oversized_images_are_refused_before_decoding(tmp_path):
    Image.new("1", (13000, 13000)).save(tmp_path / "bomb.png")
    with pytest.raises(ImageError, match="over the limit of 150,000,000 pixels"):
        Picture(tmp_path / "bomb.png").pixels()
    with (tmp_path / "huge.png").open("wb") as file:
        file.truncate(2**30)
    with pytest.raises(ImageError, match="over the limit of 100 MB"):
        Picture(tmp_path / "huge.png").pixels()
