import math

import pytest

from hf_semisup.models.new.output_bias import output_biases


def test_tokens_of_the_other_language_are_lowered_by_how_often_it_has_them():
    # 0 is in both languages and 5 in neither. 3 and 4 are only in monolingual lines, whose language is not given.
    first, second = output_biases([([1, 0], [2, 0])] * 99, [[1, 3, 0], [2, 4, 4, 0]], 6)
    usual = math.log(100)
    assert (first - first[5]).tolist() == pytest.approx([usual, usual, -10, 0, -3 * math.log(3), 0], abs=1e-5)
    assert (second - second[5]).tolist() == pytest.approx([usual, -10, usual, -3 * math.log(2), 0, 0], abs=1e-5)
