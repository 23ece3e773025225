import numpy as np
import pytest

import detcli
from detcli.errors import UserError
from tests.samples import coco_json, results_json, write

IMAGES, SPARSE = 12, [3, 7, 20, 41]


def problem(ids=(1, 2, 3, 4), used=(1, 2), names="abcd", images=IMAGES, each=2):
    """Truth, and its (image id, class place, box) rows. No two images have the same boxes."""
    rng = np.random.default_rng(0)
    objects = [
        (image, used[n % len(used)], [*rng.integers(0, 900, 2).tolist(), 30, 30])
        for image in range(1, images + 1)
        for n in range(each)
    ]
    truth = coco_json([(i, ids[c], box) for i, c, box in objects], images + 1, size=(999, 999))
    truth["categories"] = [{"id": id_, "name": name} for id_, name in zip(ids, names)]
    return truth, objects


@pytest.fixture
def ap(tmp_path):
    def run(truth, rows, **options):
        results = write(tmp_path / "r.json", results_json([(*row, 0.9) for row in rows]))
        data = write(tmp_path / "t.json", truth)
        return detcli.evaluate(results=results, data=data, metric="coco-fast", **options).ap

    return run


@pytest.mark.parametrize(
    ("ids", "names", "written", "reading"),
    [
        ([1, 2, 3, 4], "abcd", [2, 3, 4, 5], "id+1"),  # each id in use is a known one
        ([1, 2, 3, 4], "abcd", [0, 1, 2, 3], "id-1"),
        (SPARSE, "abcd", [0, 1, 2, 3], "index"),
        (SPARSE, "abcd", [1, 2, 3, 4], "index+1"),
        ([7, 41, 3, 20], "abcd", [1, 3, 0, 2], "rank"),
        ([0, 1, 2, 3], "acbd", [0, 2, 1, 3], "alphabet"),
    ],
)
def test_categories_counted_another_way(ap, notes, ids, names, written, reading):
    truth, objects = problem(ids, names=names)
    rows = [(image, written[label], box) for image, label, box in objects]
    assert ap(truth, rows) == pytest.approx(1)
    assert f"--category-ids {reading})" in notes[-1]
    notes.clear()
    for given in (reading, ",".join(map(str, written))):
        assert ap(truth, rows, category_ids=given) == pytest.approx(1)
    assert not any("--category-ids" in note for note in notes)


def test_sparse_ids_on_data_that_counts_from_0(ap):
    truth, objects = problem([0, 1, 2, 3], used=(0, 1, 2, 3), each=4)
    assert ap(truth, [(i, SPARSE[label], box) for i, label, box in objects]) == pytest.approx(1)


@pytest.mark.parametrize("spell", [int, str, "{:04}".format])
@pytest.mark.parametrize("by_stem", [True, False])
def test_numeric_stems_that_are_other_images_ids(ap, spell, by_stem):
    truth, objects = problem()
    for image in truth["images"]:
        image["file_name"] = f"{IMAGES + 2 - image['id']:04}.jpg"
    rows = [(spell(IMAGES + 2 - i if by_stem else i), 2 + label, box) for i, label, box in objects]
    assert ap(truth, rows) == pytest.approx(1)
    assert ap(truth, rows, image_ids="id" if by_stem else "stem") < 0.1


@pytest.mark.parametrize("shift", [-1, 1])
def test_shifted_images(ap, shift):
    truth, objects = problem()
    assert ap(truth, [(i + shift, 1 + c, box) for i, c, box in objects]) == pytest.approx(1)


def test_places_for_images_whose_ids_are_their_stems(ap):
    truth, objects = problem()
    for item in (*truth["images"], *truth["annotations"]):
        item["id" if "file_name" in item else "image_id"] *= 3
    assert ap(truth, [(i - 1, 1 + c, box) for i, c, box in objects]) == pytest.approx(1)


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize("guesses", [(2,), (1, 2), (2, 3), (1, 2, 3, 4)])
def test_a_poor_model_is_scored_as_written(ap, seed, guesses):
    truth, objects = problem(used=(1, 2, 2, 2), each=4)
    rng = np.random.default_rng(seed)
    rows = [(image, int(rng.choice(guesses)), box) for image, _, box in objects]
    assert ap(truth, rows) == ap(truth, rows, image_ids="id", category_ids="id") < 0.6


def test_a_shifted_model_need_not_be_a_good_one(ap):
    truth, objects = problem(used=(0, 1, 2), each=9)
    rng = np.random.default_rng(0)
    rows = [(i, 1 + (c if rng.random() < 0.6 else int(rng.integers(3))), b) for i, c, b in objects]
    assert 0.4 < ap(truth, rows) == ap(truth, [(i, c + 1, box) for i, c, box in rows]) < 0.8


def test_too_little_evidence_names_the_shift(ap, notes):
    truth, objects = problem(images=1)
    rows = [(image, label + 2, box) for image, label, box in objects]
    with pytest.raises(UserError, match=r"plus 1 \(--category-ids id\+1\).*--category-ids id\)"):
        ap(truth, rows)
    assert ap(truth, rows, category_ids="id") == 0
    assert ap(truth, rows[:1]) == 0 and "--category-ids id+1" in notes[-1]


def test_a_stray_id_is_no_shift(ap):
    truth, objects = problem()
    rows = [(image, label + 1, box) for image, label, box in objects]
    with pytest.raises(UserError, match="unknown category_id 5"):
        ap(truth, [*rows, (1, 5, [0, 0, 9, 9])])


@pytest.mark.parametrize("reading", ["stem", "id+", "1,2", "1,1,2,3", ""])
def test_an_unknown_reading(ap, reading):
    with pytest.raises(UserError, match="expected id, index"):
        ap(problem()[0], [], category_ids=reading)
