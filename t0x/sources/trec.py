"""TREC's labels in the numbering that P3's templates index.

Version 2 of the dataset renamed the label fields and also renumbered the classes, so a plain rename would
train on wrong answers.
"""

from t0x.prompts.template import Row

_TEMPLATE_COARSE = "DESC ENTY ABBR HUM NUM LOC".split()
_TEMPLATE_FINE = """manner cremat animal exp ind gr title def date reason event state desc count other letter religion
food country color termeq city body dismed mount money product period substance sport plant techmeth volsize instru
abb speed word lang perc code dist temp symbol ord veh weight currency""".split()

_CURRENT_COARSE = "ABBR ENTY DESC HUM LOC NUM".split()
_CURRENT_FINE = """abb exp animal body color cremat currency dismed event food instru lang letter other plant product
religion sport substance symbol techmeth termeq veh word def desc manner reason gr ind title desc city country mount
other state code count date dist money ord other period perc speed temp volsize weight""".split()


def with_template_labels(row: Row) -> Row:
    if not {"coarse_label", "fine_label"} <= row.keys():
        return row
    return {
        **row,
        "label_coarse": _renumber(row["coarse_label"], _CURRENT_COARSE, _TEMPLATE_COARSE),
        "label_fine": _renumber(row["fine_label"], _CURRENT_FINE, _TEMPLATE_FINE),
    }


def _renumber(label: int, current: list[str], wanted: list[str]) -> int:
    """A hidden or impossible label passes through, to be refused like any other."""
    return wanted.index(current[label]) if label in range(len(current)) else label
