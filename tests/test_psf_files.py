"""A measured PSF, as people and programs save one."""

import numpy as np
import pandas as pd
import psutil
import pytest
from conftest import MEASURED_PSF

from dasksr import DasksrError
from dasksr.formats.psf_files import read_kernel

KERNELS = [MEASURED_PSF / 8, MEASURED_PSF[1:4], MEASURED_PSF[:, 1:4], MEASURED_PSF[1:4, 1:4] / 8]
TITLES = [
    "",
    "PSF 488 nm, 1.4 NA; 0,1 µm\n\n",
    "Bead 3{gap}{gap}\nPixel size{gap}65\n",
    "# 1 2 3\n",
]


def read(tmp_path, text, encoding="utf-8"):
    (tmp_path / "k.csv").write_bytes(text.encode(encoding))
    return read_kernel(tmp_path / "k.csv")


def test_a_table_reads_alike_however_it_is_dressed(tmp_path):
    rng = np.random.default_rng(0)

    def pick(*choices):
        return choices[rng.integers(len(choices))]

    for _ in range(400):
        kernel, gap = pick(*KERNELS), pick(",", ";", "\t", " ")
        height, width = kernel.shape
        rows = pick(None, range(height), range(1, height + 1), [f"Y{n}" for n in range(height)])
        columns = pick(None, [f"X{n}" for n in range(width)], np.arange(width) - width // 2)
        if rows is None and isinstance(columns, np.ndarray) and height != width:
            continue  # These two kinds are ambiguous.
        if isinstance(rows, range) and columns is None and height != width:
            continue
        text = pick(*TITLES).format(gap=gap) + pd.DataFrame(kernel, rows, columns).to_csv(
            sep=gap,
            decimal=pick(".", ","),
            index=rows is not None,
            header=columns is not None,
            lineterminator=pick("\n", "\r\n", "\r"),
        )
        found = read(tmp_path, text, pick("utf-8", "utf-8-sig", "utf-16", "cp1252"))
        assert np.array_equal(found, kernel), text


@pytest.mark.parametrize(
    "text",
    [
        " ,X0,X1,X2\n1,0,1,0\n2,1,8,2\n3,0,3,1\n",
        " \tLabel\tX0\tX1\tX2\n1\tY0\t0\t1\t0\n2\tY1\t1\t8\t2\n3\tY2\t0\t3\t1\n",
        "0,1,0,top\n1,8,2,peak\n0,3,1,bottom\n",
        "row,a,b,c\n1,0,1,0\n2,1,8,2\n3,0,3,1\n",
        "y\\x;-0,1;0;0,1\n-0,1;0;1;0\n0;1;8;2\n0,1;0;3;1\n",
        '"V1" "V2" "V3"\n"1" 0 1 0\n"2" 1 8 2\n"3" 0 3 1\n',
        "My PSF,,,\n,,,\n,0,1,0\n,1,8,2\n,0,3,1\n,,,\nMeasured in May,,,\n",
        "  0.0   1.0e0  0\n  1.0   8.0    2 # the peak\n  0.0   3.0    1\n",
    ],
)
def test_tables_of_imagej_r_and_spreadsheets(text, tmp_path):
    assert read(tmp_path, text).tolist() == [[0, 1, 0], [1, 8, 2], [0, 3, 1]]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("0,l,0\n1,8,2\n0,3,1", "lines 1 and 3 differ.*'l'"),
        ("0,1\n1,8,2\n0,3,1", "lines 1 and 3 differ"),
        ("0,1,0\n1,#DIV/0!,2\n0,3,1", "lines 2 and 3 differ.*DIV"),
        ("0,1,0\n1,8,2\n0,3", "differ in their columns"),
        ("0,1,0\n1,8,2\nSum,1,9,2", "differ in their columns"),
        ("1,,\n,1,\n,,1", "differ in their columns"),
        ("0,1,2,3\n1,8,2,0\n0,3,1,0", "first row may be an index"),
        ("X,Y,Value\n0,0,1\n1,0,5\n0,1,2\n1,1,3", "lists x, y and value"),
        ("1.200;0,5\n1;2", "may mark thousands"),
        ("a,b\n", "no numbers"),
        pytest.param("1," * 2**21 + "1", "too large", id="large"),
    ],
)
def test_a_doubtful_table_is_refused_with_its_cause(text, cause, tmp_path):
    with pytest.raises(DasksrError, match=rf"k\.csv: .*{cause}"):
        read(tmp_path, text)


def test_an_array_file_is_left_neither_open_nor_mapped(tmp_path):
    np.save(path := tmp_path / "k.npy", MEASURED_PSF)
    kernel = read_kernel(path)
    assert str(path) not in [file.path for file in psutil.Process().open_files()]
    np.save(path, MEASURED_PSF + 1)
    assert np.array_equal(kernel, MEASURED_PSF)
