import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from lensolve import io
from lensolve.io.table import parse
from lensolve.io.text import even_step

X = np.arange(20) * 0.25 - 1
Y = np.round(2000 * np.exp(-(X**2)) + 0.5, 2)
E = np.round(np.sqrt(Y), 2)


def rows(*columns, form="{}", delimiter=","):
    lines = (delimiter.join(map(form.format, row)) for row in zip(*columns, strict=True))
    return "\n".join(lines) + "\n"


BODY = rows(X, Y, E)
CLEAN = "time,counts,error\n" + BODY
GERMAN = CLEAN.replace(",", ";").replace(".", ",")


@pytest.fixture
def read(tmp_path):
    def read(text, part=None, encoding="utf-8"):
        path = tmp_path / "record.asc"
        path.write_bytes(text.encode(encoding))
        return io.read(path, part)

    return read


SAME = {
    "clean": CLEAN,
    "no headings": BODY,
    "windows": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "tabs": CLEAN.replace(",", "\t"),
    "spaces after commas": CLEAN.replace(",", ", "),
    "aligned": "# time counts error\n" + rows(X, Y, E, form="{:12.3f}", delimiter=""),
    "tabs and spaces": rows(X, Y, E).replace(",", " \t\t"),
    "decimal commas": GERMAN,
    "decimal commas and tabs": GERMAN.replace(";", "\t"),
    "decimal commas and spaces": GERMAN.replace(";", " "),
    "quoted": rows(X, Y, E, form='"{}"'),
    "thousands": rows(X, Y, E, form='"{:,.2f}"'),
    "thousands points": rows(X, Y, E, form="{:,.2f}", delimiter=";").translate({44: 46, 46: 44}),
    "fortran": rows(X, Y, E, form="{:.8E}", delimiter=" ").replace("E", "D"),
    "minus sign": CLEAN.replace("-", "−"),
    "instrument": "Item: run 7\n\nReal time: 6.7\nPoints,20\n20\n\n" + CLEAN + "\n>>>End<<<\n",
    "totals": CLEAN + ",,\nTotal,14180.5,233\n",
    "units row": "time,counts,error\nns,,\n" + BODY,
    "rule": "time,counts,error\n-----------\n" + BODY,
    "trailing delimiter": CLEAN.replace("\n", ",\n"),
    "blank rows": CLEAN.replace("\n", "\n\n"),
    "comment inside": CLEAN.replace("\n1.0,", "\n# shutter 2\n1.0,"),
    "reversed": "error,counts,time\n" + rows(E, Y, X),
    "row numbers": ",time,counts,error\n" + rows(range(20), X, Y, E),
    "notes": "time,counts,error,note\n" + BODY.replace("\n", ",fine\n"),
    "extra numbers": "time,counts,error,monitor\n" + rows(X, Y, E, Y[::-1]),
}


@pytest.mark.parametrize("text", SAME.values(), ids=SAME)
def test_spellings_of_one_table(read, text):
    dataset = read(text)
    assert_array_equal(dataset.values, Y)
    assert_array_equal(dataset.sigma, E)
    assert_array_equal(dataset.axes[0].positions, X)
    assert dataset.axes[0].step == pytest.approx(0.25)


@pytest.mark.parametrize(
    "text",
    [
        rows(Y),
        "counts\n" + rows(Y),
        "counts\n" + rows(Y).replace(".", ","),
        rows(*Y[:, None]),
        rows(*Y[:, None], delimiter=" "),
    ],
)
def test_lone_column_or_row(read, text):
    dataset = read(text)
    assert_array_equal(dataset.values, Y)
    assert dataset.sigma is dataset.axes[0].step is None


def test_space_between_columns_is_not_one_between_thousands(read):
    assert_array_equal(read("1 234,5\n2 871,25\n3 102,5\n").values, [234.5, 871.25, 102.5])


def test_two_columns_of_integers_are_not_decimals(read):
    assert_array_equal(read("Run 4\n" + rows(range(5), [3, 10, 0, 7, 2])).values, [3, 10, 0, 7, 2])


@pytest.mark.parametrize(
    ("header", "name"),
    [
        ("t (µs),I\n", "t (µs)"),
        ("# t (ns)  I (counts)\n", "t (ns)"),
        ("Time,Signal\n[ns],[mV]\n", "Time (ns)"),
        ("Time,Signal\n-,mV\n", "Time"),
        ("Scan,Scan\nx,y\n", "x"),
        ("Operator:,Jo\n", "x"),
    ],
)
def test_axis_keeps_its_name(read, header, name):
    assert read(header + rows(X, Y)).axes[0].name == name


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("name", ["t (µs)", "Wellenlänge (Å)", "T (°C)", "time"])
def test_encodings_of_windows(read, name, encoding):
    dataset = read((f"{name},I\n" + rows(X, Y)).replace("\n", "\r\n"), encoding=encoding)
    assert_array_equal(dataset.values, Y)
    assert dataset.axes[0].name == name


@pytest.mark.parametrize(
    ("header", "encoding"), [("Время,Сигнал", "cp1251"), ("時間,強度", "cp932")]
)
def test_header_in_another_code_page_spoils_no_number(read, header, encoding):
    assert_array_equal(read(f"{header}\n" + rows(X, Y), encoding=encoding).values, Y)


def test_row_longer_than_the_limit_of_a_csv_field(read):
    values = np.arange(1500) + 0.5
    assert_array_equal(read(rows(*values[:, None], form="{:100}", delimiter=" ")).values, values)


@pytest.mark.parametrize("gap", ["", "nan", "N/A", "#DIV/0!"])
def test_missing_value_keeps_its_place(read, gap):
    values = read(CLEAN.replace(f",{Y[3]},", f",{gap},", 1)).values
    assert_array_equal(values, np.where(np.arange(20) == 3, np.nan, Y))


def test_numbers_in_the_header_are_set_aside_aloud(read):
    with pytest.warns(UserWarning, match="line 2"):
        assert_array_equal(read("#ns/channel\n0.016\n#counts\n" + rows(Y)).values, Y)


@pytest.mark.parametrize("text", ["1\n5\n\n2\n9\n", "counts\nabout 7\n1\n5\n2\n9\n"])
def test_lone_column_warns_of_what_could_shift_it(read, text):
    with pytest.warns(UserWarning, match="blank lines|line 2"):
        assert_array_equal(read(text).values, [1, 5, 2, 9])


REFUSED = {
    "turning axis": (rows(abs(np.arange(20) - 5), Y), "only rise or only fall.*line 2"),
    "bad cell": (CLEAN.replace(f",{Y[9]},", ",high,"), "line 11"),
    "bad first row": (CLEAN.replace("-1.0,", "about -1.0,"), "line 2"),
    "torn last row": (CLEAN + "4.0", "line 22"),
    "two tables": (CLEAN + CLEAN, "one table"),
    "two signals": ("time,decay,irf\n" + BODY, "--columns"),
    "two axes": (rows(range(20), X, Y), "--columns"),
    "wide": (rows(X, Y, Y, Y), "--columns"),
    "comma either way": (rows(range(3), ['"1,234"', 987, 5]), "decimals or thousands"),
    "point either way": (rows(range(3), ["1.234", 987, 5], delimiter=";"), "or thousands"),
    "both marks": ("1;0.5\n2;0,25\n", "decimal comma"),
    "no position": (CLEAN.replace("\n0.5,", "\n,"), "line 8"),
    "no signal": (rows(X, [""] * 20), "no numbers for a signal"),
    "no signal after tabs": (rows(X, [""] * 20, delimiter="\t"), "no numbers for a signal"),
    "clock times": (rows([f"12:00:{s:02}" for s in range(20)], Y), "--columns 2"),
    "headings only": ("time,counts\n", "no rows of numbers"),
    "empty": ("", "empty"),
    "binary": ("\0\1\2", "not text.*FITS, TIFF"),
}


@pytest.mark.parametrize(("text", "cause"), REFUSED.values(), ids=REFUSED)
def test_refusals_name_file_and_cause(read, text, cause):
    with pytest.raises(ValueError, match=f"record.asc: .*{cause}"):
        read(text)


def test_chosen_columns(read):
    text = "time,decay,irf\n" + BODY
    assert_array_equal(read(text, "Time,IRF").values, E)
    assert_array_equal(read(text, "1,2,3").sigma, E)
    assert read(text, "2").axes[0].positions is None
    assert_array_equal(read(text, "all").values, np.column_stack([X, Y, E]))
    with pytest.raises(ValueError, match="1 time, 2 decay, 3 irf"):
        read(text, "time,prompt")


@pytest.mark.parametrize("form", ["{:.2f}", "{:.3f}", "{:.5g}", "{:.4e}"])
@pytest.mark.parametrize("step", [0.02743484, -0.02743484])
def test_rounded_axis_is_even_but_one_with_a_gap_is_not(form, step):
    positions = np.array([float(form.format(x)) for x in step * np.arange(1, 4097)])
    assert_allclose(even_step(positions), step, rtol=1e-5)
    for row in (1, 2000, 4094):
        assert even_step(np.delete(positions, row)) is None


@settings(derandomize=True, deadline=None, max_examples=100)
@given(
    st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=2, max_size=12),
    st.sampled_from([(",", "."), ("\t", "."), (" ", "."), (";", "."), (";", ",")]),
)
def test_every_float_is_read_exactly(values, dialect):
    delimiter, mark = dialect
    text = rows(np.arange(len(values)) + 0.5, values, delimiter=delimiter).replace(".", mark)
    assert parse(text).columns[1].tolist() == values
