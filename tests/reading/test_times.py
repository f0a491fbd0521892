import pytest

from transnets.errors import UserError
from transnets.reading.reviews import read_reviews
from transnets.reading.settings import ColumnSettings, SourceSettings
from transnets.reading.sources import list_files

MAY_28, FEBRUARY_1, JANUARY_2 = 1_464_393_600, 1_454_284_800, 1_451_692_800  # of 2016


@pytest.fixture
def times(write, read):
    def times(*cells, **flags):
        rows = "".join(f'u,i,3,x,"{cell}"\n' for cell in cells)
        return read(write("a.csv", "user_id,item_id,rating,text,date\n" + rows), **flags)["time"]

    return times


def test_spellings_of_one_day(times):
    spellings = [
        *("2016-05-28", "2016/05/28", "2016.05.28", "20160528", "2016-05-28T02:00:00+02:00", "28.05.2016"),
        *("5/28/2016", "5/28/16", "05 28, 2016", "5/28/2016 12:00 AM", "May 28, 2016", "28 May 2016"),
        *("28-May-16", 20160528000000, 42518, MAY_28, MAY_28 * 10**3, MAY_28 * 10**6, MAY_28 * 10**9),
        *("2016-05-27 19:00:00 -0500", "2016-05-28 00:00:00 UTC", "Fri May 27 16:00:00 -0800 2016"),
        *("Sat, 28 May 2016 00:00:00 +0000", "Reviewed in Canada on May 28, 2016"),
    ]
    assert dict(zip(spellings, times(*spellings), strict=True)) == dict.fromkeys(spellings, MAY_28)


def test_one_date_shows_the_order_for_the_file(times):
    assert times("01/02/2016", "28/05/2016") == [FEBRUARY_1, MAY_28]
    assert times("01/02/2016", "05/28/2016") == [JANUARY_2, MAY_28]


@pytest.mark.parametrize("others", [(), ("28/05/2016", "05/28/2016")])
def test_an_ambiguous_date_is_not_guessed(others, times):
    with pytest.raises(UserError, match=r"'01/02/2016'.*--data.date_format"):
        times("01/02/2016", *others)


def test_the_format_flag(times):
    assert times("01/02/2016", date_format="%d/%m/%Y") == [FEBRUARY_1]
    with pytest.raises(UserError, match=r"--data.date_format is not a date format"):
        times("01/02/2016", date_format="%Q")


def test_a_review_with_no_readable_time_is_kept(times):
    assert times("", "n/a", "2016-13-45", "2016-05-28") == [None, None, None, MAY_28]


def test_a_column_of_unreadable_times_names_both_ways_out(times):
    with pytest.raises(UserError, match=r"'week 3'.*--data.date_format.*--data.columns.time"):
        times("week 3")
    assert times("week 3", columns=ColumnSettings(time="")) == [None]


def test_times_that_are_lost_are_counted(write):
    [file] = list_files(write("a.csv", "user_id,item_id,date\nu,i,28/05/2016\nu,j,May 2016\nu,k,\n"))
    [batch] = read_reviews(file, SourceSettings(date_format="%d/%m/%Y"))
    assert (batch.table["time"].to_pylist(), batch.untimed) == ([MAY_28, None, None], 1)


@pytest.mark.parametrize(
    ("time", "seconds"),
    [(clock, MAY_28) for clock in ("8:30", "8:30:15 PM", "08:30:00Z", "8.30", "0830", "0.354", "n/a")]
    + [(MAY_28 + 5, MAY_28 + 5), ("29.05.2016", MAY_28 + 86_400)],
)
def test_a_time_of_day_is_not_the_date(time, seconds, write, read):
    assert read(write("a.csv", f"user_id,item_id,Date,Time\nu,i,20160528,{time}\n"))["time"] == [seconds]


def test_a_format_with_no_year_is_refused(times):
    with pytest.raises(UserError, match="no year"):
        times("8:30", date_format="%H:%M")


@pytest.mark.parametrize("name", ["CreatedAt", "order_date", "reviewTime", "reviewed_on", "dt"])
def test_a_time_under_another_name_is_pointed_out(name, write, read, capsys):
    path = write("a.csv", f"user_id,item_id,rating,text,{name}\nu,i,3,x,2016-05-28\n")
    assert read(path)["time"] == [None]
    assert f"'{name}', say so with --data.columns.time" in capsys.readouterr().err
    assert read(path, columns=ColumnSettings(time=name))["time"] == [MAY_28]
    assert not capsys.readouterr().err
