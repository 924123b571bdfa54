import json

import numpy as np
import pytest

from tests import slow_causal
from tests.pinned import CASES, outcome
from tests.support import ROOT


@pytest.mark.parametrize("case", CASES)
def test_losses_with_dropout_and_scores_are_those_of_0_3_0(case, tiny_folder, tmp_path):
    kind, changes = CASES[case]
    model = tiny_folder if kind == "t5" else slow_causal.write_model(kind, tmp_path)
    found, pinned = outcome(model, tmp_path / "run", **changes), json.loads((ROOT / "tests/pinned.json").read_text())
    np.testing.assert_allclose(found["losses"], pinned[case]["losses"], rtol=1e-4)
    np.testing.assert_allclose(found["scores"], pinned[case]["scores"], rtol=1e-4)
