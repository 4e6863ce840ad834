"""Malformed .npz files."""

import io
import zipfile

import numpy as np
import pytest

import tac
from tac.runtime.inputs import load_samples

FLAGS_OFFSET, METHOD_OFFSET, DEFLATE64 = 8, 10, 9


@pytest.mark.parametrize(
    ("shape_text", "directory_patch", "cause"),
    [
        (b"(2, 3), }", (FLAGS_OFFSET, 1), "'x.npy' is encrypted"),
        (b"(2, 3), }", (METHOD_OFFSET, DEFLATE64), "compression method"),
        (b"(2, 3", None, "malformed"),
        (b"(400000000000,), }", None, "malformed"),
        (b"(" + b"9" * 25 + b",), }", None, "malformed"),
    ],
)
def test_a_malformed_member_gets_a_short_error(shape_text, directory_patch, cause, tmp_path):
    np.save(member := io.BytesIO(), np.ones((2, 3), np.float32))
    with zipfile.ZipFile(stream := io.BytesIO(), "w") as archive:
        archive.writestr("x.npy", member.getvalue().replace(b"(2, 3), }".ljust(32), shape_text.ljust(32)))
    content = bytearray(stream.getvalue())
    if directory_patch:
        content[content.rfind(b"PK\1\2") + directory_patch[0]] = directory_patch[1]
    (tmp_path / "inputs.npz").write_bytes(content)
    with pytest.raises(tac.TacError, match=cause) as failure:
        load_samples(tmp_path / "inputs.npz")
    assert "inputs.npz: " in str(failure.value) and "\n" not in str(failure.value)
