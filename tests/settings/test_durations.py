import pytest
from hypothesis import given
from hypothesis import strategies as st

from pretrain.settings.durations import clock_text, seconds_in


def test_the_usual_spellings():
    spellings = ["90s", "1h30m", "1 h 30 m", "0.5h", "2-00:00:01", 45]
    assert list(map(seconds_in, spellings)) == [90, 5400, 5400, 1800, 172_801, 45]


@pytest.mark.parametrize("text", ["1 30m", "1 30", "1h30h", "1h30", "10:00", "-1h", "367d", "9" * 400 + "s", "inf"])
def test_what_could_be_misread_is_refused(text):
    with pytest.raises(ValueError, match=text):
        seconds_in(text)


@given(st.integers(0, 366 * 86400))
def test_every_spelling_of_a_length_gives_it_back(seconds):
    days, hours, minutes, rest = seconds // 86400, seconds // 3600 % 24, seconds // 60 % 60, seconds % 60
    spellings = [clock_text(seconds), f"{days}-{hours}:{minutes:02}:{rest:02}", f"{days}d {hours}h{minutes}m{rest}s"]
    assert {seconds_in(each, needs_unit=True) for each in spellings} == {seconds}
