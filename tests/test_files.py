import csv

from detcli.files import FreeNames, csv_lines


def test_free_names_skip_what_is_taken_in_any_case():
    names = FreeNames(["A.jpg", "a-3.JPG"])
    asked = ["a", "a", "a-2", "A", "b"]
    given = ["a-2.jpg", "a-4.jpg", "a-2-2.jpg", "A-5.jpg", "b.jpg"]
    assert [names.take(stem, ".jpg") for stem in asked] == given
    assert [names.take("image") for _ in range(100_000)][-1] == "image-100000"


def test_no_part_of_a_csv_cell_is_a_formula():
    cells = ["=1+1", " @x", "a;=1+1", 'a; "-2', "a-b;c", -3]
    (row,) = csv.reader([csv_lines([cells]).decode()])
    assert row == ["'=1+1", "' @x", "a;'=1+1", "a;' \"-2", "a-b;c", "-3"]
