import pytest

from detcli.config import bundled_configs, dump_config, load_config
from detcli.errors import UserError
from tests.samples import write


def test_a_number_in_exponent_form_is_a_number(tmp_path):
    assert load_config(write(tmp_path / "a.yaml", "\ufefftrain: {lr: 1e-3}\r\n")).train.lr == 0.001
    assert load_config(None, ["train.lr=3e-4"]).train.lr == 0.0003


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("train: {epoch: 3}", "unknown key 'train.epoch'. Did you mean 'epochs'"),
        ("train:\n  lr: 1\n  lr: 2", "line 3: the key 'lr' is repeated"),
        ("train: {epochs: 0}", "'train.epochs'"),
        ("train: {lr: .nan}", "'train.lr'"),
        ("model: {nms: {type: hardd}}", "'model.nms.type'"),
        ("data: [", "not valid YAML"),
        ("train: !!python/object/apply:os.getcwd []", "not valid YAML"),
        ("- 1", "expected the sections"),
    ],
)
def test_mistakes_name_the_key(tmp_path, text, cause):
    with pytest.raises(UserError, match=cause):
        load_config(write(tmp_path / "a.yaml", text))


def test_bundled_configs_are_found_from_anywhere_and_survive_dumping(tmp_path):
    for name in bundled_configs():
        config = load_config(f"configs/{name}.yaml")
        assert (
            config == load_config(name) == load_config(write(tmp_path / "a", dump_config(config)))
        )
    with pytest.raises(UserError, match="Did you mean 'yolo_af'"):
        load_config("yolo_fa")


def test_another_part_does_not_inherit_options():
    assert load_config("yolo_af", ["model.head.type=fcos"]).model.head == {"type": "fcos"}
    assert load_config("yolo_af", ["model.head.convs=1"]).model.head["bins"] == 16


def test_class_names_in_overrides_stay_text():
    config = load_config(None, ["data.rename.no=on", "data.rename.St. Bernard=null"])
    assert config.data.rename == {"no": "on", "St. Bernard": None}
