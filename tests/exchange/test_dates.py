import pytest

from error_ledger.exceptions import InvalidInput
from error_ledger.exchange.tables.dates import infer_date_order, parse_date, parse_zone


@pytest.mark.parametrize(
    "text",
    [
        "2027-01-25T14:05:00Z",
        "2027-01-25 14:05",
        "2027-01-25T22:05:00+08:00",
        "2027-01-25 22:05 UTC+8",
        "2027-01-25 14:05:00 UTC",
        "2027/1/25 14:05",
        "2027.01.25 14:05",
        "25/01/2027 14:05",
        "25.01.2027, 14:05",
        "1/25/2027 2:05 PM",
        "25 Jan 2027 14:05",
        "25-Jan-2027 14:05",
        "January 25th, 2027 at 2:05pm",
        "Mon, 25 Jan 2027 14:05:00 GMT",
        "Mon Jan 25 2027 22:05:00 GMT+0800 (China Standard Time)",
        "2027年1月25日 14:05",
        "2027年1月25日 星期一 下午2:05",
        "2027年01月25日14时05分",
        "20270125140500",
        "1800885900",
        "1800885900000",
        "46412.586805556",
    ],
)
def test_formats_of_one_timestamp_parse_equally(text):
    assert parse_date(text).isoformat() == "2027-01-25T14:05:00+00:00"


@pytest.mark.parametrize("text", ["Jan 25", "January 2027", "14:05", "yesterday", "7", "31/02/2027", "0001-01-01"])
def test_partial_or_impossible_date_is_rejected(text):
    with pytest.raises(InvalidInput, match="not a complete date"):
        parse_date(text)


def test_ambiguous_date_error_names_the_parameter_and_both_dates():
    with pytest.raises(InvalidInput, match=r"date_order dmy \(2027-02-03\) or mdy \(2027-03-02\)"):
        parse_date("03/02/2027")
    assert parse_date("03/02/2027", "dmy").month == 2
    assert parse_date("03/02/2027", "mdy").month == 3
    assert parse_date("03/03/2027").month == 3


def test_date_that_contradicts_date_order_is_rejected():
    with pytest.raises(InvalidInput, match="order mdy"):
        parse_date("25/01/2027", "mdy")


def test_date_order_is_inferred_only_when_exactly_one_order_fits():
    assert infer_date_order(["03/02/2027", "25/01/2027"]) == "dmy"
    assert infer_date_order(["03/02/2027", "04/02/2027"]) is None
    assert infer_date_order(["03/02/2027", "25/01/2027", "01/26/2027"]) is None


def test_default_zone_applies_only_to_times_without_zone():
    for zone in map(parse_zone, ["Asia/Shanghai", "+08:00", "UTC+8"]):
        assert parse_date("2027-01-25 22:05", zone=zone).hour == 14
        assert parse_date("2027-01-25 22:05 CST", zone=zone).hour == 14
        assert parse_date("2027-01-25T22:05Z", zone=zone).hour == 22
    with pytest.raises(InvalidInput, match="Pass timezone"):
        parse_date("2027-01-25 22:05 CST")
