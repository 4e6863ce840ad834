import pytest

from fuzz import READERS, fuzz
from helpers import CASE_COUNT


@pytest.mark.parametrize("reader", READERS)
def test_malformed_files_are_accepted_or_rejected_by_name(reader):
    assert fuzz(reader, range(CASE_COUNT * (12 if reader == "tflite" else 3))) == []
