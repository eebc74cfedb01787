import hashlib
import io
import zipfile

import pandas as pd
import pytest
from pandas.testing import assert_frame_equal, assert_series_equal

from skreservoir.datasets import (
    _orders,
    fetch_daily_demand_orders,
    make_daily_demand,
    make_store_sales,
)

FILE_NAME = "Daily_Demand_Forecasting_Orders.csv"
# Made-up counts in the published layout. The Friday is absent.
SAMPLE = """\
Week of the month (first, second);Day of the week;Order type A;Order type B;Order type C;Target
1;4;100.000;200.000;17.120;317.120
1;5;500;79;300;879
2;2;1.000.000;1;2;1.000.003
"""


def test_daily_demand_is_dated_seeded_and_extends_its_shorter_self():
    short, long = make_daily_demand(100), make_daily_demand()
    assert_series_equal(short.target, long.target[:100])
    assert_frame_equal(short.data, long.data[:100])
    assert long.target.index.equals(pd.date_range("2023-01-01", periods=730))
    assert not make_daily_demand(100, random_state=1).target.equals(short.target)


def test_daily_demand_has_its_stated_effects():
    demand = make_daily_demand(5000)
    relative = demand.target / demand.target.rolling(29, center=True).median()
    relative /= relative.groupby(relative.index.day_of_week).transform("median")
    for column, effect in [("promotion", 1.35), ("holiday", 0.55)]:
        without, with_it = relative.groupby(demand.data[column]).median()
        assert with_it / without == pytest.approx(effect, abs=0.04)


def test_daily_demand_refuses_no_days():
    with pytest.raises(ValueError, match="n_days"):
        make_daily_demand(0)


def test_real_orders(data_folder):
    orders = fetch_daily_demand_orders(data_folder / FILE_NAME)
    dates = orders.target.index
    assert len(dates) == 60
    assert round(orders.target.mean()) == 300_873
    assert list(orders.data.columns) == ["week_of_month", "day_of_week"]
    assert list(dates.day_of_week + 2) == list(orders.data["day_of_week"])
    holes = pd.bdate_range("2011-02-02", "2011-04-29").difference(dates)
    assert list(dates.searchsorted(holes)) == [32, 32, 39]
    assert hashlib.sha256((data_folder / FILE_NAME).read_bytes()).hexdigest() == _orders._SHA256


@pytest.mark.parametrize(
    "text",
    [
        SAMPLE,
        "\ufeff" + SAMPLE.replace("\n", "\r\n"),
        SAMPLE.replace(".", ""),
        SAMPLE.replace(";", " ; ").upper(),
        SAMPLE + ";;;;;\n\n",
    ],
    ids=["published", "windows", "plain digits", "padded", "empty rows"],
)
def test_harmless_changes_to_the_file_read_the_same(tmp_path, text):
    (tmp_path / "orders.csv").write_bytes(text.encode())
    target = fetch_daily_demand_orders(str(tmp_path / "orders.csv")).target
    assert list(target) == [317_120, 879, 1_000_003]
    assert list(target.index.strftime("%a %d")) == ["Wed 02", "Thu 03", "Mon 07"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (SAMPLE.replace("317.120", "317.12"), "row 1 has '317.12'"),
        (SAMPLE.replace(".", ","), "row 1 has '100,000'"),
        (SAMPLE.replace(";879", ";"), "row 2 has ''"),
        (SAMPLE[:-5], "in row 3, types A to C do not add up"),
        (SAMPLE.replace("1;5;", "1;4;"), "row 2 .* out of time order"),
        (SAMPLE.replace("1;5;", "1;7;"), "row 2 .* out of time order"),
        (SAMPLE.replace(";", "\t"), "one column headed"),
        (SAMPLE.splitlines()[0], "no rows"),
        ("", "No columns"),
    ],
)
def test_a_doubtful_file_is_refused_with_the_cause(tmp_path, text, cause):
    (tmp_path / "orders.csv").write_text(text)
    with pytest.raises(ValueError, match=f"{cause}.* as it is published"):
        fetch_daily_demand_orders(tmp_path / "orders.csv")


def zipped(text, name=FILE_NAME):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr(name, text)
    return buffer.getvalue()


@pytest.fixture
def source(tmp_path, monkeypatch):
    """A local file that stands in for the archive's server."""
    source = tmp_path / "orders.zip"
    source.write_bytes(zipped(SAMPLE))
    monkeypatch.setattr(_orders, "_URL", source.as_uri())
    monkeypatch.setattr(_orders, "_SHA256", hashlib.sha256(SAMPLE.encode()).hexdigest())
    return source


def test_download_is_cached(source, tmp_path):
    first = fetch_daily_demand_orders(data_home=tmp_path / "home")
    source.unlink()
    assert_series_equal(fetch_daily_demand_orders(data_home=tmp_path / "home").target, first.target)
    assert [path.name for path in (tmp_path / "home").iterdir()] == [FILE_NAME]


def test_a_damaged_cache_is_downloaded_again(source, tmp_path):
    (tmp_path / FILE_NAME).write_text(SAMPLE.rpartition("2;2")[0])
    assert len(fetch_daily_demand_orders(data_home=tmp_path).target) == 3


@pytest.mark.parametrize(
    "served",
    [None, b"<html>", zipped(SAMPLE + "\n"), zipped(SAMPLE, "other.csv")],
    ids=["unreachable", "not a zip", "wrong checksum", "wrong name"],
)
def test_a_bad_download_caches_nothing(source, tmp_path, served):
    source.write_bytes(served) if served else source.unlink()
    with pytest.raises(OSError, match="pass it as `path`"):
        fetch_daily_demand_orders(data_home=tmp_path / "home")
    assert not list((tmp_path / "home").iterdir())


def test_a_longer_table_of_store_sales_begins_with_the_shorter():
    short, long = make_store_sales(40), make_store_sales(100)
    assert long[: len(short)].equals(short)
    assert not long.duplicated(["date", "store", "item"]).any()
