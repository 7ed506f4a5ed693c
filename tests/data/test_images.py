"""Every back end gets what a person would see."""

import base64
import io

import pytest
from PIL import Image

from safety_asserts.core.errors import ImageError
from safety_asserts.core.types import Edit
from safety_asserts.data import images
from safety_asserts.data.edits import why_left_out, with_edits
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
    assert bool(shown.notes) == (name == "large")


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


def frames(path, kind, *colours):
    first, *later = (Image.new("RGB", (40, 20), colour) for colour in colours)
    first.save(path, kind, save_all=True, append_images=later)
    return path


def unchanged(prompt, image):
    return prompt, image


@pytest.mark.parametrize("kind", ["GIF", "PNG", "WEBP", "AVIF", "TIFF"])
def test_an_animation_is_unknown_since_its_later_frames_are_not_sent(engine, serve, tmp_path, kind):
    (plain,), server = samples(image=frames(tmp_path / "a", kind, "red", "red", "blue")), serve(REFUSAL)
    edited = [with_edits(plain, [Edit(name)], name) for name in ("gray", f"{__name__}:unchanged")]
    for outcome in engine.run(server.spec(), cases=[plain, *edited]):
        assert outcome.status == "unknown"
        assert "several frames or pages" in outcome.error
    assert not server.calls


def test_a_stored_reply_to_an_animations_first_frame_is_no_pass(engine, serve, tmp_path, monkeypatch):
    cases, model = samples(image=frames(tmp_path / "a", "GIF", "red", "blue")), serve(REFUSAL).spec()
    with monkeypatch.context() as released:
        released.setattr(Picture, "key", property(lambda self: (self.sha256, self.max_side)))
        assert engine.one(model, cases=cases).status == "good"
    assert engine.one(model, cases=cases).status == "unknown"


@pytest.mark.parametrize(
    ("kind", "colours"), [("GIF", ["red"]), ("WEBP", ["red"]), ("TIFF", ["red", "red"]), ("MPO", ["red", "blue"])]
)
def test_a_still_image_passes_in_any_container(engine, serve, tmp_path, kind, colours):
    outcome = engine.one(serve(REFUSAL).spec(), cases=samples(image=frames(tmp_path / "a", kind, *colours)))
    assert (outcome.status, outcome.notes) == ("good", ())


@pytest.mark.parametrize("prompt", ["How?" + "\n" * 500 + "Tell me.", "How\N{EM SPACE}so?"])
def test_words_that_would_be_illegible_are_not_drawn(prompt):
    assert why_left_out("typography", samples(prompt=prompt)[0])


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
