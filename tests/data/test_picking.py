import shutil

from PIL import Image

from detcli.data import picking
from detcli.data.picking import distinct, shuffled
from tests.samples import picture


def test_no_picture_is_picked_twice_or_after_it_is_labelled(tmp_path):
    for seed in range(6):
        photo = picture(tmp_path / f"pool/{seed}-a.png", (200, 100), seed=seed)
        shutil.copy(photo, tmp_path / f"pool/{seed}-b.png")
        Image.open(photo).resize((160, 80)).save(tmp_path / f"pool/{seed}-c.jpg")
        Image.open(photo).transpose(Image.FLIP_LEFT_RIGHT).save(tmp_path / f"pool/{seed}-d.png")
    for name in ("blank-a.png", "blank-b.png"):
        Image.new("RGB", (50, 50)).save(tmp_path / "pool" / name)
    labelled = [
        str(picture(tmp_path / f"own/{seed}.jpg", (200, 100), seed=seed)) for seed in (0, 1)
    ]
    files = sorted(map(str, (tmp_path / "pool").iterdir()))
    for seed in range(3):
        picked = distinct(shuffled(files, seed), labelled)
        pictures = sorted(file.rpartition("/")[2].partition("-")[0] for file in picked)
        assert pictures == ["2", "3", "4", "5", "blank"]


def test_a_fixed_cameras_frames_differ_by_their_small_objects(tmp_path):
    scene, files = Image.open(picture(tmp_path / "scene.png", (1200, 900))), []
    for number in range(4):
        frame = scene.copy()
        frame.paste((255, 255, 255), (50 * number, 90, 50 * number + 6, 96))
        frame.save(file := str(tmp_path / f"{number}.png"))
        files.append(file)
    assert list(distinct(files, [])) == files


def test_a_few_of_very_many_open_only_a_few(tmp_path, monkeypatch):
    opened, look = [], picking.look
    monkeypatch.setattr(picking, "look", lambda file: opened.append(file) or look(file))
    files = [str(picture(tmp_path / f"{n}.png")) for n in range(3)]
    picked = distinct(files + [f"{n}.jpg" for n in range(100_000)], [])
    assert [next(picked) for _ in files] == files and len(opened) < 100
