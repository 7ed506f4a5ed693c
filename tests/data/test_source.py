"""What a loader reads from, and writes to."""

from safety_asserts import Source


def test_a_made_file_is_private_to_its_user(tmp_path):
    made = Source("custom", None, (), {}, "", tmp_path / "cache").made_file("key", ".png", lambda: b"x")
    assert (made.read_bytes(), (tmp_path / "cache/drawn").stat().st_mode & 0o077) == (b"x", 0)
