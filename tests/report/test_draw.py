import subprocess
import sys

import numpy as np
import pytest

from detcli.console import printable
from detcli.drawing.boxes import draw_boxes
from detcli.drawing.lettering import lettering

NAMES = ["安全帽", "ヘルメット", "헬멧", "หมวก", "हेलमेट", "خوذة", "বাংলা"]


def drawn(caption):
    black, box = np.zeros((60, 640, 3), np.uint8), np.array([[0, 40, 9, 50]])
    return draw_boxes(black, box, [caption], [(255, 255, 255)])


@pytest.mark.parametrize("name", NAMES)
def test_each_letter_has_a_shape_of_its_own(name):
    letters = {letter for letter in name if letter.isalpha()}
    assert len({drawn(letter).tobytes() for letter in letters}) == len(letters)


def test_letters_are_joined_and_ordered():
    def ink(text):
        return np.asarray(lettering(text, 40)) > 128

    assert ink("क्ष").shape[1] < 0.7 * ink("कष").shape[1]  # one conjunct
    assert ink("ببب").shape[1] < 0.75 * ink("ب\u200cب\u200cب").shape[1]
    tall = ink("داا").argmax(0) == ink("داا").any(1).argmax()
    assert not tall[-len(tall) // 3 :].any()  # the low first letter stands on the right


def test_a_script_without_a_font_is_transliterated():
    assert np.array_equal(drawn("猫 བ"), drawn("猫 b"))


def test_a_no_break_space_is_drawn_as_a_space():
    assert np.array_equal(drawn("hard\xa0hat"), drawn("hard hat"))


@pytest.mark.parametrize("name", [*NAMES, "a\xa0b", "猫\u3000犬", "क्\u200dष", "می\u200cرو"])
def test_names_reach_the_terminal_unchanged(name):
    assert printable(name) == name


def test_control_characters_are_spelt_out():
    assert printable("a\x1b[2J\u202eb\r\udc80") == r"a\x1b[2J\u202eb\r\udc80"


def test_jpegs_and_latin_names_import_no_further_library():
    code = (
        "import sys, numpy as np; from detcli.data.images import encode_image, read_image;"
        "from detcli.drawing.boxes import draw_boxes; import detcli.api.predicting;"
        "open('a.jpg', 'wb').write(encode_image(np.zeros((9, 9, 3), np.uint8)));"
        "draw_boxes(read_image('a.jpg')[0], np.ones((1, 4)), ['caf\\xe9'], [(0, 0, 0)]);"
        "print({'av', 'matplotlib', 'tifffile', 'imagecodecs', 'pi_heif'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
